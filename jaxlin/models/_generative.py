"""Classifiers that have a density for each class, and a probability of each."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data, class_count, class_totals
from jaxlin._data.entry import follows_values
from jaxlin._data.inputs import Table
from jaxlin._data.log_probabilities import log_softmax
from jaxlin._data.names import in_order
from jaxlin._data.numbers import as_array
from jaxlin._data.ranges import FRACTION, NOT_NEGATIVE, Range
from jaxlin._data.record import Record
from jaxlin._data.rows import or_one_row, read_new_rows
from jaxlin._engine.fit_reader import FitReader
from jaxlin._quadratic import Quadratic
from jaxlin._run.program import Program
from jaxlin._run.tracing import surely
from jaxlin.linear import Linear
from jaxlin.models._closed_form import ClosedForm, ClosedFormReader

SUM_TOLERANCE = 1e-5  # lets through probabilities that were rounded to float32


@dataclass(frozen=True, eq=False, kw_only=True)
class Classes(Record):
    """The parameters of a generative classifier.

    Attributes:
        class_logits: The classes' log probabilities, up to a constant. -inf for a class that has no
            training rows, whose other parameters mean nothing.
    """

    class_logits: Any = None

    @property
    @follows_values
    @Program
    def class_prior(self) -> Float[Array, " classes"]:
        """Each class's probability."""
        return jax.nn.softmax(self.class_logits)

    @property
    def _n_features(self) -> int:
        raise NotImplementedError

    @property
    def _n_free(self) -> int:
        """The number of free parameters in the densities."""
        raise NotImplementedError

    def _log_densities(self, X: Any) -> Float[Array, "rows classes"]:
        raise NotImplementedError

    def _contrasts(self, X: Any) -> Float[Array, "rows classes"]:
        """`_log_densities`, less any term that the classes share and that would cost digits."""
        return self._log_densities(X)

    def _as_linear(self) -> Linear:
        """`_contrasts`, with a score for each class."""
        raise NotImplementedError

    def _as_quadratic(self) -> Quadratic | None:
        return None


@dataclass(frozen=True, kw_only=True)
class Generative(ClosedForm):
    """Its log-likelihood is the joint one, of a row and its label."""

    class_prior: Any = None
    class_alpha: Any = 0.0

    _ranges: ClassVar[dict[str, Range]] = {"class_alpha": NOT_NEGATIVE}

    def __post_init__(self) -> None:
        if isinstance(self.class_prior, list | tuple):
            object.__setattr__(self, "class_prior", as_array(self.class_prior, "class_prior"))

    def init(self, data: Data) -> Any:
        return replace(
            self._start(data), class_logits=self._class_logits(jnp.ones(class_count(data)))
        )

    def log_likelihood(self, params: Any, data: Data) -> Float[Array, " rows"]:
        if len(params.class_logits) != class_count(data):
            raise ValueError(
                f"params have {len(params.class_logits)} classes, but y has {data.n_classes}. Pass "
                "codes and n_classes, or all rows, with weight 0 for those to leave out."
            )
        joint = self._log_joint(params, data.X)
        return jnp.take_along_axis(joint, jnp.asarray(data.y)[:, None], axis=1)[:, 0]

    def log_prior(self, params: Any, data: Data) -> Float[Array, ""]:
        log_classes = self._log_class_prior(params)
        smoothing = self.class_alpha * sum_of_finite(log_classes)
        return self._log_density_prior(params, data) + smoothing

    @or_one_row(lambda self, params: params._n_features)
    def log_proba(self, params: Any, X: Any) -> Float[Array, "rows classes"]:
        return _log_proba(*self._with_new_rows(params, X))

    def _with_new_rows(self, params: Any, X: Any) -> tuple["Generative", Classes, Any]:
        """Only a `Fit` remembers which text has which code, so `X` must hold numbers."""
        X = read_new_rows(X, params._n_features, takes=replace(self._takes, text=False))
        self._check_rows(X, None)
        return self, params, X

    def _start(self, data: Data) -> Any:
        """The densities that optimizers start from."""
        raise NotImplementedError

    def _densities(self, data: Data) -> Any:
        """The estimate, without `class_logits`."""
        raise NotImplementedError

    def _log_density_prior(self, params: Any, data: Data) -> Float[Array, ""]:
        return jnp.zeros(())

    def _is_known(self, X: Any) -> Bool[Array, "..."]:
        """What `_check_rows` would say of each traced row."""
        return jnp.array(True)

    def _can_train_on(self, X: Any, weights: Any) -> Bool[Array, ""]:
        return jnp.all(self._is_known(X))

    def _log_joint(self, params: Classes, X: Any) -> Float[Array, "rows classes"]:
        joint = params._log_densities(X) + self._log_class_prior(params)[None]
        return jnp.where(self._is_known(X).reshape(-1, 1), joint, jnp.nan)

    def _closed_form(self, data: Data) -> Any:
        return replace(self._densities(data), class_logits=self._log_shares(class_totals(data)))

    def _held_out(self, log_densities: Array, totals: Array) -> Array:
        return _posterior(log_densities, self._log_shares(totals))

    def _class_logits(self, totals: Float[Array, " classes"]) -> Float[Array, " classes"]:
        """Finite, for positive `totals`."""
        if self.class_prior is None:
            return jnp.log(totals + self.class_alpha)
        prior = jnp.asarray(self.class_prior, float)
        return jnp.log(jnp.where(prior > 0, prior, 1))

    def _log_shares(self, totals: Float[Array, " classes"]) -> Float[Array, " classes"]:
        possible = totals > 0
        logits = self._class_logits(jnp.where(possible, totals, 1))
        if self.class_prior is not None:
            possible &= jnp.asarray(self.class_prior) > 0
        return jax.nn.log_softmax(jnp.where(possible, logits, -jnp.inf))

    def _log_class_prior(self, params: Classes) -> Float[Array, " classes"]:
        if self.class_prior is None:
            return jax.nn.log_softmax(params.class_logits)
        return self._log_shares((params.class_logits > -jnp.inf).astype(float))

    def _checked(self, table: Table) -> Self:
        super()._checked(table)
        if self.class_prior is None:
            return self
        assert table.labels is not None
        prior = in_order(self.class_prior, table.labels.values, "class_prior", "the classes")
        _check_class_prior(prior, table.labels.values)
        return self if prior is self.class_prior else replace(self, class_prior=prior)

    def _log_jacobian(self, params: Classes) -> Float[Array, ""]:
        free = self.class_prior is None
        classes = sum_of_finite(jax.nn.log_softmax(params.class_logits)) if free else 0
        return classes + self._log_density_jacobian(params)

    def _log_density_jacobian(self, params: Any) -> Float[Array, ""]:
        """The densities' part. That of a softmax is the sum of its log probabilities."""
        return jnp.zeros(())

    def _is_valid(self) -> Bool[Array, ""]:
        if self.class_prior is None:
            return super()._is_valid()
        prior = jnp.asarray(self.class_prior)
        proper = FRACTION.holds(prior).all() & (jnp.abs(prior.sum() - 1) <= SUM_TOLERANCE)
        return super()._is_valid() & proper

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        return super()._accepts(data) & self._can_train_on(data.X, data.weights)

    def _fit_reader(self, params: Any) -> FitReader:
        return _DiscriminantReader(self, params)

    def _n_parameters(self, params: Classes) -> int:
        return params._n_free + (len(params.class_logits) - 1) * (self.class_prior is None)


class _DiscriminantReader(ClosedFormReader):
    def linear(self) -> Linear:
        _check_finite(self.params)
        return _discriminant("_as_linear", self.model, self.params)

    def quadratic(self) -> Quadratic:
        _check_finite(self.params)
        return _discriminant("_as_quadratic", self.model, self.params) or super().quadratic()


def sum_of_finite(logs: Array) -> Float[Array, ""]:
    """A probability that is fixed at 0 is no parameter."""
    return jnp.sum(jnp.where(logs > -jnp.inf, logs, 0))


def _posterior(contrasts: Float[Array, "rows classes"], log_prior: Array) -> Array:
    joint = jnp.where(log_prior[None] == -jnp.inf, -jnp.inf, contrasts + log_prior[None])
    return log_softmax(jnp.where(joint == jnp.inf, jnp.nan, joint))  # such a density is singular


@Program
def _log_proba(model: Generative, params: Classes, X: Any) -> Array:
    log_proba = _posterior(params._contrasts(X), model._log_class_prior(params))
    return jnp.where(model._is_known(X).reshape(-1, 1), log_proba, jnp.nan)


@partial(Program, n_static=1)
def _discriminant(method: str, model: Generative, params: Classes) -> Any:
    """Adds the classes' probabilities. Two classes get one score, which favours the second."""
    if np.ndim(params.class_logits) > 1:
        return jax.vmap(partial(_discriminant, method))(model, params)
    if (form := getattr(params, method)()) is None:
        return None
    form = replace(form, intercept=form.intercept + model._log_class_prior(params))
    two = len(params.class_logits) == 2
    return jax.tree.map(lambda pair: pair[1] - pair[0], form) if two else form


def _check_finite(params: Classes) -> None:
    leaves = jax.tree.leaves(replace(params, class_logits=None))
    if surely(lambda leaves: [np.isinf(leaf).any() for leaf in leaves], leaves):
        raise ValueError(
            "This fit has probabilities of 0, which no finite coefficients give. Raise `alpha`."
        )


def _check_class_prior(given: Any, classes: tuple[Any, ...]) -> None:
    FRACTION.check("class_prior", given)
    prior = as_array(given, "class_prior")
    if prior.shape != (len(classes),):
        raise ValueError(
            f"class_prior has shape {prior.shape}, but each fit has {len(classes)} classes. Pass a "
            "probability for each, in sorted order."
        )
    if surely(lambda prior: abs(prior.sum() - 1) > SUM_TOLERANCE, prior):
        raise ValueError(f"class_prior sums to {prior.sum():g}. It must sum to 1.")
