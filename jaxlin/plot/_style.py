"""What all pictures share. No series is told from another by colour alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FixedLocator, LogLocator, NullFormatter

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
MARKERS = "os^Dv<>PX*h"
NUDGES = 0, 0.15, -0.15, 0.3, -0.3
SERIES = "jaxlin-series"
METRICS = {
    "log_loss": "log loss",
    "error": "error",
    "balanced_error": "balanced error",
    "brier": "Brier score",
    "squared_error": "squared error",
    "absolute_error": "absolute error",
    "deviance": "deviance",
    "own_metric": "loss",
}
# The title of a legend, wherever a standard error is drawn: a band is easily read as an interval.
NOT_AN_INTERVAL = "A standard error gives no 95% interval: see jl.report"


def axes(ax: Axes | None, xlabel: Any, ylabel: Any) -> Axes:
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    ax.set(xlabel=plain(xlabel), ylabel=plain(ylabel))
    return ax


def plain(name: Any) -> str:
    """Text that matplotlib neither reads as a formula nor leaves out of a legend."""
    text = str(name).replace("$", r"\$")
    return " " * text.startswith("_") + text


def colours(count: int) -> list[Any]:
    if count <= len(COLOURS):
        return list(COLOURS[:count])
    return list(plt.get_cmap("viridis")(np.linspace(0, 1, count)))


def lines(count: int) -> list[dict[str, Any]]:
    return [
        {"color": colour, "linestyle": DASHES[place % len(DASHES)]}
        for place, colour in enumerate(colours(count))
    ]


def points(count: int) -> list[dict[str, Any]]:
    return [
        {"color": colour, "marker": MARKERS[place % len(MARKERS)]}
        for place, colour in enumerate(colours(count))
    ]


@dataclass(frozen=True)
class Series:
    """One model's look, which differs from that of the others on its axes."""

    number: int
    label: Any

    @classmethod
    def next(cls, ax: Axes, label: Any, *, same_model: bool = False) -> "Series":
        """Invisible artists keep the count, so that `ax.clear()` resets it.

        Args:
            same_model: Whether it is a further curve of the last model, such as another class's.
        """
        marks = [artist.get_label() for artist in ax.artists if artist.get_gid() == SERIES]
        model = len(set(marks)) + (not same_model)
        (mark := Artist()).set(gid=SERIES, label=f"_{model}", visible=False)
        ax.add_artist(mark)
        return cls(len(marks), f"model {model}" if label is None and model > 1 else label)

    @property
    def colour(self) -> str:
        return COLOURS[self.number % len(COLOURS)]

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": DASHES[self.number % len(DASHES)]}

    @property
    def points(self) -> dict[str, Any]:
        return {"color": self.colour, "marker": MARKERS[self.number % len(MARKERS)], "ls": ""}

    @property
    def nudge(self) -> float:
        """How far to the side of its tick a point lies, so that bars do not hide each other."""
        return NUDGES[self.number % len(NUDGES)]

    def named(self, text: str | None) -> str:
        """For the legend: the label, and then `text`. It is empty if there is neither."""
        return plain(": ".join(str(part) for part in (self.label, text) if part is not None))


def reference(ax: Axes, x: Any, y: Any, label: str, **style: Any) -> None:
    """A grey line to compare with, unless another model has drawn the same."""
    alike = [line for line in ax.lines if line.get_label() in (label, f"_{label}")]
    drawn = (np.asarray(line.get_ydata()).round(9) for line in alike)
    if not any(np.array_equal(heights, np.round(y, 9)) for heights in drawn):
        style = {"color": "0.4", "linestyle": ":"} | style
        ax.plot(x, y, label="_" * bool(alike) + label, **style)


def places_on(axis: Axis, values: Iterable[Any]) -> np.ndarray:
    """Each value's place on an axis of names, which gains a tick for any that it lacks."""
    names = [plain(f"{value:g}" if isinstance(value, float) else value) for value in values]
    ticks = (
        [tick.get_text() for tick in axis.get_ticklabels()]
        if isinstance(axis.get_major_locator(), FixedLocator)
        else []
    )
    ticks += [name for name in dict.fromkeys(names) if name not in ticks]
    axis.set_ticks(np.arange(len(ticks)), ticks)
    return np.array([ticks.index(name) for name in names], float)


def log_axis(ax: Axes, x: np.ndarray) -> None:
    """Makes the horizontal axis logarithmic, for these values, of which some may be 0."""
    if x.min() <= 0:
        ax.set_xscale("symlog", linthresh=x[x > 0].min())
        return
    ax.set_xscale("log")
    if x.max() < 1000 * x.min():  # matplotlib's own labels would collide, or be too few
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())


def legend(
    ax: Axes, *, beside: bool = False, notes: Iterable[str | None] | None = None, **options: Any
) -> Axes:
    """`notes` become its title, after those of the models that were drawn before."""
    if notes is not None:
        earlier = None if (old := ax.get_legend()) is None else old.get_title().get_text()
        parts = "\n".join(filter(None, [earlier, *notes])).splitlines()
        options["title"] = "\n".join(dict.fromkeys(parts)) or None
    options |= {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    handles = options.get("handles") or ax.get_legend_handles_labels()[0]
    ax.legend(fontsize="small", title_fontsize="small", ncols=1 + len(handles) // 12, **options)
    return ax
