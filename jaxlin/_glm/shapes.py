"""The sizes of a problem, and the methods that suit them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxlin._data.data import Data
from jaxlin._data.matrix import Matrix, dense
from jaxlin._data.precision import float_dtype
from jaxlin._data.sparse import Sparse
from jaxlin._glm.specification import Specification
from jaxlin._run.device import on_cpu, scaled

MAX_UNKNOWNS = 8192  # the Hessian then takes 0.5 GB, and the solver holds several such matrices
MAX_RANK = 128  # of a fold's downdate, above which its own Hessian is cheaper
DEAR = 3200  # the work of a Hessian and its inverse, over that of a product with the rows
TALL = 100  # rows for each unknown, from which most folds are proven from an expansion
MANY_FOLDS = 4096  # from which the expansion pays
LONG = 2**17  # products in a fold's pass over the rows, from which saving some pays for more code
SMALL = 2**20  # cells, up to which a sparse matrix is quicker to work on as a dense one
NARROW, MAX_NARROW = 2**25, 256  # the same for many rows of fewer columns than this
LEAST_WORKING_SET = 48  # coordinates. Each further size is twice the last, and compiles anew
WORKING_UNKNOWNS = 1400, 4096  # the range of the largest Hessian, in which it has two for each row
DUAL_NUMBERS = 2**23  # in the columns of a working set that is larger still
SHARING = 3, 12  # rows for each column, from which a lasso shares steps: alone, and on a path
ROWS_FOR_CHORDS = 8  # for each unknown and held-out row


class WorkingSize(NamedTuple):
    """The coordinates in a working set.

    Attributes:
        dual: Whether they are so many more than the rows that only an elastic net needs them.
        holds_ties: Whether a square matrix of that size is allowed, as a proof with ties needs.
    """

    width: int
    dual: bool = False
    holds_ties: bool = True

    def has_room(self, in_use: Any) -> Any:
        return in_use <= 0.85 * self.width


@dataclass(frozen=True, kw_only=True)
class Shapes:
    """All that the choice of a method depends on.

    Attributes:
        sparse: Whether the rows stay sparse.
        n_apart: The columns that keep coordinates of their own beside the rows' span.
        standardize: Whether each fold has penalties of its own.
        balanced: Whether each fold has class weights of its own.
        has_bound: Whether the loss's curvature rate is known, as an expansion needs.
        coupled: Whether the loss is a `CoupledLoss`, whose Hessian no downdate gives.
        selects: Whether there may be an `l1`. No Hessian then has more than a working set.
    """

    n_rows: int
    n_features: int
    n_scores: int
    sparse: bool
    n_apart: int
    standardize: bool
    balanced: bool
    has_bound: bool = True
    selects: bool = False
    coupled: bool = False
    n_intercepts: int = 1

    @classmethod
    def of(cls, spec: Specification, data: Data) -> "Shapes":
        (n, d), by_feature = data.X.shape, np.ndim(spec.penalty.l2) > 0
        return cls(
            n_rows=n,
            n_features=d,
            n_scores=spec.likelihood.n_scores(data),
            sparse=_stays_sparse(data.X),
            # More unpenalised columns than rows leave no unique optimum, so these always suffice.
            n_apart=n * by_feature,
            standardize=spec.penalty.standardize,
            balanced=spec.balanced,
            has_bound=spec.likelihood.has_bound,
            selects=spec.penalty.l1 is not None,
            coupled=spec.likelihood.is_coupled,
            n_intercepts=spec.likelihood.n_intercepts(data),
        )

    @property
    def n_columns(self) -> int:
        return self.n_intercepts + self.n_features

    @property
    def size(self) -> int:
        """The coordinates of each score: the intercept, then the columns or their span."""
        if self.selects:
            return min(self.n_columns, _most_unknowns(self.n_rows, self.n_scores) // self.n_scores)
        return self.n_intercepts + min(self.n_features, self.n_rows + self.n_apart)

    @property
    def in_span(self) -> bool:
        return self.size < self.n_columns and not self.selects

    @property
    def n_unknowns(self) -> int:
        return self.size * self.n_scores

    @property
    def has_hessian(self) -> bool:
        return self.n_unknowns <= MAX_UNKNOWNS

    @property
    def has_dear_hessian(self) -> bool:
        """True if forming and inverting one takes longer than a fit by conjugate gradients."""
        return self.n_unknowns + 3 * self.n_unknowns**2 / self.n_rows > DEAR

    @property
    def matrix_free(self) -> bool:
        """Whether a fit first tries Newton steps that form no Hessian."""
        return not self.coupled and ((self.sparse and self.n_scores == 1) or self.has_dear_hessian)

    @property
    def starts_from_eta(self) -> bool:
        """True if a fold's start is cheaper from linear predictors than from coefficients."""
        return self.in_span and not self.matrix_free

    @property
    def suits_inner_products(self) -> bool:
        """Wide sparse rows' inner products serve all folds, unless a fold scales or weighs anew."""
        folds_alike = not (self.standardize or self.balanced or self.n_apart)
        return self.sparse and self.n_scores == 1 and self.n_features > self.n_rows and folds_alike

    def suits_expansion(self, n_folds: int) -> bool:
        return self.tall and n_folds >= MANY_FOLDS

    def suits_downdates(self, width: int) -> bool:
        """True if taking so many rows out of a Hessian is much cheaper than forming another."""
        few = width == 1 or width * self.n_scores <= min(MAX_RANK, max(32, self.n_unknowns))
        return few and not self.coupled

    def suits_shared_chords(self, width: int) -> bool:
        """True if a fold of a coupled loss is likely to keep most of the Hessian."""
        return self.coupled and self.n_rows >= ROWS_FOR_CHORDS * width * self.n_unknowns

    @property
    def tall(self) -> bool:
        many = self.n_rows >= max(MANY_FOLDS, TALL * self.n_unknowns)
        return many and self.has_bound and not self.sparse

    @property
    def n_slots(self) -> int:
        """The folds in a shared step. Few finish together; many make better matrix products."""
        wide = max(self.size, self.n_features * self.standardize) >= 32
        return scaled(128 if wide and max(self.n_rows, self.n_features) >= 2000 else 32)

    @property
    def has_long_passes(self) -> bool:
        """Whether passes over the rows are most of the work. Of tall rows, few folds make any."""
        long = self.n_rows * self.n_unknowns >= LONG and self.n_rows >= 2 * self.n_unknowns
        return long and not self.tall

    @property
    def suits_rough_gradients(self) -> bool:
        return self._gains_by_float32 and self.has_long_passes and not self.balanced

    @property
    def suits_screen(self) -> bool:
        """Whether a lasso's check of all columns takes longer than its steps on a few."""
        large = self.n_rows * self.n_features >= 2 * LONG
        return self._gains_by_float32 and large and self.n_features >= 8 * self.n_rows

    @property
    def _gains_by_float32(self) -> bool:
        """Only on a CPU, where the allowance for its rounding was measured."""
        return on_cpu() and not self.sparse and float_dtype() == np.float64

    def suits_shared_support(self, *, on_path: bool) -> bool:
        """Whether many folds are likely to select the columns that all rows select.

        A fold's own steps are quicker on a path, where it starts from its own last fits.
        """
        return self.size == self.n_columns and self.n_rows >= SHARING[on_path] * self.size

    def likely_sizes(self, first: int, most: int, *, tight: bool) -> tuple[WorkingSize, ...]:
        """The working sets for folds whose full fits have from `first` to `most` in use.

        Args:
            tight: Whether the largest may shrink by a quarter. That pays in a long run, and
                otherwise only makes for more programs.
        """
        sizes = self.working_sizes(few=False)
        low, high = (
            sum(not size.has_room(count) for size in sizes[:-1]) for count in (first, most)
        )
        *lower, top = sizes[low : max(low, high) + 1]
        smaller = top._replace(width=3 * sizes[high - 1].width // 2)
        shrinks = tight and lower and smaller.width < 0.9 * top.width and smaller.has_room(most)
        return *lower, smaller if shrinks else top

    def working_sizes(self, *, few: bool) -> tuple[WorkingSize, ...]:
        return working_sizes(self.n_rows, self.n_columns, self.n_scores, few=few)


def working_sizes(
    n_rows: int, n_columns: int, n_scores: int, *, few: bool
) -> tuple[WorkingSize, ...]:
    """The sizes that a working set may have, rising. One program traces all, and takes `few`."""
    rank, every, ratio = n_rows * n_scores, n_columns * n_scores, 6 if few else 2
    square = min(every, _most_unknowns(n_rows, n_scores))
    ladder = LEAST_WORKING_SET * ratio ** np.arange(12)
    counts = [*ladder[1.5 * ladder <= square].tolist(), square]
    if 2 * rank <= square < (most := min(every, DUAL_NUMBERS // rank)):
        counts += [*ladder[(ladder >= 1.5 * square) & (1.5 * ladder <= most)].tolist(), most]
    # Without an `l2`, no more coordinates than the rank are independent.
    return tuple(
        WorkingSize(count, dual=smaller >= 1.2 * rank, holds_ties=count <= square)
        for smaller, count in zip([0, *counts], counts, strict=False)
    )


def _most_unknowns(n_rows: int, n_scores: int) -> int:
    least, most = WORKING_UNKNOWNS
    return max(min(max(least, 2 * n_rows * n_scores), most), 2 * n_scores)


def working_rows(X: Matrix) -> Matrix:
    """`X`, made dense if that takes little more memory."""
    return X if _stays_sparse(X) else dense(X)


def _stays_sparse(X: Matrix) -> bool:
    if not isinstance(X, Sparse):
        return False
    n, d = X.shape
    narrow = d < MAX_NARROW and n >= TALL * d and n * d <= NARROW
    return not narrow and n * d > max(SMALL, 4 * X.values.size)
