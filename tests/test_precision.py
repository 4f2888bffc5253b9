"""Which calls compute in float64 while JAX's flag is off, and what is said of the others."""

import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from jaxlin._data import entry
from jaxlin._data.record import FORMAT
from jaxlin.models import fisher, gaussian, logistic, naive_bayes, poisson
from tests import reference, transforms
from tests import reference_glm as glm
from tests.stored import samples

X, Y = reference.sample(24, 2)
AMOUNTS, KEY = X[:, 0] + X[::-1, 1], jax.random.key(0)
STEPS = np.random.default_rng(0).integers(0, 10, 80)
TIMES = 1.7e9 + 5 * STEPS + np.random.default_rng(1).normal(size=80)


@pytest.fixture(autouse=True)
def _without_the_flag():
    with jax.enable_x64(False):
        yield


@pytest.mark.parametrize(
    "form", [np.asarray, np.ndarray.tolist, pd.DataFrame, scipy.sparse.csr_array, np.float32]
)
def test_rows_from_the_host_are_computed_in_float64_and_give_numpy_arrays(form):
    held = jl.loo(jl.GLM(), form(STEPS[:, None]), TIMES)
    expected = glm.held_out_eta(glm.gaussian(), STEPS[:, None], TIMES - 1.7e9)
    assert_allclose(held.predictions - 1.7e9, expected, atol=1e-6, rtol=0)
    assert type(held.predictions) is np.ndarray and type(held.squared_error) is np.float64
    assert 0.5 < round(held.squared_error, 2) < 1.5 and not jax.enable_x64.value


LINEAR = jl.Linear(coef=[0.1, 0.7], intercept=0.3)
CALLS = {
    "fit": lambda: jl.fit(jl.QDA(), X, Y),
    "sweep": lambda: jl.sweep(jl.LDA(), X, Y, grid={"shrinkage": [0, 1]}),
    "tune": lambda: jl.tune(jl.LDA(), X, Y, over="shrinkage", steps=1),
    "compare": lambda: jl.compare({"a": jl.LDA()}, X, Y),
    "influence": lambda: jl.influence(jl.GLM(), X, AMOUNTS),
    "learning_curve": lambda: jl.learning_curve(KEY, jl.LDA(), X, Y, sizes=[12], repeats=2),
    "pair_auc": lambda: jl.pair_auc(jl.LDA(), X, Y),
    "permutation_test": lambda: jl.permutation_test(KEY, jl.LDA(), X, Y, n_permutations=3),
    "stability": lambda: jl.stability(KEY, jl.SelectFeatures(jl.LDA(), 1), X, Y, repeats=2),
    "prediction_interval": lambda: jl.prediction_interval(jl.GLM(), X, AMOUNTS, new=X[:2]),
    "report": lambda: jl.report(jl.GLM(), X, AMOUNTS),
    "l1_grid": lambda: jl.l1_grid(jl.GLM(), X, AMOUNTS),
    "l1_path": lambda: jl.l1_path(jl.GLM(), X, AMOUNTS, l1=[2.0, 1.0]),
    "log_posterior": lambda: jl.log_posterior(jl.Logistic(), LINEAR, X, Y),
    "linear": lambda: (LINEAR.scores(X), LINEAR.project(X), logistic.to_reference(LINEAR)),
    "methods": lambda: (
        jl.Logistic().log_proba(LINEAR, X),
        jl.GLM().fit(jl.Data(X=X.tolist(), y=AMOUNTS)),
        jl.families.Poisson().deviance([0.1], [2]),
    ),
    "bases": lambda: (
        jl.basis.Spline(knots=1.7e9 + np.array([0, 20.1, 45]))(TIMES),
        jl.basis.Spline.at_quantiles(TIMES)(TIMES),
        jl.basis.RBF(centers=[1.7e9 + 0.1], width=0.7)(TIMES),
    ),
    "formulas": lambda: (
        fisher.direction(X, Y),
        gaussian.mle(X).log_prob(X),
        jl.Normal(mean=1.7e9 + 0.1, cov=0.3).log_prob(TIMES),
        naive_bayes.estimate(jl.GaussianNB(), X, Y).variance,
        poisson.posterior(jl.Gamma(shape=0.1, rate=0.3), [1, 2], exposure=0.1).quantile(0.3),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_every_call_gives_what_it_gives_with_the_flag(name):
    with warnings.catch_warnings(action="ignore", category=jl.FitWarning):
        found = CALLS[name]()
        with jax.enable_x64(True):
            expected = jax.tree.map(np.asarray, jax.tree.leaves(CALLS[name]()))
    for ours, theirs in zip(jax.tree.leaves(found), expected, strict=True):
        assert not isinstance(ours, jax.Array) and np.asarray(ours).dtype == theirs.dtype
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


def test_all_that_is_stored_reads_the_same_without_the_flag():
    loaded = pickle.loads((samples.FOLDER / f"format-{FORMAT}.pickle").read_bytes())
    for thing, rows, then in loaded:
        now = samples.read(thing, rows)
        for path in (path for path, value in then.items() if np.asarray(value).dtype.kind == "f"):
            assert_allclose(now[path], then[path], rtol=1e-10, atol=1e-12, err_msg=path)


def test_a_result_keeps_its_precision_for_any_rows():
    wide, narrow = (jl.fit(jl.Logistic(), rows, Y) for rows in (X, transforms.in_jax(X)))
    assert narrow.params.coef.dtype == np.float32 and isinstance(narrow.params.coef, jax.Array)
    for method in wide.log_proba, wide.linear.scores:
        assert_array_equal(method(transforms.in_jax(X)), method(np.float32(X)), strict=True)
        assert method(X).dtype == np.float64
    for flag in False, True:
        with jax.enable_x64(flag), pytest.warns(jl.PrecisionWarning, match="X holds float64"):
            assert pickle.loads(pickle.dumps(narrow)).log_proba(X).dtype == np.float32


@pytest.mark.parametrize("name", ["y", "offset", "weights"])
def test_narrowing_any_data_warns_unless_it_loses_nothing(name):
    exact = {"y": Y + 1.0, "offset": Y / 2, "weights": Y + 1.0}
    assert jl.fit(jl.GLM(), transforms.in_jax(X), **exact).converged
    with pytest.warns(jl.PrecisionWarning, match=f"{name} holds float64") as caught:
        jl.fit(jl.GLM(), transforms.in_jax(X), **exact | {name: exact[name] + 0.1})
    assert len(caught) == 1 and caught[0].filename == __file__


def test_a_transform_follows_the_flag_and_warns_of_rows_and_params():
    fitted = jl.fit(jl.Logistic(), X, Y)
    with pytest.warns(jl.PrecisionWarning, match="Fit holds float64"):
        found = jax.vmap(fitted.log_proba)(transforms.in_jax(X))
    assert found.dtype == np.float32
    assert_allclose(found, fitted.log_proba(X), atol=1e-5)
    with pytest.warns(jl.PrecisionWarning, match="X holds float64"):
        jax.eval_shape(lambda l2: jl.fit(jl.Logistic(l2=l2), X, Y), 1.0)
    with pytest.warns(jl.PrecisionWarning, match="params holds float64"):
        jl.log_posterior(jl.Logistic(), fitted.params, transforms.in_jax(X), Y)


def test_what_float32_would_blur_is_refused():
    with pytest.raises(ValueError, match=r"y varies by 1\d around 1.7e\+09.*Subtract"):
        jl.loo(jl.GLM(), transforms.in_jax(STEPS), TIMES)
    with pytest.raises(ValueError, match="offset varies by"):
        jl.loo(jl.GLM(), transforms.in_jax(STEPS), STEPS, offset=TIMES)
    frame = pd.DataFrame({"step": STEPS, "time": TIMES})
    for model in jl.GLM(), jl.Encoded(jl.GLM()):
        with pytest.raises(ValueError, match="Column 'time' of X varies by"):
            jax.eval_shape(lambda model: jl.fit(model, frame, STEPS), model)


def test_a_device_without_float64_follows_the_flag(monkeypatch):
    monkeypatch.setattr(entry, "_has_float64", lambda: False)
    with pytest.warns(jl.PrecisionWarning):
        assert jl.fit(jl.Logistic(), X, Y).params.coef.dtype == np.float32


@pytest.mark.parametrize("mode", ["never", "always"])
@pytest.mark.parametrize("theirs_first", [False, True])
def test_the_users_own_float32_code_may_share_arrays_with_a_call(mode, theirs_first):
    rows, scales = X.copy(), np.array([0.5, 2.0])
    theirs = jax.jit(lambda shift: (shift + rows) * (shift + scales)[None])
    if theirs_first:
        theirs(jnp.zeros(()))
    with jl.compilation(mode):
        assert_array_equal(jl.basis.Function(lambda row: row * scales)(rows), X * [0.5, 2])
    assert_allclose(theirs(jnp.zeros(())), X * [0.5, 2], rtol=1e-6)


def test_a_constant_keeps_its_digits_beside_the_users_own_float32_jaxpr():
    knot, times = np.array([1.7e9 + 40]), 1.7e9 + 5 * np.arange(24.0)[:, None]
    hinge, own = (lambda row: jnp.abs(row - knot)), jax.jit(lambda value: value * knot)
    for _ in range(2):  # before the program is traced, and after
        assert own(jnp.ones(1)).dtype == np.float32
        fitted = jl.fit(jl.WithBasis(jl.GLM(l2=0), hinge), times, np.abs(times - knot)[:, 0])
        assert_allclose(fitted.predict(times[:3]), [40, 35, 30])
    held_jaxpr = jax.make_jaxpr(own)(jnp.ones(1))
    with pytest.raises(ValueError, match="read a copy"):
        fitted.predict(times[:3])
    assert held_jaxpr.out_avals[0].dtype == np.float32


def test_a_constant_that_is_float32_clears_no_cache(monkeypatch):
    monkeypatch.setattr(jax, "clear_caches", pytest.fail)
    narrow, wide = np.float32([[1, 2], [3, 4]]), np.array([1.0, 2.0])

    def basis(row):
        return row @ narrow.T * narrow[0] * wide.astype(np.float32) * jnp.asarray(wide, "float32")

    assert_allclose(jl.basis.Function(basis)(X), X @ narrow.T * wide**3)


def test_a_basis_that_the_user_has_jitted_still_works_in_their_float32():
    matrix = np.array([[0.1, 0.2], [0.3, 0.5]])
    basis = jax.jit(lambda row: jnp.tanh(row @ matrix))
    assert_allclose(jl.basis.Function(basis)(X), np.tanh(X @ matrix), rtol=1e-12)
    assert_allclose(basis(jnp.ones(2)), np.tanh(matrix.sum(axis=0)), rtol=1e-6)
    assert (jnp.ones((2, 2)) + matrix).dtype == np.float32


def test_arithmetic_in_place_cannot_change_a_result():
    held, fitted = jl.loo(jl.GLM(), X, AMOUNTS), jl.fit(jl.GLM(), X, AMOUNTS)
    before, residuals = held.squared_error, held.predictions
    residuals -= AMOUNTS
    assert held.squared_error == before == pytest.approx(np.mean(residuals**2))
    for array in fitted.params.coef, fitted.linear.coef, held.error_bound:
        with pytest.raises(ValueError, match="read-only"):
            array *= 10
