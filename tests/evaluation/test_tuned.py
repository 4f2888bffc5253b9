import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from tests import reference, transforms, user_models
from tests import reference_generative as exact
from tests import reference_study as study

X, Y = reference.sample(16, 4, seed=2)
WEIGHTS = np.append(np.random.default_rng(0).uniform(0.5, 2, 15), 0)
GROUPS = np.arange(16) % 6
SHRINKAGES = np.array([0.05, 0.4, 0.7, 1])
MODEL = jl.Tuned(jl.LDA(), grid={"shrinkage": SHRINKAGES})


def lda(shrinkage):
    return exact.classifier(2, exact.lda(shrinkage))


LDAS = list(map(lda, SHRINKAGES))


def test_loo_of_tuned_logistic_is_the_explicit_nested_loop():
    wide, y = reference.sample(12, 20, seed=4)
    l2 = np.array([0.1, 3, 10, 100])
    held = jl.loo(jl.Tuned(jl.Logistic(), grid={"l2": l2}), wide, y, keep_params=True)
    expected, chosen = study.nested([reference.logistic(2, each) for each in l2], wide, y)
    assert len(set(chosen)) > 1 and not held.status.any()
    assert_array_equal(held.params.chosen["l2"], l2[chosen])
    assert np.all(np.abs(held.log_proba - expected).max(axis=1) <= held.error_bound + 1e-11)
    assert held.error_bound.max() <= 1e-6
    own = np.sum(held.params.inner.coef * wide, axis=1) + held.params.inner.intercept
    assert_allclose(own, expected[:, 1] - expected[:, 0], atol=1e-6)


@pytest.mark.parametrize("metric", ["log_loss", "error"])
def test_weights_and_groups_reach_the_inner_loop(metric):
    model = jl.Tuned(jl.LDA(), {"shrinkage": SHRINKAGES}, metric)
    held = jl.loo(model, X, Y, weights=WEIGHTS, groups=GROUPS)
    expected, chosen = study.nested(LDAS, X, Y, WEIGHTS, GROUPS, metric)
    assert len(set(chosen)) > 1
    assert_allclose(held.log_proba, expected, atol=1e-9)


@pytest.mark.slow
def test_a_rows_own_label_never_affects_its_prediction_or_its_choice():
    before = jl.loo(MODEL, X, Y).log_proba
    for row in range(16):
        after = jl.loo(MODEL, X, np.where(np.arange(16) == row, 1 - Y, Y)).log_proba
        assert_allclose(after[row], before[row], atol=1e-9)


def test_tuning_and_selection_compose_and_show_each_folds_choices():
    grid = {"k": [1, 2, 4], "model.shrinkage": [0.1, 0.9]}
    model = jl.Tuned(jl.SelectFeatures(jl.LDA(), k=1), grid)
    held = jl.loo(model, X, Y, keep_params=True)
    points = [(k, s) for k in grid["k"] for s in grid["model.shrinkage"]]
    expected, chosen = study.nested([study.selected(lda(s), k) for k, s in points], X, Y)
    assert_allclose(held.log_proba, expected, atol=1e-9)
    ks, shrinkages = np.array(points)[chosen].T
    assert len(set(ks)) > 1
    assert_array_equal(held.params.chosen["k"], ks)
    assert_array_equal(held.params.chosen["model.shrinkage"], shrinkages)
    for row, selected in enumerate(held.params.inner.selected):
        others = np.delete(X, row, 0), np.delete(Y, row), np.ones(15)
        assert_array_equal(np.flatnonzero(selected), study.top(*others, int(ks[row])))
    assert held.params.inner.inner is None
    each_its_own = jax.vmap(lambda params, x: model.log_proba(params, x[None])[0])
    own = transforms.jit(each_its_own)(held.params, X)
    assert_allclose(own, expected, atol=1e-9)


def test_tuning_composes_within_a_basis_and_a_selection():
    model = jl.WithBasis(jl.SelectFeatures(MODEL, k=2), jl.basis.Function(jax.numpy.tanh))

    def tuned(X, y, weights, X_new):
        losses = [study.loss("log_loss", reference.refits(one, X, y), y) for one in LDAS]
        return LDAS[np.argmin(losses)](X, y, weights, X_new)

    expected = reference.refits(study.selected(tuned, 2), np.tanh(X), Y)
    assert_allclose(jl.loo(model, X, Y).log_proba, expected.astype(float), atol=1e-9)


def test_a_fit_takes_the_best_setting_and_survives_pickling():
    losses = [study.loss("log_loss", reference.refits(one, X, Y), Y) for one in LDAS]
    fitted = pickle.loads(pickle.dumps(jl.fit(MODEL, X, Y)))
    assert fitted.params.chosen == {"shrinkage": SHRINKAGES[np.argmin(losses)]}
    expected = LDAS[np.argmin(losses)](X, Y, np.ones(16), X).astype(float)
    assert_allclose(fitted.log_proba(X), expected)
    assert_allclose(fitted.linear.scores(X), expected[:, 1] - expected[:, 0])
    assert f"chosen shrinkage = {SHRINKAGES[np.argmin(losses)]:g}" in repr(fitted)
    assert pickle.loads(pickle.dumps(MODEL)) == MODEL and hash(MODEL) == hash(MODEL)
    with pytest.warns(jl.FitWarning, match="edge of the grid"):
        jl.fit(jl.Tuned(jl.LDA(), {"shrinkage": SHRINKAGES / 100}), X, Y)


def test_failed_settings_are_passed_over_with_a_warning_and_all_failing_gives_nan():
    collinear = np.column_stack([X[:, :3], X[:, 0]])
    with pytest.warns(jl.FitWarning, match="passed over.*shrinkage = 0"):
        held = jl.loo(jl.Tuned(jl.LDA(), {"shrinkage": [0, 0.4, 0, 0]}), collinear, Y)
    assert not held.status.any()
    assert_allclose(held.log_proba, reference.refits(lda(0.4), collinear, Y).astype(float))
    with pytest.warns(jl.FitWarning):
        held = jl.loo(jl.Tuned(jl.LDA(), {"shrinkage": np.zeros(4)}), collinear, Y)
    assert np.all(held.status == jl.Status.SINGULAR) and np.isnan(held.error)


def test_nested_loo_can_be_jitted_and_differentiated():
    def loss(X):
        return jl.loo(MODEL, X, Y).log_loss

    value, gradient = transforms.jit(jax.value_and_grad(loss))(X)
    assert_allclose(value, study.loss("log_loss", study.nested(LDAS, X, Y)[0], Y))
    direction = np.random.default_rng(0).normal(size=X.shape)
    assert_allclose(np.vdot(gradient, direction), reference.slope(loss, X, direction, 1e-6), 1e-6)


def test_a_users_own_model_can_be_tuned():
    held = jl.loo(jl.Tuned(user_models.Probit(), {"l2": [1, 10]}), X, Y, groups=GROUPS)
    expected, _ = study.nested([reference.probit(1), reference.probit(10)], X, Y, groups=GROUPS)
    assert_allclose(held.log_proba, expected, atol=1e-6)


def test_two_groups_are_too_few_to_nest():
    with pytest.raises(ValueError, match="at least 3"):
        jl.loo(MODEL, X, Y, groups=np.arange(16) // 8)
