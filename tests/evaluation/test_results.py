import dataclasses
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import jaxlin as jl
from jaxlin._engine.progress import progress_bar
from tests import reference, transforms
from tests.user_models import Normal


def test_metrics_equal_scikit_learns():
    X, y = reference.sample(30, 5, 3)
    weights = np.linspace(0, 3, 30)
    held = jl.loo(jl.Logistic(), X, y, weights=weights)
    proba, said, by = np.asarray(held.proba), held.predictions, {"sample_weight": weights}
    assert_array_equal(said, proba.argmax(axis=1))
    assert_allclose(held.error, 1 - metrics.accuracy_score(y, said, **by))
    assert_allclose(held.balanced_error, 1 - metrics.balanced_accuracy_score(y, said, **by))
    assert_allclose(held.log_loss, metrics.log_loss(y, proba, **by))
    assert_allclose(held.brier, metrics.brier_score_loss(y, proba, **by))
    assert_allclose(held.confusion, metrics.confusion_matrix(y, said, **by))
    assert f"error {held.error:.4g}" in repr(held) and "status OK" in repr(held)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (jl.Logistic(), {}, "steps around one shared Hessian"),
        (jl.Logistic(), {"method": "refit"}, "a refit for each fold"),
        (jl.OneVsRest(jl.LDA()), {}, "taking each fold out of a closed form"),
        (jl.Tuned(jl.LDA(), {"shrinkage": [0.1]}), {}, "a choice of settings within each fold"),
    ],
)
def test_a_printed_result_names_its_route(model, options, words):
    held = jl.loo(model, *reference.sample(18, 3), **options)
    assert repr(held).startswith(f"HeldOut, 18 rows, by {words}\n")


def test_results_by_different_routes_can_be_joined_and_a_traced_one_keeps_its_route():
    X, y = reference.sample(18, 3)
    plain = jl.loo(jl.LDA(), X, y, method="refit")
    traced = transforms.jit(lambda X: jl.loo(jl.LDA(), X, y))(X)
    joined = jax.tree.map(lambda *each: np.concatenate(each), plain, traced)
    assert "36 rows, by a refit for each fold and by taking each fold out" in repr(joined)


def test_each_row_gets_the_params_fitted_without_its_group():
    held = jl.loo(Normal(), [1, 2, 6, 12], groups=["b", "a", "b", "c"], keep_params=True)
    assert_allclose(held.params[:, 0], [7, 19 / 3, 7, 3])


def test_traced_groups_and_jit_of_constants_give_the_concrete_result():
    X, y = reference.sample(18, 3)
    groups = np.array([0, 3, 3, 1, 0, 4] * 3)  # code 2 is not used
    expected = reference.refits(reference.logistic(2), X, y, groups=groups)
    traced = transforms.jit(lambda groups: jl.loo(jl.Logistic(), X, y, groups=groups, n_groups=5))(
        groups
    )
    assert_allclose(traced.log_proba, expected, atol=1e-6)
    assert_allclose(jax.jit(lambda: jl.loo(Normal(), X).log_loss)(), jl.loo(Normal(), X).log_loss)


def test_progress_shows_only_when_asked_for_off_a_terminal(capsys):
    jl.loo(Normal(), [1, 2, 6, 12])
    assert not capsys.readouterr().err
    jl.loo(Normal(), [1, 2, 6, 12], progress=True)
    assert "/4" in capsys.readouterr().err


@given(counts=st.lists(st.integers(1, 8), min_size=2, max_size=4), k=st.integers(2, 6))
def test_kfold_spreads_rows_and_classes_evenly(counts, k):
    y = np.repeat(list("abcd")[: len(counts)], counts)
    k = min(k, len(y))
    folds = jl.kfold(jax.random.key(0), y, k)
    for rows in [folds, *(folds[y == label] for label in set(y))]:
        sizes = np.bincount(rows, minlength=k)
        assert len(sizes) == k and np.ptp(sizes) <= 1


def test_kfold_follows_its_key_and_checks_k():
    y = np.arange(40) % 2
    first, again, other = (jl.kfold(jax.random.key(seed), y, 4) for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any()
    for k in (1, 41, 2.5):
        with pytest.raises(ValueError, match="k must be"):
            jl.kfold(jax.random.key(0), y, k)


def test_stacked_fits_predict_through_vmap_only():
    X, y = reference.sample(18, 3)
    stacked = jax.vmap(lambda l2: jl.fit(jl.Logistic(l2=l2), X, y))(np.array([1.0, 2.0]))
    with pytest.raises(ValueError, match="vmap"):
        stacked.proba(X)
    expected = reference.logistic(2, l2=2)(X, y, np.ones(18), X)
    assert_allclose(jax.vmap(lambda one: one.log_proba(X))(stacked)[1], expected, atol=1e-8)


def test_a_printed_result_says_where_no_bound_was_proven():
    held = jl.loo(jl.Logistic(), [0, 1, 2, 3], [0, 1, 0, 1], method="refit")
    assert "no error bound was proven\n  status OK" in repr(held)
    some = dataclasses.replace(held, error_bound=np.array([np.inf, 0, 1e-7, 0]))
    assert "proven for 1 of the rows; otherwise, largest error bound 1e-07" in repr(some)


def test_a_notebook_without_widgets_shows_a_bar(capsys, monkeypatch):
    shell = SimpleNamespace(config={"IPKernelApp": {}})
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    with progress_bar(2, "fold", None) as bar:
        bar.refresh()
    assert "0/2" in capsys.readouterr().err
