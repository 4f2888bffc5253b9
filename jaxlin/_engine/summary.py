"""A table of coefficients, and what can be inferred of them."""

import textwrap
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from jaxlin._data.record import Record, added, static
from jaxlin._data.status import describe
from jaxlin._data.text import MAX_LINES, as_html, escaped, show, span, tabulate
from jaxlin._engine.covariance import Joint
from jaxlin._engine.terms import Covariance, Term, Terms

INTERCEPT = "(intercept)"
MOST_IF_TRACED = 32  # coefficients whose covariance a fit keeps, where a `vmap` may make thousands


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Summary(Record):
    """The coefficients of a linear model. Print it, or look a column up by its name.

    Each dict starts with `"(intercept)"`, if there is one. Columns without names are `"x0"`, `"x1"`
    and so on. What is withheld is `None`, or NaN for single coefficients, and `notes` says why.

    With three classes or more, the keys are `(class, column)`, and the odds are those of that
    class against the first. A class without training rows gets NaN, and does not count as first.
    An `Ordinal` has one coefficient for each column, and its cutpoints come last.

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
    _joint: Joint | None = added(None, since=3)
    _objection: str | None = added(None, since=3, static=True)
    # For each feature, the names of the columns of `X` that it is made from.
    _sources: tuple[tuple[Any, ...], ...] | None = added(None, since=3, static=True)

    _subject: str | None = added(None, since=3, static=True)
    _cutpoints: tuple[str, ...] = added((), since=3, static=True)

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
    def hazard_ratio(self) -> Any:
        """`exp(coef)`, of a `Cox`."""
        return self._ratios("hazard", self._coef)

    @property
    def cutpoints(self) -> dict[str, float]:
        """Those of an `Ordinal`, by the levels on each side, as in `"low|mid"`. Otherwise empty."""
        return {name: self.coef[name] for name in self._cutpoints}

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
    def hazard_ratio_interval(self) -> Any:
        """`exp(interval)`, of a `Cox`."""
        return self._ratios("hazard", self._intervals)

    @property
    def p_value(self) -> Any:
        """Two-sided, for a coefficient of 0."""
        return self._by_name(self._p_values)

    @property
    def spline_features(self) -> tuple[Any, ...]:
        """The features of splines, and those crossed with them, which mean nothing singly."""
        return self._splines

    @property
    def covariance(self) -> Covariance:
        """The covariance of `coef`. It is refused wherever the intervals are withheld."""
        matrix = self._joint_for("covariance").in_units()
        first = matrix.shape[1] - len(self._names) // len(matrix)  # 1 without an intercept
        matrix = matrix[:, first:, :, first:].reshape(len(self._names), -1)
        return Covariance(names=self._names, matrix=matrix)

    @property
    def terms(self) -> Terms:
        """One joint test for each column of `X`, over all the features that are made from it.

        Those are a factor's indicators, a spline's features, and the column's interactions. It is
        refused wherever the intervals are withheld.
        """
        joint = self._joint_for("terms")
        if self._sources is None:
            raise TypeError(
                "terms needs to know the columns of X that each coefficient comes from, which "
                "principal components, your own model and a basis function of whole rows do not "
                "tell. Give a function its columns, as in Columns(['age'], jnp.log)."
            )
        columns = tuple(dict.fromkeys(name for names in self._sources for name in names))
        sources = [(), *self._sources, *[()] * len(self._cutpoints)]
        marks = (np.array([name in own for own in sources]) for name in columns)
        terms = (Term(statistic=w, df=q, p_value=p) for w, q, p in map(joint.test, marks))
        return Terms(_columns=columns, _terms=tuple(terms), _by_f=not np.isinf(joint.freedom).any())

    def _joint_for(self, name: str) -> Joint:
        """Refuses `name`, unless the coefficients have intervals and a covariance."""
        if self._joint is not None and self._intervals is not None:
            return self._joint
        if self._objection is not None:
            remedy = " For inference, use l2=0 and columns that were chosen beforehand."
            raise ValueError(
                f"{name} is refused, since this fit's intervals are withheld: {self._objection}."
                + remedy * (self.penalty != "none" and not self.status)
            )
        raise ValueError(
            f"{name} needs a covariance, and this fit was stored without one: by an earlier "
            f"jaxlin, or under jit, vmap or grad with over {MOST_IF_TRACED} coefficients. Fit the "
            "model again."
        )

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

    @property
    def _is_by_class(self) -> bool:
        return len(self.classes) > 2 and not self._cutpoints

    def _name_columns(self) -> dict[str, Any]:
        if not self._is_by_class:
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

    @property
    def _reference(self) -> Any:
        """The class that three or more are compared with."""
        compared = set(self._name_columns()["class"])
        return next(label for label in self.classes if label not in compared)

    def _title(self) -> str:
        family, odds = f"Family: {self._family}. " if self._family else "", ""
        if self._subject is not None:
            odds = f"{escaped(self._subject)} "
        elif len(self.classes) == 2:
            odds = "The event is y = {1!r}, against {0!r}. ".format(*self.classes)
        elif self.classes and self._names:
            odds = f"The odds are of each class against y = {self._reference!r}. "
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
        if self._cutpoints and self._sd is not None:
            count = len(self._cutpoints)
            columns["coef per sd"] = [*self._per_sd[:-count], *[""] * count]
        if self._ratio is not None:
            columns[f"{self._ratio} ratio"] = self._where_a_ratio(_exp(self._coef))
            spans = _spans(_exp(self._intervals))
            columns[f"{self._ratio} ratio, {percent}"] = self._where_a_ratio(spans)
        columns["df"] = None if self._freedom is None else np.round(self._freedom, 1)
        columns["p"] = self._p_values
        shown = {title: values for title, values in columns.items() if values is not None}
        names = self._name_columns() if self._is_by_class else {"": self._names}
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
        """Blank for intercepts and a spline's features, which no row can change by 1 alone."""
        if values is None:
            return None
        blank, names = {INTERCEPT, *self._splines, *self._cutpoints}, self._name_columns()["column"]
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


def _spans(intervals: Any) -> list[str] | None:
    if intervals is None:
        return None
    return ["none" if np.isnan(ends).all() else span(*ends) for ends in intervals]


def _exp(values: Any) -> Any:
    with np.errstate(over="ignore"):
        return None if values is None else np.exp(values)
