import warnings

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import naive_bayes as peers
from sklearn.feature_extraction.text import CountVectorizer

import jaxlin as jl
from jaxlin.models import naive_bayes
from tests import reference, transforms
from tests import reference_generative as exact

RNG = np.random.default_rng(0)
X, Y = RNG.poisson([0.1, 0.3, 1, 1, 6], (18, 5)).astype(float), np.arange(18) % 3
WEIGHTS = np.where(np.arange(18) == 4, 1e10, RNG.uniform(0.2, 3, 18)) * (np.arange(18) != 9)
GROUPS = np.arange(18) // 4
FAMILIES = {
    "multinomial": (lambda a: jl.MultinomialNB(alpha=a), exact.multinomial),
    "bernoulli": (lambda a: jl.BernoulliNB(alpha=a), exact.bernoulli),
    "poisson": (lambda a: jl.PoissonNB(prior=jl.Gamma(shape=a, rate=1)), exact.poisson_nb),
}


@pytest.mark.parametrize("name", ["MultinomialNB", "BernoulliNB", "CategoricalNB"])
def test_loo_equals_scikit_learns_refits(name):
    sizes = {"min_categories": X.max(axis=0).astype(int) + 1} if name == "CategoricalNB" else {}

    def predict(X, y, weights, X_new):
        return getattr(peers, name)(alpha=0.5, **sizes).fit(X, y, weights).predict_log_proba(X_new)

    weights = np.minimum(WEIGHTS, 2)
    held = jl.loo(getattr(jl, name)(alpha=0.5), X, Y, weights=weights)
    assert_allclose(held.log_proba, reference.refits(predict, X, Y, weights), atol=1e-12)


@pytest.mark.parametrize("groups", [None, GROUPS], ids=["rows", "groups"])
@pytest.mark.parametrize("family", FAMILIES)
def test_sparse_counts_give_the_refits_with_little_smoothing_and_a_heavy_row(family, groups):
    build, densities = FAMILIES[family]
    for alpha in (1, 1e-12, 0)[: 2 if family == "poisson" else 3]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", jl.FitWarning)
            held = jl.loo(
                build(alpha), scipy.sparse.csr_array(X), Y, weights=WEIGHTS, groups=groups
            )
        expected = reference.refits(exact.classifier(3, densities(alpha)), X, Y, WEIGHTS, groups)
        assert_allclose(held.log_proba, expected.astype(float), atol=1e-11)
        assert np.all(held.status[np.isnan(expected).any(axis=1)] == jl.Status.SINGULAR)


@pytest.mark.parametrize("family", ["multinomial", "bernoulli"])
def test_sparse_counts_have_derivatives(family):
    build, densities = FAMILIES[family]

    def loss(point):
        predict = exact.classifier(3, densities(point[0]))
        return reference.refits(predict, X, Y, point[1:])[np.arange(18), Y].sum()

    def ours(point):
        return jl.loo(
            build(point[0]), scipy.sparse.csr_array(X), Y, weights=point[1:]
        ).log_score.sum()

    point, direction = np.ones(19), np.sin(np.arange(1, 20))
    assert_allclose(
        transforms.jit(jax.grad(ours))(point) @ direction, reference.slope(loss, point, direction)
    )


def test_float32_keeps_its_digits_over_a_large_vocabulary():
    words = scipy.sparse.random_array((200, 20_000), density=1e-3, rng=0, dtype=np.float32).tocsr()
    y, peer = np.arange(200) % 2, peers.BernoulliNB()
    expected = peer.fit(words[1:].astype(float), y[1:]).predict_log_proba(words[:1].astype(float))
    with jax.enable_x64(False):
        found = np.asarray(jl.loo(jl.BernoulliNB(), transforms.in_jax(words), y).log_proba)
    assert_allclose(found[:1], expected, rtol=0, atol=1e-3)


def test_sparse_counts_are_never_made_dense():
    words = scipy.sparse.eye_array(1001, 1003, format="csr")
    for build, _ in FAMILIES.values():
        program = jax.make_jaxpr(
            lambda a, build=build: jl.loo(build(a), words, np.arange(1001) % 2)
        )
        assert "1001,1003" not in str(program(1.0))


def test_without_smoothing_an_unseen_word_rules_a_class_out():
    fitted = jl.fit(jl.MultinomialNB(alpha=0), [[3, 0], [1, 1]], [0, 1])
    assert_allclose(fitted.proba([[2, 0], [0, 1]]), [[0.8, 0.2], [0, 1]])
    with pytest.raises(ValueError, match="no finite coefficients"):
        _ = fitted.linear
    fitted = jl.fit(jl.MultinomialNB(alpha=0), [[3, 0], [0, 1]], [0, 1])
    with pytest.warns(jl.FitWarning, match=r"1 of 2 rows \(1\).*probability 0 in every class"):
        fitted.predict([[2, 0], [1, 1]])


def test_the_textbook_example_from_raw_text():
    """Manning, Raghavan and Schütze, Introduction to Information Retrieval, example 13.1."""
    texts = ["Chinese Beijing Chinese", "Chinese Chinese Shanghai", "Chinese Macao"]
    vectorizer, model = CountVectorizer(), jl.MultinomialNB()
    fitted = jl.fit(model, vectorizer.fit_transform([*texts, "Tokyo Japan Chinese"]), list("cccj"))
    query = vectorizer.transform(["Chinese Chinese Chinese Tokyo Japan"])
    assert_allclose(fitted.params.probability[:, vectorizer.vocabulary_["chinese"]], [3 / 7, 2 / 9])
    joint = np.exp(naive_bayes.log_joint(model, fitted.params, query))
    assert_allclose(joint, [[0.000301, 0.000135]], atol=5e-7)
    assert_allclose(fitted.proba(query)[0, 0], 0.689759, atol=5e-7)


@pytest.mark.filterwarnings("ignore:Every value is missing")
def test_the_list_of_categories_is_the_same_in_every_fold():
    x, y = [0, 1, 0, 1, 2], [0, 0, 0, 1, 1]
    assert_allclose(jl.loo(jl.CategoricalNB(), x, y).proba[-1], [2 / 3, 1 / 3])
    fitted = jl.fit(jl.CategoricalNB(), x, y)
    assert_allclose(fitted.params.probability[0], [[3 / 6, 2 / 6, 1 / 6], [1 / 5, 2 / 5, 2 / 5]])
    with pytest.warns(jl.FitWarning, match="3 at row 0, column 0, a code that the fit has not"):
        assert_allclose(fitted.proba([3, -1, 0.5, np.nan]), [[0.6, 0.4]] * 4)


def test_an_exact_tie_goes_to_the_first_class():
    rows = [[1, 2, 3, 5, 7], [7, 5, 3, 2, 1]] * 2 + [[3, 3, 3, 3, 3]]
    for y in ([0, 1, 0, 1, 1], [1, 0, 1, 0, 1]):
        assert jl.loo(jl.MultinomialNB(), rows, y).predictions[4] == 0
        assert jl.fit(jl.MultinomialNB(), rows[:4], y[:4]).predict(rows[4:]) == 0


def changed(value):
    rows = X.copy()
    rows[7, 2] = value
    return rows


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (jl.MultinomialNB(), changed(-1), "-1 at row 7, column 2"),
        (jl.MultinomialNB(), scipy.sparse.csc_array(changed(-1)), "-1 at row 7, column 2"),
        (jl.MultinomialNB(), changed(np.nan), "NaN at row 7, column 2"),
        (jl.PoissonNB(), changed(0.5), "0.5 at row 7, column 2"),
        (jl.BernoulliNB(), changed(np.inf), "infinity at row 7, column 2"),
        (jl.CategoricalNB(), changed(-1), "-1 at row 7, column 2"),
        (jl.CategoricalNB(), changed(0.5), "0.5 at row 7, column 2"),
        (jl.CategoricalNB(), changed(1e9), "row 7, column 2. Codes must be below 1,000,000"),
        (jl.CategoricalNB(n_categories=20), changed(20), "20 at row 7, column 2"),
        (jl.CategoricalNB(n_categories=[20, 20]), X, "one for each of the 5 columns"),
    ],
)
def test_what_is_no_count_or_code_is_refused_by_place(model, rows, message):
    with pytest.raises(ValueError, match=message):
        jl.loo(model, rows, Y)


def test_new_rows_are_checked_too():
    fitted = jl.fit(jl.MultinomialNB(), X, Y)
    with pytest.raises(ValueError, match="-1 at row 7, column 2"):
        fitted.predict(changed(-1))
    assert_array_equal(np.isnan(jax.jit(fitted.proba)(changed(-1))[:, 0]), np.arange(18) == 7)
    with pytest.raises(ValueError, match="pass n_categories"):
        jax.jit(lambda X: jl.loo(jl.CategoricalNB(), X, Y))(X)
