"""Ridge regression's closed form, and choices among settings whatever the units of `y`."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin._glm.spectral import Spectrum
from jaxlin.evaluation._common import _runs
from tests import reference_glm as glm
from tests import stages

GRID = {"l2": np.logspace(-2, 3, 6)}
X, Y = glm.sample("Gaussian", 30, 8)


def spectra(n=60, d=40):
    """Smooth curves, whose columns are collinear to seven digits."""
    rng, wavelength = np.random.default_rng(0), np.linspace(0, 1, d)
    peaks = np.exp(-(((wavelength - np.linspace(0, 1, 6)[:, None]) / 0.4) ** 2))
    amounts = rng.random((n, 6))
    return 3 + amounts @ peaks + 1e-6 * rng.normal(size=(n, d)), amounts[:, 2] + rng.normal(
        size=n
    ) / 9


def test_collinear_spectra_with_a_tiny_penalty_are_within_their_bound():
    X, y = spectra()
    with stages.watching() as finished:
        held = jl.loo(jl.GLM(l2=1e-9), X, y)
    assert not held.status.any() and held.error_bound.max() <= 1e-6 * y.std()
    errors = np.abs(held.predictions - glm.held_out_eta(glm.gaussian(), X, y, l2=1e-9))
    assert np.all(errors <= held.error_bound) and stages.share(finished, "SharedSteps") > 0.9


@pytest.mark.parametrize(("size", "intercept"), [(1, True), (3, True), (1, False)])
def test_wide_rows_do_not_cancel_under_a_tiny_penalty(size, intercept):
    (X, y), groups = glm.sample("Gaussian", 20, 50), np.arange(20) // size
    weights, offset = 1.0 + np.arange(20) % 3, np.sin(np.arange(20))
    model = jl.GLM(l2=1e-14, intercept=intercept)
    with stages.watching() as finished:
        held = jl.loo(model, X, y, weights=weights, offset=offset, groups=groups)
    assert stages.share(finished, "Spectral") == 1 and not held.status.any()
    for group in np.unique(groups):  # the limit is the interpolant of least norm
        out, z = groups == group, y - offset
        x0, z0 = (intercept * np.mean(each[~out], axis=0) for each in (X, z))
        coef = np.linalg.pinv(X[~out] - x0, rcond=1e-10) @ (z[~out] - z0)
        errors = np.abs(held.predictions[out] - (X[out] - x0) @ coef - z0 - offset[out])
        assert np.all(errors <= held.error_bound[out]) and held.error_bound.max() < 1e-10


def test_a_sweep_takes_one_decomposition_and_equals_the_refits(monkeypatch):
    monkeypatch.setattr(Spectrum, "of", decompositions := mock.Mock(wraps=Spectrum.of))
    monkeypatch.setattr(_runs, "SMALL", 0)  # so that each run's stages can be watched
    (X, y), penalties, weights = spectra(), np.logspace(-9, 1, 6), 1.0 + np.arange(60) % 3
    with stages.watching() as finished:
        swept = jl.sweep(
            jl.GLM(), X, y, grid={"l2": penalties}, weights=weights, metric="squared_error"
        )
    assert decompositions.call_count == 1 and len(finished["Spectral"]) == 6 * 60
    for l2, found in zip(penalties, swept.squared_error, strict=True):
        exact = glm.held_out_eta(glm.gaussian(), X, y, weights, l2=l2)
        assert_allclose(found, np.average((y - exact) ** 2, weights=weights), rtol=1e-7)


def test_columns_in_mixed_units_are_left_to_the_solver():
    mixed = X * np.logspace(-9, 12, 8)
    swept = jl.sweep(jl.GLM(), mixed, Y, grid={"l2": [1.0]})
    exact = glm.held_out_eta(glm.gaussian(), mixed, Y)
    assert_allclose(swept.squared_error, np.mean((Y - exact) ** 2), rtol=1e-9)


@pytest.mark.parametrize("groups", [None, np.arange(30) // 5], ids=["rows", "groups"])
def test_nested_folds_equal_a_choice_by_refits_in_any_units(groups):
    names, exact = np.arange(30) if groups is None else groups, np.zeros(30)
    for name in np.unique(names):
        X_in, y_in, inner = (each[names != name] for each in (X, Y, names))
        losses = [
            np.sum((y_in - glm.held_out_eta(glm.gaussian(), X_in, y_in, groups=inner, l2=l2)) ** 2)
            for l2 in GRID["l2"][1:4]
        ]
        chosen = glm.fit(
            glm.gaussian(), X_in, y_in, np.ones(len(y_in)), l2=GRID["l2"][1 + np.argmin(losses)]
        )
        exact[names == name] = chosen(X[names == name])
    for unit in (1, 1e-9):
        held = jl.loo(jl.Tuned(jl.GLM(), {"l2": GRID["l2"][1:4]}), X, unit * Y, groups=groups)
        assert_allclose(held.predictions, unit * exact, rtol=1e-9)
        assert held.error_bound.max() <= 1e-6 * unit * Y.std()


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_choice_does_not_depend_on_the_units_of_y(unit):
    usual, scaled = (jl.sweep(jl.GLM(), X, each * Y, grid=GRID) for each in (1, unit))
    assert GRID["l2"][0] < usual.best.l2 == scaled.best.l2 < usual.simplest().l2
    assert scaled.simplest() == usual.simplest()
    assert_allclose(scaled.standard_error.log_loss, unit**2 * usual.standard_error.log_loss)
    usual, scaled = (jl.tune(jl.GLM(), X, each * Y, over="l2") for each in (1, unit))
    assert_allclose(scaled.model.l2, usual.model.l2, rtol=1e-6)
    assert_allclose(usual.log_loss, jl.loo(usual.model, X, Y).log_loss, rtol=1e-12)


def test_only_the_log_loss_chooses_a_dispersion():
    found = jl.tune(jl.GLM(l2=0.0), X, 1e-9 * Y, over="family.dispersion").model
    assert_allclose(found.family.dispersion, jl.loo(found, X, 1e-9 * Y).squared_error, rtol=1e-3)
    with pytest.raises(ValueError, match=r'Only metric="log_loss" can choose family\.dispersion'):
        jl.sweep(jl.GLM(), X, Y, grid={"family.dispersion": [1, 2]}, metric="deviance")
    with pytest.raises(ValueError, match="deviances cannot be compared"):
        jl.Tuned(jl.GLM(), {"family": [jl.families.Gamma(), jl.families.Gaussian()]}, "deviance")
