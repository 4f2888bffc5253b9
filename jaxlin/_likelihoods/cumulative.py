r"""The likelihood of proportional odds.

A row's level lies between the cutpoints $a < b$. Its probability is
$\sigma(b - \eta) - \sigma(a - \eta)$, which without any cancellation is

$$\sigma(b - \eta) \cdot \sigma(\eta - a) \cdot (1 - e^{a - b}).$$
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.log_probabilities import log_sigmoid
from jaxlin._data.numbers import unlisted
from jaxlin._data.record import Record


@dataclass(frozen=True, eq=False, kw_only=True)
class OrdinalParams(Record):
    """P(y ≤ k) = sigmoid(cutpoints[k] - x·coef), so a positive coefficient favours high levels.

    Attributes:
        coef: Shape `(features,)`.
        cutpoints: One fewer than the levels, rising. A level without training rows lies between
            two equal ones, or beyond an infinite one.
    """

    coef: Any
    cutpoints: Any

    def __post_init__(self) -> None:
        for name in ("coef", "cutpoints"):
            object.__setattr__(self, name, unlisted(getattr(self, name), name))

    @property
    def intercept(self) -> Any:
        """That of the log odds of y > k, for each cutpoint."""
        return -self.cutpoints


def log_proba(
    cutpoints: Array, eta: Float[Array, " rows"], gaps: Array | None = None
) -> Float[Array, "rows levels"]:
    """It is NaN for a level whose cutpoints are in the wrong order.

    Args:
        gaps: The differences of the cutpoints, if they are known to more digits than those hold.
    """
    lower, upper = jnp.append(-jnp.inf, cutpoints), jnp.append(cutpoints, jnp.inf)
    # Infinities stay out of the arithmetic, where they would spoil the derivatives.
    has_lower, has_upper = ~jnp.isinf(lower), ~jnp.isinf(upper)
    a, b = jnp.where(has_lower, lower, 0), jnp.where(has_upper, upper, 0)
    inner = has_lower & has_upper
    widths = b - a if gaps is None else jnp.pad(gaps, 1)
    empty = jnp.where(inner, widths == 0, lower == upper)
    of_gap = jnp.log(-jnp.expm1(-jnp.where(inner & ~empty, widths, 1))) * inner
    below = jnp.where(has_upper[None], log_sigmoid(b[None] - eta[:, None]), 0)
    above = jnp.where(has_lower[None], log_sigmoid(eta[:, None] - a[None]), 0)
    return jnp.where(empty[None], -jnp.inf, below + above + of_gap[None])
