"""Fitting a model to all rows, and predicting new ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.categories import Kinds
from jaxlin._data.data import Data
from jaxlin._data.entry import follows_result, follows_rows
from jaxlin._data.extent import Extent, empty_rows
from jaxlin._data.inputs import (
    Response,
    Table,
    check_same_order,
    check_two_classes,
    read_offset,
    read_response,
)
from jaxlin._data.labels import Labels
from jaxlin._data.matrix import dense
from jaxlin._data.memory import bytes_of
from jaxlin._data.names import Names, column_names
from jaxlin._data.record import Record, added, static
from jaxlin._data.rows import or_one_row, read_new_rows
from jaxlin._data.sparse import Sparse
from jaxlin._data.spelling import is_verbatim
from jaxlin._data.status import Status, converged, describe, report, warn_of
from jaxlin._data.survival import MEETS, read_times
from jaxlin._data.text import is_printable, show_settings
from jaxlin._engine.covariance import without_covariances
from jaxlin._engine.estimate import Estimate, estimate, missing_class, nan_unless
from jaxlin._engine.fit_reader import Sources
from jaxlin._engine.forecast import means_for
from jaxlin._engine.model import Model
from jaxlin._engine.refits import predictions
from jaxlin._engine.summary import MOST_IF_TRACED, Summary
from jaxlin._engine.summary_request import Request
from jaxlin._engine.traits import Prediction
from jaxlin._likelihoods.partial import Baseline
from jaxlin._quadratic import Quadratic
from jaxlin._run.memory import check_fits
from jaxlin._run.program import Program
from jaxlin._run.tracing import if_concrete, in_transform, opaque, runs_traced, surely
from jaxlin.evaluation._choice._tuned_params import TunedParams
from jaxlin.evaluation._common import _metrics
from jaxlin.evaluation._common._arguments import (
    check_concrete,
    check_takes_offset,
    read_arguments,
    read_level,
    read_solver_for,
)
from jaxlin.evaluation._common._culprits import name_culprits
from jaxlin.evaluation._common._scores import own_copy
from jaxlin.evaluation._fitting._effects import Contrast, Interval, contrast_of, interval_of
from jaxlin.evaluation._fitting._start import read_init
from jaxlin.evaluation._fitting._survival import NOT_CENSORED, baseline_of, survival_from
from jaxlin.linear import Linear
from jaxlin.optim._solver import Solver

_in_own_precision = follows_result("params")
_or_one_row = or_one_row(lambda fitted: fitted._n_features)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Record):
    """A fitted model. It is a pytree, and can be pickled.

    If it was made with an `offset`, its methods need one for their new rows too. A frame of new
    rows may have further columns. There is a warning for a row with every value missing, and for a
    value far outside its column's training range: by three times that range's width, or under a
    third of the least value of a column that keeps above 0. So a fit keeps those ranges.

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
    _has_offset: bool = added(False, since=2, static=True)
    _extent: Extent | None = added(None, since=3)
    _baseline: Baseline | None = added(None, since=3)

    @classmethod
    def _of(
        cls,
        model: Model,
        table: Table,
        *,
        params: Any = None,
        status: Any = 0,
        evidence: Any = None,
        extent: Any,
        baseline: Baseline | None = None,
    ) -> "Fit":
        described = table.columns, table.data.X.shape[1], table.labels, table.kinds
        has_offset = table.data.offset is not None
        return cls(model, params, status, evidence, *described, has_offset, extent, baseline)

    @property
    def classes(self) -> np.ndarray | None:
        """The labels, in the order of `log_proba`'s columns."""
        return None if self._labels is None else self._labels.array

    @property
    def follow_up(self) -> Any:
        """For `Cox`, the longest time of a training row, beyond which `survival` is not known."""
        return None if self._baseline is None else self._baseline.follow_up

    @property
    @_in_own_precision
    def features(self) -> tuple[Any, ...]:
        """The names of the columns that the innermost model sees, such as `"age[2]"`."""
        check_concrete("features", self)
        reader = self.model._fit_reader(self._single_params())
        return reader.features(column_names(self.columns, self._n_features))

    @property
    @_in_own_precision
    def converged(self) -> Bool[Array, ""]:
        """Whether the solver reached an optimum: no flag is set, but perhaps `MISSING_CLASS`."""
        return _converged(self.status)

    @property
    @_in_own_precision
    def n_parameters(self) -> int:
        """The number of free parameters."""
        return self.model._fit_reader(self._single_params()).n_parameters()

    @property
    @_in_own_precision
    def linear(self) -> Linear:
        """The discriminant function, in the units of `X`."""
        return self.model._fit_reader(self.params).linear()

    @property
    @_in_own_precision
    def quadratic(self) -> Quadratic:
        """The discriminant function of Gaussian classes whose variances differ."""
        return self.model._fit_reader(self.params).quadratic()

    @_in_own_precision
    @_or_one_row
    def log_proba(self, X: Any, *, offset: Any = None) -> Float[Array, "rows classes"]:
        """Each class's log probability for new rows."""
        return self._apply(_log_proba, self._read(X, offset))

    @_in_own_precision
    @_or_one_row
    def proba(self, X: Any, *, offset: Any = None) -> Float[Array, "rows classes"]:
        """Each class's probability for new rows."""
        return _metrics.probabilities(self.log_proba(X, offset=offset))

    @_in_own_precision
    @_or_one_row
    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Each new row's mean, or its most probable label. A tie goes to the first class.

        For `Cox` it is the log relative hazard, x·coef + offset.
        """
        rows, traits = self._read(X, offset), self.model._traits
        if traits.prediction in (Prediction.FORECAST, Prediction.HAZARD):
            return self._apply(_means, rows)
        codes = _metrics.most_probable(self._apply(_scores, rows), np.zeros(()))
        assert self._labels is not None
        return self._labels.decode(codes)

    @_in_own_precision
    @_or_one_row
    def survival(self, X: Any, times: Any, *, offset: Any = None) -> Float[Array, "rows times"]:
        """For `Cox`, each new row's probability of being free of the event after each time.

        It is exp(-H·exp(η)), for the row's prediction η and the cumulative baseline hazard H of the
        training rows, under the model's ties. A time beyond their follow-up is refused.
        """
        if self._baseline is None:
            raise TypeError(NOT_CENSORED)
        eta = self._apply(_means, self._read(X, offset))
        return _survival(self._baseline, eta, read_times(times, self._baseline.follow_up))

    @_in_own_precision
    @_or_one_row
    def log_score(self, X: Any, y: Any = None, *, offset: Any = None) -> Float[Array, " rows"]:
        """The log density of new rows, or of their numeric `y`, as `loo` scores held-out ones.

        For `Cox`, it is each row's part of the log partial likelihood of these rows alone.
        """
        traits = self.model._traits
        if traits.is_classifier:
            raise TypeError("A classifier scores labels, not rows. Use log_proba.")
        rows = self._read(X, offset)
        check_same_order(X=X, y=y)
        # A stored fit of a density may have a `predict` of another meaning.
        response = Response.OPTIONAL if y is None and traits.takes_arrays else traits.response
        y, labels = read_response(y, len(rows.weights), None, response)
        if y is not None and (labels or self._labels or traits.closed_form):
            raise TypeError("log_score takes a y only for a model of a numeric y. Leave it out.")
        for support in traits.supports:
            support.check(y)
        return self._apply(_log_score, replace(rows, y=y))

    @_in_own_precision
    @_or_one_row
    def ambiguous(self, X: Any, *, offset: Any = None) -> Bool[Array, " rows"]:
        """The new rows that a one-versus model's fits do not settle. Other models have none."""
        return _ambiguous(self.model, self._apply(_scores, self._read(X, offset)))

    @_in_own_precision
    def summary(self, *, level: float = 0.95) -> Summary:
        """The coefficients of a `GLM`, `Logistic`, `Firth`, `Cox` or `Ordinal`, and what they show.

        With three unordered classes or more, they are against the first, and keyed by
        `(class, column)`. For your own model they are its params, named by their paths.

        Args:
            level: The intervals' confidence level.
        """
        check_concrete("summary", self)
        level, params = read_level(level), self._single_params()
        classes = () if self._labels is None else self._labels.values
        columns = column_names(self.columns, self._n_features)
        sources = self._sources()
        named = sources and tuple(tuple(columns[j] for j in each) for each in sources)
        request = Request(classes, columns, level, np.asarray(self.status), sources=named)
        return self.model._fit_reader(params).summary(self._evidence, request)

    @_in_own_precision
    def interval(self, X: Any, *, level: float = 0.95, offset: Any = None) -> Interval:
        """Each new row's mean or probability, with a confidence interval.

        The interval is that of the linear predictor, from the summary's covariance, taken through
        the link. It is refused wherever the summary withholds intervals, as with a penalty.

        Args:
            level: The confidence level.
        """
        check_concrete("interval", self, X, offset)
        if self._baseline is not None:
            raise TypeError(
                "interval needs a mean or a probability, and a Cox model's prediction has no "
                "origin. For the hazard ratio between two rows, use contrast."
            )
        summary, reader = self.summary(level=level), self.model._fit_reader(self.params)
        joint, rows = summary._joint_for("interval"), self._read(X, offset)
        return interval_of(summary, joint, self._features(rows.X), rows.offset, reader.inverse_link)

    @_in_own_precision
    def contrast(self, a: Any, b: Any, *, level: float = 0.95) -> Contrast:
        """The linear predictor of rows `a` less that of rows `b`, with an interval and a p-value.

        It prints the odds, rate or hazard ratio too, at equal offsets. It uses the summary's
        covariance, and is refused wherever the summary withholds intervals, as with a penalty.

        Args:
            a: Rows in the columns of `X`, as for `predict`: a frame, say, or one row as a dict.
            b: As many rows, paired by position. A single row of either serves all of the other's.
            level: The confidence level.

        Examples:
            >>> import jaxlin as jl
            >>> fitted = jl.fit(jl.GLM(l2=0), [0, 1, 2, 3], [1, 3, 4, 8])
            >>> fitted.contrast([3], [1]).estimate.round(2).tolist()
            [4.4]
        """
        check_concrete("contrast", self, a, b)
        summary = self.summary(level=level)
        joint = summary._joint_for("contrast")
        return contrast_of(summary, joint, *(self._features(self._rows(X)) for X in (a, b)))

    def _features(self, rows: Any) -> np.ndarray:
        return np.asarray(_model_matrix(self.model, self.params, rows), float)

    def _sources(self) -> Sources | None:
        each = tuple((j,) for j in range(self._n_features))
        return self.model._fit_reader(self.params).sources(each)

    def _rows(self, X: Any) -> Any:
        traits = self.model._traits
        rows = read_new_rows(X, self._n_features, self.columns, traits.takes, self._kinds)
        self.model._check_rows(rows, self.columns)
        # scikit-learn gives no such warnings, and a density is there to score unusual rows.
        silent = is_verbatim() or traits.prediction is Prediction.DENSITY
        if not (
            silent or isinstance(rows, Sparse) or runs_traced(self, rows) or np.ndim(self.status)
        ):
            values, names = np.asarray(rows), column_names(self.columns, self._n_features)
            doubts = empty_rows(values) if traits.takes.missing else []
            if self._extent is not None and traits.takes.fractions:
                doubts += self._extent.doubts(values, names, self._measurements_used)
            warn_of(doubts)
        return rows

    def _measurements_used(self) -> set[int]:
        """The columns of numbers that reach the innermost model."""
        sources = None if self.params is None else self._sources()
        used = {j for each in sources or [range(self._n_features)] for j in each}
        return used - dict(self._kinds.text).keys()

    def _read(self, X: Any, offset: Any, name: str = "offset") -> Data:
        """New rows. `name` is that of their offset."""
        rows = self._rows(X)
        check_takes_offset(self.model, offset)
        if self._has_offset and offset is None:
            raise ValueError(
                f"This fit was made with an offset, so new rows need theirs: pass {name}=. For the "
                "rate per unit of exposure, pass zeros."
            )
        check_same_order(X=X, **{name: offset})
        return Data(X=rows, offset=read_offset(offset, rows.shape[0], name))

    def _apply(self, fn: Callable[[Model, Any, Data], Array], rows: Data) -> Array:
        model = self.model
        values = fn(model, self._single_params(), rows)
        if model._traits.closed_form and surely(np.isnan, values):
            undefined = np.isnan(values).reshape(len(values), -1).any(axis=1)
            report(undefined * np.int32(Status.SINGULAR), model._traits.advice)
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


@follows_rows
def fit(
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
    init: Any = None,
) -> Fit:
    """Fit a model to all rows.

    Args:
        model: Such as `Logistic(l2=1.0)`.
        X: An array, a list, a frame, or a SciPy or BCOO sparse matrix. A flat sequence is one
            column. Only naive Bayes models and `Encoded` take text and missing cells.
        y: Labels of any sortable type, numbers for a `GLM`, or times and events for `Cox`. The
            classes are sorted, unless `y` is an ordered categorical.
            Traced labels are codes from 0.
        weights: One per row: 0 equals deleting the row, and 2 equals two copies.
        groups: Names of the rows' groups, such as patients. The errors of `summary` then allow for
            correlation within them, and a model finds them in `Data.groups`.
        offset: One number per row, added to the linear predictor of a `GLM`, `Cox`, `Ordinal` or
            two-class `Logistic`. For counts, that is the log of the exposure.
        n_classes: Needed when `y` is traced.
        n_groups: Needed when `groups` is traced.
        optimizer: An optax optimizer, to be driven by autodiff in place of the model's own solver.
        tol: By default 1e-6 in float64 and 1e-3 in float32. It limits the error in log
            probabilities for `Logistic`'s own solver, in the linear predictor for a `GLM`'s, and
            otherwise the Newton decrement. With the identity link it is a share of the standard
            deviation of `y`.
        max_steps: By default 10,000 for a given optimizer, and 200 otherwise.
        init: The params that an iterative fit starts from, such as an earlier fit's. A closed
            form needs none, and does not use them.

    Examples:
        >>> import jaxlin as jl
        >>> fitted = jl.fit(jl.Logistic(), [0, 1, 2, 3], ["no", "no", "yes", "yes"])
        >>> fitted.predict([0.5, 2.5]).tolist()
        ['no', 'yes']
    """
    model, table = read_arguments(model, X, y, weights, groups, n_classes, n_groups, offset)
    check_two_classes(table)
    solver = read_solver_for(model, optimizer, tol, max_steps)
    if init is not None:
        solver = replace(solver, init=read_init(model, table, init))
    reader, most = model._fit_reader(None), MOST_IF_TRACED if in_transform() else math.inf
    kept = most if reader.may_be_unpenalised() or not table.data.X.shape[1] else 0
    jackknife = reader.may_jackknife(table.data)
    fitted, evidence, extent, baseline = _fit_with_evidence(
        jackknife, kept, model, table.data, solver
    )
    if (found := if_concrete((model, fitted))) is not None:
        doubts = name_culprits(model, table, found[1].status)
        doubts += found[0]._fit_reader(found[1].params).doubts()
        report(fitted.status, model._traits.advice, doubts)
    return Fit._of(
        own_copy(model),
        table,
        params=fitted.params,
        status=fitted.status,
        evidence=evidence,
        extent=extent,
        baseline=baseline,
    )


def fit_rows(model: Model, data: Data, solver: Solver) -> Estimate:
    return _fit_with_evidence(False, 0, model, data, solver)[0]


@partial(Program, n_static=2)
def _fit_with_evidence(
    jackknife: bool, most_covaried: float, model: Model, data: Data, solver: Solver
) -> tuple[Estimate, Any, Extent | None, Baseline | None]:
    data = opaque(data)
    found, valid = estimate(model, data, solver), model._accepts(data)
    check_fits(bytes_of(found.params), "The parameters", "Fit fewer columns or classes.")
    if model._traits.is_classifier:
        predictions(model, found.params, data)  # only for its check of the shape
    baseline = nan_unless(valid, baseline_of(model, found.params, data))
    status = jnp.where(valid, found.status | missing_class(data), np.int32(Status.INVALID_INPUT))
    fixed, params, data = jax.lax.stop_gradient((model, found.params, data))
    evidence = fixed._fit_reader(params).evidence(data, jackknife=jackknife)
    evidence = without_covariances(evidence, above=most_covaried)
    return Estimate(nan_unless(valid, found.params), status), evidence, Extent.of(data), baseline


def params_bytes(model: Model, data: Data, solver: Solver) -> int:
    """Of one fit, without making it."""
    return bytes_of(jax.eval_shape(fit_rows, model, data, solver).params)


_converged = Program(converged)


@Program
def _log_proba(model: Model, params: Any, rows: Data) -> Array:
    return model.log_proba(params, rows.X) if rows.offset is None else _scores(model, params, rows)


@Program
def _scores(model: Model, params: Any, rows: Data) -> Array:
    if not model._traits.is_classifier:
        return model.log_proba(params, rows.X)  # which says why there are none
    return model._row_values(params, rows)


@Program
def _ambiguous(model: Model, scores: Array) -> Array:
    mark = model._traits.ambiguous
    return jnp.zeros(len(scores), bool) if mark is None else mark(scores)


@Program
def _log_score(model: Model, params: Any, rows: Data) -> Array:
    forecasts = model._traits.prediction in (Prediction.FORECAST, Prediction.HAZARD)
    scores = (model.log_likelihood if forecasts else model._row_values)(params, rows)
    for support in model._traits.supports:
        scores = jnp.where(support.holds(rows.y), scores, jnp.nan)
    return scores


@Program
def _model_matrix(model: Model, params: Any, X: Any) -> Array:
    return dense(model._fit_reader(params).model_matrix(X))


@Program
def _survival(baseline: Baseline, eta: Array, times: Array) -> Array:
    log_hazard = jnp.where(
        times <= baseline.follow_up * (1 + 4 * MEETS), baseline.at(times), jnp.nan
    )
    return survival_from(eta[:, None] + log_hazard[None])


_means = Program(means_for)
