r"""The jackknife of an unpenalised fit, by one Newton step for each deletion.

A *unit* is a group, or a row if there are no groups. Let unit $g$ have the part $s_g$ of the
gradient and $H_g$ of the Hessian. Deleting it moves the coefficients by about

$$\delta_g = (H - H_g)^{-1} s_g,$$

which is exact for least squares. Of $G$ units, the variance is $\frac{G-1}{G} \sum_g \delta_g^2$.

That is a sum of about as many squares as there are units which determine the coefficient. Unit $g$
has the part $\gamma_g$ of its variance, from the diagonal of $H^{-1} H_g H^{-1}$, so their
*effective number* is $(\sum_g \gamma_g)^2 / \sum_g \gamma_g^2$. It is 2.3 for a treatment that was
given to 2 of 30 equal groups.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import dense, dot
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record, static
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.conjugate_gradients import conjugate_gradients
from jaxlin._glm.problem import Inverse, Problem

MAX_STEPS = 300  # of the conjugate gradients
# Their tolerance. With `LARGE` cells and no leading unit, one loose step gives the errors to three
# digits. A leading unit's δ may lie along a direction where its gradient is tiny.
TIGHT, LOOSE, LARGE = 1e-8, 1e-2, 2**15
LEADING = 0.1  # a unit with less of a coefficient's variance can hide no more than that


@dataclass(frozen=True, kw_only=True)
class Deletions(Record):
    """A fit whose units are to be deleted in turn.

    Attributes:
        residual: Each row's gradient in `eta`, without its weight.
        groups: Each row's unit, or `None` if each row is its own.
    """

    problem: Problem
    eta: Float[Array, "rows scores"]
    residual: Float[Array, "rows scores"]
    hessian: Float[Array, "size*scores size*scores"]
    inverse: Inverse
    groups: Int[Array, " rows"] | None
    n_groups: int | None = static()

    @classmethod
    def of(
        cls, problem: Problem, eta: Array, data: Data, known: tuple[Array, Inverse] | None = None
    ) -> "Deletions":
        """`known` is the Hessian at `eta` and its inverse, if the caller has them."""
        hessian = problem.hessian(eta) if known is None else known[0]
        jitter = least_jitter(len(hessian))
        return cls(
            problem=problem,
            eta=eta,
            residual=problem.loss.residual(eta),
            hessian=hessian,
            inverse=problem.invert(hessian, eta, jitter) if known is None else known[1],
            groups=data.groups,
            n_groups=data.n_groups,
        )

    @property
    def contrasts(self) -> Float[Array, "contrasts scores"]:
        """The one score, or each class's less that of the first class that has rows."""
        eye = jnp.eye(self.problem.shape[1])
        return eye if len(eye) == 1 else eye - eye[jnp.argmax(self.problem.loss.seen)][None]

    @property
    def count(self) -> Float[Array, ""]:
        """G: the units of positive weight."""
        return jnp.sum(self._by_unit(self.problem.weights) > 0, dtype=float)

    def spread(self) -> tuple[Float[Array, "contrasts size"], Float[Array, "contrasts size"]]:
        """The variance of each coefficient of the scaled columns, and its effective units.

        The intercept comes first, and is that of the unshifted columns. A coefficient that some
        deletion leaves unidentified has 0 effective units.
        """
        if self.problem.shape[1] == 1:  # outside a loop, XLA forms the rows' H⁻¹a only once
            found = tuple(
                each[None] for each in self._assumed_variance(self.inverse.matrix[:, None])
            )
        else:
            found = jax.lax.map(self._assumed_variance, self._covariances())
        assumed, effective, largest = found
        squares, probed = self._sums_of_squares(probe=jnp.any(largest > LEADING))
        identified = probed < assumed * epsilon() ** (-1 / 3)
        return (1 - 1 / self.count) * squares, jnp.where(identified, effective, 0)

    def _sums_of_squares(self, *, probe: Array) -> Float[Array, "2 contrasts size"]:
        """Σ δ² for the true residuals, and, if it is to `probe`, for made-up ones.

        The true residuals are 0 along a direction that only one unit determines, and hide it.
        Made-up ones, of the variance that the Hessian assumes, move far along it.
        """
        weights, scores = self.problem.weights[:, None], np.arange(self.problem.shape[1])
        curvature = weights * self.problem.loss.curvature(self.eta)(scores, scores)
        places = jnp.arange(1, curvature.size + 1, dtype=np.uint32).reshape(curvature.shape)
        noise = (places * places * np.uint32(2654435761)).astype(float) / 2.0**31 - 1  # a hash
        residuals = jnp.stack([weights * self.residual, jnp.sqrt(jnp.abs(curvature)) * noise])
        if self.groups is None and len(scores) == 1:
            # Sherman and Morrison's formula: δ = H⁻¹a·residual / (1 - leverage).
            responses = dot(self._design, self.inverse.matrix)
            leverage = curvature[:, 0] * jnp.sum(responses * self._design, axis=1)
            lengths = residuals[..., 0] / (1 + _ridge() - leverage[None])
            return jnp.sum((lengths[..., None] * self._unshifted(responses)[None]) ** 2, axis=1)[
                :, None
            ]

        rtol = jnp.where(probe | (self._design.size < LARGE), TIGHT, LOOSE)

        def squares(residual: Array) -> Array:
            steps = jnp.einsum("ck,jkg->cgj", self.contrasts, self._steps(residual, rtol))
            return jnp.sum(self._unshifted(steps) ** 2, axis=1)

        def if_wanted(job: tuple[Array, Array]) -> Array:
            return jax.lax.cond(job[1], squares, lambda _: jnp.zeros(self.problem.shape).T, job[0])

        return jax.lax.map(if_wanted, (residuals, jnp.stack([True, probe])))

    def _steps(
        self, residual: Float[Array, "rows scores"], rtol: Array
    ) -> Float[Array, "size scores units"]:
        """Every δ. No H - H_g is formed, so the work does not depend on the sizes of the units."""

        def by_unit(residual: Array) -> Array:
            return self._by_unit(residual[:, :, None] * self._design[:, None]).T

        def remaining_hessian_times(v: Array) -> Array:
            of_rows = v.T if self.groups is None else v.T[self.groups]
            change = jnp.sum(of_rows * self._design[:, None], axis=2)
            whole = (self.hessian @ v.reshape(len(self.hessian), -1)).reshape(v.shape)
            return (1 + _ridge()) * whole - by_unit(self._times_curvature(change))

        steps, solved = conjugate_gradients(
            remaining_hessian_times, self.inverse, by_unit(residual), rtol=rtol, max_steps=MAX_STEPS
        )
        return jnp.where(solved[None, None], steps, jnp.nan)

    def _covariances(self) -> Float[Array, "contrasts size scores size"]:
        """Of all coordinates with each contrast's."""
        covariance = self.inverse.matrix.reshape(*self.problem.shape, *self.problem.shape)
        return jnp.moveaxis(covariance @ self.contrasts.T, -1, 0)

    def _assumed_variance(self, covariance: Array) -> tuple[Array, Array, Array]:
        """One contrast's diagonal of H⁻¹, its effective units, and the largest unit's share."""
        changes = self._unshifted(dot(self._design, covariance))
        pushes = self.problem.loss.hessian_times(self.eta[..., None], self.problem.weights[:, None])
        parts = self._by_unit(jnp.sum(changes * pushes(changes), axis=1))
        total = jnp.sum(parts, axis=0)
        return total, total**2 / jnp.sum(parts**2, axis=0), jnp.max(parts, axis=0) / total

    @property
    def _design(self) -> Float[Array, "rows size"]:
        return dense(self.problem.space.design)

    def _by_unit(self, terms: Float[Array, "rows ..."]) -> Float[Array, "units ..."]:
        if self.groups is None:
            return terms
        return jax.ops.segment_sum(terms, self.groups, self.n_groups)

    def _times_curvature(self, change: Float[Array, "rows scores"]) -> Float[Array, "rows scores"]:
        return self.problem.loss.hessian_times(self.eta, self.problem.weights)(change)

    def _unshifted(self, w: Float[Array, "... size"]) -> Float[Array, "... size"]:
        first = np.arange(w.shape[-1]) == 0
        intercept = w @ self.problem.space.to_intercept
        return jnp.where(np.broadcast_to(first, w.shape), intercept[..., None], w)


def _ridge() -> float:
    """This share of H is added, so that a deletion which leaves H - H_g singular has a step."""
    return epsilon() ** 0.5
