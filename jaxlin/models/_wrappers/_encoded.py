"""The `Encoded` model."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.categories import Kinds, NewLevels, OtherLevels
from jaxlin._data.data import Data, is_valid
from jaxlin._data.features import Takes, refuse_entries
from jaxlin._data.inputs import Table
from jaxlin._data.names import Names
from jaxlin._data.numbers import as_narwhals
from jaxlin._data.record import Record, static
from jaxlin._data.rows import read_new_rows
from jaxlin._engine.design import Design, Gaps
from jaxlin._engine.fit_reader import FitReader, Sources
from jaxlin._engine.folds import Folds
from jaxlin._engine.information import Information, NoInformation
from jaxlin._engine.model import Model
from jaxlin._engine.progress import Progress
from jaxlin._engine.shared import Shared
from jaxlin._engine.summary import Summary
from jaxlin._engine.summary_request import Request
from jaxlin._engine.task import Outcome, Task
from jaxlin._quadratic import Quadratic
from jaxlin._run.program import Program
from jaxlin._run.tracing import if_concrete, on_host, runs_traced
from jaxlin.linear import Linear
from jaxlin.models._checks import check_switches
from jaxlin.models._wrappers._filling import Filling
from jaxlin.models._wrappers._indicators import Layout, read_layout
from jaxlin.models._wrappers._preparation import Learning, MappedReader, Preparation, extended


@dataclass(frozen=True, eq=False, kw_only=True)
class EncodedParams(Record):
    """`inner` holds the parameters on the `features`.

    Attributes:
        fill: With `impute`, each column's value for a missing one: a number, or a level's place
            among the column's levels. Otherwise `None`.
    """

    inner: Any
    fill: Float[Array, " columns"] | None
    _layout: Layout = static(repr=False)

    @property
    def features(self) -> tuple[Any, ...]:
        """The names of what the model within sees, such as `"age"` and `"stage=II"`."""
        return self._layout.features


@dataclass(frozen=True)
class Encoded(Preparation):
    """`model` on a frame, with indicators in place of each text or categorical column.

    The levels are those of the rows of positive weight, in sorted or declared order, and the first
    is left out. At prediction, any other value is refused. Where values may be missing, it counts
    as missing and warns.

    Attributes:
        model: Any model. It keeps its error bound. With filled values, any but `Logistic` and
            `GLM` is refitted for each fold.
        impute: Fill missing values from the training rows: with the mean of numbers, or else the
            most frequent value. Without it, only a model that skips missing values takes any.

    Examples:
        >>> import jaxlin as jl
        >>> X = [[1.0, "red"], [None, "red"], [8.0, "blue"], [9.0, None]]
        >>> fitted = jl.fit(Encoded(jl.Logistic(), impute=True), X, [0, 0, 1, 1])
        >>> fitted.params.features, fitted.predict([[9.0, "blue"]]).tolist()
        (('x0', 'x1=red'), [1])
    """

    impute: bool = static(False)
    _layout: Layout | None = static(None, repr=False)
    # At least the number of rows with a gap, once that is known. Older pickles hold a boolean.
    _gaps: int = static(1, repr=False)

    @property
    def _takes(self) -> Takes:
        lenient = self.impute or self.model._traits.takes.missing
        new_levels = NewLevels.GAP_WITH_WARNING if lenient else NewLevels.REFUSED
        return Takes(missing=True, text=True, new_levels=new_levels)

    @property
    def _fills(self) -> bool:
        return self.impute and self._gaps > 0

    def _layout_for(self, X: Any) -> Layout:
        return self._layout or read_layout(X, None, Kinds(), X.shape[0])

    def _learn(self, data: Data) -> EncodedParams:
        layout = self._layout_for(data.X)
        fill = layout.typical(data.X, data.weights) if self.impute else None
        if fill is not None and not self.model._traits.takes.fractions:
            fill = jnp.round(fill)
        return EncodedParams(inner=None, fill=fill, _layout=layout)

    def _features(self, params: EncodedParams, X: Any) -> Array:
        """`X` is a frame, or an array in which text has become codes."""
        if self._layout is not None and not self._layout.matches(params._layout):
            raise OtherLevels(
                "The columns or levels in X are not those that params were fitted to. To score "
                "some of its training rows, pass them all, with weight 0 for the rest. A level "
                "that had no weight in the fit cannot be scored."
            )
        columns = params._layout.columns
        if isinstance(as_narwhals(X), nw.DataFrame):
            X = read_new_rows(X, len(columns), columns, self._takes, params._layout.given)
        X = read_new_rows(X, len(columns), takes=Takes(missing=True))
        self._check_gaps(X, columns)
        return _encode(params, X)

    def _unfilled(self, X: Any) -> Array:
        return _encode(EncodedParams(inner=None, fill=None, _layout=self._layout_for(X)), X)

    def _checked(self, table: Table) -> Self:
        super()._checked(table)
        check_switches(self, "impute")
        data = table.data
        layout = read_layout(data.X, table.columns, table.kinds, int(table.kept.sum()))
        gaps = _count_incomplete(data.X)
        placed = replace(self, impute=bool(self.impute), _layout=layout, _gaps=gaps)
        placed._check_gaps(data.X, table.columns)
        features = (
            _prepared(jax.tree.map(lambda _: None, placed), data)
            if placed._fills
            else placed._unfilled(data.X)
        )
        mapped = Table(
            replace(data, X=on_host(features)),
            table.labels,
            layout.features,
            layout.kinds,
            made=table.lineage.then(layout.making),
        )
        return replace(placed, model=self.model._checked(mapped))

    def _check_gaps(self, X: Any, columns: Names) -> None:
        if not (self.impute or self.model._traits.takes.missing):
            refuse_entries(X, columns, np.isnan, "Set impute=True to fill missing values.")

    def _check_rows(self, X: Any, columns: Names) -> None:
        self._check_gaps(X, columns)
        if not runs_traced(X):
            features = self._unfilled(X)
            known = np.nan_to_num(features) if self.impute else np.asarray(features)
            self.model._check_rows(known, self._layout_for(X).features)

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        mapped = self._mapped(self._learn(data), data)
        return is_valid(data, missing=True) & self.model._accepts(mapped)

    def _workspace(self, data: Data) -> int:
        return self.model._workspace(jax.eval_shape(_unfilled_data, self, data))

    def _hold_out(self, task: Task, folds: Folds, progress: Progress) -> Outcome:
        if self._fills or task.design is not None:
            return super()._hold_out(task, folds, progress)
        design = extended(task, Learning(self, task.data))
        return self._hand_on(
            task, folds, progress, self._unfilled(task.data.X), design, shared=True
        )

    def _design(self, task: Task) -> tuple[Any, Design]:
        if task.design is not None or task.differentiable:  # `Gaps` have no derivatives
            return super()._design(task)
        features, filling = _fill_from_all_rows(self, task.data)
        gaps = Gaps(features=features, cells=filling.cells, fill=filling, n_rows=self._gaps)
        return features, extended(task, Learning(self, task.data), gaps)

    def _simplified(self, rows: Shared) -> tuple[Model, Shared]:
        if self._fills:
            return self, rows
        return self.model._simplified(rows.derived(self._layout, self._unfilled))

    def _fit_reader(self, params: Any) -> FitReader:
        return _EncodedReader(self, params)


class _EncodedReader(MappedReader):
    def passed_on(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        return replace(self.params._layout, columns=columns).features

    def made_from(self, of_columns: Sources) -> Sources:
        return tuple(of_columns[j] for j, _ in self.params._layout._sources)

    def summary(self, evidence: Any, request: Request) -> Summary:
        request = request.through(self.passed_on)
        used = request.sources and {name for names in request.sources for name in names}
        every = self.params._layout.references.items()
        if references := [text for name, text in every if not used or name in used]:
            request = request.noting(f"Levels are compared with {', '.join(references)}.")
        if self.model._fills:
            request = request.noting(
                "Filled gaps count as observed, so a column with many is adjusted for only in part."
            )
        return self.inner.summary(evidence, request)

    def linear(self) -> Linear:
        return self.inner.linear()

    def coefficients(self) -> Linear:
        return self.inner.coefficients()

    def coefficient_names(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.inner.coefficient_names(self.passed_on(columns))

    def information(self, data: Data) -> Information | NoInformation:
        return self.inner.information(self.model._mapped(self.params, data))

    def pearson_statistic(self, data: Data) -> Float[Array, ""]:
        return self.inner.pearson_statistic(self.model._mapped(self.params, data))

    def quadratic(self) -> Quadratic:
        return self.inner.quadratic()


@Program
def _encode(params: EncodedParams, X: Array) -> Array:
    filled = X if params.fill is None else jnp.where(jnp.isnan(X), params.fill[None], X)
    return params._layout.indicators(filled)


@Program
def _prepared(model: Encoded, data: Data) -> Array:
    return _encode(model._learn(data), data.X)


@Program
def _fill_from_all_rows(model: Encoded, data: Data) -> tuple[Array, Filling]:
    params = model._learn(data)
    assert params.fill is not None
    return _encode(params, data.X), Filling.of(params._layout, params.fill, data)


def _count_incomplete(X: Any) -> int:
    """Rounded up to a power of 2, so that tables that are much alike share a program."""
    if (known := if_concrete(X)) is None:
        return len(X)
    count = int(np.isnan(known).any(axis=1).sum())
    return min(len(X), 1 << (count - 1).bit_length()) if count else 0


def _unfilled_data(model: Encoded, data: Data) -> Data:
    return replace(data, X=model._unfilled(data.X))
