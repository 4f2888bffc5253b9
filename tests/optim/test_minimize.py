import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin.optim import conjugate_gradient, minimize, newton


def bowl(x):
    return jnp.sum(jnp.array([1.0, 10.0]) * (x - 1) ** 2) / 2


def rosenbrock(p):
    return (1 - p["x"]) ** 2 + 100 * (p["y"] - p["x"] ** 2) ** 2


@pytest.mark.parametrize("optimizer", [None, newton(), conjugate_gradient(), optax.lbfgs()])
def test_a_curved_valley_is_followed_from_where_the_hessian_is_indefinite(optimizer):
    result = minimize(rosenbrock, {"x": -1, "y": 3}, optimizer)
    assert result.converged and result.value < 1e-11
    assert_allclose([result.params["x"], result.params["y"]], 1, atol=1e-5)


def test_a_quadratic_takes_one_newton_step_or_one_conjugate_step_per_dimension():
    assert minimize(bowl, np.zeros(2), newton()).steps == 1
    assert minimize(bowl, np.zeros(2), conjugate_gradient()).steps <= 3


def test_the_trace_is_that_of_fixed_steps_worked_out_by_hand():
    result = minimize(lambda x: x**2 / 2, 1.0, optax.sgd(0.5), trace=True)
    assert result.steps == 20  # the first power of a half below 1e-6
    assert_allclose(result.trace.grad_norms, 0.5 ** np.arange(21))
    assert_allclose(result.trace.values, 0.25 ** np.arange(21) / 2)
    assert "after 20 steps: OK" in repr(result)


def test_step_sizes_that_creep_oscillate_or_diverge_are_reported():
    def status(rate):
        return minimize(bowl, np.zeros(2), optax.sgd(rate), max_steps=1000).status

    names = [jl.Status(int(s)).name for s in jax.vmap(status)(np.array([1e-4, 0.1, 0.2, 0.21, 9]))]
    assert names == ["MAX_STEPS", "OK", "MAX_STEPS", "DIVERGED", "DIVERGED"]
    with pytest.warns(jl.FitWarning, match="DIVERGED"):
        assert status(9.0) == jl.Status.DIVERGED


def test_a_small_gradient_in_small_units_is_not_convergence():
    with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
        minimize(lambda x: (1e-8 * x - 1) ** 2, 0.0, optax.sgd(0.1), max_steps=50)


def test_a_maximum_is_not_convergence():
    with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
        minimize(jnp.cos, 0.0)


@pytest.mark.parametrize("size", [3, 600], ids=["explicit", "iterative"])
def test_the_optimum_has_implicit_derivatives(size):
    targets = np.linspace(1, 5, size)

    def total(scale):
        fn = lambda x: jnp.sum(jnp.exp(x) - scale * targets * x)  # noqa: E731
        return minimize(fn, np.zeros(size)).params.mean()

    assert_allclose(total(2.0), np.log(2 * targets).mean(), atol=1e-8)
    assert_allclose(jax.grad(total)(2.0), 1 / 2, atol=1e-7)


def test_newton_works_in_a_plain_optax_loop():
    x, optimizer = jnp.zeros(2), newton()
    value, gradient = jax.value_and_grad(bowl)(x)
    step, _ = optimizer.update(gradient, optimizer.init(x), x, value=value, value_fn=bowl)
    assert_allclose(optax.apply_updates(x, step), 1)


def test_each_call_sees_the_functions_present_closure():
    def fn(x):
        return (x - target) ** 2

    for target in (1.0, 5.0):
        assert_allclose(minimize(fn, 0.0).params, target)


def test_a_schedule_may_start_at_rate_zero():
    optimizer = optax.sgd(lambda step: jnp.where(step < 150, 0.0, 0.1))
    assert minimize(bowl, np.zeros(2), optimizer, max_steps=jnp.array(500)).converged
