"""Naive Bayes for categories."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.categories import Kinds, OtherLevels
from jaxlin._data.data import Data, class_count
from jaxlin._data.entry import follows_values
from jaxlin._data.features import Takes, find_entry, refuse_entries
from jaxlin._data.inputs import Table
from jaxlin._data.masses import times_log
from jaxlin._data.matrix import row_sums
from jaxlin._data.misread import warn_of_odd_levels
from jaxlin._data.names import Named, Names, names_of, order_of, reordered
from jaxlin._data.record import static
from jaxlin._data.sparse import Sparse
from jaxlin._data.status import warn_of
from jaxlin._data.text import brief
from jaxlin._engine.task import Task
from jaxlin._run.program import Program
from jaxlin._run.tracing import namespace, refuse_traced
from jaxlin.linear import Linear
from jaxlin.models._counts import Tally, by_class, class_sums, is_no_count
from jaxlin.models._generative import Classes, sum_of_finite
from jaxlin.models._shortcut import Lookup
from jaxlin.models.naive_bayes._family import Smoothed, dot_logs

MAX_CATEGORIES = 1_000_000  # in one column


@dataclass(frozen=True, eq=False, kw_only=True)
class CategoricalParams(Classes):
    """`logits` has a row for each class, with all columns' categories side by side."""

    logits: Any
    n_categories: tuple[int, ...] = static()
    _kinds: Kinds | None = static(None)

    @property
    def categories(self) -> list[tuple[Any, ...]]:
        """For each column, the values that its codes stand for."""
        text = dict(self._kinds.text if self._kinds else ())
        return [text.get(j, tuple(range(size))) for j, size in enumerate(self.n_categories)]

    @property
    @follows_values
    @Program
    def probability(self) -> list[Float[Array, "classes categories"]]:
        """For each column, its categories' probabilities in each class."""
        blocks = jnp.split(self.logits, np.cumsum(self.n_categories)[:-1], axis=-1)
        return [jax.nn.softmax(block) for block in blocks]

    @property
    def _n_features(self) -> int:
        return len(self.n_categories)

    @property
    def _n_free(self) -> int:
        return self.logits.size - len(self.logits) * self._n_features

    @property
    def _log_probabilities(self) -> Float[Array, "classes categories"]:
        columns, logits = _columns(self.n_categories), jnp.asarray(self.logits).T
        top = jax.ops.segment_max(jax.lax.stop_gradient(logits), columns, self._n_features)
        logits -= top[columns]
        totals = jax.ops.segment_sum(jnp.exp(logits), columns, self._n_features)
        return (logits - jnp.log(totals)[columns]).T

    def _log_densities(self, X: Array) -> Array:
        return dot_logs(_indicators(X, self.n_categories), self._log_probabilities)

    def _as_linear(self) -> Linear:
        raise TypeError(
            "Categorical naive Bayes has no linear form: its scores are linear in indicators of "
            "the categories, not in their codes. See `params.probability`."
        )


@dataclass(frozen=True, kw_only=True)
class CategoricalNB(Named, Smoothed):
    r"""A distribution over each column's categories in each class. A missing cell is skipped.

    $$\theta_{kjc} = (n_{kjc} + \alpha) \big/ (n_{kj} + \alpha C_j)$$

    Categories are codes from 0, or the values of a text or categorical column in sorted or declared
    order. At prediction, any other value counts as missing, with a `FitWarning`.

    Attributes:
        alpha: Added to each category's count in each class.
        n_categories: $C_j$: one number, or one for each column. By default it is the largest code
            in a row of positive weight, plus 1, and the same in every fold. Traced `X` needs it.
        class_prior: Fixed probabilities, in the order of the classes, in place of estimated ones.
        class_alpha: Added to each class's weight, where its probability is estimated.

    Examples:
        >>> import jaxlin as jl
        >>> fitted = jl.fit(CategoricalNB(), ["sun", "sun", "rain", "fog"], [1, 1, 0, 0])
        >>> fitted.predict(["rain", "sun"]).tolist()
        [0, 1]
    """

    n_categories: Any = static(None)
    _kinds: Kinds | None = static(None, repr=False)

    _takes = Takes(missing=True, text=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep_names(names_of(self.n_categories), self._names)
        if isinstance(self.n_categories, Mapping):
            object.__setattr__(self, "n_categories", list(self.n_categories.values()))
        if np.ndim(self.n_categories):
            object.__setattr__(self, "n_categories", tuple(np.asarray(self.n_categories).tolist()))

    def _sizes(self, X: Any) -> tuple[int, ...]:
        if self.n_categories is not None:
            return tuple(np.broadcast_to(self.n_categories, X.shape[1:]).tolist())
        fault = "X is traced, so its categories cannot be counted: pass n_categories."
        refuse_traced(X, ValueError(fault))
        return tuple(int(code) + 1 for code in np.nan_to_num(X).max(axis=0))

    def _start(self, data: Data) -> CategoricalParams:
        sizes = self._sizes(data.X)
        logits = jnp.zeros((class_count(data), sum(sizes)))
        return CategoricalParams(logits=logits, n_categories=sizes, _kinds=self._kinds)

    def _densities(self, data: Data) -> CategoricalParams:
        sizes = self._sizes(data.X)
        counts = class_sums(_indicators(data.X, sizes), data) + self._smoothing(data)
        totals = jax.ops.segment_sum(counts.T, _columns(sizes), len(sizes))[_columns(sizes)].T
        return CategoricalParams(
            logits=jnp.log(counts / totals), n_categories=sizes, _kinds=self._kinds
        )

    def _log_density_prior(self, params: CategoricalParams, data: Data) -> Array:
        other = params._kinds and self._kinds and not params._kinds.has_levels_of(self._kinds)
        if other or np.any(np.greater(self.n_categories or 0, params.n_categories)):
            raise OtherLevels(
                "The categories in X are not those that params were fitted to, so their codes "
                "would differ. To score some of its training rows, pass them all, with weight 0 "
                "for the rest. A category that had no weight in the fit cannot be scored."
            )
        return self._dirichlet(params._log_probabilities)

    def _log_density_jacobian(self, params: CategoricalParams) -> Array:
        return sum_of_finite(params._log_probabilities)

    def _downdate(self, task: Task) -> Lookup:
        data, sizes = task.data, self._sizes(task.data.X)
        chosen = _indicators(data.X, sizes)
        observed = chosen.values.reshape(data.X.shape)
        matches, trials = Tally.of(chosen, data), Tally.of(observed, data)

        def held_out(k: Array | None) -> Array:
            above = times_log(chosen.values, matches.remaining(k) + self.alpha)
            below = times_log(observed, trials.remaining(k) + self.alpha * np.array([sizes], float))
            return row_sums(chosen, above - below.ravel())

        full = lambda: dot_logs(chosen, self._densities(data).logits)  # noqa: E731
        return Lookup(by_class(held_out, full, data))

    def _checked(self, table: Table) -> Self:
        X, given = table.data.X, self.n_categories
        if self._names is not None and np.ndim(given):
            sizes = reordered(np.array(given), order_of(self._names, table.columns, "n_categories"))
            return replace(self, n_categories=sizes, _names=None)._checked(table)
        if given is not None:
            sizes = given if isinstance(given, tuple) else (given,) * X.shape[1]
            if len(sizes) != X.shape[1] or not all(map(_is_size, sizes)):
                raise ValueError(
                    f"n_categories must be a whole number from 1 to {MAX_CATEGORIES:,}, or one for "
                    f"each of the {X.shape[1]} columns, not {brief(given)}."
                )
        _check_codes(X, table.columns, given)
        warn_of_odd_levels(table.kinds, table.columns or tuple(range(X.shape[1])))
        sizes = self._sizes(namespace(X).asarray(X)[table.kept])
        return replace(super()._checked(table), n_categories=sizes, _kinds=table.kinds)

    def _check_rows(self, X: Any, columns: Names) -> None:
        """Training rows of positive weight were refused for this, so it only warns of others."""
        if self._kinds is not None:
            sizes = self._sizes(X)
            if fault := find_entry(X, columns, lambda X: ~(np.isnan(X) | _is_code(X, sizes))):
                warn_of([f"{fault}, a code that the fit has not seen. It counts as missing."])

    def _can_train_on(self, X: Array, weights: Array) -> Bool[Array, ""]:
        return jnp.all(jnp.isnan(X) | _is_code(X, self._sizes(X)) | (weights == 0)[:, None])


def _is_size(size: Any) -> bool:
    return isinstance(size, numbers.Integral) and 1 <= int(size) <= MAX_CATEGORIES


def _check_codes(X: Any, columns: Names, given: Any) -> None:
    remedy = "Categories are text, or codes that are whole numbers from 0. Convert the column."
    refuse_entries(X, columns, is_no_count, remedy)
    limit = np.array(MAX_CATEGORIES if given is None else given)
    remedy = (
        f"Codes must be below {MAX_CATEGORIES:,}. Convert the column to text."
        if given is None
        else f"Codes must be below n_categories={given}. Text is coded in sorted order."
    )
    refuse_entries(X, columns, lambda codes: codes >= limit, remedy)


def _is_code(X: Array, sizes: tuple[int, ...]) -> Array:
    return (np.array([sizes]) > X) & ~is_no_count(X)


def _columns(sizes: tuple[int, ...]) -> np.ndarray:
    """The column that each category belongs to."""
    return np.repeat(np.arange(len(sizes)), sizes)


def _indicators(X: Array, sizes: tuple[int, ...]) -> Sparse:
    """One stored entry for each cell: 1 in its category's column, or 0 if it has none."""
    known, starts = _is_code(X, sizes), np.cumsum([[0, *sizes[:-1]]], axis=1, dtype=np.int32)
    columns = jnp.where(known, X, 0).astype(jnp.int32) + starts
    rows = jax.lax.broadcasted_iota(jnp.int32, X.shape, 0)
    return Sparse(known.ravel().astype(float), rows.ravel(), columns.ravel(), (len(X), sum(sizes)))
