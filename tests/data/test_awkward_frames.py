"""Frames as files really load: the clean array's result, or the column's name and a remedy."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from tests import reference

X, Y = reference.sample(30, 2)
SOIL = ["clay", "sand", "loam"] * 10
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1]})
READERS = pytest.mark.parametrize("model", [jl.MixedNB(), jl.Encoded(jl.GaussianNB())], ids=type)


@READERS
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["NA", *X[1:, 0].astype(str)], r"'c' of X holds numbers as text, and 'NA' at row 0"),
        (pd.date_range("2020", periods=30), "'c' of X has 30 levels.*Convert it to numbers"),
        (pd.to_timedelta(np.arange(30), "D"), "'c' of X has 30 levels"),
        (["", *SOIL[1:]], "'c' of X holds blank text"),
        ([[1, 2]] * 30, "a list at row 0, column 'c'.*split"),
    ],
)
def test_a_column_that_is_no_category_is_not_taken_for_one(model, column, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jl.fit(model, FRAME.assign(c=column), Y)


def test_a_part_says_that_it_is_one_all_the_same():
    model = jl.MixedNB(parts=[(jl.CategoricalNB(), "c")])
    fitted = jl.fit(model, FRAME.assign(c=["", *SOIL[1:]]), Y)
    assert fitted.params.parts[0].categories == [("", "clay", "loam", "sand")]


@READERS
def test_arrow_dictionaries_wide_integers_and_integers_with_gaps_are_read(model):
    counts = [None, *range(29)]
    clean = pd.DataFrame({"n": np.array(counts, float), "m": np.arange(30) % 4, "soil": SOIL})
    arrow = clean.astype(
        {"n": "int64[pyarrow]", "soil": pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))}
    )
    polars = pl.DataFrame(
        {"n": counts, "m": pl.Series(np.arange(30) % 4, dtype=pl.Int128), "soil": SOIL}
    )
    for frame, y in ((arrow, Y), (polars, pl.Series(Y, dtype=pl.Int128))):
        assert_allclose(jl.loo(model, frame, y).log_proba, jl.loo(model, clean, Y).log_proba, 1e-12)


@pytest.mark.parametrize("model", [jl.GaussianNB(), jl.MixedNB()], ids=type)
def test_float32_beside_large_integers_keeps_both_without_the_flag(model):
    columns = {"a": np.float32(X[:, 0]), "n": [None, *range(29)], "m": np.arange(30) + 2**30 + 1}
    clean = np.column_stack([np.array(each, float) for each in columns.values()])
    with jax.enable_x64(False):
        found = jl.loo(model, pl.DataFrame(columns), Y).log_proba
    assert_allclose(found, jl.loo(model, clean, Y).log_proba, atol=1e-12)


@pytest.mark.parametrize("verb", [jl.fit, jl.loo])
@pytest.mark.parametrize(
    ("model", "column", "message"),
    [
        (jl.LDA(), 7.3, "within every class"),
        (jl.Encoded(jl.LDA(), impute=True), np.nan, "within every class"),
        (jl.QDA(), Y * X[:, 0] ** 2, "within a class"),
    ],
)
def test_a_singular_fit_names_the_constant_column(verb, model, column, message):
    with pytest.warns(jl.FitWarning, match=rf"{message}: \['c'\]") as caught:
        verb(model, FRAME.assign(c=column), Y)
    assert len(caught) == 1


def test_a_gap_and_a_lazy_frame_are_told_their_remedies():
    with pytest.raises(ValueError, match=r"column 'c'.*impute=True"):
        jl.fit(jl.Logistic(), FRAME.assign(c=np.nan), Y)
    with pytest.raises(TypeError, match="collect"):
        jl.fit(jl.Logistic(), pl.DataFrame(X).lazy(), Y)
