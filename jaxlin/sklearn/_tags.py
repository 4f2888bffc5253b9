"""What a model takes and gives, in scikit-learn's terms."""

from typing import Any

from sklearn.utils import Tags

import jaxlin as jl

COUNTING = jl.MultinomialNB, jl.PoissonNB, jl.CategoricalNB
POSITIVE = jl.families.Poisson, jl.families.NegativeBinomial, jl.families.Gamma


def describe(model: Any, tags: Tags) -> Tags:
    tags.input_tags.sparse = True
    if not isinstance(model, jl.Model):  # which `fit` will refuse
        return tags
    traits = jl.traits(model)
    core, sees_values = traits.innermost, None if traits.changes_values else traits.innermost
    tags.input_tags.string = traits.takes_text
    tags.input_tags.categorical = isinstance(sees_values, jl.CategoricalNB | jl.PoissonNB)  # whole
    tags.input_tags.positive_only = isinstance(sees_values, COUNTING)
    tags.input_tags.allow_nan = traits.takes_missing
    if tags.classifier_tags is None:
        tags.target_tags.positive_only = isinstance(getattr(core, "family", None), POSITIVE)
        return tags
    two_classes = isinstance(core, jl.Firth | jl.Fisher | jl.GLM) and traits.gives_probabilities
    tags.classifier_tags.multi_class = not two_classes
    tags.classifier_tags.poor_score = isinstance(core, (*COUNTING, jl.BernoulliNB))  # on blobs
    return tags
