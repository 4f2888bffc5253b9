"""Tables as people type them give the result of clean ones, or a message that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from jaxlin.basis import Spline
from jaxlin.sklearn import Classifier
from tests import reference, user_models

X, Y = reference.sample(24, 2)
CLEAN = np.array(["Bern", "Chur", "Thun"] * 8, object)
TYPED = np.where(np.arange(24) == 3, "Bern ", np.where(np.arange(24) == 6, "\u00a0Bern", CLEAN))
MERGED = r"differ only by blanks.*'Bern ' and.*merged into the commonest, such as 'Bern'"


@pytest.mark.parametrize("form", [np.asarray, list, pd.Series, pd.Categorical, pl.Series], ids=str)
def test_blanks_split_no_group_and_no_class(form):
    typed = form(TYPED.tolist())
    with pytest.warns(jl.FitWarning, match=f"groups has spellings that {MERGED}"):
        held = jl.loo(jl.LDA(), X, Y, groups=typed)
    assert_array_equal(held.log_proba, jl.loo(jl.LDA(), X, Y, groups=CLEAN).log_proba)
    with pytest.warns(jl.FitWarning, match=f"y has spellings that {MERGED}"):
        held = jl.loo(jl.LDA(), X, typed)
    assert held.classes.tolist() == ["Bern", "Chur", "Thun"]
    assert_array_equal(held.log_proba, jl.loo(jl.LDA(), X, CLEAN).log_proba)


def test_nor_a_group_that_is_named_by_a_tuple():
    with pytest.warns(jl.FitWarning, match="blanks"):
        found = jl.influence(jl.GLM(), X, Y, groups=[(site, 1) for site in TYPED])
    assert found.groups.tolist() == [("Bern", 1), ("Chur", 1), ("Thun", 1)]


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("model", [jl.Encoded(jl.Logistic()), jl.MixedNB()], ids=type)
def test_nor_a_level(model, dtype):
    typed, clean = (pd.DataFrame({"site": each}, dtype=dtype) for each in (TYPED, CLEAN))
    with pytest.warns(jl.FitWarning, match=f"Column 'site' of X has spellings that {MERGED}"):
        fitted = jl.fit(model, typed, Y)
    assert_allclose(fitted.proba(typed), jl.fit(model, clean, Y).proba(clean))
    assert_allclose(fitted.proba({"site": " Chur"}), fitted.proba({"site": "Chur"}))


def test_the_commonest_spelling_is_kept_and_so_is_the_only_one():
    with pytest.warns(jl.FitWarning, match="blanks"):
        fitted = jl.fit(jl.LDA(), X, ["no", "no ", "no ", "yes "] * 6)
    assert fitted.classes.tolist() == ["no ", "yes "]


def test_a_leading_blank_changes_neither_the_event_nor_the_reference_level():
    typed = ["no", " yes", " yes", "yes", "no", "no"] * 4
    clean = [label.strip() for label in typed]
    with pytest.warns(jl.FitWarning, match="blanks"):
        fitted = jl.fit(jl.Logistic(), X, typed)
    assert_allclose(fitted.linear.coef, jl.fit(jl.Logistic(), X, clean).linear.coef)
    assert fitted.predict(X).tolist().count("no") == np.sum(fitted.proba(X)[:, 0] > 0.5)
    with pytest.warns(jl.FitWarning, match="blanks"):
        assert jl.fit(jl.Encoded(jl.LDA()), pd.DataFrame({"a": typed}), Y).features == ("a= yes",)


def test_spellings_that_differ_by_case_stay_apart_with_a_warning():
    with pytest.warns(jl.FitWarning, match="only by case: 'Bern' and 'bern'"):
        assert len(jl.fit(jl.LDA(), X, ["Bern", "bern", "Thun"] * 8).classes) == 3


def test_the_scikit_learn_classifier_merges_nothing():
    labels, frame = ["a", "a ", "A"] * 8, pd.DataFrame({"site": TYPED})
    fitted = Classifier(jl.Encoded(jl.Logistic())).fit(frame, labels)
    assert fitted.predict_proba(frame).shape == (24, 3) and len(fitted.fit_.features) == 4


@pytest.mark.parametrize(
    ("cells", "named"),
    [
        ([*"01234567", "?"], "'\\?' at row 8"),
        (["0", "0,5", "1"], "'0,5' at row 1"),
        ([f"{5 * k}%" for k in range(1, 15)], "%' at row [01]"),
        (["5%", "70%"], "'5%' at row 0"),
        (["0", "1", "n/a"], "'n/a' at row 2"),
        (["$5", "$1,200"], "' at row [01]"),
        (["1.5", "2.5", "<0.1", "3", "4"], "'<0.1' at row 2"),
        ([f"{k} kg" for k in range(60, 72)], "'60 kg' at row 0"),
        (["?", *(f"{k} kg" for k in range(60, 72))], "'\\?' at row 0"),
        ([*(f"{k}kg" for k in range(60, 72)), "66"], "'60kg' at row 0"),
        ([*"01234", "?", "None"], "'\\?' at row 5"),
        (["0.5", "1.2", "<0.1"], "'<0.1' at row 2"),
        (["1.200.000,5", "1 300", "12,00,000"], "' at row [012]"),
    ],
)
@pytest.mark.parametrize("model", [jl.Encoded(jl.Logistic()), jl.MixedNB(), jl.LDA()], ids=type)
def test_numbers_that_were_read_as_text_are_refused_with_a_cell(model, cells, named):
    frame = pd.DataFrame({"dose": np.resize(cells, 24)})
    with pytest.raises((TypeError, ValueError), match=f"Column 'dose' of X .*{named}"):
        jl.fit(model, frame, Y)


@pytest.mark.parametrize(
    "cells",
    [
        *(["1", "2", "3"], ["1", "2a", "2b", "3"], ["5 mg", "10 mg"], ["y", "n", "?"]),
        *([*"0123", "4+"], [*"123456", ">6"], [f"{k}th" for k in range(4, 16)]),
        *(["1.1.0", "1.2.0", "2.0.1"], ["01.02.2020", "02.03.2020"]),
    ],
)
def test_codes_and_grades_stay_levels(cells):
    fitted = jl.fit(jl.Encoded(jl.Logistic()), pd.DataFrame({"grade": np.resize(cells, 24)}), Y)
    assert len(fitted.features) == len(cells) - 1


def test_rows_of_weight_0_do_not_hide_identifiers():
    names = pd.DataFrame({"name": [f"patient {row}" for row in range(60)]})
    with pytest.raises(ValueError, match="25 levels in 25 rows"):
        jl.fit(jl.Encoded(jl.GLM()), names, np.arange(60), weights=np.arange(60) < 25)


def test_params_cannot_score_a_category_that_had_no_weight():
    codes = np.arange(24) % 3
    params = jl.fit(jl.CategoricalNB(), codes, Y, weights=codes < 2).params
    with pytest.raises(ValueError, match="no weight in the fit"):
        jl.log_posterior(jl.CategoricalNB(), params, codes, Y, weights=codes == 2)


def test_a_categorical_type_says_that_they_are_levels():
    frame = pd.DataFrame({"dose": pd.Categorical(["0", "0,5", "?"] * 8)})
    assert jl.fit(jl.Encoded(jl.Logistic()), frame, Y).features == ("dose=0,5", "dose=?")


@pytest.mark.parametrize("name", ["y", "weights", "offset"])
@pytest.mark.parametrize("form", [list, np.array, pd.Series], ids=str)
def test_the_cell_that_made_a_column_text_is_named(name, form):
    text = [str(row % 4 + 1) for row in range(24)]
    arguments = {"y": Y, name: form([*text[:20], "?", *text[21:]])}
    with pytest.raises(TypeError, match=rf"{name} holds '\?' at row 20"):
        jl.loo(jl.GLM(jl.families.Poisson()), X, **arguments)
    with pytest.raises(TypeError, match=f"{name} holds numbers as text"):
        jl.loo(jl.GLM(jl.families.Poisson()), X, **arguments | {name: form(text)})


def test_so_it_is_for_a_users_model_and_among_labels():
    y = ["0", "1"] * 11 + ["?", "1"]
    with pytest.raises(TypeError, match=r"y holds '\?' at row 22"):
        jl.fit(user_models.PoissonRegression(), X, y)
    with pytest.warns(jl.FitWarning, match=r"y holds '\?' at row 22, among numbers"):
        jl.fit(jl.GaussianNB(), X, y)


@pytest.mark.parametrize("dropped", [(0, 11), (0, 23), (22, 23)])
def test_rows_that_were_dropped_apart_are_not_paired_by_position(dropped):
    frame = pd.DataFrame(X).assign(y=Y)
    rows, y = frame[[0, 1]].drop(dropped[0]), frame["y"].drop(dropped[1])
    with pytest.raises(ValueError, match=r"y and X have different indexes.*X\.align\(y"):
        jl.fit(jl.LDA(), rows, y)
    assert jl.fit(jl.LDA(), *rows.align(y, join="inner", axis=0)).converged
    assert jl.fit(jl.LDA(), rows, y.to_numpy()).converged


def test_indexes_that_share_no_label_go_by_position():
    dated = pd.DataFrame(X, index=pd.date_range("2020-01-01", periods=24))
    assert_array_equal(
        jl.fit(jl.LDA(), dated, pd.Series(Y)).proba(X), jl.fit(jl.LDA(), X, Y).proba(X)
    )


def test_an_indicator_gets_one_linear_feature():
    x = np.repeat([0, 1], [21, 11])
    assert Spline.at_quantiles(x).knots.tolist() == [[0, 1]]
    assert jl.fit(
        jl.WithBasis(jl.GLM(l2=0), Spline.at_quantiles(x)), x, np.sin(np.arange(32))
    ).converged


def test_the_values_of_any_column_determine_a_spline_at_its_quantiles():
    rng = np.random.default_rng(0)
    for _ in range(60):
        x = np.repeat(rng.normal(size=(count := rng.integers(2, 7))), rng.integers(1, 12, count))
        spline = Spline.at_quantiles(x, n=int(rng.integers(2, 8)))
        features = np.column_stack([spline(np.resize(np.unique(x), 6)), np.ones(6)])
        assert np.linalg.matrix_rank(features, 1e-10) == features.shape[1], (x, spline)


@pytest.mark.parametrize("value", [0.0, 0.1, 3.0])
@pytest.mark.parametrize("family", [jl.families.Gaussian(), jl.families.Poisson()], ids=type)
def test_l1_grid_says_that_y_is_constant(family, value):
    y = np.full(24, np.ceil(value) if isinstance(family, jl.families.Poisson) else value)
    with pytest.raises(ValueError, match="y is constant"):
        jl.l1_grid(jl.GLM(family), X, y)
