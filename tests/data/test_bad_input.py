"""Each refusal names the argument and the place."""

import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import jaxlin as jl
from tests import reference, transforms

X, Y = reference.sample(18, 3)
FRAME = pd.DataFrame(X, columns=["age", "dose", "mass"])


def spoiled(values, place, value, dtype=float):
    values = np.array(values, dtype=dtype)
    values[place] = value
    return values


GAP = spoiled(X, (4, 1), np.nan)
TEXT = spoiled(np.array(["a", "b"])[Y], 5, None, object)
REFUSED = [
    ({"X": GAP}, "X holds NaN at row 4, column 1"),
    ({"X": spoiled(X, (2, 0), -np.inf)}, "infinity at row 2, column 0"),
    ({"X": pd.DataFrame(GAP, columns=FRAME.columns)}, "row 4, column 'dose'"),
    ({"X": pd.DataFrame(GAP, columns=FRAME.columns).convert_dtypes()}, "row 4, column 'dose'"),
    ({"X": pl.DataFrame(GAP, schema=list(FRAME)).fill_nan(None)}, "row 4, column 'dose'"),
    ({"X": np.ma.array(X, mask=np.isnan(GAP))}, "row 4, column 1"),
    ({"X": scipy.sparse.csc_array(GAP)}, "NaN at row 4, column 1"),
    ({"X": spoiled(X, (4, 1), None, object).tolist()}, "missing value at row 4, column 1"),
    ({"X": spoiled(X, (4, 1), "1,5", object)}, "'1,5' at row 4, column 1"),
    ({"X": FRAME.assign(site="north")}, "Column 'site'"),
    ({"X": FRAME.assign(day=pd.Timestamp(0))}, "Column 'day'"),
    ({"X": pl.DataFrame(X).lazy()}, "X is a LazyFrame"),
    ({"X": X + 1j}, "complex"),
    ({"X": [[1, 2], [3]]}, "X has rows of different lengths"),
    ({"X": X[None]}, r"shape \(1, 18, 3\)"),
    ({"X": X[:0], "y": Y[:0]}, "X has no rows"),
    ({"X": X[:, :0]}, "X has no columns"),
    ({"y": None}, "y is missing"),
    ({"y": Y[1:]}, "y has 17 rows, but X has 18"),
    ({"y": np.eye(2)[Y]}, "one value per row"),
    ({"y": ["a"] * 18}, "single class, 'a'"),
    ({"weights": Y}, "single class, 1, among the rows of positive weight"),
    ({"y": spoiled(Y, 5, np.nan)}, "y has a missing value.* row 5"),
    ({"y": TEXT}, "y has a missing value.* row 5"),
    ({"y": spoiled(TEXT, 5, np.nan, object).tolist()}, "y has a missing value.* row 5"),
    ({"y": pd.Series(TEXT, dtype="string")}, "y has a missing value.* row 5"),
    ({"y": pd.Categorical(TEXT)}, "y has a missing value.* row 5"),
    ({"y": pl.Series(TEXT.tolist())}, "y has a missing value.* row 5"),
    ({"y": spoiled(TEXT, 5, 1, object).tolist()}, "y cannot be sorted"),
    ({"y": spoiled(Y, 7, 0.25)}, "continuous.* 0.25 at row 7"),
    ({"y": spoiled(Y, 7, 0.25, object)}, "continuous.* 0.25 at row 7"),
    ({"X": np.arange(30), "y": np.arange(30)}, "different label"),
    ({"y": Y + 5, "n_classes": 3}, "n_classes is 3"),
    ({"X": FRAME, "y": pd.Series(Y)[::-1]}, "y has the index of X in another order"),
    ({"weights": spoiled(np.ones(18), 3, -1)}, "weights is negative at row 3"),
    ({"weights": spoiled(np.ones(18), 3, np.nan)}, "weights holds NaN at row 3"),
    ({"weights": np.zeros(18)}, "weights are all zero"),
    ({"weights": np.ones(5)}, "weights has 5 rows"),
    ({"groups": np.arange(5)}, "groups has 5 rows"),
    ({"groups": TEXT}, "groups has a missing value.* row 5"),
    ({"model": jl.Logistic(l2=-1)}, "l2 is -1.*0 or more"),
    ({"model": jl.Logistic(l2=[1, np.nan, 1])}, r"l2\[1\] is nan"),
    ({"model": jl.Logistic(l2=[1, 1])}, r"l2 has shape \(2,\), but X has 3"),
    ({"model": jl.Logistic(l2=None)}, "l2 must be a number"),
    ({"model": jl.Logistic(standardize="no")}, "standardize must be True or False"),
    ({"model": jl.Logistic}, "instance of jl.Model"),
    ({"optimizer": "lbfgs"}, "optax optimizer"),
    ({"tol": -1}, "tol must be"),
    ({"max_steps": 2.5}, "max_steps must be"),
]


@pytest.mark.parametrize("verb", [jl.fit, jl.loo])
@pytest.mark.parametrize("changes, message", REFUSED, ids=[message for _, message in REFUSED])
def test_concrete_input_is_refused(verb, changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        verb(**{"model": jl.Logistic(), "X": X, "y": Y} | changes)


def test_loo_refuses_a_single_group_and_an_unknown_method():
    with pytest.raises(ValueError, match="single group"):
        jl.loo(jl.Logistic(), X, Y, groups=["a"] * 18)
    with pytest.raises(ValueError, match="method must be"):
        jl.loo(jl.Logistic(), X, Y, method="fast")


@pytest.mark.parametrize(
    "rows, message",
    [
        (X[:, :2], "X has 2 column.*the fit has 3"),
        (X[0], "A single row needs"),
        (GAP, "row 4, column 1"),
        (FRAME.rename(columns={"age": "years"}), r"lacks \['age'\] and adds \['years'\]"),
    ],
)
def test_prediction_refuses_other_columns(rows, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(jl.Logistic(), FRAME, Y).predict(rows)


def test_traced_labels_need_their_count():
    with pytest.raises(ValueError, match="pass n_classes"):
        jax.jit(lambda y: jl.fit(jl.Logistic(), X, y))(Y)


@pytest.mark.parametrize("verb", [jl.fit, jl.loo])
def test_traced_faults_give_a_status_and_no_number(verb):
    @transforms.jit
    def run(X, y, weights, groups, l2):
        arguments = {"weights": weights, "groups": groups, "n_classes": 2, "n_groups": 9}
        result = verb(jl.Logistic(l2=l2), X, y, **arguments)
        return result.status, result.error if verb is jl.loo else result.params.intercept

    good = {"X": X, "y": Y * 1.0, "weights": np.ones(18), "groups": np.arange(18) // 2, "l2": 1.0}
    assert not run(**good)[0].any()
    for fault in (
        {"X": GAP},
        {"y": spoiled(Y, 0, 2)},
        {"y": spoiled(Y, 0, 0.5)},
        {"weights": spoiled(np.ones(18), 0, -1)},
        {"weights": np.zeros(18)},
        {"groups": np.arange(18)},
        {"groups": np.arange(18) // 2 - 1},
        {"l2": -1.0},
    ):
        status, number = run(**good | fault)
        assert_array_equal(status, jl.Status.INVALID_INPUT)
        assert np.isnan(number)


def test_a_later_pickle_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("jaxlin._data.record.FORMAT", 99)
        stored = pickle.dumps(jl.Logistic())
    with pytest.raises(ValueError, match="Upgrade jaxlin"):
        pickle.loads(stored)
