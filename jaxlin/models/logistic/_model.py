"""The `Logistic` model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.columns import describe_columns
from jaxlin._data.data import Data
from jaxlin._data.features import Takes
from jaxlin._data.inputs import Table
from jaxlin._data.names import in_order
from jaxlin._data.numbers import as_array
from jaxlin._data.ranges import NOT_NEGATIVE, Range
from jaxlin._data.record import static
from jaxlin._data.rows import or_one_row
from jaxlin._data.sparse import Sparse
from jaxlin._data.status import warn_of
from jaxlin._engine.estimate import Estimate, run_optimizer
from jaxlin._engine.fit_reader import FitReader
from jaxlin._engine.model import Model
from jaxlin._engine.posterior import OfParams, Posterior
from jaxlin._engine.rule import Rule, Task
from jaxlin._engine.shared import Shared
from jaxlin._engine.summary import Request, Summary
from jaxlin._engine.traits import Prediction, Traits, customises
from jaxlin._glm.choose import choose_rule
from jaxlin._glm.class_losses import Classes
from jaxlin._glm.derivatives import differentiable
from jaxlin._glm.fit import faults_without_penalty, fit_by_newton
from jaxlin._glm.penalty import Penalty
from jaxlin._glm.plan import Shapes
from jaxlin._glm.rotation import rotated
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program
from jaxlin._run.tracing import if_concrete
from jaxlin.linear import Linear
from jaxlin.models._checks import check_switches
from jaxlin.models.logistic import _formulas
from jaxlin.models.logistic._inference import Evidence, gather, summarise
from jaxlin.optim._solver import Solver, read_solver


@dataclass(frozen=True, kw_only=True)
class Logistic(Model):
    r"""Logistic regression, whose `params` are a `Linear` in the units of `X`.

    $$\min\ -\sum_i w_i \log p(y_i \mid x_i) + \tfrac12 \sum_j \mathrm{l2}_j\, \mathrm{coef}_j^2$$

    Two classes have one coefficient vector, and a positive score favours the second. More have
    one each, and these sum to zero over the classes. The intercept is not penalised.

    Attributes:
        l2: A scalar, or one value per feature, which a series or a dict gives by name. 0 is
            allowed. It is scikit-learn's `1 / C`.
        standardize: Penalise as if each feature were divided by its standard deviation in the
            training rows. A constant feature gets coefficient 0.
        intercept: Whether to fit an intercept.
        balanced: Multiply a row's weight by `n / (K * n_k)`, from the training rows' weights.

    Examples:
        >>> import jaxlin as jl
        >>> fitted = jl.fit(Logistic(l2=0.0), [0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 1, 0, 1, 1, 1])
        >>> [round(p, 4) for p in fitted.proba([0, 1])[:, 1].tolist()]
        [0.25, 0.75]
    """

    l2: Any = 1.0
    standardize: bool = static(False)
    intercept: bool = static(True)
    balanced: bool = static(False)

    _traits = Traits(
        prediction=Prediction.PROBABILITIES, takes=Takes(sparse=True), likes_pairs=True
    )
    _ranges: ClassVar[dict[str, Range]] = {"l2": NOT_NEGATIVE}

    def __post_init__(self) -> None:
        if isinstance(self.l2, list | tuple):
            object.__setattr__(self, "l2", as_array(self.l2, "l2"))

    def init(self, data: Data) -> Linear:
        classes = () if (scores := Classes().n_scores(data)) == 1 else (scores,)
        return Linear(coef=jnp.zeros((*classes, data.X.shape[1])), intercept=jnp.zeros(classes))

    def log_likelihood(self, params: Linear, data: Data) -> Float[Array, " rows"]:
        return _formulas.log_likelihood(params, data.X, data.y)

    def log_prior(self, params: Linear, data: Data) -> Float[Array, ""]:
        return -self._spec.penalty_on(data)(params.coef)

    @or_one_row(lambda self, params: np.shape(params.coef)[-1])
    def log_proba(self, params: Linear, X: Any) -> Float[Array, "rows classes"]:
        return _formulas.log_proba(params.scores(X))

    @property
    def _spec(self) -> Specification:
        return Specification(
            likelihood=Classes(),
            penalty=Penalty(self.l2, self.standardize),
            intercept=self.intercept,
            balanced=self.balanced,
        )

    def _checked(self, table: Table) -> Self:
        check_switches(self, "standardize", "intercept", "balanced")
        matched = in_order(self.l2, table.columns, "l2")
        l2, n_features = as_array(matched, "l2"), table.data.X.shape[1]
        if l2.dtype.kind not in "iuf":
            raise TypeError(f"l2 must be a number, or one for each feature, not {self.l2!r}.")
        if l2.shape not in ((), (n_features,)):
            raise ValueError(
                f"l2 has shape {l2.shape}, but X has {n_features} columns. Pass a scalar, or one "
                "value for each."
            )
        NOT_NEGATIVE.check("l2", l2)
        if self.standardize and not self.intercept:
            _warn_of_lost_intercept(table)
        return self if matched is self.l2 else replace(self, l2=matched)

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        return super()._accepts(data) & jnp.all(NOT_NEGATIVE.holds(self.l2))

    @property
    def _optimizer_view(self) -> Posterior:
        return _PenalisedPosterior(self)

    def _fit_reader(self, params: Any) -> FitReader:
        return _LogisticReader(self, params)

    def _constraints(self, data: Data) -> Callable[[Linear], Linear]:
        """Zeroes the coefficients of unused columns, and a finite intercept if there is none."""
        unused = self._spec.left_out(describe_columns(data.X, data.weights))
        shape = self.init(data).coef.shape

        def constrain(params: Linear) -> Linear:
            if np.shape(params.coef) != shape:
                raise ValueError(
                    f"coef has shape {np.shape(params.coef)}, but X and y need {shape}."
                )
            coef = jnp.where(jnp.broadcast_to(unused, shape), 0, params.coef)
            kept = self.intercept | jnp.isinf(params.intercept)
            return Linear(coef=coef, intercept=jnp.where(kept, params.intercept, 0))

        return constrain

    @property
    def _keeps_objective(self) -> bool:
        return not customises(self, "log_likelihood", "log_prior", "log_proba")

    @property
    def _keeps_fit(self) -> bool:
        return self._keeps_objective and not customises(self, "fit")

    def _has_own_solver(self, data: Data) -> bool:
        """Not for a subclass with another objective, nor where the Hessian is too large."""
        return self._keeps_objective and Shapes.of(self._spec, data).has_hessian

    def _optimise(self, data: Data, solver: Solver) -> Estimate:
        if not self._has_own_solver(data):
            found = super()._optimise(data, solver)
            return replace(found, params=self._canonical(found.params, data))
        if solver.optimizer is None:
            found = fit_by_newton(self._spec, data, solver)
        else:
            found = run_optimizer(self, data, solver)
            status = found.status | faults_without_penalty(self._spec, data, read_solver())
            found = Estimate(self._canonical(found.params, data), status)
        return replace(found, params=differentiable(self._spec, data, found.params))

    def _canonical(self, params: Linear, data: Data) -> Linear:
        loss = Classes().loss(data)
        coef, intercept = loss.from_linear(self._constraints(data)(params))
        if self._keeps_objective:  # another prior may prefer another sum over the classes
            coef, intercept = loss.centred(coef), loss.centred(intercept[None])[0]
        return loss.to_linear(coef, intercept)

    def _fast_rule(self, task: Task, n_folds: int) -> Rule:
        if self._keeps_fit:
            return choose_rule(self._spec, task, n_folds)
        return super()._fast_rule(task, n_folds)

    def _simplified(self, rows: Shared) -> tuple[Self, Shared]:
        alike = not self.standardize and np.ndim(self.l2) == 0  # then any rotation of X fits alike
        wide = not isinstance(rows.X, Sparse) and rows.X.shape[1] > rows.X.shape[0]
        if alike and wide and self._keeps_fit:
            rows = rows.derived((rotated, self.intercept), partial(rotated, centre=self.intercept))
        return self, rows


class _PenalisedPosterior(Posterior):
    def log_density(self, data: Data) -> OfParams:
        model, spec = self.model, self.model._spec
        constrain, weigh, penalty = (
            model._constraints(data),
            spec.weigher(data),
            spec.penalty_on(data),
        )

        def log_density(params: Linear, batch: Data = data) -> Array:
            free, weighted = constrain(params), replace(batch, weights=weigh(batch))
            prior = (
                self.prior(free, data) if customises(model, "log_prior") else -penalty(free.coef)
            )
            # The parameters that must be 0 are drawn there, wherever an optimizer starts them.
            stray = jnp.sum((params.coef - free.coef) ** 2)
            if not model.intercept:
                stray += jnp.sum(jnp.where(jnp.isinf(params.intercept), 0, params.intercept) ** 2)
            return self.likelihood(free, weighted) + prior - stray / 2

        return log_density

    def objective(self, data: Data) -> OfParams:
        objective, loss = super().objective(data), Classes().loss(data)
        # The intercept of a class without rows is -inf at once, where no optimizer would arrive.
        return lambda params, *batch: objective(loss.to_linear(*loss.from_linear(params)), *batch)


class _LogisticReader(FitReader):
    def evidence(self, data: Data) -> Evidence | None:
        known = data.n_classes == 2 and self.model._keeps_fit
        return gather(self.model._spec, self.params, data) if known else None

    def summary(self, evidence: Evidence | None, request: Request) -> Summary:
        if evidence is None:
            return super().summary(evidence, request)
        return summarise(self.model._spec, self.params, evidence, request)

    def n_parameters(self) -> int:
        *classes, n_features = np.shape(self.params.coef)
        return (classes[0] - 1 if classes else 1) * (n_features + self.model.intercept)


_describe_columns = Program(describe_columns)


def _warn_of_lost_intercept(table: Table) -> None:
    """A column of ones is how some users add their own intercept."""
    columns = if_concrete(_describe_columns(table.data.X, table.data.weights))
    if columns is None:
        return
    lost = np.flatnonzero(np.asarray(columns.constant) & (np.asarray(columns.centre) != 0))
    if names := [table.columns[j] if table.columns else j for j in lost[:10].tolist()]:
        warn_of(
            [
                f"With standardize=True, these constant columns of X are left out: {names}. "
                "So the model has no intercept at all. For one, set intercept=True."
            ]
        )
