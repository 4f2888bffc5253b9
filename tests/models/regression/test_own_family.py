"""A user's `Family`: what it gets, and what is checked of its promises."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import log_ndtr
from numpy.testing import assert_allclose
from scipy import optimize

import jaxlin as jl
from tests import reference, stages, user_models
from tests import reference_glm as glm

X, Y = glm.sample("Gaussian", 30, 2)
LABELS = np.median(Y) < Y


@dataclass(frozen=True)
class Huber(jl.Family):
    delta: float = 1.0

    def log_likelihood(self, eta, y):
        size = jnp.abs(y - eta)
        return -jnp.where(
            size < self.delta, (y - eta) ** 2 / 2, self.delta * (size - self.delta / 2)
        )

    def mean(self, eta):
        return eta


@dataclass(frozen=True)
class Probit(jl.Family):
    def log_likelihood(self, eta, y):
        return log_ndtr((2 * y - 1) * eta)

    def log_proba(self, eta):
        return log_ndtr(jnp.stack([-eta, eta], axis=1))


@dataclass(frozen=True)
class Logit(jl.Family):
    """Its formula cancels in the tails, and its log probabilities move twice as far as `eta`."""

    curvature_rate = 2.0

    def log_likelihood(self, eta, y):
        return 2 * y * eta - jnp.log(1 + jnp.exp(2 * eta))

    def log_proba(self, eta):
        return jnp.stack([self.log_likelihood(eta, y) for y in (0, 1)], axis=1)


@dataclass(frozen=True)
class Cauchy(jl.Family):
    def log_likelihood(self, eta, y):
        return -jnp.log1p((y - eta) ** 2)


def promising(family, rate):
    return dataclass(frozen=True)(type("Promising", (family,), {"curvature_rate": rate}))()


def huber_refit(X, y, weights, X_new):
    rows = np.column_stack([X, np.ones(len(X))])

    def gradient(coef):
        return np.append(coef[:-1], 0) - rows.T @ np.clip(y - rows @ coef, -1, 1)

    coef = np.linalg.lstsq(rows, y)[0]
    for _ in range(300):
        coef -= np.linalg.solve(rows.T @ rows + np.diag([1, 1, 0]), gradient(coef))
    coef = optimize.root(gradient, coef, tol=1e-14).x
    return X_new @ coef[:-1] + coef[-1]


def test_without_a_rate_the_shared_steps_still_solve_to_tol_but_prove_nothing():
    with stages.watching() as finished:
        held = jl.loo(jl.GLM(Huber()), X, Y)
    assert not held.status.any() and np.isinf(held.error_bound).all()
    assert_allclose(held.predictions, reference.refits(huber_refit, X, Y), atol=1e-6 * Y.std())
    assert stages.share(finished, "SharedSteps") > 0.8
    with pytest.raises(TypeError, match="family defines deviance"):
        _ = held.deviance


def test_log_proba_makes_a_classifier():
    names = np.array(["no", "yes"])[1 * LABELS]
    with stages.watching() as finished:
        held = jl.loo(jl.GLM(Probit()), X, names)
    assert_allclose(held.log_proba, reference.refits(reference.probit(1.0), X, LABELS), atol=1e-6)
    assert set(held.predictions) == {"no", "yes"} and stages.share(finished, "SharedSteps") > 0.9
    with pytest.raises(ValueError, match="two classes, and y has 3"):
        jl.fit(jl.GLM(Probit()), X, np.arange(30) % 3)


def test_a_classifiers_bound_is_on_its_log_probabilities():
    held = jl.loo(jl.GLM(Logit(), l2=4.0), X, LABELS, tol=1e-3)
    errors = np.abs(held.log_proba - reference.refits(reference.logistic(2), X, 1 * LABELS))
    assert 0.1 < np.max(errors.max(axis=1) / held.error_bound) <= 1


@pytest.mark.parametrize("indicated", [True, False])
def test_separated_rows_are_flagged_where_the_residuals_round_to_0(indicated):
    level = LABELS & (np.arange(30) < 12)
    with pytest.warns(jl.FitWarning, match="SEPARATED in 30 of 30"):
        jl.loo(jl.GLM(Logit(), l2=0.0), np.column_stack([X[:, 0], level == indicated]), LABELS)


@pytest.mark.parametrize(
    ("family", "y"),
    [
        (promising(user_models.Counts, 0.9), np.round(np.abs(Y))),
        (promising(jl.families.Poisson, 0.0), np.round(np.abs(Y))),
        (promising(Huber, 1.0), Y),
        (Cauchy(), Y),
    ],
    ids=["too slow", "of a built-in", "a jump", "not concave"],
)
def test_a_promise_that_the_rows_refute_is_invalid_input(family, y):
    first = r"^INVALID_INPUT in 30 of 30 rows \([^)]*\): \w+.log_likelihood is not concave"
    with pytest.warns(jl.FitWarning, match=first + ".*curvature_rate" * (family != Cauchy())):
        held = jl.loo(jl.GLM(family), X, y)
    assert np.isnan(held.log_score).all() and np.isinf(held.error_bound).all()
    with pytest.warns(jl.FitWarning, match="INVALID_INPUT"):
        assert np.isnan(jl.fit(jl.GLM(family), X, y).linear.coef).all()


def test_an_optimizer_is_held_to_the_same_promises():
    with pytest.warns(jl.FitWarning, match="INVALID_INPUT"):
        jl.fit(jl.GLM(Cauchy()), X, Y, optimizer=jl.optim.newton())


def test_rounding_in_the_tails_refutes_no_true_rate():
    @dataclass(frozen=True)
    class LogCosh(Huber):
        curvature_rate = 2.0

        def log_likelihood(self, eta, y):
            return -jnp.logaddexp(y - eta, eta - y)

    for seed in range(8):
        rows, y = glm.sample("Gaussian", 30, 2, seed)
        assert jl.fit(jl.GLM(LogCosh(), l2=0.01), rows, 100 * y).converged


def test_a_family_that_is_undefined_at_0_survives_padding_and_has_no_mean():
    @dataclass(frozen=True)
    class LogNormal(jl.Family):
        curvature_rate = 0.0

        def log_likelihood(self, eta, y):
            return -((jnp.log(y) - eta) ** 2) / 2

    groups = np.minimum(np.arange(30) // 2, 13)
    with stages.watching() as finished:
        held = jl.loo(jl.GLM(LogNormal()), X, np.exp(Y), groups=groups)
    exact = glm.held_out_eta(glm.gaussian(), X, Y, groups=groups)
    assert_allclose(held.log_score, -((Y - exact) ** 2) / 2, rtol=1e-9)
    assert stages.share(finished, "SharedSteps") == 1
    with pytest.raises(TypeError, match="a family's mean"):
        _ = held.predictions


def test_a_family_must_treat_each_row_by_itself():
    @dataclass(frozen=True)
    class Summed(jl.Family):
        def log_likelihood(self, eta, y):
            return -jnp.sum((y - eta) ** 2)

    with pytest.raises(ValueError, match="must treat each row by itself"):
        jl.fit(jl.GLM(Summed()), X, Y)
    with pytest.raises(TypeError, match="belongs in y, weights or offset"):
        jl.fit(jl.GLM(Huber(np.ones(30))), X, Y)
    with pytest.raises(ValueError, match="curvature_rate is -1"):
        jl.fit(jl.GLM(promising(Huber, -1)), X, Y)
