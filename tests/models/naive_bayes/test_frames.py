import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jaxlin as jl
from tests import reference
from tests import reference_generative as exact

COLUMNS = {
    "island": ["Dream", "Biscoe", None, "Dream", "Torgersen", "Biscoe", "Dream", "Biscoe"],
    "mass": [3.5, None, 4.25, 3.0, 5.5, 4.0, 3.75, 5.0],
    "male": [True, False, None, True, False, False, True, True],
    "year": [2007, 2008, 2009, None, 2007, 2008, 2008, 2009],
}
Y = np.arange(8) % 2
CODES = np.array([[1, 0, None, 1, 2, 0, 1, 0], *list(COLUMNS.values())[1:]], float).T
PARTS = (exact.categorical(3), [0]), (exact.gaussian_nb(), [1, 3]), (exact.bernoulli(), [2])
PREDICT = exact.classifier(2, exact.mixed(*PARTS))
PANDAS, POLARS = pd.DataFrame(COLUMNS), pl.DataFrame(COLUMNS)
UNUSED = pd.CategoricalDtype(["Torgersen", "Elba", "Dream", "Biscoe"])
FORMS = {
    "pandas": PANDAS,
    "nullable": PANDAS.convert_dtypes(),
    "objects": PANDAS.astype(object),
    "categorical": PANDAS.astype({"island": UNUSED}),
    "numbered-categories": PANDAS.assign(island=pd.Categorical(10 * CODES[:, 0] - 3)),
    "polars": POLARS,
    "polars-categorical": POLARS.cast({"island": pl.Categorical}),
    "lists": [list(row) for row in POLARS.rows()],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_frames_types_choose_the_families_and_gaps_are_skipped(form):
    held = jl.loo(jl.MixedNB(), FORMS[form], Y)
    assert_allclose(held.log_proba, reference.refits(PREDICT, CODES, Y).astype(float), atol=1e-12)


@pytest.mark.filterwarnings("ignore:X holds 'Elba':jaxlin.FitWarning")
def test_a_stored_fit_takes_one_new_row_with_gaps_and_a_new_level():
    fitted = pickle.loads(pickle.dumps(jl.fit(jl.MixedNB(), PANDAS, Y)))
    for island, code in (("Torgersen", 2), ("Elba", np.nan), (None, np.nan)):
        row = {"island": [island], "mass": [None], "male": [True], "year": [2008]}
        expected = PREDICT(CODES, Y, np.ones(8), [[code, np.nan, 1, 2008]]).astype(float)
        for frame in (pd.DataFrame(row), pl.DataFrame(row), [[island, None, True, 2008]]):
            assert_allclose(fitted.log_proba(frame), expected)
    with pytest.raises(TypeError, match=r"row 0, column 'island', where the fit had.*'Biscoe'"):
        fitted.predict(PANDAS.assign(island=1))
    with pytest.raises(TypeError, match="'heavy' at row 0, column 'mass'"):
        fitted.predict(PANDAS.assign(mass="heavy"))


def test_parts_name_their_columns_and_the_others_are_not_used():
    model = jl.MixedNB(
        parts=[(jl.CategoricalNB(alpha=0.5), ["male", 0]), (jl.GaussianNB(), "mass")]
    )
    parts = (exact.categorical([2, 3], 0.5), [2, 0]), (exact.gaussian_nb(), [1])
    expected = exact.classifier(2, exact.mixed(*parts))(CODES, Y, np.ones(8), CODES).astype(float)
    fitted = jl.fit(model, POLARS, Y)
    assert_allclose(fitted.log_proba(POLARS), expected)
    assert_allclose(model.log_proba(fitted.params, CODES), expected)


@pytest.mark.parametrize(
    ("parts", "error", "message"),
    [
        ([(jl.GaussianNB(), ["island"])], TypeError, "'island' holds categories"),
        ([(jl.GaussianNB(), ["weight"])], ValueError, "no column 'weight'"),
        ([(jl.GaussianNB(), [4])], ValueError, "no column 4"),
        ([(jl.GaussianNB(), "mass"), (jl.BernoulliNB(), 1)], ValueError, "'mass' twice"),
        ([(jl.PoissonNB(), ["year", "mass"])], ValueError, "3.5 at row 0, column 'mass'"),
        ([(jl.GaussianNB(class_alpha=1), "mass")], ValueError, "on MixedNB itself"),
        ([(jl.LDA(), "mass")], TypeError, "naive Bayes family"),
        ([], ValueError, "parts is empty"),
    ],
)
def test_parts_that_do_not_suit_the_frame_are_refused(parts, error, message):
    with pytest.raises(error, match=message):
        jl.fit(jl.MixedNB(parts=parts), PANDAS, Y)


def test_numbers_with_a_marker_among_them_are_refused():
    with pytest.raises(TypeError, match=r"'\?' at row 1, column 'mass'"):
        jl.fit(jl.MixedNB(), PANDAS.assign(mass=[1.0, "?", *range(6)]), Y)


@pytest.mark.filterwarnings("ignore:Every value is missing")
def test_categories_that_are_numbers_are_found_in_any_form_of_new_rows():
    fitted = jl.fit(jl.CategoricalNB(), pd.DataFrame({"dose": pd.Categorical(1 + CODES[:, 0])}), Y)
    assert fitted.params.categories == [(1, 2, 3)]
    new, predict = np.array([[1.0], [3], [0]]), exact.classifier(2, exact.categorical(3))
    expected = predict(CODES[:, :1], Y, np.ones(8), new - 1).astype(float)
    assert_allclose(jax.jit(fitted.log_proba)(new), expected)
    with pytest.warns(jl.FitWarning, match="a level that the fit has not seen"):
        assert_allclose(fitted.log_proba(scipy.sparse.csr_array(new)), expected)
    with pytest.raises(TypeError, match="traced, but column 0 of the fit held text"):
        jax.jit(jl.fit(jl.MixedNB(), PANDAS, Y).proba)(CODES)


def test_log_posterior_refuses_rows_that_would_get_other_codes():
    params, some = jl.fit(jl.MixedNB(), PANDAS, Y).params, PANDAS.island != "Biscoe"
    assert np.isfinite(jl.log_posterior(jl.MixedNB(), params, PANDAS, Y, weights=some))
    with pytest.raises(ValueError, match="codes would differ"):
        jl.log_posterior(jl.MixedNB(), params, PANDAS[some], Y[some])


def test_booleans_in_lists_are_bernoulli():
    parts = jl.fit(jl.MixedNB(), [[True, 1.0], [False, 2.0]] * 2, [0, 0, 1, 1]).model.parts
    assert [tuple(part) for part in parts] == [(jl.GaussianNB(), (1,)), (jl.BernoulliNB(), (0,))]


def test_a_column_of_nothing_but_gaps_has_any_type():
    fitted = jl.fit(jl.GaussianNB(), PANDAS[["mass", "year"]], Y)
    row, expected = {"mass": [None], "year": [2008]}, fitted.proba([[np.nan, 2008]])
    for frame in (pd.DataFrame(row), pl.DataFrame(row, schema_overrides={"mass": pl.String})):
        assert_allclose(fitted.proba(frame), expected)


def test_a_number_that_is_both_a_name_and_another_position_is_refused():
    with pytest.raises(ValueError, match="also the name of another column"):
        jl.fit(jl.MixedNB(parts=[(jl.GaussianNB(), 1)]), PANDAS.set_axis([1, 2, 3, 4], axis=1), Y)
