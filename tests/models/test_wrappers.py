import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.multiclass import OneVsRestClassifier

import jaxlin as jl
from jaxlin import basis
from tests import reference
from tests import reference_generative as exact

X, Y = reference.sample(18, 3, 3)
GRID = np.random.default_rng(2).normal(size=(300, 3))
TWO_CLASSES = exact.classifier(2, exact.lda())


def test_one_versus_rest_is_ambiguous_unless_exactly_one_class_claims_a_row():
    fitted = jl.fit(jl.OneVsRest(jl.LDA()), X, Y)
    peer = OneVsRestClassifier(LinearDiscriminantAnalysis(solver="lsqr")).fit(X, Y)
    claims = np.sum(peer.decision_function(GRID) > 0, axis=1)
    assert {0, 1, 2} <= set(claims)
    assert_array_equal(fitted.ambiguous(GRID), claims != 1)
    assert_array_equal(fitted.predict(GRID), peer.predict(GRID))
    assert_allclose(fitted.linear.scores(GRID), peer.decision_function(GRID))
    assert not jl.fit(jl.LDA(), X, Y).ambiguous(GRID).any()


def test_one_versus_one_is_ambiguous_where_the_votes_tie():
    fitted = jl.fit(jl.OneVsOne(jl.LDA()), X, Y)
    wins = exact.one_vs_one(3, TWO_CLASSES)(X, Y, np.ones(18), GRID)
    assert (wins.max(axis=1) == 1).any()
    assert_array_equal(fitted.ambiguous(GRID), wins.max(axis=1) == 1)
    assert_array_equal(fitted.predict(GRID), wins.argmax(axis=1))


def test_probabilities_are_refused_with_the_reason():
    model = jl.OneVsOne(jl.LDA())
    with pytest.raises(TypeError, match="labels only"):
        jl.fit(model, X, Y).proba(X)
    held = jl.loo(model, X, Y)
    for field in ("log_proba", "proba", "log_score", "log_loss", "brier"):
        with pytest.raises(TypeError, match="labels only"):
            getattr(held, field)
    wins = reference.refits(exact.one_vs_one(3, TWO_CLASSES), X, Y)
    assert held.error == pytest.approx(np.mean(wins.argmax(axis=1) != Y))
    assert_array_equal(held.ambiguous, wins.max(axis=1) == 1)


@pytest.mark.parametrize(
    ("wrapper", "combine"), [(jl.OneVsRest, exact.one_vs_rest), (jl.OneVsOne, exact.one_vs_one)]
)
def test_logistics_fast_rule_serves_and_a_missing_class_is_never_predicted(wrapper, combine):
    y = np.append(0, Y[1:] % 2 + 1)
    with pytest.warns(jl.FitWarning, match=r"^MISSING_CLASS in 1 of 18 rows \(0\)[^\n]*$"):
        held = jl.loo(wrapper(jl.Logistic()), X, y)
    assert held.error_bound.max() <= 1e-6
    scores = reference.refits(combine(3, reference.logistic(2)), X, y)
    assert_array_equal(held.predictions, scores.argmax(axis=1))


def test_kept_parameters_have_the_rows_first_and_then_the_fits():
    held = jl.loo(jl.OneVsOne(jl.LDA()), X, Y, keep_params=True)
    assert_allclose(held.params.inner.mean[0, 1, 1], X[1:][Y[1:] == 2].mean(axis=0))


def test_a_basis_keeps_the_fast_rule_and_takes_names():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = jl.WithBasis(jl.Logistic(), basis.Columns(["c", "a"]) + basis.Product())
    held, features = jl.loo(model, frame, Y % 2), np.column_stack([X[:, [2, 0]], X.prod(axis=1)])
    assert held.error_bound.max() <= 1e-6
    assert_allclose(
        held.log_proba, reference.refits(reference.logistic(2), features, Y % 2), atol=1e-6
    )


def test_wrappers_nest_either_way():
    expected = reference.refits(exact.one_vs_rest(3, TWO_CLASSES), np.cos(X), Y).argmax(axis=1)
    outer = jl.WithBasis(jl.OneVsRest(jl.LDA()), jnp.cos)
    for model in (outer, jl.OneVsRest(jl.WithBasis(jl.LDA(), jnp.cos))):
        assert_array_equal(jl.loo(model, X, Y).predictions, expected)
    with pytest.raises(TypeError, match="no linear form in X"):
        _ = jl.fit(outer, X, Y).linear


def test_a_basis_that_gives_nan_is_not_taken_for_a_missing_cell():
    model = jl.WithBasis(jl.GaussianNB(), jnp.log)
    with pytest.raises(ValueError, match="The basis gives nan at row"):
        jl.loo(model, X, Y)
    assert jax.jit(lambda X: jl.fit(model, X, Y).status)(X) == jl.Status.INVALID_INPUT


def test_what_cannot_be_wrapped_is_refused():
    with pytest.raises(TypeError, match="wraps an instance"):
        jl.OneVsOne(jl.LDA)
    for inner in (jl.Gaussian(), jl.OneVsOne(jl.LDA())):
        with pytest.raises(TypeError, match="gives probabilities"):
            jl.fit(jl.OneVsRest(inner), X, Y)


def test_a_models_traits_are_read_through_its_wrappers():
    core = jl.GLM(jl.families.Poisson())
    found = jl.traits(jl.Encoded(jl.Tuned(jl.PrincipalComponents(core, 2), {"k": [1, 2]})))
    assert found.innermost == core and found.changes_values and found.predicts_numbers
    assert found.takes_text and not (found.takes_missing or found.is_classifier)
    found = jl.traits(jl.Encoded(jl.SelectFeatures(jl.LDA(), 2), impute=True))
    assert found.takes_missing and found.gives_probabilities and not found.changes_values
    with pytest.raises(TypeError, match="must be an instance"):
        jl.traits(jl.LDA)
