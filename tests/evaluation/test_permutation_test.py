import signal

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxlin as jl
from jaxlin.evaluation._common._arguments import generator
from jaxlin.evaluation._evidence._shuffler import read_shuffler
from tests import reference
from tests import reference_generative as exact
from tests import reference_study as study

KEY = jax.random.key(0)
X, Y = reference.sample(48, 3)
BLOCKS, RUNS = np.arange(48) // 4, np.arange(48) // 16
BY_BLOCK = BLOCKS % 2


def p_values(rows, y, **options):
    """Over 200 data sets in which the labels say nothing."""
    rng, found = np.random.default_rng(0), []
    for key in jax.random.split(KEY, 200):
        labels = y[read_shuffler(jl.Data(X=X, y=y), options.get("blocks", BLOCKS), RUNS).draw(rng)]
        test = jl.permutation_test(key, jl.LDA(), rows(rng), labels, n_permutations=19, **options)
        found.append(test.p_value)
    return np.array(found)


def is_valid(p):
    return all(
        stats.binomtest(int(np.sum(p <= level)), len(p), level, "greater").pvalue > 0.005
        for level in (0.05, 0.1, 0.25, 0.5)
    )


def correlated(rng):
    return rng.normal(size=(12, 3))[BLOCKS] + 0.3 * rng.normal(size=(48, 3))


@pytest.mark.parametrize("metric", ["error", "log_loss"])
@pytest.mark.slow
@pytest.mark.once
def test_p_values_are_valid_under_the_null(metric):
    p = p_values(lambda rng: rng.normal(size=(48, 3)), BY_BLOCK, metric=metric)
    assert is_valid(p) and np.mean(p <= 0.25) > 0.15


@pytest.mark.slow
@pytest.mark.once
def test_correlated_rows_need_blocks_for_a_valid_p_value():
    assert np.mean(p_values(correlated, BY_BLOCK, groups=RUNS, within=RUNS) <= 0.05) > 0.12
    assert is_valid(p_values(correlated, BY_BLOCK, groups=RUNS, within=RUNS, blocks=BLOCKS))


def test_the_null_holds_explicit_refits_on_the_shuffled_labels():
    found = jl.permutation_test(KEY, jl.LDA(), X, Y, n_permutations=40, metric="log_loss")
    shuffler, rng = read_shuffler(jl.Data(X=X, y=Y), None, None), generator(KEY)
    labels = [Y] + [Y[shuffler.draw(rng)] for _ in range(40)]
    predict = exact.classifier(2, exact.lda())
    losses = np.array([study.loss("log_loss", reference.refits(predict, X, y), y) for y in labels])
    assert_allclose([found.statistic, *found.null], losses)
    assert found.p_value == np.mean(losses <= losses[0]) and f"p = {found.p_value:.4g}" in repr(
        found
    )
    fewer = jl.permutation_test(KEY, jl.LDA(), X, Y, n_permutations=5, metric="log_loss")
    assert_allclose(fewer.null, found.null[:5], rtol=1e-12)


def test_shuffles_keep_blocks_strata_and_rows_of_weight_zero_and_are_uniform():
    weights = np.where(np.arange(48) == 5, 0.0, 1)
    y = np.where(weights == 0, 7, BY_BLOCK)
    shuffler, rng = read_shuffler(jl.Data(X=X, y=y, weights=weights), BLOCKS, RUNS), generator(KEY)
    draws = y[np.array([shuffler.draw(rng) for _ in range(1200)])]
    assert np.all(draws[:, 5] == 7)
    assert_array_equal(draws[:, ::4].repeat(4, axis=1)[:, weights > 0], draws[:, weights > 0])
    assert np.all(draws[:, ::4].reshape(-1, 3, 4).sum(axis=2) == 2)
    counts = np.unique(draws[:, :16:4], axis=0, return_counts=True)[1]
    assert len(counts) == 6 and stats.chisquare(counts).pvalue > 0.01


def test_a_tie_is_no_evidence_whatever_the_solvers_last_digits():
    y = np.arange(6) % 2
    found = jl.permutation_test(
        KEY, jl.Logistic(), np.eye(6), y, n_permutations=30, metric="log_loss"
    )
    assert found.p_value == 1


def test_a_failed_permutation_counts_against_the_true_labels():
    x, y = np.arange(8) // 4, np.array([0, 0, 1, 1, 0, 0, 1, 1])
    with pytest.warns(jl.FitWarning, match="(?s)SINGULAR in .* permutations.*counts as"):
        found = jl.permutation_test(KEY, jl.LDA(), x, y, n_permutations=200)
    assert_array_equal(np.isnan(found.null), found.null_status != 0)
    assert found.status == 0 and np.isnan(found.null).any()
    assert found.p_value == (1 + np.sum(~(found.null > found.statistic))) / 201
    with pytest.warns(jl.FitWarning, match="p-value are NaN"):
        assert np.isnan(jl.permutation_test(KEY, jl.LDA(), x, x, n_permutations=9).p_value)


def test_labels_that_can_hardly_move_are_warned_of():
    with pytest.warns(jl.FitWarning, match="only 2 arrangements"):
        jl.permutation_test(KEY, jl.LDA(), X, BY_BLOCK, blocks=BY_BLOCK, n_permutations=9)
    with pytest.warns(jl.FitWarning, match="Only 16 of 48 labels can move"):
        within = np.where(RUNS == 0, 0, BLOCKS)
        jl.permutation_test(KEY, jl.LDA(), X, BY_BLOCK, within=within, n_permutations=9)


def test_a_long_test_shows_progress_and_stops_at_an_interrupt(capsys):
    jl.permutation_test(KEY, jl.LDA(), X, Y, n_permutations=1)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 1)
    try:
        with pytest.raises(KeyboardInterrupt):
            jl.permutation_test(KEY, jl.LDA(), X, Y, n_permutations=10**7, progress=True)
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)
    assert "permutation" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": RUNS}, "say how the labels may move"),
        ({"blocks": RUNS}, "differ in y"),
        ({"blocks": BY_BLOCK, "within": RUNS}, "differ in within"),
        ({"within": BLOCKS}, "No shuffle can change"),
        ({"blocks": BLOCKS[1:]}, "blocks has 47 rows"),
        ({"n_permutations": 0}, "n_permutations must be"),
    ],
)
def test_a_shuffle_that_is_unclear_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jl.permutation_test(KEY, jl.LDA(), X, BY_BLOCK, **options)
