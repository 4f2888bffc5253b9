"""A user's `Model` of a numeric `y`: `predict`, `convex` and `init`."""

import pickle
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from tests import reference_glm as glm
from tests import stages, transforms

X, Y = glm.sample("Gaussian", 24, 2)
KEY = jax.random.key(0)


@dataclass(frozen=True)
class Ridge(jl.Model):
    """Without an intercept, for one response or several."""

    l2: float = 1.0

    convex = True

    def init(self, data):
        return jnp.zeros((data.X.shape[1], *data.y.shape[1:]))

    def log_likelihood(self, params, data):
        return -jnp.sum(((data.y - data.X @ params) ** 2).reshape(len(data.y), -1), axis=1) / 2

    def log_prior(self, params, data):
        return -self.l2 * jnp.sum(params**2) / 2

    def predict(self, params, X):
        return X @ params


def exact(y, l2=1.0, X=X, **options):
    return glm.held_out_eta(glm.gaussian(), X, y, l2=l2, intercept=False, **options)


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_convex_folds_leave_the_full_fit_however_short_their_way(unit):
    with stages.watching() as finished:
        held = jl.loo(Ridge(), X, unit * Y)
    assert_allclose(held.predictions, exact(unit * Y), rtol=1e-7)
    assert stages.share(finished, "ChordSteps") == 1 and np.isinf(held.error_bound).all()


def test_a_warm_start_does_not_leak_what_only_the_held_out_row_determines():
    rows = np.column_stack([X[:, 0], X[:, 0] + np.eye(24)[7]])
    with stages.watching() as finished, pytest.warns(jl.FitWarning, match=r"1 of 24 rows \(7\)"):
        first, second = (
            jl.loo(Ridge(l2=0.0), rows, Y + shift * np.eye(24)[7]) for shift in (0, 50)
        )
    assert finished["Refits"] == [7, 7] and first.status[7] != 0
    assert_allclose(first.predictions[7], second.predictions[7])


def test_convex_means_the_same_as_a_field():
    @dataclass(frozen=True)
    class Declared(Ridge):
        convex: bool = True

    with stages.watching() as finished:
        assert_allclose(jl.loo(Declared(), X, Y).predictions, exact(Y), rtol=1e-7)
    assert stages.share(finished, "ChordSteps") == 1
    assert "a refit for each fold" in repr(jl.loo(Declared(convex=False), X, Y))
    with pytest.raises(TypeError, match="must be True or False"):
        jl.loo(Declared(convex=0.5), X, Y)


def test_y_may_have_further_axes():
    both = np.column_stack([Y, Y[::-1]])
    held, expected = jl.loo(Ridge(), X, both), np.column_stack([exact(y) for y in both.T])
    assert_allclose(held.predictions, expected, atol=1e-7)
    assert_allclose(held.squared_error, np.mean((both - expected) ** 2))
    assert_allclose(held.r2, 1 - np.mean((both - expected) ** 2) / Y.var())
    assert jl.fit(Ridge(), X, both).predict(X[:3]).shape == (3, 2)


def test_predictions_are_made_at_once_and_are_stored_without_the_class_or_the_rows():
    class Local(Ridge):  # which pickle cannot find
        pass

    results = jl.loo(Local(), X, Y), jl.compare({"one": Local()}, X, Y)
    stored = pickle.dumps(results)
    held, table = pickle.loads(stored)
    assert X.tobytes() not in stored and held.params is None
    assert_allclose(held.predictions, exact(Y), rtol=1e-7)
    assert_allclose(table.squared_error, [np.mean((Y - exact(Y)) ** 2)])


def test_a_model_with_predict_needs_a_numeric_y():
    with pytest.raises(ValueError, match="method named predict needs a number"):
        jl.loo(Ridge(), X)
    with pytest.raises(TypeError, match=r"'\?' at row 5"):
        jl.loo(Ridge(), X, [*map(str, Y[:5]), "?", *map(str, Y[6:])])


def test_a_glms_own_predict_is_used():
    class Median(jl.GLM):
        def predict(self, params, X):
            return jnp.exp(params.scores(X))

    expected = glm.held_out_eta(glm.gaussian(), X, Y / 9)
    assert_allclose(jl.loo(Median(), X, Y / 9).predictions, np.exp(expected))
    assert_allclose(jl.fit(Median(), X[1:], Y[1:] / 9).predict(X[:1]), np.exp(expected[:1]))


def test_every_result_has_the_metrics_of_predictions():
    losses = np.array([(Y - exact(Y, l2)) ** 2 for l2 in (1.0, 9.0)])
    with pytest.warns(jl.FitWarning, match="edge of the grid"):
        swept = jl.sweep(Ridge(), X, Y, grid={"l2": [1.0, 9.0]})
    assert_allclose(swept.squared_error, losses.mean(axis=1))
    assert_allclose(swept.standard_error.squared_error, losses.std(axis=1, ddof=1) / 24**0.5)
    both = jl.compare({"own": Ridge(), "glm": jl.GLM(l2=9.0, intercept=False)}, X, Y)
    assert_allclose(both.difference("own", "glm").squared_error, np.subtract(*losses).mean())
    curve = jl.learning_curve(KEY, Ridge(), X, Y, sizes=[12], repeats=2)
    assert_allclose(curve.squared_error, 2 * curve.log_loss)


def test_predictions_outlast_vmap_and_a_change_to_the_users_array():
    stacked = transforms.jit(jax.vmap(lambda l2: jl.loo(Ridge(l2), X, Y)))(np.array([1.0, 9.0]))
    assert_allclose(stacked.predictions, [exact(Y, l2) for l2 in (1.0, 9.0)], atol=1e-7)
    held = jl.loo(Ridge(), rows := X.copy(), Y)
    rows[:] = 0
    assert_allclose(held.predictions, exact(Y), atol=1e-7)


def test_predictions_in_another_shape_than_y_are_refused():
    @dataclass(frozen=True)
    class Wide(Ridge):
        def predict(self, params, X):
            return X

    with pytest.raises(ValueError, match="in the shape of y"):
        jl.loo(Wide(), X, Y)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (jl.GLM(jl.families.Gamma()), np.abs(Y)),
        (jl.SelectFeatures(jl.Logistic(), k=1), Y > 5),
        (jl.OneVsRest(jl.Logistic()), np.arange(24) % 3),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_fit_starts_from_init(model, y):
    params = jl.fit(model, X, y).params
    assert jl.fit(model, X, y, init=params, max_steps=0).converged
    with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
        jl.fit(model, X, y, init=jax.tree.map(np.zeros_like, params), max_steps=0)


@pytest.mark.parametrize("model", [jl.LDA(), jl.QDA(), jl.GaussianNB()], ids=repr)
def test_a_closed_form_takes_its_own_params_as_init(model):
    fitted = jl.fit(model, X, Y > 5)
    assert_allclose(jl.fit(model, X, Y > 5, init=fitted.params).proba(X), fitted.proba(X))


def test_an_optimizer_starts_from_init_and_a_wrong_one_is_refused():
    start = np.array([3.0, -1.0])
    with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
        fitted = jl.fit(Ridge(), X, Y, init=start.tolist(), optimizer=optax.sgd(0.01), max_steps=1)
    assert_allclose(fitted.params, start + 0.01 * (X.T @ (Y - X @ start) - start))
    tuned = jl.Tuned(Ridge(), {"l2": [1]})
    for model, init, message in (
        (Ridge(), np.zeros(3), r"shapes \(2,\)"),
        (jl.GLM(), fitted, "earlier fit's `params`"),
        (Ridge(), [0, np.nan], "init holds NaN"),
        (tuned, tuned.init(jl.Data(X=X, y=Y)), "takes no init"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            jl.fit(model, X, Y, init=init)
