"""Running one function both ways, and values at which NumPy and XLA are likely to differ."""

import itertools
import math

import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from jaxlin._run.evaluator import Evaluator, Meter
from tests.transforms import equations_of

FLOATS = np.float64, np.float32
INTEGERS = np.int32, np.int64, np.uint32, np.int8


def edges(dtype):
    """The awkward values of a type, and some ordinary ones."""
    rng = np.random.default_rng(0)
    if dtype is bool:
        return np.array([False, True])
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        small = [n for n in (-7, -2, -1, 0, 1, 2, 7, 31, 32, 33, 64) if n >= limits.min]
        drawn = rng.integers(limits.min, limits.max, 3, dtype).tolist()
        return np.array([limits.min, limits.max, *small, *drawn], dtype)
    limits = np.finfo(dtype)
    sizes = [0, limits.tiny, limits.eps, 0.5, 1, 1.5, 2, 2.5, 40, 800, 3e9, 1e19, limits.max]
    sizes += [np.inf, *rng.lognormal(size=4)]
    return np.array([*sizes, *np.negative(sizes), np.nan], dtype)


def every(count, values):
    """`count` arrays, which together hold each combination of the `values`."""
    return tuple(np.array(list(itertools.product(values, repeat=count)), values.dtype).T)


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def assert_agree(calls, roundings=8):
    """Each call is a function and its arguments. NumPy has no way to fall back on JAX here.

    Returns:
        The names of the primitives that they use.
    """
    functions, arguments = [call[0] for call in calls], [call[1:] for call in calls]

    @jax.jit  # one program for all, which is quicker to compile
    def together(arguments):
        return [fn(*own) for fn, own in zip(functions, arguments, strict=True)]

    jaxpr = together.trace(arguments).lojax.jaxpr
    found = Evaluator(jaxpr).evaluate(jax.tree.leaves(arguments), Meter(limit=math.inf))
    expected = jax.tree.leaves_with_path(together(arguments))
    for ours, (path, theirs) in zip(found, expected, strict=True):
        theirs, where = np.asarray(theirs), f"in the result {jax.tree_util.keystr(path)}"
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), where
        if ours.dtype.kind == "f":
            limits = np.finfo(ours.dtype)
            assert_allclose(ours, theirs, roundings * limits.eps, 2 * limits.tiny, err_msg=where)
        else:
            assert_array_equal(ours, theirs, err_msg=where)
    return {eqn.primitive.name for eqn in equations_of(jaxpr)}
