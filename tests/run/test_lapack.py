"""No program hands LAPACK a batch that jaxlib would share among XLA's threads."""

import math
import re
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin._run import lapack
from jaxlin._run.program import Program
from tests import reference
from tests.run.agreement import normal

pytestmark = pytest.mark.skipif(not lapack.CAN_DEADLOCK, reason="this jaxlib shares no batch")
ROOTS = normal(12, 40, 40)
MATRICES = ROOTS @ ROOTS.mT + 40 * np.eye(40)
TRANSFORMS = {
    "vmap": jax.vmap,
    "grad of vmap": lambda fn: jax.grad(lambda batch: jnp.sum(jax.vmap(fn)(batch) ** 2)),
    "vmap of grad": lambda fn: jax.vmap(jax.grad(lambda one: jnp.sum(fn(one) ** 2))),
}


def shared_batches(lowered):
    """The types of those that have several matrices, and 200,000 operations or more."""
    calls = re.findall(r"custom_call @lapack_.*: \((.*)\) ->", lowered.as_text())
    assert calls
    shapes = [
        [*map(int, each.split("x")[:-1])] for call in calls for each in re.findall(r"<(\w+)>", call)
    ]
    return [
        shape
        for shape in shapes
        if math.prod(shape[:-2]) > 1 and math.prod(shape) * min(shape[-2:]) >= 200_000
    ]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    "fn",
    [jnp.linalg.cholesky, jnp.linalg.inv, jnp.linalg.eigvalsh, jnp.linalg.det],
    ids=lambda f: f.__name__,
)
def test_a_program_is_guarded_under_any_transform_and_gives_the_same(fn, transform):
    plain, guarded = (jax.jit(TRANSFORMS[transform](each)) for each in (fn, Program(fn)))
    assert shared_batches(plain.lower(MATRICES)) and not shared_batches(guarded.lower(MATRICES))
    one = plain(MATRICES[:1])  # which cannot hang
    assert_allclose(guarded(MATRICES)[:1], one, rtol=1e-9, atol=1e-12 * np.abs(one).max())


@dataclass(frozen=True)
class ByClass(jl.Model):
    def fit(self, data):
        shares = [data.weights * (data.y == k) for k in range(data.n_classes)]
        return jnp.stack([jnp.linalg.cholesky((data.X.T * each[None]) @ data.X) for each in shares])

    def log_proba(self, params, X):
        return jax.nn.log_softmax(X @ params[:, -1].T)


@pytest.mark.parametrize(
    ("model", "groups"),
    [(ByClass(), None), (jl.Logistic(), np.arange(400) // 40)],
    ids=["own", "groups"],
)
def test_so_is_a_users_model_and_a_fold_of_many_rows(model, groups):
    X, y = reference.sample(400, 40)
    assert not shared_batches(jax.jit(lambda X: jl.loo(model, X, y, groups=groups)).lower(X))


def test_another_platform_gets_the_whole_batch():
    traced = jax.jit(jax.vmap(Program(jnp.linalg.cholesky))).trace(MATRICES)
    assert "while" in traced.lower().as_text()
    assert "while" not in traced.lower(lowering_platforms=("tpu",)).as_text()
