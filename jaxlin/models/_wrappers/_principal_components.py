"""The `PrincipalComponents` model."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlin._data.columns import describe_columns, find_moments
from jaxlin._data.data import Data
from jaxlin._data.features import Takes
from jaxlin._data.inputs import Table
from jaxlin._data.matrix import take_rows
from jaxlin._data.precision import epsilon
from jaxlin._data.record import Record, static
from jaxlin._data.rows import read_new_rows
from jaxlin._data.status import ADVICE, Status, flag
from jaxlin._engine.design import Design, on_all_rows
from jaxlin._engine.fit_reader import FitReader, Selected
from jaxlin._engine.folds import Folds
from jaxlin._engine.information import NoInformation
from jaxlin._engine.model import Model
from jaxlin._engine.progress import Progress
from jaxlin._engine.shared import Shared
from jaxlin._engine.summary import Summary
from jaxlin._engine.summary_request import Request
from jaxlin._engine.task import Outcome, Task
from jaxlin._engine.traits import Traits
from jaxlin._glm.rotation import in_own_span
from jaxlin._run.program import Program
from jaxlin.linear import Linear
from jaxlin.models._checks import check_switches
from jaxlin.models._wrappers._axes_without_a_row import axes_without_a_row
from jaxlin.models._wrappers._narrowing import Narrowing
from jaxlin.models._wrappers._preparation import Learning, MappedReader, extended
from jaxlin.models._wrappers._principal_axes import axes_by_inner_products, oriented, principal_axes

TIED = (
    "two principal components tie, or the training rows have fewer than k directions. Choose "
    "another k. If that does not help, "
)


@dataclass(frozen=True, eq=False, kw_only=True)
class ComponentParams(Record):
    """`inner` holds the parameters on the scores, `(X - mean) / scale @ components.T`.

    Attributes:
        scale: With `standardize` the standard deviations (divisor n), and otherwise 1.
        components: Of length 1, from the largest variance down.
    """

    inner: Any
    mean: Float[Array, " features"]
    scale: Float[Array, " features"]
    components: Float[Array, "k features"]
    _sd: Float[Array, " k+1"]


@dataclass(frozen=True)
class PrincipalComponents(Narrowing):
    """`model` on the first `k` principal components of the training rows.

    `loo` finds them again in each fold. Its `params` have `mean`, `scale`, `components` and
    `inner`.

    Attributes:
        model: Any model.
        k: If the k-th component ties with the next, the fit is `SINGULAR`.
        standardize: Divide each column by its standard deviation in the training rows first.

    Examples:
        >>> import jaxlin as jl
        >>> X = [[0, 0], [3, 4], [6, 8], [15, 20]]
        >>> fitted = jl.fit(PrincipalComponents(jl.Logistic(), k=1), X, [0, 0, 1, 1])
        >>> fitted.features, [round(each, 6) for each in fitted.params.components[0].tolist()]
        (('PC1',), [0.6, 0.8])
    """

    k: int = static()
    standardize: bool = static(False)
    _width: int | None = static(None, repr=False, compare=False)

    @property
    def _takes(self) -> Takes:
        return Takes()

    @property
    def _traits(self) -> Traits:
        traits = super()._traits
        within = traits.singular_advice or ADVICE[Status.SINGULAR]
        return replace(traits, singular_advice=TIED + within, changes_values=True)

    _mixes_columns = "each principal component mixes them all. Give l1 or l2 for each component."

    def _checked(self, table: Table) -> Self:
        check_switches(self, "standardize")
        checked, n_rows = super()._checked(table), table.data.X.shape[0]
        if checked.k >= n_rows:
            raise ValueError(
                f"k is {self.k}, but {n_rows} centred rows have at most {n_rows - 1} components."
            )
        return replace(checked, standardize=bool(self.standardize))

    def _learn(self, data: Data, find_axes: Any = principal_axes) -> ComponentParams:
        columns = describe_columns(data.X, data.weights)
        moments = find_moments(data.X, data.weights, columns)
        shift, scale = columns.unit * moments.mean, jnp.ones_like(columns.unit)
        if self.standardize:
            sd = columns.unit * jnp.sqrt(jnp.where(columns.constant, 1, moments.variance))
            scale = jnp.where(columns.constant, 1, sd)
        rows = ((data.X - columns.centre[None]) - shift[None]) / scale[None]
        rows = jnp.where(columns.constant[None], 0, rows)
        components, sd = find_axes(rows, data.weights / jnp.sum(data.weights), self.k)
        # Rounding must not give a constant column a part, which a new row might magnify.
        components = jnp.where(columns.constant[None], 0, components)
        mean = columns.centre + shift
        return ComponentParams(inner=None, mean=mean, scale=scale, components=components, _sd=sd)

    def _features(self, params: ComponentParams, X: Any) -> Float[Array, "rows k"]:
        return _scores(params, read_new_rows(X, params.mean.shape[-1], takes=self._takes))

    def _faults_of_map(self, params: ComponentParams) -> Int[Array, ""]:
        # Rounding turns an axis by about epsilon times the largest spread over the gap.
        tied = params._sd[:-1] - params._sd[1:] <= epsilon() ** 0.5 * params._sd[0]
        any_basis = self.model._traits.ignores_rotation
        return flag(tied[-1] if any_basis else tied.any(), Status.SINGULAR)

    def _hold_out(self, task: Task, folds: Folds, progress: Progress) -> Outcome:
        if not (task.traced or task.keep_params or task.plain or task.design):
            X = self._simplified(Shared(task.data.X))[1].X
            task = replace(task, data=replace(task.data, X=X))
        return super()._hold_out(task, folds, progress)

    def _design(self, task: Task) -> tuple[Any, Design]:
        if task.differentiable:
            return super()._design(task)
        one_term = task.width == 1 and not self.standardize  # which the covariance loses
        if one_term and task.design is None and self.k + 2 <= min(task.data.X.shape):
            shared, scores = _all_components(self, task.data)
            return scores, extended(task, _Downdating(self, task.data, shared))
        step = _Decomposing(self, task.data)
        return on_all_rows(step, task.data.X), extended(task, step)

    def _simplified(self, rows: Shared) -> tuple[Model, Shared]:
        """The scores follow from the rows' inner products, which a basis of their span keeps."""
        return self, rows if self.standardize else in_own_span(rows, centre=True)

    def _fit_reader(self, params: Any) -> FitReader:
        return _ComponentReader(self, params)


@Program
def _all_components(model: PrincipalComponents, data: Data) -> tuple[ComponentParams, Array]:
    """Also the rows' scores on the first `k`."""
    every = replace(model, k=min(data.X.shape))._learn(data)
    return every, _scores(replace(every, components=every.components[: model.k]), data.X)


@dataclass(frozen=True)
class _Decomposing(Learning):
    """Finds a fold's components from its rows' inner products, where those keep enough digits."""

    model: PrincipalComponents

    def learn(self, training: Data, members: Int[Array, " width"]) -> ComponentParams:
        return self.model._learn(training, axes_by_inner_products)


@dataclass(frozen=True)
class _Downdating(Learning):
    """Takes a fold's one row out of the components of all rows, which are `shared`."""

    model: PrincipalComponents
    shared: ComponentParams

    def learn(self, training: Data, members: Int[Array, " 1"]) -> ComponentParams:
        data, shared = self.data, self.shared
        deviation = take_rows(data.X, members)[0] - shared.mean
        share = take_rows(data.weights, members)[0] / jnp.sum(data.weights)
        axes, sd, sound = axes_without_a_row(
            shared._sd[:-1], shared.components @ deviation, share, self.model.k
        )
        mean = shared.mean - share / (1 - share) * deviation
        signed = oriented(axes @ shared.components, data.X - mean[None], training.weights)
        params = replace(shared, mean=mean, components=signed, _sd=sd)
        return jax.lax.cond(sound, lambda: params, lambda: self.model._learn(training))


class _ComponentReader(MappedReader):
    def passed_on(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(f"PC{number}" for number in range(1, self.model.k + 1))

    def summary(self, evidence: Any, request: Request) -> Summary:
        return self.inner.summary(evidence, request.through(self.passed_on))

    def linear(self) -> Linear:
        return _in_columns(self.params, self.inner.linear())

    def information(self, data: Data) -> NoInformation:
        return NoInformation("each fold has components of its own")

    def selects(self) -> bool:
        """A choice among the components says nothing of the columns: each fit has its own."""
        return False

    def selection(self, columns: tuple[Any, ...]) -> Selected:
        return Selected(columns, np.ones(len(columns), bool))


@Program
def _scores(params: ComponentParams, X: Array) -> Array:
    return (X - params.mean[None]) / params.scale[None] @ params.components.T


@Program
def _in_columns(params: ComponentParams, linear: Linear) -> Linear:
    if params.mean.ndim > 1:
        return jax.vmap(_in_columns)(params, linear)
    coef = linear.coef @ (params.components / params.scale[None])
    return replace(linear, coef=coef, intercept=linear.intercept - coef @ params.mean)
