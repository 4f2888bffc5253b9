"""Where a pass over the rows is long, folds queue for slots and gradients are partly float32."""

from unittest import mock

import jax
import numpy as np
import pytest
import scipy.special
import threadpoolctl
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin._engine import hold_out
from jaxlin._engine.task import Task
from jaxlin._glm import shapes
from jaxlin._glm.class_losses import Classes
from jaxlin._glm.fit import Newton
from jaxlin._glm.folds import rows as tiling
from jaxlin._glm.folds.full_fit import fit_all_rows
from jaxlin._glm.folds.primal_block import PrimalBlock
from jaxlin._glm.folds.shared_steps import Gradient
from jaxlin._glm.folds.stage import primal_block
from jaxlin._glm.problem import pose
from jaxlin.optim._solver import read_solver
from tests import reference, reference_lasso, stages, transforms

N = 200


@pytest.fixture(autouse=True)
def every_pass_is_long_and_has_several_tiles(monkeypatch):
    monkeypatch.setattr(shapes, "LONG", 0)
    monkeypatch.setattr(tiling, "TILE", 0)


def rows(n_classes):
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, size=(N, 4))
    y = np.argmax(X[:, :n_classes] + rng.gumbel(size=(N, n_classes)), axis=1)
    return X, y, rng.integers(0, 4, N) / 2


@pytest.mark.parametrize(
    ("n_classes", "size", "unit", "wild", "tol"),
    [
        (2, 1, 1.0, 0, 1e-6),
        (2, 1, 1.0, 0, 1e-11),
        (2, 1, 1e-60, 0, 1e-6),
        (2, 1, 1e3, 1e5, 1e-6),
        (3, 2, 1.0, 0, 1e-6),
        (3, 2, 1.0, 1e5, 1e-2),
    ],
)
def test_each_row_is_within_its_bound_of_a_refit(n_classes, size, unit, wild, tol):
    (X, y, weights), groups = rows(n_classes), np.arange(N) // size
    X[np.argmax((y == 1) & (weights > 0)), 1] += wild
    with stages.watching() as finished:
        held = jl.loo(jl.Logistic(l2=unit), X, y, weights=unit * weights, groups=groups, tol=tol)
    assert stages.share(finished, "SharedSteps") > 0.97
    assert not held.status.any() and held.error_bound.max() <= tol
    expected = reference.refits(reference.logistic(n_classes), X, y, weights, groups)
    rounding = 1e-12 * (1 + np.abs(expected))
    assert np.all(np.abs(held.log_proba - expected) <= held.error_bound[:, None] + rounding)


def test_most_gradients_are_rough_and_settled_folds_give_up_their_slots(monkeypatch):
    ways, inspect = [], PrimalBlock.inspect

    def watch(block, v, way):
        jax.debug.callback(lambda way: ways.append(int(way)), way)
        return inspect(block, v, way)

    def passes():
        ways.clear()
        jax.clear_caches()
        jl.loo(jl.Logistic(), *rows(2)[:2])
        return ways.count(Gradient.ROUGH), ways.count(Gradient.EXACT)

    monkeypatch.setattr(PrimalBlock, "inspect", watch)
    monkeypatch.setattr(shapes.Shapes, "n_slots", 8)
    rough, exact = passes()
    monkeypatch.setattr(shapes, "LONG", np.inf)
    assert rough > 4 * exact and rough + exact < sum(passes())
    jax.clear_caches()


def test_rough_gradients_tell_which_folds_keep_the_support_of_a_lasso():
    X, y, _ = rows(2)
    without = jl.fit(jl.Logistic(l1=[3, 3, 3, 1e3], l2=0.0), X, y).linear
    slope = (scipy.special.expit(X @ without.coef + without.intercept) - y) @ X[:, 3]
    l1 = np.array([3, 3, 3, 1.05 * abs(slope)])  # so that some folds select the last column
    rough = mock.patch.object(
        PrimalBlock, "_rough_pass", autospec=True, side_effect=PrimalBlock._rough_pass
    )
    with jl.compilation("never"), stages.watching() as finished, rough as passes:
        held = jl.loo(jl.Logistic(l1=l1, l2=0.0), X, y, keep_params=True)
    selects = np.flatnonzero(held.params.coef[:, 3])
    assert passes.called and len(selects) and stages.share(finished, "Frozen") > 0.5
    assert not set(selects) & set(finished["Frozen"])
    expected = reference.refits(reference_lasso.logistic(2, l1=l1, l2=0.0), X, y)
    assert np.all(np.abs(held.log_proba - expected) <= held.error_bound[:, None] + 1e-10)


def equal_rows(rng):
    return np.eye(30)[np.sort(rng.integers(0, 30, 8000))]


def collinear(rng):
    return 100 * (rng.normal(size=(8000, 1)) + 1e-3 * rng.normal(size=(8000, 30)))


def heavy_tails(rng):
    return rng.standard_t(2, size=(8000, 30))


@pytest.mark.parametrize("design", [equal_rows, collinear, heavy_tails])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_allowance_for_float32_covers_its_error(design, n_classes, monkeypatch):
    monkeypatch.setattr(tiling, "TILE", 2**19)
    monkeypatch.setattr(shapes, "MANY_FOLDS", np.inf)
    rng = np.random.default_rng(0)
    y = rng.integers(0, n_classes, 8000) * (rng.random(8000) < 0.2)
    data, model = jl.Data(X=design(rng), y=y, n_classes=n_classes), jl.Logistic()
    task = Task(model=model, data=data, solver=read_solver(), width=1)
    full, *_ = fit_all_rows(True, Newton(spec=model._spec, data=data, solver=task.solver), None)
    exact, rough, inverse = transforms.jit(both_gradients)(task, full)
    gaps = np.reshape(rough.gradient - exact.gradient, (len(inverse), -1))
    errors = np.sqrt(np.sum(gaps * (np.asarray(inverse) @ gaps), axis=0))
    allowances = np.asarray(rough.error) + np.asarray(full.point.noise)
    assert np.all(errors <= allowances) and np.max(errors / allowances) > 1e-4
    assert np.all(2 * np.asarray(rough.moved) >= exact.moved)


def both_gradients(task, full):
    block = primal_block(task, task.model._spec, full, jax.numpy.arange(0, 8000, 500)[:, None])
    start = block.start()[0]
    w = start - block.inspect(start, np.int32(Gradient.AT_START)).step
    return block.full_pass(w), block._rough_pass(w), full.point.inverse.matrix


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_small_remainder_keeps_its_digits_in_float32(n_classes):
    rng, n_scores = np.random.default_rng(0), n_classes - (n_classes == 2)
    eta = 1 + rng.random((8, n_scores)) * 6
    change = rng.normal(size=(8, n_scores, 1)) * np.logspace(-4, 0.5, 10)[None, None]

    @transforms.jit
    def remainder(eta, change):
        data = jl.Data(X=eta, y=np.arange(8) % n_classes, n_classes=n_classes)
        tangent = jax.tree.map(lambda each: each.astype("f4"), Classes().loss(data).tangent(eta))
        return tangent.remainder(change.T.astype("f4"), np.zeros((n_scores, 8), "f4"))

    first = ((0, 0), (n_classes - n_scores, 0), (0, 0))
    logits, e = np.pad(eta[..., None], first), np.pad(change, first)
    p = scipy.special.softmax(logits, axis=1)
    u = e - np.sum(p * e, axis=1, keepdims=True)
    expected = (scipy.special.softmax(logits + e, axis=1) - p - p * u)[:, -n_scores:]
    size = np.sum(p * u * u, axis=1, keepdims=True)
    found, moved = map(np.asarray, remainder(eta, change))
    assert np.all(np.abs(found.T - expected) <= 2e-6 * size + 1e-15)
    log_ratios = np.abs(scipy.special.log_softmax(logits + e, axis=1) - np.log(p)).max(axis=(0, 1))
    assert np.all(log_ratios <= 1.0001 * moved) and np.all(moved < 3 * log_ratios)


def test_the_hessian_of_many_classes_is_that_of_autodiff():
    rng = np.random.default_rng(0)
    data = jl.Data(X=rng.normal(size=(300, 2)), y=np.arange(300) % 7, n_classes=7)

    @transforms.jit
    def both(data, w):
        problem = pose(jl.Logistic()._spec, data)

        def objective(w):
            penalty = problem.space.penalty @ (problem.loss.centred(w) ** 2).sum(axis=1)
            return problem.weights @ problem.loss.value(problem.eta(w)) + penalty / 2

        return problem.hessian(problem.eta(w)), jax.hessian(objective)(w).reshape(21, 21)

    assert_allclose(*both(data, rng.normal(size=(3, 7))), atol=1e-10)


def test_blas_has_one_thread_while_folds_run_and_its_own_number_afterwards(monkeypatch):
    def counts():
        pools = threadpoolctl.threadpool_info()
        return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

    def fail(*job):
        raise KeyboardInterrupt(counts())

    monkeypatch.setattr(hold_out, "_run_on_host", fail)
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = counts()
        with pytest.raises(KeyboardInterrupt, match=r"^\{1\}$"):
            jl.loo(jl.Logistic(), *rows(2)[:2])
        assert counts() == before
