import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso

import jaxlin as jl
from jaxlin import plot
from tests import reference

N = 24
X, Y = reference.sample(N, 2)
A = sm.add_constant(X)
Z = 2 + X @ [1.0, -2.0] + np.random.default_rng(1).normal(size=N)
ROWS = np.arange(N)
OLS = jl.GLM(l2=0.0)


def changes(fit, groups=ROWS):
    """`fit` takes a mark on each row to keep."""
    return np.array([fit(ROWS >= 0) - fit(groups != group) for group in np.unique(groups)])


def least_squares(design, kept):
    return np.linalg.lstsq(design[kept], Z[kept])[0]


def both(found):
    return np.column_stack([found.intercept_change, found.coef_change])


def squared_lengths(deltas, covariance):
    return np.sum(deltas * np.linalg.solve(covariance, deltas.T).T, axis=1)


@pytest.mark.parametrize(("dispersion", "outlier"), [(1.0, 0.0), (7.0, 0.0), (1.0, 1e7)])
def test_least_squares_has_the_textbook_values(dispersion, outlier):
    z = Z + outlier * (ROWS == 3)
    found = jl.influence(jl.GLM(jl.families.Gaussian(dispersion), l2=0.0), X, z)
    expected = sm.OLS(z, A).fit().get_influence()
    assert_allclose(both(found), expected.dfbeta, rtol=1e-7)
    assert_allclose(found.dfbetas, expected.dfbetas[:, 1:], rtol=1e-6)
    assert_allclose(found.cooks_distance, expected.cooks_distance[0], rtol=1e-7)
    assert repr(found).splitlines()[2].split()[0] == str(expected.cooks_distance[0].argmax())


def test_a_weight_counts_copies_and_a_row_of_weight_zero_changes_nothing():
    weights = ROWS % 3
    found, copies = jl.influence(OLS, X, Z, weights=weights), np.repeat(ROWS, weights)
    full = sm.OLS(Z[copies], A[copies]).fit()
    for row in (1, 2):
        fold = sm.OLS(Z[copies[copies != row]], A[copies[copies != row]]).fit()
        delta = full.params - fold.params
        assert_allclose(
            found.dfbetas[row], (delta / full.bse * (full.scale / fold.scale) ** 0.5)[1:]
        )
        assert_allclose(
            found.cooks_distance[row], squared_lengths(delta[None], full.cov_params()) / 3
        )
    for values in (both(found), found.dfbetas, found.cooks_distance):
        assert not values[weights == 0].any()


def test_gamma_groups_with_an_offset_match_refits_and_take_their_own_dispersion():
    y, offset, groups = np.exp(Z / 3), X[:, 0] ** 2 / 9, np.array(list("dcba"))[ROWS % 4]
    family = sm.families.Gamma(sm.families.links.Log())

    def fit(kept):
        model = sm.GLM(y[kept], A[kept], family, offset=offset[kept])
        return model.fit(tol=1e-13, tol_criterion="params")

    found = jl.influence(jl.GLM(jl.families.Gamma(), l2=0.0), X, y, offset=offset, groups=groups)
    full, deltas = fit(ROWS >= 0), changes(lambda kept: fit(kept).params, groups)
    ratios = np.array([[fit(groups != name).scale / full.scale] for name in "abcd"])
    assert found.groups.tolist() == list("abcd")
    assert_allclose(both(found), deltas, atol=1e-9)
    assert_allclose(found.dfbetas, (deltas / full.bse / ratios**0.5)[:, 1:], atol=1e-8)
    assert_allclose(found.cooks_distance, squared_lengths(deltas, full.cov_params()) / 3, atol=1e-8)
    assert [label.get_text() for label in plot.influence(found).get_xticklabels()] == list("abcd")
    plt.close()


def test_a_tiny_change_is_solved_to_many_digits_and_scaled_by_the_penalised_hessian():
    design, penalty = A.copy(), np.diag([0, 1.0, 1.0])

    def newton(kept):
        params, rows = np.zeros(3), design[kept]
        for _ in range(20):
            p = 1 / (1 + np.exp(-rows @ params))
            hessian = rows.T * p * (1 - p) @ rows + penalty
            params -= np.linalg.solve(hessian, rows.T @ (p - Y[kept]) + penalty @ params)
        return params, hessian

    coef = newton(ROWS > 0)[0][1:]
    design[0, 1:] = (2 * Y[0] - 1) * 20 * coef / (coef @ coef)  # so its residual is about e^-20
    found, deltas = jl.influence(jl.Logistic(), design[:, 1:], Y), changes(lambda k: newton(k)[0])
    assert np.abs(deltas[0]).max() < 1e-7
    assert_allclose(both(found), deltas, rtol=1e-4)
    covariance = np.linalg.inv(newton(ROWS >= 0)[1])
    assert_allclose(found.dfbetas, (deltas / np.diag(covariance) ** 0.5)[:, 1:], rtol=1e-4)
    assert_allclose(found.cooks_distance, squared_lengths(deltas, covariance) / 3, rtol=1e-4)


def test_three_classes_match_mnlogit_once_it_is_centred():
    y = ROWS % 3

    def fit(kept):
        return sm.MNLogit(y[kept], A[kept]).fit(disp=False, tol=1e-12)

    found, full = jl.influence(jl.Logistic(l2=0.0), X, y), fit(ROWS >= 0)
    deltas = changes(lambda kept: fit(kept).params.T.ravel())
    centring = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(3))
    centred = (deltas @ centring.T).reshape(N, 3, 3)
    errors = np.diag(centring @ full.cov_params() @ centring.T).reshape(3, 3) ** 0.5
    assert_allclose(found.intercept_change, centred[..., 0], atol=1e-9)
    assert_allclose(found.coef_change, centred[..., 1:], atol=1e-9)
    assert_allclose(found.dfbetas, (centred / errors)[..., 1:], atol=1e-9)
    assert_allclose(found.cooks_distance, squared_lengths(deltas, full.cov_params()) / 6, atol=1e-9)


def test_wrappers_name_their_features_and_a_fold_without_a_fit_is_nan():
    frame = pd.DataFrame({"dose": X[:, 0], "site": np.where(ROWS == 5, "b", "a")})
    with pytest.warns(jl.FitWarning, match=r"SINGULAR in 1 of 24 rows \(5\)"):
        found = jl.influence(jl.Encoded(OLS), frame, Z)
    deltas = changes(lambda kept: least_squares(np.column_stack([A[:, :2], ROWS == 5]), kept))
    assert found.features == ("dose", "site=b")
    assert_allclose(both(found)[ROWS != 5], deltas[ROWS != 5], atol=1e-9)
    assert np.isnan([*both(found)[5], *found.dfbetas[5], found.cooks_distance[5]]).all()
    points, crosses = plot.influence(found).lines
    assert_array_equal(points.get_ydata(), found.cooks_distance)
    assert crosses.get_xdata().tolist() == [5]
    plt.close()

    model = jl.WithBasis(OLS, jl.basis.Polynomial(degree=2))
    found = jl.influence(model, frame[["dose"]], Z)
    expected = sm.OLS(Z, np.vander(X[:, 0], 3, increasing=True)).fit().get_influence()
    assert found.features == ("dose", "dose^2")
    assert_allclose(found.dfbetas, expected.dfbetas[:, 1:], atol=1e-9)


def test_a_lasso_has_exact_changes_and_says_why_they_have_no_scale():
    def fit(kept):
        return Lasso(alpha=3 / kept.sum(), tol=1e-14).fit(X[kept], Z[kept]).coef_

    found = jl.influence(jl.GLM(l1=3.0, l2=0.0), X, Z)
    assert_allclose(found.coef_change, changes(fit), atol=1e-9)
    assert np.isnan(found.dfbetas).all() and np.isnan(found.cooks_distance).all()
    assert "l1 penalty has no Hessian" in repr(found)


def test_what_the_rows_do_not_determine_is_nan():
    with pytest.warns(jl.FitWarning, match="SINGULAR.*\n.*'x0', 'x1'.*\n.*the fit to all rows"):
        assert np.isnan(jl.influence(OLS, X[:, [0, 0]], Z).coef_change).all()
    perfect = jl.influence(OLS, X, X @ [0.1, 0.7])
    assert np.isnan(perfect.cooks_distance).all() and "the fit is perfect" in repr(perfect)


def test_a_model_without_coefficients_and_traced_rows_are_refused():
    with pytest.raises(TypeError, match="needs a model with coefficients"):
        jl.influence(jl.QDA(), X, Y)
    with pytest.raises(TypeError, match="needs concrete"):
        jax.jit(lambda rows: jl.influence(OLS, rows, Z))(X)
