"""Naive Bayes with a family for each column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxlin._data.categories import Kinds
from jaxlin._data.choices import as_choice, find_columns
from jaxlin._data.data import Data
from jaxlin._data.features import Takes
from jaxlin._data.inputs import Table
from jaxlin._data.misread import refuse_misread
from jaxlin._data.names import Names
from jaxlin._data.record import Record, static
from jaxlin._data.text import brief
from jaxlin._engine.task import Task
from jaxlin._engine.traits import customises
from jaxlin._quadratic import Quadratic
from jaxlin._run.tracing import surely
from jaxlin.linear import Linear
from jaxlin.models._generative import Classes
from jaxlin.models._shortcut import Densities, Downdate, HeldRows
from jaxlin.models.naive_bayes._bernoulli import BernoulliNB
from jaxlin.models.naive_bayes._categorical import CategoricalNB
from jaxlin.models.naive_bayes._family import NaiveBayes
from jaxlin.models.naive_bayes._gaussian import GaussianNB


@dataclass(frozen=True)
class Part(Record):
    """A `model` and its `columns`. It unpacks as that pair."""

    model: Any
    columns: tuple[Any, ...] = static()

    def __iter__(self) -> Iterator[Any]:
        return iter((self.model, self.columns))


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedParams(Classes):
    """`parts` holds each part's parameters, and `columns` the positions of its columns."""

    parts: tuple[Any, ...]
    columns: tuple[tuple[int, ...], ...] = static()
    _width: int = static()

    @property
    def _n_features(self) -> int:
        return self._width

    @property
    def _n_free(self) -> int:
        return sum(part._n_free for part in self.parts)

    def _log_densities(self, X: Array) -> Any:
        return sum(part._log_densities(_choose(X, columns)) for part, columns in self._each())

    def _contrasts(self, X: Array) -> Any:
        return sum(part._contrasts(_choose(X, columns)) for part, columns in self._each())

    def _as_linear(self) -> Linear:
        self._as_quadratic()  # a part that has neither form gives the better message
        forms = [part._as_linear() for part, _ in self._each()]
        return Linear(coef=self._placed(forms, "coef"), intercept=sum(f.intercept for f in forms))

    def _as_quadratic(self) -> Quadratic | None:
        forms = [part._as_quadratic() or part._as_linear() for part, _ in self._each()]
        if not any(isinstance(form, Quadratic) for form in forms):
            return None
        square, coef = self._placed(forms, "square"), self._placed(forms, "coef")
        return Quadratic(square=square, coef=coef, intercept=sum(f.intercept for f in forms))

    def _each(self) -> Iterator[tuple[Any, tuple[int, ...]]]:
        parts = (replace(part, class_logits=self.class_logits) for part in self.parts)
        return zip(parts, self.columns, strict=True)

    def _placed(self, forms: list[Any], name: str) -> Array:
        placed = jnp.zeros((len(self.class_logits), self._width))
        for form, columns in zip(forms, self.columns, strict=True):
            placed = placed.at[:, np.array(columns)].set(getattr(form, name, 0))
        return placed


@dataclass(frozen=True, kw_only=True)
class MixedNB(NaiveBayes):
    """Naive Bayes on columns of different types. A missing cell is skipped.

    In `parts`, text is a column's name and an integer is its position. An integer that is also the
    name of a different column is refused.

    Attributes:
        parts: Pairs of a naive Bayes model and its columns, by name or position. A column in no
            part is not used. By default numbers are Gaussian, booleans Bernoulli and the rest
            categorical; `Fit.model.parts` then shows the choice.
        class_prior: Fixed probabilities, in the order of the classes, in place of estimated ones.
        class_alpha: Added to each class's weight, where its probability is estimated.

    Examples:
        >>> import jaxlin as jl
        >>> X = [[1.0, "red"], [2.0, None], [8.0, "blue"], [9.0, "blue"]]
        >>> jl.fit(MixedNB(), X, [0, 0, 1, 1]).predict([[None, "red"], [7.0, None]]).tolist()
        [0, 1]
    """

    parts: Any = None

    _singular_advice = (
        "without smoothing, a variance is 0 or the row has probability 0 in every class. Set the "
        "parts' `var_smoothing` and `alpha` above 0"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.parts is not None:
            object.__setattr__(self, "parts", tuple(map(_read_part, self.parts)))

    @property
    def _takes(self) -> Takes:
        columns = tuple(column for part in self.parts or () for column in part.columns)
        placed = columns and all(isinstance(each, int) and each >= 0 for each in columns)
        return Takes(missing=True, text=True, used=columns if placed else None)

    def _parts_for(self, X: Any) -> tuple[Part, ...]:
        """With columns by position. A bare array's columns are all numbers."""
        return _placed_parts(self.parts, None, Kinds(), X.shape[1])

    def _each(self, data: Data) -> Iterator[tuple[Any, Data]]:
        for model, columns in self._parts_for(data.X):
            yield model, replace(data, X=_choose(data.X, columns))

    def _joined(self, parts: Any, X: Any) -> MixedParams:
        columns = tuple(part.columns for part in self._parts_for(X))
        return MixedParams(parts=tuple(parts), columns=columns, _width=X.shape[1])

    def _start(self, data: Data) -> MixedParams:
        return self._joined((model._start(own) for model, own in self._each(data)), data.X)

    def _densities(self, data: Data) -> MixedParams:
        return self._joined((model._densities(own) for model, own in self._each(data)), data.X)

    def _with_new_rows(self, params: MixedParams, X: Any) -> Any:
        """The params know where the named columns are."""
        models = [part.model for part in self.parts or ()]
        placed = replace(self, parts=list(zip(models, params.columns, strict=False)) or None)
        return NaiveBayes._with_new_rows(placed, params, X)

    def _log_density_prior(self, params: MixedParams, data: Data) -> Any:
        pairs = zip(self._each(data), params.parts, strict=True)
        return sum(model._log_density_prior(part, own) for (model, own), part in pairs)

    def _log_density_jacobian(self, params: MixedParams) -> Array:
        models = [part.model for part in self.parts or ()]
        terms = [m._log_density_jacobian(own) for m, own in zip(models, params.parts, strict=False)]
        return jnp.sum(jnp.array(terms))

    def _can_downdate(self, task: Task) -> bool:
        return all(part.model._can_downdate(task) for part in self._parts_for(task.data.X))

    def _downdate(self, task: Task) -> Downdate:
        downdates = (
            model._downdate(replace(task, data=own)) for model, own in self._each(task.data)
        )
        columns = tuple(part.columns for part in self._parts_for(task.data.X))
        return _Parts(tuple(downdates), columns)

    def _checked(self, table: Table) -> Self:
        d = table.data.X.shape[1]
        if self.parts is None:
            names = table.columns or tuple(range(d))
            refuse_misread(table.kinds, names, table.data.X, int(table.kept.sum()))
        parts = _placed_parts(self.parts, table.columns, table.kinds, d)
        return replace(super()._checked(table), parts=[_checked_part(p, table) for p in parts])

    def _check_rows(self, X: Any, columns: Names) -> None:
        for model, chosen in self._parts_for(X):
            model._check_rows(_choose(X, chosen), _names(columns, chosen))

    def _is_valid(self) -> Bool[Array, ""]:
        valid = [super()._is_valid(), *(part.model._is_valid() for part in self.parts or ())]
        return jnp.all(jnp.stack(valid))

    def _is_known(self, X: Array) -> Bool[Array, " rows"]:
        known = jnp.ones(len(X), bool)
        for model, columns in self._parts_for(X):
            known &= model._is_known(_choose(X, columns))
        return known

    def _can_train_on(self, X: Array, weights: Array) -> Bool[Array, ""]:
        parts = self._parts_for(X)
        return jnp.all(
            jnp.stack([model._can_train_on(_choose(X, own), weights) for model, own in parts])
        )


@dataclass(frozen=True)
class _Parts(Downdate):
    downdates: tuple[Downdate, ...]
    columns: tuple[tuple[int, ...], ...] = static()

    def numbers(self, width: int, *, quickly: bool) -> int:
        return max(downdate.numbers(width, quickly=quickly) for downdate in self.downdates)

    def any_nearly_constant(self) -> Bool[Array, ""] | None:
        known = [
            nearly_constant
            for part in self.downdates
            if (nearly_constant := part.any_nearly_constant()) is not None
        ]
        return jnp.stack(known).any() if known else None

    def log_densities(self, rows: HeldRows) -> Densities:
        values, lost = zip(
            *(part.log_densities(own) for part, own in self._each(rows)), strict=True
        )
        return jnp.sum(jnp.stack(values), axis=0), jnp.any(jnp.stack(lost))

    def repaired(self, rows: HeldRows, training: Data) -> Any:
        """A part that offers no repair is a `Lookup`, which loses nothing."""
        values = []
        for (part, own), columns in zip(self._each(rows), self.columns, strict=True):
            repaired = part.repaired(own, replace(training, X=_choose(training.X, columns)))
            values.append(part.log_densities(own)[0] if repaired is None else repaired)
        return sum(values)

    def _each(self, rows: HeldRows) -> Iterator[tuple[Downdate, HeldRows]]:
        for downdate, columns in zip(self.downdates, self.columns, strict=True):
            yield downdate, replace(rows, X=_choose(rows.X, columns))


def _read_part(pair: Any) -> Part:
    is_pair = isinstance(pair, Part) or (isinstance(pair, tuple | list) and len(pair) == 2)
    model, columns = pair if is_pair else (None, None)
    if not isinstance(model, NaiveBayes) or isinstance(model, MixedNB):
        raise TypeError(
            "Each of parts must pair one naive Bayes family with its columns, as in "
            f'(GaussianNB(), ["age", "mass"]), but one is {brief(pair)}.'
        )
    if customises(model, "log_likelihood", "log_prior", "log_proba", "fit"):
        raise TypeError(f"A part cannot override methods, as {type(model).__name__} does.")
    if model.class_prior is not None or surely(lambda part: part.class_alpha != 0, model):
        raise ValueError("Set class_prior and class_alpha on MixedNB itself, not on its parts.")
    return Part(model, as_choice(columns))


def _placed_parts(parts: Any, names: Names, kinds: Kinds, d: int) -> tuple[Part, ...]:
    if parts is None:
        text = tuple(dict(kinds.text))
        numbers = tuple(sorted(set(range(d)) - {*text, *kinds.booleans}))
        pairs = (GaussianNB(), numbers), (BernoulliNB(), kinds.booleans), (CategoricalNB(), text)
        return tuple(Part(model, columns) for model, columns in pairs if columns)
    placed = tuple(Part(model, find_columns(columns, names, d)) for model, columns in parts)
    if not placed:
        raise ValueError("parts is empty. Name some, or leave it out to follow the columns' types.")
    if (uses := np.bincount(np.concatenate([part.columns for part in placed]))).max() > 1:
        (twice,) = _names(names, (int(uses.argmax()),))
        raise ValueError(f"parts names column {twice!r} twice, which would count it twice.")
    return placed


def _checked_part(part: Part, table: Table) -> Part:
    model, columns = part
    names, text = _names(table.columns, columns), dict(table.kinds.text)
    for name, column in zip(names, columns, strict=True):
        if column in text and not model._takes.text:
            raise TypeError(
                f"Column {name!r} holds categories, which {type(model).__name__} does not take. "
                "Give it to CategoricalNB, or convert it to numbers."
            )
    data = replace(table.data, X=_choose(table.data.X, columns))
    kinds = Kinds(
        text=tuple((j, text[column]) for j, column in enumerate(columns) if column in text),
        declared=tuple(j for j, column in enumerate(columns) if column in table.kinds.declared),
    )
    return Part(model._checked(Table(data, table.labels, names, kinds)), columns)


def _choose(X: Any, columns: tuple[int, ...]) -> Any:
    return X[:, np.array(columns)]


def _names(names: Names, columns: tuple[int, ...]) -> tuple[Any, ...]:
    return columns if names is None else tuple(names[column] for column in columns)
