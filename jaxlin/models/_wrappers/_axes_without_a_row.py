r"""The leading principal axes without one row, from those of all rows.

In the basis of all rows' axes, the covariance is the diagonal $\Lambda$. Take out a row with the
scores $z$ and the share $p$ of the weight. With $\rho = p / (1 - p)$, the covariance becomes

$$(\Lambda - \rho\, z z^\top) / (1 - p).$$

The j-th eigenvalue $\mu$ of that bracket lies between $\lambda_{j+1}$ and $\lambda_j$. It is the
root there of the secular equation $\rho \sum_l z_l^2 / (\lambda_l - \mu) = 1$, and its eigenvector
is $(\Lambda - \mu)^{-1} z$. So a fold needs no decomposition of its own.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.precision import epsilon

LOG_ODDS = 60.0  # a root is sought up to exp(-60) of an interval's length from its ends
HALVINGS, NEWTON_STEPS = 14, 3
MOST_CANCELLED = 100  # times the variances that matter, which the row may take with it


def axes_without_a_row(
    sd: Float[Array, " rank"], scores: Float[Array, " rank"], share: Float[Array, ""], k: int
) -> tuple[Float[Array, "k rank"], Float[Array, " k+1"], Bool[Array, ""]]:
    """The axes, the standard deviations along one more, and whether these kept their digits.

    Args:
        sd: Along the axes of all rows, of which there are at least k + 2.
    """
    variances, z = (sd / sd[0]) ** 2, scores / sd[0]
    removed = share / (1 - share) * z**2
    upper, lower = variances[: k + 1, None], variances[1 : k + 2, None]
    above = jnp.arange(len(sd))[None] <= jnp.arange(k + 1)[:, None]

    def distances(log_odds: Float[Array, " k+1"]) -> Float[Array, "k+1 rank"]:
        """λ - μ, by way of the nearer end of μ's interval, so that nothing cancels."""
        from_upper, from_lower = (
            (upper - lower) / (1 + jnp.exp(sign * log_odds[:, None])) for sign in (-1, 1)
        )
        return jnp.where(
            above, variances[None] - upper + from_upper, variances[None] - lower - from_lower
        )

    def secular(log_odds: Float[Array, " k+1"]) -> Float[Array, " k+1"]:
        return (1 / distances(log_odds)) @ removed - 1

    def halve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        log_odds, step = state
        return log_odds + jnp.where(secular(log_odds) > 0, step, -step), step / 2

    def newton(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        value, slope = jax.jvp(secular, (state[0],), (jnp.ones_like(state[0]),))
        return state[0] - value / slope, value / slope

    start = jnp.zeros(k + 1, sd.dtype), jnp.asarray(LOG_ODDS / 2, sd.dtype)
    log_odds, _ = jax.lax.fori_loop(0, HALVINGS, halve, start)
    log_odds, last_step = jax.lax.fori_loop(0, NEWTON_STEPS, newton, (log_odds, start[0]))
    found = distances(log_odds)
    roots = jnp.sqrt(lower[:, 0] - jnp.diagonal(found, 1))
    axes = z[None] / found[:k]
    axes /= jnp.max(jnp.abs(axes), axis=1, keepdims=True)  # or their squares might overflow
    axes /= jnp.linalg.norm(axes, axis=1, keepdims=True)

    # A score of 0 leaves an interval without a root. Near ties are left to a decomposition too.
    sound = jnp.all(last_step**2 < epsilon()) & jnp.all(jnp.isfinite(axes))
    sound &= jnp.all(roots[:-1] - roots[1:] > epsilon() ** 0.25 * roots[0])
    sound &= (removed.sum() < MOST_CANCELLED * roots[0] * roots[k - 1]) & (share < 0.5)
    return axes, sd[0] * roots / jnp.sqrt(1 - share), sound
