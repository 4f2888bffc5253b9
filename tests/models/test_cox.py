"""`Cox`: its fit, its folds, its curves and its summary. Bad input is in test_censored_input."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHReg

import jaxlin as jl
from jaxlin._data.summation import running_sums
from tests import reference, stages
from tests import reference_coupled as exact

X, Y = exact.censored_sample(40, 2, digits=1)
ONES, PLAIN = np.ones(40), jl.Cox(l2=0.0)
WEIGHTS = np.random.default_rng(1).uniform(0.3, 2, 40)
TIMES = [0.0, 0.35, 1.0]


def flagged(verb, *arguments, match, **options):
    with pytest.warns(jl.FitWarning, match=match):
        return verb(*arguments, **options)


def assert_within_bounds(held, expected):
    assert not held.status.any() and held.error_bound.max() <= 1e-6
    assert np.all(np.abs(held.predictions - expected) <= held.error_bound + 1e-11)


@pytest.mark.parametrize("count", [1, 80, 96, 1500])
def test_running_sums_are_numpys(count):
    terms = np.random.default_rng(0).random((count, 2))
    assert_allclose(jax.jit(running_sums)(terms), np.cumsum([[0, 0], *terms], axis=0), rtol=1e-13)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_the_summary_is_that_of_statsmodels(ties):
    offset = X[:, 0] ** 2 / 4
    peer = PHReg(Y[:, 0], X, Y[:, 1], offset=offset, ties=ties).fit()
    fitted = jl.fit(jl.Cox(l2=0.0, ties=ties), X, Y, offset=offset)
    summary = fitted.summary()
    assert_allclose(list(summary.hazard_ratio.values()), np.exp(peer.params), rtol=1e-7)
    assert_allclose(list(summary.hazard_ratio_interval.values()), np.exp(peer.conf_int()), 1e-6)
    assert_allclose(summary.covariance, peer.cov_params(), rtol=1e-6)
    assert_allclose([term.p_value for term in summary.terms.values()], peer.pvalues, rtol=1e-6)
    assert_allclose(fitted.log_score(X, Y, offset=offset).sum(), peer.llf, rtol=1e-10)
    gap, direction = fitted.contrast([[1, 2]], [[0, 1]]), np.ones(2)
    assert_allclose(gap.to_dict()["hazard_ratio"], np.exp(peer.params.sum()), rtol=1e-7)
    assert_allclose(gap.standard_error**2, direction @ peer.cov_params() @ direction, rtol=1e-6)
    assert summary.odds_ratio is None and f"{ties.title()}'s ties" in repr(summary)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_curves_and_scores_are_those_of_each_folds_refit(ties):
    groups, offset = np.minimum(np.arange(40), 33), X[:, 1] / 3
    model = jl.Cox(ties=ties)
    held = jl.loo(model, X, Y, weights=WEIGHTS, groups=groups, offset=offset)
    curves = held.survival(TIMES)
    for group in (0, np.argmax(Y[:33, 0]), 33):
        out, training = groups == group, WEIGHTS * (groups != group)
        eta = X @ exact.fit_cox(X, Y, training, ties=ties, offset=offset) + offset
        hazard = exact.cumulative_hazard(eta, Y, training, ties, TIMES)
        assert_allclose(curves[out], np.exp(-np.outer(np.exp(eta[out]), hazard)), atol=1e-6)
        whole, part = (exact.partial_likelihood(eta, Y, w, ties) for w in (WEIGHTS, training))
        assert_allclose(WEIGHTS[out] @ held.log_score[out], whole - part, atol=1e-5)
    refit = jl.fit(model, X, Y, weights=training, offset=offset)
    assert_allclose(refit.survival(X[out], TIMES, offset=offset[out]), curves[out], atol=1e-6)


def test_a_fold_that_holds_out_the_last_events_says_that_its_curves_are_flat():
    held = jl.loo(jl.Cox(), X, Y, groups=(late := Y[:, 0] > 0.5) * 2 + ~late * (np.arange(40) % 2))
    curves = flagged(held.survival, [0.5, 2], match=r"no training row beyond time 0\.5")
    assert np.array_equal(curves[late, 0], curves[late, 1])
    with pytest.raises(ValueError, match=r"1 group\(s\) reach"):
        jl.report(jl.Cox(), X, Y, groups=late * 3 + ~late * (np.arange(40) % 3), horizon=1)


def test_without_columns_the_curve_is_nelson_and_aalens():
    y = [[1, 1], [2, 0], [2, 1], [3, 1], [5, 0]]
    curve = jl.fit(jl.Cox(), np.zeros((5, 0)), y).survival(np.zeros((1, 0)), [0.5, 1, 2, 5])
    assert_allclose(-np.log(curve[0]), np.cumsum([0, 1 / 5, 1 / 4, 1 / 2]), atol=1e-12)


FIRST = np.arange(40) == np.argmin(np.where(Y[:, 1] > 0, Y[:, 0], np.inf))
AWKWARD = {
    "one time for all": (X, np.column_stack([ONES, Y[:, 1]])),
    "three times, from 0": (X, np.column_stack([np.arange(40) % 3, Y[:, 1]])),
    "no censoring": (X, np.column_stack([Y[:, 0], ONES])),
    "a column far from 0": (X + np.array([1e5, 0]), Y),
    "a wild cell in the first event": (
        X + 999 * np.outer(FIRST, [1, 0]),
        Y + np.outer(~FIRST, [1, 0]),
    ),
    "an outlier": (X + 12 * np.outer(np.arange(40) == 7, [1, 0]), Y),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_rows_keep_a_true_bound(case):
    held = jl.loo(PLAIN, *AWKWARD[case], weights=WEIGHTS)
    expected = reference.refits(exact.cox(l2=0.0), *AWKWARD[case], WEIGHTS)
    assert not held.status.any() and held.error_bound.max() <= 1e-6
    assert np.all(np.abs(held.predictions - expected) <= held.error_bound + 1e-13 * abs(expected))


@pytest.mark.parametrize("tol", [1e-1, 1e-3])
def test_a_loose_bound_of_the_shared_steps_holds_too(tol):
    model, settings = jl.Cox(l2=3.0, standardize=True), {"l2": 3.0, "standardize": True}
    with stages.watching() as finished:
        held = jl.loo(model, X + 2, Y, weights=WEIGHTS, tol=tol)
    errors = np.abs(held.predictions - reference.refits(exact.cox(**settings), X + 2, Y, WEIGHTS))
    assert stages.share(finished, "SharedChords") > 0.9
    assert np.all(errors <= held.error_bound) and tol / 1e3 < errors.max() <= tol


@pytest.mark.slow
def test_many_rows_have_fewer_terms_than_rows_and_the_same_fit():
    rows, y = exact.censored_sample(600, 2, digits=2)
    held = jl.loo(jl.Cox(), rows, y, groups=np.arange(600) % 2)
    assert_within_bounds(held, reference.refits(exact.cox(), rows, y, groups=np.arange(600) % 2))


def test_a_wild_held_out_row_has_its_true_score():
    wild = X + np.outer(np.arange(40) == np.argmax(Y[:, 0]), [3000, 0])
    held = jl.loo(jl.Cox(), wild, Y, groups=np.arange(40) % 2, tol=1e-5)
    scores = exact.fold_scores(wild, Y, ONES, exact.cox(), "efron", np.arange(40) % 2)
    assert scores.min() < -500
    assert_allclose(held.log_score, scores, rtol=1e-6)


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_a_fold_without_the_only_event_is_singular(method):
    y = np.column_stack([Y[:, 0], np.arange(40) == 5])
    held = flagged(jl.loo, jl.Cox(), X, y, method=method, match="have no event")
    assert np.array_equal(held.status, jl.Status.SINGULAR * (np.arange(40) == 5))


@pytest.mark.parametrize(
    "column", [-Y[:, 0], -np.argsort(np.argsort(Y[:, 0])), (Y[:, 1] == 0) & (X[:, 0] > 0)]
)
def test_a_column_that_orders_the_events_is_separated_and_named(column):
    y = Y if column.dtype != int else np.column_stack([-column, Y[:, 1]])
    rows, match = np.column_stack([X[:, 0], column]), r"SEPARATED(.|\n)*perfectly: \['x1'\]"
    assert flagged(jl.fit, PLAIN, rows, y, match=match).summary().interval is None
    held = flagged(jl.loo, PLAIN, rows, y, match=match)
    assert np.all(held.status == jl.Status.SEPARATED) and np.isinf(held.error_bound).all()


def test_the_errors_of_groups_are_those_of_a_jackknife_of_refits():
    groups = np.arange(40) % 10
    refits = [exact.fit_cox(X, Y, ONES * (groups != g), l2=0.0) for g in range(10)]
    changes = refits - exact.fit_cox(X, Y, ONES, l2=0.0)
    summary = jl.fit(PLAIN, X, Y, groups=groups).summary()
    assert_allclose(summary.covariance, 0.9 * changes.T @ changes, rtol=1e-4)
    # A treatment that only one group was given has no estimate without that group.
    treated = np.column_stack([X[:, 0], groups == 3])
    errors = jl.fit(PLAIN, treated, Y, groups=groups).summary().standard_error
    assert np.isfinite(errors["x0"]) and np.isnan(errors["x1"])


@pytest.mark.slow
def test_beyond_the_leading_rows_a_first_order_step_is_near_the_refit(monkeypatch):
    rows, y = exact.censored_sample(120, 2, digits=1)
    weights = np.resize(WEIGHTS, 120)
    full = exact.fit_cox(rows, y, weights, l2=0.0)
    changes = [exact.fit_cox(rows, y, weights * (1 - out), l2=0.0) - full for out in np.eye(120)]
    monkeypatch.setattr("jaxlin.models._coupled._posed.REFITS", (8, 8))
    summary = jl.fit(PLAIN, rows, y, weights=weights).summary()
    assert "jackknife over 120 rows" in repr(summary)
    assert_allclose(list(summary.standard_error.values()), np.linalg.norm(changes, axis=0), 0.03)


def test_features_are_ranked_by_the_score_test():
    rows, y = exact.censored_sample(40, 6, seed=3, digits=1)
    peers = [PHReg(y[:, 0], rows[:, [j]], y[:, 1], ties="efron") for j in range(6)]
    statistics = [p.score(np.zeros(1))[0] ** 2 / -p.hessian(np.zeros(1))[0, 0] for p in peers]
    for k in (1, 3, 5):
        selected = jl.fit(jl.SelectFeatures(jl.Cox(), k), rows, y).params.selected
        assert set(np.flatnonzero(selected)) == set(np.argsort(statistics)[-k:])


def test_each_fold_fills_selects_and_scores_by_its_own_rows():
    rows, y = exact.censored_sample(40, 4, seed=3, digits=1)
    rows[[2, 9, 30], [0, 1, 1]] = np.nan
    model = jl.Encoded(jl.SelectFeatures(jl.Cox(), 2), impute=True)
    held = jl.loo(model, rows, y, groups=np.arange(40) % 4)
    out = np.arange(40) % 4 == 2
    refit = jl.fit(model, rows[~out], y[~out])
    assert_allclose(held.predictions[out], refit.predict(rows[out]), atol=1e-6)
    assert_allclose(held.survival(TIMES)[out], refit.survival(rows[out], TIMES), atol=1e-6)


@pytest.mark.slow
def test_a_sweep_scores_each_penalty_by_its_refits():
    found = flagged(jl.sweep, jl.Cox(), X, Y, grid={"l2": [0.5, 20.0]}, match="edge")
    scores = [exact.fold_scores(X, Y, ONES, exact.cox(l2=l2), "efron") for l2 in (0.5, 20.0)]
    assert_allclose(found.log_loss, -np.mean(scores, axis=1), atol=1e-6)


def test_influence_gives_the_changes_of_refits():
    found = jl.influence(PLAIN, X, Y)
    full, covariance = exact.fit_cox(X, Y, ONES, l2=0.0), jl.fit(PLAIN, X, Y).summary().covariance
    changes = np.array([full - exact.fit_cox(X, Y, 1 - out, l2=0.0) for out in np.eye(40)])
    assert_allclose(found.coef_change, changes, atol=1e-9)
    distances = np.sum(changes @ np.linalg.inv(covariance) * changes, axis=1) / 2
    assert_allclose(found.cooks_distance, distances, atol=1e-8)


def test_kfold_balances_the_events():
    folds = jl.kfold(jax.random.key(0), Y, 7)
    assert np.ptp(np.bincount(folds)) <= 1 and np.ptp(np.bincount(folds, Y[:, 1])) <= 1


def test_a_verb_that_cannot_apply_says_why():
    key, fitted, held = jax.random.key(0), jl.fit(PLAIN, X, Y), jl.loo(PLAIN, X, Y)
    refusals = {
        "grows with its risk sets": lambda: jl.learning_curve(
            key, PLAIN, X, Y, sizes=[20], repeats=2
        ),
        "jl.report ranks pairs": lambda: jl.pair_auc(PLAIN, X, Y),
        "censored row has none": lambda: jl.prediction_interval(PLAIN, X, Y, new=X),
        "use contrast": lambda: fitted.interval(X),
        "of censored times": lambda: held.squared_error,
        "predicts censored times": lambda: jl.sweep(PLAIN, X, Y, grid={"l2": [1]}, metric="brier"),
        "the same ties": lambda: jl.compare({"a": PLAIN, "b": jl.Cox(ties="breslow")}, X, Y),
        "other risk sets": lambda: jl.compare_optimizers(
            PLAIN, X, Y, optimizers={"a": jl.optim.newton()}, batch_size=5, key=key
        ),
        "times and events": lambda: jl.fit(jl.GLM(), X, Y[:, 0]).survival(X, 1),
    }
    for reason, call in refusals.items():
        with pytest.raises((TypeError, ValueError), match=reason):
            call()


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["l2", "l1"])
def test_a_nested_choice_never_sees_the_outer_row(setting):
    rows, y, values = X[:14], Y[:14], [0.03, 0.7, 1.5]
    model = jl.Tuned(jl.Cox(l2=0.1), {setting: values})
    held, chosen = jl.loo(model, rows, y), set()
    for row in range(14):
        kept, weights = np.arange(14) != row, np.ones(13)
        each = [exact.cox(**{"l2": 0.1, setting: value}) for value in values]
        scores = [exact.fold_scores(rows[kept], y[kept], weights, p, "efron").sum() for p in each]
        chosen.add(best := np.argmax(scores))
        assert_allclose(
            held.predictions[row], each[best](rows[kept], y[kept], weights, rows[row]), atol=2e-6
        )
    assert len(chosen) > 1 and np.all(np.diff(held.survival(TIMES)) <= 0)


@pytest.mark.slow
def test_a_lassos_verbs_work_on_wide_rows():
    (rows, y), model = exact.censored_sample(30, 60, seed=2), jl.Cox(l2=0.0, standardize=True)
    grid = jl.l1_grid(model, rows, y, size=3, ratio=0.3)
    path = jl.l1_path(model, rows, y, l1=grid)
    assert not path.coef[0].any() and path.coef[-1].any()
    predict = exact.cox(l2=0.0, l1=grid[-1], standardize=True)
    assert_allclose(path.coef[-1], predict(rows, y, np.ones(30), np.eye(60)), atol=1e-6)
    found = flagged(jl.sweep, model, rows, y, grid={"l1": grid}, match="edge")
    scores = exact.fold_scores(rows, y, np.ones(30), predict, "efron")
    assert_allclose(found.log_loss[-1], -scores.mean(), atol=1e-5)
    rows[:, 7] = -np.log(y[:, 0]) + rows[:, 7] / 2
    lasso = jl.Cox(l2=0.0, l1=6.0, standardize=True)
    assert jl.stability(jax.random.key(0), lasso, rows, y, repeats=10).frequency.argmax() == 7


@pytest.mark.slow
def test_tune_finds_a_penalty_that_no_neighbour_beats():
    found = jl.tune(jl.Cox(), X, Y, over="l2")
    near = jl.sweep(jl.Cox(), X, Y, grid={"l2": found.model.l2 * np.array([0.7, 1, 1.4])})
    assert np.argmin(near.log_loss) == 1


@pytest.mark.slow
def test_a_permutation_test_moves_times_and_events_together():
    key = jax.random.key(0)
    found = jl.permutation_test(key, jl.Cox(), X, Y, n_permutations=19)
    order = np.asarray(jl.permutations(key, Y, 1))[0]
    assert found.metric == "log_loss" and found.p_value == 0.05
    assert_allclose(found.null[0], jl.loo(jl.Cox(), X, Y[order]).log_loss, atol=1e-6)
