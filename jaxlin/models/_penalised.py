"""What `Logistic` and `GLM` share: a penalised loss of linear predictors, on the one solver."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.columns import describe_columns
from jaxlin._data.data import Data
from jaxlin._data.inputs import Table
from jaxlin._data.names import in_order
from jaxlin._data.numbers import as_array
from jaxlin._data.ranges import NOT_NEGATIVE, Range
from jaxlin._data.sparse import Sparse
from jaxlin._data.status import warn_of
from jaxlin._engine.estimate import Estimate, run_optimizer
from jaxlin._engine.model import Model
from jaxlin._engine.posterior import OfParams, Posterior
from jaxlin._engine.rule import Rule, Task
from jaxlin._engine.shared import Shared
from jaxlin._engine.traits import customises
from jaxlin._glm.choose import choose_rule
from jaxlin._glm.derivatives import differentiable
from jaxlin._glm.fit import faults_without_penalty, fit_by_newton, unless_refuted
from jaxlin._glm.plan import Shapes
from jaxlin._glm.rotation import rotated
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program
from jaxlin._run.tracing import if_concrete
from jaxlin.linear import Linear
from jaxlin.models._checks import check_switches
from jaxlin.optim._solver import Solver, read_solver


@dataclass(frozen=True)
class Penalised(Model):
    """Its `params` are a `Linear` in the units of `X`. Each subclass declares the fields."""

    if TYPE_CHECKING:
        l2: Any = 1.0
        standardize: bool = False
        intercept: bool = True

    _ranges: ClassVar[dict[str, Range]] = {"l2": NOT_NEGATIVE}

    def __post_init__(self) -> None:
        if isinstance(self.l2, list | tuple):
            object.__setattr__(self, "l2", as_array(self.l2, "l2"))

    def _spec_for(self, data: Data) -> Specification:
        """All that the solver needs to know, for these rows and their folds."""
        raise NotImplementedError

    def log_prior(self, params: Linear, data: Data) -> Float[Array, ""]:
        return -self._spec_for(data).penalty_on(data)(params.coef)

    def _checked(self, table: Table) -> Self:
        check_switches(self, "standardize", "intercept")
        matched = in_order(self.l2, table.columns, "l2")
        l2, n_features = as_array(matched, "l2"), table.data.X.shape[1]
        if l2.dtype.kind not in "iuf":
            raise TypeError(f"l2 must be a number, or one for each feature, not {self.l2!r}.")
        if l2.shape not in ((), (n_features,)):
            raise ValueError(
                f"l2 has shape {l2.shape}, but X has {n_features} columns. Pass a scalar, or one "
                "value for each."
            )
        NOT_NEGATIVE.check("l2", matched)
        if self.standardize and not self.intercept:
            _warn_of_lost_intercept(table)
        return self if matched is self.l2 else replace(self, l2=matched)

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        return super()._accepts(data) & jnp.all(NOT_NEGATIVE.holds(self.l2))

    @property
    def _optimizer_view(self) -> Posterior:
        return _PenalisedPosterior(self)

    def _constraints(self, data: Data) -> Callable[[Linear], Linear]:
        """Zeroes the coefficients of unused columns, and a finite intercept if there is none."""
        unused = self._spec_for(data).left_out(describe_columns(data.X, data.weights))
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

    def _optimise(self, data: Data, solver: Solver) -> Estimate:
        spec = self._spec_for(data)
        by_decrement = replace(solver, tol=solver.tol * spec.likelihood.decrement_unit)
        # A subclass may have another objective, and a Hessian may be too large.
        if not (self._keeps_objective and Shapes.of(spec, data).has_hessian):
            found = super()._optimise(data, by_decrement)
            found = replace(found, params=self._canonical(found.params, data))
            return unless_refuted(spec, data, found) if self._keeps_objective else found
        if solver.optimizer is None:
            found = fit_by_newton(spec, data, solver)
        else:
            found = run_optimizer(self, data, by_decrement)
            status = found.status | faults_without_penalty(spec, data, read_solver())
            found = unless_refuted(
                spec, data, Estimate(self._canonical(found.params, data), status)
            )
        return replace(found, params=differentiable(spec, data, found.params))

    def _canonical(self, params: Linear, data: Data) -> Linear:
        loss = self._spec_for(data).likelihood.loss(data)
        coef, intercept = loss.from_linear(self._constraints(data)(params))
        if self._keeps_objective:  # another prior may prefer another sum over the classes
            coef, intercept = loss.centred(coef), loss.centred(intercept[None])[0]
        return loss.to_linear(coef, intercept)

    def _fast_rule(self, task: Task, n_folds: int) -> Rule:
        if self._keeps_fit:
            return choose_rule(self._spec_for(task.data), task, n_folds)
        return super()._fast_rule(task, n_folds)

    def _fits_any_rotation_alike(self, X: Any) -> bool:
        alike = not self.standardize and np.ndim(self.l2) == 0
        return alike and self._keeps_fit and not isinstance(X, Sparse)

    def _simplified(self, rows: Shared) -> tuple[Model, Shared]:
        if self._fits_any_rotation_alike(rows.X) and rows.X.shape[1] > rows.X.shape[0]:
            rows = rows.derived((rotated, self.intercept), partial(rotated, centre=self.intercept))
        return self, rows


class _PenalisedPosterior(Posterior):
    def log_density(self, data: Data) -> OfParams:
        model, spec = self.model, self.model._spec_for(data)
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
        objective, loss = super().objective(data), self.model._spec_for(data).likelihood.loss(data)
        # The intercept of a class without rows is -inf at once, where no optimizer would arrive.
        return lambda params, *batch: objective(loss.to_linear(*loss.from_linear(params)), *batch)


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
