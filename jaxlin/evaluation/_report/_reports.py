"""The result of `report` for several models."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from jaxlin._data.record import Record, static
from jaxlin._data.status import describe
from jaxlin._data.text import as_html, escaped, tabulate
from jaxlin.evaluation._report._result import Report, reasons


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reports(Record, Mapping[Any, Report]):
    """A `Report` for each model, by its name. All have had the same folds and parts."""

    _names: tuple[Any, ...] = static()
    _reports: tuple[Report, ...]
    _differences: tuple[Report, ...]

    @property
    def difference(self) -> dict[Any, Report]:
        """For each model but the first, its figures less the first's, with paired intervals."""
        return dict(zip(self._names[1:], self._differences, strict=True))

    def __getitem__(self, name: Any) -> Report:
        if name not in self._names:
            raise KeyError(f"There is no model {name!r}, only {list(self._names)}.")
        return self._reports[self._names.index(name)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def to_dict(self) -> dict[str, list[Any]]:
        """The columns of `Report.to_dict`, after a column `model`. The differences come last."""
        parts = [(title, report.to_dict()) for title, report in self._titled()]
        columns: dict[str, list[Any]] = {"model": [t for t, own in parts for _ in own["figure"]]}
        for key in parts[0][1]:
            columns[key] = [
                v for _, own in parts for v in own.get(key, [None] * len(own["figure"]))
            ]
        return columns

    def _titled(self) -> list[tuple[str, Report]]:
        titles = [
            *map(str, self._names),
            *(f"{name} - {self._names[0]}" for name in self._names[1:]),
        ]
        return list(zip(titles, self._reports + self._differences, strict=True))

    def _title(self) -> str:
        status = 0
        for report in self._reports:
            status |= int(report.status)
        return f"Reports {self._reports[0]._subject()} Status {describe(status)}."

    def _tables(self) -> list[dict[str, Any]]:
        """One of the models, and one of their differences."""
        names = list(dict.fromkeys(name for each in self._reports for name in each._shown))
        titled, count = self._titled(), len(self._names)
        tables = [
            {"": names}
            | {escaped(title): [each._in_brief(n) for n in names] for title, each in part}
            for part in (titled[:count], titled[count:])
        ]
        return tables[: 1 + (count > 1)]

    def _notes(self) -> str:
        first = self._reports[0]
        notes = [f"In brackets are {100 * first.level:g}% intervals."]
        notes += dict.fromkeys(note for each in self._reports for note in each._method_notes())
        notes += ["The differences are paired."] * bool(self._differences)
        notes += reasons([report for _, report in self._titled()])
        notes += ["Each model's `by_group` has its groups' own figures."] * bool(first._groups)
        return escaped(" ".join(notes))

    def __repr__(self) -> str:
        tables = "\n\n".join("\n".join(tabulate(table)) for table in self._tables())
        return "\n".join([self._title(), tables, *textwrap.wrap(self._notes(), 100)])

    def _repr_html_(self) -> str:
        return as_html(self._title(), *self._tables(), notes=self._notes())
