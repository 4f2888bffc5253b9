"""Masks, dates, containers, levels and labels mean the same at every entry point."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import EfficiencyWarning

import jaxlin as jl
from jaxlin.models import poisson
from jaxlin.sklearn import Classifier, cross_val_predict
from tests import reference

X, Y = reference.sample(30, 2)
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1]})
SOIL = ["clay", "sand", "loam"] * 10
DAYS = np.arange(30) % 8 + 1
DATES = [datetime.date(2020, 1, day) for day in np.arange(30) % 3 + 1]
ENCODED = jl.Encoded(jl.GaussianNB())


@pytest.mark.filterwarnings("ignore:Every value is missing")
def test_a_masked_cell_is_a_gap_everywhere():
    masked = np.ma.array(X, mask=X > 1.5)
    gaps, model = masked.filled(np.nan), jl.GaussianNB()
    expected = jl.fit(model, gaps, Y).proba(gaps)
    for rows in (masked, list(masked)):
        for each in (model, jl.MixedNB()):
            assert_allclose(jl.fit(each, rows, Y).proba(rows), expected)
        assert_allclose(Classifier(model).fit(rows, Y).predict_proba(rows), expected)
    assert_allclose(jl.Data(X=masked).X, gaps)
    with pytest.warns(EfficiencyWarning, match="masked cells"):
        found = cross_val_predict(Classifier(model), masked, Y, cv=2, method="predict_proba")
    with pytest.warns(EfficiencyWarning, match="NaN"):
        assert_allclose(
            found, cross_val_predict(Classifier(model), gaps, Y, cv=2, method="predict_proba")
        )


@pytest.mark.parametrize(
    "call",
    [
        lambda masked: Classifier(jl.LDA()).fit(X, masked),
        lambda masked: Classifier(jl.LDA()).fit(X, Y, sample_weight=masked + 1),
        lambda masked: jl.Data(X=X, weights=masked),
        lambda masked: jl.fit(jl.LDA(), X, masked),
        poisson.mle,
    ],
)
def test_a_masked_label_weight_or_count_is_refused(call):
    with pytest.raises(ValueError, match=r"row 4|\[4\]"):
        call(np.ma.array(Y, mask=np.arange(30) == 4))


@pytest.mark.parametrize("model", [jl.GaussianNB(), jl.MixedNB(), ENCODED], ids=type)
@pytest.mark.parametrize("cell", [np.ones(2), np.ones(1), (1, 2), {1: 2}, frozenset([1])], ids=repr)
def test_a_container_is_neither_a_gap_nor_a_level(model, cell):
    with pytest.raises((TypeError, ValueError), match=r"olumn 'c'"):
        jl.fit(model, FRAME.assign(c=[cell] * 30), Y)


@pytest.mark.parametrize("model", [jl.GaussianNB(), jl.MixedNB(), ENCODED], ids=type)
@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
def test_durations_are_refused_with_a_remedy_that_works(model, library):
    frame = library(FRAME.assign(c=pd.to_timedelta(DAYS, "D")))
    with pytest.raises((TypeError, ValueError), match="Column 'c'") as caught:
        jl.fit(model, frame, Y)
    remedy = str(caught.value).split("take ")[1].split(". ")[0].rstrip(".")
    assert_allclose(eval(remedy, {"column": frame["c"], "datetime": datetime}), DAYS)


def test_numpys_own_dates_and_durations_are_no_numbers():
    for unit in ("m8[ns]", "M8[ns]"):
        values = (DAYS * 10**9).astype(unit)
        cells = np.array([[value, 1.0] for value in values], object)
        for rows in (values[:, None], cells):
            for fit in (
                lambda rows: jl.fit(jl.LDA(), rows, Y),
                lambda rows: Classifier(jl.LDA()).fit(rows, Y),
            ):
                with pytest.raises(TypeError, match="number"):
                    fit(rows)
    with pytest.raises(ValueError, match="durations"):
        jl.fit(ENCODED, DAYS.astype("m8[D]").astype("m8[ns]"), Y)


@pytest.mark.parametrize("model", [jl.MixedNB(), jl.CategoricalNB(), ENCODED], ids=type)
def test_a_few_dates_are_levels_with_a_warning_and_equal_in_any_library(model):
    days, stamps = pl.DataFrame({"c": DATES}), pd.DataFrame({"c": pd.to_datetime(DATES)})
    for given, other in ((days, stamps), (stamps, days)):
        with pytest.warns(jl.FitWarning, match="'c' of X holds dates") as caught:
            fitted = jl.fit(model, given, Y)
        assert len(caught) == 1
        remedy = str(caught[0].message).split("take ")[1].split(". ")[0].rstrip(".")
        assert_allclose(
            eval(remedy, {"column": given["c"], "datetime": datetime}), np.arange(30) % 3
        )
        for rows in (other, stamps.to_numpy()):
            assert_allclose(fitted.proba(rows), fitted.proba(given))
        with pytest.warns(jl.FitWarning, match="holds dates"):
            assert np.isfinite(jl.log_posterior(model, fitted.params, other, Y))
    assert_allclose(jl.fit(model, stamps.astype("category"), Y).proba(days), fitted.proba(days))


@pytest.mark.parametrize("model", [jl.MixedNB(), jl.CategoricalNB()], ids=type)
@pytest.mark.filterwarnings("ignore:Every value is missing")
def test_a_level_that_the_fit_has_not_seen_is_a_gap_with_a_warning(model):
    fitted = jl.fit(model, pd.DataFrame({"soil": SOIL}), Y)
    with pytest.warns(jl.FitWarning, match="'clai' at row 0, column 'soil'.*missing"):
        assert_allclose(fitted.proba({"soil": "clai"}), fitted.proba({"soil": None}))


def test_so_is_a_code_but_not_a_value_in_a_column_that_is_not_used():
    with pytest.warns(jl.FitWarning, match="9 at row 0, column 0.*missing"):
        assert_allclose(jl.fit(jl.CategoricalNB(), DAYS, Y).proba([9]), 0.5)
    fitted = jl.fit(jl.MixedNB(parts=[(jl.GaussianNB(), "a")]), FRAME.assign(name=SOIL), Y)
    assert_allclose(fitted.proba(FRAME.assign(name="new")), fitted.proba(FRAME.assign(name="clay")))


def test_the_classes_of_an_ordered_y_follow_its_order_except_in_scikit_learn():
    order = ["low", "medium", "high"]
    labels, declared = ["medium", "low", "high"] * 10, ["none", *order]
    ordered = pd.Series(pd.Categorical(labels, declared, ordered=True))
    enum, arrow = pl.Series(labels, dtype=pl.Enum(declared)), pa.chunked_array([pa.array(ordered)])
    expected = jl.fit(jl.LDA(), X, [1, 0, 2] * 10).proba(X)
    for y in (ordered, ordered.array, ordered.to_frame(), enum, enum.to_frame(), arrow):
        fitted = jl.fit(jl.LDA(), X, y)
        assert fitted.classes.tolist() == order
        assert_allclose(fitted.proba(X), expected)
    assert fitted.predict(X).tolist() == [order[code] for code in expected.argmax(axis=1)]
    for unordered in (ordered.cat.as_unordered(), enum.cast(pl.String).cast(pl.Categorical)):
        assert jl.fit(jl.LDA(), X, unordered).classes.tolist() == sorted(order)
    estimator = Classifier(jl.LDA()).fit(X, ordered)
    assert_allclose(estimator.predict_proba(X), expected[:, [2, 0, 1]])


def test_the_event_of_an_ordered_y_is_its_last_level():
    y = pd.Categorical(["mild", "grave"] * 15, ["mild", "grave"], ordered=True)
    ours, expected = (jl.fit(jl.Logistic(), X, each).summary() for each in (y, [0, 1] * 15))
    assert ours.odds_ratio == expected.odds_ratio and "event is y = 'grave'" in repr(ours)


def test_counts_as_labels_are_warned_of():
    y, model = np.arange(146) % 49, jl.GaussianNB()
    rows = np.cos(np.arange(146.0))
    for fit in (lambda: jl.fit(model, rows, y), lambda: Classifier(model).fit(rows[:, None], y)):
        with pytest.warns(jl.FitWarning, match="49 distinct values in 146 rows.*like a number"):
            fit()
    for meant in (y.astype(str), pd.Series(y, dtype="category")):
        assert len(jl.fit(model, rows, meant).classes) == 49
    assert len(jl.fit(model, rows, y, n_classes=49).classes) == 49


def test_a_frame_of_one_column_goes_beside_a_flat_sequence():
    expected = poisson.log_likelihood(DAYS / 2, DAYS)
    assert_allclose(poisson.log_likelihood(DAYS / 2, pd.DataFrame({"n": DAYS})), expected)
