"""`Classifier`, by scikit-learn's own checks and within its tools."""

import jax
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxlin as jl
from jaxlin.sklearn import Classifier
from tests import reference, user_models

pytestmark = pytest.mark.filterwarnings("ignore:'C' was deprecated")  # since scikit-learn 1.10
X, Y = reference.sample(60, 3, 3)
NAMES = np.array(["ash", "beech", "cedar"])[Y]
MODELS = [
    jl.Logistic(),
    jl.Firth(),
    jl.GaussianNB(),
    jl.MultinomialNB(),
    jl.BernoulliNB(),
    jl.CategoricalNB(),
    jl.PoissonNB(),
    jl.MixedNB(),
    jl.LDA(shrinkage=0.1),
    jl.QDA(shrinkage=0.1),
    jl.Fisher(shrinkage=0.1),
    jl.OneVsRest(jl.GaussianNB()),
    jl.SelectFeatures(jl.GaussianNB(), k=2),
    jl.Tuned(jl.MultinomialNB(), {"alpha": [0.1, 1]}),
    jl.Encoded(jl.MultinomialNB()),
    jl.WithBasis(jl.GaussianNB(), jl.basis.Identity()),
]
# tests/test_conformance.py shows that these models' weights equal deleted and repeated rows.
OF_WEIGHTS = (
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
    "check_classifiers_one_label_sample_weights",
)
EXCUSED = {
    jl.Firth: dict.fromkeys(OF_WEIGHTS, "it has no fewer columns than rows, so no estimate exists"),
    jl.PoissonNB: dict.fromkeys(OF_WEIGHTS, "it passes fractions, which are no counts"),
    jl.CategoricalNB: dict.fromkeys(OF_WEIGHTS, "it passes fractions, which are no categories"),
}


def tight(**settings):
    return LogisticRegression(solver="newton-cholesky", tol=1e-12, **settings)


def with_checks(models):
    return parametrize_with_checks(
        [Classifier(model) for model in models],
        expected_failed_checks=lambda classifier: EXCUSED.get(type(classifier.model), {}),
        xfail_strict=True,
    )


MAIN = [
    model
    for model in MODELS
    if type(jl.traits(model).innermost) in (jl.Logistic, jl.GLM, jl.MixedNB)
]


# The checks fit to degenerate rows, and to repeated ones, on purpose.
@pytest.mark.filterwarnings("ignore::jaxlin.FitWarning")
@pytest.mark.slow
@pytest.mark.once
@with_checks([model for model in MODELS if model not in MAIN])
def test_scikit_learns_checks_pass_for_the_other_models(estimator, check):
    test_scikit_learns_checks_pass(estimator, check)


@pytest.mark.filterwarnings("ignore::jaxlin.FitWarning")
@pytest.mark.slow
@with_checks(MAIN)
def test_scikit_learns_checks_pass(estimator, check):
    with jax.enable_x64(False):
        check(estimator)


def test_it_computes_in_float64_with_the_flag_off_and_leaves_it_off():
    weights = np.arange(60) % 3
    with jax.enable_x64(False):
        ours = Classifier(jl.Logistic(l2=2.0)).fit(X, NAMES, sample_weight=weights)
        proba, coef, labels = ours.predict_proba(X), ours.coef_, ours.predict(X)
        assert jax.numpy.zeros(1).dtype == np.float32
    theirs = tight(C=0.5).fit(X, NAMES, sample_weight=weights)
    assert {type(proba), type(coef), type(labels)} == {np.ndarray}
    assert_allclose(proba, theirs.predict_proba(X), atol=1e-9)
    assert_allclose(coef, theirs.coef_, atol=1e-9)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-9)
    assert_array_equal(labels, theirs.predict(X))


def test_one_weight_for_all_rows_divides_the_penalty():
    heavy = Classifier(jl.Logistic(l2=2.0)).fit(X, Y, sample_weight=2)
    assert_allclose(heavy.coef_, tight().fit(X, Y).coef_, atol=1e-9)


def test_a_grid_search_of_a_pipeline_scores_as_scikit_learns_own_does():
    def search(last, grid):
        pipeline = make_pipeline(StandardScaler(), last)
        return GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3).fit(X, NAMES)

    ours = search(Classifier(jl.Logistic()), {"classifier__model__l2": [0.1, 1, 10]})
    theirs = search(tight(), {"logisticregression__C": [10, 1, 0.1]})
    assert_allclose(*(each.cv_results_["mean_test_score"] for each in (ours, theirs)), atol=1e-9)
    assert ours.best_estimator_[-1].model.l2 == [0.1, 1, 10][theirs.best_index_]


def test_fields_within_wrappers_are_parameters_and_the_model_given_stays_as_it_was():
    model = jl.SelectFeatures(jl.Logistic(), k=2)
    classifier = clone(Classifier(model)).set_params(model__k=1, model__model__l2=3.0)
    assert classifier.model == jl.SelectFeatures(jl.Logistic(l2=3.0), k=1) and model.k == 2
    assert classifier.get_params()["model__model__l2"] == 3.0
    classifier.set_params(model__shrinkage=0.5, model=jl.LDA())
    assert classifier.model == jl.LDA(shrinkage=0.5)
    with pytest.raises(ValueError, match=r"Invalid parameter 'model__C'.*model__shrinkage"):
        classifier.set_params(model__C=1)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_keeps_its_names_text_and_gaps_through_joblib(library, tmp_path):
    columns = {"size": [None, *X[1:, 0].tolist()], "soil": ["clay", "sand", "loam"] * 20}
    frame, model = library.DataFrame(columns), jl.Encoded(jl.Logistic(), impute=True)
    joblib.dump(Classifier(model).fit(frame, library.Series(NAMES)), tmp_path / "stored")
    loaded = joblib.load(tmp_path / "stored")

    size = np.append(X[1:, 0].mean(), X[1:, 0])
    clean = np.column_stack([size, np.arange(60) % 3 == 2, np.arange(60) % 3 == 1])
    expected = tight().fit(clean, NAMES).predict_proba(clean)
    assert_allclose(loaded.predict_proba(frame), expected, atol=1e-9)
    assert loaded.feature_names_in_.tolist() == ["size", "soil"]
    with pytest.raises(ValueError, match="same order"):
        loaded.predict(frame[["soil", "size"]])


@pytest.mark.parametrize("dtype", ["boolean", "Int64", "bool[pyarrow]"])
def test_nullable_labels_keep_their_type(dtype):
    labels = Classifier(jl.GaussianNB()).fit(X, pd.Series(Y > 0).astype(dtype)).predict(X)
    assert labels.dtype == (int if dtype == "Int64" else bool)


def test_a_lazy_frame_is_told_to_collect():
    with pytest.raises(TypeError, match="collect"):
        Classifier(jl.GaussianNB()).fit(pl.DataFrame(X).lazy(), Y)


@pytest.mark.slow
def test_a_users_model_and_other_processes_work():
    search = GridSearchCV(Classifier(user_models.Probit()), {"model__l2": [1.0]}, cv=2, n_jobs=2)
    proba = search.fit(X, Y > 0).predict_log_proba(X)
    assert_allclose(proba, reference.probit(1.0)(X, 1 * (Y > 0), np.ones(60), X), atol=1e-6)
    assert search.predict(X).dtype == bool


def test_only_what_the_model_has_is_offered():
    assert not hasattr(Classifier(jl.Encoded(jl.OneVsOne(jl.LDA()))), "predict_proba")
    assert not hasattr(Classifier(jl.QDA()).fit(X, Y), "coef_")
    chosen = [
        SelectFromModel(e).fit(X, Y).get_support() for e in (Classifier(jl.Logistic()), tight())
    ]
    assert_array_equal(*chosen)


def test_a_density_model_is_refused():
    with pytest.raises(TypeError, match="no classifier"):
        Classifier(user_models.Normal()).fit(X, Y)
