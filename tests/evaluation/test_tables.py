"""How results print, and how they become data frames and tables in a notebook."""

import jax
import pytest

import jaxlin as jl
from tests import reference

X, Y = reference.sample(24, 3, 2)

pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid:jaxlin.FitWarning")


def test_every_printed_standard_error_points_to_report():
    swept = jl.sweep(jl.LDA(), X, Y, grid={"shrinkage": [0.1, 0.5]})
    both = jl.compare({"a": jl.LDA(), "b": jl.LDA(shrinkage=0.5)}, X, Y)
    curve = jl.learning_curve(jax.random.key(0), jl.LDA(), X, Y, sizes=[12], repeats=2)
    parts = swept.standard_error, both["a"], both.difference("a", "b")
    for result in (swept, both, *parts, curve, jl.pair_auc(jl.LDA(), X, Y)):
        assert repr(result).endswith("For intervals, use jl.report.")
