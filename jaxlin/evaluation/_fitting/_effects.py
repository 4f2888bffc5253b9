"""Intervals for a fit's predictions, and for the differences between those of two rows."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import expit, logsumexp, softmax

from jaxlin._data.record import Record, static
from jaxlin._data.status import warn_of
from jaxlin._data.text import as_html, escaped, span, tabulate
from jaxlin._engine.covariance import Joint, student
from jaxlin._engine.summary import Summary

SCALES: dict[str | None, str] = {"odds": "log odds", "rate": "log mean", "hazard": "log hazard"}
UNKNOWN = (
    "NaN marks a row that needs a coefficient for which the summary has no interval. Its notes "
    "say why."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Estimates(Record):
    estimate: Any
    low: Any
    high: Any
    level: float = static()
    _title: str = static()
    _note: str = static("")

    def to_dict(self) -> dict[str, list[Any]]:
        raise NotImplementedError

    def _table(self) -> dict[str, Any]:
        raise NotImplementedError

    def _spans(self, low: Any, high: Any) -> dict[str, list[str]]:
        spans = [span(a, b) for a, b in zip(np.ravel(low), np.ravel(high), strict=True)]
        return {f"{100 * self.level:g}% interval": spans}

    def _notes(self) -> str:
        return escaped(
            " ".join(filter(None, [self._note, UNKNOWN * bool(np.isnan(self.low).any())]))
        )

    def __repr__(self) -> str:
        lines = [escaped(self._title), *tabulate(self._table())]
        return "\n".join([*lines, *textwrap.wrap(self._notes(), 100)])

    def _repr_html_(self) -> str:
        return as_html(self._title, self._table(), notes=self._notes())


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Interval(_Estimates):
    """Each row's mean or probability, with a confidence interval. It is no prediction interval.

    Attributes:
        estimate: One for each row: its mean, or of two classes the probability of the second. With
            more classes, it has a column for each.
        low: The lower limits.
        high: The upper limits.
        level: The confidence level.
    """

    _classes: tuple[Any, ...] = static(())

    def to_dict(self) -> dict[str, list[Any]]:
        """Columns for a data frame, with a row for each row, or for each row and class."""
        rows = np.arange(len(self.estimate)).repeat(len(self._classes) or 1).tolist()
        classes = {"class": list(map(str, self._classes)) * len(self.estimate)}
        numbers = {
            name: getattr(self, name).ravel().tolist() for name in ("estimate", "low", "high")
        }
        return {"row": rows} | (classes if self._classes else {}) | numbers

    def _table(self) -> dict[str, Any]:
        columns = self.to_dict()
        spans = self._spans(columns.pop("low"), columns.pop("high"))
        return columns | spans


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Contrast(_Estimates):
    """The linear predictor of rows `a` less that of rows `b`. Each field has a value for each pair.

    Attributes:
        estimate: The difference, such as that of the log odds.
        low: The lower limits.
        high: The upper limits.
        level: The confidence level.
        standard_error: That of `estimate`.
        p_value: Two-sided, for a difference of 0.
    """

    standard_error: Any
    p_value: Any
    _ratio: str | None = static()

    def to_dict(self) -> dict[str, list[Any]]:
        """Columns for a data frame. A logit link adds `odds_ratio`, and a log link `rate_ratio`.

        `Cox` adds `hazard_ratio`.
        """
        names = "estimate", "standard_error", "low", "high", "p_value"
        columns = {name: getattr(self, name) for name in names}
        for suffix, name in (("", "estimate"), ("_low", "low"), ("_high", "high")):
            if self._ratio is not None:
                with np.errstate(over="ignore"):
                    columns[f"{self._ratio}_ratio{suffix}"] = np.exp(columns[name])
        return {name: values.tolist() for name, values in columns.items()}

    def _table(self) -> dict[str, Any]:
        columns, key = self.to_dict(), f"{self._ratio}_ratio"
        table = {"row": range(len(self.estimate)), "estimate": self.estimate}
        table |= self._spans(self.low, self.high)
        if self._ratio is not None:
            (spans,) = self._spans(columns[f"{key}_low"], columns[f"{key}_high"]).values()
            title = f"{self._ratio} ratio"
            table |= {title: columns[key], f"{title}, {100 * self.level:g}%": spans}
        return table | {"p": self.p_value}


def contrast_of(summary: Summary, joint: Joint, a: np.ndarray, b: np.ndarray) -> Contrast:
    """`a` and `b` are rows of features. The intercept cancels."""
    if summary._is_by_class:
        raise ValueError(
            f"contrast needs one linear predictor, and these {len(summary.classes)} classes have "
            "several. Fit y == a class, or use `interval` for each class's probability."
        )
    if len(a) != len(b) and 1 not in (len(a), len(b)):
        raise ValueError(f"a has {len(a)} rows and b has {len(b)}. Pass equally many, or one.")
    rows = np.pad(a - b, ((0, 0), (1, len(summary._cutpoints))))
    if not rows.any():
        warn_of(["a and b do not differ in any column that the model uses. Check their names."])
    errors, freedom = (each[:, 0] for each in joint.spread(rows, np.ones((len(rows), 1, 1))))
    estimate = np.where(joint.is_estimable(rows), rows @ np.nan_to_num(joint.coef[0]), np.nan)
    low, high, p_value = student(estimate, errors, freedom, summary.level)
    scale = SCALES.get(summary._ratio, "linear predictor")
    event = f" of y = {summary.classes[1]!r}" if summary.classes else ""
    event = " of a higher level" if summary._cutpoints else event
    return Contrast(
        estimate=estimate,
        standard_error=errors,
        low=low,
        high=high,
        p_value=np.where(rows.any(axis=1), p_value, 1),
        level=summary.level,
        _title=f"The {scale}{event} in rows a, less that in rows b",
        _note=_method(summary),
        _ratio=summary._ratio,
    )


def interval_of(
    summary: Summary,
    joint: Joint,
    features: Float[np.ndarray, "rows features"],
    offset: Any,
    inverse_link: Callable[[np.ndarray], Any],
) -> Interval:
    """The limits of the linear predictor, taken through the inverse link."""
    rows, classes = np.pad(features, ((0, 0), (1, 0)), constant_values=1), summary.classes
    if summary._cutpoints:
        eta, errors, freedom = _of_levels(joint, features, offset)
        title = "The probability of each level"
        if len(classes) == 2:
            eta, errors, freedom = (each[:, 1] for each in (eta, errors, freedom))
            title = f"The probability of y = {classes[1]!r}"
        rows = np.pad(features, ((0, 0), (1, len(classes) - 1)))
        rows[:, -1] = -1
    elif len(classes) > 2:
        eta, errors, freedom = _against_the_rest(joint, rows, classes.index(summary._reference))
        title = "The probability of each class"
    else:
        eta = rows @ joint.coef[0] + (0 if offset is None else np.asarray(offset))
        errors, freedom = (each[:, 0] for each in joint.spread(rows, np.ones((len(rows), 1, 1))))
        title = f"The probability of y = {classes[1]!r}" if classes else "The mean of y"
    eta[~joint.is_estimable(rows)] = np.nan
    ends = student(eta, errors, freedom, summary.level)[:2]
    estimate, *limits = (np.asarray(inverse_link(each), float) for each in (eta, *ends))
    return Interval(
        estimate=estimate,
        low=np.minimum(*limits),
        high=np.maximum(*limits),
        level=summary.level,
        _title=title,
        _note=_method(summary),
        _classes=classes if len(classes) > 2 else (),
    )


def _of_levels(joint: Joint, features: np.ndarray, offset: Any) -> tuple[np.ndarray, ...]:
    """Each ordered level's log odds against all others, with its spread by the delta method."""
    coef, cutpoints = np.split(joint.coef[0, 1:], [features.shape[1]])
    eta = features @ coef + (0 if offset is None else np.asarray(offset))
    # A cutpoint is NaN if no training row lies beyond it.
    beyond = np.where(np.cumsum(np.isfinite(cutpoints)) > 0, np.inf, -np.inf)
    cutpoints = np.where(np.isnan(cutpoints), beyond, cutpoints)
    margins = np.pad(cutpoints, 1, constant_values=(-np.inf, np.inf)) - eta[:, None]
    below, above, spreads = expit(margins), expit(-margins), []
    with np.errstate(divide="ignore", invalid="ignore"):
        own = below[:, 1:] * above[:, :-1] * -np.expm1(-np.diff(margins))
        own, rest = np.nan_to_num(own), below[:, :-1] + above[:, 1:]
        for level in range(own.shape[1]):
            slopes = np.zeros_like(margins)
            slopes[:, level : level + 2] = (below * above)[:, level : level + 2] * [-1, 1]
            slopes /= (own * rest)[:, level, None]
            rows = np.hstack([-slopes.sum(axis=1, keepdims=True) * features, slopes[:, 1:-1]])
            spreads.append(joint.spread(np.pad(rows, ((0, 0), (1, 0))), np.ones((len(rows), 1, 1))))
        return np.log(own / rest), *np.concatenate(spreads, axis=2)


def _against_the_rest(joint: Joint, rows: np.ndarray, reference: int) -> tuple[np.ndarray, ...]:
    """Each class's log odds against all others, with its spread by the delta method."""
    eta = np.insert(rows @ joint.coef.T, reference, 0, axis=1)
    eta[np.isnan(eta)] = -np.inf  # a class without training rows
    is_own = np.eye(eta.shape[1], dtype=bool)
    others = np.where(is_own, -np.inf, eta[:, None])
    slopes = np.delete(is_own - softmax(others, axis=2), reference, axis=2)
    return eta - logsumexp(others, axis=2), *joint.spread(rows, slopes)


def _method(summary: Summary) -> str:
    """A note, unless these are plainly Wald's intervals, as the summary's are."""
    if "Firth" in summary.penalty:
        return "These intervals are Wald's, and so may differ from the summary's profile intervals."
    return f"Errors: {summary._method}." * (summary._freedom is not None)
