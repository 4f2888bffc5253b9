"""What the steps of a pipeline make of the rows, as the estimator at its end will see them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float
from sklearn.utils import check_array

import jaxlin as jl
from jaxlin.sklearn._refusals import NotCovered
from jaxlin.sklearn._splits import Splits


@dataclass(frozen=True)
class Scaling:
    """What a `StandardScaler` does: a switch for all columns, or one for each."""

    centred: Any = False
    scaled: Any = False

    def __bool__(self) -> bool:
        return bool(np.any(self.centred) or np.any(self.scaled))

    def then(self, other: Self) -> "Scaling":
        return Scaling(self.centred | other.centred, self.scaled | other.scaled)


@dataclass(frozen=True)
class Narrowing:
    """A step that leaves fewer columns, and the scaling that follows it.

    Attributes:
        wrapper: The model that does the step, given the model that follows and `k`.
        name: The step's class.
    """

    wrapper: Callable[[jl.Model, int], jl.Model]
    k: int
    name: str
    scaling: Scaling = field(default_factory=Scaling)


@dataclass(frozen=True)
class Features:
    """The steps are of two sorts.

    A *fixed* step learns the same in most folds, as the levels of a text column are. scikit-learn
    fits it to one reference fold and applies it to all rows, and the result serves every fold that
    would learn the same. Any other step becomes a part of the model, which each fold fits anew.

    Attributes:
        X: All rows, after the fixed steps.
        reference: The rows that those are fitted to.
        learned: Numbers for each fold, which are equal where the fixed steps learn the same.
        filled: Whether gaps in `X` get the training rows' mean. That comes first.
        scaling: Comes next.
        narrowings: Come last, in this order.
    """

    X: Any
    splits: Splits
    reference: np.ndarray
    learned: tuple[Float[np.ndarray, " folds"], ...] = ()
    filled: bool = False
    scaling: Scaling = field(default_factory=Scaling)
    narrowings: tuple[Narrowing, ...] = ()

    @property
    def width(self) -> int:
        """The columns that the last step sees."""
        return self.narrowings[-1].k if self.narrowings else self.X.shape[1]

    @property
    def is_fixed(self) -> bool:
        """Whether all steps so far are."""
        return not (self.filled or self.scaling or self.narrowings)

    def as_numbers(self, before: Any, *, gaps: bool = False) -> Self:
        """With `X` as float64, for the step `before`. Only with `gaps` may any be left unfilled."""
        name = type(before).__name__
        try:
            X = check_array(self.X, "csr", dtype=np.float64, ensure_all_finite="allow-nan")
        except (ValueError, TypeError) as error:
            raise NotCovered(f"{name} gets more than finite numbers and NaN: {error}") from error
        if not (gaps or self.filled) and np.isnan(X.data if scipy.sparse.issparse(X) else X).any():
            raise NotCovered(f"{name} gets NaN that no SimpleImputer has filled")
        return replace(self, X=X)

    def require_fixed(self, step: Any, *, but_for_gaps: bool = False) -> None:
        earlier = ["SimpleImputer"] * (self.filled and not but_for_gaps)
        earlier += ["StandardScaler"] * bool(self.scaling) + [each.name for each in self.narrowings]
        if earlier:
            raise NotCovered(f"{type(step).__name__} after {earlier[-1]} is not covered")

    def apart(self, folds: Bool[np.ndarray, " folds"]) -> Self:
        """Marks each of `folds` as learning something of its own."""
        return self.learning(np.where(folds, np.arange(len(folds)), -1))

    def learning(self, *values: Float[np.ndarray, " folds"]) -> Self:
        return replace(self, learned=self.learned + values)
