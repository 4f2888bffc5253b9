"""Each stage, as users get it: `.ci/run` compiles these with XLA's optimisations."""

import numpy as np
import pytest
import scipy.sparse

import jaxlin as jl
from jaxlin._engine.stage import FoldByFold, Stage
from jaxlin._glm import shapes
from tests import reference, stages, user_models
from tests import reference_coupled as coupled
from tests import reference_generative as exact
from tests import reference_glm as glm
from tests import reference_lasso as lasso
from tests import reference_study as study

pytestmark = pytest.mark.optimised
NARROW, WIDE, TALL = reference.sample(30, 3), reference.sample(16, 90), reference.sample(4100, 2)
WORDS = np.round(np.abs(WIDE[0]) / 3), WIDE[1]
GAPS = np.where(np.random.default_rng(1).random((30, 3)) < 0.06, np.nan, NARROW[0]), NARROW[1]
OUTLYING = NARROW[0] + 1e9 * (np.arange(90) == 0).reshape(30, 3), NARROW[1]
RIDGE, LASSO = reference.logistic(2), lasso.logistic(2, l1=0.8, l2=0.0)
SPARSE_FIT, SPLINE = jl.Logistic(l1=0.8, l2=0.0), jl.basis.Spline(knots=[-1.0, 0.1, 1.2])


def on_spline(X, y, weights, new):
    return RIDGE(np.asarray(SPLINE(X)), y, weights, np.asarray(SPLINE(new)))


def best_of_two(X, y, weights, new):
    candidates = [reference.logistic(2, l2) for l2 in (0.01, 100.0)]
    losses = [study.loss("log_loss", reference.refits(each, X, y), y) for each in candidates]
    return candidates[np.argmin(losses)](X, y, weights, new)


CASES = {
    "SharedSteps": (jl.Logistic(), RIDGE, NARROW),
    "SharedSteps, with gaps": (
        jl.Encoded(jl.WithBasis(jl.Logistic(), SPLINE), impute=True),
        study.imputed(on_spline),
        GAPS,
    ),
    "SharedChords": (jl.Cox(), coupled.cox(), coupled.censored_sample(40, 2, digits=1)),
    "SharedChords, of levels": (jl.Ordinal(), coupled.ordinal(3), reference.sample(40, 2, 3)),
    "Expanded": (jl.Logistic(), RIDGE, TALL),
    "DualSteps": (jl.Logistic(), RIDGE, WORDS),
    "Spectral": (jl.GLM(), glm.predictor(glm.gaussian()), glm.sample("Gaussian", 16, 90)),
    "Frozen": (SPARSE_FIT, LASSO, NARROW),
    "OwnSupports": (
        jl.Logistic(l1=1.0, l2=0.0),
        lasso.logistic(2, l1=1.0, l2=0.0),
        reference.sample(24, 4),
    ),
    "WorkingSets": (SPARSE_FIT, LASSO, WIDE),
    "OwnNewton, on selected columns": (
        jl.SelectFeatures(SPARSE_FIT, 5),
        study.selected(LASSO, 5),
        WIDE,
    ),
    "OwnNewton, on components": (
        jl.PrincipalComponents(jl.Logistic(), 2),
        study.on_components(RIDGE, 2, False),
        WIDE,
    ),
    "OwnNewton, without a Hessian": (
        jl.Logistic(),
        reference.logistic(3),
        reference.sample(30, 4, 3),
    ),
    "Nested": (
        jl.SelectFeatures(jl.Tuned(jl.Logistic(), {"l2": [0.01, 100.0]}), 2),
        study.selected(best_of_two, 2),
        (NARROW[0][:10], np.arange(10) % 2),
    ),
    "Downdates": (jl.LDA(), exact.classifier(2, exact.lda()), NARROW),
    "Recomputed": (jl.GaussianNB(), exact.classifier(2, exact.gaussian_nb()), OUTLYING),
    "ChordSteps": (
        user_models.ConvexCounts(l2=4.0),
        glm.predictor(glm.poisson(), l2=4.0),
        glm.sample("Poisson", 30, 3),
    ),
    "Refits": (user_models.Probit(), reference.probit(1.0), NARROW),
}


def test_every_stage_has_a_case():
    kinds = {*Stage.__subclasses__(), *FoldByFold.__subclasses__()} - {FoldByFold}
    assert {name.split(",")[0] for name in CASES} == {kind.__name__ for kind in kinds}
    assert not any(kind.__subclasses__() for kind in kinds)


@pytest.mark.parametrize("case", CASES)
def test_the_folds_that_a_stage_solves_equal_refits(case, monkeypatch):
    (model, predict, (X, y)), stage = CASES[case], case.split(",")[0]
    monkeypatch.setattr(shapes, "SMALL", 0)
    if case.endswith("without a Hessian"):
        monkeypatch.setattr(shapes, "DEAR", 0)
        monkeypatch.setattr(shapes.Shapes, "suits_downdates", lambda *_: False)
        monkeypatch.setattr("jaxlin._glm.fit._with_hessian", None)
    with stages.watching() as finished:
        held = jl.loo(model, scipy.sparse.csr_array(X) if stage == "DualSteps" else X, y)
    assert finished[stage] and not held.status.any()
    values = held.predictions if y.dtype.kind == "f" else held.log_proba
    values = np.log(values) if stage == "ChordSteps" else np.asarray(values)
    for row in finished[stage][:12]:
        kept = np.arange(len(y)) != row
        expected = predict(X[kept], y[kept], np.ones(len(y) - 1), X[[row]])[0].astype(float)
        allowed = min(held.error_bound[row], 2e-6) + 1e-9 * (1 + np.abs(expected))
        assert np.all(np.abs(values[row] - expected) <= allowed)
