"""Natural splines, against SciPy's."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline, CubicSpline

from jaxlin.basis import Spline
from tests import reference, transforms

KNOTS, POINTS = np.array([-3, -1, 0, 2.5, 4]), np.linspace(-5, 6, 23)
X, _ = reference.sample(24, 2)
NUMBERS = pd.DataFrame(X, columns=["age", "dose"])


@pytest.mark.parametrize("knots", [KNOTS, KNOTS[[0, 2, 4]], KNOTS[[0, 4]]], ids=len)
def test_the_features_are_b_splines_with_the_end_conditions_rotated_out(knots):
    splines = BSpline(np.pad(knots, 3, mode="edge"), np.eye(len(knots) + 2)[:, 1:], 3)
    inside = np.clip(POINTS, knots[0], knots[-1])
    values = splines(inside) + (POINTS - inside)[:, None] * splines(inside, 1)
    free = np.linalg.qr(splines(knots[[0, -1]], 2).T, mode="complete")[0][:, 2:]
    assert_allclose(Spline(knots=knots)(POINTS), values @ free, atol=1e-13)


def test_least_squares_through_the_knots_is_the_natural_interpolant_and_then_a_line():
    heights, spline = np.array([1.0, -2, 0, 3, 1]), Spline(knots=KNOTS)
    coef = np.linalg.solve(np.column_stack([np.ones(5), spline(KNOTS)]), heights)
    curve, inside = CubicSpline(KNOTS, heights, bc_type="natural"), np.clip(POINTS, -3, 4)
    expected = curve(inside) + (POINTS - inside) * curve(inside, 1)
    assert_allclose(coef[0] + spline(POINTS) @ coef[1:], expected, atol=1e-12)


@pytest.mark.parametrize(("shift", "unit"), [(1e9, 1), (0, 1e-200), (0, 1e200)])
def test_the_columns_origin_and_unit_do_not_matter(shift, unit):
    moved = Spline(knots=shift + unit * KNOTS)(shift + unit * POINTS)
    assert_allclose(moved, Spline(knots=KNOTS)(POINTS), atol=1e-12)


@pytest.mark.parametrize("second", [KNOTS + 1, KNOTS[:3]], ids=["as many", "fewer"])
def test_each_column_may_have_its_own_knots_in_order_or_by_name(second):
    expected = np.hstack([Spline(knots=KNOTS)(X[:, 0]), Spline(knots=second)(X[:, 1])])
    assert_allclose(Spline(knots=[KNOTS, second])(X), expected)
    named = Spline(knots={"dose": second, "age": KNOTS})
    assert_allclose(named(NUMBERS), expected)
    assert_allclose(transforms.jit(lambda spline: spline(NUMBERS))(named), expected)


def test_derivatives_in_the_rows_and_the_knots_hold_at_the_knots_too():
    def total(both):
        return (Spline(knots=both[:5])(both[5:]) @ np.arange(1.0, 5)).sum()

    at = np.concatenate([KNOTS, [-4, -3, 0, 1, 4, 5]])
    expected = [(total(at + step) - total(at - step)) / 2e-6 for step in 1e-6 * np.eye(11)]
    assert_allclose(transforms.jit(jax.grad(total))(at), expected, atol=1e-6)


def test_quantiles_skip_missing_values_and_keep_an_indicator_linear():
    rows = pd.DataFrame({"age": [*range(101), None], "rare": np.arange(102) == 0})
    age, rare = Spline.at_quantiles(rows).knots
    assert_allclose(age, [5, 35, 65, 95])
    assert_array_equal(rare, [0, 1])
    assert_allclose(Spline.at_quantiles(rows["age"], n=2).knots, [[5, 95]])
    assert_allclose(Spline.at_quantiles(NUMBERS.iloc[:, ::-1])(NUMBERS), Spline.at_quantiles(X)(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        *(
            (lambda knots=knots: Spline(knots=knots)(X), "two or more numbers that rise")
            for knots in (4, [], [1], [0, 1, 1], [2, 1], [[0, 1], [3]])
        ),
        (lambda: Spline(knots=[0, np.inf]), "knots holds infinity"),
        (lambda: Spline(knots=[[0, 1]])(X), "1 lists, but the spline gets 2 columns"),
        (lambda: Spline.at_quantiles(X, n=1), "2 or more"),
        (lambda: Spline.at_quantiles(NUMBERS.assign(dose=3)), "'dose' of X is constant"),
    ],
)
def test_bad_knots_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_traced_knots_that_do_not_rise_give_nan():
    assert np.isnan(transforms.jit(lambda knots: Spline(knots=knots)(POINTS))(-KNOTS)).all()
