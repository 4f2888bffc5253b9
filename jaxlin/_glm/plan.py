"""Which route suits which shapes. No array's values enter, so a traced call takes the same."""

import enum
from dataclasses import dataclass

import numpy as np

from jaxlin._data.data import Data
from jaxlin._data.matrix import Matrix, dense
from jaxlin._data.sparse import Sparse
from jaxlin._glm.specification import Specification

MAX_UNKNOWNS = 8192  # the Hessian then takes 0.5 GB, and the solver holds several such matrices
MAX_RANK = 128  # of a fold's downdate, above which its own Hessian is cheaper
TALL = 100  # rows for each unknown, from which most folds are proven from an expansion
MANY_FOLDS = 4096  # from which the expansion pays
SMALL = 2**20  # cells, up to which a sparse matrix is quicker to work on as a dense one
NARROW, MAX_NARROW = 2**25, 256  # the same for many rows of fewer columns than this


class Route(enum.Enum):
    """How the folds are solved. The first two leave what they cannot prove to the next."""

    EXPANSION = "steps on an expansion of the gradient"
    SHARED_STEPS = "steps around the Hessian of all rows"
    OWN_NEWTON = "Newton steps for each fold"
    DUAL = "steps around the hat matrix of all rows"
    NO_HESSIAN = "plain refits, without a Hessian"


@dataclass(frozen=True, kw_only=True)
class Shapes:
    """All that the route depends on.

    Attributes:
        sparse: Whether the rows stay sparse.
        n_apart: The columns that keep coordinates of their own beside the rows' span.
        folds_alike: Whether every fold has the same penalty on all columns, and the same weights.
    """

    n_rows: int
    n_features: int
    n_scores: int
    sparse: bool
    n_apart: int
    folds_alike: bool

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
            folds_alike=not (spec.penalty.standardize or spec.balanced or by_feature),
        )

    @property
    def size(self) -> int:
        """The coordinates of each score: the intercept, then the columns or their span."""
        return 1 + min(self.n_features, self.n_rows + self.n_apart)

    @property
    def in_span(self) -> bool:
        return self.size <= self.n_features

    @property
    def n_unknowns(self) -> int:
        return self.size * self.n_scores

    @property
    def has_hessian(self) -> bool:
        return self.n_unknowns <= MAX_UNKNOWNS


def plan(shapes: Shapes, width: int) -> Route:
    """For folds of up to `width` rows. The expansion also needs `MANY_FOLDS` of them."""
    if not shapes.has_hessian:
        return Route.NO_HESSIAN
    wide_and_sparse = shapes.sparse and shapes.n_features > shapes.n_rows
    if wide_and_sparse and shapes.folds_alike and shapes.n_scores == 1 and width == 1:
        return Route.DUAL
    if width > 1 and width * shapes.n_scores > MAX_RANK:
        return Route.OWN_NEWTON
    tall = shapes.n_rows >= max(MANY_FOLDS, TALL * shapes.n_unknowns)
    return Route.EXPANSION if tall and not shapes.sparse else Route.SHARED_STEPS


def working_rows(X: Matrix) -> Matrix:
    """`X`, made dense if that takes little more memory."""
    return X if _stays_sparse(X) else dense(X)


def _stays_sparse(X: Matrix) -> bool:
    if not isinstance(X, Sparse):
        return False
    n, d = X.shape
    narrow = d < MAX_NARROW and n >= TALL * d and n * d <= NARROW
    return not narrow and n * d > max(SMALL, 4 * X.values.size)
