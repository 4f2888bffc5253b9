"""What deleting each row or group does to the coefficients."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxlin._data.data import Data
from jaxlin._data.entry import follows_rows
from jaxlin._data.labels import Labels
from jaxlin._data.names import column_names
from jaxlin._data.record import Record, static
from jaxlin._data.status import Status, describe, explain_flags, warn_of
from jaxlin._data.text import tabulate
from jaxlin._engine.devices import Mesh, fetch, read_mesh
from jaxlin._engine.folds import Folds, partition, without
from jaxlin._engine.information import Information, NoInformation
from jaxlin._engine.model import Model
from jaxlin._engine.refits import most_in_block
from jaxlin._run.blockwise import map_each
from jaxlin._run.program import Program
from jaxlin.evaluation._common._arguments import (
    check_concrete,
    check_folds,
    read_arguments,
    read_solver_for,
)
from jaxlin.evaluation._common._culprits import name_culprits
from jaxlin.evaluation._evidence._deletions import (
    Deletions,
    check_room,
    fit_deletions,
    solvers_to_try,
    where_folds,
)
from jaxlin.evaluation._fitting._fit import fit_rows
from jaxlin.linear import Linear
from jaxlin.optim._solver import Solver

SHOWN = 5  # folds


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Influence(Record):
    """What `influence` found. Each array has an entry for each fold: a row, or one of `groups`.

    A fold of weight 0 changes nothing, and a row of weight 2 is two copies that are both deleted.
    A flagged fold is NaN throughout, as when it holds every row of a class or of an unpenalised
    level. If the fit to all rows is flagged, every fold is.

    Attributes:
        features: The names of what the coefficients multiply, along their last axis. Params of
            your own that are no `Linear` all count as coefficients, and are named by their paths.
        coef_change: The coefficients fitted to all rows, less those fitted without the fold. Its
            shape is `(folds, *coef.shape)`.
        intercept_change: The same for the intercept. It is 0 for params that are no `Linear`.
        dfbetas: `coef_change` in standard errors. NaN for a constant column that is left out.
        cooks_distance: The change in all parameters together, on the scale of their covariance.
            For a model without a Hessian, or a perfect fit that has no dispersion, these two are
            NaN, and the printed result says why.
        status: The `Status` flags of the fold's fit, and of the fit to all rows.
    """

    features: tuple[Any, ...] = static()
    coef_change: Any
    intercept_change: Any
    dfbetas: Any
    cooks_distance: Any
    status: Any
    _groups: Labels | None = static()
    _labels: Labels | None = static()
    _why_unscaled: str | None = static()

    @property
    def groups(self) -> np.ndarray | None:
        """The sorted names of the groups, in the order of the folds; `None` if those are rows."""
        return None if self._groups is None else self._groups.array

    @property
    def classes(self) -> np.ndarray | None:
        """The labels. With more than two, each has coefficients of its own."""
        return None if self._labels is None else self._labels.array

    def __repr__(self) -> str:
        noun, count = "row" if self._groups is None else "group", len(self.status)
        lines = [f"Influence of {count} {noun}s on {np.size(self.coef_change[0])} coefficients"]
        if not self.status.all():
            lines += tabulate(self._largest(noun))
        if self._why_unscaled is not None:
            lines.append(f"  dfbetas and Cook's distance are NaN, since {self._why_unscaled}")
        return "\n".join([*lines, f"  status {describe(self.status, noun + 's')}"])

    def _largest(self, noun: str) -> dict[str, Any]:
        """The table of the most influential folds, each with the coefficient that it moves most."""
        scaled, count = self._why_unscaled is None, len(self.status)
        changes, dfbetas = (each.reshape(count, -1) for each in (self.coef_change, self.dfbetas))
        moves = np.nan_to_num(np.abs(dfbetas if scaled else changes))
        sizes = self.cooks_distance if scaled else moves.max(axis=1, initial=0)
        top = np.argsort(-sizes, kind="stable")
        top = top[self.status[top] == 0][:SHOWN]
        columns = {noun: top if self._groups is None else [self._groups.values[f] for f in top]}
        if scaled:
            columns["Cook's distance"] = [f"{size:.3g}" for size in sizes[top]]
        if self.features:
            moved = moves[top].argmax(axis=1)
            columns["moves most"] = [self._coefficient_name(place) for place in moved]
            columns["change"] = [f"{change:.3g}" for change in changes[top, moved]]
            if scaled:
                columns["dfbetas"] = [f"{change:.2f}" for change in dfbetas[top, moved]]
        return columns

    def _coefficient_name(self, place: int) -> Any:
        """`place` is in the flattened coefficients."""
        code, column = divmod(place, len(self.features))
        if self.coef_change.ndim == 2 or self._labels is None:
            return self.features[column]
        return f"{self.features[column]} ({self._labels.values[code]})"


@follows_rows
def influence(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    groups: Any = None,
    offset: Any = None,
    n_classes: int | None = None,
    n_groups: int | None = None,
    optimizer: optax.GradientTransformation | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    progress: bool | None = None,
    mesh: Mesh = None,
) -> Influence:
    r"""What deleting each row or group does to a fit, from the exact folds of `loo`.

    $$\mathrm{dfbetas}_{ij} = \frac{\delta_{ij}}{\sqrt{\phi_{(i)}\, (H^{-1})_{jj}}},
    \qquad \mathrm{cooks\_distance}_i = \frac{\delta_i^\top H \delta_i}{p\, \phi}$$

    Here $\delta_i$ is the parameters fitted to all rows less those fitted without fold $i$, $H$ is
    the information of the fit to all rows plus its `l2` penalty, and $p$ is the number of free
    parameters. For the Gaussian and Gamma families, $\phi$ is Pearson's estimate of the dispersion
    over the family's own, and $\phi_{(i)}$ is that without the fold. Otherwise both are 1.
    The estimate is Pearson's statistic over the rows' total weight less $p$. It takes a pass over
    the rows for each fold, so its time grows with the square of their number.

    A penalty does not reduce $p$. With three classes or more, the coefficients sum to zero over the
    classes, and $p$ counts one class fewer. Cook's distance does not depend on that convention.
    For `SelectFeatures` and `PrincipalComponents`, the coefficients are of the original columns.

    The arguments not listed here are those of `loo`.

    Args:
        model: One whose fit has a `linear` form, or your own, whose params may be any pytree. It
            may be within `Encoded` or `WithBasis`.
        groups: Rows of one group are deleted together.
        tol: By default 1e-10 in float64 and 1e-5 in float32, since the changes are small. Where
            rounding forbids that, it is loosened, at most to the default of `loo`. With `Tuned` or
            an `optimizer` it is that default. In float32 the smallest changes are lost in rounding.

    Examples:
        >>> import jaxlin as jl
        >>> found = jl.influence(jl.GLM(l2=0.0), [0, 1, 2, 3, 4], [0, 2, 2, 2, 9])
        >>> found.coef_change[4].round(3).tolist(), int(found.cooks_distance.argmax())
        ([1.2], 4)

    References:
        Cook, Technometrics 19 (1977), 15-18. Belsley, Kuh and Welsch, Regression Diagnostics
        (1980).
    """
    model, table = read_arguments(model, X, y, weights, groups, n_classes, n_groups, offset)
    solver, data = read_solver_for(model, optimizer, tol, max_steps), table.data
    check_concrete("influence", model, data, solver)
    check_folds(table)
    mesh = read_mesh(mesh, model, data, solver)
    folds, fold_of_row = partition(data)
    check_room(model, data, solver, folds)
    features = _coefficient_names(model, data, solver, column_names(table.columns, data.X.shape[1]))
    solvers = solvers_to_try(model, solver, tol_given=tol is not None)
    fits = fit_deletions(model, data, folds, solvers, progress=progress, mesh=mesh)

    full, information = fetch(_read_full_fit(model, fits.full.params, data))
    full_status = int(fits.full.status)
    if isinstance(information, Information) and information.singular and not full_status:
        full_status = int(Status.SINGULAR)  # the predictions may be determined, but not `coef`
    deleted = np.bincount(fold_of_row, data.weights, folds.count)
    status = (np.where(deleted > 0, fits.without.status, 0) | full_status).astype(np.int32)

    def settled(values: np.ndarray) -> np.ndarray:
        return where_folds(status != 0, np.nan, where_folds(deleted == 0, 0, values))

    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):  # in flagged folds
        by_fold = fetch(_coefficients_of_each(model, fits.without.params))
        changes = jax.tree.map(lambda one, each: settled(one - each), full, by_fold)
        scaled = _scaled(changes, information, model, data, fits, folds, deleted)
    if isinstance(scaled, NoInformation):
        dfbetas, cooks = np.full_like(changes.coef, np.nan), np.full(folds.count, np.nan)
    else:
        dfbetas, cooks = map(settled, scaled)

    advice, noun = model._traits.advice, "rows" if groups is None else "groups"
    culprits = name_culprits(model, table, status[fold_of_row], by_row=True)
    if full_status:
        lost = "That is the fit to all rows, so every change is NaN."
        warn_of([*explain_flags(np.int32(full_status), advice), *culprits, lost])
    elif status.any():
        lost = f"The changes for those {noun} are NaN. They may be the most influential of all."
        warn_of([*explain_flags(status, advice, noun), *culprits, lost])
    return Influence(
        features=features,
        coef_change=changes.coef,
        intercept_change=changes.intercept,
        dfbetas=dfbetas.astype(changes.coef.dtype),
        cooks_distance=cooks.astype(changes.coef.dtype),
        status=status,
        _groups=table.groups,
        _labels=table.labels,
        _why_unscaled=scaled.reason if isinstance(scaled, NoInformation) else None,
    )


def _coefficient_names(
    model: Model, data: Data, solver: Solver, columns: tuple[Any, ...]
) -> tuple[Any, ...]:
    """Also refuses a model without coefficients, before any fold is fitted."""
    reader = model._fit_reader(fit_rows(model, data, solver).params)
    names = reader.coefficient_names(columns)
    try:
        jax.eval_shape(_read_full_fit, model, reader.params, data)
    except TypeError as error:
        raise TypeError(
            f"influence needs a model with coefficients, such as Logistic or GLM. {error}"
        ) from error
    return names


def _scaled(
    changes: Linear,
    information: Information | NoInformation,
    model: Model,
    data: Data,
    fits: Deletions,
    folds: Folds,
    deleted: Float[np.ndarray, " folds"],
) -> tuple[np.ndarray, np.ndarray] | NoInformation:
    """dfbetas and Cook's distance. `deleted` is each fold's weight."""
    if isinstance(information, NoInformation):
        return information
    phi, phi_without = 1.0, np.ones(folds.count)
    if information.dispersion is not None:
        # The dispersion is Pearson's statistic over the rows' weight less the parameters.
        freedom = data.weights.sum() - information.n_free
        if freedom <= 0:
            return NoInformation("the rows' total weight leaves none to find a dispersion")
        statistic, by_fold = fetch(
            _pearson(model, data, fits.full.params, fits.without.params, folds)
        )
        if statistic == 0:
            return NoInformation("the fit is perfect, and so has no dispersion")
        left = np.where(freedom > deleted, freedom - deleted, np.nan)
        phi = statistic / freedom / information.dispersion
        phi_without = by_fold / left / information.dispersion
    dfbetas = (changes.coef / information.errors).T / np.sqrt(phi_without)
    return dfbetas.T, information.squared_lengths(changes) / (information.n_free * phi)


@Program
def _read_full_fit(
    model: Model, params: Any, data: Data
) -> tuple[Linear, Information | NoInformation]:
    reader = model._fit_reader(params)
    return reader.coefficients(), reader.information(data)


@Program
def _coefficients_of_each(model: Model, params: Any) -> Linear:
    return jax.vmap(lambda one: model._fit_reader(one).coefficients())(params)


@Program
def _pearson(
    model: Model, data: Data, full: Any, by_fold: Any, folds: Folds
) -> tuple[Float[Array, ""], Float[Array, " folds"]]:
    """The statistic of the fit to all rows, and that of each fold on its own training rows.

    Each is summed anew: subtracting an outlier's term from the total would lose the rest.
    """

    def of_fold(fold: tuple[Array, Any]) -> Array:
        number, params = fold
        training = without(data, folds.members(number, len(data.weights)))
        return model._fit_reader(params).pearson_statistic(training)

    each = map_each(of_fold, (jnp.arange(folds.count), by_fold), most_in_block(model, data))
    return model._fit_reader(full).pearson_statistic(data), each
