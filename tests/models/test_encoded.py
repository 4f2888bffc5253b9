import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from tests import reference
from tests import reference_generative as exact

RNG = np.random.default_rng(3)
FRAME = pd.DataFrame(
    {
        "age": RNG.normal(60, 9, 24),
        "stage": RNG.choice(["I", "II", "III"], 24),
        "smokes": RNG.random(24) < 0.4,
        "dose": pd.Categorical(RNG.choice(["low", "high"], 24), ["low", "high", "unused"]),
    }
)
Y = np.arange(24) % 2
GAPS = FRAME.astype({"smokes": "boolean"}).mask(RNG.random((24, 4)) < 0.15)
MODEL = jl.Logistic(standardize=True)
PREDICT = reference.logistic(2, standardize=True)


def by_hand(frame):
    columns = (
        frame.age,
        frame.stage == "II",
        frame.stage == "III",
        frame.smokes,
        frame.dose == "high",
    )
    return np.column_stack(columns).astype(float)


def filled(frame, training):
    fill = {name: training[name].mode()[0] for name in ("stage", "smokes", "dose")}
    return by_hand(frame.fillna(fill | {"age": training.age.mean()}))


def as_polars(frame):
    cells = frame.astype(object).where(frame.notna(), None).to_dict("list")
    return pl.DataFrame(cells, schema_overrides={"dose": pl.Enum(["low", "high", "unused"])})


@pytest.mark.parametrize("form", [pd.DataFrame, as_polars])
@pytest.mark.parametrize("impute", [False, True])
def test_without_gaps_it_equals_indicators_by_hand_and_keeps_the_proven_bound(form, impute):
    held = jl.loo(jl.Encoded(MODEL, impute=impute), form(FRAME), Y, keep_params=True)
    assert_allclose(held.log_proba, reference.refits(PREDICT, by_hand(FRAME), Y), atol=1e-6)
    assert held.error_bound.max() <= 1e-6 and held.params.inner.coef.shape == (24, 5)
    assert held.params.features == ("age", "stage=II", "stage=III", "smokes", "dose=high")
    if impute:
        assert_allclose(held.params.fill[:, 0], (FRAME.age.sum() - FRAME.age) / 23)


@pytest.mark.parametrize("form", [pd.DataFrame, as_polars])
def test_gaps_are_filled_from_each_folds_training_rows(form):
    held = jl.loo(jl.Encoded(MODEL, impute=True), form(GAPS), Y)
    for row in range(24):
        rows = filled(GAPS, GAPS.drop(row))
        expected = PREDICT(np.delete(rows, row, 0), np.delete(Y, row), np.ones(23), rows[[row]])
        assert_allclose(held.log_proba[row], expected[0], atol=1e-6)


def test_a_stored_fit_predicts_one_new_patient_with_a_gap_or_a_new_level():
    fitted = pickle.loads(pickle.dumps(jl.fit(jl.Encoded(MODEL, impute=True), GAPS, Y)))
    patient = pd.DataFrame({"age": [None], "stage": ["III"], "smokes": [True], "dose": [None]})
    expected = PREDICT(filled(GAPS, GAPS), Y, np.ones(24), filled(patient, GAPS))
    assert_allclose(fitted.log_proba(patient), expected, atol=1e-6)
    assert_allclose(
        jl.Encoded(MODEL, impute=True).log_proba(fitted.params, patient), expected, atol=1e-6
    )
    with pytest.warns(jl.FitWarning, match=r"'High' at row 0, column 'dose'.*\['low', 'high'\]"):
        assert_allclose(fitted.log_proba(patient.assign(dose="High")), expected, atol=1e-6)
    assert "stage=I, dose=low" in fitted.summary().notes[0]


def test_a_constant_column_stays_exactly_constant_when_filled():
    frame = GAPS.assign(age=np.where(GAPS.age.isna(), np.nan, 0.1))
    assert jl.fit(jl.Encoded(MODEL, impute=True), frame, Y).linear.coef[0] == 0


def test_a_model_that_skips_gaps_gets_them_as_they_are():
    rows = np.where(GAPS.isna().to_numpy()[:, [0, 1, 1, 2, 3]], np.nan, by_hand(FRAME))
    predict = exact.classifier(
        2, exact.mixed((exact.gaussian_nb(), [0]), (exact.bernoulli(), [1, 2, 3, 4]))
    )
    expected = reference.refits(predict, rows, Y).astype(float)
    assert_allclose(jl.loo(jl.Encoded(jl.MixedNB()), GAPS, Y).log_proba, expected)


def test_a_count_is_filled_with_a_count():
    fitted = jl.fit(jl.Encoded(jl.PoissonNB(), impute=True), [1, 2, None, 5], [0, 0, 1, 1])
    assert fitted.params.fill.tolist() == [3] and fitted.status == 0


@pytest.mark.filterwarnings("ignore:The best .* edge")
def test_a_sweep_encodes_once_and_gives_the_same():
    found = jl.sweep(jl.Encoded(jl.LDA()), FRAME, Y, grid={"model.shrinkage": [0, 0.5]})
    for value, shrinkage in zip(found.log_loss, (0, 0.5), strict=True):
        refits = reference.refits(exact.classifier(2, exact.lda(shrinkage)), by_hand(FRAME), Y)
        assert_allclose(value, -float(refits[np.arange(24), Y].mean()))


def test_gaps_new_levels_and_identifiers_are_refused_by_column():
    with pytest.raises(ValueError, match=r"column '\w+'.*impute=True"):
        jl.loo(jl.Encoded(MODEL), GAPS, Y)
    with pytest.raises(ValueError, match=r"'IV' at row 0, column 'stage'.*not seen"):
        jl.fit(jl.Encoded(MODEL), FRAME, Y).predict(FRAME[:1].assign(stage="IV"))
    for age, fault in (
        ([f"id{row}" for row in range(24)], "has 24 levels"),
        ([str(row // 2) if row else "<5" for row in range(24)], "holds numbers as text.*'<5'"),
        (["", "old"] * 12, "holds blank text"),
    ):
        with pytest.raises(ValueError, match=f"'age' of X {fault}"):
            jl.fit(jl.Encoded(MODEL), FRAME.assign(age=age), Y)
    with pytest.raises(TypeError, match=r"'stage'.*jl\.Encoded"):
        jl.fit(MODEL, FRAME, Y)
