"""A concrete call depends on its arguments as they were during it, and on nothing earlier."""

import sys
import threading
from dataclasses import dataclass
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from jaxlin._run import threads
from tests import reference_glm as glm

X, Y = glm.sample("Gaussian", 24, 2)
FREQUENCY = 0.5


@pytest.fixture(params=["never", "always"])
def _either_way(request):
    with jl.compilation(request.param):
        yield


def aligned(values):
    """JAX reads such an array in place, and after the call that it was given to has returned."""
    room = np.empty(values.size + 8)
    rows = room[-room.ctypes.data % 64 // 8 :][: values.size].reshape(values.shape)
    rows[:] = values
    return rows


@pytest.mark.filterwarnings("ignore:X holds .* far outside")
def test_each_prediction_of_a_partial_dependence_loop_is_of_its_own_rows():
    rows = aligned(np.random.default_rng(0).normal(size=(60_000, 50)))
    fitted = jl.fit(jl.GLM(), rows[:200], rows[:200, 0])
    coef, intercept = np.asarray(fitted.params.coef), float(fitted.params.intercept)
    rest = rows[:, 1:] @ coef[1:] + intercept
    for predict in fitted.predict, fitted.linear.scores:
        found = []
        for value in range(25):
            rows[:, 0] = value
            found.append(predict(rows))
            assert found[-1].is_ready()
        assert_allclose(found, rest + coef[0] * np.arange(25)[:, None], atol=1e-10)


@pytest.mark.usefixtures("_either_way")
def test_no_result_shares_memory_with_an_argument():
    rows, y, l2 = aligned(X), aligned(Y), aligned(np.ones(2))
    results = (
        jl.basis.Identity()(rows),
        jl.fit(jl.GLM(l2=l2), rows, y),
        jl.loo(jl.GLM(), rows, y),
        jl.sweep(jl.GLM(l2=l2), rows, y, grid={"intercept": [True, False]}),
    )
    before = jax.tree.map(np.array, jax.tree.leaves(results))
    for each in rows, y, l2:
        each[:] = np.nan
    jax.tree.map(assert_array_equal, jax.tree.leaves(results), before)


def wave(row):
    return jnp.sin(FREQUENCY * row)


@pytest.mark.usefixtures("_either_way")
def test_a_basis_sees_the_present_value_of_a_global(monkeypatch, compiled):
    model = jl.WithBasis(jl.GLM(), wave)
    fitted = jl.fit(model, X, Y)
    for frequency, is_new in (0.5, True), (2, True), (2, False), (0.5, False):
        monkeypatch.setattr(sys.modules[__name__], "FREQUENCY", frequency)
        compiled.clear()
        features = np.sin(frequency * X)
        assert_allclose(
            jl.loo(model, X, Y).predictions, glm.held_out_eta(glm.gaussian(), features, Y)
        )
        coef, intercept = map(np.asarray, (fitted.params.coef, fitted.params.intercept))
        assert_allclose(fitted.predict(X), features @ coef + intercept)
        assert is_new or not compiled


@pytest.mark.usefixtures("_either_way")
def test_an_array_that_a_basis_reads_may_be_changed_in_place_or_replaced():
    settings = SimpleNamespace(scales=np.ones(2))
    basis = jl.basis.Function(lambda row: row * settings.scales)
    assert_allclose(basis(X), X)
    settings.scales *= 3
    assert_allclose(basis(X), 3 * X)
    settings.scales = np.ones(2)
    assert_allclose(basis(X), X)


def test_so_it_may_between_two_transformed_calls():
    settings = {"power": 1}
    basis = jl.basis.Function(lambda row: row ** settings["power"])
    for power in 1, 2:
        settings["power"] = power
        assert_allclose(jax.vmap(basis)(X[None])[0], X**power)


def test_a_metric_sees_the_present_values():
    settings = {"cap": 1.0}

    def capped(y, mean):
        return jnp.minimum(jnp.abs(y - mean), settings["cap"])

    errors = np.abs(Y - glm.held_out_eta(glm.gaussian(), X, Y))
    for cap in 1.0, 2.0:
        settings["cap"] = cap
        swept = jl.sweep(jl.GLM(), X, Y, grid={"l2": [1.0]}, metric=capped)
        assert_allclose(swept.own_metric, [np.minimum(errors, cap).mean()])


class Squares:
    """Its methods reach a family by way of a plain class."""

    variance = 1.0

    def log_likelihood(self, eta, y):
        return -((y - eta) ** 2) / (2 * self.variance)

    @staticmethod
    def mean(eta):
        return eta


def test_a_family_sees_the_present_values_and_its_present_curvature_rate():
    class Own(Squares, jl.Family):
        curvature_rate = 0.0

    for variance in 1.0, 9.0:
        Own.variance = variance
        held = jl.loo(jl.GLM(Own()), X, Y)
        assert_allclose(held.predictions, glm.held_out_eta(glm.gaussian(variance), X, Y))
    Own.curvature_rate = None
    assert np.isfinite(held.error_bound).all()
    assert np.isinf(jl.loo(jl.GLM(Own()), X, Y).error_bound).all()


def test_a_model_sees_the_present_values_and_a_method_that_was_replaced():
    prior = {"rows": 0.0}

    @dataclass(frozen=True)
    class Mean(jl.Model):
        def init(self, data):
            return jnp.zeros(())

        def log_likelihood(self, params, data):
            return -((data.y - params) ** 2) / 2

        def log_prior(self, params, data):
            return -prior["rows"] * params**2 / 2

    def assert_shrunk_by(rows):
        assert_allclose(jl.fit(jl.Encoded(Mean()), X, Y).params.inner, Y.sum() / (24 + rows))

    for rows in 0.0, 6.0:
        prior["rows"] = rows
        assert_shrunk_by(rows)
    for rows in 12.0, 24.0:
        Mean.log_prior = lambda self, params, data, rows=rows: -rows * params**2 / 2
        assert_shrunk_by(rows)


def test_an_unchanged_function_reuses_its_program_on_a_mesh_too(compiled):
    class Own(Squares, jl.Family):
        curvature_rate = 0.0

    mesh = jax.sharding.Mesh(jax.devices()[:2], ("devices",))
    for _ in range(2):
        compiled.clear()
        held = jl.loo(jl.GLM(Own()), X, Y, mesh=mesh, method="refit")
    assert not compiled
    assert_allclose(held.predictions, glm.held_out_eta(glm.gaussian(), X, Y))


def blas_threads():
    return {
        each["num_threads"]
        for each in threadpoolctl.threadpool_info()
        if each["user_api"] == "blas"
    }


def test_another_threads_limit_on_blas_may_overlap_a_call():
    began, ended = threading.Event(), threading.Event()

    def limit_meanwhile():
        began.wait()
        with threadpoolctl.threadpool_limits(1):
            limited.set()
            ended.wait()

    with threadpoolctl.threadpool_limits(2):
        before, limited, other = (
            blas_threads(),
            threading.Event(),
            threading.Thread(target=limit_meanwhile),
        )
        other.start()
        with threads.blas_threads_for(10):
            began.set(), limited.wait()
        ended.set(), other.join()
        assert blas_threads() == before


def test_a_call_on_its_own_limits_blas_and_restores_it(monkeypatch):
    monkeypatch.setattr(threads, "_is_alone", lambda: True)  # whatever threads the test runner has
    with threadpoolctl.threadpool_limits(2):
        before = blas_threads()
        with threads.blas_threads_for(10):
            assert blas_threads() == {1}
        assert blas_threads() == before


def scaled_step(carry, _=None):
    return FREQUENCY * carry, None


def scaled(*arguments):
    return FREQUENCY * arguments[-1]


@pytest.mark.parametrize(
    "basis",
    [
        lambda row: jax.lax.scan(scaled_step, row, length=1)[0],
        lambda row: jax.lax.fori_loop(0, 1, scaled, row),
        lambda row: jax.lax.cond(row[0] < 99, scaled, scaled, row),
        jax.checkpoint(scaled),
    ],
    ids=["scan", "fori_loop", "cond", "checkpoint"],
)
def test_so_does_a_body_that_jax_has_traced_before(basis, monkeypatch):
    for value in 0.5, 2.0:
        monkeypatch.setitem(globals(), "FREQUENCY", value)
        assert_allclose(jl.basis.Function(basis)(X), value * X)


def test_another_callback_is_seen():
    def basis(row):
        return jax.pure_callback(function, row, row, vmap_method="expand_dims")

    for function in np.sin, np.tanh:
        assert_allclose(jl.basis.Function(basis)(X), function(X))


def test_so_is_an_object_that_stands_for_a_method():
    class Ridge:
        strength = 1.0

        def __call__(self, params, data):
            return -self.strength * params**2 / 2

    class Mean(jl.Model):
        log_prior = Ridge()

        def init(self, data):
            return 0.0

        def log_likelihood(self, params, data):
            return -((data.y - params) ** 2) / 2

    for strength in 1.0, 9.0:
        Mean.log_prior.strength = strength
        assert_allclose(jl.fit(Mean(), X, Y).params, Y.sum() / (len(Y) + strength))
