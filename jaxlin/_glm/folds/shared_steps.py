r"""Iterating a block of folds together, around the Hessian of the fit to all rows.

Each fold starts from the fit to all rows, and takes *shared steps*

$$v \leftarrow v - P^{-1} g(v) - \text{a BFGS correction},$$

where $g$ is its gradient, and $P$ the shared Hessian without its held-out rows. For all folds of a
block, the gradients are one or two matrix products. A fold stops once `bound.py` proves it near
enough to its optimum. This loop serves every route; a `Block` says what the coordinates $v$ are.

Folds need very different numbers of steps. So where a step is dear, it has fewer *slots* than the
block has folds, and a fold that has settled leaves its slot to the next.
"""

import enum
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.record import Record
from jaxlin._glm.secant import Visit, corrected_step
from jaxlin.linear import Linear


class Gradient(enum.IntEnum):
    """How a step finds the folds' gradients. A later way serves a fold that asks for an earlier."""

    AT_START = 0  # from the full fit's, less the held-out rows
    ROUGH = 1  # partly in float32, by `remainder.py`
    EXACT = 2


@dataclass(frozen=True, kw_only=True)
class Iterate(Record):
    """Each fold's latest point `v`, and what its preconditioner P says of it.

    Attributes:
        gradient: In the leading coordinates of `v`. Any further ones follow from those.
        step: `inv(P) @ gradient`.
        eta: The held-out rows' linear predictors at `v - step`.
        decrement: The gradient's norm, as in `distance_after_step`, and so are `noise` and `drift`.
        distance: A bound on how far `v - step` is from the fold's optimum, in the norm of P.
    """

    v: Float[Array, "coordinates scores folds"]
    gradient: Float[Array, "size scores folds"]
    step: Float[Array, "coordinates scores folds"]
    eta: Float[Array, "width scores folds"]
    decrement: Float[Array, " folds"]
    noise: Float[Array, " folds"]
    drift: Float[Array, " folds"]
    distance: Float[Array, " folds"]

    @property
    def visit(self) -> Visit:
        return Visit(self.v, self.gradient, self.step)


@dataclass(frozen=True)
class Block(Record):
    """Some folds, and the fit to all rows that they start from."""

    members: Int[Array, "folds width"]

    most_steps: ClassVar[int] = 30  # by then a fold's own Newton steps are cheaper

    @property
    def has_rough_gradient(self) -> bool:
        return False

    def take(self, slots: Int[Array, " slots"]) -> Self:
        """The block of these folds alone. Only steps with slots need it."""
        raise NotImplementedError

    def start(self) -> tuple[Float[Array, "coordinates scores folds"], int]:
        """The fit to all rows, and how many coordinates a gradient has."""
        raise NotImplementedError

    def inspect(self, v: Array, way: Int[Array, ""]) -> Iterate:
        """The iterate at `v`, from a gradient that is found in this `Gradient` way."""
        raise NotImplementedError

    def reach(self) -> tuple[Float[Array, "folds width"], Float[Array, " folds"]]:
        """In each fold's norm, that of its held-out rows, and the largest of any row."""
        raise NotImplementedError

    def rounding(self) -> Float[Array, " folds"]:
        """An allowance for rounding in the held-out rows' `eta`."""
        raise NotImplementedError

    def is_optimum(self, end: Iterate) -> Any:
        """For each fold, whether the optimum that these steps approach is that of its objective."""
        return np.True_

    def params(self, end: Iterate) -> Linear:
        """Each fold's `v - step`, in the units of `X`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class _State(Record):
    """For each fold, along the last axis: its latest iterate, and its next point `v`.

    Attributes:
        allowed: The distance within which it must be proven.
        settled: Whether it is proven, or never will be by these steps.
        way: The `Gradient` that it asks for at `v`.
    """

    latest: Iterate
    v: Array
    allowed: Float[Array, " folds"]
    settled: Bool[Array, " folds"]
    way: Int[Array, " folds"]
    steps_left: Int[Array, " folds"]


def take_shared_steps(
    block: Block, allowed: Array, max_steps: Array, n_slots: int | None
) -> Iterate:
    """Step until each fold is proven within its `allowed` distance, or is hopeless."""
    state = _first_state(block, allowed, max_steps)
    if n_slots is None or n_slots >= len(allowed):
        return jax.lax.while_loop(lambda at: ~at.settled.all(), partial(_step, block), state).latest
    return _in_slots(block, state, n_slots).latest


def _in_slots(block: Block, start: _State, n_slots: int) -> _State:
    """Steps `n_slots` folds at a time, until all have settled."""
    # The folds wait in a table with a row for each, so that moving one is a single copy.
    pack = jax.vmap(lambda fold: ravel_pytree(fold)[0], in_axes=-1)
    unpack = jax.vmap(ravel_pytree(jax.tree.map(lambda each: each[..., 0], start))[1], out_axes=-1)
    n_folds, done = len(start.way), len(Gradient)

    def step_some(queue: tuple[Array, Array]) -> tuple[Array, Array]:
        table, ranks = queue
        # Folds that ask for the same gradient go together, and otherwise the hardest come first.
        slots = jax.lax.top_k(-ranks, n_slots)[1]
        some = _step(block.take(slots), unpack(table[slots]))
        places = jnp.where(ranks[slots] == done, n_folds, slots)  # these only filled a slot
        rank = jnp.where(some.settled, done, some.way).astype(ranks.dtype)
        table = table.at[places].set(pack(some), mode="drop")
        return table, ranks.at[places].set(rank, mode="drop")

    def settle(queue: tuple[Array, Array], count: Any) -> tuple[Any, None]:
        return jax.lax.while_loop(lambda at: jnp.sum(at[1] == done) < count, step_some, queue), None

    # One loop would do, but these stages tell `Program` beforehand how much work there is.
    counts = np.minimum(np.arange(n_slots, n_folds + n_slots, n_slots), n_folds)
    (table, _), _ = jax.lax.scan(settle, (pack(start), start.way.astype(np.float32)), counts)
    return unpack(table)


def _step(block: Block, state: _State) -> _State:
    way = jnp.max(jnp.where(state.settled, 0, state.way))
    latest = block.inspect(state.v, way)
    # Even a gradient of 0 would not prove a hopeless fold. A rough one's noise can still be shed.
    lasting_noise = jnp.where(way == Gradient.ROUGH, 0, latest.noise)
    hopeless = ~(jnp.exp(latest.drift) * lasting_noise <= state.allowed)
    settled = (latest.distance <= state.allowed) | hopeless | (state.steps_left <= 0)
    waiting = settled | (latest.noise == jnp.inf)
    step = jnp.where(waiting[None, None], 0, corrected_step(state.latest.visit, latest.visit))
    return _State(
        latest=latest,
        v=state.v - step,
        allowed=state.allowed,
        settled=settled,
        way=_next_way(block, state, latest),
        steps_left=state.steps_left - 1,
    )


def _first_state(block: Block, allowed: Array, max_steps: Array) -> _State:
    (v, size), (folds, width) = block.start(), block.members.shape
    zeros, eta = jnp.zeros(folds), jnp.zeros((width, *v.shape[1:]))
    # A previous point equal to the first one gives no secant, so the first step is Newton's.
    previous = Iterate(
        v=v,
        gradient=v[:size],
        step=v,
        eta=eta,
        decrement=zeros,
        noise=zeros,
        drift=zeros,
        distance=zeros,
    )
    return _State(
        latest=previous,
        v=v,
        allowed=allowed,
        settled=jnp.zeros(folds, bool),
        way=jnp.full(folds, np.int32(Gradient.AT_START)),
        steps_left=jnp.full(folds, jnp.minimum(block.most_steps, max_steps)),
    )


def _next_way(block: Block, before: _State, latest: Iterate) -> Int[Array, " folds"]:
    """Rough gradients for as long as they help a fold, and from then on exact ones."""
    exact = jnp.full_like(before.way, Gradient.EXACT)
    if not block.has_rough_gradient:
        return exact
    too_rough = jnp.exp(latest.drift) * latest.noise > before.allowed / 2
    # If the next step gains the same factor as the last, an exact gradient will prove about this.
    promised = jnp.expm1(latest.drift) * latest.decrement**2 / before.latest.decrement
    ready = (promised <= before.allowed) | (latest.decrement <= latest.noise / 8)
    return jnp.where((before.way == exact) | too_rough & ready, exact, np.int32(Gradient.ROUGH))
