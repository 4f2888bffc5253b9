"""`report` in folds, of several models, and of a fit on new rows."""

import pickle
from functools import cache
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from sklearn import metrics

import jaxlin as jl
from jaxlin._engine import progress
from jaxlin.basis import Columns
from jaxlin.evaluation._report import _draws, _validating
from tests.evaluation.test_report import (
    check_estimates,
    check_logarithmic,
    expected_figures,
    held_out,
    jackknife,
    limits,
    log_odds,
    slope_of,
)

N, LDA = 60, jl.LDA()
Y = (np.arange(N) % 5 < 2).astype(int)
X = np.random.default_rng(1).normal(size=(N, 2)) + np.outer(Y, [0.8, 1.6])
NEW, NEW_Y = X[::-1] + np.random.default_rng(0).normal(size=X.shape), Y[::-1]
FIRST_COLUMN = jl.WithBasis(LDA, Columns([0]))
MODELS = {"one": FIRST_COLUMN, "<b>": LDA}


@pytest.fixture(autouse=True)
def evaluated():
    with jl.compilation("never"):
        yield


@pytest.fixture
def drawn(monkeypatch):
    """The `Draws` of each report so far."""
    found, of = [], _draws.Draws.of
    monkeypatch.setattr(_draws.Draws, "of", lambda *a, **k: found.append(of(*a, **k)) or found[-1])
    return found


@cache
def both():
    return jl.report(MODELS, X, Y, folds=4, threshold=0.4)


def loss_in_folds(X, splits, kept):
    X, y = X[kept], Y[kept]
    return np.mean([metrics.log_loss(y, expit(held_out(X, y, each[kept]))) for each in splits])


def test_folds_are_stratified_and_the_figures_are_those_of_refits_in_all_splits(drawn):
    report = jl.report(LDA, X, Y, folds=4, threshold=0.4)
    splits, parts = drawn[0].splits, drawn[0].parts
    assert len(np.unique(splits, axis=0)) == 5
    assert all(np.ptp(np.bincount(each[code == Y])) <= 1 for each in splits for code in (0, 1))
    etas, ordered = [held_out(X, Y, each) for each in splits], Y[:, None] > Y[None]
    gaps = np.concatenate(
        [
            (eta[:, None] - eta[None])[ordered & (each[:, None] == each[None])]
            for eta, each in zip(etas, splits, strict=True)
        ]
    )
    by_pairs = {"auc": np.mean(gaps > 0), "calibration_slope": slope_of(gaps)}
    check_estimates(report, expected_figures(np.tile(Y, 5), np.concatenate(etas), 0.4) | by_pairs)
    deleted = [loss_in_folds(X, splits, parts != part) for part in range(10)]
    check_logarithmic(report["log_loss"], deleted, N)
    assert report.n_rows == N and not report.by_group
    assert "in 4 folds, averaged over 5 random splits" in repr(report)


@pytest.mark.filterwarnings("ignore:The best shrinkage")
def test_a_tuned_model_gets_ten_folds_which_each_choose_as_fit_does(drawn, monkeypatch):
    monkeypatch.setattr(_draws, "MOST_SPLITS", 1)
    monkeypatch.setattr(_draws, "PARTS_WITH_FOLDS", 2)
    tuned = jl.Tuned(LDA, {"shrinkage": [0.1, 1]})
    report, losses = jl.report(tuned, X, Y), np.zeros(N)
    for fold in range(10):
        own = drawn[0].splits[0] == fold
        losses[own] = -jl.fit(tuned, X, Y, weights=~own).log_proba(X)[np.arange(N), Y][own]
    assert report["log_loss"].estimate == pytest.approx(losses.mean())


def test_as_many_folds_as_rows_hold_out_each_row_and_a_weight_of_0_deletes_one():
    assert_allclose(
        limits(jl.report(LDA, X[:20], Y[:20], folds=20)), limits(jl.report(LDA, X[:20], Y[:20]))
    )
    rows, y, weights = np.vstack([[9, 9], X]), np.append(0, Y), np.append(0, np.ones(N))
    report = jl.report(LDA, rows, y, weights=weights, folds=4, threshold=0.4)
    assert_allclose(limits(report), limits(both()["<b>"]), rtol=1e-7)


def test_folds_that_seldom_hold_both_classes_give_no_auc():
    assert "Use fewer" in jl.report(LDA, X[:20], Y[:20], folds=19)["auc"].reason


def test_folds_serve_a_numeric_y_and_a_density(drawn):
    report, y = jl.report(jl.GLM(l2=0), X[:, 0], X[:, 1], folds=3), X[:, 1]
    misses = [
        y[own] - np.polyval(np.polyfit(X[~own, 0], y[~own], 1), X[own, 0])
        for split in drawn[0].splits
        for own in (split == fold for fold in range(3))
    ]
    assert report["squared_error"].estimate == pytest.approx(np.mean(np.concatenate(misses) ** 2))
    loss = jl.report(jl.Gaussian(), X, folds=3)["log_loss"]
    assert loss.low < jl.loo(jl.Gaussian(), X).log_loss < loss.high


def test_a_difference_is_paired_and_each_model_has_the_report_that_it_has_alone(drawn):
    alone = jl.report(FIRST_COLUMN, X, Y, folds=4, threshold=0.4)
    assert list(both()) == ["one", "<b>"] and list(both().difference) == ["<b>"]
    assert_allclose(limits(both()["one"]), limits(alone))
    difference = both().difference["<b>"]
    assert_allclose(limits(difference)[0], limits(both()["<b>"])[0] - limits(alone)[0])

    splits, parts, loss = drawn[0].splits, drawn[0].parts, difference["log_loss"]
    deleted = [
        loss_in_folds(X, splits, parts != part) - loss_in_folds(X[:, :1], splits, parts != part)
        for part in range(10)
    ]
    # The limit towards a larger gain, where the models would differ more, is further off.
    margin = np.prod(jackknife(deleted))
    assert loss.high - loss.estimate == pytest.approx(margin)
    assert margin < loss.estimate - loss.low <= 2 * margin + 1e-12


def test_a_model_does_not_differ_from_itself_but_a_count_might_in_other_rows():
    same = jl.report({1: LDA, 2: LDA}, X[:20], Y[:20], threshold=0.5).difference[2]
    assert same["auc"].estimate == same["log_loss"].low == same["log_loss"].high == 0
    assert same["error"].high == pytest.approx(stats.t.ppf(0.975, 19) / 40)


def test_several_reports_are_tables_in_which_names_stay_text():
    reports = pickle.loads(pickle.dumps(both()))
    frame = pd.DataFrame(reports.to_dict())
    assert frame["model"].unique().tolist() == ["one", "<b>", "<b> - one"] and len(frame) == 33
    assert "&lt;b&gt; - one" in reports._repr_html_() and "<b>" not in reports._repr_html_()
    assert "'<b>' less 'one'" in repr(reports.difference["<b>"])
    with pytest.raises(KeyError, match="no model 'two'"):
        reports["two"]


def test_families_are_not_ranked_by_what_depends_on_their_scale():
    models = {"normal": jl.GLM(), "counts": jl.GLM(jl.families.Poisson())}
    difference = jl.report(models, X, np.arange(N) % 5, groups=np.arange(N) % 3).difference[
        "counts"
    ]
    assert "scale" in difference["deviance"].reason and "units" in difference["log_loss"].reason
    assert difference["squared_error"].reason is None


def test_one_bar_counts_all_models_and_pairs_at_an_even_pace(monkeypatch):
    bars, calls, bar_of = [], [], _validating.progress_bar
    monkeypatch.setattr(
        _validating, "progress_bar", lambda *a, **k: bars.append(bar_of(*a, **k)) or bars[-1]
    )
    read = _validating._read_pairs
    monkeypatch.setattr(_validating, "_read_pairs", lambda *a: calls.append(bars[0].n) or read(*a))
    jl.report(MODELS, X[:20], Y[:20], progress=True)
    (bar,) = bars
    assert bar.n == bar.total and calls == sorted(calls) and calls[0] < 0.1 * bar.total


def test_the_time_left_leaves_out_the_compiling(monkeypatch):
    clock = iter([100.0, 102.0])
    with _validating.progress_bar(50, "fold", True) as bar, monkeypatch.context() as patch:
        bar.update(10)
        patch.setattr(progress, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
        bar.measure_from_here()
        bar.n += 20
        assert "<00:02" in str(bar)


def test_only_groups_that_can_say_something_are_printed():
    groups = np.repeat(["large", "small", "tiny"], [40, 15, 5])
    report = jl.report(LDA, X, Y, groups=groups)
    assert (
        "large" in repr(report)
        and "tiny" not in repr(report)
        and "not shown: 2" in " ".join(repr(report).split())
    )
    assert list(report.by_group) == ["large", "small", "tiny"]
    assert "group  rows" not in repr(jl.report(LDA, X, Y, groups=np.arange(N) % 6))


def test_new_rows_get_the_intercept_and_slope_of_one_regression_and_a_jackknife_of_rows():
    report = jl.report(jl.fit(LDA, X, Y), NEW, NEW_Y, threshold=0.4)
    eta = log_odds(np.vstack([X, NEW]), np.append(Y, NEW_Y), np.arange(2 * N) < N)[N:]
    line = sm.Logit(NEW_Y, sm.add_constant(eta)).fit(disp=0, tol=1e-12)
    expected = expected_figures(NEW_Y, eta, 0.4) | {"auc": metrics.roc_auc_score(NEW_Y, eta)}
    expected["calibration_in_the_large"] = expected["calibration_intercept"]
    expected["calibration_intercept"], expected["calibration_slope"] = line.params
    check_estimates(report, expected)
    losses = np.logaddexp(0, (1 - 2 * NEW_Y) * eta)
    check_logarithmic(report["log_loss"], [np.delete(losses, i).mean() for i in range(N)], N)
    widths = [
        report[f"calibration_{name}"].high - report[f"calibration_{name}"].low
        for name in ("intercept", "slope")
    ]
    assert_allclose(widths, 2 * 2.0 * line.bse, rtol=0.2)
    assert "for this fitted model" in repr(report)


def test_new_rows_are_read_by_name_with_weights_groups_and_an_offset():
    frame, offset = pd.DataFrame(X, columns=["a", "b"]), np.arange(N) % 2 / 3
    labels = pd.Categorical.from_codes(Y, ["well", "ill"], ordered=True)
    fitted = jl.fit(jl.Logistic(), frame, labels, offset=offset)
    new, y = (
        pd.DataFrame({"id": "x", "b": NEW[:, 1], "a": NEW[:, 0]}),
        np.where(NEW_Y, "ill ", "well"),
    )
    weights, groups = np.arange(N) % 3, np.arange(N) // 15
    report = jl.report(fitted, new, y, offset=offset, weights=weights, groups=groups)
    risk = fitted.proba(NEW, offset=offset)[:, 1]
    for own, rows in ((report, slice(None)), (report.by_group[1], groups == 1)):
        auc = metrics.roc_auc_score(NEW_Y[rows], risk[rows], sample_weight=weights[rows])
        assert own["auc"].estimate == pytest.approx(auc)
    with pytest.raises(ValueError, match="need theirs"):
        jl.report(fitted, new, y)


def test_new_rows_may_lack_a_class_or_have_a_numeric_y_and_fits_are_compared():
    one_class = jl.report(jl.fit(LDA, X, Y), NEW, 0 * NEW_Y)
    assert "one class" in one_class["auc"].reason and one_class["brier"].reason is None
    fits = {l2: jl.fit(jl.GLM(l2=l2), X[:, 0], X[:, 1]) for l2 in (0, 100)}
    errors = [metrics.mean_squared_error(NEW[:, 1], f.predict(NEW[:, 0])) for f in fits.values()]
    found = jl.report(fits, NEW[:, 0], NEW[:, 1]).difference[100]["squared_error"]
    assert found.low < found.estimate == pytest.approx(errors[1] - errors[0])


def test_training_rows_and_an_offset_that_the_fit_never_had_do_not_pass_for_new():
    with pytest.warns(jl.FitWarning, match="look like those that the fit was trained on"):
        jl.report(jl.fit(LDA, X, Y), X[::-1], Y[::-1])
    offset = np.arange(N) % 2
    fits = {"none": jl.fit(jl.Logistic(), X, Y), "own": jl.fit(jl.Logistic(), X, Y, offset=offset)}
    with pytest.raises(ValueError, match="made without one"):
        jl.report(fits["none"], NEW, NEW_Y, offset=offset)
    found = jl.report(fits, NEW, NEW_Y, offset=offset)["none"]
    assert_allclose(limits(found), limits(jl.report(fits["none"], NEW, NEW_Y)))


def test_a_flagged_fit_has_no_figures_on_new_rows():
    with pytest.warns(jl.FitWarning):
        fitted = jl.fit(jl.Logistic(l2=0), X, X[:, 0] > 0)
    with pytest.warns(jl.FitWarning, match="figures are NaN"):
        assert np.isnan(limits(jl.report(fitted, NEW, NEW_Y > 0))).all()


def test_a_class_that_the_fit_never_saw_is_refused():
    y = np.where(np.arange(N) == 7, 2, Y)
    with pytest.raises(ValueError, match="y holds 2 at row 7, a class that the fit never saw"):
        jl.report(jl.fit(LDA, X, Y), NEW, y)
    with pytest.warns(jl.FitWarning):
        fitted = jl.fit(LDA, X, Y, n_classes=3)
    with pytest.raises(ValueError, match="y holds 2 at row 7, a class that the fit never saw"):
        jl.report(fitted, NEW, y)
    assert jl.report(fitted, NEW, NEW_Y)["error"].reason is None


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (LDA, {"folds": 5, "groups": np.arange(N) % 5}, "folds and groups"),
        *((LDA, {"folds": k}, "from 2 to the number of rows") for k in (1, 61, 2.5, True, Y)),
        ({"a": LDA, "b": jl.GLM()}, {}, "'a' predicts the classes .* 'b' predicts a numeric y"),
        ({"a": jl.GLM(), "b": jl.GLM(l2=-1)}, {}, "concerns the model 'b'"),
        ({"a": LDA, "b": "fit"}, {}, "Pass only fits, or only models"),
        ("fit", {"folds": 5}, "folds does not apply to a Fit"),
        ([LDA, LDA], {}, "in a dict"),
        ({}, {}, "empty dict"),
    ],
)
def test_what_cannot_be_reported_is_refused(model, options, message):
    fitted = jl.fit(LDA, X, Y)
    model = jax.tree.map(
        lambda each: fitted if each == "fit" else each,
        model,
        is_leaf=lambda m: isinstance(m, jl.Model),
    )
    with pytest.raises((TypeError, ValueError), match=message):
        jl.report(model, X, Y, **options)
