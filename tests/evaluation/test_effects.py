"""Contrasts, intervals, covariances and joint tests, against statsmodels and refits."""

import pickle
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit

import jaxlin as jl
from jaxlin.basis import Columns, Identity, Product, Spline
from tests import user_models
from tests.stored import samples

N, RANDOM = 150, np.random.default_rng(5)
FRAME = pd.DataFrame(
    {
        "age": RANDOM.uniform(40, 80, N),
        "stage": RANDOM.choice(["I", "II", "III"], N),
        "x": RANDOM.normal(size=N),
    }
)
ETA = ((FRAME.age - 60) / 15) ** 2 - 1 + (FRAME.stage == "III") * FRAME.x
EVENT, COUNT = RANDOM.random(N) < expit(ETA), RANDOM.binomial(40, np.exp(ETA / 3) / 20)
AMOUNT, X = ETA + RANDOM.normal(size=N), FRAME[["age", "x"]].to_numpy()
GROUPS = np.arange(N) % 15
CURVE, STAGE = Columns("age", Spline(knots=[45, 60, 75])), Columns("stage")
BASIS = CURVE + STAGE + Columns("x") + Columns("x") * STAGE + CURVE * STAGE
# patsy's own spline has other columns, which span the same curves.
FORMULA = (
    "y ~ (cr(age, knots=[60], lower_bound=45, upper_bound=75, constraints='center') + x) * stage"
)
PATIENT = {"age": 50, "stage": "III", "x": 1.0}
PAIRS = pd.DataFrame({"age": [70, 50], "stage": ["III", "I"], "x": [0.0, 1.0]})
CASES = {
    "logistic": (jl.Logistic(l2=0), EVENT, sm.families.Binomial()),
    "poisson": (jl.GLM(jl.families.Poisson(), l2=0), COUNT, sm.families.Poisson()),
    "gaussian": (jl.GLM(l2=0), AMOUNT, sm.families.Gaussian()),
}


@pytest.fixture(autouse=True)
def evaluated():
    with jl.compilation("never"):
        yield


@cache
def ours(case):
    model, y, _ = CASES[case]
    return jl.fit(jl.Encoded(jl.WithBasis(model, BASIS)), FRAME, y, tol=1e-10)


@cache
def theirs(case):
    _, y, family = CASES[case]
    rows = FRAME.assign(y=np.asarray(y, float))
    return smf.glm(FORMULA, rows, family=family).fit(tol=1e-13, use_t=case == "gaussian")


@pytest.mark.parametrize("case", CASES)
def test_intervals_contrasts_and_terms_equal_statsmodels_through_all_wrappers(case):
    fitted, peer = ours(case), theirs(case)
    rows = pd.concat([PAIRS, pd.DataFrame([PATIENT])])
    matrix = np.asarray(peer._transform_predict_exog(rows)[0])
    linear = peer.t_test(matrix)
    found, mean = fitted.interval(rows, level=0.9), peer.family.link.inverse
    assert_allclose(found.estimate, mean(linear.effect), 1e-6)
    assert_allclose(np.transpose([found.low, found.high]), mean(linear.conf_int(0.1)), 1e-6)

    found, test = fitted.contrast(PAIRS, PATIENT), peer.t_test(matrix[:2] - matrix[2:])
    expected = [test.effect, *test.conf_int().T, test.pvalue, test.sd]
    assert_allclose(
        [found.estimate, found.low, found.high, found.p_value, found.standard_error], expected, 1e-6
    )

    terms = fitted.summary().terms
    assert {name: term.df for name, term in terms.items()} == {"age": 6, "stage": 8, "x": 3}
    for name, mark in {"age": "cr(", "stage": "stage[", "x": "x"}.items():
        own = [mark in each if name != "x" else each.startswith("x") for each in peer.params.index]
        test = peer.wald_test(np.eye(len(own))[own], scalar=True, use_f=case == "gaussian")
        assert terms[name].p_value == pytest.approx(test.pvalue, rel=1e-5)


def test_results_print_their_ratios_and_become_frames():
    contrast = pickle.loads(
        pickle.dumps(ours("logistic").contrast(pl.DataFrame(PAIRS.to_dict("list")), PATIENT))
    )
    assert "odds ratio" in repr(contrast) and "y = True" in contrast._repr_html_()
    assert_allclose(pd.DataFrame(contrast.to_dict())["odds_ratio_low"], np.exp(contrast.low))
    assert "rate ratio" in repr(ours("poisson").contrast(PAIRS, PATIENT))
    assert "ratio" not in repr(ours("gaussian").contrast(PAIRS, PATIENT))
    with pytest.warns(jl.FitWarning, match="do not differ"):
        same = ours("logistic").contrast(PATIENT, PATIENT | {"Age": 70})
    assert (same.estimate, same.low, same.high, same.p_value) == (0, 0, 0, 1)
    summary = pickle.loads(pickle.dumps(ours("logistic"))).summary()
    assert "x:stage=III" in summary.coef and "age[2]:stage=II" in summary.spline_features
    assert "stage=II" in summary.spline_features and "interaction" in summary.notes[-1]
    assert pd.DataFrame(summary.terms.to_dict()).shape == (3, 4)


@pytest.mark.parametrize("intercept", [True, False])
def test_the_covariance_has_names_and_an_offset_enters_the_interval(intercept):
    offset, model = np.arange(N) % 3 / 9, jl.Logistic(l2=0, intercept=intercept)
    fitted = jl.fit(model, FRAME[["age", "x"]], EVENT, offset=offset, tol=1e-10)
    rows = sm.add_constant(X) if intercept else X
    peer = sm.GLM(EVENT.to_numpy(), rows, sm.families.Binomial(), offset=offset).fit(tol=1e-13)
    covariance = fitted.summary().covariance
    assert covariance.names == ("(intercept)", "age", "x")[1 - intercept :]
    assert_allclose(np.asarray(covariance), peer.cov_params(), 1e-6)
    assert covariance["age", "x"] == covariance.matrix[-2, -1]
    expected = peer.get_prediction(rows, offset=offset).conf_int()
    assert_allclose(fitted.interval(X, offset=offset).low, expected[:, 0], 1e-6)


def test_a_column_far_from_0_and_sparse_rows_lose_nothing():
    model, shift = jl.GLM(l2=0), np.array([0, 2.0**30])
    rows = (X * 2**10).round() / 2**10
    near = jl.fit(model, rows, AMOUNT).interval(rows[:3])
    far = jl.fit(model, rows + shift, AMOUNT).interval(rows[:3] + shift)
    assert_allclose(far.high - far.low, near.high - near.low, 1e-5)
    sparse = scipy.sparse.csr_array(rows)
    assert_allclose(jl.fit(model, sparse, AMOUNT).interval(sparse[:3]).low, near.low, 1e-6)


def test_three_classes_have_a_covariance_joint_tests_and_intervals_but_no_contrast():
    y = np.digitize(AMOUNT, [-1, 0.5])
    fitted = jl.fit(jl.Logistic(l2=0), X, y, tol=1e-10)
    peer = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0, tol=1e-13)
    covariance, params = peer.cov_params(), peer.params.T.ravel()
    assert_allclose(np.asarray(fitted.summary().covariance), covariance, 1e-5)
    statistic = params[[2, 5]] @ np.linalg.solve(covariance[2::3, 2::3], params[[2, 5]])
    assert fitted.summary().terms["x1"].p_value == pytest.approx(stats.chi2.sf(statistic, 2))

    def log_odds(params):
        return logit(peer.model.predict(params.reshape(2, 3).T, np.array([[1, *X[0]]]))[0])

    slopes = (
        np.array([log_odds(params + h) - log_odds(params - h) for h in 1e-6 * np.eye(6)]) / 2e-6
    )
    errors = np.sqrt(np.diag(slopes.T @ covariance @ slopes))
    found = fitted.interval(X[:1])
    assert_allclose(found.low[0], expit(log_odds(params) - stats.norm.ppf(0.975) * errors), 1e-5)
    assert len(found.to_dict()["class"]) == 3
    with pytest.raises(ValueError, match="3 classes"):
        fitted.contrast(X[:1], X[1:2])


def test_with_groups_all_rests_on_the_jackknife():
    fitted = jl.fit(jl.Encoded(jl.GLM(l2=0)), FRAME, AMOUNT, groups=GROUPS)
    rows = np.column_stack(
        [np.ones(N), FRAME.age, FRAME.stage == "II", FRAME.stage == "III", FRAME.x]
    )
    coef = np.linalg.lstsq(rows, AMOUNT)[0]
    changes = [np.linalg.lstsq(rows[g != GROUPS], AMOUNT[g != GROUPS])[0] - coef for g in range(15)]
    covariance, summary = 14 / 15 * np.transpose(changes) @ changes, fitted.summary()
    assert_allclose(np.asarray(summary.covariance), covariance, 1e-5)
    contrast = fitted.contrast(PATIENT | {"x": 2.0}, PATIENT)
    assert_allclose([contrast.low[0], contrast.high[0]], summary.interval["x"])
    assert summary.terms["x"].p_value == pytest.approx(summary.p_value["x"])
    df = min(summary.degrees_of_freedom[name] for name in ("stage=II", "stage=III"))
    hotelling = coef[2:4] @ np.linalg.solve(covariance[2:4, 2:4], coef[2:4])
    expected = stats.f.sf(hotelling * (df - 1) / (2 * df), 2, df - 1)
    assert summary.terms["stage"].p_value == pytest.approx(expected, rel=1e-4)


def test_a_joint_test_with_as_many_features_as_groups_is_withheld():
    model = jl.Encoded(jl.WithBasis(jl.GLM(l2=0), BASIS))
    terms = jl.fit(model, FRAME, AMOUNT, groups=np.arange(N) % 8).summary().terms
    assert np.isnan(terms["stage"].p_value) and "NaN marks" in repr(terms)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (jl.Logistic(l2=0), {"weights": 1 + GROUPS / 20}),
        (jl.PrincipalComponents(jl.Logistic(l2=0), 2), {}),
        (user_models.Probit(l2=0.0), {}),
        (user_models.Probit(l2=0.0), {"groups": GROUPS}),
    ],
)
def test_the_covariance_has_the_summarys_errors_on_its_diagonal(model, options):
    summary = jl.fit(model, X, EVENT, **options).summary()
    errors = list(summary.standard_error.values())
    assert_allclose(np.diag(summary.covariance.matrix) ** 0.5, errors, 1e-6)


@pytest.mark.slow
def test_firths_jackknife_is_never_surer_than_the_information():
    plain, grouped = (jl.fit(jl.Firth(), X, EVENT, groups=g).summary() for g in (None, GROUPS))
    assert_allclose(np.diag(plain.covariance.matrix) ** 0.5, list(plain.standard_error.values()))
    assert np.linalg.eigvalsh(grouped.covariance.matrix - plain.covariance.matrix).min() > -1e-12


def test_components_give_the_intervals_of_the_columns_that_they_span_but_no_terms():
    fitted = jl.fit(jl.PrincipalComponents(jl.GLM(l2=0), 2), X, AMOUNT)
    assert_allclose(fitted.interval(X).low, jl.fit(jl.GLM(l2=0), X, AMOUNT).interval(X).low, 1e-6)
    with pytest.raises(TypeError, match="principal components"):
        _ = fitted.summary().terms


def test_a_function_of_whole_rows_does_not_pass_for_one_of_every_column():
    def fit(basis):
        return jl.fit(jl.WithBasis(jl.GLM(l2=0), Identity() + basis), X, AMOUNT).summary()

    with pytest.raises(TypeError, match="Give a function its columns"):
        _ = fit(lambda row: jnp.log(row[0])).terms
    assert [term.df for term in fit(Columns([0], jnp.log)).terms.values()] == [2, 1]


def test_an_empty_cell_is_named_and_only_the_rows_that_need_it_lack_an_interval():
    frame = FRAME.assign(x=(FRAME.x > 0) & (FRAME.stage != "III"))
    basis = Columns("x") + STAGE + Columns("x") * STAGE
    with pytest.warns(jl.FitWarning, match=r"0 in every row.*\['x:stage=III'\]"):
        fitted = jl.fit(jl.Encoded(jl.WithBasis(jl.GLM(l2=0), basis)), frame, AMOUNT)
    rows = pd.DataFrame({"age": 50, "stage": ["II", "III"], "x": True})
    found = fitted.contrast(rows, rows.assign(x=False))
    means = AMOUNT[frame.stage == "II"].groupby(frame.x).mean()
    assert_allclose(found.estimate, [means[True] - means[False], np.nan])
    assert np.isnan(fitted.interval(rows).estimate).tolist() == [False, True] and "NaN" in repr(
        found
    )
    assert fitted.summary().terms["x"].df == 2


def test_a_product_of_a_factors_levels_points_to_the_interaction():
    model = jl.Encoded(jl.WithBasis(jl.Logistic(), Columns(["x", "stage"], Product())))
    with pytest.raises(ValueError, match=r"Columns\(\['x'\]\) \* Columns\(\['stage'\]\)"):
        jl.fit(model, FRAME, EVENT)


def test_an_interaction_multiplies_each_pair_and_prints_as_it_is_typed():
    basis = (Columns([0]) + jnp.sum) * Identity()
    assert basis([[2, 3]]).tolist() == [[4, 6, 10, 15]] and repr(basis).endswith(") * Identity()")
    assert (jnp.sum * Identity())([[2, 3]]).tolist() == [[10, 15]]


def test_an_interaction_of_filled_values_is_made_again_in_each_fold():
    frame = FRAME[:24].assign(x=FRAME.x[:24].mask(np.arange(24) % 5 == 0))
    model = jl.WithBasis(jl.GLM(), Columns("x") + Columns("x") * STAGE)
    held = jl.loo(jl.Encoded(model, impute=True), frame, AMOUNT[:24])
    for row in (0, 1):
        x = frame.x.fillna(frame.x.drop(row).mean())
        rows = np.column_stack([x, x * (frame.stage == "II"), x * (frame.stage == "III")])
        refit = jl.fit(jl.GLM(), np.delete(rows, row, 0), AMOUNT[:24].drop(row))
        assert_allclose(held.predictions[row], refit.predict(rows[[row]])[0], atol=1e-5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (jl.Logistic(), "the penalty pulls .* use l2=0"),
        (jl.SelectFeatures(jl.Logistic(l2=0), k=1), "were selected"),
        (jl.Tuned(jl.Logistic(), {"l2": [0, 1]}), "ignore that choice"),
        (jl.LDA(), "no summary"),
    ],
)
@pytest.mark.filterwarnings("ignore:The best l2")
def test_all_are_refused_where_the_summary_has_no_intervals(model, message):
    fitted = jl.fit(model, X[:40], EVENT[:40])
    for ask in (
        lambda: fitted.contrast(X[:1], X[1:2]),
        lambda: fitted.interval(X),
        lambda: fitted.summary().terms,
        lambda: fitted.summary().covariance,
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            ask()


def test_an_interval_near_1_is_printed_with_enough_digits_to_read():
    fitted = jl.fit(jl.Logistic(l2=0), 1000 * X, EVENT)
    assert "1 to 1 " not in repr(fitted.summary()) + repr(fitted.contrast([[5e4, 1]], [[5e4, 0]]))


def test_other_bad_requests_are_refused():
    with pytest.raises(ValueError, match="a has 2 rows and b has 3"):
        ours("logistic").contrast(PAIRS, FRAME[:3])
    with pytest.raises(TypeError, match="likelihood or a fit of its own"):
        jl.fit(user_models.Probit(l2=0.0), X, EVENT).contrast(X[:1], X[1:2])
    with pytest.raises(TypeError, match="needs concrete"):
        jax.jit(jl.fit(jl.GLM(l2=0), X, AMOUNT).interval)(X)


def test_a_fit_that_was_stored_without_a_covariance_says_to_fit_again():
    stored = pickle.loads((samples.FOLDER / "format-2.pickle").read_bytes())
    fits = [thing for thing, *_ in stored if isinstance(thing, jl.Fit)]
    rates = next(each for each in fits if each._has_offset)
    with pytest.raises(ValueError, match=r"stored without one.* Fit the model again"):
        rates.contrast(samples.X[:1], samples.X[1:2])


def test_a_penalised_fit_keeps_no_matrix():
    assert len(pickle.dumps(jl.fit(jl.GLM(), RANDOM.normal(size=(N, 100)), AMOUNT))) < 20_000


def test_new_rows_may_have_further_columns_in_any_form():
    fitted, more = ours("logistic"), FRAME[:2].assign(id=["a", "b"], seen=pd.Timestamp(0))
    expected = fitted.proba(FRAME[:2])
    for rows in (
        more[more.columns[::-1]],
        more.to_dict("records"),
        pl.DataFrame(more.to_dict("list")),
    ):
        assert_allclose(fitted.proba(rows), expected)
    assert_allclose(fitted.proba(more.iloc[0]), expected[:1])
    with pytest.raises(ValueError, match=r"lacks \['age'\] and adds \['Age'"):
        fitted.proba(more.rename(columns={"age": "Age"}))


@pytest.mark.parametrize("age", [50 * 365, 50 / 10, -200])
def test_a_value_in_other_units_gets_a_warning_that_names_it(age):
    with pytest.warns(jl.FitWarning, match=f"{age:g} at row 1, column 'age', far outside"):
        ours("gaussian").predict([PATIENT, PATIENT | {"age": age}])


@pytest.mark.parametrize("row", [5, 299])
def test_so_does_one_among_many_rows(row):
    rows = np.tile(X, (2, 1))
    rows[row, 1] = 99
    with pytest.warns(jl.FitWarning, match=f"99 at row {row}, column 'x1'"):
        jl.fit(jl.GLM(), X, AMOUNT).predict(np.ascontiguousarray(rows))


def test_an_unusual_value_or_an_unused_column_gets_none_but_an_empty_row_does():
    assert np.isfinite(ours("gaussian").predict([PATIENT | {"age": a} for a in (18, 105)])).all()
    model = jl.Encoded(jl.WithBasis(jl.GLM(), Columns("x")), impute=True)
    fitted = jl.fit(model, FRAME, AMOUNT)
    assert fitted.predict(PATIENT | {"age": 1e6}) == fitted.predict(PATIENT | {"age": None})
    with pytest.warns(jl.FitWarning, match="Every value is missing in row 1"):
        fitted.predict([PATIENT, dict.fromkeys(PATIENT)])
