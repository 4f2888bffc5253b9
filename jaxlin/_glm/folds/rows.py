"""Some of a problem's rows, at the fit to all rows."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.matrix import Matrix, dot
from jaxlin._data.record import Record
from jaxlin._data.sparse import Sparse
from jaxlin._glm.folds.saturation import Saturation
from jaxlin._glm.loss import Loss
from jaxlin._glm.problem import Problem
from jaxlin._run.device import scaled

TILE = 2**19  # entries of `eta` that are worked on at once, within the processor's cache


@dataclass(frozen=True)
class Rows(Record):
    """`depth` is that of `Saturation`."""

    design: Matrix
    transposed: Matrix
    loss: Loss
    eta: Float[Array, "rows scores"]
    depth: Float[Array, "rows scores"]

    @classmethod
    def of(cls, problem: Problem, eta: Array, saturation: Saturation) -> "Rows":
        space = problem.space
        return cls(space.design, space.transposed, problem.loss, eta, saturation.depth)

    def at(self, index: Any) -> "Rows":
        """Some dense rows, by their numbers or by `jax.ds`."""
        design, loss = jnp.asarray(self.design)[index], self.loss
        transposed = jax.lax.optimization_barrier(design.T)
        loss = replace(loss, targets=loss.targets[index])
        return Rows(design, transposed, loss, self.eta[index], self.depth[index])

    def gradient(
        self, step: Float[Array, "size scores folds"], weights: Float[Array, "rows folds"]
    ) -> tuple[Float[Array, "size scores folds"], Float[Array, " folds"]]:
        """The loss's gradient after `step`, and the most that a weighted row's `eta` moves."""
        change = dot(self.design, step)
        residual, moved = self.loss.after(self.eta[..., None], change, self.depth[..., None])
        moved = jnp.where(weights > 0, moved, 0)
        return dot(self.transposed, weights[:, None] * residual), jnp.max(moved, axis=0)

    def gradient_by_tiles(self, step: Array, weigh: Any) -> tuple[Array, Array]:
        """`gradient` in parts. `weigh(index)` gives the weights of the rows `[index]`."""
        n, size = len(self.eta), self.tile(step[0].size)
        if size == n:
            return self.gradient(step, weigh(slice(None)))

        def add(number: Int[Array, ""], sums: tuple[Array, Array]) -> tuple[Array, Array]:
            start = jnp.minimum(number * size, n - size)  # the last overlaps the one before
            fresh, index = start + jnp.arange(size) >= number * size, jax.ds(start, size)
            gradient, moved = self.at(index).gradient(step, fresh[:, None] * weigh(index))
            return sums[0] + gradient, jnp.maximum(sums[1], moved)

        zeros = jnp.zeros_like(step), jnp.zeros(step.shape[2])
        return jax.lax.fori_loop(0, -(-n // size), add, zeros)

    def tile(self, numbers_per_row: int) -> int:
        """How many rows to take at once."""
        n, most = len(self.eta), max(self.design.shape[1], 64, scaled(TILE) // numbers_per_row)
        return n if isinstance(self.design, Sparse) or n <= 2 * most else -(-n // -(-n // most))
