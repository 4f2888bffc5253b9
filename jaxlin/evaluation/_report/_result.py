"""The result of `report`."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlin._data.record import Record, added, static
from jaxlin._data.status import describe
from jaxlin._data.text import as_html, escaped, show, span, tabulate
from jaxlin.evaluation._common._chance import chance_note

LEAST_TO_PRINT = 20  # rows of a group. With fewer, its intervals hold nearly any value
# Those that the printed table of groups has room for, in the order of preference.
OF_GROUPS = (
    *("concordance", "auc", "calibration_slope", "calibration_intercept"),
    *("squared_error", "r2", "error", "log_loss"),
)
PAIRED = {"concordance": "the concordance", "auc": "the AUC and the calibration slope"}
ONE_REGRESSION = (
    "The calibration slope and intercept are those of one regression; calibration_in_the_large is "
    "the intercept with the slope held at 1."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Figure(Record):
    """One line of a `Report`.

    Attributes:
        estimate: From the held-out predictions of all rows.
        low: With `high`, the interval for the estimate's mean over data sets of this size.
        reason: Why the interval is NaN, and perhaps the estimate too. Otherwise `None`.
    """

    estimate: float
    low: float
    high: float
    reason: str | None = static(None)

    @property
    def _span(self) -> str:
        return "none" if np.isnan(self.low) else span(self.low, self.high)

    def __repr__(self) -> str:
        value = "none" if np.isnan(self.estimate) else f"{self.estimate:.3g}"
        return f"{value} ({self.reason or self._span})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report(Record):
    """Held-out figures with intervals. Print it, or look one up, as in `report["auc"].low`.

    Attributes:
        names: Of the figures.
        classes: The labels. Of two, the second is the event. A numeric `y` has none.
        n_rows: Those of positive weight.
        level: The intervals' confidence level.
        threshold: The probability from which a row counts as positive, or `None`.
        horizon: For censored times, that of the figures of two classes, or `None`.
        status: All flags of the folds, those of the jackknife included.
    """

    names: tuple[str, ...] = static()
    classes: tuple[Any, ...] = static()
    n_rows: int = static()
    level: float = static()
    threshold: float | None = static()
    status: Any
    _figures: tuple[Figure, ...]
    _is_group: bool = static(False)
    _groups: tuple[Any, ...] = static(())
    _of_groups: tuple["Report", ...] = ()
    _lacks_dispersion: bool = added(False, since=3, static=True)
    _folds: tuple[int, int] | None = added(None, since=3, static=True)  # and the number of splits
    _is_external: bool = added(False, since=3, static=True)
    _is_weighted: bool = added(False, since=3, static=True)
    _between: tuple[Any, Any] | None = added(None, since=3, static=True)  # a difference's models
    horizon: float | None = added(None, since=3, static=True)

    def _migrated(self, number: int) -> dict[str, Any]:
        """Before format 3, the Brier score of two classes was twice today's."""
        if not (number < 3 and len(self.classes) == 2 and "brier" in self.names):
            return {}
        old = self["brier"]
        new = replace(old, estimate=old.estimate / 2, low=old.low / 2, high=old.high / 2)
        figures = dict(zip(self.names, self._figures, strict=True)) | {"brier": new}
        return {"_figures": tuple(figures.values())}

    @property
    def by_group(self) -> dict[Any, "Report"]:
        """Each group's own figures, from a fit that has not seen it. Empty without `groups`."""
        return dict(zip(self._groups, self._of_groups, strict=True))

    def __getitem__(self, name: str) -> Figure:
        if name not in self.names:
            untold = "auc" in self.names and self.threshold is None
            remedy = " Sensitivity and the like need a threshold." * untold
            remedy += " The others need a horizon." * (self.names == ("concordance",))
            raise KeyError(f"This report has no {name!r}, only {', '.join(self.names)}.{remedy}")
        return self._figures[self.names.index(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def to_dict(self) -> dict[str, list[Any]]:
        """Columns for a data frame, with a row for each figure.

        With groups, their figures follow those of all rows, whose `group` is `None`.
        """
        reports = [(None, self), *((str(name), each) for name, each in self.by_group.items())]
        lines = [(group, name, each[name]) for group, each in reports for name in each]
        columns: dict[str, Any] = (
            {"group": [group for group, _, _ in lines]} if self._groups else {}
        )
        columns["figure"] = [name for _, name, _ in lines]
        for field in ("estimate", "low", "high"):
            columns[field] = [float(getattr(figure, field)) for *_, figure in lines]
        return columns | {"reason": [figure.reason or "" for *_, figure in lines]}

    def _subject(self) -> str:
        unit = f"each of {len(self._groups)} groups" if self._groups else "each row"
        rows = f"{self.n_rows} rows with {unit} held out in turn"
        if self._is_external:
            rows = f"{self.n_rows} new rows" + " of one group" * self._is_group
            rows += f" in {len(self._groups)} groups" * bool(self._groups)
        elif self._is_group:
            rows = f"{self.n_rows} rows of one group, held out together"
        elif self._folds:
            folds, splits = self._folds
            rows = f"{self.n_rows} rows in {folds} folds"
            rows += f", averaged over {splits} random splits" * (splits > 1)
        event = (
            f" The event is y = {self.classes[1]!r}."
            if "auc" in self.names and self.classes
            else ""
        )
        return f"on {rows}.{event}"

    def _title(self) -> str:
        if self._between is None:
            return f"Report {self._subject()} Status {describe(self.status)}."
        own, first = self._between
        return f"Paired differences, {own!r} less {first!r}. Status {describe(self.status)}."

    @property
    def _shown(self) -> list[str]:
        return [name for name in self.names if not (name == "log_loss" and self._lacks_dispersion)]

    def _in_brief(self, name: str) -> str:
        if name not in self._shown or np.isnan((figure := self[name]).estimate):
            return "none"
        return f"{figure.estimate:.3g}" + f" ({figure._span})" * (figure.reason is None)

    def _large_groups(self) -> dict[Any, "Report"]:
        return {name: own for name, own in self.by_group.items() if own.n_rows >= LEAST_TO_PRINT}

    def _tables(self) -> list[dict[str, Any]]:
        shown = [self[name] for name in self._shown]
        figures = {
            "": self._shown,
            "estimate": ["none" if np.isnan(f.estimate) else f.estimate for f in shown],
            f"{100 * self.level:g}% interval": [figure._span for figure in shown],
        }
        if not (large := self._large_groups()):
            return [figures]
        groups = {"group": list(large), "rows": [each.n_rows for each in large.values()]}
        for name in [name for name in OF_GROUPS if name in self._shown][:3]:
            groups[name] = [each._in_brief(name) for each in large.values()]
        return [figures, groups]

    def _method_notes(self) -> list[str]:
        source = "from the same source" + ", with this group among them" * self._is_group
        notes = [f"An interval is for the figure's mean over data sets of this size {source}."]
        if self._is_external:
            notes = ["An interval is for this fitted model, in the population of the new rows."]
            notes += [ONE_REGRESSION] * ("auc" in self.names)
        elif (
            ranks := [PAIRED[name] for name in PAIRED if name in self.names]
        ) and not self._is_group:
            pairs = "within a group" if self._groups else "that are held out together"
            verb = "compares" if ranks == ["the concordance"] else "compare"
            subject = ", ".join(ranks)
            notes.append(f"T{subject[1:]} {verb} pairs of rows {pairs}.")
        if self.horizon is not None:
            notes.append(
                f"Every figure but the concordance is of an event by time {show(self.horizon)}. "
                "Their weights assume that censoring does not depend on the columns."
            )
        if self._is_weighted:
            notes.append("A row is one unit, whatever its weight: for counts, repeat the rows.")
        if self._lacks_dispersion:
            notes.append("The log loss is not shown, since the family's dispersion is left at 1.")
        estimates = {name: self[name].estimate for name in self.names}
        if not (self._is_group or self._is_external or self._between):
            notes += chance_note(
                len(self.classes) or None, *map(estimates.get, ("error", "log_loss"))
            )
        if self.threshold is not None:
            notes.append(f"A row is positive from a probability of {show(self.threshold)}.")
        return notes

    def _notes(self) -> str:
        notes = self._method_notes() + reasons([self])
        if small := len(self._groups) - len(self._large_groups()):
            notes.append(f"Groups of under {LEAST_TO_PRINT} rows are not shown: {small}.")
        if self._groups:
            notes.append(
                "`by_group` has all of a group's figures, and the reason for any it lacks."
            )
        return escaped(" ".join(notes))

    def __repr__(self) -> str:
        tables = "\n\n".join("\n".join(tabulate(table)) for table in self._tables())
        return "\n".join([self._title(), tables, *textwrap.wrap(self._notes(), 100)])

    def _repr_html_(self) -> str:
        return as_html(self._title(), *self._tables(), notes=self._notes())


def reasons(reports: list[Report]) -> list[str]:
    """A note for each reason why a figure of these reports lacks an interval."""
    names: dict[str, dict[str, None]] = {}
    for report in reports:
        for name in report:
            names.setdefault(report[name].reason or "", {})[name] = None
    return [f"{', '.join(own)}: {why}." for why, own in names.items() if why]
