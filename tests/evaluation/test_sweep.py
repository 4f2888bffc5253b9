import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.regression.linear_model import WLS

import jaxlin as jl
from jaxlin.evaluation._common import _runs
from tests import reference, transforms, user_models
from tests import reference_generative as exact
from tests import reference_study as study

X, Y = reference.sample(24, 6, seed=2)
L2 = np.logspace(-2, 3, 6)
ANY_EDGE = pytest.mark.filterwarnings("ignore:The best .* edge")


def lda(shrinkage):
    return exact.classifier(2, exact.lda(shrinkage))


def test_each_metric_and_its_standard_error_are_those_of_explicit_refits():
    found = jl.sweep(jl.Logistic(), X, Y, grid={"l2": L2})
    log_proba = np.array([reference.refits(reference.logistic(2, l2), X, Y) for l2 in L2])
    wrong = log_proba.argmax(axis=2) != Y
    losses = {
        "log_loss": -log_proba[:, np.arange(24), Y],
        "error": wrong,
        "brier": (np.exp(log_proba[..., 1]) - Y) ** 2,
    }
    for name, values in losses.items():
        assert_allclose(getattr(found, name), values.mean(axis=1), atol=1e-6)
        assert_allclose(getattr(found.standard_error, name), stats.sem(values, axis=1), atol=1e-6)
    by_class = np.array([wrong[:, k == Y] for k in (0, 1)])
    assert_allclose(found.balanced_error, by_class.mean(axis=(0, 2)))
    variance = by_class.var(axis=2).sum(axis=0) / (4 * 12) * 24 / 23
    assert_allclose(found.standard_error.balanced_error, np.sqrt(variance), atol=1e-12)

    means, best = losses["log_loss"].mean(axis=1), losses["log_loss"].mean(axis=1).argmin()
    within = means <= means[best] + stats.sem(losses["log_loss"][best])
    assert found.best == jl.Logistic(l2=L2[best])
    assert found.simplest().l2 == L2[within].max() > found.best.l2
    assert found.axes == ("l2",) and not found.status.any()
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)
    assert f"best: l2 = {L2[best]:g}" in repr(found)


@ANY_EDGE
def test_with_groups_the_standard_error_is_over_groups():
    groups, weights = np.arange(24) % 7, np.random.default_rng(0).uniform(0.5, 2, 24)
    found = jl.sweep(jl.LDA(), X, Y, grid={"shrinkage": [0.5]}, groups=groups, weights=weights)
    losses = -reference.refits(lda(0.5), X, Y, weights, groups)[np.arange(24), Y].astype(float)
    mean = WLS(losses, np.ones(24), weights).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert_allclose([found.log_loss, found.standard_error.log_loss], [mean.params, mean.bse])


@ANY_EDGE
def test_axes_are_sorted_and_may_be_nested_and_change_shapes():
    grid = {"model.shrinkage": [0.1, 0.5, 0.9], "basis.degree": np.array([2, 1])}
    model = jl.WithBasis(jl.LDA(), jl.basis.Polynomial(degree=3))
    found = jl.sweep(model, X[:, :2], Y, grid=grid)
    features = {1: X[:, :2], 2: np.column_stack([X[:, :2], X[:, :2] ** 2, X[:, 0] * X[:, 1]])}
    expected = [
        [
            study.loss("log_loss", reference.refits(lda(s), features[d], Y), Y)
            for s in (0.1, 0.5, 0.9)
        ]
        for d in (2, 1)
    ]
    assert found.axes == ("basis.degree", "model.shrinkage")
    assert_allclose(found.log_loss, expected)
    assert_allclose(jl.loo(found.best, X[:, :2], Y).log_loss, np.min(expected))
    assert found.simplest().basis.degree == 1


@ANY_EDGE
def test_a_width_and_whole_models_can_be_axes():
    grid = {"basis.width": [1.0, 3.0], "model": [jl.LDA(), jl.GaussianNB(), jl.LDA(shrinkage=1)]}
    found = jl.sweep(jl.WithBasis(jl.LDA(), jl.basis.RBF(centers=X[:3], width=2)), X, Y, grid=grid)
    for row, width in zip(found.log_loss, grid["basis.width"], strict=True):
        bumps = np.exp(-np.sum((X[:, None] - X[:3]) ** 2, axis=2) / (2 * width**2))
        predicts = lda(0), exact.classifier(2, exact.gaussian_nb()), lda(1)
        losses = [study.loss("log_loss", reference.refits(one, bumps, Y), Y) for one in predicts]
        assert_allclose(row, losses)


@ANY_EDGE
@pytest.mark.parametrize("kind", ["plain", "offset", "copies", "no intercept"])
def test_wide_rows_are_rotated_once_without_changing_a_result(kind):
    wide, y = reference.sample(12, 40)
    wide = {"offset": wide + 1e6, "copies": wide[np.arange(12) % 9]}.get(kind, wide)
    intercept = kind != "no intercept"
    found = jl.sweep(jl.Logistic(intercept=intercept), wide, y, grid={"l2": [1e-3, 10]})
    for value, l2 in zip(found.log_loss, (1e-3, 10), strict=True):
        expected = reference.refits(reference.logistic(2, l2, intercept=intercept), wide, y)
        assert_allclose(value, study.loss("log_loss", expected, y), atol=1e-6)


@ANY_EDGE
def test_long_runs_are_watched_one_by_one_and_give_the_same(monkeypatch):
    grid = {"shrinkage": np.linspace(0, 1, 70)}
    batched = jl.sweep(jl.LDA(), X, Y, grid=grid)
    monkeypatch.setattr(_runs, "SMALL", 0)
    assert_allclose(jl.sweep(jl.LDA(), X, Y, grid=grid).log_loss, batched.log_loss, rtol=1e-12)


def test_a_best_value_on_the_edge_is_warned_of_unless_it_is_the_settings_limit():
    with pytest.warns(jl.FitWarning, match="best l2, 0.1, lies on the edge.*larger"):
        jl.sweep(jl.Logistic(), X, Y, grid={"l2": [0.01, 0.1, 0.05]})
    assert jl.sweep(jl.LDA(), X, Y, grid={"shrinkage": [0, 0.1, 1]}).best.shrinkage == 1


def test_a_setting_with_a_failed_fold_is_nan_and_never_best():
    collinear = np.column_stack([X[:, :5], X[:, 0]])
    with pytest.warns(jl.FitWarning, match=r"(?s)SINGULAR in 1 of 3 settings.*shrinkage = 0, the"):
        found = jl.sweep(jl.LDA(), collinear, Y, grid={"shrinkage": [0, 0.5, 1]}, metric="error")
    assert found.status.tolist() == [jl.Status.SINGULAR, 0, 0]
    assert np.isnan(found.error).tolist() == [True, False, False] and found.best.shrinkage > 0
    with pytest.warns(jl.FitWarning):
        found = jl.sweep(jl.LDA(), collinear, Y, grid={"shrinkage": [0, 0]})
    with pytest.raises(ValueError, match="no best setting"):
        _ = found.best


def test_a_row_that_is_alone_in_its_class_is_left_out_of_the_log_loss():
    y = np.append(Y[:-1], 2)
    with pytest.warns(jl.FitWarning, match="(?s)MISSING_CLASS.*leaves out"):
        found = jl.sweep(jl.LDA(), X, y, grid={"shrinkage": [0.5]})
    log_proba = reference.refits(exact.classifier(3, exact.lda(0.5)), X, y)
    assert_allclose(found.log_loss, study.loss("log_loss", log_proba[:-1], y[:-1]))
    assert_allclose(found.error, study.loss("error", log_proba, y))


@ANY_EDGE
def test_a_users_density_model_has_a_log_loss_and_must_say_what_is_simpler():
    found = jl.sweep(user_models.Normal(), X, grid={"scale": [0.5, 1.0, 1.1, 9]})
    means = (X.sum(axis=0) - X) / 23
    expected = [
        -stats.norm(means, scale).logpdf(X).sum(axis=1).mean() for scale in (0.5, 1, 1.1, 9)
    ]
    assert_allclose(found.log_loss, expected)
    assert found.simplest({"scale": "larger"}).scale == 1.1
    with pytest.raises(ValueError, match="which values of scale are simpler"):
        found.simplest()
    with pytest.raises(TypeError, match="no error"):
        _ = found.error


@ANY_EDGE
def test_sweep_can_be_jitted_vmapped_and_differentiated():
    def total(values, X):
        found = jl.sweep(jl.LDA(), X, Y, grid={"shrinkage": values})
        return found.log_loss.sum(), (found.log_loss, found.best.shrinkage)

    values, rows = np.array([0.2, 0.6, 0.4]), np.stack([X, X**3])
    slopes, (losses, best) = transforms.jit(jax.vmap(jax.grad(total, has_aux=True), (None, 0)))(
        values, rows
    )
    for place, own in enumerate(rows):
        _, expected = total(values, own)
        assert_allclose(losses[place], expected[0])
        assert best[place] == expected[1]
        slope = reference.slope(lambda at, own=own: total(at, own)[0], values, np.arange(3))
        assert_allclose(slopes[place] @ np.arange(3.0), slope, rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (jl.Logistic(), {"grid": {"C": [1]}}, "no field 'C'.*'l2'"),
        (jl.OneVsRest(jl.LDA()), {"grid": {"shrinkage": [1]}}, "mean 'model.shrinkage'"),
        (jl.Logistic(), {"grid": {}}, "grid is empty"),
        (jl.Logistic(), {"grid": {"l2": []}}, "'l2'.* is empty"),
        (jl.Logistic(), {"grid": {"l2": 1.0}}, "list of values"),
        (jl.Logistic(), {"grid": [1.0]}, "must map fields"),
        (jl.Logistic(), {"grid": {"l2": [1, -1]}}, "l2 is -1"),
        (jl.Logistic(), {"grid": {"l2": ["1"]}}, "l2 must be a number"),
        (jl.Logistic(), {"grid": {"l2": [1]}, "metric": "auc"}, "metric must be one of"),
        (jl.SelectFeatures(jl.LDA(), 1), {"grid": {"k": [2, 7]}}, "k is 7.*has 6 feature"),
        (jl.OneVsRest(jl.LDA()), {"grid": {"model.shrinkage": [1]}}, 'metric="error"'),
    ],
)
def test_a_bad_grid_is_refused(model, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jl.sweep(model, X, Y, **options)


def test_a_vast_column_does_not_round_the_others_away():
    wide, y = reference.sample(12, 40)
    vast, large = (wide * np.where(np.arange(40) == 7, unit, 1) for unit in (1e16, 1e6))
    found = jl.sweep(jl.Logistic(), vast, y, grid={"l2": [1]})
    expected = study.loss("log_loss", reference.refits(reference.logistic(2), large, y), y)
    assert not found.status.any()
    assert_allclose(found.log_loss, [expected], rtol=0, atol=1e-6)
