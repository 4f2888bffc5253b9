"""Linear discriminant functions, and their geometry."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Float, Int

from jaxlin._data.constant import is_constant
from jaxlin._data.entry import follows_flag, follows_values
from jaxlin._data.features import NUMBERS, Takes
from jaxlin._data.inputs import Response, read_table
from jaxlin._data.matrix import Matrix
from jaxlin._data.names import Named, Names, names_of, order_of, reordered
from jaxlin._data.numbers import unlisted
from jaxlin._data.record import Record
from jaxlin._data.rows import or_one_row, read_named_rows
from jaxlin._run.program import Program
from jaxlin._run.tracing import refuse_traced, surely

__all__ = ["Linear", "is_separable"]


def _n_features(form: Any) -> int:
    return np.shape(form.coef)[-1]


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(Named, Record):
    r"""One linear score for two classes, or one for each of K classes.

    $$g_k(x) = \mathrm{coef}_k \cdot x + \mathrm{intercept}_k$$

    Attributes:
        coef: Shape `(features,)`, where a positive score favours the second class, or
            `(classes, features)`. A series or a frame is matched to a frame of rows by name.
        intercept: A scalar, or shape `(classes,)`.

    Examples:
        >>> Linear(coef=[1.0, -1.0], intercept=0.5).scores([[2, 1], [0, 3]]).tolist()
        [1.5, -2.5]
    """

    coef: Any
    intercept: Any

    def __post_init__(self) -> None:
        self._keep_names(names_of(self.coef), self._names)
        for name in ("coef", "intercept"):
            object.__setattr__(self, name, unlisted(getattr(self, name), name))

    @follows_values
    @or_one_row(_n_features)
    def scores(self, X: Any) -> Float[Array, "rows ..."]:
        """Shape `(rows,)` for one coefficient vector, and `(rows, classes)` for several."""
        return _scores(*self._with_rows(X, NUMBERS))

    @follows_values
    @or_one_row(_n_features)
    def predict(self, X: Any) -> Int[Array, " rows"]:
        """The code of the class with the highest score. A tie goes to the first."""
        return _highest(self.scores(X))

    @follows_values
    @or_one_row(_n_features)
    def signed_distance(self, X: Any) -> Float[Array, " rows"]:
        r"""Each row's distance from the surface $g(x) = 0$, positive where $g$ is.

        $$r(x) = g(x) / \lVert \mathrm{coef} \rVert$$

        Examples:
            >>> Linear(coef=[3.0, 4.0], intercept=-5.0).signed_distance([[0, 0]]).tolist()
            [-1.0]
        """
        linear, X = self._with_rows(X, NUMBERS)
        return _scores(linear._with_unit_normal(), X)

    @follows_values
    @or_one_row(_n_features)
    def project(self, X: Any) -> Float[Array, "rows features"]:
        r"""The point of the surface $g(x) = 0$ that is nearest to each row.

        $$x - r(x)\, \mathrm{coef} / \lVert \mathrm{coef} \rVert$$

        Examples:
            >>> Linear(coef=[0.0, 2.0], intercept=-2.0).project([[5, 7]]).tolist()
            [[5.0, 1.0]]
        """
        linear, X = self._with_rows(X, Takes())
        return _project(linear._with_unit_normal(), X)

    @follows_values
    def boundary(self, k: int, j: int) -> "Linear":
        """$g_k - g_j$ for two class codes: 0 on their boundary, and positive where `k` wins.

        Examples:
            >>> Linear(coef=[[1.0], [2.0], [4.0]], intercept=[0, 0, 0]).boundary(2, 0).coef.tolist()
            [3.0]
        """
        *classes, _ = self._shape()
        codes = range(classes[0] if classes else 2)
        if surely(lambda k, j: k == j or k not in codes or j not in codes, k, j):
            raise ValueError(
                f"k and j must be two different class codes from 0 to {codes[-1]}, not {k!r} and "
                f"{j!r}. A label's code is its place in `classes`."
            )
        return _difference(self, k, j)

    def _with_rows(self, X: Any, takes: Takes) -> tuple["Linear", Any]:
        """The rows, and this with its coefficients in the order of their columns."""
        X, columns = read_named_rows(X, self._shape()[-1], takes, self._names)
        return self._in_order(columns), X

    def _in_order(self, columns: Names) -> "Linear":
        """Without names of its own."""
        if self._names is None:
            return self
        coef = reordered(self.coef, order_of(self._names, columns, "coef"))
        return Linear(coef=coef, intercept=self.intercept)

    def _shape(self) -> tuple[int, ...]:
        coef, intercept = np.shape(self.coef), np.shape(self.intercept)
        if len(coef) not in (1, 2) or intercept not in ((), coef[:-1]):
            raise ValueError(
                f"coef has shape {coef} and intercept {intercept}, but they must have (features,) "
                "and (), or (classes, features) and (classes,). Use jax.vmap over stacked fits."
            )
        return coef

    def _with_unit_normal(self) -> "Linear":
        if len(self._shape()) == 2:
            raise ValueError(
                "This Linear has a score for each class, and a surface for each pair of classes. "
                "Choose one with boundary(k, j)."
            )
        if surely(lambda coef: not np.asarray(coef).any(), self.coef):
            raise ValueError("coef is all zeros, so the score is constant and has no surface.")
        return _normalised(self)


@follows_flag
def is_separable(X: Any, y: Any) -> bool:
    r"""Whether some `Linear` gives every row's own class a strictly higher score than the others.

    The linear program minimises $t \ge 0$ subject to $g_y(x) - g_k(x) + t \ge 1$ for each row and
    other class $k$. Its optimum is 0 or 1. `True` is confirmed on the rows themselves. A gap below
    about 1e-9 of the columns' spread may be taken for none.

    Examples:
        >>> is_separable([0, 1, 2], [0, 0, 1]), is_separable([0, 1, 2], [0, 1, 0])
        (True, False)
    """
    from scipy.optimize import linprog  # slow to import, and needed nowhere else

    fault = "is_separable needs concrete input. Call it outside jit, vmap and grad."
    refuse_traced((X, y), TypeError(fault))
    with jax.enable_x64(True):
        data = read_table(X, y, response=Response.LABELS, takes=Takes()).data
    margins = _margins(_balanced_rows(np.asarray(data.X)), data.y)
    count, unknowns = margins.shape
    found = linprog(
        np.append(np.zeros(unknowns), 1),
        A_ub=-scipy.sparse.hstack([margins, np.ones((count, 1))]),
        b_ub=-np.ones(count),
        bounds=[(None, None)] * unknowns + [(0, None)],
        options={"dual_feasibility_tolerance": 1e-10},
    )
    if not found.success:
        raise RuntimeError(f"The linear program could not be solved: {found.message}")
    return bool(found.fun < 0.5 and np.all(margins @ found.x[:-1] > 0))


def _balanced_rows(X: np.ndarray) -> np.ndarray:
    """`[X, 1]` after shifts and scalings that change no answer, but suit the solver."""
    X = X[:, ~is_constant(X.min(axis=0), X.max(axis=0))]
    X = X - np.quantile(X, 0.5, axis=0, method="lower")
    X = X / [np.median(np.abs(column[column != 0])) for column in X.T]
    rows = np.column_stack([X, np.ones(len(X))])
    return rows / np.abs(rows).max(axis=1, keepdims=True)


def _margins(rows: np.ndarray, y: np.ndarray) -> Any:
    """The matrix that takes coefficients to own minus other scores. The first class scores 0."""
    classes = np.arange(y.max() + 1)
    row, other = np.nonzero(y[:, None] != classes[None])
    repeated = scipy.sparse.csr_array(rows)[row]
    signs = [1.0 * (y[row] == k) - (other == k) for k in classes[1:]]
    return scipy.sparse.hstack([scipy.sparse.diags_array(sign) @ repeated for sign in signs])


@Program
def _scores(linear: Linear, X: Matrix) -> Array:
    scores = X @ linear.coef.astype(float).T
    return scores + jnp.broadcast_to(linear.intercept.astype(float), scores.shape)


@Program
def _highest(scores: Float[Array, "rows ..."]) -> Int[Array, " rows"]:
    return (scores > 0).astype(int) if scores.ndim == 1 else jnp.argmax(scores, axis=1)


@Program
def _normalised(linear: Linear) -> Linear:
    coef = linear.coef.astype(float)
    largest = jnp.max(jnp.abs(coef))  # keeps the squares from overflowing
    length = largest * jnp.linalg.norm(coef / largest)
    return Linear(coef=coef / length, intercept=linear.intercept / length)


@Program
def _project(unit: Linear, X: Array) -> Array:
    return X - jnp.outer(unit.scores(X), unit.coef)


@Program
def _difference(linear: Linear, k: Any, j: Any) -> Linear:
    coef = linear.coef.astype(float)
    intercept = jnp.broadcast_to(linear.intercept.astype(float), coef.shape[:-1])
    if coef.ndim == 1:  # the first class scores 0
        coef, intercept = jnp.stack([jnp.zeros_like(coef), coef]), jnp.append(0, intercept)
    pair = jnp.asarray([k, j]).astype(int)
    coef, intercept = (jnp.take(each, pair, axis=0, mode="fill") for each in (coef, intercept))
    return Linear(
        coef=coef[0] - coef[1], intercept=intercept[0] - intercept[1], _names=linear._names
    )
