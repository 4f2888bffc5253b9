"""The covariance of a fit's coefficients, and the inference on several of them together."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Bool, Float

from jaxlin._data.constant import rounding_at
from jaxlin._data.record import Record, static

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class CentredCovariance(Record):
    """The covariance of w, where the linear predictor is Σ w·scale·(x - shift).

    A row x starts with a 1 for the intercept. In the units of `X`, a column that lies far from 0
    would make every prediction's variance a difference of huge numbers.

    Attributes:
        matrix: With three classes or more, a score is one class's log odds against the first.
        scale: It is 0 for an intercept that the model lacks, and for a constant column.
        shift: It is 0 for the intercept. For a constant column, it is that constant.
        n_cutpoints: So many last coordinates are subtracted from the linear predictor, and shift
            with the columns as minus an intercept would.
    """

    matrix: Float[Array | np.ndarray, "scores size scores size"]
    scale: Float[Array, " size"]
    shift: Float[Array, " size"]
    n_cutpoints: int = static(0)

    @classmethod
    def of_params(cls, matrix: Float[Array, "params params"]) -> "CentredCovariance":
        """For params that are taken as they stand, without an intercept."""
        scale = jnp.append(0, jnp.ones(len(matrix)))
        return cls(matrix=jnp.pad(matrix, (1, 0))[None, :, None], scale=scale, shift=0 * scale)

    def times(self, factor: Any) -> "CentredCovariance":
        return replace(self, matrix=factor * np.asarray(self.matrix, float))


def without_covariances(evidence: T, *, above: float) -> T:
    """With `None` for each covariance of more than so many coefficients."""

    def is_one(node: Any) -> bool:
        return isinstance(node, CentredCovariance)

    def kept(node: Any) -> Any:
        return None if is_one(node) and node.matrix.size > above**2 else node

    return jax.tree.map(kept, evidence, is_leaf=is_one)


@dataclass(frozen=True, kw_only=True)
class Joint(Record):
    """Coefficients with their covariance, as NumPy arrays. Each score starts with an intercept.

    Attributes:
        freedom: Each coefficient's degrees of freedom, which are infinite for the normal, and NaN
            if it has no inference. A combination gets the least of those that it involves.
        jackknifed: Whether the covariance is a sum of squares over about `freedom` units.
    """

    coef: Float[np.ndarray, "scores size"]
    covariance: CentredCovariance
    freedom: Float[np.ndarray, "scores size"]
    jackknifed: bool

    def without_score(self, place: int) -> "Joint":
        matrix = np.delete(np.delete(self.covariance.matrix, place, axis=0), place, axis=2)
        coef, freedom = (np.delete(each, place, axis=0) for each in (self.coef, self.freedom))
        covariance = replace(self.covariance, matrix=matrix)
        return replace(self, coef=coef, covariance=covariance, freedom=freedom)

    def at_least(self, other: "Joint") -> "Joint":
        """With a covariance that gives no combination less variance than either. For one score."""
        ours, theirs = (each.covariance.matrix[0, :, 0] for each in (self, other))
        root = np.linalg.cholesky(theirs)
        ratios, axes = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, ours).T))
        matrix = root @ axes * np.maximum(ratios, 1) @ (root @ axes).T
        return replace(self, covariance=replace(self.covariance, matrix=matrix[None, :, None]))

    def in_units(self) -> Float[np.ndarray, "scores size scores size"]:
        """The covariance of `coef`."""
        to_w = self._centred(np.eye(self.coef.shape[1])) * self.covariance.scale
        matrix = np.einsum("aj,kjlm,bm->kalb", to_w, self.covariance.matrix, to_w, optimize=True)
        lacking = np.isnan(self.freedom)
        return np.where(lacking[:, :, None, None] | lacking, np.nan, matrix)

    def is_estimable(self, rows: Float[np.ndarray, "rows size"]) -> Bool[np.ndarray, " rows"]:
        """False for a row that needs the effect of a column which was constant in training."""
        rounding = rounding_at(np.abs(rows - self._centred(rows)))
        return ~np.any(self._constant & (np.abs(self._centred(rows)) > rounding), axis=1)

    def spread(
        self, rows: Float[np.ndarray, "rows size"], mix: Float[np.ndarray, "rows outputs scores"]
    ) -> tuple[Float[np.ndarray, "rows outputs"], Float[np.ndarray, "rows outputs"]]:
        """The standard errors of `mix @ coef @ row`, and their degrees of freedom."""
        to_w = self._centred(rows) * self.covariance.scale
        pushed = np.tensordot(to_w, self.covariance.matrix, (1, 1))
        of_scores = np.einsum("rklm,rm->rkl", pushed, to_w)
        variances = np.einsum("rok,rkl,rol->ro", mix, of_scores, mix)
        involved = (rows != 0) & (self.covariance.scale > 0)
        by_score = np.where(involved[:, None], self.freedom, np.inf).min(axis=2)
        freedom = np.where(mix != 0, by_score[:, None], np.inf).min(axis=2)
        known = self.is_estimable(rows)[:, None] & ~np.isnan(freedom)
        return np.where(known, np.sqrt(np.maximum(variances, 0)), np.nan), freedom

    def test(self, features: Bool[np.ndarray, " size"]) -> tuple[float, int, float]:
        """Wald's statistic W for these features' coefficients being 0, their number q, and p.

        With an estimated dispersion, W / q is F on (q, df). A jackknife has estimated the whole
        covariance, so by Hotelling's law W·(df - q + 1) / (q·df) is F on (q, df - q + 1).
        """
        tested = (features & ~self._constant) & ~np.isnan(self.coef)
        count, freedom = int(tested.sum()), self.freedom[tested].min(initial=np.inf)
        left = freedom - (count - 1) * self.jackknifed
        if not count or not left >= (2 if self.jackknifed else 0):
            return np.nan, count, np.nan
        matrix = self.covariance.matrix[tested][:, tested]
        w = self.coef[tested] / np.broadcast_to(self.covariance.scale, tested.shape)[tested]
        if not np.all(np.linalg.eigvalsh(matrix) > 0):
            return np.nan, count, np.nan
        statistic = float(w @ np.linalg.solve(matrix, w))
        if np.isinf(freedom):
            return statistic, count, float(scipy.special.chdtrc(count, statistic))
        ratio = statistic / count * left / freedom
        return statistic, count, float(scipy.special.fdtrc(count, left, ratio))

    @property
    def _constant(self) -> Bool[np.ndarray, " size"]:
        return np.append(False, self.covariance.scale[1:] == 0)

    def _centred(self, rows: Float[np.ndarray, "rows size"]) -> Float[np.ndarray, "rows size"]:
        of_cutpoints = rows[:, rows.shape[1] - self.covariance.n_cutpoints :]
        origin = rows[:, :1] - of_cutpoints.sum(axis=1, keepdims=True)
        return rows - origin * self.covariance.shift


def by_student(
    coef: Any,
    errors: Any,
    freedom: Any,
    level: float,
    covariance: CentredCovariance | None,
    *,
    jackknifed: bool = False,
) -> dict[str, Any]:
    """The inference, as `Request.answer` takes it. Infinite `freedom` gives the normal."""
    low, high, p_values = student(coef, errors, freedom, level)
    inferred = {"errors": errors, "intervals": np.stack([low, high], -1), "p_values": p_values}
    if covariance is not None:
        inferred["joint"] = Joint(
            coef=np.atleast_2d(coef).astype(float),
            covariance=jax.tree.map(lambda each: np.asarray(each, float), covariance),
            freedom=np.atleast_2d(np.where(np.isnan(errors), np.nan, freedom)),
            jackknifed=jackknifed,
        )
    return inferred


def student(estimate: Any, errors: Any, freedom: Any, level: float) -> tuple[Any, Any, Any]:
    """The limits of the interval, and the two-sided p-value for 0."""
    margins = errors * scipy.special.stdtrit(freedom, (1 + level) / 2)
    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has errors of 0
        p_values = 2 * scipy.special.stdtr(freedom, -np.abs(estimate / errors))
    return estimate - margins, estimate + margins, p_values
