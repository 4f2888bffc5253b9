import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from tests import reference
from tests import reference_generative as exact
from tests import reference_study as study

KEY = jax.random.key(0)
X, _ = reference.sample(24, 2)
ROWS = np.arange(24)
EQUAL, UNEQUAL = ROWS % 12, np.repeat(np.arange(12), [1, 2, 3] * 4)
Y = EQUAL % 2


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (Y, {}),
        (Y, {"blocks": EQUAL, "within": EQUAL // 6}),
        (UNEQUAL % 2, {"blocks": UNEQUAL}),
    ],
)
def test_the_orders_reproduce_the_null_of_permutation_test(y, options):
    test = jl.permutation_test(KEY, jl.LDA(), X, y, n_permutations=4, metric="log_loss", **options)
    predict, shuffles = exact.classifier(2, exact.lda()), y[jl.permutations(KEY, y, 4, **options)]
    losses = [study.loss("log_loss", reference.refits(predict, X, each), each) for each in shuffles]
    assert_allclose(test.null, np.array(losses, float))


def test_equal_blocks_move_whole_and_in_order_within_their_strata():
    orders = jl.permutations(KEY, Y, 20, blocks=EQUAL, within=EQUAL // 6)
    assert np.all(np.sort(orders) == ROWS)
    assert_array_equal(orders[:, 12:], orders[:, :12] + 12)
    assert np.all(EQUAL[orders] // 6 == EQUAL // 6)


def test_unequal_blocks_each_take_the_rows_of_one_other():
    sources = UNEQUAL[jl.permutations(KEY, UNEQUAL % 2, 20, blocks=UNEQUAL)]
    of_block = sources[:, np.searchsorted(UNEQUAL, np.arange(12))]
    assert_array_equal(sources, of_block[:, UNEQUAL])
    assert np.all(np.sort(of_block) == np.arange(12))


def test_text_and_tables_of_outcomes_get_the_same_orders():
    expected, text = jl.permutations(KEY, Y, 5), np.array(["no", "yes"])[Y]
    for y in (text, pd.Series(text), X, pd.DataFrame({"a": text, "b": X[:, 0]})):
        assert_array_equal(jl.permutations(KEY, y, 3), expected[:3])


def test_bad_input_is_refused_and_few_arrangements_warn():
    for y, options, message in (
        (np.ones(24), {}, "same in every row"),
        (np.where(ROWS[:, None] == 2, np.nan, X), {}, "row 2"),
        (X, {"blocks": EQUAL}, "blocks differ in y"),
        (None, {}, "y must have"),
    ):
        with pytest.raises(ValueError, match=message):
            jl.permutations(KEY, y, 5, **options)
    with pytest.warns(jl.FitWarning, match="only 6 arrangements"):
        jl.permutations(KEY, [0, 0, 1, 1], 5)
