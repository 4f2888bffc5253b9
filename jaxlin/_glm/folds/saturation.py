r"""Classes that the fit to all rows rules out for a row, so that their scores may move freely.

The bound limits how far each training row's scores move, since that changes its curvature. A row
with a wild cell moves by hundreds in every fold, but has no curvature to change. Class $k$ of row
$j$ is *saturated* if its probability stays below

$$\tau_j = \lambda \big/ (K \max(n\, w_j r_j^2, 1))$$

at every distance up to $\rho$, where $r_j$ is the row's reach. Such classes together make up at
most a share $\lambda$ of the Hessian. Without classes, a row's curvature stands in for the
probability. docs/exactness.md has the proof.
"""

import math
from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._glm.point import Point
from jaxlin._glm.problem import Problem

SHARE = 1e-6  # lambda
RADIUS = 0.1  # rho, in the norm of the Hessian


@dataclass(frozen=True)
class Saturation(Record):
    """What the saturated classes change in the bound.

    Attributes:
        depth: How far each score can rise before its class is no longer saturated; 0 if it is not.
        inert: The rows whose classes, all but one, have no more curvature than rounding
            has, up to a distance of 1.
        farthest: The largest reach of a training row that has two classes or more left.
        share: `SHARE`, or 0 if no class is saturated.
        radius: `RADIUS`, or `inf` if no class is saturated.
    """

    depth: Float[Array, "rows scores"]
    inert: Bool[Array, " rows"]
    farthest: Float[Array, ""]
    share: Float[Array, ""]
    radius: Float[Array, ""]


def find_saturation(problem: Problem, full: Point) -> Saturation:
    loss, weights, reach = problem.loss, problem.weights, full.reach
    n_rows, n_classes = len(weights), len(loss.seen)
    log_floor = jnp.log(SHARE / n_classes / jnp.maximum(n_rows * weights * reach**2, 1))
    depth = (log_floor - RADIUS * reach)[:, None] - loss.log_curvature_limit(full.eta)
    depth = jnp.where((depth > 0) & (weights > 0)[:, None], depth, 0)
    rivals = jnp.maximum(loss.seen.sum() - 1, 1)
    undecided = jnp.sum(depth > 0, axis=1) < rivals
    farthest = jnp.max(jnp.where(undecided & (weights > 0), reach, 0))
    some = jnp.any(depth > 0)
    return Saturation(
        depth,
        inert=jnp.sum(depth > (reach + math.log(SHARE / epsilon()))[:, None], axis=1) == rivals,
        farthest=jnp.where(some, farthest, full.farthest),
        share=jnp.where(some, SHARE, 0),
        radius=jnp.where(some, RADIUS, jnp.inf),
    )
