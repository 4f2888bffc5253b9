r"""One weighted fit, in the solver's coordinates. It is all that a solver sees.

With the design $A$, the rows' weights $w_i$ and the penalty's diagonal $\Lambda$, the Hessian is

$$H = \textstyle\sum_i w_i\, a_i a_i^\top \otimes \ell''_i + \Lambda \otimes C,$$

where $\ell''_i$ has a row and a column for each score, and $C$ is the loss's `centring`.
For a column with an `l1`, $C$ is the identity: its coefficients are not centred over the classes.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxlin._data.data import Data, mean_weight, plus_offset
from jaxlin._data.matrix import (
    batched_like,
    dense,
    dot,
    gram,
    quadratic_forms,
    take_rows,
    with_vector,
)
from jaxlin._data.record import Record
from jaxlin._data.sparse import Sparse
from jaxlin._glm.cholesky import cholesky, identity
from jaxlin._glm.coupled.loss import CoupledLoss
from jaxlin._glm.loss import Loss
from jaxlin._glm.penalty import Penalty
from jaxlin._glm.space import Space, choose_space
from jaxlin._glm.specification import Specification, totals_of
from jaxlin._glm.symmetric import sum_column_pairs, unordered
from jaxlin._run.device import scaled
from jaxlin.linear import Linear

MANY_SCORES, FEW_COLUMNS = 6, 128  # for which the Hessian is quicker by pairs of columns


@dataclass(frozen=True)
class Inverse(Record):
    """The inverse of a Hessian, to whose diagonal a relative jitter was added.

    Attributes:
        matrix: Zero for the scores that do not move.
        condition: At least the norm of the inverse of the Hessian scaled to a unit diagonal.
        jitter_share: The true Hessian is at least `1 - jitter_share` times the jittered one.
    """

    matrix: Float[Array, "size*scores size*scores"]
    condition: Float[Array, ""]
    jitter_share: Float[Array, ""]

    def __call__(self, g: Float[Array, "size scores ..."]) -> Float[Array, "size scores ..."]:
        return dot(self.matrix, g.reshape(len(self.matrix), -1)).reshape(g.shape)


class NewtonStep(NamedTuple):
    """The `step`, to be subtracted, and its length in the norm of the Hessian.

    Attributes:
        unsolved: A bound on what the step leaves of the gradient; `inf` if it has given up.
        rounding: Any that the gradient has besides that of the loss.
    """

    inverse: Any
    step: Float[Array, "size scores"]
    decrement: Float[Array, ""]
    unsolved: Float[Array, ""]
    rounding: Any = 0.0


@dataclass(frozen=True)
class Problem(Record):
    """`offset` and `l1` are in the loss's units.

    Attributes:
        totals: The classes' weights before any balancing.
        l1: What multiplies the size of each coordinate. `None` if the objective is smooth.
        given_l1: The setting that each of those comes from.
    """

    space: Space
    loss: Loss
    weights: Float[Array, " rows"]
    totals: Float[Array, " classes"]
    offset: Float[Array, " rows"] | None
    l1: Float[Array, " size"] | None = None
    given_l1: Float[Array, " size"] | None = None

    has_inverse: ClassVar[bool] = True  # so that a further solve with a Hessian is cheap

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the coordinates `w`."""
        return len(self.space.penalty), self.loss.n_scores

    @property
    def typical_weight(self) -> Float[Array, ""]:
        """Mean weight times typical curvature."""
        return mean_weight(self.weights) * self.loss.typical_curvature

    def eta(self, w: Float[Array, "size scores ..."]) -> Float[Array, "rows scores ..."]:
        return plus_offset(self.change(w), self.offset)

    def change(self, step: Float[Array, "size scores ..."]) -> Float[Array, "rows scores ..."]:
        """What a step does to `eta`."""
        if self._has_short_passes and step.ndim == 2:
            return with_vector(step[:, 0], dense(self.space.transposed))[:, None]
        return dot(self.space.design, step)

    def largest_spread(self, change: Float[Array, "rows scores"]) -> Float[Array, ""]:
        """The most that a change of `eta` moves a training row."""
        return jnp.max(jnp.where(self.weights > 0, self.loss.spread(change), 0))

    def cold_start(self) -> Float[Array, "size scores"]:
        """An intercept alone, which puts the mean `eta` at the loss's centre."""
        (size, scores), count = self.shape, self.space.n_intercepts
        intercepts = jnp.broadcast_to(self.loss.centre, count)
        if self.offset is not None:
            intercepts -= (np.arange(count) == 0) * (
                self.weights @ self.offset / self.weights.sum()
            )
        first = jnp.where(self.space.penalty[:count] == 0, intercepts, 0)
        return jnp.pad(jnp.tile(first[:, None], (1, scores)), ((0, size - count), (0, 0)))

    def padded(self, by_row: Array) -> Array:
        """With a 0 for each extra row of a coupled loss."""
        extra = len(self.weights) - len(by_row)
        return jnp.pad(by_row, (0, extra)) if extra else by_row

    def without(self, members: Int[Array, " width"]) -> tuple["Problem", Any]:
        """A fold's problem in the same coordinates, and whether these serve its loss."""
        if not isinstance(self.loss, CoupledLoss):
            return replace(self, weights=self.weights.at[members].set(0, mode="drop")), True
        loss, serves = self.loss.reweighted(self.loss.weights.at[members].set(0, mode="drop"))
        weights = jnp.append(loss.weights, loss.extra_weights)
        return replace(self, loss=loss, weights=weights), serves

    def with_variances(self, ratios: Float[Array, " features"]) -> "Problem":
        """Under the penalties of standardised columns whose variances change by these ratios."""
        ratios = jnp.pad(ratios, (self.space.n_intercepts, 0), constant_values=1)
        space = replace(self.space, penalty=self.space.penalty * ratios)
        return replace(
            self, space=space, l1=None if self.l1 is None else self.l1 * jnp.sqrt(ratios)
        )

    def weighted_residual(self, eta: Float[Array, "rows scores"]) -> Float[Array, "rows scores"]:
        """The gradient of the weighted loss in `eta`."""
        return self.weights[:, None] * self.loss.residual(eta)

    def pull_back(self, residual: Float[Array, "rows scores ..."]) -> Array:
        """The transpose of `change`, which takes residuals to a gradient."""
        if self._has_short_passes and residual.ndim == 2:
            return with_vector(self.space.transposed, residual[:, 0])[:, None]
        return dot(self.space.transposed, residual)

    @property
    def _has_short_passes(self) -> bool:
        """A coupled loss takes all its folds one by one, where `dot` is three times as slow."""
        return isinstance(self.loss, CoupledLoss)

    def hessian(self, eta: Float[Array, "rows scores"]) -> Float[Array, "size*scores size*scores"]:
        """The Hessian at `eta`, from one block for each unordered pair of scores."""
        size, scores = self.shape
        prior = self.space.penalty[:, None] * identity(size)
        if isinstance(self.loss, CoupledLoss):
            root, _ = self.loss.hessian_root(eta, dense(self.space.design))
            return jax.lax.optimization_barrier(root.T) @ root + prior
        pairs, place = unordered(scores, 2)
        few_columns = scores >= MANY_SCORES and size <= FEW_COLUMNS
        by_columns = few_columns and not isinstance(self.space.design, Sparse)
        blocks = (self._by_pairs_of_columns if by_columns else self._by_pairs_of_scores)(eta, pairs)
        if scores == 1:
            return blocks[0] + prior
        coupling = self.loss.centring()[*pairs, None, None]
        if self.l1 is not None:
            apart = (pairs[0] == pairs[1])[:, None, None]
            coupling = jnp.where((self.l1 > 0)[None, :, None], apart, coupling)
        blocks += coupling * prior[None]
        return blocks[place].transpose(2, 0, 3, 1).reshape(size * scores, size * scores)

    def _by_pairs_of_scores(self, eta: Array, pairs: np.ndarray) -> Float[Array, "pairs size size"]:
        space, curvature = self.space, self.loss.curvature(eta)

        def block(pair: Any) -> Array:
            return gram(space.transposed, space.design, self.weights * curvature(*pair))

        if pairs.shape[1] == 1:
            return block(pairs[:, 0])[None]
        return jax.lax.map(jax.checkpoint(block), tuple(pairs))

    def _by_pairs_of_columns(
        self, eta: Array, pairs: np.ndarray
    ) -> Float[Array, "pairs size size"]:
        """Half the work, and in one large product in place of many thin ones."""

        def curvatures(eta: Array, targets: Array, weights: Array) -> Array:
            return weights[:, None] * replace(self.loss, targets=targets).curvature(eta)(*pairs)

        by_row = eta, self.loss.targets, self.weights
        sums = sum_column_pairs(dense(self.space.design), curvatures, by_row, tile=scaled(256))
        return sums.T[:, unordered(self.shape[0], 2)[1]]

    def movable(self, eta: Float[Array, "rows scores"]) -> Bool[Array, "size scores"]:
        """The coordinates that a Newton step solves for."""
        curvature, each = self.loss.curvature(eta), np.arange(self.shape[1])
        movable = self.loss.movable(self.weights @ curvature(each, each))[None]
        if self.l1 is None:
            return jnp.broadcast_to(movable, self.shape)
        return jnp.where((self.l1 > 0)[:, None], self.loss.live[None], movable)

    def centred(self, w: Float[Array, "size scores ..."]) -> Float[Array, "size scores ..."]:
        """`Loss.centred`, but for the columns with an `l1`, which settles that for itself."""
        if self.l1 is None:
            return self.loss.centred(w)
        own = jnp.where(batched_like(self.loss.live[None], w), w, 0)
        return jnp.where(batched_like(self.l1 > 0, w), own, self.loss.centred(w))

    def inverse_hessian(self, eta: Float[Array, "rows scores"], jitter: ArrayLike) -> Inverse:
        return self.invert(self.hessian(eta), eta, jitter)

    def invert(
        self, hessian: Array, eta: Float[Array, "rows scores"], jitter: ArrayLike
    ) -> Inverse:
        """Invert the Hessian at `eta`, on the coordinates that are `movable`."""
        (size, scores), movable = self.shape, self.movable(eta).ravel()
        both = movable[:, None] & movable[None, :]
        factor = cholesky(jnp.where(both, hessian, identity(size * scores)), jitter)
        # LAPACK's columns are these rows, so nothing is copied unless XLA merges the transposes.
        root = jax.lax.optimization_barrier(factor.unit_inverse().T)
        unit = root @ root.T
        # A zero on the diagonal is curvature that has underflowed.
        condition = jnp.where(jnp.all(factor.lengths > 0), jnp.linalg.norm(unit), 1 / jitter)
        matrix = jnp.where(both, factor.scale[:, None] * unit * factor.scale[None, :], 0)
        return Inverse(matrix, condition, jitter_share=condition * jitter)

    def step_from(self, w: Array, eta: Array, gradient: Array, jitter: ArrayLike) -> NewtonStep:
        """Form the Hessian at `w`, and solve with it."""
        inverse = self.inverse_hessian(eta, jitter)
        step, unsolved = self.newton_step(inverse, gradient)
        decrement = jnp.sqrt(jnp.abs(jnp.vdot(gradient, step)))
        return NewtonStep(inverse, self.centred(step), decrement, unsolved)

    def newton_step(self, inverse: Inverse, gradient: Array) -> tuple[Array, Float[Array, ""]]:
        """Also a bound on what it leaves unsolved of the gradient; `inf` if it has given up."""
        return inverse(gradient), jnp.zeros(())

    def reach(self, inverse: Inverse) -> Float[Array, " rows"]:
        """At least the spread that a step of length 1 in the Hessian's norm can give each row."""
        size, scores = self.shape
        blocks = inverse.matrix.reshape(size, scores, size, scores)

        def lengths(k: Array | int) -> Array:
            return jnp.sqrt(jnp.abs(quadratic_forms(self.space.transposed, blocks[:, k, :, k])))

        if scores == 1:
            return lengths(0)
        # The spread of several scores is at most twice the largest change.
        return 2 * jnp.max(jax.lax.map(lengths, jnp.arange(scores)), axis=0)

    def expand(self, w: Float[Array, "size scores"]) -> tuple[Array, Array]:
        """The coefficients and intercepts for the columns of `X`, in the loss's units."""
        coef, intercept = self.space.expand(self.centred(w))
        return coef, intercept if self.l1 is None else self.loss.centred(intercept[None])[0]

    def to_linear(self, w: Float[Array, "size scores"]) -> Linear:
        return self.loss.to_linear(*self.expand(w))


def pose(spec: Specification, data: Data, space: Space | None = None) -> Problem:
    space, loss = space or choose_space(spec, data), spec.likelihood.loss(data)
    weights = spec.row_weights(data)
    if isinstance(loss, CoupledLoss):
        space, weights = loss.extended(space), jnp.append(weights, loss.extra_weights)
    problem = Problem(space, loss, weights, totals_of(data), offset_of(loss, data))
    return problem if spec.penalty.l1 is None else penalised(problem, spec.penalty)


def penalised(problem: Problem, penalty: Penalty) -> Problem:
    """The problem under a `penalty` that has an `l1`, in the same coordinates."""
    space, scaling = problem.space, problem.space.scaling
    units = scaling.scale, scaling.columns.unit, scaling.moments and scaling.moments.variance
    lead = space.n_intercepts
    used = scaling.scale > 0  # a column that is left out never enters
    l1 = jnp.pad(jnp.where(used, penalty.slopes(*units) / problem.loss.unit, 1), (lead, 0))
    given = jnp.pad(jnp.broadcast_to(jnp.asarray(penalty.l1, float), used.shape), (lead, 0))
    ridge = jnp.append(space.penalty[:lead], jnp.where(used, penalty.diagonal(*units), 1))
    return replace(problem, space=replace(space, penalty=ridge), l1=l1, given_l1=given)


def offset_of(loss: Loss, data: Data) -> Float[Array, " rows"] | None:
    return None if data.offset is None else loss.own_offset(data.offset)


def take_offset(offset: Array | None, rows: Int[Array, "..."]) -> Array | None:
    return None if offset is None else take_rows(offset, rows)
