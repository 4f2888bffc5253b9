"""A table of coefficients, and what can be inferred of them."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, ClassVar

import numpy as np
import scipy.special

from jaxlin._data.record import Record, added, static
from jaxlin._data.status import describe
from jaxlin._data.text import MAX_LINES, as_html, escaped, show, tabulate
from jaxlin.linear import Linear

INTERCEPT = "(intercept)"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Summary(Record):
    """The coefficients of a linear model. Print it, or look a column up by its name.

    Each dict starts with `"(intercept)"`, if there is one. Columns without names are `"x0"`, `"x1"`
    and so on. What is withheld is `None`, or NaN for single coefficients, and `notes` says why.

    With three classes or more, the keys are `(class, column)`, and the odds are those of that
    class against the first. A class without training rows gets NaN, and does not count as first.

    Attributes:
        classes: The labels. Of two, the odds are those of the second. A numeric `y` has none.
        penalty: In words, also when there is none.
        level: The intervals' confidence level.
        status: The fit's.
    """

    classes: tuple[Any, ...] = static()
    penalty: str = static()
    level: float = static()
    notes: tuple[str, ...] = static()
    status: Any
    _names: tuple[Any, ...] = static()
    _coef: Any
    _sd: Any
    _errors: Any
    _intervals: Any
    _p_values: Any
    _family: str | None = added(None, since=2, static=True)
    _ratio: str | None = added("odds", since=2, static=True)
    _selects: bool = added(False, since=2, static=True)
    _method: str | None = added(None, since=3, static=True)
    _dispersion: float | None = added(None, since=3, static=True)
    _splines: tuple[Any, ...] = added((), since=3, static=True)
    _freedom: Any = added(None, since=3)
    _unpenalised: Any = added(None, since=3)

    _dropped: ClassVar[dict[str, range]] = {"_aliases": range(2, 3)}

    @property
    def coef(self) -> Any:
        """The change in the linear predictor, such as the log odds, for one unit of the column."""
        return self._by_name(self._coef)

    @property
    def coef_per_sd(self) -> Any:
        """The change for one standard deviation (divisor n). NaN for the intercept."""
        return self._by_name(self._per_sd)

    @property
    def odds_ratio(self) -> Any:
        """`exp(coef)`, with a logit link."""
        return self._ratios("odds", self._coef)

    @property
    def rate_ratio(self) -> Any:
        """`exp(coef)`, with a log link: the factor on the mean."""
        return self._ratios("rate", self._coef)

    @property
    def standard_error(self) -> Any:
        """The standard errors of `coef`."""
        return self._by_name(self._errors)

    @property
    def degrees_of_freedom(self) -> Any:
        """Each coefficient's degrees of freedom under a jackknife. Otherwise `None`."""
        return self._by_name(self._freedom)

    @property
    def interval(self) -> Any:
        """The lower and the upper limit of `coef`."""
        return self._by_name(self._intervals)

    @property
    def odds_ratio_interval(self) -> Any:
        """`exp(interval)`, with a logit link."""
        return self._ratios("odds", self._intervals)

    @property
    def rate_ratio_interval(self) -> Any:
        """`exp(interval)`, with a log link."""
        return self._ratios("rate", self._intervals)

    @property
    def p_value(self) -> Any:
        """Two-sided, for a coefficient of 0."""
        return self._by_name(self._p_values)

    def to_dict(self) -> dict[str, list[Any]]:
        """Columns for a data frame, with a row for each coefficient, those of 0 included.

        `column` holds its name as text, and so does `class` with three classes or more. The others
        are named after this summary's fields, and an interval is `low` and `high`. What is withheld
        is left out.
        """
        low, high = (None, None) if self._intervals is None else np.transpose(self._intervals)
        numbers = {"coef": self._coef, "standard_error": self._errors, "low": low, "high": high}
        numbers["coef_per_sd"] = self._per_sd
        if self._ratio is not None:
            for suffix, logs in (("", self._coef), ("_low", low), ("_high", high)):
                numbers[f"{self._ratio}_ratio{suffix}"] = _exp(logs)
        numbers |= {"degrees_of_freedom": self._freedom, "p_value": self._p_values}
        names = {title: list(map(str, each)) for title, each in self._name_columns().items()}
        return names | {title: each.tolist() for title, each in numbers.items() if each is not None}

    @property
    def _per_sd(self) -> Any:
        return None if self._sd is None else self._coef * self._sd

    def _name_columns(self) -> dict[str, Any]:
        if len(self.classes) <= 2:
            return {"column": self._names}
        return {
            "class": [label for label, _ in self._names],
            "column": [name for _, name in self._names],
        }

    def _ratios(self, kind: str, logs: Any) -> dict[Any, Any] | None:
        return self._by_name(_exp(logs)) if kind == self._ratio else None

    def _by_name(self, values: Any) -> dict[Any, Any] | None:
        if values is None:
            return None
        plain = [tuple(each) if isinstance(each, list) else each for each in values.tolist()]
        return dict(zip(self._names, plain, strict=True))

    def _title(self) -> str:
        family, odds = f"Family: {self._family}. " if self._family else "", ""
        if len(self.classes) == 2:
            odds = "The event is y = {1!r}, against {0!r}. ".format(*self.classes)
        elif self.classes and self._names:
            compared = set(self._name_columns()["class"])
            reference = next(label for label in self.classes if label not in compared)
            odds = f"The odds are of each class against y = {reference!r}. "
        return f"{family}{odds}Penalty: {self.penalty}. Status {describe(self.status)}."

    def _errors_used(self) -> list[str]:
        """The header's second line, if it has one."""
        parts = [f"Errors: {self._method}."] * (self._method is not None)
        parts += [f"Dispersion: {show(self._dispersion)}."] * (self._dispersion is not None)
        return [" ".join(parts)] if parts else []

    def _table(self) -> tuple[dict[str, Any], list[str]]:
        """What is shown, and lines that count the coefficients which are not."""
        percent = f"{100 * self.level:g}%"
        columns = {
            "coef": self._coef,
            "std error": self._errors,
            f"coef, {percent}": _spans(self._intervals),
            "coef per sd": self._per_sd,
        }
        if self._ratio is not None:
            columns[f"{self._ratio} ratio"] = self._where_a_ratio(_exp(self._coef))
            spans = _spans(_exp(self._intervals))
            columns[f"{self._ratio} ratio, {percent}"] = self._where_a_ratio(spans)
        columns["df"] = None if self._freedom is None else np.round(self._freedom, 1)
        columns["p"] = self._p_values
        shown = {title: values for title, values in columns.items() if values is not None}
        names = self._name_columns() if len(self.classes) > 2 else {"": self._names}
        rows = np.flatnonzero(self._coef) if self._selects else np.arange(len(self._names))
        zeros, smaller = len(self._names) - len(rows), len(rows) - MAX_LINES
        left_out = [f"Coefficients of 0, not shown: {zeros}"] * bool(zeros)
        if smaller > 0:
            rows, unit = self._foremost(rows), "" if self._sd is None else " per sd"
            left_out.append(
                f"Smaller coefficients{unit}, not shown: {smaller}. to_dict() has them all"
            )
        return {
            title: [each[row] for row in rows] for title, each in (names | shown).items()
        }, left_out

    def _foremost(self, rows: np.ndarray) -> np.ndarray:
        """As many as a table shows: intercepts, unpenalised coefficients, and then the largest."""
        sizes = np.nan_to_num(np.abs(self._coef if self._sd is None else self._per_sd))
        free = np.zeros(len(sizes)) if self._unpenalised is None else self._unpenalised
        intercepts = np.array([name == INTERCEPT for name in self._name_columns()["column"]])
        order = np.lexsort((-sizes[rows], -free[rows], ~intercepts[rows]))
        return np.sort(rows[order[:MAX_LINES]])

    def _where_a_ratio(self, values: Any) -> list[Any] | None:
        """Blank for the intercept and a spline's features, which no row can change by 1 alone."""
        if values is None:
            return None
        blank, names = {INTERCEPT, *self._splines}, self._name_columns()["column"]
        return ["" if name in blank else value for name, value in zip(names, values, strict=True)]

    def __repr__(self) -> str:
        table, zeros = self._table()
        lines = [
            self._title(),
            *self._errors_used(),
            *tabulate(table),
            *(f"  {line}" for line in zeros),
        ]
        return "\n".join([*lines, *textwrap.wrap(escaped(" ".join(self.notes)), 100)])

    def _repr_html_(self) -> str:
        table, zeros = self._table()
        notes = " ".join([*(f"{line}." for line in zeros), *self.notes])
        return as_html(" ".join([self._title(), *self._errors_used()]), table, notes=notes)


@dataclass(frozen=True)
class Request:
    """What a summary needs from the `Fit`, and from any wrappers on the way to the model.

    Attributes:
        objection: Why no inference holds, if it does not.
        family: A `GLM`'s, by name.
        ratio: What `exp(coef)` is a ratio of, if anything: `"odds"` or `"rate"`.
        selects: Whether an `l1` has set coefficients to 0.
        method: Which standard errors are used, and why.
        splines: The columns that are features of a spline.
        withheld: Marks on single coefficients that have no inference, each with the reason.
        unpenalised: Marks such columns, if the model may have others.
    """

    classes: tuple[Any, ...]
    columns: tuple[Any, ...]
    level: float
    status: Any
    notes: tuple[str, ...] = ()
    objection: str | None = None
    family: str | None = None
    ratio: str | None = "odds"
    selects: bool = False
    method: str | None = None
    dispersion: float | None = None
    splines: tuple[Any, ...] = ()
    withheld: tuple[tuple[Any, str], ...] = ()
    unpenalised: Any = None

    def through(self, passed_on: Callable[[tuple[Any, ...]], tuple[Any, ...]]) -> "Request":
        """For the model within a wrapper, which gets other columns."""
        return replace(self, columns=passed_on(self.columns))

    def noting(self, note: str) -> "Request":
        return replace(self, notes=(*self.notes, note))

    def objecting(self, reason: str) -> "Request":
        return replace(self, objection=self.objection or reason)

    def with_errors(self, method: str) -> "Request":
        return replace(self, method=method)

    def withholding(self, marks: Any, reason: str) -> "Request":
        return replace(self, withheld=(*self.withheld, (marks, reason)))

    def answer(
        self,
        linear: Linear,
        sd: Any,
        penalty: str,
        *,
        errors: Any = None,
        intervals: Any = None,
        p_values: Any = None,
        freedom: Any = None,
        intercept: bool = True,
        reference: int | None = None,
    ) -> Summary:
        """`errors`, `intervals`, `p_values` and `freedom` start with the intercept's.

        With three classes or more, they and `linear` have a first axis of classes, and are all
        against the class whose place is `reference`.
        """
        names = self.columns
        if intercept and INTERCEPT in names:
            raise ValueError(
                f"X has a column named {INTERCEPT!r}, which is the summary's name for the "
                "intercept. Rename the column and fit again, or read the fit's `linear`."
            )
        notes = self.notes
        if self.objection is not None:
            withheld = "Standard errors, intervals" if errors is None else "Intervals"
            notes += (f"{withheld} and p-values are withheld: {self.objection}.",)

        coef = with_intercept(linear)
        if sd is not None:
            sd = np.broadcast_to(np.append(np.nan, np.asarray(sd, float)), coef.shape)
        free = self.unpenalised
        if free is not None:
            free = np.broadcast_to(np.append(True, free), coef.shape)
        names = (INTERCEPT,) * intercept + names
        if reference is not None:
            compared = self.classes[:reference] + self.classes[reference + 1 :]
            names = tuple(product(compared, names))

        def rows(values: Any) -> Any:
            """One for each of `names`."""
            if values is None:
                return None
            values = np.asarray(values, float)
            if reference is None:
                return values[1 - intercept :]
            return np.concatenate(np.delete(values, reference, axis=0)[:, 1 - intercept :])

        for marks, reason in self.withheld:
            if lacking := [names[row] for row in np.flatnonzero(rows(marks))]:
                notes += (f"Inference is withheld for {_listed(lacking)}: {reason}.",)
        return Summary(
            classes=self.classes,
            penalty=penalty,
            level=self.level,
            notes=notes,
            status=self.status,
            _names=names,
            _coef=rows(coef),
            _sd=rows(sd),
            _errors=rows(errors),
            _intervals=rows(intervals),
            _p_values=rows(p_values),
            _family=self.family,
            _ratio=self.ratio,
            _selects=self.selects,
            _method=None if errors is None else self.method,
            _dispersion=self.dispersion,
            _splines=self.splines,
            _freedom=rows(freedom),
            _unpenalised=rows(free),
        )


def by_student(coef: Any, errors: Any, freedom: Any, level: float) -> dict[str, Any]:
    """The inference, as `Request.answer` takes it. Infinite `freedom` gives the normal."""
    margins = errors * scipy.special.stdtrit(freedom, (1 + level) / 2)
    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has errors of 0
        p_values = 2 * scipy.special.stdtr(freedom, -np.abs(coef / errors))
    intervals = np.stack([coef - margins, coef + margins], axis=-1)
    return {"errors": errors, "intervals": intervals, "p_values": p_values}


def with_intercept(linear: Linear) -> np.ndarray:
    """The intercept and then the coefficients, along the last axis."""
    return np.concatenate([np.asarray(linear.intercept)[..., None], linear.coef], axis=-1)


def _spans(intervals: Any) -> list[str] | None:
    if intervals is None:
        return None
    return [
        "none" if np.isnan(ends).all() else "{:.3g} to {:.3g}".format(*ends) for ends in intervals
    ]


def _listed(names: list[Any]) -> str:
    more = f" and {len(names) - 5} more" * (len(names) > 5)
    return ", ".join(map(str, names[:5])) + more


def _exp(values: Any) -> Any:
    with np.errstate(over="ignore"):
        return None if values is None else np.exp(values)
