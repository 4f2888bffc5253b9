"""A warning of `SINGULAR` or `SEPARATED` names the columns at fault."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxlin as jl

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(40, 3)), columns=["age", "dose", "mass"])
Y, AMOUNTS, ROWS = np.arange(40) % 2, RNG.normal(size=40), np.arange(40)
TOTAL = FRAME.assign(total=FRAME["age"] + FRAME["mass"])
PLAIN, KEY = jl.Logistic(l2=0), jax.random.key(0)


def names(*columns):
    return str(list(columns)).replace("[", r"\[").replace("^", r"\^")


@pytest.mark.parametrize(
    "call",
    [
        lambda: jl.fit(PLAIN, TOTAL, Y),
        lambda: jl.fit(jl.LDA(), TOTAL, Y),
        lambda: jl.fit(jl.Firth(), TOTAL, Y),
        lambda: jl.loo(jl.GLM(l2=0), TOTAL, AMOUNTS),
        lambda: jl.sweep(jl.LDA(), TOTAL, Y, grid={"shrinkage": [0, 0.5, 1]}),
        lambda: jl.compare({"lda": jl.LDA()}, TOTAL, Y),
        lambda: jl.influence(jl.GLM(l2=0), TOTAL, AMOUNTS),
        lambda: jl.pair_auc(jl.LDA(), TOTAL, Y, max_pairs=5),
        lambda: jl.permutation_test(KEY, jl.LDA(), TOTAL, Y, n_permutations=1),
        lambda: jl.learning_curve(KEY, jl.LDA(), TOTAL, Y, sizes=[20], repeats=1),
        lambda: jl.prediction_interval(jl.GLM(l2=0), TOTAL, AMOUNTS, new=TOTAL[:1]),
        lambda: jl.report(jl.LDA(), TOTAL, Y, groups=ROWS // 8),
    ],
)
def test_collinear_columns_are_named_by_every_verb(call):
    with pytest.warns(
        jl.FitWarning, match=f"collinear, or nearly so: {names('age', 'mass', 'total')}"
    ):
        call()


def test_the_powers_of_a_year_get_advice_that_works():
    year, model = (
        pd.DataFrame({"year": 1990 + ROWS}),
        jl.WithBasis(jl.GLM(l2=0), jl.basis.Polynomial(degree=5)),
    )
    with pytest.warns(
        jl.FitWarning, match=r"(?s)collinear.*'year', 'year\^2'.*Centre such a column"
    ):
        jl.fit(model, year, AMOUNTS)
    assert jl.fit(model, year - 2000, AMOUNTS).converged


def test_a_level_that_only_the_held_out_row_has_is_named():
    frame, model = FRAME.assign(site=["a", "b"] * 19 + ["a", "c"]), jl.Encoded(jl.GLM(l2=0))
    fault = f"constant in a fold's training rows, but not in all rows: {names('site=c')}"
    with pytest.warns(jl.FitWarning, match=fault):
        jl.loo(model, frame, AMOUNTS)
    with pytest.warns(jl.FitWarning, match=fault):
        jl.compare({"one": model}, frame, AMOUNTS)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (PLAIN, Y * (ROWS > 9)),
        (PLAIN, ROWS % 3 * (ROWS > 9)),
        (jl.GLM(jl.families.Poisson(), l2=0), ROWS % 3 * (ROWS > 9)),
    ],
    ids=["two classes", "three", "counts"],
)
def test_a_column_that_separates_by_itself_is_named(model, y):
    with pytest.warns(jl.FitWarning, match=f"by themselves: {names('rare')}"):
        jl.fit(model, FRAME.assign(rare=1.0 * (ROWS < 6)), y)


def test_so_is_one_that_separates_only_a_fold():
    frame, y = FRAME.assign(rare=1.0 * (ROWS < 6)), Y * (ROWS > 9) + (ROWS == 0)
    with pytest.warns(jl.FitWarning, match=f"by themselves: {names('rare')}"):
        jl.loo(PLAIN, frame, y)
    with pytest.warns(jl.FitWarning, match=f"by themselves: {names('rare')}"):
        jl.compare({"one": PLAIN}, frame, y)


def test_columns_that_separate_together_are_named():
    frame = FRAME.assign(mass=FRAME["age"] + 0.1 * (2 * Y - 1))
    with pytest.warns(jl.FitWarning, match=f"together separate y: {names('age', 'mass')}"):
        jl.fit(PLAIN, frame, Y)
