r"""Standard errors for any smooth model, from the derivatives of its own log-likelihood.

With $H$ the Hessian of minus the log posterior, Wald's covariance is $H^{-1}$. That needs a true
likelihood, whose rows' gradients $s_i$ then have $\sum_i s_i^\top H^{-1} s_i \approx p$ for $p$
parameters. Otherwise, and with groups or weights, it is the jackknife's. Deleting a group or a row
$g$, with its parts $s_g$ and $H_g$, moves the parameters by about $(H - H_g)^{-1} s_g$.

All is computed in coordinates where $H$ is the identity, without the directions in which it is 0.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._engine.covariance import CentredCovariance
from jaxlin._engine.jackknife import Jackknife, first_doubt
from jaxlin._run.control import seldom
from jaxlin.optim._curvature import scaled_eigh

OfPoint: TypeAlias = Callable[[Array], Array]

MOST_NUMBERS, MOST_WORK = 2**24, 2**30  # in the Hessians of all groups, and of all rows
NEAR = 0.05  # standard errors, within which params count as the maximum
LOWEST, HIGHEST = -4, 2  # standard errors of the gradients' variance, which heavy tails leave low


@dataclass(frozen=True, kw_only=True)
class SmoothEvidence(Record):
    """What a `Fit` of a user's model keeps for its summary. The params are flattened.

    Attributes:
        errors: Wald's, and NaN for a parameter that the rows do not determine.
        has_prior: Whether a prior pulls on the params.
        at_maximum: Whether they maximise the log posterior, as a user's own `fit` need not.
    """

    errors: Float[Array, " size"]
    has_prior: Bool[Array, ""]
    at_maximum: Bool[Array, ""]
    jackknife: Jackknife
    covariance: CentredCovariance | None


def gather_evidence(model: Any, params: Any, data: Data) -> SmoothEvidence:
    (point, unravel), view = ravel_pytree(params), model._optimizer_view

    def losses(at: Array) -> Array:
        return -jnp.where(data.weights > 0, model.log_likelihood(unravel(at), data), 0)

    def prior(at: Array) -> Array:
        return view.prior(unravel(at), data)

    def objective(at: Array) -> Array:
        return data.weights @ losses(at) - prior(at)

    root, errors = whiten(jax.hessian(objective)(point))
    # A prior that is flat has no slope beside the params either.
    pulls = jax.vmap(jax.grad(prior))(jnp.stack([point, point + jnp.nan_to_num(errors)]))
    gradients = data.weights[:, None] * jax.jacfwd(losses)(point) @ root
    unweighted = jnp.all(data.weights * (data.weights - 1) == 0)
    doubt = first_doubt(data, counts=unweighted, rejected=_reject(gradients, data.weights, root))
    covariance = CentredCovariance.of_params(root @ root.T)
    found = Jackknife.unmade(doubt, point.shape, covariance)
    n_units, squared = data.n_groups or len(data.weights), point.size**2
    if n_units * squared <= MOST_NUMBERS and len(data.weights) * squared <= MOST_WORK:
        found = seldom(
            (doubt != 0) & ~pulls.any(),
            lambda at: _jackknife(doubt, losses, at, root, gradients, data),
            point,
            otherwise=found,
        )
    return SmoothEvidence(
        errors=errors,
        has_prior=pulls.any(),
        at_maximum=jnp.linalg.norm(gradients.sum(axis=0) - pulls[0] @ root) <= NEAR,
        jackknife=found,
        covariance=covariance,
    )


def whiten(hessian: Array) -> tuple[Float[Array, "size size"], Float[Array, " size"]]:
    """A root W of the Hessian's inverse, and the roots of that inverse's diagonal.

    A direction that does not curve upwards has a column of zeros in W, and the parameters that it
    moves have NaN.
    """
    scale, values, vectors = scaled_eigh(hessian)
    curved = values > epsilon() ** 0.75 * jnp.maximum(values[-1], 1)
    root = scale[:, None] * vectors * jnp.where(curved, jax.lax.rsqrt(values), 0)[None]
    determined = vectors**2 @ (~curved).astype(float) < epsilon() ** 0.5
    return root, jnp.where(determined, jnp.linalg.norm(root, axis=1), jnp.nan)


def _reject(gradients: Float[Array, "rows size"], weights: Array, root: Array) -> Bool[Array, ""]:
    """Whether the rows' gradients vary more, or less, than those of a true likelihood would.

    Their squares are summed over all directions, and then taken along each parameter alone.
    """
    n, p = weights.sum(), root.any(axis=0).sum()
    along = gradients @ root.T / jnp.linalg.norm(root, axis=1)[None]
    squares = jnp.column_stack([jnp.sum(gradients**2, axis=1) / p, along**2])
    totals = squares.sum(axis=0)
    relative_errors = jnp.sqrt(weights @ (squares - totals[None] / n) ** 2) / totals
    z = jnp.log(totals * n / (n - p)) / relative_errors  # a fit takes up p of the n rows
    return ~(z[0] > LOWEST) | jnp.any(z > HIGHEST)


def _jackknife(
    doubt: Array, losses: OfPoint, point: Array, root: Array, gradients: Array, data: Data
) -> Jackknife:
    """By one Newton step for each deletion."""

    def by_unit(terms: Array) -> Array:
        return (
            terms if data.groups is None else jax.ops.segment_sum(terms, data.groups, data.n_groups)
        )

    def hessians_times(direction: Array) -> Float[Array, "units size"]:
        _, change = jax.jvp(jax.jacfwd(losses), (point,), (direction,))
        return by_unit(data.weights[:, None] * change) @ root

    parts = jnp.moveaxis(jax.lax.map(hessians_times, root.T), 0, 2)
    left, axes = jnp.linalg.eigh(np.eye(len(point), dtype=point.dtype)[None] - parts)
    moves, kept = root[None] @ axes, left > epsilon() ** 0.4
    along = jnp.einsum("gk,gka->ga", by_unit(gradients), axes)
    changes = jnp.einsum("gja,ga->gj", moves, jnp.where(kept, along / left, 0))
    # Each unit's part in each variance, and what its deletion leaves undetermined.
    shares, lost = (jnp.einsum("gja,ga->gj", moves**2, each) for each in (1 - left, 1.0 * ~kept))
    identified = lost.max(axis=0) <= epsilon() ** 0.4 * jnp.sum(root**2, axis=1)
    count = jnp.sum(by_unit(data.weights) > 0, dtype=float)
    return Jackknife(
        doubt=doubt,
        count=count,
        errors=jnp.sqrt((1 - 1 / count) * jnp.sum(changes**2, axis=0)),
        effective=jnp.where(identified, shares.sum(axis=0) ** 2 / jnp.sum(shares**2, axis=0), 0),
        covariance=CentredCovariance.of_params((1 - 1 / count) * changes.T @ changes),
    )
