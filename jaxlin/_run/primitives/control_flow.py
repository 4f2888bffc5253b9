"""Loops and branches. Their bodies arrive as functions that give a list of arrays."""

import statistics
from typing import Any

import numpy as np

from jaxlin._run.primitives.table import Equation, Kernel, require, rule

ROUNDS = 4  # the guess at a `while` loop's length. Too low a guess is corrected while it runs


def _while_work(eqn: Equation) -> float:
    """A loop within another is mostly a line search or a retry, and ends after one round."""
    return (1 if eqn.in_loop else ROUNDS) * sum(body.predicted_work for body in eqn.bodies)


def _scan_work(eqn: Equation) -> float:
    return eqn.params["length"] * eqn.bodies[0].predicted_work


def _cond_work(eqn: Equation) -> float:
    """Of two branches the cheaper, since the dear one is often a fallback that is never taken."""
    return statistics.median_low(body.predicted_work for body in eqn.bodies)


@rule("while", work=_while_work, bodies=("cond_jaxpr", "body_jaxpr"))
def _while(
    eqn: Equation, *, cond_jaxpr: Kernel, body_jaxpr: Kernel, cond_nconsts: int, body_nconsts: int
) -> Kernel:
    def run(*operands: Any) -> Any:
        cond_consts, rest = operands[:cond_nconsts], operands[cond_nconsts:]
        body_consts, carry = rest[:body_nconsts], rest[body_nconsts:]
        while (going := cond_jaxpr(*cond_consts, *carry)[0]).any():
            stepped = body_jaxpr(*body_consts, *carry)
            # Under `vmap` there is a condition for each member, and one that has ended stays put.
            carry = stepped if going.all() else _where_leading(going, stepped, carry)
        return carry

    return run


def _where_leading(condition: np.ndarray, new: Any, old: Any) -> Any:
    return [
        np.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)
        for a, b in zip(new, old, strict=True)
    ]


@rule("scan", work=_scan_work, bodies=("jaxpr",), ignored=("unroll",))
def _scan(
    eqn: Equation,
    *,
    jaxpr: Kernel,
    length: int,
    reverse: bool,
    num_consts: Any = None,
    num_carry: Any = None,
    ft_in: Any = None,
    ft_out: Any = None,
) -> Kernel:
    if ft_in is not None:  # JAX 0.12 gives the operands' structure in place of their numbers
        num_consts, num_carry, _ = map(len, ft_in.unpack())
        require(len(ft_out) == len(eqn.outputs), "a scan that leaves out some results")
    require(num_consts is not None and num_carry is not None, "the operands of scan")
    require(all(isinstance(aval.dtype, np.dtype) for aval in eqn.outputs), "a scan of keys")

    def run(*operands: Any) -> Any:
        consts, rest = operands[:num_consts], operands[num_consts:]
        carry, xs = rest[:num_carry], rest[num_carry:]
        ys = [np.empty(aval.shape, aval.dtype) for aval in eqn.outputs[num_carry:]]
        for i in reversed(range(length)) if reverse else range(length):
            results = jaxpr(*consts, *carry, *[x[i] for x in xs])
            carry = results[:num_carry]
            for y, result in zip(ys, results[num_carry:], strict=True):
                y[i] = result
        return [*carry, *ys]

    return run


@rule("cond", work=_cond_work, bodies=("branches",), ignored=("branches_platforms",))
def _cond(eqn: Equation, *, branches: tuple[Kernel, ...]) -> Kernel:
    # `lax.switch` has clamped the index already.
    return lambda index, *operands: branches[index](*operands)


@rule("platform_index")
def _platform_index(eqn: Equation, *, platforms: Any) -> Kernel:
    """The branch for a CPU. `None` marks the default, which comes last."""
    places = [place for place, names in enumerate(platforms) if names is None or "cpu" in names]
    require(places, "a function that has no branch for a CPU")
    return lambda: np.asarray(places[0], eqn.output.dtype)
