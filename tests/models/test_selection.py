from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import jaxlin as jl
from jaxlin._run import program
from tests import reference
from tests import reference_generative as exact
from tests import reference_study as study

X, Y = reference.sample(20, 30, 3)
MODEL = jl.SelectFeatures(jl.LDA(shrinkage=0.5), k=4)


def test_on_pure_noise_selecting_inside_the_folds_stays_at_chance():
    model, y = jl.LDA(shrinkage=0.9), np.arange(50) % 2
    inside, before = [], []
    for seed in range(8):
        noise = np.random.default_rng(seed).normal(size=(50, 5000))
        inside.append(jl.loo(jl.SelectFeatures(model, k=100), noise, y).error)
        before.append(jl.loo(model, SelectKBest(k=100).fit_transform(noise, y), y).error)
    assert 0.4 < np.mean(inside) < 0.65 and max(before) <= 0.02


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_loo_equals_scikit_learns_pipeline(form):
    counts = np.maximum(X, 0)
    pipeline = make_pipeline(SelectKBest(k=4), MultinomialNB())
    expected = cross_val_predict(pipeline, counts, Y, cv=LeaveOneOut(), method="predict_log_proba")
    held = jl.loo(jl.SelectFeatures(jl.MultinomialNB(), k=4), form(counts), Y)
    assert_allclose(held.log_proba, expected)


@pytest.mark.on_cpu
def test_many_folds_are_refitted_side_by_side(monkeypatch):
    counts, y = np.random.default_rng(0).gamma(2, size=(70, 8)), np.arange(70) % 2
    pipeline = make_pipeline(SelectKBest(k=4), MultinomialNB())
    expected = cross_val_predict(pipeline, counts, y, cv=LeaveOneOut(), method="predict_log_proba")
    monkeypatch.setattr(program, "on_threads", on_threads := Mock(wraps=program.on_threads))
    with jl.compilation("always"):
        held = jl.loo(jl.SelectFeatures(jl.MultinomialNB(), k=4), counts, y)
    assert_allclose(held.log_proba, expected)
    on_threads.assert_called_once()


def awkward(kind):
    rows = X.copy()
    if kind == "ties":
        rows = (rows > 0.8) * 0.1 + 0.3
    if kind == "constant":
        rows[:, 3:] = np.arange(27) / 7
        rows[5, 9] = 4
    if kind == "far":
        rows[::5] += 1e9
    return rows


@pytest.mark.parametrize("kind", ["ties", "constant", "far"])
def test_each_fold_selects_as_if_its_rows_were_deleted(kind):
    rows, groups = awkward(kind), np.arange(20) % 5
    weights = np.where(groups == 0, 5.0, 1)  # heavy rows are the ones that columns are centred on
    held = jl.loo(MODEL, rows, Y, groups=groups, weights=weights, keep_params=True)
    for row, selected in enumerate(held.params.selected):
        kept = groups != groups[row]
        if kind != "far" or groups[row] == 0:
            assert_array_equal(
                np.flatnonzero(selected), study.top(rows[kept], Y[kept], weights[kept], 4)
            )


def test_units_and_offsets_do_not_change_the_selection():
    moved = X * np.logspace(-150, 150, 30) + np.logspace(-144, 156, 30)
    with pytest.warns(jl.FitWarning):  # LDA cannot take such units, but the ranking can
        selected = jl.fit(jl.SelectFeatures(jl.LDA(), k=25), moved, Y).params.selected
    assert_array_equal(selected, SelectKBest(k=25).fit(X, Y).get_support())


@pytest.mark.parametrize(
    ("model", "densities", "form"),
    [(jl.LDA(), exact.lda(), "linear"), (jl.QDA(), exact.qda(), "quadratic")],
)
def test_the_boundary_is_over_all_columns(model, densities, form):
    scores = getattr(jl.fit(jl.SelectFeatures(model, k=2), X, Y), form).scores(X)
    expected = study.selected(exact.classifier(3, densities), 2)(X, Y, np.ones(20), X)
    assert_allclose(np.diff(scores), np.diff(expected).astype(float))


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (jl.SelectFeatures(jl.LDA(), k=31), Y, "k is 31.*has 30 feature"),
        (jl.SelectFeatures(jl.LDA(), k=0.5), Y, "k is 0.5"),
        (jl.SelectFeatures(jl.Gaussian(), k=2), None, "ranks columns by y"),
        (jl.SelectFeatures(jl.MultinomialNB(), k=2), Y, "X holds -"),
        (jl.SelectFeatures(jl.CategoricalNB(), k=2), Y, "n_categories"),
    ],
)
def test_what_cannot_be_selected_is_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        jl.loo(model, X, y)
