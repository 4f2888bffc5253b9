"""The penalised linear models of scikit-learn: their objectives, and how it solves them tightly."""

import numbers
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array
from sklearn.base import clone
from sklearn.preprocessing import FunctionTransformer, add_dummy_feature

import jaxlin as jl
from jaxlin.sklearn._problem import CrossValidation
from jaxlin.sklearn._refusals import NotCovered, defaults, refusal
from jaxlin.sklearn._rehearsal import rehearse
from jaxlin.sklearn._translation.definitions import PoissonRates
from jaxlin.sklearn._translation.translation import Translation

UNSET = "deprecated"  # the default of a setting that scikit-learn is phasing out
SOLVERS = (
    *("auto", "lbfgs", "liblinear", "sag", "saga"),
    *("newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky"),
)
SMALL_HESSIAN = 200  # parameters, up to which factoring it is quicker than conjugate gradients
SAGA_CELLS = 10_000  # of X, for all classes, up to which thousands of passes over it are quick
NEWTON = {"solver": "newton-cholesky", "tol": 1e-10, "max_iter": 100}
NEWTON_CG = {"solver": "newton-cg", "tol": 1e-12, "max_iter": 200}
SOME_NUMBERS = np.ones(1)


def logistic(estimator: Any, problem: CrossValidation, alone: bool) -> Translation:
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
    rehearse(estimator, problem.classes, n_features=1)

    model: jl.Model = jl.Logistic(
        l2=l2,
        l1=l1,
        intercept=bool(estimator.fit_intercept) and not linear,
        balanced=by_class == "balanced",
    )
    if linear and estimator.fit_intercept:  # its intercept is one more column, with a penalty
        model = jl.WithBasis(model, jl.basis.Identity() + _one)
    factors = None
    if by_class and by_class != "balanced":
        factors = np.array([by_class.get(label, 1) for label in problem.classes.tolist()], float)
        factors = factors[problem.y]
    tight, cost = _tight_lasso(estimator, problem) if l1 else (_tight_ridge(estimator, problem), 1)
    return Translation(
        model, problem.X, factors=factors, iterative=True, tight=tight, tight_cost=cost
    )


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


def _tight_lasso(estimator: Any, problem: CrossValidation) -> tuple[tuple[Any, ...], float]:
    """Of a logistic regression with an L1 penalty: `Translation.tight`, and its cost."""
    tight = clone(estimator).set_params(random_state=0)
    if estimator.solver == "liblinear":
        return (tight.set_params(tol=1e-10, max_iter=200),), 3
    if problem.X.size * len(problem.classes) > SAGA_CELLS:
        return (), np.inf
    return (tight.set_params(solver="saga", tol=1e-11, max_iter=5000),), 30


def _tight_ridge(estimator: Any, problem: CrossValidation) -> tuple[Any, ...]:
    """Of a logistic regression with an L2 penalty or none: `Translation.tight`."""
    linear, tight = estimator.solver == "liblinear", clone(estimator)
    n_scores = len(problem.classes) if len(problem.classes) > 2 else 1
    small = n_scores * problem.X.shape[1] <= SMALL_HESSIAN
    tight.set_params(**(NEWTON if small else NEWTON_CG))
    if not linear:
        return (tight,)
    if hasattr(tight, "dual"):
        tight.set_params(dual=defaults(tight)["dual"])
    ones = [FunctionTransformer(add_dummy_feature)] * bool(estimator.fit_intercept)
    return (*ones, tight.set_params(fit_intercept=False))


def ridge(estimator: Any, problem: CrossValidation, alone: bool) -> Translation:
    model = _glm(estimator, jl.families.Gaussian())
    sparse = scipy.sparse.issparse(problem.X)
    solver = "auto" if sparse or estimator.solver != "svd" else "svd"
    tight = clone(estimator).set_params(solver=solver, tol=1e-13, max_iter=None)
    return Translation(model, problem.X, iterative=True, tight=(tight,))


def elastic_net(estimator: Any, problem: CrossValidation, alone: bool) -> Translation:
    if not isinstance(estimator.precompute, bool):
        raise refusal(estimator, "precompute")
    model = _glm(estimator, jl.families.Gaussian(), estimator.l1_ratio)
    if estimator.alpha == 0:
        raise refusal(estimator, "alpha")
    tight = clone(estimator).set_params(tol=1e-13, max_iter=10_000, selection="cyclic")
    return Translation(model, problem.X, on_mean=True, iterative=True, tight=(tight,))


def poisson(estimator: Any, problem: CrossValidation, alone: bool) -> Translation:
    if problem.y.min() < 0:
        raise NotCovered("PoissonRegressor gets a negative y")
    whole = (problem.y == np.round(problem.y)).all()
    model = _glm(estimator, jl.families.Poisson() if whole else PoissonRates())
    small = problem.X.shape[1] <= 5 * SMALL_HESSIAN  # it has no conjugate gradients
    tight = (clone(estimator).set_params(**NEWTON),) if small else ()
    return Translation(model, problem.X, on_mean=True, iterative=True, tight=tight)


def _glm(estimator: Any, family: jl.Family, l1_ratio: float = 0.0) -> jl.Model:
    if not isinstance(estimator.alpha, numbers.Real):
        raise refusal(estimator, "alpha")
    rehearse(estimator, SOME_NUMBERS, n_features=1)
    alpha = float(estimator.alpha)
    return jl.GLM(
        family,
        l1=alpha * l1_ratio,
        l2=alpha * (1 - l1_ratio),
        intercept=bool(estimator.fit_intercept),
    )
