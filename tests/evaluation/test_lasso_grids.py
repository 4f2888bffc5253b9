"""A lasso's sweeps, which each fold takes as a path, and axes that move together."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from jaxlin._glm import shapes
from jaxlin._glm.l1 import hessian
from jaxlin._glm.lasso import stage
from jaxlin.evaluation._choice import _paired_folds
from tests import reference, stages
from tests import reference_glm as glm
from tests import reference_lasso as lasso
from tests import reference_study as study

X, Y = reference.sample(16, 90)
LASSO, NET = jl.Logistic(l2=0.0), ("l1", "l2")
PAIRS = [(4.0, 2.0), (2.0, 1.0), (1.0, 0.5), (0.5, 0.25)]
pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid")


@pytest.fixture(autouse=True)
def evaluated():
    with jl.compilation("never"):
        yield


def loss_of(predict, X=X, y=Y, groups=None):
    return study.loss("log_loss", reference.refits(predict, X, y, groups=groups), y)


def test_a_pair_of_fields_is_one_axis_and_one_path():
    groups = np.arange(16) // 2
    with stages.watching() as finished:
        result = jl.sweep(LASSO, X, Y, grid={NET: PAIRS}, groups=groups)
    assert list(finished) == ["WorkingSets"] and len(finished["WorkingSets"]) == 8
    losses = [loss_of(lasso.logistic(2, l1=l1, l2=l2), groups=groups) for l1, l2 in PAIRS]
    assert_allclose(result.log_loss, losses, atol=1e-6)
    assert result.axes == (NET,) and result.best_index == (np.argmin(losses),)
    assert (result.best.l1, result.best.l2) == PAIRS[np.argmin(losses)]
    assert_array_equal(result.grid[NET], PAIRS)
    assert_array_equal(pd.DataFrame(result.to_dict())[["l1", "l2"]], PAIRS)
    within = np.less_equal(losses, min(losses) + result.standard_error.log_loss[np.argmin(losses)])
    assert (result.simplest().l1, result.simplest().l2) == PAIRS[np.argmax(within)]


def test_a_grid_in_any_order_gives_each_setting_its_own_result():
    grid = {"l1": [0.5, 4.0, 0.0, 1.0], "l2": [1.0, 0.1], "standardize": [True, False]}
    result = jl.sweep(LASSO, X, Y, grid=grid, groups=np.arange(16) // 4)
    for row in pd.DataFrame(result.to_dict()).itertuples():
        model = jl.Logistic(l1=row.l1, l2=row.l2, standardize=row.standardize)
        held = jl.loo(model, X, Y, groups=np.arange(16) // 4)
        assert_allclose(row.log_loss, held.log_loss, atol=1e-6)


def test_a_switch_can_move_with_a_number_beside_another_axis():
    grid = {("standardize", "l2"): [(True, 1.0), (False, 9.0)], "intercept": [True, False]}
    result = jl.sweep(jl.Logistic(), X[:, :3], Y, grid=grid)
    held = jl.loo(jl.Logistic(l2=9.0, intercept=True), X[:, :3], Y)
    assert result.axes == ("intercept", ("standardize", "l2"))
    assert_allclose(result.log_loss[0, 1], held.log_loss, atol=1e-6)
    chosen = jl.fit(jl.Tuned(jl.Logistic(), grid), X[:, :3], Y).params.chosen
    assert chosen == {name: getattr(result.best, name) for name in chosen} and len(chosen) == 3


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_path_grows_through_working_sets_into_the_dual_form(n_classes, monkeypatch):
    (rows, y), formed, of = reference.sample(12, 60, n_classes), [], hessian.Dual.of
    monkeypatch.setattr(shapes, "LEAST_WORKING_SET", 12)
    monkeypatch.setattr(hessian.Dual, "of", lambda *each: formed.append(1) or of(*each))
    pairs, groups = [(3.0, 3.0), (0.5, 3.0), (0.02, 3.0)], np.arange(12) // 4
    with stages.watching() as finished:
        result = jl.sweep(LASSO, rows, y, grid={NET: pairs}, groups=groups)
    assert formed and stages.share(finished, "WorkingSets") == 1
    predicts = [lasso.logistic(n_classes, l1=l1, l2=l2) for l1, l2 in pairs]
    assert_allclose(
        result.log_loss, [loss_of(each, rows, y, groups) for each in predicts], atol=1e-6
    )


def test_an_elastic_net_may_keep_more_columns_than_a_hessian_may_have(monkeypatch):
    monkeypatch.setattr(shapes, "WORKING_UNKNOWNS", (40, 40))
    rows, settings = X[:, :-2], {"l1": 0.01, "l2": 1.0}
    fitted = jl.fit(jl.Logistic(**settings), rows, Y)
    assert np.count_nonzero(fitted.params.coef) > 60
    expected = lasso.logistic(2, **settings)(rows, Y, np.ones(16), rows)
    assert_allclose(fitted.log_proba(rows), expected, atol=1e-8)


def test_a_fold_makes_its_own_columns_once_for_the_whole_path():
    gaps = np.where(np.random.default_rng(1).random(X.shape) < 0.05, np.nan, X)
    model, groups = jl.Encoded(jl.SelectFeatures(LASSO, 20), impute=True), np.arange(16) // 2
    with stages.watching() as finished:
        result = jl.sweep(model, gaps, Y, grid={"model.model.l1": [3, 1.5, 0.5]}, groups=groups)
    assert sorted(finished["OwnNewton"]) == [*range(8)]
    predicts = [lasso.logistic(2, l1=l1, l2=0.0) for l1 in (3, 1.5, 0.5)]
    losses = [
        loss_of(study.imputed(study.selected(each, 20)), gaps, Y, groups) for each in predicts
    ]
    assert_allclose(result.log_loss, losses, atol=1e-6)


def test_a_path_of_counts_has_each_settings_own_predictions():
    rows, y = glm.sample("Poisson", 16, 12)
    result = jl.sweep(jl.GLM(jl.families.Poisson(), l2=0.0), rows, y, grid={"l1": [8, 4, 2]})
    for error, l1 in zip(result.squared_error, [8, 4, 2], strict=True):
        eta = reference.refits(lasso.regression(glm.poisson(), l1=l1, l2=0.0), rows, y)
        assert_allclose(error, np.mean((np.exp(eta) - y) ** 2), rtol=1e-5)


def test_a_path_of_sparse_rows_in_three_classes_is_that_of_dense_ones(monkeypatch):
    monkeypatch.setattr(shapes, "SMALL", 0)
    rows, y = reference.sample(18, 40, 3)
    rows, arguments = rows * (rows > 1.2), {"grid": {NET: PAIRS}, "groups": np.arange(18) // 6}
    sparse = jl.sweep(LASSO, scipy.sparse.csr_array(rows), y, **arguments)
    assert_allclose(sparse.log_loss, jl.sweep(LASSO, rows, y, **arguments).log_loss, atol=1e-6)


@pytest.mark.parametrize(("room", "n_paths"), [(1000, 6 + 4), (0, 4 * 4)], ids=["pairs", "in turn"])
def test_nested_groups_go_down_paths_and_equal_refits(room, n_paths, monkeypatch):
    monkeypatch.setattr(_paired_folds, "PAIRED", room)
    groups = np.array([0, 1, 2, 3] * 2 + [3, 3, 2, 2, 1, 1, 0, 0])
    groups[[0, 5]] = 3
    with stages.watching() as finished:
        held = jl.loo(jl.Tuned(LASSO, {NET: PAIRS}), X, Y, groups=groups)
    # In turn, each chosen setting also has a run of the outer folds.
    assert n_paths <= sum(map(len, finished.values())) <= n_paths * (1 if room else 2)
    predicts = [lasso.logistic(2, l1=l1, l2=l2) for l1, l2 in PAIRS]
    assert_allclose(held.log_proba, study.nested(predicts, X, Y, groups=groups)[0], atol=1e-6)


def test_the_fits_of_a_path_are_those_of_single_refits():
    rows = X * np.geomspace(0.1, 10, 90)
    path = jl.l1_path(jl.Logistic(l2=0.1, standardize=True), rows, Y, l1=[1, 4, 0.05])
    assert path.l1.tolist() == [4, 1, 0.05] and not path.status.any()
    assert_allclose(path.sd, rows.std(axis=0))
    for l1, coef, intercept in zip(path.l1, path.coef, path.intercept, strict=True):
        expected = lasso.logistic(2, l1=l1, l2=0.1, standardize=True)(rows, Y, np.ones(16), rows)
        assert_allclose(rows @ coef + intercept, np.diff(expected)[:, 0], atol=1e-8)


def test_simplest_says_why_an_axis_has_no_order():
    crossing = jl.sweep(LASSO, X, Y, grid={NET: [(4.0, 0.1), (2.0, 1.0), (1.0, 9.0)]})
    with pytest.raises(ValueError, match="do not agree on which model is simpler"):
        crossing.simplest()
    assert crossing.simplest({"l1": "larger"}).l1 >= crossing.best.l1
    assert "simplest" not in repr(crossing)
    narrow = X[:, :2], Y
    with pytest.raises(ValueError, match="not multiples of one"):
        jl.sweep(jl.Logistic(), *narrow, grid={"l2": np.array([[1.0, 2], [2, 1]])}).simplest()
    models = {"model": [jl.Logistic(l2=1.0), jl.Logistic(l2=9.0)]}
    with pytest.raises(ValueError, match="they are not numbers"):
        jl.sweep(jl.Encoded(jl.Logistic()), *narrow, grid=models).simplest()


@pytest.mark.parametrize(
    ("model", "grid", "message"),
    [
        (LASSO, {NET: [(1, 2), (3, 4, 5)]}, r"its item 1 is \(3, 4, 5\)"),
        (LASSO, {NET: [1, 2]}, "its item 0 is 1"),
        (LASSO, {NET: (np.ones(50), np.ones(50))}, "item 0 is <50 values.*zip the lists"),
        (LASSO, {NET: []}, "is empty"),
        (LASSO, {NET: PAIRS, "l2": [1]}, "'l2' more than once"),
        (LASSO, {("l1", "l3"): PAIRS}, "no field 'l3'"),
        (jl.Logistic(l1=np.ones(90)), {"l1": [1, 2]}, "would replace all.*penalty_factor"),
        (jl.Logistic(l2={"a": 1}), {NET: PAIRS}, "would replace all.*penalty_factor"),
    ],
)
def test_bad_grids_are_refused(model, grid, message):
    with pytest.raises(ValueError, match=message):
        jl.sweep(model, X, Y, grid=grid)


def test_nothing_prints_a_whole_array():
    shares = np.linspace(1, 2, 90)
    model = jl.Logistic(l1=shares, penalty_factor=dict.fromkeys(map(str, range(90)), 1.0))
    assert repr(model).startswith("Logistic(l2=1.0, l1=<90 values from 1 to 2>, penalty_factor={")
    choices = [jl.Logistic(l1=each * shares, standardize=[True] * 90) for each in range(1, 13)]
    result = jl.sweep(jl.Encoded(LASSO), X, Y, grid={"model": choices}, groups=np.arange(16) // 4)
    with pytest.raises(TypeError) as caught:
        jl.loo([model] * 90, X, Y)
    for text in map(
        str, (model, result, jl.Tuned(LASSO, {"l1": np.outer([1, 2], shares)}), caught.value)
    ):
        assert len(text) < 1000 and text.count("\n") < 8


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_check_in_float32_gives_way_where_a_column_is_about_to_enter(n_classes, monkeypatch):
    (rows, y), screens = reference.sample(12, 100, n_classes), []
    monkeypatch.setattr(shapes, "LONG", 0)
    convert = stage._in_float32
    monkeypatch.setattr(stage, "_in_float32", lambda each: screens.append(1) or convert(each))
    groups = np.arange(12) // 4
    own = np.eye(n_classes)[y[groups > 0]]
    kink = np.abs((own - own.mean(axis=0)).T @ rows[groups > 0]).max()
    penalties = kink * np.array([1 + 1e-9, 1 - 1e-6, 0.3])
    with stages.watching() as finished:
        result = jl.sweep(LASSO, rows, y, grid={"l1": penalties}, groups=groups)
    assert screens and stages.share(finished, "WorkingSets") == 1
    predicts = [lasso.logistic(n_classes, l1=l1, l2=0.0) for l1 in penalties]
    assert_allclose(
        result.log_loss, [loss_of(each, rows, y, groups) for each in predicts], atol=1e-6
    )
