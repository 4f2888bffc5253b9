"""`penalty_factor`, against refits that are given each feature's penalties outright."""

import pickle
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin import basis
from tests import reference, transforms
from tests import reference_glm as glm
from tests import reference_lasso as lasso
from tests import reference_study as study

X, Y = reference.sample(24, 4)
FRAME = pd.DataFrame(X, columns=["age", "dose", "gene", "noise"])
NAMED, FACTORS = {"gene": 2.5, "age": 0}, np.array([0, 1, 2.5, 1])
KEEPING = jl.Logistic(l1=1.5, l2=0.5, penalty_factor=NAMED)
pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid")


@pytest.fixture(autouse=True)
def evaluated():
    with jl.compilation("never"):
        yield


def outright(factors, l1=1.5, l2=0.5):
    return lasso.logistic(2, l1=l1 * np.asarray(factors), l2=l2 * np.asarray(factors))


def on_selected(predict_for, k):
    def predict(X, y, weights, new):
        columns = study.top(X, y, weights, k)
        return predict_for(columns)(X[:, columns], y, weights, new[:, columns])

    return predict


@pytest.mark.parametrize(
    "factor", [NAMED, pd.Series(NAMED), FACTORS.tolist(), pd.Series(FACTORS)], ids=type
)
def test_it_multiplies_both_penalties_however_it_is_given(factor):
    held = jl.loo(replace(KEEPING, penalty_factor=factor), FRAME, Y)
    assert_allclose(held.log_proba, reference.refits(outright(FACTORS), X, Y), atol=1e-6)


@pytest.mark.parametrize("n_columns", [4, 40])
def test_a_ridge_regression_takes_it_too(n_columns):
    rows, y = glm.sample("Gaussian", 16, n_columns)
    factors = np.append([0, 3], np.ones(n_columns - 2))
    model = jl.GLM(penalty_factor={"x0": 0, "x1": 3})
    errors = jl.sweep(model, rows, y, grid={"l2": [0.5, 4]}).squared_error
    for error, l2 in zip(errors, [0.5, 4], strict=True):
        expected = reference.refits(glm.predictor(glm.gaussian(), l2=l2 * factors), rows, y)
        assert_allclose(error, np.mean((expected - y) ** 2), rtol=1e-6)


@pytest.mark.parametrize(
    "factor", [{"stage": 0, "age": 2}, [2, 0, 1], {"stage=b": 0, "stage=c": 0, "age": 2}], ids=str
)
def test_a_column_covers_its_indicators_and_its_spline(factor):
    frame = pd.DataFrame({"age": X[:, 0], "stage": list("aabbcc") * 4, "gene": X[:, 1]})
    spline = basis.Spline(knots=[-1.0, 0.1, 1.2])
    features = basis.Columns(["age"], spline) + basis.Columns(["stage", "gene"])
    model = jl.Encoded(jl.WithBasis(replace(KEEPING, penalty_factor=factor), features))
    rows = np.column_stack([spline(X[:, 0]), *(frame.stage == each for each in "bc"), X[:, 1]])
    y = np.arange(24) % 2
    expected = reference.refits(outright([2, 2, 0, 0, 1]), rows, y)
    assert_allclose(jl.loo(model, frame, y).log_proba, expected, atol=1e-6)


def test_a_product_gets_the_least_factor_that_is_not_1():
    square = basis.Columns(["age", "dose", "gene"], basis.Polynomial(degree=2))
    rows = np.asarray(square(FRAME))
    factors = [0.5, 1, 2.5, 0.5, 0.5, 0.5, 1, 2.5, 2.5]
    model = jl.WithBasis(replace(KEEPING, penalty_factor={"age": 0.5, "gene": 2.5}), square)
    expected = outright(factors)(rows, Y, np.ones(24), rows)
    assert_allclose(jl.fit(model, FRAME, Y).log_proba(FRAME), expected, atol=1e-6)


def test_it_follows_its_column_through_each_folds_selection():
    rows = np.random.default_rng(3).normal(size=(24, 4))
    frame, model = pd.DataFrame(rows, columns=FRAME.columns), jl.SelectFeatures(KEEPING, 2)
    predict = on_selected(lambda columns: outright(FACTORS[columns]), 2)
    expected = reference.refits(predict, rows, Y)
    held = jl.loo(model, frame, Y, keep_params=True)
    assert len(np.unique(held.params.selected, axis=0)) > 1
    assert_allclose(held.log_proba, expected, atol=1e-6)
    assert_allclose(jl.loo(model, frame, Y, method="refit").log_proba, expected, atol=1e-6)
    swept = jl.sweep(model, frame, Y, grid={"model.l1": [3, 1.5]})
    assert_allclose(swept.log_loss[1], study.loss("log_loss", expected, Y), atol=1e-6)
    fitted = pickle.loads(pickle.dumps(jl.fit(model, frame, Y)))
    assert_allclose(fitted.log_proba(frame), predict(rows, Y, np.ones(24), rows), atol=1e-6)
    again = jl.fit(fitted.model, frame, Y)
    assert_allclose(again.log_proba(frame), fitted.log_proba(frame), atol=1e-9)


def test_a_choice_behind_a_selection_has_the_selected_factors():
    rows, y = np.random.default_rng(3).normal(size=(12, 4)), np.arange(12) % 2
    factors, grid = np.array([0.1, 1, 30, 3]), [0.3, 10.0]

    def choose(columns):
        def predict(X, y, weights, new):
            each = [reference.logistic(2, l2 * factors[columns]) for l2 in grid]
            losses = [study.loss("log_loss", reference.refits(one, X, y), y) for one in each]
            return each[np.argmin(losses)](X, y, weights, new)

        return predict

    model = jl.SelectFeatures(jl.Tuned(jl.Logistic(penalty_factor=factors), {"l2": grid}), 2)
    expected = reference.refits(on_selected(choose, 2), rows, y)
    assert_allclose(jl.loo(model, rows, y).log_proba, expected.astype(float), atol=2e-6)


def test_the_gradient_in_it_is_that_of_finite_differences():
    def loss(factors):
        return jl.loo(jl.SelectFeatures(jl.Logistic(penalty_factor=factors), 2), X, Y).log_loss

    at, direction = np.array([0.5, 1, 2.5, 1]), np.array([1, -2, 0.5, 1])
    slope = (loss(at + 1e-3 * direction) - loss(at - 1e-3 * direction)) / 2e-3
    assert_allclose(transforms.jit(jax.grad(loss))(at) @ direction, slope, rtol=1e-3)


def test_the_grid_of_l1_begins_where_only_the_unpenalised_column_is_left():
    model = replace(KEEPING, l2=0.0)
    grid = jl.l1_grid(model, FRAME, Y)
    residuals = Y - jl.fit(jl.Logistic(l2=0.0), X[:, 0], Y).proba(X[:, 0])[:, 1]
    least = np.max(np.abs(residuals @ X[:, 1:]) / FACTORS[1:])
    assert grid.shape == (50,) and least <= grid[0] < 2.1 * least
    path = jl.l1_path(model, FRAME, Y)
    assert path.coef[:, 0].all() and np.array_equal(path.coef[:, 1:].any(axis=1), grid < least)


def test_a_long_summary_keeps_the_unpenalised_and_the_largest_terms():
    rows, y = reference.sample(16, 90)
    rows[:, 80] *= 1000  # so its coefficient is small, though not for one standard deviation
    model = jl.Logistic(l2=5.0, penalty_factor={"x89": 0}, standardize=True)
    summary = jl.fit(model, rows, y).summary()
    sizes = {name: abs(size) for name, size in list(summary.coef_per_sd.items())[1:-1]}
    largest = sorted(sizes, key=sizes.get)[-38:]
    shown = [line.split()[0] for line in repr(summary).splitlines()[2:] if line.startswith("  x")]
    assert shown == [name for name in summary.coef if name in (*largest, "x89")]
    assert "Smaller coefficients per sd, not shown: 51" in repr(summary)
    assert "l2 = 5, times penalty_factor" in repr(summary)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (jl.Logistic(penalty_factor={"agee": 0}), r"names \['agee'\].*Did you mean 'age'"),
        (jl.Logistic(penalty_factor={"age": -1}), r"penalty_factor\['age'\] is -1"),
        (jl.Logistic(penalty_factor={"age": [0, 1]}), "must be one number"),
        (jl.Logistic(penalty_factor=[1, 1, np.nan, 1]), r"penalty_factor\[2\] is nan"),
        (jl.Logistic(penalty_factor=[1, 1]), "X has 4 columns"),
        (jl.Logistic(penalty_factor=2.0), "X has 4 columns"),
        (jl.PrincipalComponents(KEEPING, 2), "each principal component mixes"),
        (jl.SelectFeatures(jl.SelectFeatures(KEEPING, 1), 2), "only one SelectFeatures"),
    ],
)
def test_bad_factors_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(model, FRAME, Y)
