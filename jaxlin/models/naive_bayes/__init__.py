"""Naive Bayes: classes within which the features are independent."""

from jaxlin.models.naive_bayes._bernoulli import BernoulliNB
from jaxlin.models.naive_bayes._categorical import CategoricalNB
from jaxlin.models.naive_bayes._formulas import estimate, log_joint
from jaxlin.models.naive_bayes._gaussian import GaussianNB
from jaxlin.models.naive_bayes._mixed import MixedNB
from jaxlin.models.naive_bayes._multinomial import MultinomialNB
from jaxlin.models.naive_bayes._poisson import PoissonNB

__all__ = [
    "BernoulliNB",
    "CategoricalNB",
    "GaussianNB",
    "MixedNB",
    "MultinomialNB",
    "PoissonNB",
    "estimate",
    "log_joint",
]
