"""The `SelectFeatures` model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.entry import follows_values
from jaxlin._data.features import Takes
from jaxlin._data.inputs import Table
from jaxlin._data.lineage import follows_selection
from jaxlin._data.matrix import take_columns
from jaxlin._data.names import Names
from jaxlin._data.record import Record, static
from jaxlin._data.rows import read_new_rows
from jaxlin._data.sparse import Sparse
from jaxlin._engine.design import Design, on_all_rows
from jaxlin._engine.fit_reader import FitReader, Selected, Sources
from jaxlin._engine.folds import Folds
from jaxlin._engine.information import NoInformation
from jaxlin._engine.progress import Progress
from jaxlin._engine.summary import Summary
from jaxlin._engine.summary_request import Request
from jaxlin._engine.task import Outcome, Task
from jaxlin._quadratic import Quadratic
from jaxlin._run.program import Program
from jaxlin._run.tracing import on_host
from jaxlin.linear import Linear
from jaxlin.models._wrappers._narrowing import Narrowing
from jaxlin.models._wrappers._preparation import Learning, MappedReader, extended
from jaxlin.models._wrappers._selection._anova import highest
from jaxlin.models._wrappers._selection._score_test import score_test
from jaxlin.models._wrappers._selection._shortlist import (
    ScoreRanges,
    Sums,
    scores_by_fold,
    scores_of,
    shared_sums,
)

MANY_FOLDS = 200  # from which sharing their work pays for the programs that it takes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SelectionParams(Record):
    """`inner` holds the parameters on the selected columns, in their order in `X`."""

    inner: Any
    _mask: Float[Array, " features"]

    @property
    @follows_values
    @Program
    def selected(self) -> Bool[Array, " features"]:
        """Marks the selected columns.

        Folds share nearly all their rows, so they agree on columns of pure noise too. For how
        firmly a column is selected, use `jl.stability`.
        """
        return self._mask > 0

    def __repr__(self) -> str:
        return f"SelectionParams(selected={self.selected}, inner={self.inner})"


@dataclass(frozen=True)
class SelectFeatures(Narrowing):
    """`model` on the `k` columns with the highest F in the training rows.

    For classes that is the ANOVA F, and for a numeric `y` that of a regression on the one column.
    For `Cox`, the score test of the one column takes its place.
    `loo` selects again in each fold. Its `params` have `selected` and `inner`.

    Attributes:
        model: Any model.
        k: Constant columns come last, and a tie goes to the first column.

    Examples:
        >>> import jaxlin as jl
        >>> X = [[5, 0, 1], [5, 1, 0], [5, 8, 1], [5, 9, 0]]
        >>> jl.fit(SelectFeatures(jl.LDA(), k=1), X, [0, 0, 1, 1]).params.selected.tolist()
        [False, True, False]
    """

    k: int = static()
    _width: int | None = static(None, repr=False, compare=False)

    @property
    def _takes(self) -> Takes:
        return replace(self.model._traits.takes, missing=False, text=False, no_columns=False)

    def _learn(self, data: Data) -> SelectionParams:
        ties = self.model._traits.ties
        return self._selection(scores_of(data) if ties is None else score_test(data, ties))

    def _selection(self, scores: Float[Array, "... features"]) -> SelectionParams:
        return SelectionParams(inner=None, _mask=highest(scores, self.k).astype(float))

    def _positions(self, params: SelectionParams) -> Int[Array, "... k"]:
        return jax.lax.top_k(jnp.asarray(params._mask, jnp.float32), self.k)[1]  # ties keep order

    def _selected(self, params: SelectionParams) -> Int[Array, " k"] | None:
        one_fit = np.ndim(params._mask) == 1
        return (
            on_host(_positions(self, params)) if one_fit and follows_selection(self.model) else None
        )

    def _features(self, params: SelectionParams, X: Any) -> Any:
        X = read_new_rows(X, params._mask.shape[-1], takes=self._takes)
        return take_columns(X, self._positions(params))

    def _checked(self, table: Table) -> Self:
        if np.ndim(table.data.y) != 1 and self.model._traits.ties is None:
            raise ValueError("SelectFeatures ranks columns by y, and needs one value for each row.")
        return super()._checked(table)

    def _check_rows(self, X: Any, columns: Names) -> None:
        if self._takes.sparse:  # such a model treats all columns alike, however many there are
            self.model._check_rows(X, columns)

    def _hold_out(self, task: Task, folds: Folds, progress: Progress) -> Outcome:
        values_only = not (task.traced or task.keep_params or task.plain)
        shared_and_dense = task.design is None and self._shares_sums(task.data)
        many = folds.count >= MANY_FOLDS and not follows_selection(self.model)
        if values_only and shared_and_dense and many:
            columns = ScoreRanges.of(task.data, folds, task.cache).shortlist(self.k)
            task = replace(task, data=_on_columns(task.data, columns), cache=None)
            if len(columns) == self.k:  # then every fold selects these
                return self.model._hold_out(replace(task, model=self.model), folds, progress)
        return super()._hold_out(task, folds, progress)

    def _shares_sums(self, data: Data) -> bool:
        """Whether the folds' scores follow from products with the rows."""
        return not isinstance(data.X, Sparse) and self.model._traits.ties is None

    def _design(self, task: Task) -> tuple[Any, Design]:
        if not self._shares_sums(task.data):
            return super()._design(task)
        sums, features = _select_on_all_rows(self, task.data)
        return features, extended(task, _Ranking(self, task.data, sums, task.design is not None))

    def _fit_reader(self, params: Any) -> FitReader:
        return _SelectionReader(self, params)


_positions = Program(SelectFeatures._positions)


class _SelectionReader(MappedReader):
    def passed_on(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(columns[j] for j in np.flatnonzero(self.params.selected))

    def made_from(self, of_columns: Sources) -> Sources:
        return self.passed_on(of_columns)

    def may_be_unpenalised(self) -> bool:
        return False

    def may_jackknife(self, data: Data) -> bool:
        return False

    def summary(self, evidence: Any, request: Request) -> Summary:
        request = request.through(self.passed_on).objecting(
            "they would ignore that the columns were selected on these rows"
        )
        return self.inner.summary(evidence, request)

    def linear(self) -> Linear:
        return _widened(self.model, self.params, self.inner.linear())

    def information(self, data: Data) -> NoInformation:
        return NoInformation("each fold selects columns of its own")

    def selects(self) -> bool:
        return True

    def selection(self, columns: tuple[Any, ...]) -> Selected:
        """Less the columns that the model within drops, unless it selects among other features."""
        marks = np.array(self.params.selected)
        if not marks.any():  # the params of a failed fit may be NaN
            return Selected(columns, marks)
        within = super().selection(columns)
        if within.features == self.passed_on(columns):
            marks[np.flatnonzero(marks)] = within.marks
        return Selected(columns, marks)

    def quadratic(self) -> Quadratic:
        return _widened(self.model, self.params, self.inner.quadratic())


@Program
def _widened(model: SelectFeatures, params: SelectionParams, form: Any) -> Any:
    """Over all columns, with zeros for those not selected."""
    if np.ndim(params._mask) > 1:
        return jax.vmap(partial(_widened, model))(params, form)
    positions, width = model._positions(params), len(params._mask)

    def widen(array: Array) -> Array:
        return jnp.zeros((*array.shape[:-1], width)).at[..., positions].set(array)

    form = replace(form, coef=widen(form.coef))
    if isinstance(form, Quadratic):
        square = widen(form.square)
        full = square.ndim > form.coef.ndim
        return replace(form, square=widen(square.mT).mT if full else square)
    return form


@Program
def _on_columns(data: Data, columns: Int[np.ndarray, " some"]) -> Data:
    return replace(data, X=take_columns(data.X, jnp.asarray(columns)))


@Program
def _select_on_all_rows(model: SelectFeatures, data: Data) -> tuple[Sums, Any]:
    sums = shared_sums(data)
    return sums, on_all_rows(_Ranking(model, data, sums, False), data.X)


@dataclass(frozen=True)
class _Ranking(Learning):
    """Ranks a fold's columns by sums about the centres of all rows.

    Attributes:
        own_columns: Whether an earlier step gives each fold other columns than `sums` has.
    """

    model: SelectFeatures
    sums: Sums
    own_columns: bool = static()

    def learn(self, training: Data, members: Int[Array, " width"]) -> SelectionParams:
        sums = self.sums.of_other(training) if self.own_columns else self.sums
        return self.model._selection(scores_by_fold(sums, training, members[None])[0])
