"""The drop-in leaves the warnings of other threads alone, and hides no fault of jaxlin's."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer
from sklearn.model_selection import LeaveOneOut
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import jaxlin as jl
from jaxlin.sklearn import Classifier, Regressor, _cost, cross_val_score, permutation_test_score
from tests import reference

X, Y = reference.sample(24, 3)


def test_overlapping_calls_silence_no_warning_during_them_or_after():
    inside, may_end = ([threading.Event(), threading.Event()] for _ in range(2))

    def call(number):
        def waiting(y, predicted):
            inside[number].set(), may_end[number].wait()
            return 0.0

        return cross_val_score(GaussianNB(), X, Y, cv=2, scoring=make_scorer(waiting))

    with (
        warnings.catch_warnings(record=True, action="always") as seen,
        ThreadPoolExecutor(2) as pool,
    ):
        before, calls = (list(warnings.filters), warnings.showwarning), []
        for number in range(2):
            calls.append(pool.submit(call, number))
            inside[number].wait(60)
        warnings.warn("during", jl.FitWarning, stacklevel=1)
        for number in range(2):  # the first to begin is the first to end
            may_end[number].set(), calls[number].result()
        warnings.warn("after", stacklevel=1)
        assert (warnings.filters, warnings.showwarning) == before
    assert [str(each.message) for each in seen] == ["during", "after"]


@pytest.mark.parametrize("kind", [AttributeError, TypeError, KeyError])
@pytest.mark.parametrize("verb", ["loo", "fit"])
def test_a_fault_in_jaxlin_is_raised_and_not_handed_over(verb, kind, monkeypatch):
    def broken(*arguments, **options):
        raise kind("a fault")

    monkeypatch.setattr(jl, verb, broken)
    monkeypatch.setattr(_cost, "pays", lambda *_: verb == "loo")
    estimator = LogisticRegression() if verb == "loo" else Classifier(jl.LDA())
    with pytest.raises(kind, match="a fault"):
        cross_val_score(estimator, X, Y, cv=LeaveOneOut())


def test_endless_permutations_are_refused():
    with pytest.raises(ValueError, match="n_permutations must be at most"):
        permutation_test_score(GaussianNB(), X, Y, n_permutations=10**10)


def test_the_estimators_see_through_principal_components():
    y = X @ np.arange(3)
    found = Regressor(jl.PrincipalComponents(jl.GLM(), 2)).fit(X, y).predict(X)
    assert_allclose(found, make_pipeline(PCA(2), Ridge()).fit(X, y).predict(X))
    with pytest.raises(TypeError, match="no classifier"):
        Classifier(jl.PrincipalComponents(jl.GLM(), 2)).fit(X, Y)
    assert not hasattr(
        Classifier(jl.PrincipalComponents(jl.OneVsRest(jl.LDA()), 2)), "predict_proba"
    )
