"""What code that builds on jaxlin may know of a model before it is fitted."""

from dataclasses import dataclass

from jaxlin._data.categories import NewLevels
from jaxlin._engine.model import Model
from jaxlin._engine.traits import Prediction
from jaxlin.evaluation._common._arguments import check_model


@dataclass(frozen=True, kw_only=True)
class ModelTraits:
    """What a model takes and gives, through all its wrappers.

    Attributes:
        is_classifier: Whether it predicts labels.
        gives_probabilities: Whether it also predicts each class's probability.
        predicts_numbers: Whether it predicts the mean of a numeric `y`.
        predicts_survival: Whether it predicts the hazards of a censored `y`.
        takes_text: Whether `X` may have columns of text.
        takes_missing: Whether `X` may have missing values.
        innermost: The model within all wrappers.
        changes_values: Whether that model sees new features, such as components, and not the
            values of `X` or indicators of them.
    """

    is_classifier: bool
    gives_probabilities: bool
    predicts_numbers: bool
    predicts_survival: bool
    takes_text: bool
    takes_missing: bool
    innermost: Model
    changes_values: bool


def traits(model: Model) -> ModelTraits:
    """Read what a model takes and gives, without fitting it.

    Examples:
        >>> import jaxlin as jl
        >>> found = jl.traits(jl.OneVsRest(jl.GaussianNB()))
        >>> found.is_classifier, found.gives_probabilities, found.takes_missing
        (True, False, True)
    """
    check_model(model)
    known = model._traits
    return ModelTraits(
        is_classifier=known.is_classifier,
        gives_probabilities=known.prediction is Prediction.PROBABILITIES,
        predicts_numbers=known.has_mean,
        predicts_survival=known.prediction is Prediction.HAZARD,
        takes_text=known.takes.text,
        # `Encoded` reads gaps even where it goes on to refuse them, as it then does new levels.
        takes_missing=known.takes.missing and known.takes.new_levels is not NewLevels.REFUSED,
        innermost=known.innermost or model,
        changes_values=known.changes_values,
    )
