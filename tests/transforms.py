"""Running a transformed call. Compiling a derivative takes several times as long as tracing it.

So its jaxpr is evaluated, except under `JAXLIN_COMPILATION=always`.
"""

import math

import jax
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO
from jax.extend.core import jaxprs_in_params

from jaxlin._run.evaluator import Evaluator, Meter
from jaxlin._run.mode import current_mode
from jaxlin._run.program import Program

jit = Program


def equations_of(jaxpr):
    """With those of every call, loop and branch."""
    for eqn in jaxpr.eqns:
        yield eqn
        for body in jaxprs_in_params(eqn.params):
            yield from equations_of(body)


def assert_full_precision(jaxpr):
    products = [eqn for eqn in equations_of(jaxpr) if eqn.primitive.name == "dot_general"]
    asked = {(eqn.params["precision"], eqn.invars[0].aval.dtype.name) for eqn in products}
    # `with_vector` waives it in float64, where it means nothing. A forgotten product has `None`.
    asked.discard(((jax.lax.Precision.DEFAULT,) * 2, "float64"))
    assert {precision for precision, _ in asked} == {(jax.lax.Precision.HIGHEST,) * 2}


def run_at_full_precision(fn, *arguments):
    """`jax.jit(fn)(*arguments)`, which must ask for every digit of its products, as for a GPU."""
    traced = jax.jit(fn).trace(*arguments)
    jaxpr = traced.lojax.jaxpr
    assert_full_precision(jaxpr)
    if current_mode() == "always":
        lowered = traced.lower()
        assert "callback" not in lowered.as_text()
        return lowered.compile()(*arguments)
    # An evaluator refuses callbacks.
    results = Evaluator(jaxpr).evaluate(jax.tree.leaves(arguments), Meter(limit=math.inf))
    return jax.tree.unflatten(traced.out_tree, results)


def in_jax(X):
    """As a JAX array of float32, so that a call with the x64 flag off computes in float32."""
    if scipy.sparse.issparse(X):
        return BCOO.from_scipy_sparse(X.astype(np.float32))
    return jax.device_put(np.asarray(X, np.float32))
