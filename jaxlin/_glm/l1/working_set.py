"""A problem under an `l1` penalty, on some of its coordinates: the *working set*.

A coordinate is a column's coefficient in one score.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxlin._data.matrix import dense, take_columns, with_vector
from jaxlin._data.record import static
from jaxlin._data.sparse import Sparse
from jaxlin._glm.cholesky import identity
from jaxlin._glm.coupled.loss import CoupledLoss
from jaxlin._glm.l1.hessian import Dual, Hessian, Primal
from jaxlin._glm.problem import Problem
from jaxlin._glm.shapes import WorkingSize


@dataclass(frozen=True, kw_only=True)
class WorkingSet(Problem):
    """Its `w` has the shape `(size, 1)`, and its `space` cannot `expand`.

    Attributes:
        columns: Each coordinate's column, and so for `scores`.
        moving: The coordinates that a step solves for.
        lengths: At least the norm of each one's column over the training rows.
        dual: Whether the Hessian is solved with in its `Dual` form.
        whole: Whether it has all coordinates, in their order.
    """

    l1: Float[Array, " size"]
    columns: Int[Array, " size"]
    scores: Int[Array, " size"]
    moving: Bool[Array, " size"]
    lengths: Float[Array, " size"]
    dual: bool = static()
    whole: bool = static()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns), 1

    @property
    def values(self) -> Float[Array, "size rows"]:
        """Each coordinate's column of the design."""
        return dense(self.space.transposed)

    @property
    def in_score(self) -> Float[Array, "size scores"]:
        return jax.nn.one_hot(self.scores, self.loss.n_scores)

    def change(self, step: Float[Array, "size 1"]) -> Float[Array, "rows scores"]:
        if self.loss.n_scores == 1:
            return with_vector(step[:, 0], self.values)[:, None]
        # XLA's quick products on a CPU take no transposed left side.
        by_score = jax.lax.optimization_barrier((self.in_score * step).T)
        return jax.lax.optimization_barrier(by_score @ self.values).T

    def pull_back(self, residual: Float[Array, "rows scores"]) -> Float[Array, "size 1"]:
        if self.loss.n_scores == 1:
            return with_vector(self.values, residual[:, 0])[:, None]
        return jnp.take_along_axis(self.values @ residual, self.scores[:, None], axis=1)

    def centred(self, w: Float[Array, "size 1"]) -> Float[Array, "size 1"]:
        """A column that is selected in all classes, with signs that cancel, gets a 0.

        That shift changes neither the predictions nor the penalty, and so has no curvature. A
        column that has only a ridge is centred over the classes, as it is at the optimum.
        """
        if self.loss.n_scores == 1:
            return w
        together, signs = self._together, jnp.sign(w)
        is_level = (together @ jnp.abs(signs) == self.loss.live.sum()) & (together @ signs == 0)
        sizes = jnp.where((together > 0) & (w != 0).T, jnp.abs(w).T, jnp.inf)
        least = w[jnp.argmin(sizes, axis=1)]
        pure = ((self.l1 > 0) & (self.space.penalty == 0))[:, None]
        centred = self._is_centred[:, None]
        mean = together @ jnp.where(centred, w, 0) / self.loss.live.sum()
        return w - jnp.where(centred, mean, jnp.where(is_level & pure & (w != 0), least, 0))

    @property
    def _is_centred(self) -> Bool[Array, " size"]:
        return (self.l1 == 0) & (self.space.penalty > 0) & self.moving

    @property
    def _together(self) -> Float[Array, "size size"]:
        """1 for two coordinates of one column."""
        return (self.columns[:, None] == self.columns[None]).astype(float)

    def hessian(self, eta: Float[Array, "rows scores"]) -> Float[Array, "size size"]:
        if isinstance(self.loss, CoupledLoss):
            return super().hessian(eta)
        values, each = self.values, np.arange(self.loss.n_scores)
        own = (self.weights[:, None] * self.loss.curvature(eta)(each, each)).T
        ridge = self.space.penalty[:, None] * identity(len(values))
        if len(each) == 1:
            return (values * own) @ values.T + ridge
        if self.whole:  # then the blocks for pairs of classes are symmetric, which saves work
            columns = values[:: len(each)]
            zeros = jnp.zeros(len(columns))
            space = replace(self.space, design=columns.T, transposed=columns, penalty=zeros)
            matrix = Problem(space, self.loss, self.weights, self.totals, None).hessian(eta)
        else:
            coupling = jnp.sqrt(self.weights)[:, None] * self.loss.coupling(eta)
            coupled, same = (
                values * coupling.T[self.scores],
                self.scores[:, None] == self.scores[None],
            )
            matrix = jnp.where(same, (values * own[self.scores]) @ values.T, -coupled @ coupled.T)
        # No step shifts a centred column in all classes, so that may have any curvature. Its own
        # is only the ridge, which rounding can hide.
        shifts = self._together * self._is_centred[:, None]
        return matrix + ridge + shifts * (shifts @ jnp.diag(matrix))[:, None] / len(each) ** 2

    def solver_at(self, eta: Float[Array, "rows scores"], jitter: ArrayLike) -> Hessian:
        if not self.dual:
            return Primal.of(self.hessian(eta), jitter)
        if isinstance(self.loss, CoupledLoss):
            root, _ = self.loss.hessian_root(eta, self.values.T)
            return Dual.of(root.T, self.space.penalty, jitter)
        roots = jnp.sqrt(self.weights)[:, None, None] * self.loss.curvature_root(eta)
        root = self.values[:, None] * roots.transpose(1, 2, 0)[self.scores]
        return Dual.of(root.reshape(len(root), -1), self.space.penalty, jitter)

    def reach_of(
        self, rows: Float[Array, "some size"], squared_norms: Callable[[Array], Array]
    ) -> Float[Array, " some"]:
        """`Problem.reach` of these rows of the design, from their norms under the inverse."""

        def lengths(marks: Array) -> Array:
            return jnp.sqrt(jnp.abs(squared_norms(rows * marks[None])))

        if self.loss.n_scores == 1:
            return lengths(jnp.ones(1))
        return 2 * jax.lax.map(lengths, self.in_score.T).max(axis=0)

    def is_implied(self, signs: Float[Array, " size"]) -> Any:
        """Marks a 0 whose column is selected in all other classes, with signs that nearly cancel.

        A column's gradients sum to 0 over the classes, so this one is then within its `l1`. It may
        be equal to it: shifting the column's coefficient in all classes changes no prediction.
        """
        if self.loss.n_scores == 1:
            return np.False_
        together = self._together
        is_last = together @ jnp.abs(signs) >= self.loss.live.sum() - 1
        return is_last & (jnp.abs(together @ signs) <= 1) & (self.space.penalty == 0)

    def admit(self, signs: Array, excess: Array) -> Bool[Array, " size"]:
        """One class of a column at a time, so that none that `is_implied` gets in."""
        if self.loss.n_scores == 1:
            return excess > 0
        rivals = self._together * jnp.maximum(excess, 0)[None]
        return (excess > 0) & (excess >= rivals.max(axis=1)) & ~self.is_implied(signs)


def restricted(
    problem: Problem,
    urgency: Float[Array, "columns scores"],
    size: WorkingSize,
    eta: Float[Array, "rows scores"],
    lengths: Float[Array, " columns"],
) -> WorkingSet:
    """To the coordinates of the highest `urgency`, in float32, where XLA needs no sort for that."""
    assert problem.l1 is not None and problem.given_l1 is not None
    space, loss, whole = problem.space, problem.loss, size.width == urgency.size
    chosen: Any = np.arange(size.width) if whole else jax.lax.top_k(urgency.ravel(), size.width)[1]
    columns, scores = divmod(chosen, loss.n_scores)
    if isinstance(space.design, Sparse):  # which takes each column only once
        first = jnp.argmax(columns[:, None] == columns[None], axis=1)
        distinct = jnp.where(first == np.arange(size.width), columns, problem.shape[0] + 1)
        values = dense(take_columns(space.design, distinct)).T[first]
    else:
        values = dense(space.transposed)
        values = values if whole and loss.n_scores == 1 else values[columns]
    values = jax.lax.optimization_barrier(values)
    l1, ridge = problem.l1[columns], space.penalty[columns]
    # Without a penalty only the differences between classes matter, so one class stays put.
    moving = jnp.where((l1 > 0) | (ridge > 0), loss.live[scores], problem.movable(eta)[0][scores])
    small = replace(space, design=values.T, transposed=values, penalty=ridge)
    return WorkingSet(
        **vars(replace(problem, space=small, l1=l1, given_l1=problem.given_l1[columns])),
        columns=jnp.asarray(columns),
        scores=jnp.asarray(scores),
        moving=moving,
        lengths=lengths[columns],
        dual=size.dual,
        whole=whole,
    )
