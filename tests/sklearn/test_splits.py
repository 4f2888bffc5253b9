"""What is worked out for all folds at once is what a loop over them gives."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import model_selection as ms

from jaxlin.sklearn._splits import list_splits, read_splits
from jaxlin.sklearn._translation import learned

ROWS = np.zeros(13)


@pytest.fixture(
    params=[
        ms.LeaveOneOut(),
        ms.LeavePOut(2),
        ms.KFold(4),
        ms.ShuffleSplit(9, test_size=3, random_state=0),
    ],
    ids=lambda cv: type(cv).__name__,
)
def folds(request):
    cv = request.param
    return read_splits(list_splits(cv, ROWS, None, None), len(ROWS)), list(cv.split(ROWS))


def test_each_fold_is_one_whole_group_of_one_round(folds):
    splits, listed = folds
    rounds = splits.rounds(np.arange(len(splits)))
    assert sorted(np.concatenate(rounds)) == list(range(len(listed)))
    for some in rounds:
        entries, groups = splits.as_groups(some)
        groups = np.arange(len(ROWS)) if groups is None else groups
        assert_array_equal(splits.rows[entries], np.concatenate([listed[f][1] for f in some]))
        for _, test in (listed[fold] for fold in some):
            assert_array_equal(np.flatnonzero(groups == groups[test[0]]), np.sort(test))


@pytest.mark.parametrize("seed", range(4))
def test_what_a_step_learns_in_each_fold(folds, seed):
    (splits, listed), random = folds, np.random.default_rng(seed)
    codes = random.integers(4 + 2 * seed, size=len(ROWS))
    column = np.where(random.random(len(ROWS)) < 0.2, np.nan, codes)

    def differs(learn):
        return np.array([learn(codes[train]) != learn(codes) for train, _ in listed])

    assert_array_equal(
        learned.medians(column, splits), [np.nanmedian(column[train]) for train, _ in listed]
    )
    assert_array_equal(learned.lose_a_level(codes[:, None], splits), differs(set))
    assert_array_equal(learned.lose_an_extreme(1.0 * codes[:, None], splits), differs(np.ptp))
    assert (
        learned.may_change_mode(codes, splits.held) >= differs(lambda c: np.bincount(c).argmax())
    ).all()
