"""What is drawn is read back from the axes, or from the pixels."""

from functools import partial

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
import scipy.linalg
import scipy.stats
from numpy.testing import assert_allclose
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, roc_auc_score
from statsmodels.duration.survfunc import SurvfuncRight
from statsmodels.nonparametric.smoothers_lowess import lowess
from statsmodels.stats.proportion import proportion_confint

import jaxlin as jl
from jaxlin import plot
from jaxlin.models import fisher, gaussian, poisson
from tests import reference
from tests import reference_coupled as coupled

X, Y = reference.sample(40, 2, 2)
KEY = jax.random.key(0)


@pytest.fixture
def ax():
    """Whatever a test draws must render, with both axes labelled and in no figure of its own."""
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()
    others = set(plt.get_fignums()) - {figure.number}
    plt.close("all")
    assert ax.get_xlabel() and ax.get_ylabel() and not others


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def line(ax, start):
    return next(each for each in ax.lines if each.get_label().startswith(start))


def cells(ax):
    """The middle of each cell of the regions, and its class code."""
    mesh = ax.collections[0]
    corners = mesh.get_coordinates().data
    return ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2), mesh.get_array().ravel()


def test_optimizers_show_their_median_and_range_over_seeds_and_their_last_gap_by_rate(ax):
    gaps = np.array([[[9, 4, 3], [9, 6, 1], [9, 5, 2]], [[9, np.nan, np.nan]] * 3])[::-1]
    options = {"tol": 1e-6, "seconds": lambda steps: np.arange(steps + 1.0), "compile_seconds": 0}
    runs = {"a": jl.OptimizerTrace._of(gaps, np.full((2, 3), 2), np.array([1, 0.1]), **options)}
    ax = plot.optimizer_traces(runs, ax=ax)
    assert ax.lines[0].get_ydata().tolist() == [9, 5, 2] and "rate 0.1" in ax.lines[0].get_label()
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {9, 4, 6, 3, 1}
    ax.clear()
    plot.optimizer_traces(runs, by="learning_rate", ax=ax)
    (rates, last), top = ax.lines[0].get_data(), ax.get_ylim()[1]
    assert rates.tolist() == [0.1, 1] and last[0] == 2 and last[1] > top


def test_regions_lie_on_their_own_side_of_the_boundary(ax):
    frame, names = pd.DataFrame(X * [1, 50], columns=["cost $", "$ paid $"]), np.array(["_a", "b"])
    fitted = jl.fit(jl.LDA(), frame, names[Y])
    assert plot.decision_regions(fitted, frame, names[Y], ax=ax) is ax
    middles, codes = cells(ax)
    scores = middles @ np.asarray(fitted.linear.coef) + float(fitted.linear.intercept)
    assert np.mean((scores > 0) != codes) < 1e-4
    assert ax.get_xlabel() == r"cost \$" and legend(ax) == [" _a", "b"]
    assert_allclose(ax.collections[-1].get_offsets(), frame[Y == 1])


def test_ambiguous_regions_are_those_with_no_single_claim(ax):
    X, y = reference.sample(60, 2, 3)
    plot.decision_regions(jl.fit(jl.OneVsRest(jl.LDA()), X, y), X, ax=ax)
    middles, codes = cells(ax)
    claims = sum(jl.fit(jl.LDA(), X, y == k).predict(middles).astype(int) for k in range(3))
    assert codes.mask.any() and np.mean(codes.mask != (claims != 1)) < 1e-4
    assert legend(ax) == ["0", "1", "2", "ambiguous"]


@pytest.mark.parametrize(
    "model",
    [
        jl.MultinomialNB(),
        jl.CategoricalNB(),
        jl.OneVsOne(jl.MixedNB(parts=[(jl.CategoricalNB(), [0, 1])])),
    ],
)
def test_counts_and_categories_are_drawn_where_they_occur(model, ax):
    counts = np.clip(np.round(X + 1), 0, 3)
    fitted = jl.fit(model, counts, Y)
    plot.decision_regions(fitted, counts, Y, ax=ax)
    middles, codes = cells(ax)
    assert np.array_equal(codes, fitted.predict(np.round(middles)))


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("model", [jl.MixedNB(), jl.Encoded(jl.LDA(), impute=True)])
def test_a_text_column_gets_a_band_for_each_level(library, model, ax):
    kinds = [None, *np.where(X[1:, 1] > 0, "old", "new").tolist()]
    frame = library.DataFrame({"size": [*X[:-1, 0].tolist(), None], "kind": kinds})
    fitted = jl.fit(model, frame, Y)
    plot.decision_regions(fitted, frame, Y, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["new", "old"]
    middles, codes = cells(ax)
    kinds = np.where(middles[:, 1] > 0.5, "old", "new")
    expected = fitted.predict(library.DataFrame({"size": middles[:, 0], "kind": kinds}))
    assert np.array_equal(codes, expected)


@pytest.mark.filterwarnings("ignore::jaxlin.FitWarning")
def test_a_sweep_is_cut_through_its_best_setting(ax):
    grid = {"l2": [100, 0, 1, 0.01], "standardize": [False, True]}
    result = jl.sweep(jl.Logistic(), X * [1, 0.01], Y, grid=grid)
    assert result.log_loss[result.best_index] == result.log_loss.min()
    values = result.log_loss[[1, 3, 2, 0], int(result.best.standardize)]
    errors = result.standard_error.log_loss[[1, 3, 2, 0], int(result.best.standardize)]
    plot.sweep(result, ax=ax)
    assert_allclose(ax.lines[0].get_data(), [[0, 0.01, 1, 100], values])
    assert_allclose(line(ax, "best log").get_xydata(), [[result.best.l2, values.min()]])
    assert not ax.collections and ax.get_xscale() == "symlog"  # no band passes for an interval
    assert_allclose(line(ax, "limit of").get_ydata(), (values + errors)[values.argmin()])
    ax.clear()
    plot.sweep(result, along="standardize", metric="error", ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["False", "True"]
    assert_allclose(ax.lines[0].get_ydata().astype(float), result.error[result.best_index[0]])


def test_a_coefficient_path_follows_the_soft_threshold(ax):
    X = pd.DataFrame({"dose": [1, 1, -1, -1], "age": [1, -1, 1, -1], "noise": [1, -1, -1, 1]})
    plot.coefficient_path(jl.GLM(l1=6.0, l2=0.0), X, [9, 7, 3, 1], l1=[2, 16, 8], ax=ax)
    assert legend(ax) == ["dose", "age", "l1 = 6"] and ax.xaxis_inverted()
    # Least squares gives 3 and 1, and each column's squares add up to 4.
    assert_allclose(ax.get_lines()[0].get_xydata(), [[16, 0], [8, 1], [2, 2.5]])
    assert_allclose(ax.get_lines()[1].get_ydata(), [0, 0, 0.5])
    with pytest.raises(TypeError, match="Logistic, GLM"):
        plot.coefficient_path(jl.LDA(), X, [0, 0, 1, 1])


@pytest.mark.filterwarnings("ignore::jaxlin.FitWarning")
def test_failures_are_shown_and_never_averaged(ax):
    y = X[:, 0] > 0
    plot.sweep(jl.sweep(jl.Logistic(), X, y, grid={"l2": [0, 1, 2]}), ax=ax)
    assert line(ax, "failed").get_xdata().tolist() == [0]
    ax.clear()
    curve = jl.learning_curve(KEY, jl.LDA(), X, Y, sizes=[20, 2, 10], repeats=4)
    plot.learning_curves({"LDA": curve}, ax=ax)
    assert_allclose(ax.lines[0].get_data(), [[2, 10, 20], curve.error.mean(axis=1)[[1, 2, 0]]])
    assert legend(ax) == ["LDA (failed at 1 of 3 sizes)"]
    assert "jl.report" in ax.get_legend().get_title().get_text()
    ax.clear()
    y[np.argmax(X[:, 0])] = False
    held = jl.loo(jl.Logistic(l2=0), X, y)
    for draw in (plot.calibration, plot.decision_curve):
        ax.clear()
        draw(held, y, ax=ax)
        assert ax.get_legend().get_title().get_text() == "1 failed rows left out"


@pytest.mark.parametrize("by", ["steps", "seconds"])
def test_a_diverging_trace_does_not_flatten_the_others(by, ax):
    optimizers = {"good": optax.sgd(0.05), "wild": optax.sgd(50.0)}
    with pytest.warns(jl.FitWarning):
        race = jl.compare_optimizers(jl.Logistic(), X, Y, optimizers=optimizers)
    plot.optimizer_traces(race, by=by, ax=ax)
    good, (across, gaps) = race["good"], ax.lines[0].get_data()
    assert_allclose(gaps[-good.steps :], good.gap[1:])
    assert across[-1] == (good.steps if by == "steps" else good.seconds[-1])
    assert ax.get_ylim()[1] <= 1e3 * good.gap[0] and legend(ax) == ["good", "wild (diverged)"]


@pytest.mark.parametrize("metric", ["error", "log_loss"])
def test_the_null_counts_every_permutation_in_bins_of_like_capacity(metric, ax):
    test = jl.permutation_test(KEY, jl.LDA(), X, Y, n_permutations=99, metric=metric)
    plot.permutation_null(test, ax=ax)
    assert sum(bar.get_height() for bar in ax.patches) == 99
    assert line(ax, f"true labels, p = {test.p_value}").get_xdata()[0] == test.statistic
    assert metric != "error" or np.isclose(ax.patches[0].get_width(), 1 / 40)


@pytest.mark.parametrize("threshold", ["midpoint", "min_error"])
def test_the_rows_beyond_the_threshold_are_those_called_the_second_class(threshold, ax):
    fitted = jl.fit(jl.Fisher(threshold=threshold), X + 5, Y)
    plot.fisher_projection(fitted, X + 5, Y, ax=ax)
    cut, projected = ax.lines[0].get_xdata()[0], (X + 5) @ np.asarray(fisher.direction(X, Y))
    assert np.array_equal(projected > cut, fitted.predict(X + 5))
    for code, (counts, edges, _) in enumerate(patch.get_data() for patch in ax.patches):
        assert np.array_equal(counts, np.histogram(projected[code == Y], edges)[0])
        assert counts.sum() == np.sum(code == Y) and np.isclose(edges, cut).any()


@pytest.mark.parametrize(("shape", "rate"), [(2, 1), (0.5, 0), (1e-3, 1e-3)])
def test_gamma_densities_are_the_librarys_own(shape, rate, ax):
    prior = jl.Gamma(shape=shape, rate=rate)
    after = poisson.posterior(prior, [3, 5, 4])
    plot.prior_posterior(prior, after, ax=ax)
    x, density = line(ax, "posterior").get_data()
    assert_allclose(density, np.exp(after.log_prob(x)), atol=1e-12)
    assert density.max() > ax.get_ylim()[1] / 3 and x.max() < 50
    assert legend(ax)[2] == "95%: {:.4g} to {:.4g}".format(*after.quantile([0.025, 0.975]))
    assert ("improper" in legend(ax)[0]) == (rate == 0)


def test_one_feature_of_a_normal_is_its_marginal(ax):
    prior = jl.Normal(mean=[0, 3], cov=[[1, 0.5], [0.5, 4]])
    after = gaussian.mean_posterior(prior, 9.0, X)
    with pytest.raises(ValueError, match="feature=0 to 1"):
        plot.prior_posterior(prior, after, ax=ax)
    x, density = line(plot.prior_posterior(prior, after, feature=1, ax=ax), "prior").get_data()
    assert_allclose(density, scipy.stats.norm.pdf(x, 3, 2))


def test_calibration_equals_scikit_learns_with_wilsons_intervals(ax):
    held = jl.loo(jl.LDA(), X, Y)
    plot.calibration(held, pd.DataFrame({"y": Y}), bins=4, ax=ax)
    share, mean = calibration_curve(Y, held.proba[:, 1], n_bins=4, strategy="quantile")
    points, _, (bars,) = ax.containers[0]
    assert_allclose(points.get_xydata(), np.column_stack([mean, share]))
    expected = np.transpose(proportion_confint(10 * share, 10, method="wilson"))
    assert_allclose(np.array(bars.get_segments())[..., 1], expected, atol=1e-6)
    with pytest.raises(ValueError, match="same order"):
        plot.calibration(held, Y[::-1], ax=ax)


def test_calibration_counts_rows_by_their_weights(ax):
    X, y = reference.sample(30, 2, 3)
    weights = np.arange(30) % 4
    held = jl.loo(jl.LDA(), X, y, weights=weights)
    plot.calibration(held, y, weights=weights, bins=1, ax=ax)
    for code, (points, *_) in enumerate(ax.containers):
        expected = np.average([held.proba[:, code], y == code], axis=1, weights=weights)
        assert_allclose(points.get_xydata()[0], expected)
    assert len(ax.containers) == 3


def test_calibrations_curve_is_lowess_and_two_models_differ_in_colour_and_name(ax):
    held = jl.loo(jl.LDA(), X, Y)
    plot.calibration(held, Y, label="LDA", ax=ax)
    x, smooth = ax.lines[-1].get_data()
    expected = lowess(Y, held.proba[:, 1], frac=2 / 3, it=0, xvals=x)
    assert_allclose(smooth, expected.clip(0, 1), atol=1e-9)
    first = ax.lines[-1].get_color()
    plot.calibration(jl.fit(jl.LDA(), X, Y), Y[:30], X=X[:30], ax=ax)
    assert legend(ax) == ["perfect calibration", "LDA: y = 1", "model 2: y = 1"]
    assert ax.lines[-1].get_color() != first


def test_an_roc_curve_is_of_new_rows_or_of_folds_or_else_says_that_it_is_pooled(ax):
    def area():
        return np.trapezoid(*ax.lines[-1].get_data()[::-1])

    rows, weights, fitted = X.round(), 1 + np.arange(40) % 3, jl.fit(jl.LDA(), X, Y)
    plot.roc(fitted, Y, X=rows, weights=weights, ax=ax)
    risks = np.round(fitted.proba(rows)[:, 1], 12)
    assert area() == pytest.approx(roc_auc_score(Y, risks, sample_weight=weights))
    folds = np.arange(40) % 3
    plot.roc(jl.loo(jl.LDA(), rows, Y, groups=folds), Y, ax=ax)
    assert area() == pytest.approx(jl.report(jl.LDA(), rows, Y, groups=folds)["auc"].estimate)
    assert "mean of 3 folds" in legend(ax)[-1] and not ax.get_legend().get_title().get_text()
    plot.roc(jl.loo(jl.LDA(), X, Y), Y, ax=ax)
    assert "biased" in ax.get_legend().get_title().get_text()
    with pytest.raises(TypeError, match="Pass them as X="):
        plot.roc(fitted, Y)
    with pytest.raises(ValueError, match="different indexes"):
        plot.roc(fitted, pd.Series(Y)[::-1], X=pd.DataFrame(X))


PATIENTS = pd.DataFrame({"age": X[:, 0], "stage": ["I", "II", "II", "III"] * 10, "x": X[:, 1]})


def test_an_effect_is_the_interval_along_a_column_with_the_others_at_typical_values(ax):
    fitted = jl.fit(jl.Encoded(jl.Logistic(l2=0)), PATIENTS, Y)
    plot.effect(fitted, PATIENTS.assign(id="a"), "age", ax=ax)
    ages, risks = ax.lines[0].get_data()
    rows = pd.DataFrame({"age": ages, "stage": "II", "x": np.sort(X[:, 1])[19]})
    expected, band = fitted.interval(rows), ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(risks, expected.estimate)
    assert_allclose([band.min(), band.max()], [expected.low.min(), expected.high.max()])
    ax.clear()
    penalised = jl.fit(jl.Encoded(jl.Logistic()), PATIENTS, Y)
    plot.effect(
        penalised, pl.DataFrame(PATIENTS.to_dict("list")), "stage", at={"age": 1, "x": 0}, ax=ax
    )
    rows = {"age": [1] * 3, "stage": ["I", "II", "III"], "x": [0] * 3}
    assert_allclose(np.array(ax.lines[0].get_ydata(), float), penalised.proba(rows)[:, 1])
    assert legend(ax) == ["age = 1, x = 0"] and "No band" in ax.get_legend().get_title().get_text()
    with pytest.raises(ValueError, match="no column 'Age'"):
        plot.effect(fitted, PATIENTS, "Age")


def test_a_forest_has_ratios_by_name_without_the_intercept_or_a_spline():
    curve = jl.basis.Columns("age", jl.basis.Spline(knots=[-1, 0, 1]))
    model = jl.WithBasis(jl.Logistic(l2=0), curve + jl.basis.Columns(["stage"]))
    fitted = jl.fit(jl.Encoded(model), PATIENTS, Y)
    ax, summary = plot.forest(fitted.summary()), fitted.summary()
    points, _, (bars,) = ax.containers[0]
    assert_allclose(
        np.array(bars.get_segments())[1, :, 0], summary.odds_ratio_interval["stage=III"]
    )
    contrast = fitted.contrast(PATIENTS[:1], PATIENTS[1:2])
    plot.forest({"older": contrast, "stage=II": contrast}, label="other", ax=ax)
    plt.close("all")
    assert [each.get_text() for each in ax.get_yticklabels()] == ["stage=II", "stage=III", "older"]
    assert ax.get_xscale() == "log" and ax.containers[1][0].get_color() != points.get_color()
    assert_allclose(ax.containers[1][0].get_xydata()[0], [np.exp(contrast.estimate[0]), 2.15])
    with pytest.raises(TypeError, match="summary"):
        plot.forest(fitted)


def test_without_axes_a_plot_makes_a_figure():
    prior = jl.Gamma(shape=2, rate=1)
    first, second = plot.prior_posterior(prior, prior), plot.prior_posterior(prior, prior)
    plt.close("all")
    assert first.figure is not second.figure


def test_the_wrong_thing_is_refused_before_a_figure_is_made():
    wide = np.column_stack([X, X[:, 0] ** 2])
    with pytest.raises(ValueError, match="two features, and X has 3"):
        plot.decision_regions(jl.fit(jl.LDA(), wide, Y), wide)
    with pytest.raises(ValueError, match="y holds 2"):
        plot.decision_regions(jl.fit(jl.LDA(), X, Y), X, Y + 1)
    with pytest.raises(TypeError, match=r"result of jl\.fit, not a LDA"):
        plot.decision_regions(jl.LDA(), X)
    with pytest.raises(TypeError, match=r"jl\.sweep"):
        plot.sweep(jl.loo(jl.LDA(), X, Y))
    assert not plt.get_fignums()


def test_predictions_lie_across_and_are_those_of_the_other_rows(ax):
    y, weights = X[:, 1], np.arange(40) % 3
    held = jl.loo(jl.GLM(l2=0.0), X[:, :1], y, weights=weights)
    assert plot.predicted_observed(held, pd.DataFrame({"y": y}), weights=weights, ax=ax) is ax

    def straight_line(X, y, weights, new):
        return np.polyval(np.polyfit(X[:, 0], y, 1, w=weights**0.5), new[:, 0])

    expected = np.column_stack([reference.refits(straight_line, X, y, weights), y])
    assert_allclose(ax.collections[0].get_offsets(), expected[weights > 0])
    areas = ax.collections[0].get_sizes()
    assert_allclose(areas / areas[0], weights[weights > 0])
    for other, given in ((y[::-1], weights), (y, None)):
        with pytest.raises(ValueError, match=r"not what jl\.loo was given"):
            plot.predicted_observed(held, other, weights=given)
    with pytest.raises(TypeError, match="use predicted_observed"):
        plot.decision_curve(held, y)


def test_net_benefit_follows_the_weighted_confusion_matrix(ax):
    weights, thresholds = np.arange(40) % 3, np.array([0.2, 0.5, 0.7])
    held = jl.loo(jl.LDA(), X, Y, weights=weights)
    assert plot.decision_curve(held, Y, weights=weights, thresholds=thresholds[::-1], ax=ax) is ax
    for name, risk in (("by", held.proba[:, 1]), ("all", np.ones(40)), ("none", np.zeros(40))):
        tables = [
            confusion_matrix(Y, risk >= t, sample_weight=weights, normalize="all")
            for t in thresholds
        ]
        fp, tp = np.array(tables)[:, :, 1].T
        expected = thresholds, tp - fp * thresholds / (1 - thresholds)
        assert_allclose(line(ax, f"treat {name}").get_data(), expected)
    with pytest.raises(ValueError, match="weights are not what"):
        plot.decision_curve(held, Y)
    for wrong in ([0, 0.5], 20, [], "low"):
        with pytest.raises(ValueError, match="above 0 and below 1"):
            plot.decision_curve(held, Y, weights=weights, thresholds=wrong)
    with pytest.raises(TypeError, match=r"use plot\.calibration"):
        plot.predicted_observed(held, Y)


def test_a_row_that_lies_on_the_threshold_is_positive(ax):
    # Without one of the 30 others, 10 of 39 rows are events. Without an event, 9 are.
    y = np.arange(40) < 10
    held = jl.loo(jl.Logistic(), 0 * X, y)
    plot.decision_curve(held, y, thresholds=[9 / 39, 10 / 39], ax=ax)
    expected = [1 / 4 - 3 / 4 * 9 / 30, -3 / 4 * 10 / 29]
    assert_allclose(line(ax, "treat by").get_ydata(), expected)


def test_a_path_is_drawn_per_standard_deviation_and_names_the_largest(ax):
    X = pd.DataFrame(scipy.linalg.hadamard(16)[:, 1:11] * np.geomspace(1e-3, 1e3, 10))
    X, effects = X.add_prefix("gene"), np.arange(1.0, 11)
    y = (X / X.std(ddof=0)) @ effects
    plot.coefficient_path(jl.GLM(l2=0.0, standardize=True), X, y, l1=[32, 8], ax=ax)
    assert legend(ax) == [f"gene{j}" for j in range(9, 1, -1)]
    assert_allclose(ax.get_lines()[0].get_xydata(), [[32, 8], [8, 9.5]])
    assert len(ax.collections[0].get_segments()) == 2


@pytest.mark.filterwarnings("ignore:.*edge of the grid")
def test_a_sweep_of_pairs_has_a_line_for_each_ratio(ax):
    l1 = np.geomspace(4, 1, 5)
    pairs = [(each, ratio * each) for ratio in (0.5, 2) for each in l1]
    result = jl.sweep(jl.Logistic(), X, Y, grid={("l1", "l2"): pairs})
    plot.sweep(result, ax=ax)
    assert ax.get_xlabel() == "l1" and ax.get_xscale() == "log"
    assert_allclose(line(ax, "l2 = 2 x l1").get_data(), [l1[::-1], result.log_loss[:4:-1]])
    ax.clear()
    plot.sweep(jl.sweep(jl.Logistic(), X, Y, grid={"l2": np.outer(l1, [0.5, 1])}), ax=ax)
    assert ax.get_xlabel() == "largest l2"
    assert_allclose(ax.lines[0].get_xdata(), l1[::-1])


ROWS, FOLLOWED = coupled.censored_sample(40, 2)


@pytest.mark.parametrize("new_rows", [False, True])
def test_survival_draws_each_risk_groups_mean_curve_over_kaplan_and_meiers(ax, new_rows):
    if new_rows:
        source = jl.fit(jl.Cox(), ROWS[:25], FOLLOWED[:25])
        plot.survival(source, FOLLOWED, X=ROWS, bins=2, ax=ax)
    else:
        plot.survival(source := jl.loo(jl.Cox(), ROWS, FOLLOWED), FOLLOWED, bins=2, ax=ax)
        with pytest.raises(ValueError, match=r"not what jl\.loo was given"):
            plot.survival(source, FOLLOWED[::-1])
    curves = partial(source.survival, ROWS) if new_rows else source.survival
    at_middle = np.asarray(curves(np.median(FOLLOWED[FOLLOWED[:, 1] > 0, 0])))[:, 0]
    high = at_middle < np.median(at_middle)
    times, mean = line(ax, "high risk (20 rows)").get_data()
    assert_allclose(mean, np.asarray(curves(times))[high].mean(axis=0))
    observed, (steps, heights) = SurvfuncRight(*FOLLOWED[high].T), ax.lines[2].get_data()
    assert_allclose(heights[np.isin(steps, observed.surv_times)], observed.surv_prob, atol=1e-12)


def test_the_effect_of_a_cox_model_is_a_hazard_ratio(ax):
    fitted = jl.fit(jl.Cox(l2=0.0), ROWS, FOLLOWED)
    x, ratios = plot.effect(fitted, ROWS, 0, ax=ax).lines[0].get_data()
    typical = np.quantile(ROWS[:, 0], 0.5, method="lower")
    assert_allclose(ratios, fitted.summary().hazard_ratio["x0"] ** (x - typical))
    assert ax.get_ylabel().startswith("hazard ratio against") and ax.collections


@pytest.mark.parametrize("ratio", ["hazard", "odds"])
def test_a_forest_draws_hazard_ratios_and_leaves_cutpoints_out(ax, ratio):
    model, y = (jl.Cox, FOLLOWED) if ratio == "hazard" else (jl.Ordinal, np.arange(40) % 3)
    fitted = jl.fit(model(l2=0.0), ROWS, y)
    plot.forest(fitted.summary(), ax=ax).set_ylabel("column")
    assert ax.get_xlabel() == f"{ratio} ratio"
    assert_allclose(ax.containers[0][0].get_xdata().astype(float), np.exp(fitted.params.coef))
