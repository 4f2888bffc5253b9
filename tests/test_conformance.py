"""What every model must do. To add a model, add a `Case`."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from unittest import mock

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import jaxlin as jl
from jaxlin._data import features
from jaxlin._run import program
from jaxlin._run.mode import current_mode
from tests import reference, stages, transforms, user_models
from tests import reference_coupled as coupled
from tests import reference_generative as exact
from tests import reference_glm as glm
from tests import reference_lasso as lasso
from tests import reference_study as study


@dataclass(frozen=True)
class Case:
    """A model, an independent fit of it, and the path to a real-valued setting to vary."""

    model: jl.Model
    predict: Callable
    setting: str
    n_classes: int | None = 2
    n_features: int = 3
    atol: float = 1e-9
    counts: bool = False
    gaps: bool = False
    stage: str = "Downdates"  # the stage that does the work
    response: str | None = None  # the family that a numeric y is drawn from
    law: glm.Law | None = None  # and the one that it is fitted with
    ties: str | None = None  # for times and events

    def rows(self, seed=0):
        if self.ties:
            return coupled.censored_sample(18, self.n_features, seed, digits=1)
        if self.response:
            return glm.sample(self.response, 18, self.n_features, seed)
        X, y = reference.sample(18, self.n_features, self.n_classes or 2, seed)
        if self.counts:
            X = np.clip(np.round(X + 0.7), 0, 3)
        if self.gaps:
            X[[1, 5, 11], [0, 2, 0]] = np.nan
        return X, y if self.n_classes else None

    def at(self, value):
        return with_setting(self.model, self.setting.split("."), value)

    @property
    def labels_only(self):
        return isinstance(self.model, jl.OneVsRest | jl.OneVsOne)

    def values(self, held):
        """For a numeric `y`, the linear predictors."""
        if self.ties:
            return held.predictions
        if self.law:
            return self.law.link(np.asarray(held.predictions))
        return held._scores if self.n_classes else held.log_score

    def check(self, held, expected, *, refitted=False):
        assert not held.status.any()
        expected = expected.astype(float)
        assert_allclose(self.values(held), expected, rtol=1e-11, atol=self.atol)
        distance = np.abs(self.values(held) - expected) - 1e-11 * np.maximum(np.abs(expected), 1)
        assert np.all(distance.reshape(len(expected), -1).max(axis=1) <= held.error_bound)
        if self.stage in ("SharedSteps", "OwnNewton", "WorkingSets") and not refitted:
            assert held.error_bound.max() <= self.atol
        assert self.atol > 1e-9 or not self.model._traits.closed_form or not held.error_bound.any()


def with_setting(record, path, value):
    if not path:
        return value
    if path[0].isdigit():
        return [
            with_setting(each, path[1:], value) if place == int(path[0]) else each
            for place, each in enumerate(record)
        ]
    return replace(record, **{path[0]: with_setting(getattr(record, path[0]), path[1:], value)})


def logistic(n_classes, n_features=3, **settings):
    predict = reference.logistic(n_classes, **settings)
    return Case(
        jl.Logistic(**settings),
        predict,
        "l2",
        n_classes,
        n_features,
        atol=1e-6,
        stage="SharedSteps",
    )


def regression(model, response, law, setting, stage="SharedSteps", **settings):
    predict = glm.predictor(law, **settings)
    return Case(model, predict, setting, None, atol=3e-6, stage=stage, response=response, law=law)


def cox(n_features=3, stage="OwnNewton", setting="l2", ties="efron", **settings):
    model, predict = jl.Cox(ties=ties, **settings), coupled.cox(ties=ties, **settings)
    return Case(model, predict, setting, None, n_features, atol=1e-6, stage=stage, ties=ties)


def generative(model, densities, setting, n_classes=3, **options):
    predict = exact.classifier(n_classes, densities, model.class_prior, model.class_alpha)
    return Case(model, predict, setting, n_classes, **options)


def on_bumps(predict):
    def bumps(X):
        return np.exp(-cdist(X, np.eye(3), "sqeuclidean") / (2 * 1.5**2))

    return lambda X, y, weights, X_new: predict(bumps(X), y, weights, bumps(X_new))


def on_waves(predict):
    def waves(X):
        return np.hstack([np.cos(1.5 * X), np.sin(1.5 * X)])

    return lambda X, y, weights, X_new: predict(waves(X), y, weights, waves(X_new))


MIXED = jl.MixedNB(parts=[(jl.GaussianNB(), 0), (jl.PoissonNB(), 2), (jl.BernoulliNB(), 1)])
PARTS = (exact.gaussian_nb(), [0]), (exact.poisson_nb(), [2]), (exact.bernoulli(), [1])
COV = np.array([[2, 0.5, 0], [0.5, 1, 0], [0, 0, 1]])
TWO_GAUSSIANS = exact.classifier(2, exact.gaussian_nb())
CASES = {
    "logistic": logistic(2),
    "softmax-scaled-balanced": logistic(3, standardize=True, balanced=True),
    "logistic-wide-scaled": logistic(2, 40, standardize=True),
    "elastic-net-scaled": Case(
        jl.Logistic(l1=0.7, standardize=True),
        lasso.logistic(2, l1=0.7, standardize=True),
        "l1",
        n_features=12,
        atol=1e-6,
        stage="WorkingSets",
    ),
    "cox": cox(),
    "cox-breslow-wide-scaled": cox(24, ties="breslow", standardize=True),
    "cox-elastic-net": cox(6, "WorkingSets", "l1", l1=0.7),
    "ordinal": Case(jl.Ordinal(), coupled.ordinal(3), "l2", 3, atol=1e-6, stage="OwnNewton"),
    "ordinal-wide": Case(
        jl.Ordinal(), coupled.ordinal(4), "l2", 4, n_features=24, atol=1e-6, stage="OwnNewton"
    ),
    "ordinal-elastic-net-scaled": Case(
        jl.Ordinal(l1=0.7, standardize=True),
        coupled.ordinal(3, l1=0.7, standardize=True),
        "l1",
        3,
        n_features=6,
        atol=1e-6,
        stage="WorkingSets",
    ),
    "user-probit": Case(
        user_models.Probit(), reference.probit(1.0), "l2", atol=1e-6, stage="Refits"
    ),
    "user-density": Case(
        user_models.Normal(), reference.unit_normal, "scale", None, atol=1e-12, stage="Refits"
    ),
    "glm-gaussian-scaled": regression(
        jl.GLM(standardize=True), "Gaussian", glm.gaussian(), "family.dispersion", standardize=True
    ),
    "glm-negative-binomial": regression(
        jl.GLM(jl.families.NegativeBinomial(0.5)),
        "NegativeBinomial",
        glm.negative_binomial(0.5),
        "family.dispersion",
    ),
    "glm-poisson": regression(jl.GLM(jl.families.Poisson()), "Poisson", glm.poisson(), "l2"),
    "glm-gamma": regression(jl.GLM(jl.families.Gamma()), "Gamma", glm.gamma(), "family.dispersion"),
    "glm-binomial": regression(jl.GLM(jl.families.Binomial()), "Binomial", glm.binomial(), "l2"),
    "user-family": regression(jl.GLM(user_models.Counts()), "Poisson", glm.poisson(), "l2"),
    "user-convex": regression(
        user_models.ConvexCounts(l2=4.0), "Poisson", glm.poisson(), "l2", "ChordSteps", l2=4.0
    ),
    "poisson": Case(
        jl.Poisson(prior=jl.Gamma(shape=2, rate=1)),
        exact.poisson(2, 1),
        "prior.rate",
        None,
        1,
        counts=True,
    ),
    "gaussian": Case(jl.Gaussian(), exact.gaussian(), "shrinkage", None),
    "gaussian-map": Case(
        jl.Gaussian(mean_prior=jl.Normal(mean=[1, 0, 2], cov=0.5), cov=COV),
        exact.gaussian_map(np.array([1, 0, 2]), 0.5 * np.eye(3), COV),
        "mean_prior.cov",
        None,
    ),
    "gaussian-nb": generative(jl.GaussianNB(), exact.gaussian_nb(), "var_smoothing", gaps=True),
    "gaussian-nb-tied": generative(
        jl.GaussianNB(tie_classes=True, tie_features=True, class_alpha=2),
        exact.gaussian_nb(True, True),
        "class_alpha",
    ),
    "multinomial-nb": generative(jl.MultinomialNB(), exact.multinomial(), "alpha", counts=True),
    "categorical-nb": generative(
        jl.CategoricalNB(n_categories=4), exact.categorical(4), "alpha", counts=True, gaps=True
    ),
    "mixed-poisson-bernoulli-nb": generative(
        MIXED, exact.mixed(*PARTS), "parts.1.model.prior.shape", counts=True, gaps=True
    ),
    "lda": generative(jl.LDA(), exact.lda(), "shrinkage"),
    "qda-wide": generative(jl.QDA(shrinkage=0.3), exact.qda(0.3), "shrinkage", n_features=20),
    "fisher": Case(
        jl.Fisher(threshold="min_error"), exact.fisher_min_error(), "shrinkage", stage="Refits"
    ),
    "with-basis": Case(
        jl.WithBasis(jl.LDA(), jl.basis.RBF(centers=np.eye(3), width=1.5)),
        on_bumps(exact.classifier(2, exact.lda())),
        "basis.width",
    ),
    "firth": Case(
        jl.WithBasis(jl.Firth(), jl.basis.Fourier(frequencies=1.5)),
        on_waves(study.firth),
        "basis.frequencies",
        n_features=1,
        atol=1e-6,
        stage="Refits",
    ),
    "selected": Case(
        jl.SelectFeatures(jl.LDA(), k=2),
        study.selected(exact.classifier(3, exact.lda()), 2),
        "model.shrinkage",
        3,
        n_features=6,
        stage="Refits",
    ),
    "imputed": Case(
        jl.Encoded(jl.LDA(), impute=True),
        study.imputed(exact.classifier(2, exact.lda())),
        "model.shrinkage",
        gaps=True,
        stage="Refits",
    ),
    "three-steps": Case(
        jl.Encoded(
            jl.SelectFeatures(jl.PrincipalComponents(jl.Logistic(), 2, standardize=True), 4),
            impute=True,
        ),
        study.imputed(study.selected(study.on_components(reference.logistic(2), 2, True), 4)),
        "model.model.model.l2",
        n_features=6,
        gaps=True,
        atol=1e-6,
        stage="OwnNewton",
    ),
    "one-vs-rest": Case(
        jl.OneVsRest(jl.GaussianNB()), exact.one_vs_rest(3, TWO_GAUSSIANS), "model.var_smoothing", 3
    ),
    "one-vs-one": Case(
        jl.OneVsOne(jl.GaussianNB()), exact.one_vs_one(3, TWO_GAUSSIANS), "model.var_smoothing", 3
    ),
}
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, 18)
GROUPS = np.array([0, 1, 2, 3, 0, 1, 2, 4, 0, 5, 5, 6, 7, 7, 8, 9, 3, 4])


# These differ from another case only in a formula, or are a part of another.
VARIANTS = {"gaussian-nb-tied", "gaussian-map", "one-vs-one", "imputed", "with-basis"}
VARIANTS |= {"glm-gaussian-scaled", "glm-poisson", "glm-gamma", "glm-binomial"}
# The derivatives of these are the dearest to compile, and are built from those of other cases.
COMPOSED = {"one-vs-rest", "mixed-poisson-bernoulli-nb", "user-family", "qda-wide", "firth"}
# The same solver as other cases, with another penalty. `make test` has no time for them.
SLOW = {"cox-breslow-wide-scaled", "cox-elastic-net", "ordinal-wide", "ordinal-elastic-net-scaled"}
VARIANTS |= SLOW
optimised = pytest.mark.optimised


def marked(variants=VARIANTS, unoptimised=()):
    """The cases' names, with the marks by which CI selects them."""
    return [
        pytest.param(
            name,
            marks=[pytest.mark.variant] * (name in variants)
            + [pytest.mark.slow] * (name in SLOW)
            + [optimised] * (name not in unoptimised),
        )
        for name in CASES
    ]


@pytest.fixture(params=marked())
def case(request):
    """All is evaluated, or else all is compiled. `.ci/run` asks for each in turn."""
    with jl.compilation("always" if current_mode() == "always" else "never"):
        yield CASES[request.param]


@pytest.mark.parametrize("case", marked(unoptimised=CASES), indirect=True)
def test_the_plain_refits_equal_those_on_deleted_rows(case):
    test_loo_equals_refits_on_deleted_rows(case, method="refit")


def test_loo_equals_refits_on_deleted_rows(case, method="auto"):
    X, y = case.rows()
    for weights in (None, WEIGHTS):
        with stages.watching() as finished:
            held = jl.loo(case.model, X, y, weights=weights, method=method)
        case.check(held, reference.refits(case.predict, X, y, weights), refitted=method == "refit")
        assert stages.share(finished, case.stage if method == "auto" else "Refits") > 0.9


CLOSED_FORMS = {name for name, case in CASES.items() if case.stage == "Downdates"} - {
    "poisson",
    "one-vs-rest",
}


@pytest.mark.parametrize("case", marked(unoptimised=CLOSED_FORMS | {"fisher"}), indirect=True)
def test_a_group_is_held_out_together(case):
    X, y = case.rows()
    with stages.watching() as finished:
        held = jl.loo(case.model, X, y, weights=WEIGHTS, groups=GROUPS)
    case.check(held, reference.refits(case.predict, X, y, WEIGHTS, GROUPS))
    assert stages.share(finished, case.stage) >= 0.8


def test_zero_weight_equals_deleting_the_row(case):
    X, y = case.rows()
    X[4] = 3 if case.counts else 30 if case.law or case.ties else 1e3
    weights = np.where(np.isin(np.arange(18), [4, 9]), 0, 1.0)
    held = jl.loo(case.model, X, y, weights=weights)
    expected = reference.refits(case.predict, X, y, weights)
    case.check(held, expected)
    scores = expected if case.n_classes is None else expected[np.arange(18), y]
    if case.law:
        scores = case.law.log_density(y, case.law.mean(expected))
    if case.ties:
        scores = coupled.fold_scores(X, y, weights, case.predict, case.ties)
    if not case.labels_only:
        assert_allclose(held.log_loss, -float(scores[weights > 0].mean()), atol=case.atol)


def test_concrete_rows_are_read_once(case, monkeypatch):
    read, as_floats, (X, y) = [], features.as_floats, case.rows()

    def note(values, *arguments, **options):
        read.append(isinstance(values, np.ndarray))
        return as_floats(values, *arguments, **options)

    monkeypatch.setattr(features, "as_floats", note)
    jl.loo(case.model, X, y)
    assert sum(read) == 1


def test_weight_two_equals_two_copies_held_out_together(case):
    X, y = case.rows()
    # Efron's correction counts the rows with an event, whatever their weights.
    copied = np.flatnonzero(y[:, 1] == 0)[:2] if case.ties == "efron" else [2, 7]
    copies = np.append(np.arange(18), copied)
    twice = reference.refits(case.predict, X[copies], y if y is None else y[copies], groups=copies)
    case.check(jl.loo(case.model, X, y, weights=np.bincount(copies)), twice[:18])


def test_a_rows_own_label_never_affects_its_prediction(case):
    X, y = case.rows()
    if y is None:
        pytest.skip("a density model has no labels")
    before = case.values(jl.loo(case.model, X, y))
    for row in range(len(y)):
        other = np.roll(y, 1, axis=0) if case.law or case.ties else (y + 1) % case.n_classes
        changed = np.where(np.arange(len(y)) == row, other.T, y.T).T
        after = case.values(jl.loo(case.model, X, changed))
        assert_allclose(after[row], before[row], rtol=0, atol=2 * case.atol)


@pytest.mark.parametrize("case", marked(VARIANTS | COMPOSED), indirect=True)
def test_jit_vmap_and_grad_give_the_concrete_values_and_their_slopes(case):
    """One program serves for all three, since making it is most of the suite's time."""
    X, y = case.rows()

    def loss(value, X, weights, y=y):
        options = {"weights": weights, "n_classes": case.n_classes, "tol": 1e-11}
        held = jl.loo(case.at(value), X, y, **options)
        return case.values(held).mean() if case.labels_only else held.log_loss, held

    gradient = jax.grad(jax.jit(loss), (0, 1, 2), has_aux=True)
    arguments = np.array([0.7, 0.2]), X, WEIGHTS, y
    mapped = jax.vmap(gradient, (0, None, None, None))
    gradients, stacked = transforms.run_at_full_precision(mapped, *arguments)
    assert not stacked.status.any()
    for place, value in enumerate(arguments[0]):
        point = [value, X, WEIGHTS]
        expected, held = loss(*point)
        assert_allclose(case.values(stacked)[place], case.values(held), rtol=0, atol=1e-9)
        assert case.labels_only or np.isclose(stacked.log_loss[place], expected)
        for index, slopes in enumerate(gradients):
            if index == 1 and case.counts:
                continue
            direction = np.random.default_rng(index).normal(size=np.shape(point[index]))

            def along(moved, point=point, index=index):
                return loss(*point[:index], moved, *point[index + 1 :])[0]

            expected = reference.slope(along, point[index], direction)
            assert_allclose(np.vdot(slopes[place], direction), expected, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("case", marked(unoptimised=CASES), indirect=True)
def test_the_models_own_methods_multiply_at_full_precision(case):
    """A GPU's default keeps three digits. The verbs are checked with their derivatives, above."""
    X, y = case.rows()
    fitted = jl.fit(case.model, X, y)
    model, data = fitted.model, jl.Data(X=X, y=y, n_classes=case.n_classes)

    def methods(params, data):
        own = model.init(data), model.log_likelihood(params, data), model.log_prior(params, data)
        predict = fitted.predict if case.law or case.ties else fitted.ambiguous
        return own, getattr(params, "cov", None), y is not None and predict(data.X)

    def fit_and_methods(params, data):
        return model.fit(data), methods(params, data)

    transforms.assert_full_precision(jax.make_jaxpr(fit_and_methods)(fitted.params, data).jaxpr)


def test_float32_is_right_to_its_own_tolerance(case):
    X, y = case.rows()
    X = X.astype(np.float32)
    with jax.enable_x64(False):
        narrow = y.astype(np.float32) if np.asarray(y).dtype.kind == "f" else y
        held = jl.loo(case.model, transforms.in_jax(X), narrow)
        assert case.values(held).dtype == np.float32 and not held.status.any()
    expected = reference.refits(case.predict, X.astype(float), y)
    assert_allclose(np.asarray(case.values(held)), expected.astype(float), rtol=0, atol=1e-3)


def test_models_fits_and_results_survive_pickling(case):
    X, y = case.rows()
    fitted, held = jl.fit(case.model, X, y), jl.loo(case.model, X, y)
    stored = pickle.dumps((case.model, fitted, held))
    with jax.enable_x64(False):  # where a pickled JAX array would lose digits
        loaded = pickle.loads(stored)
    assert loaded[0] == case.model
    assert_allclose(case.values(loaded[2]), case.values(held), rtol=1e-14)
    chex.assert_trees_all_equal(loaded[1:], (fitted, held))
    assert repr(loaded[1:]) == repr((fitted, held))
    if case.law:
        expected = case.law.mean(case.predict(X, y, np.ones(18), X))
        assert_allclose(loaded[1].predict(X), expected, rtol=1e-8)
        assert_allclose(loaded[1].log_score(X, y), case.law.log_density(y, expected), rtol=1e-8)
    elif case.ties:
        assert_allclose(loaded[1].predict(X), case.predict(X, y, np.ones(18), X), atol=1e-8)
        assert_allclose(loaded[1].survival(X, 0.5), fitted.survival(X, 0.5), rtol=1e-14)
        assert_allclose(loaded[2].survival(0.5), held.survival(0.5), rtol=1e-14)
    elif y is not None:
        expected = case.predict(X, y, np.ones(18), X).astype(float)
        assert np.array_equal(loaded[1].predict(X), expected.argmax(axis=1))
        if not case.labels_only:
            assert_allclose(loaded[1].log_proba(X), expected, atol=case.atol)


def test_a_new_value_makes_no_new_program(case, compiled, monkeypatch):
    monkeypatch.setattr(program, "Evaluator", evaluators := mock.Mock(wraps=program.Evaluator))

    def programs():
        # Where all is compiled, an evaluator only checks that a program may run on threads.
        return len(compiled) + evaluators.call_count * (current_mode() != "always")

    def run(model, order, **options):
        X, y = case.rows()
        for verb in (jl.fit, jl.loo):
            verb(model, X[order], None if y is None else y[order], **options)

    run(case.model, np.arange(18))
    run(case.at(0.2), np.arange(18))  # a weak penalty may need a later stage
    # Other values, but the same folds: a harder fold would reach a stage that none has needed yet.
    order, before = np.arange(18)[::-1], programs()
    for value in (1, 0.5, np.float32(0.25), jax.device_put(0.75)):
        run(case.at(value), order, weights=np.full(18, 1.1), tol=1e-7, max_steps=50)
    assert programs() == before, compiled
    control = program.Program(lambda x: x + 1)
    control(0)
    assert programs() > before
