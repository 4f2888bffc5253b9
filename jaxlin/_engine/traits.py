"""What the verbs know of a model before they run it."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from jaxtyping import Array, Bool, Float

from jaxlin._data.features import Takes
from jaxlin._data.inputs import Response
from jaxlin._data.ranges import Support
from jaxlin._data.record import OWN_CLASSES
from jaxlin._data.status import Status


class Prediction(enum.Enum):
    """What a fit says of a row, and so what `Outcome.values` holds."""

    DENSITY = "the row's log score"
    PROBABILITIES = "each class's log probability"
    FORECAST = "a `Forecast` of a numeric y"
    LABEL = "a score for each class, of which only the order counts"
    HAZARD = "a `Forecast` of a censored y, whose mean is the log relative hazard"

    @property
    def of_classes(self) -> bool:
        return self in (Prediction.PROBABILITIES, Prediction.LABEL)


@dataclass(frozen=True, kw_only=True)
class Traits:
    """They follow from a model's class and static settings, so they are never traced.

    Attributes:
        takes_arrays: Whether each row's `y` may be an array of numbers.
        has_mean: Whether it predicts a numeric `y`.
        scored_by_user: Whether a user's `log_likelihood` scores the held-out rows.
        supports: Such a `y` must lie in each of these.
        ordered: Whether its classes must have an order.
        ties: For `HAZARD`, the method for events at one time.
        closed_form: Whether the fit, without an optimizer, is known to be exact but for rounding.
        likes_pairs: Whether a fold of any two rows costs about as little as a fold of one.
        selects: Whether it has an `l1`. Its runs then size their work from the values, and each
            can start from the last one's fit.
        follows_path: Whether its plan can solve a `Task.path`.
        nests: Whether its fit holds out rows or groups itself.
        ignores_rotation: Whether its predictions stay the same if columns of equal spread are
            rotated into each other.
        innermost: For a wrapper, the model within all others.
        changes_values: Whether a wrapper gives that model new features in place of the columns.
        singular_advice: The cause and remedy of `SINGULAR`, where the model has its own.
        invalid_advice: The same for `INVALID_INPUT`.
        other_advice: The same for any other flag.
        ambiguous: For `LABEL`, marks the rows whose scores the model's parts do not settle.
    """

    prediction: Prediction
    takes: Takes = field(default_factory=Takes)
    takes_offset: bool = False
    takes_arrays: bool = False
    has_mean: bool = False
    has_deviance: bool = False
    scored_by_user: bool = False
    supports: tuple[Support, ...] = ()
    ordered: bool = False
    ties: str | None = None
    closed_form: bool = False
    likes_pairs: bool = False
    selects: bool = False
    follows_path: bool = False
    nests: bool = False
    ignores_rotation: bool = False
    innermost: Any = None
    changes_values: bool = False
    singular_advice: str | None = None
    invalid_advice: str | None = None
    other_advice: tuple[tuple[Status, str], ...] = ()
    ambiguous: Callable[[Float[Array, "rows classes"]], Bool[Array, " rows"]] | None = None

    def around(self, model: Any) -> "Traits":
        """These traits of `model`, as far as they hold for any wrapper around it."""
        innermost = self.innermost or model
        return replace(self, innermost=innermost, likes_pairs=False, ignores_rotation=False)

    @property
    def advice(self) -> dict[Status, str | None]:
        return {
            Status.SINGULAR: self.singular_advice,
            Status.INVALID_INPUT: self.invalid_advice,
            **dict(self.other_advice),
        }

    @property
    def is_classifier(self) -> bool:
        return self.prediction.of_classes

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the most that `y` can be."""
        ranges = [support.range for support in self.supports]
        low = max((each.low for each in ranges), default=-math.inf)
        return low, min((each.high for each in ranges), default=math.inf)

    @property
    def response(self) -> Response:
        if self.prediction is Prediction.DENSITY:
            return Response.OPTIONAL
        if self.is_classifier:
            return Response.ORDERED if self.ordered else Response.LABELS
        if self.prediction is Prediction.HAZARD:
            return Response.CENSORED
        return Response.ARRAYS if self.takes_arrays else Response.NUMBERS


def customises(model: Any, *methods: str) -> bool:
    """Whether any of these differs from that of the jaxlin class that the model's is built on."""
    if type(model) in OWN_CLASSES:
        return False
    built_in = next(base for base in type(model).__mro__ if base in OWN_CLASSES)
    return any(getattr(type(model), name) is not getattr(built_in, name) for name in methods)


def defines_predict(model: Any) -> bool:
    return callable(getattr(type(model), "predict", None))
