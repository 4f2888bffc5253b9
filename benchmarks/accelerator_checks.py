"""Each fast rule, a user's model and the gradients, against refits in NumPy on deleted rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.sparse

import jaxlin as jl
from benchmarks.timing import in_precision
from tests import reference, stages, user_models
from tests import reference_generative as exact
from tests import reference_glm as glm
from tests import reference_lasso as lasso
from tests import reference_study as study

TOL = {"float64": 1e-6, "float32": 1e-3}  # the default `tol`
ROUNDING = {"float64": 1e-9, "float32": 1e-3}  # that `error_bound` does not cover
SLOPE = {"float64": 1e-4, "float32": 1e-2}  # the relative error allowed in a derivative
REFITTED = 24  # rows


@dataclass(frozen=True)
class Finding:
    """The largest distance from the reference, its limit, and anything else that is wrong."""

    error: float
    limit: float
    faults: dict[str, Any]

    @property
    def verdict(self) -> str:
        faults = {"too far from the refits": not self.error <= self.limit} | self.faults
        found = [fault for fault, holds in faults.items() if holds]
        return f"FAILED: {', '.join(found)}" if found else "passed"


@dataclass(frozen=True)
class Check:
    """`loo` of a model on simulated rows.

    Attributes:
        predict: The reference, from training rows to the log probabilities of new ones.
        shape: Rows, columns and classes.
        stage: The stage that must finish most folds.
        convert: Makes counts, say, of the Gaussian columns.
        group: Rows that are held out together.
    """

    model: jl.Model
    predict: Callable[..., np.ndarray]
    shape: tuple[int, int, int]
    stage: str = "SharedSteps"
    convert: Callable[[np.ndarray], Any] = np.asarray
    group: int = 1

    def rows(self) -> tuple[Any, np.ndarray]:
        """Both precisions hold these values exactly."""
        X, y = reference.sample(*self.shape)
        return self.convert(X.astype(np.float32)), y

    def run(self, dtype: str) -> Finding:
        X, y = self.rows()
        groups = np.arange(len(y)) // self.group
        with stages.watching() as finished:
            given = in_precision(X, dtype)
            held = jl.loo(self.model, given, y, groups=groups if self.group > 1 else None)
        held = jax.tree.map(np.asarray, held)
        worst = np.argsort(held.log_score)[: REFITTED // 2]
        rows = np.union1d(worst, np.linspace(0, len(y) - 1, REFITTED // 2, dtype=int))
        X = (X.toarray() if scipy.sparse.issparse(X) else X).astype(float)
        errors = []
        for row in rows:
            kept = groups != groups[row]
            expected = self.predict(X[kept], y[kept], np.ones(kept.sum()), X[[row]])
            errors.append(float(np.abs(held.log_proba[row] - expected).max()))
        return self.finding(errors, held, rows, finished, dtype)

    def finding(self, errors: Any, held: Any, rows: Any, finished: Any, dtype: str) -> Finding:
        faults = {
            f"not computed in {dtype}": held.log_score.dtype != dtype,
            "flagged": held.status.any(),
            "beyond error_bound": np.any(errors > held.error_bound[rows] + ROUNDING[dtype]),
            f"{self.stage} left folds to a slower way": stages.share(finished, self.stage) < 0.7,
        }
        return Finding(np.max(errors), TOL[dtype], faults)


class NestedCheck(Check):
    """Wide rows are rotated into their span, and each pair of them is held out once."""

    def run(self, dtype: str) -> Finding:
        (X, y), penalties = self.rows(), [1.0, 100.0]
        held = jl.loo(jl.Tuned(self.model, {"l2": penalties}), in_precision(X, dtype), y)
        expected, _ = study.nested([self.predict(2, l2) for l2 in penalties], X.astype(float), y)
        error = np.abs(np.asarray(held.log_proba) - expected).max()
        return Finding(error, TOL[dtype], {"flagged": np.asarray(held.status).any()})


@dataclass(frozen=True)
class SlopeCheck(Check):
    """The held-out log loss's derivative in a setting, of which `predict` is a function."""

    setting: str = "l2"

    def run(self, dtype: str) -> Finding:
        (X, y), value = self.rows(), getattr(self.model, self.setting)

        def ours(value: Any) -> Any:
            return jl.loo(replace(self.model, **{self.setting: value}), X, y).log_loss

        def refitted(value: float) -> float:
            refits = reference.refits(self.predict(value), X.astype(float), y)
            return study.loss("log_loss", refits, y)

        found, expected = jax.jit(jax.grad(ours))(value), reference.slope(refitted, value, 1, 1e-2)
        return Finding(abs(float(found) / expected - 1), SLOPE[dtype], {})


class RegressionCheck(Check):
    """`predict` gives linear predictors, and `convert` is the link. `y` is a count."""

    def run(self, dtype: str) -> Finding:
        X, y = glm.sample("Poisson", *self.shape[:2])
        with stages.watching() as finished:
            held = jl.loo(self.model, in_precision(X := X.astype(np.float32), dtype), y)
        rows, X = np.linspace(0, len(y) - 1, REFITTED, dtype=int), X.astype(float)
        kept = np.arange(len(y))[None] != rows[:, None]
        expected = [
            self.predict(X[each], y[each], np.ones(len(y) - 1), X[~each])[0] for each in kept
        ]
        errors = np.abs(self.convert(np.asarray(held.predictions, float))[rows] - expected)
        return self.finding(errors, jax.tree.map(np.asarray, held), rows, finished, dtype)


class MappedCheck(Check):
    """`vmap` over outcomes. `predict` and `convert` are as in `RegressionCheck`."""

    def run(self, dtype: str) -> Finding:
        X, y = glm.sample("Poisson", *self.shape[:2])
        X, outcomes = X.astype(np.float32), np.stack([np.roll(y, k) for k in range(3)])
        mapped = jax.jit(jax.vmap(partial(jl.loo, self.model), (None, 0)))
        held = mapped(in_precision(X, dtype), outcomes.astype(dtype))
        expected = [reference.refits(self.predict, X.astype(float), each) for each in outcomes]
        errors = np.abs(self.convert(np.asarray(held.predictions, float)) - np.array(expected))
        faults = {
            "flagged": np.asarray(held.status).any(),
            "beyond error_bound": np.any(errors > np.asarray(held.error_bound) + ROUNDING[dtype]),
        }
        return Finding(float(errors.max()), TOL[dtype], faults)


def counts(X: np.ndarray) -> np.ndarray:
    return np.round(np.abs(2 * X))


def rare_words(X: np.ndarray) -> Any:
    return scipy.sparse.csr_array(X * (np.abs(X) > 2.8) / 4)


def closed_form(model: jl.Model, densities: Any, n_features: int = 8, **options: Any) -> Check:
    return Check(model, exact.classifier(3, densities), (90, n_features, 3), "Downdates", **options)


def logistic(*shape: int, stage: str = "SharedSteps", **options: Any) -> Check:
    settings = {name: options.pop(name) for name in ("standardize", "balanced") if name in options}
    predict = reference.logistic(shape[2], **settings)
    return Check(jl.Logistic(**settings), predict, shape, stage, **options)


def by_inner_products(X: np.ndarray, y: np.ndarray, weights: np.ndarray, new: np.ndarray) -> Any:
    """The reference for very wide rows. A penalty of |coef|² is the same in any rotation."""
    rotated = np.linalg.qr(np.vstack([X, new]).T, mode="r").T
    return reference.logistic(2)(rotated[: len(X)], y, weights, rotated[len(X) :])


LASSO, LASSO_REFIT = jl.Logistic(l1=2.0, l2=0.0), lasso.logistic(2, l1=2.0, l2=0.0)
CHECKS = {
    "shared steps, scaled in each fold": logistic(300, 20, 2, standardize=True),
    "shared steps, four balanced classes": logistic(200, 10, 4, balanced=True),
    "shared steps, groups": logistic(300, 10, 2, group=3),
    "wide rows, in their span": Check(jl.Logistic(), by_inner_products, (60, 500, 2)),
    "wide sparse rows": Check(
        jl.Logistic(), by_inner_products, (100, 12_000, 2), "DualSteps", rare_words
    ),
    "many rows, by expansion": logistic(20_000, 5, 2, stage="Expanded"),
    "own Newton steps, large groups": logistic(300, 10, 2, stage="OwnNewton", group=50),
    "own Newton steps, on selected columns": Check(
        jl.SelectFeatures(jl.Logistic(), k=5),
        study.selected(reference.logistic(2), 5),
        (60, 40, 2),
        "OwnNewton",
    ),
    "own Newton steps, on components": Check(
        jl.PrincipalComponents(jl.Logistic(), 3),
        study.on_components(reference.logistic(2), 3, False),
        (40, 60, 2),
        "OwnNewton",
    ),
    "a lasso, on the full fit's support": Check(LASSO, LASSO_REFIT, (400, 4, 2), "Frozen"),
    "a lasso, on working sets": Check(LASSO, LASSO_REFIT, (40, 200, 2), "WorkingSets"),
    "`vmap` of ridge regression": MappedCheck(jl.GLM(), glm.predictor(glm.gaussian()), (40, 5, 0)),
    "`vmap` of Poisson regression": MappedCheck(
        jl.GLM(jl.families.Poisson()), glm.predictor(glm.poisson()), (40, 5, 0), convert=np.log
    ),
    "Poisson regression": RegressionCheck(
        jl.GLM(jl.families.Poisson()), glm.predictor(glm.poisson()), (300, 10, 0), convert=np.log
    ),
    "wide ridge regression": RegressionCheck(
        jl.GLM(), glm.predictor(glm.gaussian()), (40, 200, 0), "Spectral"
    ),
    "a user's convex model": RegressionCheck(
        user_models.ConvexCounts(), glm.predictor(glm.poisson()), (200, 5, 0), "ChordSteps", np.log
    ),
    "`GaussianNB`": closed_form(jl.GaussianNB(), exact.gaussian_nb()),
    "`MultinomialNB`": closed_form(jl.MultinomialNB(), exact.multinomial(), convert=counts),
    "`LDA`": closed_form(jl.LDA(), exact.lda()),
    "`QDA`, wide": closed_form(jl.QDA(shrinkage=0.5), exact.qda(0.5), 100),
    "`SelectFeatures`": Check(
        jl.SelectFeatures(jl.LDA(), k=3),
        study.selected(exact.classifier(2, exact.lda()), 3),
        (60, 40, 2),
        "Refits",
    ),
    "nested, by pairs": NestedCheck(jl.Logistic(), reference.logistic, (14, 30, 2)),
    "a user's probit model": Check(user_models.Probit(), reference.probit(1), (80, 5, 2), "Refits"),
    "gradient in `l2`": SlopeCheck(
        jl.Logistic(l2=3.0), lambda l2: reference.logistic(2, l2), (60, 8, 2)
    ),
    "gradient in `shrinkage`": SlopeCheck(
        jl.LDA(shrinkage=0.3),
        lambda shrinkage: exact.classifier(2, exact.lda(shrinkage)),
        (60, 8, 2),
        setting="shrinkage",
    ),
}


def run_check(name: str, dtype: str) -> list[str]:
    """A row of the table."""
    with jax.enable_x64(dtype == "float64"):
        finding = CHECKS[name].run(dtype)
    return [name, dtype, f"{finding.error:.1g}", f"{finding.limit:.1g}", finding.verdict]
