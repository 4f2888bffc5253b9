"""What a model takes and gives, in scikit-learn's terms."""

from typing import Any

from sklearn.utils import Tags

import jaxlin as jl

ONE_VERSUS = jl.OneVsRest, jl.OneVsOne
TRANSPARENT = jl.Tuned, *ONE_VERSUS  # these hand X on as it is
WRAPPERS = tuple(
    each
    for each in vars(jl).values()
    if isinstance(each, type)
    and "model" in getattr(each, "__dataclass_fields__", ())
    and issubclass(each, jl.Model)
)
COUNTING = jl.MultinomialNB, jl.PoissonNB, jl.CategoricalNB
POSITIVE = jl.families.Poisson, jl.families.NegativeBinomial, jl.families.Gamma


def describe(model: Any, tags: Tags) -> Tags:
    reader, core = _within(model, TRANSPARENT), _within(model, WRAPPERS)
    tags.input_tags.sparse = True
    tags.input_tags.string = isinstance(reader, jl.Encoded | jl.CategoricalNB | jl.MixedNB)
    sees_values = _within(model, (*TRANSPARENT, jl.Encoded, jl.SelectFeatures))
    tags.input_tags.categorical = isinstance(sees_values, jl.CategoricalNB | jl.PoissonNB)  # whole
    tags.input_tags.positive_only = isinstance(sees_values, COUNTING)
    tags.input_tags.allow_nan = _takes_gaps(model)
    if tags.classifier_tags is None:
        tags.target_tags.positive_only = isinstance(getattr(core, "family", None), POSITIVE)
        return tags
    two_classes = isinstance(core, jl.Firth | jl.Fisher | jl.GLM) and gives_probabilities(model)
    tags.classifier_tags.multi_class = not two_classes
    tags.classifier_tags.poor_score = isinstance(core, (*COUNTING, jl.BernoulliNB))  # on blobs
    return tags


def is_classifier(model: jl.Model) -> bool:
    if isinstance(core := _within(model, WRAPPERS), jl.GLM):
        return type(core.family).log_proba is not jl.Family.log_proba
    return type(core).log_proba is not jl.Model.log_proba


def predicts_numbers(model: jl.Model) -> bool:
    core = _within(model, WRAPPERS)
    if isinstance(core, jl.GLM):
        has_mean = type(core.family).mean is not jl.Family.mean
        return (has_mean or hasattr(core, "predict")) and not is_classifier(core)
    return hasattr(core, "predict") and not is_classifier(core)


def gives_probabilities(model: Any) -> bool:
    others = tuple(each for each in WRAPPERS if each not in ONE_VERSUS)
    return not isinstance(_within(model, others), ONE_VERSUS)


def _takes_gaps(model: Any) -> bool:
    reader = _within(model, TRANSPARENT)
    if isinstance(reader, jl.Encoded):
        return reader.impute or _takes_gaps(reader.model)
    return isinstance(reader, jl.GaussianNB | jl.BernoulliNB | jl.CategoricalNB | jl.MixedNB)


def _within(model: Any, wrappers: tuple[Any, ...]) -> Any:
    while isinstance(model, wrappers):
        model = model.model
    return model
