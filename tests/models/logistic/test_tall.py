"""Many rows: folds proven from an expansion, against refits of the most influential rows."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin._glm.fit import Newton
from jaxlin._glm.folds.full_fit import fit_all_rows
from jaxlin._glm.tall.expansion import Expansion
from jaxlin.optim._solver import read_solver
from tests import reference, stages, transforms

N, D = 6000, 4


def rows(n_classes, spoil, seed=0):
    rng = np.random.default_rng(seed)
    X = spoil(rng, rng.normal(size=(N, D)))
    scores = np.clip(X, -5, 5) @ rng.normal(size=(D, n_classes)) / 2
    return X, np.argmax(scores + rng.gumbel(size=scores.shape), axis=1), rng.integers(0, 4, N) / 2


def gaussian(rng, X):
    return X


def heavy_tails(rng, X):
    return X / np.sqrt(rng.chisquare(2, (N, 1)) / 2)


def rare_indicators(rng, X):
    X[:, 1:] = 0
    X[:40, 1], X[40:43, 2], X[43, 3] = 1, 1, 1
    return X


def planted_outliers(rng, X):
    X[:6] *= np.array([10, 30, 100, 300, 1e3, 1e4])[:, None]
    return X + 1e4 * np.eye(D)[0]


@pytest.fixture
def screened():
    """Collects the rows that the expansion proved."""
    with stages.watching() as finished:
        yield finished["Expanded"]


def check(model, X, y, weights, screened, tol=1e-6, groups=None):
    """Refits the folds that move most, and those for which the expansion is least sure."""
    held = jl.loo(model, X, y, weights=weights, groups=groups, tol=tol)
    assert not held.status.any() and held.error_bound.max() <= tol
    groups = np.arange(N) if groups is None else groups
    moved = np.abs(held.log_proba - jl.fit(model, X, y, weights=weights).log_proba(X)).max(axis=1)
    proven = np.isin(groups, screened)
    ranks = moved, moved * proven, held.error_bound * proven
    settings = {
        name: getattr(model, name) for name in ("l2", "standardize", "intercept", "balanced")
    }
    predict = reference.logistic(len(held.classes), **settings)
    for row in {int(row) for rank in ranks for row in np.argsort(-rank)[:4]}:
        kept = (groups != groups[row]) & (weights > 0)
        expected = predict(X[kept], y[kept], weights[kept], X[[row]])[0]
        rounding = 1e-10 * (1 + np.abs(expected).max())
        assert np.abs(held.log_proba[row] - expected).max() <= held.error_bound[row] + rounding
    return proven.mean()


@pytest.mark.parametrize("spoil", [gaussian, heavy_tails, rare_indicators, planted_outliers])
@pytest.mark.parametrize(
    ("n_classes", "model"),
    [(2, jl.Logistic()), (3, jl.Logistic(l2=np.array([0.1, 1, 3, 10]), standardize=True))],
)
def test_most_folds_are_proven_by_expansion_and_all_keep_their_bound(
    n_classes, model, spoil, screened
):
    assert check(model, *rows(n_classes, spoil), screened) > 0.7


@pytest.mark.parametrize("gap", [1e-2, 1e-4, 1e-5])
def test_nearly_collinear_columns_keep_their_bound(gap, screened):
    X, y, weights = rows(2, gaussian)
    X[:, 1] = X[:, 0] + gap * X[:, 1]
    assert check(jl.Logistic(l2=0.0), X, y, weights, screened) > 0.7 * (gap > 1e-5)


@pytest.mark.parametrize(
    ("n_classes", "code", "count"), [(2, 99999, 1), (2, 1e9, 1), (2, 99999, 300), (3, 99999, 1)]
)
def test_wild_cells_on_their_own_classs_side_leave_the_others_to_the_expansion(
    n_classes, code, count, screened
):
    X, y, weights = rows(n_classes, gaussian)
    favoured = np.argmax([X[y == k, 0].mean() for k in range(n_classes)])
    X[np.flatnonzero((y == favoured) & (weights > 0))[:count], 0] = code
    model = jl.Logistic() if n_classes == 2 else jl.Logistic(l2=np.array([0.1, 1, 3, 10]))
    assert check(model, X, y, weights, screened) > 0.9


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.filterwarnings("ignore:X holds .* far outside")
def test_awkward_problems_keep_their_bound(seed, screened):
    """Wild cells of any size on either side, in columns that may be skewed, offset or rare."""
    rng = np.random.default_rng(seed)
    X, y, weights = rows(2, [heavy_tails, rare_indicators, gaussian][seed % 3], seed)
    X[:, 0] = [np.exp(X[:, 0].clip(-5, 5)), X[:, 0] + 1e3][seed % 2]
    cells = rng.integers(0, N, 5), rng.integers(0, D, 5)
    X[cells] = rng.choice([-1, 1], 5) * 10 ** rng.uniform(1, 5, 5)
    assert check(jl.Logistic(), X, y, weights, screened) > 0.5


def test_folds_that_need_no_third_derivative_keep_their_bound(screened):
    assert check(jl.Logistic(), *rows(2, gaussian), screened, tol=1e-2) == 1


@pytest.mark.parametrize("tol", [1e-3, 1e-9])
def test_balanced_classes_keep_their_bound_at_any_tolerance(tol, screened):
    X, y, weights = rows(2, heavy_tails)
    weights[y == 1] /= 5
    assert check(jl.Logistic(balanced=True, intercept=False), X, y, weights, screened, tol) > 0.2


def test_small_groups_are_expanded_too(screened):
    groups = np.arange(N) % 4500
    assert check(jl.Logistic(), *rows(2, heavy_tails), screened, groups=groups) > 0.7


@pytest.mark.parametrize("most", [0, 256])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_remainder_bounds_the_expansions_error_for_long_steps_too(n_classes, most, monkeypatch):
    monkeypatch.setattr("jaxlin._glm.tall.expansion.MAX_CUBIC", most)
    X, y, weights = rows(n_classes, heavy_tails)
    data = jl.Data(X=X, y=y, weights=weights, n_classes=n_classes)
    fit = Newton(spec=jl.Logistic()._spec, data=data, solver=read_solver())
    fitted, *_ = fit_all_rows(False, fit, None)
    problem, full, saturation = fitted.problem, fitted.point, fitted.saturation
    steps = np.random.default_rng(0).normal(size=(*problem.shape, 40)) * np.logspace(-3, -0.5, 40)

    @transforms.jit
    def expand(problem, full):
        expansion = Expansion.of(problem, full, saturation)
        return expansion.gradient(steps)[0], expansion.remainder(steps)

    gradient, bound = expand(problem, full)
    design = np.asarray(problem.space.design)
    logits = np.einsum("nd,dkf->nkf", design, np.asarray(full.w)[..., None] + steps)
    logits = np.pad(logits, ((0, 0), (n_classes - logits.shape[1], 0), (0, 0)))
    residual = scipy.special.softmax(logits, axis=1) - np.eye(n_classes)[y][..., None]
    exact = np.einsum("nd,n,nkf->dkf", design, weights, residual)[:, -problem.shape[1] :]
    gaps = np.reshape(gradient - exact, (-1, 40))
    errors = np.sqrt(np.sum(gaps * (np.asarray(full.inverse.matrix) @ gaps), axis=0))
    assert np.all(errors <= bound) and np.median(errors / bound) > 1e-4


def test_sparse_rows_with_few_columns_give_what_dense_ones_do(screened, monkeypatch):
    monkeypatch.setattr("jaxlin._glm.shapes.SMALL", 0)
    X, y, weights = rows(2, rare_indicators)
    X[1000:] = 0
    sparse = jl.loo(jl.Logistic(standardize=True), scipy.sparse.csr_array(X), y, weights=weights)
    assert len(screened) > 0.7 * N
    dense = jl.loo(jl.Logistic(standardize=True), X, y, weights=weights)
    assert_allclose(sparse.log_proba, dense.log_proba, rtol=0, atol=2e-6)


def test_separated_rows_are_flagged_and_not_proven(screened):
    X, y, _ = rows(2, rare_indicators)
    X[43, 3], y[:2], y[40:43] = 0, [0, 1], [0, 1, 1]
    with pytest.warns(jl.FitWarning, match=r"SEPARATED in 1 of 6000 rows \(40\)"):
        held = jl.loo(jl.Logistic(l2=0.0), X, y, weights=np.ones(N))
    assert held.error_bound[40] == np.inf and 40 not in screened


@pytest.mark.slow
def test_jit_and_grad_give_the_concrete_values_and_their_slopes(screened, monkeypatch):
    n = 1500  # the differences need tight fits, whose time grows with its square
    monkeypatch.setattr("jaxlin._glm.shapes.MANY_FOLDS", n)
    X, y, weights = (each[:n] for each in rows(3, heavy_tails))
    model, tilt = jl.Logistic(standardize=True, balanced=True), np.cos(np.arange(n))

    def loss(l2, X, weights, tol):
        held = jl.loo(replace(model, l2=l2), X, y, weights=weights, tol=tol)
        return (tilt * held.log_score).sum(), held

    point = [30.0, X[:, :2], weights + 0.5]
    gradient = jax.grad(loss, (0, 1, 2), has_aux=True)
    gradients, held = transforms.run_at_full_precision(gradient, *point, 1e-6)
    assert_allclose(held.log_proba, loss(*point, 1e-6)[1].log_proba, rtol=0, atol=2e-6)
    assert not held.status.any() and 0.1 * n < len(screened) < 0.99 * n
    for index, slopes in enumerate(gradients):
        direction = np.random.default_rng(index).normal(size=np.shape(point[index]))

        def along(moved, index=index):
            return loss(*point[:index], moved, *point[index + 1 :], 1e-11)[0]

        expected = reference.slope(along, point[index], direction, h=1e-3)
        assert_allclose(np.vdot(slopes, direction), expected, rtol=2e-5)


def test_float32_is_right_to_its_own_tolerance(screened):
    X, y, _ = rows(2, heavy_tails)
    X = X.astype(np.float32)
    with jax.enable_x64(False):
        narrow = jl.loo(jl.Logistic(), transforms.in_jax(X), y)
    assert not narrow.status.any() and len(screened) > 0.9 * N
    assert_allclose(np.asarray(narrow.log_proba), jl.loo(jl.Logistic(), X, y).log_proba, atol=1e-3)
