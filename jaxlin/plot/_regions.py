"""Which class a fit predicts at each point of a plane."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgb
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

import jaxlin as jl
from jaxlin.plot._inputs import class_codes, columns_of, expect
from jaxlin.plot._style import axes, colours, legend, plain, points

RESOLUTION = 400
HATCH = "xxx"


@dataclass(frozen=True)
class _Axis:
    """One column, laid along a side of the picture.

    Attributes:
        values: What the fit is asked about, one for each cell.
        edges: Where those cells begin and end.
        rows: Where the column's own entries lie; NaN for a gap.
    """

    values: np.ndarray
    edges: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, column: np.ndarray, *, between: bool) -> "_Axis":
        """`between` asks about numbers between and around those that occur."""
        if column.dtype == object:
            levels = sorted(set(column) - {None})
            rows = np.array([np.nan if each is None else levels.index(each) for each in column])
            return cls(np.array(levels, object), np.arange(len(levels) + 1) - 0.5, rows)
        low, high = np.nanmin(column), np.nanmax(column)
        margin = 0.08 * (high - low) or 1.0
        values = np.linspace(low - margin, high + margin, RESOLUTION)
        if not between:
            values = np.unique(column[~np.isnan(column)])
            values = values[:: -(-len(values) // RESOLUTION)]
        edges = np.concatenate([[low - margin], (values[1:] + values[:-1]) / 2, [high + margin]])
        return cls(values, edges, column)


def decision_regions(fitted: jl.Fit, X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """The class that a fit to two features predicts, over the range of `X`.

    Regions that a one-versus model does not settle are hatched. A model of counts or categories is
    asked only about the values that occur.

    Args:
        fitted: From `jl.fit`.
        X: Rows with two columns.
        y: Their labels. If given, the rows are drawn too.
    """
    expect(fitted, jl.Fit, "jl.fit")
    X = X.toarray() if scipy.sparse.issparse(X) else X
    if len(columns := columns_of(X, fitted.columns)) != 2:
        raise ValueError(f"Decision regions need two features, and X has {len(columns)}.")
    fitted.predict(X)  # refuses rows that the fit does not know
    try:
        coded = _category_columns(fitted.model)
        sides = [_Axis.of(column, between=j not in coded) for j, column in enumerate(columns)]
        codes, ambiguous = _predict(fitted, sides)
    except ValueError:  # the model takes only counts, say
        sides = [_Axis.of(column, between=False) for column in columns]
        codes, ambiguous = _predict(fitted, sides)

    assert fitted.classes is not None
    count, (across, up) = len(fitted.classes), sides
    own = None if y is None else class_codes(y, fitted.classes, len(across.rows))
    ax = axes(ax, *(fitted.columns or ("x0", "x1")))
    tints = [0.7 + 0.3 * np.array(to_rgb(colour)) for colour in colours(count)]
    shading: Any = {"cmap": ListedColormap(tints), "vmin": -0.5, "vmax": count - 0.5}
    regions = np.ma.masked_where(ambiguous, codes)
    ax.pcolormesh(across.edges, up.edges, regions, rasterized=True, **shading)
    handles: list[Any] = []
    for code, (name, style) in enumerate(zip(fitted.classes, points(count), strict=True)):
        _outline(ax, sides, (codes == code) & ~ambiguous)
        if own is None:
            handles.append(Patch(facecolor=tints[code], edgecolor="0.3", label=plain(name)))
        else:
            rows = across.rows[own == code], up.rows[own == code]
            ax.scatter(*rows, s=20, edgecolors="white", linewidths=0.4, zorder=3, **style)
            handles.append(Line2D([], [], linestyle="", label=plain(name), **style))
    if ambiguous.any():
        hatching: Any = {"facecolor": "white", "edgecolor": "0.5", "hatch": HATCH, "zorder": 0}
        ax.fill_between(across.edges[[0, -1]], *up.edges[[0, -1]], **hatching)
        handles.append(Patch(label="ambiguous", **hatching))
    for side, axis in zip(sides, (ax.xaxis, ax.yaxis), strict=True):
        if side.values.dtype == object:
            axis.set_ticks(np.arange(len(side.values)), list(map(plain, side.values)))
    ax.set(xlim=across.edges[[0, -1]], ylim=up.edges[[0, -1]])
    return legend(ax, handles=handles, loc="upper left", bbox_to_anchor=(1, 1))


def _category_columns(model: Any) -> set[int]:
    """Those in which a number between two codes would count as missing."""
    if isinstance(model, jl.MixedNB):
        parts: Any = model.parts
        return {j for part in parts if _category_columns(part.model) for j in part.columns}
    if isinstance(model, jl.CategoricalNB):
        return {0, 1}
    traits = jl.traits(model)
    within = traits.innermost is not model and not traits.changes_values
    return _category_columns(traits.innermost) if within else set()


def _predict(fitted: jl.Fit, sides: list[_Axis]) -> tuple[np.ndarray, np.ndarray]:
    grid = np.stack(np.meshgrid(sides[0].values, sides[1].values), axis=-1)
    rows, shape = grid.reshape(-1, 2), grid.shape[:2]
    codes = class_codes(fitted.predict(rows), fitted.classes, len(rows))
    return codes.reshape(shape), np.asarray(fitted.ambiguous(rows)).reshape(shape)


def _outline(ax: Axes, sides: list[_Axis], inside: np.ndarray) -> None:
    """Along the edges of the cells, each of which is given by its four corners."""
    if inside.any() and not inside.all():
        corners = [np.repeat(side.edges, 2)[1:-1] for side in sides]
        doubled = inside.repeat(2, axis=0).repeat(2, axis=1).astype(float)
        ax.contour(*corners, doubled, [0.5], colors="0.3", linewidths=0.6)
