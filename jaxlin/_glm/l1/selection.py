"""What is asked of a fit under an `l1` penalty, and what it has found so far."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.matrix import map_entries, take_rows, with_vector
from jaxlin._data.precision import float_dtype
from jaxlin._data.record import Record, static
from jaxlin._data.status import Status, flag
from jaxlin._glm.newton import WarmStart
from jaxlin._glm.problem import Problem
from jaxlin.optim._solver import Solver


@dataclass(frozen=True, kw_only=True)
class Search(Record):
    """What is asked of the fit.

    Attributes:
        margin: The steps go on until the bounds are this share of `tol`, if rounding allows.
        decisive: The rows whose bounds decide the status.
        watched: Their numbers, if no other row's bound is of interest.
        unique_for: Further rows, whose predictions need only be the same in every optimum.
        lengths: At least each column's norm over the training rows.
        screen: The transposed design in float32, if reading it is most of the work.
        with_ties: Whether a fit that lacks a proof goes on to `ties.py`. That doubles the program.
    """

    problem: Problem
    solver: Solver
    margin: Any
    decisive: Bool[Array | np.ndarray, " rows"]
    watched: Int[Array | np.ndarray, " width"] | None = None
    unique_for: Bool[Array | np.ndarray, " rows"]
    lengths: Float[Array, " columns"]
    warm: WarmStart | None = None
    screen: Float[Array, "columns rows"] | None = None
    with_ties: bool = static(True)

    def roughly(self, tol: float) -> "Search":
        """For a fit that others only start from, which need not bound every row."""
        solver = replace(self.solver, tol=np.asarray(tol, float_dtype()))
        return replace(
            self,
            solver=solver,
            decisive=np.ones(len(self.decisive), bool),
            watched=np.zeros(1, np.int32),
        )

    def gradient_at(self, eta: Array, *, exact: Array) -> tuple[Array, Float[Array, ""]]:
        """`loss_gradient`, and a bound on its error for a column of length 1."""
        problem, screen = self.problem, self.screen
        if screen is None:
            return loss_gradient(problem, eta), jnp.zeros(())

        def rough() -> tuple[Array, Array]:
            residual = problem.weighted_residual(eta)
            length = jnp.linalg.norm(residual) + np.finfo(float).tiny
            unit = (residual / length).astype(np.float32)
            # There is only a screen on a CPU, whose default precision is the full one.
            right = unit[:, 0] if unit.shape[1] == 1 else unit
            product = jnp.matmul(screen, right, precision="default").reshape(problem.shape)
            return length * product.astype(float), length * (len(eta) + 2) * 2.0**-24

        return jax.lax.cond(exact, lambda: (loss_gradient(problem, eta), jnp.zeros(())), rough)

    def of_watched(self, by_row: Any) -> Array:
        return by_row if self.watched is None else take_rows(by_row, jnp.asarray(self.watched))

    def for_all_rows(self, bounds: Float[Array, " watched"]) -> Float[Array, " rows"]:
        if self.watched is None:
            return bounds
        return jnp.full(len(self.decisive), jnp.inf).at[self.watched].set(bounds, mode="drop")


@dataclass(frozen=True, kw_only=True)
class Selection(Record):
    """A fit, in the solver's coordinates and units.

    Attributes:
        urgency: Each gradient over its `l1`, or `inf` for a coordinate in use.
        error_bound: Only that of the watched rows is finite.
        in_use: How many coordinates are selected, or have no `l1`.
        crowded: Whether a larger working set might get further.
    """

    w: Float[Array, "columns scores"]
    eta: Float[Array, "rows scores"]
    urgency: Float[Array, "columns scores"]
    error_bound: Float[Array, " rows"]
    status: Int[Array, ""]
    in_use: Int[Array, ""]
    crowded: Bool[Array, ""]

    def resumed(self) -> "Selection":
        """As the start of another search."""
        crowded: Any = np.True_
        return replace(self, crowded=crowded)

    @classmethod
    def at(cls, problem: Problem, w: Array, eta: Array | None = None) -> "Selection":
        """A start, of which nothing is known."""
        eta = problem.eta(w) if eta is None else eta
        return cls(
            w=w,
            eta=eta,
            urgency=urgency_of(problem, w, loss_gradient(problem, eta)),
            error_bound=jnp.full(len(problem.weights), jnp.inf, float),
            status=flag(True, Status.MAX_STEPS),
            in_use=jnp.sum(in_use(problem, w), dtype=np.int32),
            crowded=jnp.array(True),
        )


def in_use(problem: Problem, w: Float[Array, "columns scores"]) -> Bool[Array, "columns scores"]:
    assert problem.l1 is not None
    return (problem.l1 == 0)[:, None] | (w != 0)


def column_lengths(problem: Problem) -> Float[Array, " columns"]:
    training = (problem.weights > 0).astype(float)
    return jnp.sqrt(map_entries(problem.space.design, jnp.square).T @ training)


def loss_gradient(problem: Problem, eta: Array) -> Float[Array, "columns scores"]:
    """The gradient of the loss, which is all that a coefficient of 0 feels."""
    residual, columns = problem.weighted_residual(eta), problem.space.transposed
    return (
        with_vector(columns, residual[:, 0])[:, None]
        if residual.shape[1] == 1
        else columns @ residual
    )


def urgency_of(problem: Problem, w: Array, gradient: Array) -> Float[Array, "columns scores"]:
    assert problem.l1 is not None
    share = jnp.fmin(jnp.abs(gradient) / problem.l1[:, None], 1e30)
    return jnp.where(in_use(problem, w), jnp.inf, share).astype(np.float32)
