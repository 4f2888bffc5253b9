"""Whatever carries names is matched by them, at every entry point."""

import copy
import pickle
from dataclasses import dataclass, replace

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

import jaxlin as jl
from jaxlin.models import fisher, gaussian, logistic
from jaxlin.sklearn import Classifier
from tests import reference, transforms, user_models

X, Y = reference.sample(18, 3)
NAMES, TURNED = ["age", "dose", "mass"], ["mass", "age", "dose"]
FRAME = pd.DataFrame(X, columns=NAMES)
VECTOR, COV = np.array([0.1, 2.0, 30.0]), np.array([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 4]])
SERIES = pd.Series(VECTOR, NAMES)[TURNED]
COV_FRAME = pd.DataFrame(COV, NAMES, NAMES).loc[TURNED, TURNED]
COVS = [
    COV_FRAME,
    COV_FRAME.loc[NAMES],
    COV_FRAME.reset_index(drop=True),
    pl.from_pandas(COV_FRAME),
]


def same(found, expected):
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert_allclose(ours, theirs, rtol=1e-12)


@pytest.mark.parametrize("cov", COVS, ids=["frame", "rows apart", "no index", "polars"])
def test_a_covariance_and_a_mean(cov):
    normal = jl.Normal(mean=SERIES, cov=cov)
    expected = multivariate_normal(VECTOR, COV).logpdf(X)
    for kept in (normal, pickle.loads(pickle.dumps(normal)), copy.deepcopy(normal)):
        assert_allclose(kept.log_prob(FRAME), expected)
    assert_allclose(normal.log_prob(FRAME.iloc[0]), expected[0])
    assert_allclose(jl.Normal(mean=SERIES[NAMES], cov=cov).log_prob(X), expected)

    plain = jl.Normal(mean=VECTOR, cov=COV)
    same(gaussian.mean_posterior(normal, cov, FRAME), gaussian.mean_posterior(plain, COV, X))
    model = replace(jl.Gaussian(mean_prior=normal, cov=cov), shrinkage=0.0)
    held = jl.loo(jl.Gaussian(mean_prior=plain, cov=COV), X)
    same(jl.loo(model, FRAME), held)
    same(transforms.jit(lambda model: jl.loo(model, FRAME).log_score)(model), held.log_score)
    assert_allclose(normal.log_prob(FRAME[:2].to_dict("records")), expected[:2])


@pytest.mark.parametrize("l2", [SERIES, SERIES.to_dict()], ids=type)
def test_a_penalty_for_each_feature(l2):
    expected = jl.loo(jl.Logistic(l2=VECTOR), X, Y)
    same(jl.loo(jl.Logistic(l2=l2), FRAME, Y), expected)
    same(jl.loo(jl.Encoded(jl.Logistic(l2=l2)), FRAME, Y), expected)
    classifier = Classifier(jl.Logistic(l2=l2)).fit(FRAME, Y)
    assert_array_equal(classifier.fit_.model.l2, VECTOR)


def test_tuned_settings_come_back_in_the_order_of_the_columns():
    def start(mean):
        model = jl.Gaussian(mean_prior=jl.Normal(mean=mean, cov=1), cov=1)
        with pytest.warns(jl.FitWarning, match="stopped short"):
            return jl.tune(model, FRAME, over="mean_prior.mean", steps=0).model.mean_prior.mean

    assert_allclose(start(SERIES), VECTOR)


def test_probabilities_of_classes_and_numbers_of_categories():
    y, prior = np.array(["no", "yes"])[Y], {"yes": 0.1, "no": 0.9}
    for given in (prior, pd.Series(prior)):
        assert_allclose(jl.fit(jl.LDA(class_prior=given), X, y).params.class_prior, [0.9, 0.1])
    sizes = pd.Series([2, 3, 4], NAMES)[TURNED]
    fitted = jl.fit(jl.CategoricalNB(n_categories=sizes), (FRAME > 0) * 1, y)
    assert fitted.params.n_categories == (2, 3, 4)


def test_coefficients_directions_and_centres():
    named, plain = (jl.Linear(coef=coef, intercept=1.0) for coef in (SERIES, VECTOR))
    for method in ("scores", "predict", "signed_distance", "project"):
        same(getattr(named, method)(FRAME), getattr(plain, method)(X))
    same(logistic.log_likelihood(named, FRAME, Y), logistic.log_likelihood(plain, X, Y))
    same(*(jl.log_posterior(jl.Logistic(), params, FRAME, Y) for params in (named, plain)))
    same(named.scores(FRAME.iloc[0]), plain.scores(X[:1]))
    slope = transforms.jit(
        jax.grad(lambda linear: jl.log_posterior(jl.Logistic(), linear, FRAME, Y))
    )
    assert_allclose(slope(named).coef, pd.Series(slope(plain).coef, NAMES)[TURNED])
    several = jl.Linear(coef=COV_FRAME.loc[NAMES], intercept=0.0)
    assert_allclose(several.boundary(0, 1).scores(FRAME), X @ (COV[0] - COV[1]))
    quadratic = jl.Quadratic(square=COV_FRAME, coef=SERIES, intercept=0.0)
    assert_allclose(quadratic.scores(FRAME), np.sum(X @ COV * X, axis=1) + X @ VECTOR)
    same(fisher.criterion(SERIES, FRAME, Y), fisher.criterion(VECTOR, X, Y))
    bumps = [jl.basis.RBF(centers=rows[:2], width=1) for rows in (FRAME[TURNED], X)]
    same(bumps[0](FRAME), bumps[1](X))


def test_a_setting_of_a_users_model():
    @dataclass(frozen=True)
    class Shifted(user_models.Normal):
        shift: object = None

        def fit(self, data):
            return super().fit(data) + self.shift

    assert_allclose(jl.fit(Shifted(shift=SERIES), FRAME).params, X.mean(axis=0) + VECTOR)


def test_names_that_do_not_match_are_never_passed_over():
    with pytest.raises(ValueError, match=r"l2 has the names.*lacks \['dose'\]"):
        jl.fit(jl.Logistic(l2=SERIES.rename({"dose": "dosis"})), FRAME, Y)
    with pytest.raises(TypeError, match="l2 is a dict"):
        jl.fit(jl.Logistic(l2=SERIES.to_dict()), X, Y)
    for model in (
        jl.Logistic(l2=SERIES.rename(str.upper)),
        jl.Logistic(l2=SERIES[NAMES].rename({"dose": "dosis"})),
        jl.WithBasis(jl.Logistic(l2=SERIES), abs),
        jl.SelectFeatures(jl.Logistic(l2=SERIES), 3),
    ):
        with pytest.warns(jl.FitWarning, match="matched by position"):
            jl.fit(model, FRAME, Y)
    with pytest.warns(jl.FitWarning, match="y has the index of X in another order"):
        logistic.log_likelihood(jl.Linear(coef=VECTOR, intercept=0.0), FRAME, pd.Series(Y)[::-1])
    assert_array_equal(jl.fit(jl.Logistic(l2=pd.Series(VECTOR)), FRAME, Y).model.l2, VECTOR)


def test_new_rows_in_any_order_and_as_dicts():
    frame = FRAME.assign(soil=["clay", "sand", "loam"] * 6)
    fitted = jl.fit(jl.Encoded(jl.LDA()), frame, Y)
    expected, turned = np.asarray(fitted.proba(frame)), frame[["soil", *TURNED]]
    for rows in (turned, pl.from_pandas(turned), turned.to_dict("records"), turned.to_dict("list")):
        assert_allclose(fitted.proba(rows), expected)
    for row in (turned.iloc[4], turned.iloc[4].to_dict()):
        assert_allclose(fitted.proba(row), expected[[4]])
    classifier = Classifier(jl.Encoded(jl.LDA())).fit(frame, Y)
    assert_allclose(classifier.predict_proba(turned.iloc[4].to_dict()), expected[[4]])
    with pytest.raises(ValueError, match=r"lacks \['soil'\]"):
        fitted.proba(FRAME.iloc[0].to_dict())
    with pytest.raises(TypeError, match="the fit's columns have none"):
        jl.fit(jl.LDA(), X, Y).proba(FRAME.iloc[0].to_dict())


@pytest.mark.parametrize(
    "form",
    [
        lambda codes: [(code // 2, "ab"[code % 2]) for code in codes],
        lambda codes: pd.Series([(code // 2, code % 2) for code in codes]),
        lambda codes: pd.MultiIndex.from_arrays([np.array(codes) // 2, np.array(codes) % 2]),
        lambda codes: [code and 2**63 + code for code in codes],
        lambda codes: [2**70 + code for code in codes],
        lambda codes: pl.Series([code and 2**63 + code for code in codes], dtype=pl.Int128),
    ],
    ids=["tuples", "series of tuples", "MultiIndex", "2**63", "2**70", "Int128"],
)
def test_group_names_may_be_tuples_or_vast_integers(form):
    codes, key = [row // 3 for row in range(18)], jax.random.key(0)
    same(jl.loo(jl.LDA(), X, Y, groups=form(codes)), jl.loo(jl.LDA(), X, Y, groups=codes))
    tests = [
        jl.permutation_test(key, jl.LDA(), X, Y, n_permutations=5, within=within).null
        for within in (form(codes), codes)
    ]
    assert_array_equal(*tests)


def test_vast_integers_stay_apart_as_labels():
    labels = [1, 2**63 + 1, 2**63 + 2]
    assert jl.fit(jl.LDA(), X, labels * 6).classes.tolist() == labels


def test_a_summary_has_one_true_row_for_each_name():
    with pytest.raises(ValueError, match=r"named '\(intercept\)'.*Rename"):
        jl.fit(jl.Logistic(), FRAME.rename(columns={"age": "(intercept)"}), Y).summary()
    summary = jl.fit(jl.Logistic(), FRAME.rename(columns={"age": "a\nge"}), Y).summary()
    assert "a\nge" in summary.coef and "\n  a\\nge " in repr(summary)
