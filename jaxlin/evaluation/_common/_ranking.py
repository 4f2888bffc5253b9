"""Which of several losses is lowest, rounding aside."""

from typing import Any

from jaxtyping import Array, Bool

from jaxlin._data.precision import negligible
from jaxlin._run.tracing import namespace


def no_worse(values: Any, best: Any) -> Bool[Array, "..."]:
    """Whether `values` are at most `best`, rounding aside. False for NaN."""
    return values <= best + negligible() * abs(best)


def above(floors: Any, reference: Any) -> Any:
    """`floors - reference`, or 0 where rounding alone may have made that gap."""
    gaps = floors - reference
    return namespace(gaps).where(abs(gaps) <= negligible() * abs(reference), 0, gaps)


def first_best(values: Any) -> Any:
    """The first of the lowest values along the first axis. One that is NaN comes last."""
    xp = namespace(values)
    lowest = xp.min(xp.where(xp.isnan(values), xp.inf, values), axis=0, keepdims=True)
    return xp.argmax(no_worse(values, xp.maximum(lowest, xp.finfo(values.dtype).min / 2)), axis=0)
