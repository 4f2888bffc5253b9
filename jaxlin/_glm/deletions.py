r"""The jackknife of an unpenalised fit, by one Newton step for each deletion.

A *unit* is a group, or a row if there are no groups. Let unit $g$ have the part $s_g$ of the
gradient and $H_g$ of the Hessian. Deleting it moves the coefficients by about

$$\delta_g = (H - H_g)^{-1} s_g,$$

which is exact for least squares. Of $G$ units, the variance is $\frac{G-1}{G} \sum_g \delta_g^2$.
The few steps that matter most are taken to the minimum along their line, which may be far longer:
if one group has all the events of a treatment, the step is 1 and the minimum is at infinity.

The variance is a sum of about as many squares as there are units which determine the coefficient.
Unit $g$ has the part $\gamma_g$ of it, from the diagonal of $H^{-1} H_g H^{-1}$, so their
*effective number* is $(\sum_g \gamma_g)^2 / \sum_g \gamma_g^2$. It is 2.3 for a treatment that was
given to 2 of 30 equal groups.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import dense, dot
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record, static
from jaxlin._glm.cholesky import least_jitter
from jaxlin._glm.problem import Inverse, Problem
from jaxlin.optim._linear_solve import conjugate_gradients

MAX_STEPS = 300  # of the conjugate gradients
# Their tolerance. With `LARGE` cells and no leading unit, one loose step gives the errors to three
# digits. A leading unit's δ may lie along a direction where its gradient is tiny.
TIGHT, LOOSE, LARGE = 1e-8, 1e-2, 2**15
LEADING = 0.1  # a unit with less of a coefficient's variance can hide no more than that
SEARCHED = 8  # the steps that get a line search
SETTLED, MOST_ROUNDS = 0.05, 16  # its last correction, and its rounds. One still growing is endless

Steps: TypeAlias = Float[Array, "units scores size"]
Products: TypeAlias = Float[Array, "contrasts size contrasts size"]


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
        """With several scores, each class's less that of the first class that has rows."""
        eye = jnp.eye(self.problem.shape[1])
        return eye - eye[jnp.argmax(self.problem.loss.seen)][None]

    @property
    def count(self) -> Float[Array, ""]:
        """G: the units of positive weight."""
        return jnp.sum(self._by_unit(self.problem.weights) > 0, dtype=float)

    def spread(
        self,
    ) -> tuple[Float[Array, "contrasts size"], Float[Array, "contrasts size"], Products]:
        """Each scaled column's variance and its effective units, and the covariance of w.

        In the first two, the intercept is that of the unshifted columns. A coefficient that some
        deletion leaves unidentified or infinite has 0 effective units.
        """
        if self.problem.shape[1] == 1:  # outside a loop, XLA forms the rows' H⁻¹a only once
            found = tuple(
                each[None] for each in self._assumed_variance(self.inverse.matrix[:, None])
            )
        else:
            found = jax.lax.map(self._assumed_variance, self._covariances())
        assumed, effective, largest = found
        has_leader = jnp.any(largest > LEADING)
        # The true residuals are 0 along a direction that only one unit determines, and hide it.
        # Made-up ones, of the variance that the Hessian assumes, move far along it.
        weights, scores = self.problem.weights[:, None], np.arange(self.problem.shape[1])
        curvature = weights * self.problem.loss.curvature(self.eta)(scores, scores)
        places = jnp.arange(1, curvature.size + 1, dtype=np.uint32).reshape(curvature.shape)
        noise = (places * places * np.uint32(2654435761)).astype(float) / 2.0**31 - 1  # a hash
        residuals = jnp.stack([weights * self.residual, jnp.sqrt(jnp.abs(curvature)) * noise])
        solve = self._solver(curvature, has_leader)

        def sums_of_squares(job: tuple[Array, Array]) -> tuple[Array, Products]:
            residual, made_up = job
            return jax.lax.cond(
                has_leader | ~made_up,
                lambda: self._sum_of_squares(solve(residual), search=~made_up),
                lambda: (jnp.zeros_like(assumed), jnp.zeros(2 * assumed.shape)),
            )

        jobs = residuals, np.array([False, True])
        (squares, probed), (products, _) = jax.lax.map(sums_of_squares, jobs)
        identified = (probed < assumed * epsilon() ** (-1 / 3)) & (squares < jnp.inf)
        share = 1 - 1 / self.count
        return share * squares, jnp.where(identified, effective, 0), share * products

    def _sum_of_squares(self, steps: Steps, *, search: Array) -> tuple[Array, Products]:
        """Σ δ², infinite for a coefficient that a deletion sends to infinity; and Σ δδ'."""
        one_score = steps.shape[1] == 1
        changes = steps if one_score else jnp.einsum("ck,gkj->gcj", self.contrasts, steps)
        squares = self._unshifted(changes) ** 2
        total = jnp.sum(squares, axis=0)
        products = jnp.tensordot(changes, changes, (0, 0))

        def lengthened() -> tuple[Array, Products]:
            shares = jnp.nan_to_num(squares / total[None])
            units = jax.lax.top_k(shares.max(axis=(1, 2)), min(SEARCHED, len(steps)))[1]
            lengths, growing = (
                each[:, None, None] for each in self._line_search(steps[units], units)
            )
            endless = growing & (shares[units] > LEADING)
            added = jnp.where(endless, jnp.inf, (lengths**2 - 1) * squares[units])
            more = jnp.tensordot((lengths**2 - 1) * changes[units], changes[units], (0, 0))
            return total + jnp.sum(added, axis=0), products + more

        matters = jnp.any(jnp.max(squares, axis=0) > LEADING * total)
        curved = self.problem.loss.curvature_rate > 0
        return jax.lax.cond(search & matters & curved, lengthened, lambda: (total, products))

    def _line_search(self, steps: Steps, units: Int[Array, " units"]) -> tuple[Array, Array]:
        """Each step's multiple of least loss without its unit, and whether it was still growing."""
        loss, weights = self.problem.loss, self.problem.weights
        owners = jnp.arange(len(weights)) if self.groups is None else self.groups
        kept = (owners[:, None] != units[None]) & (weights > 0)[:, None]
        changes = jnp.where(kept[:, None], dot(self._design, steps.T), 0)
        of_prior = (self.residual - loss.residual(self.eta))[..., None]

        def newton(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            lengths, _, rounds = state
            eta = self.eta[..., None] + lengths[None, None] * changes
            residuals, pushes = jax.jvp(loss.residual, (eta,), (changes,))
            slope, curvature = (
                weights @ jnp.sum(each * changes, axis=1) for each in (residuals + of_prior, pushes)
            )
            # NaN comes of an overflow, where the step is far too long.
            correction = jnp.nan_to_num(-slope / curvature, nan=-jnp.inf)
            correction = jnp.where(moves, jnp.clip(correction, -lengths / 2, lengths), 0)
            return lengths + correction, correction, rounds + 1

        moves = jnp.max(loss.spread(changes), axis=0) * loss.curvature_rate > 0.01  # or it is exact
        lengths, last, _ = jax.lax.while_loop(
            lambda state: jnp.any(jnp.abs(state[1]) > SETTLED) & (state[2] < MOST_ROUNDS),
            newton,
            (jnp.ones(len(units)), moves.astype(float), jnp.zeros((), np.int32)),
        )
        return lengths, last > SETTLED

    def _solver(self, curvature: Array, has_leader: Array) -> Callable[[Array], Steps]:
        """A function from the rows' weighted residuals to every δ."""
        if self.groups is not None or self.problem.shape[1] > 1:
            rtol = jnp.where(has_leader | (self._design.size < LARGE), TIGHT, LOOSE)
            return lambda residual: self._steps(residual, rtol).T
        # Sherman and Morrison's formula: δ = H⁻¹a·residual / (1 - leverage).
        responses = dot(self._design, self.inverse.matrix)
        leverage = curvature * jnp.sum(responses * self._design, axis=1, keepdims=True)
        return lambda residual: (responses * (residual / (1 + _ridge() - leverage)))[:, None]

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

        steps, left = conjugate_gradients(
            remaining_hessian_times, self.inverse, by_unit(residual), rtol=rtol, max_steps=MAX_STEPS
        )
        return jnp.where(left[None, None] == 0, steps, jnp.nan)

    def _covariances(self) -> Float[Array, "contrasts size scores size"]:
        """The covariance of all coordinates with those of each contrast."""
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
