"""Primitives that combine or order the elements along axes."""

from typing import Any

import numpy as np

from jaxlin._run.primitives.elementwise import total_order
from jaxlin._run.primitives.table import Equation, Kernel, per_input, require, rule

SORTING = per_input(40)


def _accumulator(ufunc: np.ufunc, dtype: Any) -> Any:
    """XLA adds in a tree, and NumPy often in a row, whose rounding float32 cannot afford."""
    return np.float64 if ufunc is np.add and dtype == np.float32 else dtype


def _enter_reduction(name: str, ufunc: np.ufunc) -> None:
    @rule(name, work=per_input(1.5))
    def build(eqn: Equation, *, axes: Any) -> Kernel:
        require(ufunc.identity is not None or eqn.inputs[0].size, "the extreme of no elements")
        dtype = eqn.output.dtype
        wide = _accumulator(ufunc, dtype)
        return lambda x: ufunc.reduce(x, tuple(axes), wide).astype(dtype, copy=False)


def _enter_accumulation(name: str, ufunc: np.ufunc) -> None:
    @rule(name, work=per_input(3))
    def build(eqn: Equation, *, axis: int, reverse: bool) -> Kernel:
        dtype = eqn.output.dtype
        order = (slice(None),) * axis + (slice(None, None, -1 if reverse else 1),)
        wide = _accumulator(ufunc, dtype)
        return lambda x: ufunc.accumulate(x[order], axis, wide)[order].astype(dtype, copy=False)


def _enter_place(name: str, find: Kernel) -> None:
    @rule(name, work=per_input(2))
    def build(eqn: Equation, *, axes: Any, index_dtype: Any) -> Kernel:
        return lambda x: find(x, *axes).astype(index_dtype)


_enter_reduction("reduce_and", np.bitwise_and)
_enter_reduction("reduce_max", np.maximum)
_enter_reduction("reduce_min", np.minimum)
_enter_reduction("reduce_or", np.bitwise_or)
_enter_reduction("reduce_prod", np.multiply)
_enter_reduction("reduce_sum", np.add)
_enter_accumulation("cumlogsumexp", np.logaddexp)
_enter_accumulation("cummax", np.maximum)
_enter_accumulation("cummin", np.minimum)
_enter_accumulation("cumprod", np.multiply)
_enter_accumulation("cumsum", np.add)
_enter_place("argmax", np.argmax)
_enter_place("argmin", np.argmin)


@rule("reduce", work=per_input(1.5), ignored=("computation",))
def _reduce(eqn: Equation, *, jaxpr: Any, dimensions: Any) -> Kernel:
    """Of several operands, if each is only added up or only has its maximum taken."""
    count, ufuncs = len(eqn.outputs), []
    body = getattr(jaxpr, "jaxpr", jaxpr)
    made = {each.outvars[0]: each for each in body.eqns}
    for place, result in enumerate(body.outvars):
        own = result in made and made[result].invars == body.invars[place::count]
        require(own and made[result].primitive.name in ("add", "max"), "a general reduction")
        ufuncs.append(np.add if made[result].primitive.name == "add" else np.maximum)

    def reduce(*operands: Any) -> Any:
        return [
            ufunc.reduce(x, tuple(dimensions), _accumulator(ufunc, x.dtype), initial=start).astype(
                x.dtype
            )
            for ufunc, x, start in zip(ufuncs, operands, operands[count:], strict=False)
        ]

    return reduce


@rule("sort", work=SORTING, ignored=("is_stable",))
def _sort(eqn: Equation, *, dimension: int, num_keys: int) -> Kernel:
    """Always stable. As in NumPy, -0 ties with 0, and every NaN comes last."""

    def sort(*operands: Any) -> Any:
        order = np.lexsort(operands[:num_keys][::-1], dimension)
        return [np.take_along_axis(each, order, dimension) for each in operands]

    return sort


@rule("top_k", work=SORTING, ignored=("is_stable",))
def _top_k(eqn: Equation, *, k: int, axis: int) -> Kernel:
    """In the total order, unlike `sort`. Of equal elements, the first comes first."""

    def top_k(x: Any) -> Any:
        order = np.argsort(~total_order(x), axis, stable=True).take(np.arange(k), axis)
        return np.take_along_axis(x, order, axis), order.astype(eqn.outputs[1].dtype)

    return top_k
