"""Each fast path does the work itself. One that is broken falls back, and would pass elsewhere."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import jaxlin as jl
from jaxlin._engine import hold_out
from jaxlin._glm import fit, shapes
from jaxlin.models._wrappers._selection._anova import Centred
from jaxlin.models.gaussian._downdates import Pooled, Separate
from jaxlin.models.naive_bayes import _gaussian
from tests import reference, stages

X, Y = reference.sample(60, 5)
WIDE = reference.sample(60, 150)[0]
WORDS = scipy.sparse.csr_array(np.round(np.abs(WIDE) / 3))
THREE, TRIPLES = np.arange(60) % 3, np.arange(60) // 3


@pytest.fixture(autouse=True)
def keep_small_matrices_sparse(monkeypatch):
    monkeypatch.setattr(shapes, "SMALL", 0)


@pytest.fixture
def tasks(monkeypatch):
    """What the rules are asked to do."""
    asked, run = [], hold_out._run_on_host

    def note(task, folds, progress):
        asked.append(task)
        return run(task, folds, progress)

    monkeypatch.setattr(hold_out, "_run_on_host", note)
    return asked


def share_of(stage, *arguments, **options):
    with stages.watching() as finished:
        assert not np.asarray(jl.loo(*arguments, **options).status).any()
    return stages.share(finished, stage)


@pytest.mark.parametrize(
    ("model", "rows", "y", "groups"),
    [
        (jl.Logistic(), X, Y, None),
        (jl.Logistic(standardize=True, balanced=True), X, THREE, None),
        (jl.Logistic(intercept=False), X, Y, TRIPLES),
        (jl.Logistic(), WIDE, THREE, None),
        (jl.Logistic(standardize=True), WIDE, Y, None),
        (jl.Logistic(standardize=True), WORDS[:, :20], Y, None),
    ],
    ids=["plain", "scaled softmax", "groups", "wide softmax", "wide scaled", "sparse"],
)
def test_the_shared_steps_finish_ordinary_folds(model, rows, y, groups):
    assert share_of("SharedSteps", model, rows, y, groups=groups) > 0.95


def test_so_do_those_for_wide_sparse_rows():
    assert share_of("DualSteps", jl.Logistic(), WORDS, Y) == 1


def test_the_secant_correction_saves_steps():
    """Without it, a fold's steps converge only linearly, and many need more than these."""
    assert share_of("SharedSteps", jl.Logistic(), WIDE, Y, max_steps=10) == 1


@pytest.mark.parametrize("model", [jl.MultinomialNB(), jl.BernoulliNB(), jl.PoissonNB()])
def test_sparse_counts_are_subtracted(model):
    assert share_of("Downdates", model, WORDS, Y) == 1


@pytest.mark.parametrize("model", [jl.LDA(shrinkage=0.5), jl.Fisher(shrinkage=0.5)])
def test_so_are_wide_rows_from_a_pooled_covariance(model):
    assert share_of("Downdates", model, WIDE, Y) == 1


@pytest.mark.parametrize(
    ("model", "downdate"),
    [(jl.LDA(), Pooled), (jl.QDA(), Separate), (jl.GaussianNB(), _gaussian._Columns)],
)
def test_a_single_row_takes_the_quick_formula_and_not_that_for_groups(model, downdate, monkeypatch):
    monkeypatch.setattr(downdate, "log_densities", None)
    assert share_of("Downdates", model, X[1:], Y[1:]) == 1


def test_naive_bayes_repairs_a_column_that_cancels_without_a_refit(monkeypatch):
    monkeypatch.setattr("jaxlin.models._shortcut.refit", None)
    outlier = X + 1e9 * (np.arange(X.size) == 0).reshape(X.shape)
    assert share_of("Recomputed", jl.GaussianNB(), outlier, Y) == 1 / 60


def test_sparse_fits_and_the_folds_that_are_left_over_form_no_hessian(monkeypatch):
    def spoilt(newton, factor=fit._with_hessian):
        found = factor(newton)
        return replace(found, status=found.status | int(jl.Status.DIVERGED))

    monkeypatch.setattr(fit, "_with_hessian", spoilt)
    monkeypatch.setattr(shapes, "MAX_RANK", 10)
    weights = np.append(1e6, np.ones(58))
    assert not jl.fit(jl.Logistic(), WORDS[1:], Y[1:]).status
    assert share_of("OwnNewton", jl.Logistic(), WORDS[1:], Y[1:], weights=weights) > 0
    assert share_of("OwnNewton", jl.Logistic(), WORDS[1:], Y[1:], groups=THREE[1:]) == 1


def test_a_selection_ranks_every_folds_columns_from_shared_sums():
    data = jl.Data(X=WIDE + 1e6, y=Y, n_classes=2)
    _, lost = jax.jit(lambda data: Centred.of(data).scores(data, 1 - np.eye(60)))(data)
    assert not lost.any()


def test_a_nested_loop_rotates_wide_rows_without_a_qr_and_fits_each_pair_once(tasks, monkeypatch):
    monkeypatch.delattr(scipy.linalg, "qr")
    with stages.watching() as finished:
        jl.loo(jl.Tuned(jl.Logistic(), {"l2": [10, 100]}), WIDE[:20], Y[:20])
    # A row that is paired with itself is an outer fold.
    assert [(task.data.X.shape, task.width) for task in tasks] == [((20, 20), 2)] * 2
    assert len(finished["SharedSteps"]) == 2 * (20 * 21 // 2)


def test_small_runs_share_one_program_and_do_not_each_return_to_python(tasks):
    jl.permutation_test(jax.random.key(0), jl.LDA(), X, Y, n_permutations=9)
    assert tasks == []
