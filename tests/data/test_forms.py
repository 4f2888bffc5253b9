"""Data as users hold it gives the result of the clean array."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from tests import reference

X, Y = reference.sample(18, 3)
X = np.column_stack([np.round(4 * X[:, :2]), X[:, 2] > 0])
FRAME = pd.DataFrame(X, columns=list("abc")).astype({"a": int, "c": bool})
WORDS = np.array(["no", "yes"])[Y]


def clean():
    return jl.loo(jl.Logistic(), X, Y)


@pytest.mark.parametrize(
    "rows",
    [
        X.tolist(),
        X.astype(np.int8),
        X.astype(np.float32),
        X.astype(object),
        np.asfortranarray(X),
        jnp.asarray(X),
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.set_axis(range(3), axis=1).set_axis(np.arange(18)[::-1]),
        pl.DataFrame(FRAME.to_dict("list")),
    ],
    ids=lambda rows: type(rows).__name__,
)
def test_any_form_of_rows(rows):
    assert_allclose(jl.loo(jl.Logistic(), rows, Y).log_proba, clean().log_proba, rtol=1e-12)


@pytest.mark.parametrize(
    "y, classes",
    [
        (WORDS.tolist(), ["no", "yes"]),
        (WORDS.astype(np.dtypes.StringDType()), ["no", "yes"]),
        (Y == 1, [False, True]),
        (2.0 * Y - 1, [-1.0, 1.0]),
        (Y[:, None] + 2**40, [2**40, 2**40 + 1]),
        (pd.Series(WORDS, dtype="category"), ["no", "yes"]),
        (pd.Series(Y, dtype="Int64"), [0, 1]),
        (pd.Series(Y == 1, dtype="boolean"), [False, True]),
        (pd.DataFrame({"y": WORDS}), ["no", "yes"]),
        (pl.Series(WORDS, dtype=pl.Categorical), ["no", "yes"]),
    ],
)
def test_any_form_of_labels(y, classes):
    held = jl.loo(jl.Logistic(), X, y)
    assert repr(held.classes.tolist()) == repr(classes)
    assert_allclose(held.log_proba, clean().log_proba, rtol=1e-12)
    assert_array_equal(held.predictions, np.array(classes)[clean().predictions])


def test_a_fit_remembers_names_and_takes_a_plain_array_too():
    fitted = jl.fit(jl.Logistic(), FRAME, WORDS)
    assert fitted.columns == ("a", "b", "c")
    assert_array_equal(fitted.predict(X), fitted.predict(FRAME))
    assert_array_equal(fitted.predict(X) == "yes", fitted.linear.predict(X))


def test_large_integers_do_not_wrap_where_they_are_narrowed():
    def fit(rows):
        return jax.vmap(lambda l2: jl.fit(jl.Logistic(l2=l2, standardize=True), rows, Y))(
            np.ones(1)
        )

    with jax.enable_x64(False):
        with pytest.warns(jl.PrecisionWarning, match="X holds int64"):
            large = fit(X.astype(np.int64) * 2**40 + 1)
        np.testing.assert_allclose(large.params.coef * 2.0**40, fit(X).params.coef, rtol=1e-4)


def test_importing_changes_no_setting():
    script = "import jax; a = dict(jax.config.values); import jaxlin; "
    script += "assert a.items() <= jax.config.values.items()"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
