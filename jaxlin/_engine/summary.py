"""A table of coefficients, and what can be inferred of them."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlin._data.names import Names
from jaxlin._data.record import Record, added, static
from jaxlin._data.status import describe
from jaxlin._data.text import escaped, tabulate
from jaxlin.linear import Linear

INTERCEPT = "(intercept)"


class _WithAliases(dict[Any, Any]):
    """It lists its own keys alone, and is stored as a plain dict."""

    def __init__(self, values: Any = (), aliases: dict[Any, Any] | None = None) -> None:
        super().__init__(values)
        self._aliases = aliases or {}

    def __missing__(self, key: Any) -> Any:
        return self[self._aliases[key]]

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(key) or key in self._aliases

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Summary(Record):
    """The coefficients of a linear model. Print it, or look a column up by its name.

    Each dict starts with `"(intercept)"`, if there is one. Columns without names are `"x0"`, `"x1"`
    and so on, and a basis's features answer to those keys as well as to their names. What is
    withheld is `None`, and `notes` says why.

    Attributes:
        classes: The sorted labels. The odds are those of the second. A numeric `y` has none.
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
    _aliases: Names = added(None, since=2, static=True)

    @property
    def coef(self) -> Any:
        """The change in the linear predictor, such as the log odds, for one unit of the column."""
        return self._by_name(self._coef)

    @property
    def coef_per_sd(self) -> Any:
        """The same for one standard deviation (divisor n). NaN for the intercept."""
        return self._by_name(self._coef * self._sd)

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
        """Of `coef`."""
        return self._by_name(self._errors)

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

    def _ratios(self, kind: str, logs: Any) -> dict[Any, Any] | None:
        return self._by_name(_exp(logs)) if kind == self._ratio else None

    def _by_name(self, values: Any) -> dict[Any, Any] | None:
        if values is None:
            return None
        plain = [tuple(each) if isinstance(each, list) else each for each in values.tolist()]
        by_name = dict(zip(self._names, plain, strict=True))
        if self._aliases is None:
            return by_name
        return _WithAliases(
            by_name, dict(zip(self._aliases[::-1], self._names[::-1], strict=False))
        )

    def __repr__(self) -> str:
        percent = f"{100 * self.level:g}%"
        columns = {
            "coef": self._coef,
            "std error": self._errors,
            f"coef, {percent}": _spans(self._intervals),
            "coef per sd": self._coef * self._sd,
        }
        if self._ratio is not None:
            columns[f"{self._ratio} ratio"] = _exp(self._coef)
            columns[f"{self._ratio} ratio, {percent}"] = _spans(_exp(self._intervals))
        columns["p"] = self._p_values
        shown = {title: values for title, values in columns.items() if values is not None}
        family = f"Family: {self._family}. " if self._family else ""
        event = (
            "The event is y = {1!r}, against {0!r}. ".format(*self.classes) if self.classes else ""
        )
        lines = [f"{family}{event}Penalty: {self.penalty}. Status {describe(self.status)}."]
        rows = np.flatnonzero(self._coef) if self._selects else range(len(self._names))
        table = {"": self._names, **shown}
        lines += tabulate({title: [values[row] for row in rows] for title, values in table.items()})
        if zeros := len(self._names) - len(rows):
            lines.append(f"  Coefficients of 0, not shown: {zeros}")
        return "\n".join([*lines, *textwrap.wrap(escaped(" ".join(self.notes)), 100)])


@dataclass(frozen=True)
class Request:
    """What a summary needs from the `Fit`, and from any wrappers on the way to the model.

    Attributes:
        objection: Why no inference holds, if it does not.
        family: A `GLM`'s, by name.
        ratio: What `exp(coef)` is a ratio of, if anything: `"odds"` or `"rate"`.
        selects: Whether an `l1` has set coefficients to 0.
        aliases: Other keys for the columns.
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
    aliases: Names = None

    def through(self, passed_on: Callable[[tuple[Any, ...]], tuple[Any, ...]]) -> "Request":
        """For the model within a wrapper, which gets other columns."""
        aliases = self.aliases and passed_on(self.aliases)
        return replace(self, columns=passed_on(self.columns), aliases=aliases)

    def noting(self, note: str) -> "Request":
        return replace(self, notes=(*self.notes, note))

    def objecting(self, reason: str) -> "Request":
        return replace(self, objection=self.objection or reason)

    def answer(
        self,
        linear: Linear,
        sd: Any,
        penalty: str,
        *,
        errors: Any = None,
        intervals: Any = None,
        p_values: Any = None,
        intercept: bool = True,
    ) -> Summary:
        """`errors`, `intervals` and `p_values` start with the intercept's."""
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

        def rows(values: Any) -> Any:
            return None if values is None else np.asarray(values, float)[1 - intercept :]

        return Summary(
            classes=self.classes,
            penalty=penalty,
            level=self.level,
            notes=notes,
            status=self.status,
            _names=(INTERCEPT,) * intercept + names,
            _coef=rows(np.append(linear.intercept, linear.coef)),
            _sd=rows(np.append(np.nan, sd)),
            _errors=rows(errors),
            _intervals=rows(intervals),
            _p_values=rows(p_values),
            _family=self.family,
            _ratio=self.ratio,
            _selects=self.selects,
            _aliases=self.aliases,
        )


def column_names(columns: Names, n_features: int) -> tuple[Any, ...]:
    return columns or tuple(f"x{j}" for j in range(n_features))


def _spans(intervals: Any) -> list[str] | None:
    return None if intervals is None else [f"{low:.3g} to {high:.3g}" for low, high in intervals]


def _exp(values: Any) -> Any:
    with np.errstate(over="ignore"):
        return None if values is None else np.exp(values)
