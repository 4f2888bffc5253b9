"""The coordinates that the solvers work in.

They are the intercept, then the scaled columns. With more columns than rows, the penalised
optimum lies in the span of the rows, and one coordinate per row stands in for the columns.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import Matrix, dense, dot, gram, take_rows, with_first_column
from jaxlin._data.record import Record, static
from jaxlin._data.sparse import Sparse
from jaxlin._glm.cholesky import cholesky, least_jitter
from jaxlin._glm.scaling import Scaling, choose_scaling, rescale
from jaxlin._glm.shapes import Shapes, working_rows
from jaxlin._glm.specification import Specification

SPARE = 1e-4  # the share of `tol` that a span's relative error may have


@dataclass(frozen=True)
class Span(Record):
    """An orthonormal basis `mix @ rows` of the rows' span, in units where the penalty is 1.

    Attributes:
        apart: Columns that keep coordinates of their own, as unpenalised ones must.
        noise: What the factoring has added to each row's squared length.
    """

    rows: Matrix
    mix: Float[Array, "rows rows"]
    apart: Int[Array, " apart"]
    noise: Float[Array, " rows"]

    def expand(self, w: Float[Array, "rows ..."]) -> Float[Array, "features ..."]:
        return dot(self.rows.T, dot(self.mix.T, w))

    def project(self, coef: Float[Array, "features ..."]) -> Float[Array, "rows ..."]:
        return dot(self.mix, dot(self.rows, coef))


@dataclass(frozen=True)
class Space(Record):
    """`eta` is `design @ w`, and the penalty is half of `penalty @ w**2`.

    Attributes:
        transposed: `design.T`, stored: XLA's quick products on a CPU take no transposed left side.
        scale: Turns a coefficient, as `span` or the design has it, into the units of `X`.
        n_intercepts: The coordinates before those of the columns. Only the first shifts with them.
    """

    design: Matrix
    transposed: Matrix
    penalty: Float[Array, " size"]
    scale: Float[Array, " features"]
    scaling: Scaling
    span: Span | None
    n_intercepts: int = static(1)

    @property
    def origin(self) -> Float[Array, " columns"]:
        """The row of the design that x = 0 would have, without the intercepts."""
        return self._coordinates((-self.scaling.shift * self.scale)[:, None])[:, 0]

    @property
    def to_intercept(self) -> Float[Array, " size"]:
        """Without a span, its product with `w` is the intercept of the unshifted columns."""
        return jnp.append(1, -self.scaling.shift * self.scale)

    @property
    def to_units(self) -> Float[Array, " size"]:
        """`scale`, after a 1 for the intercept, and with NaN for a column that is left out."""
        return jnp.append(1, jnp.where(self.scale > 0, self.scale, jnp.nan))

    def expand(self, w: Float[Array, "size scores"]) -> tuple[Array, Array]:
        """The coefficients and intercepts in the units of `X`."""
        intercepts, scaled = jnp.split(w, [self.n_intercepts])
        if self.span is not None:
            apart, spanned = jnp.split(scaled, [len(self.span.apart)])
            scaled = self.span.expand(spanned).at[self.span.apart].add(apart)
        coef = self.scale[:, None] * scaled
        return coef, (intercepts - self.shift_of(coef)).ravel()

    def restrict(self, coef: Float[Array, "features scores"], intercept: Array) -> Array:
        """The `w` that gives the training rows these coefficients' `eta`."""
        used = self.scale[:, None] > 0
        scaled = jnp.where(used, coef / self.scale[:, None], 0)
        intercepts = intercept.reshape(self.n_intercepts, -1) + self.shift_of(coef)
        free = self.penalty[: self.n_intercepts, None] == 0
        return jnp.concatenate([jnp.where(free, intercepts, 0), self._coordinates(scaled)])

    def _coordinates(self, scaled: Float[Array, "features scores"]) -> Array:
        if self.span is None:
            return scaled
        return jnp.concatenate([scaled[self.span.apart], self.span.project(scaled)])

    def shift_of(self, coef: Float[Array, "features scores"]) -> Float[Array, "intercepts scores"]:
        """What the shift of the columns adds to the intercepts."""
        shift = (self.scaling.shift @ coef)[None]
        return (
            shift
            if self.n_intercepts == 1
            else jnp.pad(shift, ((0, self.n_intercepts - 1), (0, 0)))
        )


def choose_space(spec: Specification, data: Data, tol: Array | None = None) -> Space:
    """With a `tol`, a span may give up digits that it does not ask for."""
    if not (shapes := Shapes.of(spec, data)).in_span:
        return column_space(spec, data)
    X = working_rows(data.X)
    scaling = choose_scaling(spec, X, data.weights)
    return _with_intercept(spec, scaling, *_reduce(X, scaling, shapes.n_apart, tol))


def column_space(spec: Specification, data: Data) -> Space:
    """A coordinate for each column, however many there are."""
    X = working_rows(data.X)
    scaling = choose_scaling(spec, X, data.weights)
    design = rescale(X, scaling.shift, scaling.scale)
    return _with_intercept(spec, scaling, design, scaling.penalty, scaling.scale, span=None)


def _with_intercept(
    spec: Specification,
    scaling: Scaling,
    design: Matrix,
    penalty: Array,
    scale: Array,
    span: Span | None,
) -> Space:
    # Without an intercept its column is zero, and a penalty holds its coordinate at 0.
    design = jax.lax.optimization_barrier(with_first_column(design, float(spec.intercept)))
    penalty = jnp.pad(penalty, (1, 0), constant_values=float(not spec.intercept))
    return Space(design, design.T, penalty, scale, scaling, span)


def _reduce(
    X: Matrix, scaling: Scaling, count: int, tol: Array | None
) -> tuple[Array, Array, Array, Span]:
    apart = jnp.argsort(scaling.penalty)[:count] if count else jnp.zeros(0, int)
    spanned = jnp.ones(X.shape[1], bool).at[apart].set(False)
    unit = jnp.where(spanned & (scaling.penalty > 0), jnp.sqrt(scaling.penalty), 1)
    scale = scaling.scale / unit
    factor, span = _factor(rescale(X, scaling.shift, jnp.where(spanned, scale, 0)), apart, tol)
    # Unpenalised columns in the span leave it unpenalised, which the solver finds and reports.
    penalty = jnp.full(X.shape[0], jnp.all(~spanned | (scaling.penalty > 0)), float)
    if count:
        columns = (take_rows(X.T, apart).T - scaling.shift[None, apart]) * scale[None, apart]
        factor, penalty = jnp.hstack([columns, factor]), jnp.append(scaling.penalty[apart], penalty)
    return factor, penalty, scale, span


def _factor(rows: Matrix, apart: Int[Array, " apart"], tol: Array | None) -> tuple[Array, Span]:
    """`rows` as a square matrix times an orthonormal basis, by Cholesky QR."""
    jitter = least_jitter(rows.shape[0])
    first = cholesky(gram(rows, rows.T), jitter)
    whiten, noise = first.inverse(), jitter * first.lengths**2

    def one_pass() -> tuple[Array, Span]:
        return first.factor, Span(rows, whiten, apart, noise)

    def two_passes() -> tuple[Array, Span]:
        """A Gram matrix loses half the digits. A second, which needs dense rows, restores them."""
        white = whiten @ dense(rows)
        second = cholesky(gram(white, white.T), jitter)
        return first.factor @ second.factor, Span(white, second.inverse(), apart, jitter * noise)

    if isinstance(rows, Sparse):
        return one_pass()
    if tol is None:
        return two_passes()
    condition = first.condition() * (first.lengths.max() / first.lengths.min()) ** 2
    return jax.lax.cond(jitter * condition < SPARE * tol, one_pass, two_passes)
