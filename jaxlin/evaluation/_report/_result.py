"""The result of `report`."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlin._data.record import Record, added, static
from jaxlin._data.status import describe
from jaxlin._data.text import as_html, escaped, show, tabulate
from jaxlin.evaluation._common._chance import chance_note

# Those that the printed table of groups has room for, in the order of preference.
OF_GROUPS = (
    *("auc", "calibration_slope", "calibration_intercept"),
    *("squared_error", "r2", "error", "log_loss"),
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
        return "none" if np.isnan(self.low) else f"{self.low:.3g} to {self.high:.3g}"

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
        """Each group's own figures, from the fit without it. Empty without `groups`."""
        return dict(zip(self._groups, self._of_groups, strict=True))

    def __getitem__(self, name: str) -> Figure:
        if name not in self.names:
            untold = "auc" in self.names and self.threshold is None
            remedy = " Sensitivity and the like need a threshold." * untold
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

    def _title(self) -> str:
        unit = f"each of {len(self._groups)} groups" if self._groups else "each row"
        held = (
            "of one group, held out together" if self._is_group else f"with {unit} held out in turn"
        )
        event = f" The event is y = {self.classes[1]!r}." if "auc" in self.names else ""
        return f"Report on {self.n_rows} rows {held}.{event} Status {describe(self.status)}."

    def _tables(self) -> list[dict[str, Any]]:
        names = [name for name in self.names if not (name == "log_loss" and self._lacks_dispersion)]
        shown = [self[name] for name in names]
        figures = {
            "": names,
            "estimate": ["none" if np.isnan(f.estimate) else f.estimate for f in shown],
            f"{100 * self.level:g}% interval": [figure._span for figure in shown],
        }
        if not self._groups:
            return [figures]
        groups = {"group": self._groups, "rows": [each.n_rows for each in self._of_groups]}
        for name in [name for name in OF_GROUPS if name in names][:3]:
            groups[name] = [_in_brief(each[name]) for each in self._of_groups]
        return [figures, groups]

    def _notes(self) -> str:
        source = "from the same source"
        source += ", with this group among them" * self._is_group
        notes = [f"An interval is for the figure's mean over data sets of this size {source}."]
        if "auc" in self.names and not self._is_group:
            pairs = "within a group" if self._groups else "that are held out together"
            notes.append(f"The AUC and the calibration slope compare pairs of rows {pairs}.")
        if self._lacks_dispersion:
            notes.append("The log loss is not shown, since the family's dispersion is left at 1.")
        estimates = {name: self[name].estimate for name in self.names}
        if not self._is_group:
            notes += chance_note(
                len(self.classes) or None, *map(estimates.get, ("error", "log_loss"))
            )
        if self.threshold is not None:
            notes.append(f"A row is positive from a probability of {show(self.threshold)}.")
        by_reason: dict[str, list[str]] = {}
        for name in self.names:
            by_reason.setdefault(self[name].reason or "", []).append(name)
        notes += [f"{', '.join(names)}: {why}." for why, names in by_reason.items() if why]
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


def _in_brief(figure: Figure) -> str:
    if np.isnan(figure.estimate):
        return "none"
    return f"{figure.estimate:.3g}" + f" ({figure._span})" * (figure.reason is None)
