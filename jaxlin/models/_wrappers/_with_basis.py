"""The `WithBasis` model."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.categories import Kinds
from jaxlin._data.data import Data, is_valid
from jaxlin._data.inputs import Table
from jaxlin._data.lineage import Making
from jaxlin._data.names import Names, column_names, names_any
from jaxlin._data.spelling import is_verbatim
from jaxlin._data.status import Status, flag, warn_of
from jaxlin._data.text import brief
from jaxlin._engine.design import FoldColumns, Step
from jaxlin._engine.estimate import Estimate, estimate
from jaxlin._engine.fit_reader import FitReader, Sources
from jaxlin._engine.folds import Folds
from jaxlin._engine.information import Information, NoInformation
from jaxlin._engine.model import Model
from jaxlin._engine.posterior import OfParams, Posterior
from jaxlin._engine.progress import Progress
from jaxlin._engine.shared import Shared
from jaxlin._engine.summary import INTERCEPT, Summary
from jaxlin._engine.summary_request import Request
from jaxlin._engine.task import Outcome, Task
from jaxlin._engine.traits import Traits
from jaxlin._engine.wrapper import Wrapper, WrapperPosterior, WrapperReader
from jaxlin._quadratic import Quadratic
from jaxlin._run.program import Program
from jaxlin._run.tracing import is_traced, on_host, surely
from jaxlin.basis._base import _as_basis
from jaxlin.linear import Linear
from jaxlin.models._checks import stand_in_names
from jaxlin.optim._solver import Solver


@dataclass(frozen=True)
class WithBasis(Wrapper):
    """`model` on `basis(X)`, with the same `params` and the same shortcut.

    Attributes:
        model: Any model.
        basis: From `jaxlin.basis`, or a JAX function of one row. It learns nothing from the data,
            and results can be differentiated in its real-valued settings.

    Examples:
        >>> import jaxlin as jl
        >>> model = WithBasis(jl.Logistic(), jl.basis.Polynomial(degree=2))
        >>> jl.fit(model, [-3, -1, 1, 3], [1, 0, 0, 1]).predict([-4, 0, 4]).tolist()
        [1, 0, 1]
    """

    basis: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "basis", _as_basis(self.basis))

    def init(self, data: Data) -> Any:
        return self.model.init(self._mapped(data))

    def log_likelihood(self, params: Any, data: Data) -> Float[Array, " rows"]:
        return self.model.log_likelihood(params, self._mapped(data))

    def log_prior(self, params: Any, data: Data) -> Float[Array, ""]:
        return self.model.log_prior(params, self._mapped(data))

    def log_proba(self, params: Any, X: Any) -> Float[Array, "rows classes"]:
        return self.model.log_proba(params, self._features(X))

    def _features(self, X: Any) -> Array:
        """Infinite where they are NaN, which the model might take for a missing cell."""
        features = self.basis(X)
        return jnp.where(jnp.isnan(features), jnp.inf, features)

    def _mapped(self, data: Data) -> Data:
        return replace(data, X=_training_features(self, data))

    @property
    def _traits(self) -> Traits:
        return replace(super()._traits, changes_values=True)

    def _checked(self, table: Table) -> Self:
        super()._checked(table)
        basis = self.basis._checked(table.columns, table.data.X.shape[1])
        features = _checked_features(basis, table.data.X)
        _warn_of_zeros(basis, features, table)
        names = stand_in_names(self.model, table, features.shape[1])
        if names is not None:
            own = _distinct_names(basis, table.columns)
            names = own if names_any(self.model, own) else names
        sources = partial(basis._sources, table.data.X.shape[1])
        made = table.lineage.then(
            Making(features.shape[1], sources, partial(_distinct_names, basis))
        )
        mapped = Table(replace(table.data, X=features), table.labels, names, Kinds(), made=made)
        return replace(self, model=self.model._checked(mapped), basis=basis)

    def _check_rows(self, X: Any, columns: Names) -> None:
        self.model._check_rows(_checked_features(self.basis, X), None)

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        return self.model._accepts(self._mapped(data))

    @property
    def _optimizer_view(self) -> Posterior:
        return _BasisPosterior(self)

    def _fit_reader(self, params: Any) -> FitReader:
        return _BasisReader(self, params)

    def _row_values(self, params: Any, data: Data) -> Any:
        return self.model._row_values(params, replace(data, X=self._features(data.X)))

    def _optimise(self, data: Data, solver: Solver) -> Estimate:
        return estimate(self.model, self._mapped(data), solver)

    def _hold_out(self, task: Task, folds: Folds, progress: Progress) -> Outcome:
        inner, design = replace(task, model=self.model, data=self._mapped(task.data)), task.design
        if design is not None:
            gaps = design.gaps if design.only_gaps_differ and self.basis._is_additive else None
            if gaps is not None:
                cells, n_steps = _made_from(self.basis, gaps.cells), gaps.n_steps + 1
                gaps = replace(gaps, features=inner.data.X, cells=cells, n_steps=n_steps)
            inner = replace(inner, design=design.then(_Expanding(self), gaps))
        return self.model._hold_out(inner, folds, progress)

    def _simplified(self, rows: Shared) -> tuple[Model, Shared]:
        return self.model._simplified(rows.derived(self.basis, self.basis._of_rows))


@dataclass(frozen=True)
class _Expanding(Step):
    """The basis learns nothing, but the columns that it is given may be a fold's own."""

    model: WithBasis

    def __call__(self, X: Any, members: Int[Array, " width"]) -> FoldColumns:
        features = self.model._features(X)
        return FoldColumns(features, flag(~jnp.isfinite(features).all(), Status.INVALID_INPUT))


@Program
def _made_from(basis: Any, cells: Bool[Array, "rows columns"]) -> Bool[Array, "rows features"]:
    """Marks the features that an additive basis makes from these cells."""
    return jnp.isnan(basis._of_rows(jnp.where(cells, jnp.nan, 0.0)))


class _BasisPosterior(WrapperPosterior):
    def log_density(self, data: Data) -> OfParams:
        return self.inner.log_density(self.model._mapped(data))

    def log_jacobian(self, params: Any) -> Float[Array, ""]:
        return self.inner.log_jacobian(params)

    def unwrapped(self, data: Data) -> tuple[Model, Data]:
        return self.inner.unwrapped(self.model._mapped(data))

    def innermost(self, data: Data, columns: tuple[Any, ...]) -> tuple[Model, Data, Any]:
        names = _distinct_names(self.model.basis, columns)
        return self.inner.innermost(self.model._mapped(data), names)


class _BasisReader(WrapperReader):
    @property
    def inner(self) -> FitReader:
        return self.model.model._fit_reader(self.params)

    def means(self, data: Data) -> Float[Array, "rows ..."]:
        return self.inner.means(replace(data, X=self.model._features(data.X)))

    def spreads(self, data: Data) -> Float[Array, " rows"]:
        return self.inner.spreads(replace(data, X=self.model._features(data.X)))

    def evidence(self, data: Data, *, jackknife: bool) -> Any:
        return self.inner.evidence(self.model._mapped(data), jackknife=jackknife)

    def summary(self, evidence: Any, request: Request) -> Summary:
        # What a basis makes of a spline's feature is no more a column of its own.
        marks = self.model.basis._spline_marks(
            tuple(name in request.splines for name in request.columns)
        )
        request = request.through(self.passed_on)
        splines = tuple(itertools.compress(request.columns, marks))
        return self.inner.summary(evidence, replace(request, splines=splines))

    def passed_on(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        return _distinct_names(self.model.basis, columns)

    def made_from(self, of_columns: Sources) -> Sources | None:
        basis = self.model.basis
        if basis._hides_sources and len(set(of_columns)) > 1:
            return None
        made = basis._sources(len(of_columns))
        return tuple(tuple(sorted({k for j in each for k in of_columns[j]})) for each in made)

    def model_matrix(self, X: Any) -> Float[Array, "rows features"]:
        return self.inner.model_matrix(self.model._features(X))

    def linear(self) -> Linear:
        raise TypeError(_not_in_x("linear"))

    def coefficients(self) -> Linear:
        return self.inner.coefficients()

    def coefficient_names(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.inner.coefficient_names(self.passed_on(columns))

    def information(self, data: Data) -> Information | NoInformation:
        return self.inner.information(self.model._mapped(data))

    def pearson_statistic(self, data: Data) -> Float[Array, ""]:
        return self.inner.pearson_statistic(self.model._mapped(data))

    def quadratic(self) -> Quadratic:
        raise TypeError(_not_in_x("quadratic"))


@Program
def _training_features(model: WithBasis, data: Data) -> Array:
    return jnp.where(is_valid(data), model._features(data.X), jnp.inf)


def _distinct_names(basis: Any, columns: Any) -> tuple[Any, ...]:
    """A repeated name gets a number."""
    counts, distinct = Counter([INTERCEPT]), []
    for name in basis._feature_names(columns):
        counts[name] += 1
        distinct.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return tuple(distinct)


def _checked_features(basis: Any, X: Any) -> Any:
    features = on_host(basis._of_rows(X))
    if surely(lambda features: ~np.isfinite(features), features):
        row, column = np.argwhere(~np.isfinite(features))[0]
        raise ValueError(
            f"The basis gives {features[row, column]:g} at row {row}, as its feature {column}. "
            "Scale the columns, or choose a basis that is defined for every row."
        )
    return features


def _warn_of_zeros(basis: Any, features: Any, table: Table) -> None:
    if is_verbatim() or is_traced(features):
        return
    if (zeros := np.flatnonzero(~(features != 0)[table.kept].any(axis=0))).size:
        names = _distinct_names(basis, column_names(table.columns, table.data.X.shape[1]))
        shown = brief([names[j] for j in zeros])
        remedy = "If they cross levels that never occur together, merge levels or leave them out."
        warn_of([f"Features that are 0 in every row have no estimate: {shown}. {remedy}"])


def _not_in_x(form: str) -> str:
    return (
        f"WithBasis has no {form} form in X: its boundary lies in the basis's features. Fit the "
        f"inner model to basis(X), and take that fit's `{form}`."
    )
