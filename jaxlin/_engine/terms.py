"""What a summary says of several coefficients together."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxlin._data.record import Record, static
from jaxlin._data.text import as_html, show, tabulate

TITLE = "Wald's test of each column, over all the features that are made from it"
UNTESTED = (
    "NaN marks a column that is constant, that has a coefficient without inference, or that has "
    "too many features for the groups or rows that determine them."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Covariance(Record):
    """The covariance of a summary's coefficients. An entry is as in `covariance["age", "bmi"]`.

    Attributes:
        names: The keys of the summary's `coef`, in their order.
        matrix: It is NaN for a coefficient without a standard error. `np.asarray` gives it too.
    """

    names: tuple[Any, ...] = static()
    matrix: Float[np.ndarray, "names names"]

    def __getitem__(self, pair: tuple[Any, Any]) -> float:
        if not (isinstance(pair, tuple) and len(pair) == 2 and set(pair) <= set(self.names)):
            raise KeyError(f"Give two of the names {show(self.names)}, and not {pair!r}.")
        return float(self.matrix[tuple(map(self.names.index, pair))])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.matrix, dtype, copy=copy)

    def __repr__(self) -> str:
        shown = 8  # columns
        table = {"": self.names} | dict(
            zip(map(show, self.names[:shown]), self.matrix, strict=False)
        )
        hidden = len(self.names) - shown
        return "\n".join(
            ["Covariance", *tabulate(table), *[f"  ... and {hidden} more columns"] * (hidden > 0)]
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Term(Record):
    """The test that a column has no effect, alone or in any interaction.

    Attributes:
        statistic: Wald's chi-squared.
        df: The number of coefficients that are tested.
        p_value: From the F distribution where the summary uses Student's t.
    """

    statistic: float
    df: int = static()
    p_value: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Terms(Record, Mapping[Any, Term]):
    """A `Term` for each column of `X` that the model uses, as in `terms["age"].p_value`."""

    _columns: tuple[Any, ...] = static()
    _terms: tuple[Term, ...]
    _by_f: bool = static()

    def __getitem__(self, column: Any) -> Term:
        if column not in self._columns:
            raise KeyError(f"The model uses no column {column!r}, only {show(self._columns)}.")
        return self._terms[self._columns.index(column)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def to_dict(self) -> dict[str, list[Any]]:
        """Columns for a data frame, with a row for each term."""
        fields = ("statistic", "df", "p_value")
        numbers = {field: [getattr(term, field) for term in self._terms] for field in fields}
        return {"column": list(map(str, self._columns))} | numbers

    def _table(self) -> dict[str, Any]:
        return dict(zip(("", "chi-squared", "df", "p"), self.to_dict().values(), strict=True))

    def _notes(self) -> str:
        notes = ["The p-values use the F distribution, as the summary's use t."] * self._by_f
        notes += [UNTESTED] * any(np.isnan(term.p_value) for term in self._terms)
        return " ".join(notes)

    def __repr__(self) -> str:
        return "\n".join([TITLE, *tabulate(self._table()), *textwrap.wrap(self._notes(), 100)])

    def _repr_html_(self) -> str:
        return as_html(TITLE, self._table(), notes=self._notes())
