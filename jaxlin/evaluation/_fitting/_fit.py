"""Fitting a model to all rows, and predicting new ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.categories import Kinds
from jaxlin._data.data import Data
from jaxlin._data.inputs import check_two_classes
from jaxlin._data.labels import Labels
from jaxlin._data.memory import bytes_of, check_fits
from jaxlin._data.names import Names
from jaxlin._data.record import Record, static
from jaxlin._data.rows import or_one_row, read_new_rows
from jaxlin._data.status import Status, converged, describe, report
from jaxlin._data.text import is_printable, show_settings
from jaxlin._engine.estimate import Estimate, estimate, missing_class, nan_unless
from jaxlin._engine.model import Model
from jaxlin._engine.refits import predictions
from jaxlin._engine.summary import Request, Summary
from jaxlin._quadratic import Quadratic
from jaxlin._run.program import Program
from jaxlin._run.tracing import if_concrete, opaque, surely
from jaxlin.evaluation._choice._tuned_params import TunedParams
from jaxlin.evaluation._common import _metrics
from jaxlin.evaluation._common._arguments import check_concrete, read_arguments, read_solver_for
from jaxlin.evaluation._fitting._culprits import constant_columns
from jaxlin.linear import Linear
from jaxlin.optim._solver import Solver

_or_one_row = or_one_row(lambda fitted: fitted._n_features)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Record):
    """A fitted model. It is a pytree, and can be pickled.

    Attributes:
        model: The model, with any settings that it left to the data filled in.
        params: Its fitted parameters.
        status: `Status` flags.
        columns: The names of a frame's columns, or `None`.
    """

    model: Model
    params: Any
    status: Int[Array, ""]
    _evidence: Any
    columns: Names = static()
    _n_features: int = static()
    _labels: Labels | None = static()
    _kinds: Kinds = static()

    @property
    def classes(self) -> np.ndarray | None:
        """The sorted labels, in the order of `log_proba`'s columns."""
        return None if self._labels is None else self._labels.array

    @property
    def converged(self) -> Bool[Array, ""]:
        """Whether the solver reached an optimum: no flag is set, but perhaps `MISSING_CLASS`."""
        return _converged(self.status)

    @property
    def n_parameters(self) -> int:
        """The number of free parameters."""
        return self.model._fit_reader(self._single_params()).n_parameters()

    @property
    def linear(self) -> Linear:
        """The discriminant function, in the units of `X`."""
        return self.model._fit_reader(self.params).linear()

    @property
    def quadratic(self) -> Quadratic:
        """The discriminant function of Gaussian classes whose variances differ."""
        return self.model._fit_reader(self.params).quadratic()

    @_or_one_row
    def log_proba(self, X: Any) -> Float[Array, "rows classes"]:
        """Each class's log probability for new rows."""
        return self._apply(_log_proba, X)

    @_or_one_row
    def proba(self, X: Any) -> Float[Array, "rows classes"]:
        """Each class's probability for new rows."""
        return _metrics.probabilities(self.log_proba(X))

    @_or_one_row
    def predict(self, X: Any) -> Any:
        """The most probable label of each new row. A tie goes to the first class."""
        codes = _metrics.most_probable(self._apply(_scores, X), np.zeros(()))
        assert self._labels is not None
        return self._labels.decode(codes)

    @_or_one_row
    def log_score(self, X: Any) -> Float[Array, " rows"]:
        """A density model's log density of new rows, scored as `loo` scores held-out ones."""
        if self.model._traits.is_classifier:
            raise TypeError("A classifier scores labels, not rows. Use log_proba.")
        return self._apply(_log_score, X)

    @_or_one_row
    def ambiguous(self, X: Any) -> Bool[Array, " rows"]:
        """The new rows that a one-versus model's fits do not settle. Other models have none."""
        return _ambiguous(self.model, self._apply(_scores, X))

    def summary(self, *, level: float = 0.95) -> Summary:
        """The coefficients of `Logistic` with two classes, or of `Firth`, and what they show.

        Args:
            level: The intervals' confidence level.
        """
        check_concrete("summary", self)
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        params = self._single_params()
        classes = () if self._labels is None else self._labels.values
        request = Request(classes, self.columns, float(level), np.asarray(self.status))
        return self.model._fit_reader(params).summary(self._evidence, request)

    def _apply(self, fn: Callable[[Model, Any, Any], Array], X: Any) -> Array:
        model = self.model
        X = read_new_rows(X, self._n_features, self.columns, model._traits.takes, self._kinds)
        model._check_rows(X, self.columns)
        values = fn(model, self._single_params(), X)
        if model._traits.closed_form and surely(np.isnan, values):
            undefined = np.isnan(values).reshape(len(values), -1).any(axis=1)
            report(undefined * np.int32(Status.SINGULAR), model._traits.singular_advice)
        return values

    def _single_params(self) -> Any:
        if np.ndim(self.status):
            raise ValueError(
                f"This Fit stacks fits, of shape {np.shape(self.status)}. Map over them, as in "
                "jax.vmap(lambda one: one.proba(X))(fitted)."
            )
        return self.params

    def __repr__(self) -> str:
        if not is_printable(self, self.status):
            return f"Fit of {type(self.model).__name__} (traced or stacked)"
        classes = "" if self.classes is None else f", classes {self.classes}"
        return (
            f"Fit of {self.model}\n"
            f"  {self._n_features} features, {self.n_parameters} parameters{classes}\n"
            f"{_choices(self.params)}"
            f"  status {describe(self.status)}"
        )


def _choices(params: Any) -> str:
    """A line for each `Tuned`, whose model would otherwise seem to keep its first settings."""
    if params is None:
        return ""
    single = isinstance(params, TunedParams) and np.ndim(params._point) == 0
    own = f"  chosen {show_settings(params.chosen)}\n" if single else ""
    return own + _choices(getattr(params, "inner", None))


def fit(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    groups: Any = None,
    n_classes: int | None = None,
    n_groups: int | None = None,
    optimizer: optax.GradientTransformation | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
) -> Fit:
    """Fit a model to all rows.

    Args:
        model: Such as `Logistic(l2=1.0)`.
        X: An array, a list, a frame, or a SciPy or BCOO sparse matrix. A flat sequence is one
            column. Only naive Bayes models and `Encoded` take text and missing cells.
        y: Labels of any sortable type. Traced labels are codes from 0.
        weights: One per row: 0 equals deleting the row, and 2 equals two copies.
        groups: Names of the rows' groups, which the model finds in `Data.groups`.
        n_classes: Needed when `y` is traced.
        n_groups: Needed when `groups` is traced.
        optimizer: An optax optimizer, to be driven by autodiff in place of the model's own solver.
        tol: By default 1e-6 in float64 and 1e-3 in float32. It limits the error in log
            probabilities for `Logistic`'s own solver, and otherwise the Newton decrement.
        max_steps: By default 10,000 for a given optimizer, and 200 otherwise.

    Examples:
        >>> import jaxlin as jl
        >>> fitted = jl.fit(jl.Logistic(), [0, 1, 2, 3], ["no", "no", "yes", "yes"])
        >>> fitted.predict([0.5, 2.5]).tolist()
        ['no', 'yes']
    """
    model, table = read_arguments(model, X, y, weights, groups, n_classes, n_groups)
    check_two_classes(table)
    solver = read_solver_for(model, optimizer, tol, max_steps)
    fitted, evidence = fit_rows(model, table.data, solver)
    if (found := if_concrete((model, fitted))) is not None:
        doubts = constant_columns(model, table, found[1].status)
        doubts += found[0]._fit_reader(found[1].params).doubts()
        report(fitted.status, model._traits.singular_advice, doubts)
    # The user may go on to change an array that the model holds.
    model = jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, model)
    described = table.columns, table.data.X.shape[1], table.labels, table.kinds
    return Fit(model, fitted.params, fitted.status, evidence, *described)


@Program
def fit_rows(model: Model, data: Data, solver: Solver) -> tuple[Estimate, Any]:
    data = opaque(data)
    found, valid = estimate(model, data, solver), model._accepts(data)
    check_fits(bytes_of(found.params), "The parameters", "Fit fewer columns or classes.")
    if model._traits.is_classifier:
        predictions(model, found.params, data)  # only for its check of the shape
    status = jnp.where(valid, found.status | missing_class(data), np.int32(Status.INVALID_INPUT))
    fixed, params, data = jax.lax.stop_gradient((model, found.params, data))
    evidence = fixed._fit_reader(params).evidence(data)
    return Estimate(nan_unless(valid, found.params), status), evidence


_converged = Program(converged)


@Program
def _log_proba(model: Model, params: Any, X: Any) -> Array:
    return model.log_proba(params, X)


@Program
def _scores(model: Model, params: Any, X: Any) -> Array:
    if not model._traits.is_classifier:
        return model.log_proba(params, X)  # which says why there are none
    return model._row_values(params, Data(X=X))


@Program
def _ambiguous(model: Model, scores: Array) -> Array:
    mark = model._traits.ambiguous
    return jnp.zeros(len(scores), bool) if mark is None else mark(scores)


@Program
def _log_score(model: Model, params: Any, X: Any) -> Array:
    return model._row_values(params, Data(X=X))
