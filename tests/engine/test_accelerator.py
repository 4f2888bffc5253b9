"""An accelerator's plan, forced on the CPU; and lowering for accelerators that are not here."""

import re
from contextlib import contextmanager
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin._run import device, program
from tests import reference, stages, transforms
from tests import reference_glm as glm
from tests import test_conformance as conformance
from tests.engine import test_stages

pytestmark = pytest.mark.slow
KEY, GRID = jax.random.key(0), {"l2": [0.1, 1, 10]}
SELECTING = jl.SelectFeatures(jl.Logistic(), 2)


@contextmanager
def on_accelerator():
    """Gives a list of each program that is called, with the sizes of the NumPy arrays sent."""
    calls, call, put = [], program.Program.__call__, jax.device_put

    def sizes(tree):
        return [leaf.size for leaf in jax.tree.leaves(tree) if isinstance(leaf, np.ndarray)]

    def watched_call(self, *arguments, **options):
        if not program.in_transform():
            calls.append((self.__name__, sizes((arguments, options))))
        return call(self, *arguments, **options)

    def watched_put(tree, *arguments, **options):
        calls.append(("device_put", sizes(tree)))
        return put(tree, *arguments, **options)

    with (
        mock.patch.object(device, "_describe", lambda _: device.Device("gpu", 2**36)),
        mock.patch.object(program.Program, "__call__", watched_call),
        mock.patch.object(jax, "device_put", watched_put),
    ):
        yield calls


@pytest.mark.parametrize("case", test_stages.CASES)
def test_each_stage_gives_the_refits(case, monkeypatch):
    with on_accelerator():
        test_stages.test_the_folds_that_a_stage_solves_equal_refits(case, monkeypatch)


def permutations(model, X, y):
    return jl.permutation_test(KEY, model, X, y, n_permutations=len(y), metric="log_loss").null


JOBS = {
    "own columns": lambda X, y: jl.loo(SELECTING, X, y).log_proba,
    "components": lambda X, y: jl.loo(jl.PrincipalComponents(jl.LDA(), 2), X, y).log_proba,
    "pending folds": lambda X, y: jl.loo(jl.Logistic(), X, y, max_steps=3, tol=1e-9).log_proba,
    "settings": lambda X, y: jl.sweep(jl.Logistic(), X, y, grid={"l2": 1.1 ** np.arange(len(y))}),
    "ridge": lambda X, y: jl.sweep(jl.GLM(), X[:, 1:], X[:, 0], grid=GRID),
    "permutations": lambda X, y: permutations(jl.Logistic(), X, y),
}


@pytest.mark.filterwarnings("ignore::jaxlin.FitWarning")
@pytest.mark.parametrize("case", JOBS)
def test_the_rows_are_sent_once_and_more_folds_take_no_more_calls(case):
    def run(X, y):
        found = JOBS[case](X, y)
        return getattr(found, "log_loss", found)

    counts = []
    for n_rows in (23, 97):
        X, y = reference.sample(n_rows, 7)
        with on_accelerator() as calls, stages.watching() as finished:
            found = run(X, y)
        assert_allclose(found, run(X, y), atol=2e-6)
        assert sum(size in (7 * n_rows, 6 * n_rows) for _, sent in calls for size in sent) == 1
        assert case != "pending folds" or len(finished["OwnNewton"]) > n_rows / 2
        counts.append([name for name, _ in calls])
    assert counts[0] == counts[1]


def test_folds_and_runs_are_batched_within_a_program():
    """No loop goes through the 23 folds, the 11 settings or the 7 outcomes one at a time."""
    X, y = reference.sample(23, 4)

    def loss(l2, X):
        grid = {"model.l2": l2 * np.arange(1, 12)}
        return jl.sweep(SELECTING, X, y, grid=grid).log_loss.sum()

    def lengths():
        jaxpr = jax.make_jaxpr(jax.vmap(jax.grad(loss), (0, None)))(np.ones(7), X)
        equations = transforms.equations_of(jaxpr)
        return {eqn.params["length"] for eqn in equations if eqn.primitive.name == "scan"}

    with on_accelerator():
        assert not lengths() & {23, 11, 7}
    assert jax.default_backend() != "cpu" or lengths() >= {23, 11, 7}


def test_ridges_decomposition_is_made_on_the_device():
    with on_accelerator() as calls:
        jl.loo(jl.GLM(), *glm.sample("Gaussian", 16, 90))
    assert "_decompose" in dict(calls)


@pytest.mark.on_cpu
@pytest.mark.parametrize("by", ["mesh", "rows"])
def test_the_mesh_or_the_rows_choose_the_device_and_not_jaxs_default(by):
    """As where JAX's default is a GPU, and the user has put the work on the CPU."""
    X, y = reference.sample(23, 7)
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("devices",)) if by == "mesh" else None
    seen, describe, solve = [], device._describe, stages.hold_out._outcomes

    def watch(*arguments):
        seen.append(device.on_cpu())
        return solve(*arguments)

    def default_is_gpu(default):
        return device.Device("gpu", 2**36) if default is None else describe(default)

    with (
        mock.patch.object(device, "_describe", default_is_gpu),
        mock.patch.object(stages.hold_out, "_outcomes", watch),
    ):
        jl.loo(jl.LDA(), X if mesh else jnp.asarray(X), y, mesh=mesh)
        jl.loo(jl.LDA(), X, y)
    assert seen == [True, False]


@pytest.mark.parametrize("case", conformance.marked(unoptimised=conformance.CASES))
def test_loo_and_its_gradient_lower_for_cuda_and_tpu(case):
    case = conformance.CASES[case]
    X, y = case.rows()

    def loss(value, X):
        held = jl.loo(case.at(value), X, y, n_classes=case.n_classes)
        return case.values(held).mean() if case.labels_only else held.log_loss

    def both(value, X):
        return loss(value, X), jax.grad(loss, (0, 1))(value, X)

    with on_accelerator(), jax.enable_x64(False):  # a TPU has no float64
        X = X.astype(np.float32)
        y = y.astype(np.float32) if case.law or case.ties else y
        exported = jax.export.export(jax.jit(both), platforms=["cuda", "tpu"])(0.7, X)
    called = re.findall(r"custom_call @(\w+)", exported.mlir_module())
    assert not [name for name in called if "lapack" in name or "callback" in name]
