"""What `compare_optimizers` finds."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxlin._data.record import Record, added, static
from jaxlin._data.status import Status, describe
from jaxlin._data.text import tabulate, with_notes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OptimizerTrace(Record):
    """One optimizer's way. The arrays have an entry for the start, and one after each step.

    Attributes:
        gap: The objective over all rows, less its minimum: the median over seeds, at the best rate.
        seconds: The time since the start, without compiling and without computing `gap`. Where
            runs were stepped together, it is their time divided by their number. It leaves out
            the drawing of batches. It is measured as the steps double, and interpolated between.
        compile_seconds: The time to trace and compile the steps, or to find them compiled.
        status: `OK` if `gap` ended within `tol`, `DIVERGED` if it ended above its start or not
            finite, and otherwise `MAX_STEPS`.
        learning_rate: The best: that whose median gap ends lowest, or arrives first.
        learning_rates: All that were tried. Both are `None` for an optimizer that took no rate.
        gaps: Every run's, by rate, seed and step. A run that has stopped keeps its last gap.
        statuses: Every run's, by rate and seed.
    """

    gap: Float[np.ndarray, " steps+1"]
    seconds: Float[np.ndarray, " steps+1"]
    compile_seconds: float
    status: Any
    learning_rate: float | None = added(None, since=3)
    learning_rates: Float[np.ndarray, " rates"] | None = added(None, since=3)
    gaps: Float[np.ndarray, "rates seeds longest+1"] = added(None, since=3)
    statuses: Int[np.ndarray, "rates seeds"] = added(None, since=3)

    @classmethod
    def _of(
        cls,
        gaps: Float[np.ndarray, "rates seeds longest+1"],
        steps: Int[np.ndarray, "rates seeds"],
        rates: Float[np.ndarray, " rates"] | None,
        *,
        tol: float,
        seconds: Callable[[int], np.ndarray],
        compile_seconds: float,
    ) -> "OptimizerTrace":
        """From each run's gaps and `steps`. `seconds` times all runs, for so many steps."""
        medians = np.median(np.where(np.isfinite(gaps), gaps, np.inf), axis=1)
        best = np.lexsort((np.median(steps, axis=1), np.maximum(medians[:, -1], tol)))[0]
        taken = int(steps[best].max())
        return cls(
            gap=medians[best, : taken + 1],
            seconds=seconds(taken) / steps.size,
            compile_seconds=compile_seconds,
            status=_judged(medians[best], tol)[()],
            learning_rate=None if rates is None else float(rates[best]),
            learning_rates=rates,
            gaps=gaps,
            statuses=_judged(gaps, tol),
        )

    def _migrated(self, number: int) -> dict[str, Any]:
        return {"gaps": self.gap[None, None], "statuses": np.reshape(self.status, (1, 1))}

    @property
    def steps(self) -> int:
        """How many were taken."""
        return len(self.gap) - 1

    def __repr__(self) -> str:
        rate = "" if self.learning_rate is None else f" at rate {self.learning_rate:.3g}"
        return (
            f"Gap {self.gap[-1]:.2g} after {self.steps} steps and {self.seconds[-1]:.2g} s{rate}: "
            f"{describe(self.status)}"
        )


def _judged(gaps: Float[np.ndarray, "... steps"], tol: float) -> Int[np.ndarray, "..."]:
    first, last = gaps[..., 0], gaps[..., -1]
    stopped = np.where((-np.inf < last) & (last <= first), Status.MAX_STEPS, Status.DIVERGED)
    return np.where(np.abs(last) <= tol, Status.OK, stopped).astype(np.int32)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OptimizerComparison(Record):
    """`comparison[name]` gives one optimizer's `OptimizerTrace`."""

    names: tuple[Hashable, ...] = static()
    _traces: tuple[OptimizerTrace, ...]

    @property
    def status(self) -> np.ndarray:
        """Each optimizer's, in the order of `names`."""
        return np.array([trace.status for trace in self._traces])

    def __getitem__(self, name: Hashable) -> OptimizerTrace:
        if name not in self.names:
            raise KeyError(f"There is no optimizer {name!r}, only {list(self.names)}.")
        return self._traces[self.names.index(name)]

    def __repr__(self) -> str:
        traces, columns = self._traces, dict[str, Any]({"": self.names})
        if any(rates := [trace.learning_rate for trace in traces]):
            columns["best rate"] = ["" if rate is None else f"{rate:.3g}" for rate in rates]
        columns |= {
            "steps": [trace.steps for trace in traces],
            "last gap": [f"{trace.gap[-1]:.2g}" for trace in traces],
            "seconds": [f"{trace.seconds[-1]:.2g}" for trace in traces],
            "compiling": [f"{trace.compile_seconds:.2g}" for trace in traces],
            "status": [describe(status) for status in self.status],
        }
        return with_notes(["OptimizerComparison from one start", *tabulate(columns)], self._notes())

    def _notes(self) -> list[str]:
        n_seeds = self._traces[0].statuses.shape[1]
        notes = [f"A gap is the median over {n_seeds} seeds."] * (n_seeds > 1)
        if any(trace.statuses.size > 1 for trace in self._traces):
            notes.append(
                "An optimizer's runs were stepped together, and share the seconds equally."
            )
        for name, trace in zip(self.names, self._traces, strict=True):
            rates = trace.learning_rates
            if (
                rates is not None
                and np.ptp(rates)
                and trace.learning_rate in (min(rates), max(rates))
            ):
                notes.append(f"The best rate of {name!r} is at an end of those tried.")
        return notes
