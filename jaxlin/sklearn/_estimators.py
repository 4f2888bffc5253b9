"""The model that gives the same predictions as each of scikit-learn's classifiers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np
import scipy.sparse
from jaxtyping import Array, Bool
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.preprocessing import binarize
from sklearn.utils import check_array

import jaxlin as jl
from jaxlin.sklearn._classifier import Classifier
from jaxlin.sklearn._definitions import CountedCategories, RegularisedQDA, Reweighted, Thresholded
from jaxlin.sklearn._problem import NotCovered, Problem

UNSET = "deprecated"  # the default of a setting that scikit-learn is phasing out
SOLVERS = (
    *("auto", "lbfgs", "liblinear", "sag", "saga"),
    *("newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky"),
)
FLOATS = np.float64, np.float32
# The others take levels from all rows, or an inner loop from the groups, which a refit would not.
SAME_AS_REFITS = (
    *(jl.Logistic, jl.Firth, jl.LDA, jl.QDA, jl.Fisher),
    *(jl.GaussianNB, jl.MultinomialNB, jl.BernoulliNB, jl.PoissonNB),
)


@dataclass(frozen=True)
class Translation:
    """`model` on `X` predicts as the estimator does.

    Attributes:
        unsure: The folds that this may not hold for.
    """

    model: jl.Model
    X: Any
    unsure: Bool[np.ndarray, " folds"] | bool = False


def translate(estimator: Any, problem: Problem, *, alone: bool) -> Translation:
    """`alone` says that the estimator sees `problem.X` itself, and not what other steps leave."""
    if type(estimator) not in _KNOWN:
        raise NotCovered(f"{type(estimator).__name__} is not covered")
    read, understood = _KNOWN[type(estimator)]
    if not isinstance(estimator, Classifier):
        refuse_other_settings(estimator, understood)
    return read(estimator, problem, alone)


def refuse_other_settings(estimator: Any, understood: str) -> None:
    """All but these must have their defaults, such as those that a later scikit-learn may add."""
    for name, default in type(estimator)().get_params(deep=False).items():
        value = getattr(estimator, name)
        if name not in understood.split() and not np.array_equal(value, default):
            raise refusal(estimator, name)


def refusal(estimator: Any, name: str) -> NotCovered:
    setting = f"{name}={getattr(estimator, name)!r}"
    return NotCovered(f"{type(estimator).__name__} with {setting} is not covered")


def _logistic(estimator: Any, problem: Problem, alone: bool) -> Translation:
    (l1, l2), linear = logistic_penalties(estimator), estimator.solver == "liblinear"
    by_class = estimator.class_weight or {}
    for name, allowed in (
        ("dual", linear or getattr(estimator, "dual", False) in (False, UNSET)),
        ("solver", estimator.solver in SOLVERS),
        ("solver", not linear or (len(problem.classes) == 2 and l1 + l2 > 0)),
        ("class_weight", by_class == "balanced" or set(by_class) <= set(problem.classes.tolist())),
        ("class_weight", by_class in ("balanced", {}) or problem.seen.all()),
    ):
        if not allowed:
            raise refusal(estimator, name)

    model: jl.Model = jl.Logistic(
        l2=l2,
        l1=l1,
        intercept=bool(estimator.fit_intercept) and not linear,
        balanced=by_class == "balanced",
    )
    if linear and estimator.fit_intercept:  # its intercept is one more column, with a penalty
        model = jl.WithBasis(model, jl.basis.Identity() + _one)
    if by_class and by_class != "balanced":
        factors = [by_class.get(label, 1) for label in problem.classes.tolist()]
        model = Reweighted(model, np.array(factors, float))
    return Translation(model, problem.X)


def logistic_penalties(estimator: Any) -> tuple[float, float]:
    """`l1` and `l2`. scikit-learn 1.10 has no `penalty`, and takes `alpha` or `C`, but not both."""
    penalty, C = getattr(estimator, "penalty", UNSET), getattr(estimator, "C", UNSET)
    ratio = estimator.l1_ratio or 0.0
    shares = {UNSET: ratio, "elasticnet": ratio, "l1": 1.0, "l2": 0.0, None: 0.0}
    if penalty not in shares:
        raise refusal(estimator, "penalty")
    if not isinstance(C, str) and getattr(estimator, "alpha", 1) != 1:
        raise refusal(estimator, "alpha")
    strength = estimator.alpha if isinstance(C, str) else (penalty is not None) / C
    return shares[penalty] * strength, (1 - shares[penalty]) * strength


def _one(row: Array) -> Array:
    return jnp.ones(())


def _gaussian(estimator: Any, problem: Problem, alone: bool) -> Translation:
    prior, smoothing = _normalised(estimator.priors), estimator.var_smoothing
    model = jl.GaussianNB(var_smoothing=smoothing, smooth_by_largest=True, class_prior=prior)
    return Translation(model, problem.X)


def _multinomial(estimator: Any, problem: Problem, alone: bool) -> Translation:
    return Translation(jl.MultinomialNB(**_smoothing(estimator, problem)), problem.X)


def _bernoulli(estimator: Any, problem: Problem, alone: bool) -> Translation:
    model, X = jl.BernoulliNB(**_smoothing(estimator, problem)), problem.X
    threshold = estimator.binarize
    if threshold is None and not (alone and abs(binarize(X) - X).max() == 0):
        raise NotCovered("BernoulliNB with binarize=None is covered only alone, on 0 and 1")
    if not threshold:
        return Translation(model, X)
    narrow = check_array(problem.given, accept_sparse=True, dtype=FLOATS).dtype == np.float32
    if narrow and (rounded := float(np.float32(threshold))) > threshold and (rounded == X).sum():
        raise NotCovered(f"X holds {threshold} in float32, which is above binarize in float64")
    if alone:
        return Translation(model, binarize(X, threshold=threshold))
    return Translation(Thresholded(model, threshold), X)


def _categorical(estimator: Any, problem: Problem, alone: bool) -> Translation:
    """scikit-learn counts categories in the training rows, and fails on a code beyond them."""
    X, settings = problem.X, _smoothing(estimator, problem)
    least = np.asarray(1 if estimator.min_categories is None else estimator.min_categories)
    if scipy.sparse.issparse(X) or X.min() < 0 or (not alone and (np.trunc(X) != X).any()):
        raise NotCovered("CategoricalNB needs dense codes from 0")
    X = np.trunc(X)
    largest = X.max(axis=0)
    unsure = problem.folds_holding_all((largest == X)[:, largest >= (least if alone else 0)])
    if alone:
        sizes = np.maximum(largest + 1, least).astype(int)
        return Translation(jl.CategoricalNB(n_categories=sizes, **settings), X, unsure)
    most = int(max(X.max() + 1, least.max()))
    return Translation(CountedCategories(least=least, most=most, **settings), X, unsure)


def _smoothing(estimator: Any, problem: Problem) -> dict[str, Any]:
    if np.ndim(estimator.alpha) or (estimator.alpha <= 0 and estimator.force_alpha):
        raise refusal(estimator, "alpha")
    prior = estimator.class_prior
    if prior is None and not estimator.fit_prior:
        prior = np.ones(len(problem.classes))
    alpha = estimator.alpha if estimator.force_alpha else max(estimator.alpha, 1e-10)
    return {"alpha": alpha, "class_prior": _normalised(prior)}


def _lda(estimator: Any, problem: Problem, alone: bool) -> Translation:
    model = jl.LDA(shrinkage=_shrinkage(estimator), class_prior=_normalised(estimator.priors))
    X = problem.X
    if not model.shrinkage:
        # Its pseudo-inverse passes over a constant column, if the sums of that are exact.
        X = X[:, (np.round(X[0]) != X).any(axis=0)]
    if estimator.solver == "svd" or model.class_prior is None:
        return Translation(model, X)
    # The other solvers pool the classes' covariances by the priors.
    return Translation(Reweighted(model, model.class_prior, as_totals=True), X)


def _qda(estimator: Any, problem: Problem, alone: bool) -> Translation:
    shrinkage, prior = _shrinkage(estimator), _normalised(estimator.priors)
    if estimator.reg_param and getattr(estimator, "solver", "svd") == "svd":
        return Translation(RegularisedQDA(estimator.reg_param, prior), problem.X)
    return Translation(jl.QDA(shrinkage=shrinkage, class_prior=prior), problem.X)


def _shrinkage(estimator: Any) -> float:
    shrinkage = getattr(estimator, "shrinkage", None)
    if isinstance(shrinkage, str):
        raise refusal(estimator, "shrinkage")
    return shrinkage or 0.0


def _normalised(prior: Any) -> np.ndarray | None:
    return None if prior is None else np.asarray(prior, float) / np.sum(prior)


def _wrapped(estimator: Any, problem: Problem, alone: bool) -> Translation:
    if type(estimator.model) not in SAME_AS_REFITS:
        name = type(estimator.model).__name__
        raise NotCovered(f"a Classifier of {name} is not covered. jl.loo takes that model")
    for name in ("optimizer", "tol", "max_steps"):
        if getattr(estimator, name) is not None:
            raise refusal(estimator, name)
    leaves = jax.tree.leaves(estimator.model, lambda node: isinstance(node, Mapping))
    if any(isinstance(leaf, Mapping) or hasattr(leaf, "axes") for leaf in leaves):
        raise NotCovered("a Classifier with settings that are given by name is not covered")
    frame = nw.from_native(problem.given, eager_only=True, pass_through=True)
    types = frame.schema.dtypes() if isinstance(frame, nw.DataFrame) else []
    if not all(dtype.is_numeric() or dtype == nw.Boolean for dtype in types):
        raise NotCovered("a Classifier is covered only on numbers and booleans")
    # The model must see that the rows were float32, to know what their rounding is.
    single = set(types) == {nw.Float32} or getattr(problem.given, "dtype", None) == np.float32
    return Translation(estimator.model, problem.X.astype(np.float32) if single else problem.X)


_DISCRETE = "alpha force_alpha fit_prior class_prior"
_DISCRIMINANT = "solver shrinkage priors store_covariance tol"
_KNOWN: dict[type, tuple[Callable[[Any, Problem, bool], Translation], str]] = {
    LogisticRegression: (
        _logistic,
        "alpha C penalty l1_ratio dual fit_intercept class_weight solver "
        "tol max_iter random_state verbose warm_start n_jobs",
    ),
    GaussianNB: (_gaussian, "priors var_smoothing"),
    MultinomialNB: (_multinomial, _DISCRETE),
    BernoulliNB: (_bernoulli, f"{_DISCRETE} binarize"),
    CategoricalNB: (_categorical, f"{_DISCRETE} min_categories"),
    LinearDiscriminantAnalysis: (_lda, f"{_DISCRIMINANT} n_components"),
    QuadraticDiscriminantAnalysis: (_qda, f"{_DISCRIMINANT} reg_param"),
    Classifier: (_wrapped, ""),
}
