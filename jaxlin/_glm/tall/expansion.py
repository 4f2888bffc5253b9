r"""The loss's gradient near the fit to all rows, at a cost that does not grow with the rows.

The rows that a step can move farthest are kept as they are. The others become a Taylor polynomial,
of degree $k$ in the step $\delta$. docs/exactness.md derives the bound on its remainder,

$$e^{M r \lVert\delta\rVert}\, (M \lVert\delta\rVert)^k \sqrt{\delta^\top Q \delta} / (k + 1)!,$$

where $r$ is the largest reach among those rows, and $Q$ is `tail`.
"""

from dataclasses import dataclass, replace
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record
from jaxlin._glm.folds.rows import Rows
from jaxlin._glm.folds.saturation import Saturation
from jaxlin._glm.point import Point
from jaxlin._glm.problem import Problem
from jaxlin._glm.tall.cubic import Cubic

MAX_CUBIC = 256  # unknowns. The third derivative then takes 67 MB

Steps: TypeAlias = Float[Array, "size scores folds"]
Square: TypeAlias = Float[Array, "unknowns unknowns"]


@dataclass(frozen=True)
class Expansion(Record):
    """`slope`, `hessian` and `cubic` are those of the near rows' loss.

    Attributes:
        curved: Whether the polynomial is of degree 2. If not, `cubic` is zero or `None`.
        tail: Their Hessian, each row weighted by its reach to twice the polynomial's degree.
        reach: The largest among them.
        metric: The whole objective's Hessian, in whose norm steps are measured.
        longest: The longest step that the remainder holds for, since inert rows are not in it.
        jitter_share: That of the Hessian's inverse.
        condition: That of the Hessian's inverse.
    """

    far: Rows
    far_weights: Float[Array, " far"]
    slope: Float[Array, "size scores"]
    hessian: Square
    cubic: Cubic | None
    curved: Bool[Array, ""]
    tail: Square
    reach: Float[Array, ""]
    metric: Square
    longest: Float[Array, ""]
    jitter_share: Float[Array, ""]
    condition: Float[Array, ""]

    @classmethod
    def of(
        cls, problem: Problem, full: Point, saturation: Saturation, wanted: Array | bool = True
    ) -> "Expansion":
        """Differentiable in `problem` and `full.eta`. Degree 2 is tried only if `wanted`."""
        (size, scores), rows = problem.shape, Rows.of(problem, full.eta, saturation)
        unknowns, n = size * scores, len(full.eta)
        cubic = unknowns <= MAX_CUBIC and unknowns**2 <= n
        # An inert row adds next to nothing, so however wild it is, it needs no place among the far.
        reach = jnp.where((problem.weights > 0) & ~saturation.inert, full.reach, 0)
        count = min(n // 16, max(128, unknowns**2 // 8 if cubic else 4 * unknowns))
        chosen = jax.lax.top_k(reach.astype(jnp.float32), count)[1]
        near, reach = problem.weights.at[chosen].set(0), reach.at[chosen].set(0)
        far, far_weights = rows.at(chosen), problem.weights[chosen]

        def curvature(rows: Rows, weights: Array, penalty: Array) -> Square:
            space = replace(
                problem.space, design=rows.design, transposed=rows.transposed, penalty=penalty
            )
            posed = replace(problem, space=space, loss=rows.loss, weights=weights)
            return posed.hessian(rows.eta)

        hessian, curved = curvature(rows, near, jnp.zeros(size)), jnp.logical_and(cubic, wanted)
        return cls(
            far=far,
            far_weights=far_weights,
            slope=problem.pull_back(near[:, None] * problem.loss.residual(full.eta)),
            hessian=hessian,
            cubic=_cubic_if(wanted, rows, near) if cubic else None,
            curved=curved,
            tail=curvature(rows, near * jnp.where(curved, reach**4, reach**2), jnp.zeros(size)),
            reach=jnp.max(reach),
            metric=hessian + curvature(far, far_weights, problem.space.penalty),
            longest=jnp.where(saturation.inert.any(), 1, jnp.inf),
            jitter_share=full.inverse.jitter_share,
            condition=full.inverse.condition,
        )

    @property
    def numbers(self) -> int:
        """In the largest array that one fold needs."""
        return max(self.far.eta.size, 0 if self.cubic is None else self.cubic.packed.shape[1])

    def gradient(self, step: Steps) -> tuple[Steps, Float[Array, " folds"]]:
        """The gradient of all rows' loss, and the most that any row's `eta` can have moved."""
        exact, moved = self.far.gradient(step, self.far_weights[:, None])
        flat = step.reshape(len(self.hessian), -1)
        change = self.hessian @ flat + (0 if self.cubic is None else self.cubic.gradient(flat))
        gradient = exact + self.slope[..., None] + change.reshape(step.shape)
        return gradient, jnp.maximum(moved, self.reach * self.length(step))

    def remainder(self, step: Steps) -> Float[Array, " folds"]:
        """A bound on the error of `gradient`, in the norm of the inverse Hessian."""
        length = self.length(step)
        # The log of a row's curvature has changed by at most this times its reach.
        drift = self.far.loss.curvature_rate * length
        power = jnp.where(self.curved, drift**2 / 6, drift / 2)
        # Where columns are nearly collinear, the terms of the sums cancel.
        cancelled = epsilon() * self.condition**1.5 * self.reach * length
        rounding = (self.jitter_share + cancelled) * length
        taylor = jnp.exp(self.reach * drift) * power * _norm(self.tail, step)
        return jnp.where(length <= self.longest, taylor + rounding, jnp.inf)

    def length(self, step: Steps) -> Float[Array, " folds"]:
        """At least that in the jittered Hessian's norm, which the rows' reach refers to."""
        return _norm(self.metric, step) * jax.lax.rsqrt(1 - self.jitter_share)


def _cubic_if(wanted: Array | bool, rows: Rows, weights: Array) -> Cubic:
    if wanted is True:
        return Cubic.of(rows, weights)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(Cubic.of, rows, weights))
    return jax.lax.cond(wanted, lambda: Cubic.of(rows, weights), lambda: zeros)


def _norm(matrix: Square, step: Steps) -> Float[Array, " folds"]:
    flat = step.reshape(len(matrix), -1)
    return jnp.sqrt(jnp.abs(jnp.ones(len(flat)) @ (flat * (matrix @ flat))))
