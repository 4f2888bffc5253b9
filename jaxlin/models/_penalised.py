"""What `Logistic`, `GLM`, `Cox` and `Ordinal` share: a penalised loss, on the one solver."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.absent import ABSENT, Absent
from jaxlin._data.columns import describe_columns
from jaxlin._data.data import Data
from jaxlin._data.features import Takes
from jaxlin._data.inputs import Table
from jaxlin._data.lineage import Level, by_feature, read_levels
from jaxlin._data.names import in_order, names_of
from jaxlin._data.numbers import as_array
from jaxlin._data.ranges import NOT_NEGATIVE, Range
from jaxlin._data.sparse import Sparse
from jaxlin._data.status import describe, warn_of
from jaxlin._data.text import brief
from jaxlin._engine.estimate import Estimate, run_optimizer
from jaxlin._engine.folds import Folds
from jaxlin._engine.information import Information, NoInformation
from jaxlin._engine.model import Model
from jaxlin._engine.posterior import OfParams, Posterior
from jaxlin._engine.refits import Refits
from jaxlin._engine.route import Route
from jaxlin._engine.shared import Shared
from jaxlin._engine.stage import Plan
from jaxlin._engine.task import Path, Task
from jaxlin._engine.traits import Prediction, Traits, customises
from jaxlin._glm.derivatives import differentiable
from jaxlin._glm.fit import faults_without_penalty, fit_by_newton, unless_refuted
from jaxlin._glm.lasso.all_rows import empty_from, fits_along
from jaxlin._glm.penalty import Penalty
from jaxlin._glm.plan import plan
from jaxlin._glm.rotation import in_own_span
from jaxlin._glm.shapes import Shapes
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program
from jaxlin._run.tracing import if_concrete, on_host, surely
from jaxlin.linear import Linear
from jaxlin.models._checks import check_switches
from jaxlin.models._information import information_of
from jaxlin.optim._solver import Solver, read_solver

TIES = (
    "columns that are collinear in the training rows can share their weight in many ways, which "
    "predict differently. Rare binary columns do so, where one is a sum of others. Add an l2, such "
    "as 0.01"
)


@dataclass(frozen=True)
class Penalised(Model):
    """A model whose `params` have a `coef` in the units of `X`. Subclasses declare the fields."""

    if TYPE_CHECKING:
        l2: Any = 1.0
        l1: Any = 0.0
        standardize: Any = False
        penalty_factor: Any = None
        _levels: tuple[Level, ...] = ()  # how that reaches the features, once it is checked

    _ranges: ClassVar[dict[str, Range]] = {
        "l2": NOT_NEGATIVE,
        "l1": NOT_NEGATIVE,
        "penalty_factor": NOT_NEGATIVE,
    }

    def __post_init__(self) -> None:
        if isinstance(self.l2, list | tuple):
            object.__setattr__(self, "l2", as_array(self.l2, "l2"))
        if isinstance(self.standardize, list | np.ndarray | Array) and np.ndim(self.standardize):
            object.__setattr__(self, "standardize", tuple(np.asarray(self.standardize).tolist()))
        if names := names_of(factor := self.penalty_factor):
            object.__setattr__(self, "penalty_factor", {name: factor[name] for name in names})
        elif not (factor is None or isinstance(factor, Mapping)) and np.iterable(factor):
            object.__setattr__(self, "penalty_factor", as_array(factor, "penalty_factor"))
        self._read_l1()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._read_l1()

    def _read_l1(self) -> None:
        """An integer stays a leaf, as `in_axes=Logistic(l1=0)` needs, until it is checked."""
        if isinstance(self.l1, list | tuple):
            object.__setattr__(self, "l1", as_array(self.l1, "l1"))
        elif isinstance(self.l1, float) and self.l1 == 0:
            object.__setattr__(self, "l1", ABSENT)

    @property
    def _fits_intercept(self) -> bool:
        """Whether some parameter takes up a shift of the linear predictor."""
        raise NotImplementedError

    @property
    def _lasso_strength(self) -> Any:
        """`l1`, or `None` if that is known to be 0."""
        return None if isinstance(self.l1, Absent) else self.l1

    @property
    def _may_be_unpenalised(self) -> bool:
        return self._lasso_strength is None and not surely(np.any, self._solver_penalty.l2)

    @property
    def _advice_on_ties(self) -> str | None:
        return None if self._lasso_strength is None else TIES

    def _penalised_traits(self, prediction: Prediction, takes: Takes) -> Traits:
        return Traits(
            prediction=prediction,
            takes=takes,
            takes_offset=self._keeps_fit,
            likes_pairs=True,
            selects=self._lasso_strength is not None,
            follows_path=self._lasso_strength is not None and self._keeps_fit,
            ignores_rotation=self._ignores_rotation,
            singular_advice=self._advice_on_ties,
        )

    @property
    def _solver_penalty(self) -> Penalty:
        chosen = np.atleast_1d(self.standardize).astype(bool)
        exempt = tuple(np.flatnonzero(~chosen).tolist()) if chosen.any() else ()
        penalty = Penalty(self.l2, bool(chosen.any()), self._lasso_strength, exempt, self._factor)
        return penalty.at(penalty.l1, penalty.l2)

    @property
    def _factor(self) -> Any:
        """`penalty_factor`, for each feature."""
        if self._levels and self.penalty_factor is not None:
            return by_feature(self.penalty_factor, self._levels)
        if isinstance(self.penalty_factor, Mapping):
            raise TypeError("penalty_factor has names, so use a verb such as jl.fit, or an array.")
        return self.penalty_factor

    def _unpenalised(self, n_features: int) -> Bool[np.ndarray, " features"]:
        penalty = self._solver_penalty
        total = np.add(penalty.l2, 0 if penalty.l1 is None else penalty.l1)
        return np.broadcast_to(total == 0, n_features)

    def _spec_for(self, data: Data) -> Specification:
        """All that the solver needs to know, for these rows and their folds."""
        raise NotImplementedError

    def log_prior(self, params: Linear, data: Data) -> Float[Array, ""]:
        return -self._spec_for(data).penalty_on(data)(params.coef)

    def _checked(self, table: Table) -> Self:
        _refuse_hidden_penalties(self)
        _check_standardize(self, table.data.X.shape[1])
        matched = {"l2": _for_each_feature("l2", self.l2, table)}
        if self._lasso_strength is not None:
            l1 = _for_each_feature("l1", self.l1, table)
            selects = table.data.X.shape[1] > 0 and not surely(
                lambda l1: not np.asarray(l1).any(), l1
            )
            matched["l1"] = l1 if selects else ABSENT
        if self.penalty_factor is not None:
            matched["_levels"] = _read_factor(self.penalty_factor, table)
        if np.any(self.standardize) and not self._fits_intercept and self._traits.ties is None:
            _warn_of_lost_intercept(table, self.standardize)
        changed = {name: new for name, new in matched.items() if new is not getattr(self, name)}
        return replace(self, **changed) if changed else self

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        accepted = super()._accepts(data)
        for strength in jax.tree.leaves((self.l2, self._lasso_strength, self.penalty_factor)):
            accepted &= jnp.all(NOT_NEGATIVE.holds(strength))
        return accepted

    @property
    def _optimizer_view(self) -> Posterior:
        return _PenalisedPosterior(self)

    def _constraints(self, data: Data) -> Callable[[Linear], Linear]:
        """Zeroes the coefficients of unused columns, and a finite intercept if there is none."""
        unused = self._spec_for(data).left_out(describe_columns(data.X, data.weights))
        shape = self.init(data).coef.shape

        def constrain(params: Any) -> Any:
            if np.shape(params.coef) != shape:
                raise ValueError(
                    f"coef has shape {np.shape(params.coef)}, but X and y need {shape}."
                )
            coef = jnp.where(jnp.broadcast_to(unused, shape), 0, params.coef)
            if not isinstance(params, Linear):
                return replace(params, coef=coef)
            kept = self._fits_intercept | jnp.isinf(params.intercept)
            return Linear(coef=coef, intercept=jnp.where(kept, params.intercept, 0))

        return constrain

    @property
    def _keeps_objective(self) -> bool:
        return not customises(self, "log_likelihood", "log_prior", "log_proba")

    @property
    def _keeps_fit(self) -> bool:
        return self._keeps_objective and not customises(self, "fit")

    def _optimise(self, data: Data, solver: Solver) -> Estimate:
        if solver.optimizer is not None or not self._keeps_objective:
            _refuse_l1(self)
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
            status = found.status | faults_without_penalty(
                spec, data, replace(read_solver(), scored=solver.scored)
            )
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

    def _plan(self, task: Task, folds: Folds) -> Plan:
        if not self._keeps_fit:
            return super()._plan(task, folds)
        spec = self._spec_for(task.data)
        if not Shapes.of(spec, task.data).has_hessian:
            return Plan((Refits(task, route=Route.NO_HESSIAN),))
        return self._solver_plan(spec, task, folds)

    def _solver_plan(self, spec: Specification, task: Task, folds: Folds) -> Plan:
        return Plan(plan(spec, task, folds))

    def _information_of_fit(
        self, params: Linear, data: Data, expected: Any = None
    ) -> Information | NoInformation:
        """What `FitReader.information` gives. `expected` is as for `information_of`."""
        if not self._keeps_fit:
            return NoInformation(f"{type(self).__name__} has an objective or a fit of its own")
        return information_of(self._spec_for(data), params, data, expected)

    @property
    def _ignores_rotation(self) -> bool:
        """See `Traits`. Scaling columns of equal spread changes nothing."""
        alike = np.ndim(self.l2) == 0 and self.penalty_factor is None
        alike = alike and len(set(np.ravel(self.standardize))) <= 1
        return alike and self._lasso_strength is None and self._keeps_fit

    def _fits_any_rotation_alike(self, X: Any) -> bool:
        return self._ignores_rotation and not (np.any(self.standardize) or isinstance(X, Sparse))

    def _simplified(self, rows: Shared) -> tuple[Model, Shared]:
        if self._fits_any_rotation_alike(rows.X):
            rows = in_own_span(rows, centre=self._fits_intercept)
        return self, rows


class _PenalisedPosterior(Posterior):
    def check_optimizer(self) -> None:
        _refuse_l1(self.model)

    def least_penalised(self, n_features: int) -> Bool[np.ndarray, " features"]:
        free = self.model._unpenalised(n_features)
        # Columns that have an l1 can still tie.
        selects = self.model._lasso_strength is not None
        return free if free.any() and not selects else super().least_penalised(n_features)

    def check_l1(self) -> None:
        if not self.model._keeps_fit:
            super().check_l1()

    def fits_along(self, data: Data, path: Path) -> tuple[Estimate, np.ndarray]:
        return fits_along(replace(self.model, l1=path.l1[0])._spec_for(data), data, path)

    def empty_l1(self, data: Data) -> tuple[Any, float]:
        model = self.model
        pattern = np.asarray(model.l1, float) if np.ndim(model.l1) else np.float64(1)
        spec = model._spec_for(data)
        spec = replace(spec, penalty=spec.penalty.at(pattern, model.l2))
        least, status = on_host(empty_from(spec, data))
        if status:
            raise ValueError(
                f"The fit without any selected column is {describe(status)}, so there is no path. "
                "Penalise some of the columns that have no l1, or leave them out."
            )
        if not least > 0:
            raise ValueError("No value of l1 selects a column here: y or all columns are constant.")
        return pattern, float(least)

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
            if not model._fits_intercept:
                stray += jnp.sum(jnp.where(jnp.isinf(params.intercept), 0, params.intercept) ** 2)
            return self.likelihood(free, weighted) + prior - stray / 2

        return log_density

    def objective(self, data: Data) -> OfParams:
        objective, loss = super().objective(data), self.model._spec_for(data).likelihood.loss(data)
        # The intercept of a class without rows is -inf at once, where no optimizer would arrive.
        return lambda params, *batch: objective(loss.to_linear(*loss.from_linear(params)), *batch)


def _for_each_feature(name: str, value: Any, table: Table) -> Any:
    """A penalty's strength, checked, and in the columns' order if it carries names."""
    matched = in_order(value, table.columns, name)
    values, n_features = as_array(matched, name), table.data.X.shape[1]
    if values.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a number, or one for each feature, not {brief(value)}.")
    if values.shape not in ((), (n_features,)):
        raise ValueError(
            f"{name} has shape {values.shape}, but X has {n_features} columns. Pass a scalar, or "
            "one value for each."
        )
    NOT_NEGATIVE.check(name, matched)
    return matched


def _read_factor(factor: Any, table: Table) -> tuple[Level, ...]:
    if isinstance(factor, Mapping):
        for name, value in factor.items():
            NOT_NEGATIVE.check_scalar(f"penalty_factor[{name!r}]", value)
    else:
        NOT_NEGATIVE.check("penalty_factor", factor)
    return read_levels("penalty_factor", factor, table.lineage)


def _refuse_hidden_penalties(model: Penalised) -> None:
    """A dataclass ignores a subclass's value for a field, unless that has an annotation."""
    for name in ("l1", "l2"):
        default = model.__dataclass_fields__[name].default
        if getattr(type(model), name, default) is not default:
            raise TypeError(
                f"{type(model).__name__}.{name} is a plain class attribute, which the field of "
                f"that name hides. Declare it in a dataclass, as `{name}: float = ...`."
            )


def _check_standardize(model: Penalised, n_features: int) -> None:
    chosen = model.standardize
    if not isinstance(chosen, tuple):
        check_switches(model, "standardize")
    elif not all(isinstance(each, bool | np.bool_) for each in chosen):
        raise TypeError(f"standardize must be True or False for each feature, not {brief(chosen)}.")
    elif len(chosen) != n_features:
        raise ValueError(f"standardize has {len(chosen)} values, but X has {n_features} columns.")


def _refuse_l1(model: Penalised) -> None:
    """Where an optimizer is about to be used."""
    if model._lasso_strength is None:
        return
    if not model._keeps_objective:
        raise ValueError(
            f"{type(model).__name__} has an objective of its own, which needs an optimizer, and so "
            "must be smooth. Set l1=0, or write the likelihood as a jl.Family. If l1 is a setting "
            "of your own, give it another name."
        )
    raise ValueError(
        "An optimizer needs a smooth objective, and l1 has a kink at 0, where no coefficient would "
        "come to rest. Leave optimizer out, or set l1=0."
    )


_describe_columns = Program(describe_columns)


def _warn_of_lost_intercept(table: Table, standardize: Any) -> None:
    """A column of ones is how some users add their own intercept."""
    columns = if_concrete(_describe_columns(table.data.X, table.data.weights))
    if columns is None:
        return
    ones = np.asarray(columns.constant) & (np.asarray(columns.centre) != 0)
    lost = np.flatnonzero(ones & np.asarray(standardize))
    if names := [table.columns[j] if table.columns else j for j in lost[:10].tolist()]:
        warn_of(
            [
                f"With standardize=True, these constant columns of X are left out: {names}. "
                "So the model has no intercept at all. For one, set intercept=True."
            ]
        )
