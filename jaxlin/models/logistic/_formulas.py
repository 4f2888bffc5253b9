"""The likelihood, and the two ways to write its parameters."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.entry import follows_rows, follows_values
from jaxlin._data.inputs import other_orders
from jaxlin._data.log_probabilities import log_sigmoid, log_softmax, two_class_log_proba
from jaxlin._data.names import names_of
from jaxlin._data.numbers import as_array, as_floats, as_vector
from jaxlin._data.rows import first_entry
from jaxlin._data.status import warn_of
from jaxlin._run.program import Program
from jaxlin._run.tracing import surely
from jaxlin.linear import Linear


@follows_rows
def log_likelihood(linear: Linear, X: Any, y: Any) -> Float[Array, " rows"]:
    r"""The log probability of each row's label `y`, a code from 0.

    $$\log p(y \mid x) = g_y(x) - \log \textstyle\sum_k e^{g_k(x)}$$

    With a single coefficient vector, $g_0 = 0$ and $g_1$ is its score. A scalar `y` says that `X`
    is a single row, as under `vmap`.

    Examples:
        >>> linear = Linear(coef=[1.0], intercept=0.0)
        >>> [round(value, 4) for value in log_likelihood(linear, [0, 2], [1, 0]).tolist()]
        [-0.6931, -2.1269]
    """
    if not isinstance(y, str) and np.ndim(y) == 0 and np.ndim(X) < 2:
        row = dict(X) if names_of(X) else as_array(X, "X").reshape(1, -1)
        return first_entry(log_likelihood(linear, row, as_array(y, "y").reshape(1)))
    warn_of(other_orders(X=X, y=y))
    scores = linear.scores(X)
    y = as_floats(as_vector(y, "y", len(scores)), "y")
    codes = np.arange(2 if scores.ndim == 1 else scores.shape[1])
    if surely(lambda y: ~np.isin(y, codes), y):
        row = np.argmin(np.isin(y, codes))
        raise ValueError(f"y must be codes from 0 to {codes[-1]}, but is {y[row]:g} at row {row}.")
    return _of_two(scores, y) if scores.ndim == 1 else of_own_class(log_proba(scores), y)


@follows_values
def to_reference(linear: Linear) -> Linear:
    r"""The K - 1 log odds against the last class, with `coef` of shape `(K - 1, features)`.

    $$\log \frac{p(k \mid x)}{p(K \mid x)} = g_k(x) - g_K(x)$$

    For two classes that is the negative of the usual score, which favours the second class.

    Examples:
        >>> to_reference(Linear(coef=[[1.0], [2.0], [-3.0]], intercept=[0, 0, 0])).coef.tolist()
        [[4.0], [5.0]]
    """
    return _to_reference(linear)


@Program
def _to_reference(linear: Linear) -> Linear:
    coef, intercept = _arrays(linear)
    if coef.ndim == 1:
        return Linear(coef=-coef[None], intercept=-intercept[None])
    return Linear(coef=coef[:-1] - coef[-1:], intercept=intercept[:-1] - intercept[-1:])


@follows_values
def from_reference(reference: Linear) -> Linear:
    """The inverse of `to_reference`: one vector for two classes, or K that sum to zero.

    Examples:
        >>> from_reference(Linear(coef=[[4.0], [5.0]], intercept=[0, 0])).coef.tolist()
        [[1.0], [2.0], [-3.0]]
    """
    return _from_reference(reference)


@Program
def _from_reference(reference: Linear) -> Linear:
    coef, intercept = _arrays(reference)
    if coef.ndim != 2:
        raise ValueError(
            f"The reference form's coef has shape (K - 1, features), not {coef.shape}."
        )
    if len(coef) == 1:
        return Linear(coef=-coef[0], intercept=-intercept[0])
    coef, intercept = jnp.pad(coef, ((0, 1), (0, 0))), jnp.pad(intercept, (0, 1))
    seen = intercept > -jnp.inf
    return Linear(
        coef=jnp.where(
            seen[:, None], coef - jnp.mean(coef, axis=0, keepdims=True, where=seen[:, None]), 0
        ),
        intercept=intercept - jnp.mean(intercept, where=seen),
    )


@Program
def log_proba(scores: Float[Array, "rows ..."]) -> Float[Array, "rows classes"]:
    return two_class_log_proba(scores) if scores.ndim == 1 else log_softmax(scores)


@Program
def of_own_class(values: Float[Array, "rows classes"], y: Array) -> Float[Array, " rows"]:
    own = y[:, None] == jnp.arange(values.shape[1], dtype=float)[None]
    return jnp.where(own.any(axis=1), jnp.sum(jnp.where(own, values, 0), axis=1), jnp.nan)


@Program
def _of_two(scores: Float[Array, " rows"], y: Array) -> Float[Array, " rows"]:
    """`of_own_class` for two classes, without the work for the other one."""
    return jnp.where((y == 0) | (y == 1), log_sigmoid(jnp.where(y == 0, -scores, scores)), jnp.nan)


def _arrays(linear: Linear) -> tuple[Array, Array]:
    coef = jnp.asarray(linear.coef, float)
    return coef, jnp.broadcast_to(jnp.asarray(linear.intercept, float), coef.shape[:-1])
