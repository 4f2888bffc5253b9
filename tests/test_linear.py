import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxlin as jl


def test_the_highest_score_wins_and_a_tie_goes_to_the_first():
    assert_array_equal(jl.Linear(coef=[2], intercept=-2).predict([0, 1, 2]), [0, 0, 1])
    linear = jl.Linear(coef=[[-1], [0], [1]], intercept=[0, 1, 0])
    assert_array_equal(linear.scores([3]), [[-3, 1, 3]])
    assert_array_equal(linear.predict([-2, -1, 0, 1, 2]), [0, 0, 1, 1, 2])


def test_stacked_softmax_fits_are_refused():
    with pytest.raises(ValueError, match="vmap"):
        jl.Linear(coef=np.ones((5, 3, 1)), intercept=np.ones((5, 3))).scores([1])
