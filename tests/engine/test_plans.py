"""Studies beside the tidy ones: any nest of wrappers, unequal folds, and a full fit that fails."""

import itertools
from functools import partial
from unittest import mock

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from jaxlin._engine import folds, hold_out
from jaxlin._glm import newton, shapes
from jaxlin._glm.l1 import descent
from tests import reference, stages, transforms
from tests import reference_lasso as lasso
from tests import reference_study as study

N = 40
X, Y = reference.sample(N, 5)
GAPS = np.where(np.random.default_rng(1).random(X.shape) < 0.08, np.nan, X)
SPLINE = jl.basis.Spline(knots=[-1.0, 0.1, 1.2])


@pytest.fixture(autouse=True)
def evaluated():
    with jl.compilation("never"):
        yield


def held_out(model, *rows, **options):
    with stages.watching() as finished:
        return jl.loo(model, *rows, **options), finished


def check(held, expected, tol=1e-6):
    errors = np.abs(held.log_proba - expected).max(axis=1)
    assert not held.status.any() and held.error_bound.max() <= tol
    assert np.all(errors <= held.error_bound + 1e-10)
    return errors / np.asarray(held.error_bound)


def on(basis, predict):
    return lambda X, y, weights, new: predict(
        np.asarray(basis(X)), y, weights, np.asarray(basis(new))
    )


STEPS = {
    "imputing": (partial(jl.Encoded, impute=True), study.imputed),
    "splines": (partial(jl.WithBasis, basis=SPLINE), partial(on, SPLINE)),
    "selection": (partial(jl.SelectFeatures, k=3), partial(study.selected, k=3)),
    "components": (
        partial(jl.PrincipalComponents, k=3),
        lambda predict: study.on_components(predict, 3, False),
    ),
}
# A spline tells the sign of a component, and the reference has other signs.
PAIRS = [pair for pair in itertools.permutations(STEPS, 2) if pair != ("components", "splines")]


@pytest.mark.parametrize(("outer", "inner"), PAIRS)
def test_any_two_steps_are_proven_without_a_refit(outer, inner):
    rows, model, predict = GAPS if outer == "imputing" else X, jl.Logistic(), reference.logistic(2)
    for wrap, wrap_reference in (STEPS[inner], STEPS[outer]):
        model, predict = wrap(model), wrap_reference(predict)
    held, finished = held_out(model, rows, Y)
    check(held, reference.refits(predict, rows, Y))
    assert set(finished) <= {"SharedSteps", "OwnNewton"}


def test_a_choice_behind_a_step_is_proven_and_keeps_each_folds_parameters():
    rows, y, grid = GAPS[:12], np.arange(12) % 2, [0.1, 10.0]
    model = jl.Encoded(jl.Tuned(jl.Logistic(), {"l2": grid}), impute=True)
    held, finished = held_out(model, rows, y, keep_params=True)
    expected, candidates = [], [reference.logistic(2, l2) for l2 in grid]
    for row in range(12):
        filled = np.where(np.isnan(rows), np.nanmean(np.delete(rows, row, axis=0), axis=0), rows)
        expected.append(study.nested(candidates, filled, y)[0][row])
        assert_allclose(held.params.fill[row], np.nanmean(np.delete(rows, row, axis=0), axis=0))
    check(held, np.array(expected))
    assert stages.share(finished, "Nested") == 1


def test_a_step_learns_from_all_classes_around_two_class_fits():
    rows, y = reference.sample(24, 6, 3)
    model = jl.SelectFeatures(jl.OneVsRest(jl.Logistic()), 2)
    held, finished = held_out(model, rows, y)
    assert_allclose(held._scores, jl.loo(model, rows, y, method="refit")._scores, atol=2e-6)
    assert len(finished["OwnNewton"]) == 3 * 24


@pytest.mark.parametrize("l1", [0.0, 1.0])
def test_most_folds_of_a_selection_form_one_hessian(l1):
    rows, y = reference.sample(150, 4)
    module, name = (descent, "minimise") if l1 else (newton, "inspect_point")
    formed, inspect = [], getattr(module, name)

    def count(*arguments, **options):
        jax.debug.callback(lambda: formed.append(1))
        return inspect(*arguments, **options)

    with mock.patch.object(module, name, count):
        jl.loo(jl.SelectFeatures(jl.Logistic(l1=l1, l2=0.0), 3), rows, y)
    assert 150 < len(formed) < 1.3 * 150


@pytest.mark.parametrize(("n_classes", "l1"), [(2, 0.0), (3, 0.0), (2, 0.5), (4, 0.5)])
def test_a_loose_bound_after_chord_steps_is_true_and_not_idle(n_classes, l1):
    rows, y = reference.sample(N, 5, n_classes)
    model = jl.SelectFeatures(jl.Logistic(l1=l1, l2=0.0 if l1 else 0.3), 3)
    exact = lasso.logistic(n_classes, l1=l1, l2=0.0) if l1 else reference.logistic(n_classes, 0.3)
    held = jl.loo(model, rows, y, tol=0.03)
    assert check(held, reference.refits(study.selected(exact, 3), rows, y), 0.03).max() > 0.01


@pytest.mark.parametrize(
    ("basis", "stage"), [(SPLINE, "SharedSteps"), (jl.basis.Polynomial(degree=2), "OwnNewton")]
)
def test_folds_share_steps_behind_gaps_if_each_feature_is_of_one_column(basis, stage):
    rows, y = reference.sample(120, 3)
    rows[np.random.default_rng(0).random(rows.shape) < 0.05] = np.nan
    model = jl.Encoded(jl.WithBasis(jl.Logistic(l2=3.0, standardize=True), basis), impute=True)
    held, finished = held_out(model, rows, y)
    predict = study.imputed(on(basis, reference.logistic(2, 3.0, True)))
    check(held, reference.refits(predict, rows, y))
    assert stages.share(finished, stage) > 0.9


def test_a_column_with_gaps_that_a_fold_makes_constant_is_left_out_there():
    rows = GAPS.copy()
    rows[:, 1] = np.where(np.arange(N) < 4, np.nan, 0.7 * (np.arange(N) == 9))
    held = jl.loo(jl.Encoded(jl.Logistic(standardize=True), impute=True), rows, Y)
    check(held, reference.refits(study.imputed(reference.logistic(2, 1.0, True)), rows, Y))


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([130] + [1] * 2000, ((1, 130), (2000, 1))),
        ([5000, 40] + [1] * 5000, ((1, 5000), (1, 40), (5000, 1))),
        ([30] + [1] * 20, ((21, 30),)),
        ([200, 199, 198] * 30, ((90, 200),)),
    ],
)
def test_folds_of_very_different_sizes_are_padded_apart(sizes, expected):
    assert folds.bucket_shapes(np.sort(sizes)[::-1]) == expected


@pytest.fixture
def unequal(monkeypatch):
    """Half of the rows are one group, among single rows."""
    monkeypatch.setattr(folds, "LEAST_PADDING", 1)
    monkeypatch.setattr(shapes, "MAX_RANK", 16)
    return np.where(np.arange(N) % 2, np.arange(N), 21)


@pytest.mark.parametrize("most_joined", [0, 2**20])
def test_a_large_group_does_not_take_the_shared_steps_from_the_others(
    unequal, most_joined, monkeypatch
):
    monkeypatch.setattr(folds, "MOST_JOINED", most_joined)
    held, finished = held_out(jl.Logistic(), X, Y, groups=unequal)
    check(held, reference.refits(reference.logistic(2), X, Y, None, unequal))
    assert finished["OwnNewton"] == [10] and len(finished["SharedSteps"]) == 19
    assert "shared Hessian" in repr(held)


@pytest.mark.parametrize(
    ("model", "name"), [(jl.Logistic, "l2"), (jl.LDA, "shrinkage")], ids=["logistic", "lda"]
)
def test_buckets_have_the_values_and_slopes_of_refits_under_a_transform(model, name, unequal):
    def loss(value, method="auto"):
        return jl.loo(
            model(**{name: value}), X, Y, groups=unequal, method=method, tol=1e-10
        ).log_loss

    value, slope = transforms.jit(jax.value_and_grad(loss))(0.3)
    assert_allclose(value, loss(0.3, "refit"), rtol=1e-9)
    assert_allclose(slope, reference.slope(partial(loss, method="refit"), 0.3, 1.0), rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*edge of the grid")
def test_a_choice_within_a_fit_knows_the_sizes_of_the_groups(unequal):
    grid = [0.01, 1.0, 100.0]
    with mock.patch.object(hold_out, "_plan", wraps=hold_out._plan) as planned:
        fitted = jl.fit(jl.Tuned(jl.Logistic(), {"l2": grid}), X, Y, groups=unequal)
    assert {call.args[1].shapes for call in planned.call_args_list} == {((1, 21), (19, 1))}
    each = [reference.refits(reference.logistic(2, l2), X, Y, None, unequal) for l2 in grid]
    assert (
        fitted.params.chosen["l2"] == grid[np.argmin([study.loss("log_loss", p, Y) for p in each])]
    )


MANY, LABELS = reference.sample(90, 3, seed=2)
FREE = jl.Logistic(l2=0.0, standardize=True)


def with_trait(count):
    """A further column, which is 1 for so many rows of the first class."""
    return np.c_[MANY, (LABELS == 0) & (np.cumsum(LABELS == 0) <= count)]


def test_collinear_columns_are_found_once_and_leave_the_predictions_right():
    with pytest.warns(jl.FitWarning, match="SINGULAR in 90 of 90"):
        held, finished = held_out(FREE, np.c_[MANY, MANY[:, 0] - MANY[:, 1]], LABELS)
    assert stages.share(finished, "SharedSteps") == 1 and np.isinf(held.error_bound).all()
    expected = reference.refits(reference.logistic(2, 0), MANY, LABELS)
    assert_allclose(held.log_proba, expected, atol=2e-6)


def test_so_is_a_separation_where_the_other_rows_are_predicted_as_if_without_it():
    rows = with_trait(8)
    with pytest.warns(jl.FitWarning, match="SEPARATED in 90 of 90"):
        held, finished = held_out(FREE, rows, LABELS)
    assert stages.share(finished, "SharedSteps") > 0.9 and np.isinf(held.error_bound).all()
    others = rows[:, -1] == 0
    expected = reference.refits(reference.logistic(2, 0), MANY[others], LABELS[others])
    assert_allclose(held.log_proba[others], expected, atol=1e-3)


def test_a_fold_that_holds_out_the_cause_of_a_separation_does_not_inherit_it():
    rows = with_trait(1)
    with pytest.warns(jl.FitWarning, match="SEPARATED in 89 of 90"):
        held = jl.loo(FREE, rows, LABELS)
    assert_array_equal(held.status == 0, rows[:, -1])
    expected, row = reference.refits(reference.logistic(2, 0), MANY, LABELS), rows[:, -1].argmax()
    assert_allclose(held.log_proba[row], expected[row], atol=1e-6)


def test_the_separated_folds_of_noise_do_not_recall_their_held_out_labels():
    rng = np.random.default_rng(0)
    with pytest.warns(jl.FitWarning, match="SEPARATED"):
        held = jl.loo(jl.Logistic(l2=0.0), rng.normal(size=(N, 30)), np.arange(N) % 2)
    assert held.error > 0.25


@pytest.mark.parametrize(
    ("n_classes", "d", "intercept"), [(3, 7, True), (4, 7, False), (3, 70, True)]
)
def test_many_unknowns_are_proven_from_the_penalty(n_classes, d, intercept, monkeypatch):
    monkeypatch.setattr(shapes, "DEAR", 0)
    (rows, y), groups = reference.sample(N + 1, d, n_classes), np.arange(N + 1) % 2
    monkeypatch.setattr(shapes, "MAX_RANK", 1)
    monkeypatch.setattr("jaxlin._glm.fit._with_hessian", None)
    expected = reference.refits(
        reference.logistic(n_classes, intercept=intercept), rows, y, None, groups
    )
    for tol in (1e-6, 0.3):
        check(
            jl.loo(jl.Logistic(intercept=intercept), rows, y, groups=groups, tol=tol), expected, tol
        )


def test_a_basis_that_is_undefined_at_one_folds_fill_flags_that_fold():
    """Without the -9, the mean of the other values is 0.5."""
    rows, y = np.c_[[np.nan, -9.0, 1, 0, 2, -1, 1, 0]], np.arange(8) % 2
    model = jl.Encoded(
        jl.WithBasis(jl.Logistic(), lambda x: ((x - 0.3) * (x - 0.7)) ** 0.5), impute=True
    )
    with pytest.warns(jl.FitWarning, match="INVALID_INPUT in 1 of 8"):
        held = jl.loo(model, rows, y, keep_params=True)
    assert held.status[1] == jl.Status.INVALID_INPUT and np.isnan(held.log_proba[1]).all()
