"""`blockwise` must change how a `vmap` runs, and nothing of what it gives."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlin._run import blockwise as module
from jaxlin._run.blockwise import blockwise, map_blockwise
from jaxlin._run.control import mostly
from tests import transforms

MATRIX, VECTORS = np.eye(3) + 0.1, np.linspace(0.2, 2, 21).reshape(7, 3)


def plain(matrix, v):
    return {"x": jnp.sin(jnp.linalg.cholesky(matrix) @ v), "n": v.argmax(), "m": matrix.sum()}


def marked(matrix, v):
    return blockwise(lambda: plain(matrix, v))


def total(fn):
    return lambda *arguments: jnp.sum(fn(*arguments)["x"] ** 2)


def over(fn):
    return jax.vmap(fn, (None, 0))


TRANSFORMS = {
    "vmap": over,
    "vmap of grad": lambda fn: over(jax.grad(total(fn), (0, 1))),
    "grad of vmap": lambda fn: jax.grad(total(over(fn)), (0, 1)),
    "hessian": lambda fn: jax.hessian(total(over(fn)), 1),
    "no members": lambda fn: lambda m, v: over(fn)(m, v[:0]),
    "two vmaps": lambda fn: lambda m, v: jax.vmap(lambda k: over(fn)(k * m, v))(v[:, 0]),
}


def shapes_of(name, fn, *arguments):
    equations = transforms.equations_of(jax.make_jaxpr(fn)(*arguments))
    return [eqn.outvars[0].aval.shape for eqn in equations if eqn.primitive.name == name]


@pytest.mark.parametrize("most", [1, 9, 2**19])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_give_what_they_give_without_it(name, most, monkeypatch):
    monkeypatch.setattr(module, "CACHED", most)
    monkeypatch.setattr(module, "KEPT", most)
    found, expected = (transforms.jit(TRANSFORMS[name](fn)) for fn in (marked, plain))
    chex.assert_trees_all_close(found(MATRIX, VECTORS), expected(MATRIX, VECTORS), atol=1e-12)


def test_members_go_in_blocks_and_what_they_share_is_computed_outside(monkeypatch):
    monkeypatch.setattr(module, "CACHED", 9)
    assert shapes_of("sin", over(marked), MATRIX, VECTORS) == [(3, 3)]
    (outer,) = jax.make_jaxpr(over(marked))(MATRIX, VECTORS).eqns[:1]
    (loop,) = [eqn for eqn in outer.params["jaxpr"].eqns if eqn.primitive.name == "scan"]
    assert "cholesky" not in str(loop.params["jaxpr"])


@pytest.mark.on_cpu
def test_no_member_takes_the_steps_of_another():
    def halve(v):
        return jax.lax.while_loop(lambda v: v.max() > 1, lambda v: jnp.sin(v) * v / 2, v)

    assert shapes_of("sin", lambda v: map_blockwise(halve, v), VECTORS) == [(3,)]


@pytest.mark.on_cpu
def test_a_rare_branch_runs_only_for_its_members():
    def choose(v):
        return mostly(v[0] < 1.5, lambda: jnp.cos(v), lambda: jnp.sin(v))

    assert shapes_of("sin", jax.vmap(choose), VECTORS) == [(3,)]
    expected = np.where(VECTORS[:, :1] < 1.5, np.cos(VECTORS), np.sin(VECTORS))
    chex.assert_trees_all_close(transforms.jit(jax.vmap(choose))(VECTORS), expected)


def test_an_unused_result_with_an_infinite_slope_spoils_no_gradient():
    assert jax.grad(lambda x: blockwise(lambda: (2 * x, jnp.sqrt(x)))[0])(0.0) == 2
