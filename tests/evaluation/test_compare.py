import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxlin as jl
from tests import reference
from tests import reference_generative as exact

X, Y = reference.sample(24, 3, 3)
MODELS = {"lda": jl.LDA(), "bayes": jl.GaussianNB()}


@pytest.mark.parametrize("groups", [None, np.arange(24) // 3])
def test_differences_are_paired_by_fold(groups):
    found = pickle.loads(pickle.dumps(jl.compare(MODELS, X, Y, groups=groups)))
    predicts = exact.classifier(3, exact.lda()), exact.classifier(3, exact.gaussian_nb())
    values = np.array([reference.refits(one, X, Y, groups=groups) for one in predicts], float)
    for name, losses in (
        ("log_loss", -values[:, np.arange(24), Y]),
        ("error", values.argmax(2) != Y),
    ):
        folds = losses.reshape(2, 24 if groups is None else 8, -1).mean(axis=2)
        assert_allclose(getattr(found, name), folds.mean(axis=1))
        assert_allclose(getattr(found.standard_error, name), stats.sem(folds, axis=1))
        assert_allclose(getattr(found["bayes"].standard_error, name), stats.sem(folds[1]))
        gap = found.difference("bayes", "lda")
        assert_allclose(getattr(gap, name), np.mean(folds[1] - folds[0]), atol=1e-12)
        assert_allclose(getattr(gap.standard_error, name), stats.sem(folds[1] - folds[0]))
    assert found.names == ("lda", "bayes") and len(repr(found).splitlines()) == 5


def test_a_failed_model_and_a_missing_metric_are_nan():
    models = MODELS | {"votes": jl.OneVsRest(jl.GaussianNB())}
    with pytest.warns(jl.FitWarning, match="'lda', SINGULAR"):
        found = jl.compare(models, X[:, [0, 1, 1]], Y)
    assert np.isnan(found.error).tolist() == [True, False, False]
    assert np.isnan(found.log_loss).tolist() == [True, False, True]
    assert np.isnan(found.difference("bayes", "lda").error)


def test_bad_models_are_refused_by_name():
    with pytest.raises(TypeError, match="must be a dict"):
        jl.compare([jl.LDA()], X, Y)
    with pytest.raises(ValueError, match="'counts'"):
        jl.compare(MODELS | {"counts": jl.MultinomialNB()}, X, Y)
