"""Every family's estimates and joint log-likelihood, on their own."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.entry import follows_rows
from jaxlin._data.inputs import Response, read_table
from jaxlin._data.rows import or_one_row
from jaxlin._data.status import Status, flag, report
from jaxlin._run.program import Program
from jaxlin.models.naive_bayes._family import NaiveBayes


@follows_rows
def estimate(
    model: NaiveBayes, X: Any, y: Any, *, weights: Any = None, n_classes: int | None = None
) -> Any:
    """The closed-form parameters of a naive Bayes model: `jl.fit(model, X, y).params`.

    Examples:
        >>> from jaxlin import BernoulliNB
        >>> params = estimate(BernoulliNB(alpha=1), [1, 1, 0, 1], [0, 0, 1, 1])
        >>> [round(p, 6) for p in params.probability[:, 0].tolist()]
        [0.75, 0.5]
    """
    _check_family(model)
    table = read_table(
        X, y, weights=weights, n_classes=n_classes, response=Response.LABELS, takes=model._takes
    )
    model = model._checked(table)
    model._check_rows(table.data.X, table.columns)
    params, status = _fit(model, table.data)
    report(status, {Status.SINGULAR: model._singular_advice})
    return params


@follows_rows
@or_one_row(lambda model, params: params._n_features)
def log_joint(model: NaiveBayes, params: Any, X: Any) -> Float[Array, "rows classes"]:
    r"""Each row's log probability together with each class. Categories are given by their codes.

    $$\log p(x, k) = \log \pi_k + \textstyle\sum_j \log p(x_j \mid k)$$

    The multinomial's is that of the words in one order, without the multinomial coefficient.

    Examples:
        >>> from jaxlin import BernoulliNB
        >>> params = estimate(BernoulliNB(), [1, 1, 0, 1], [0, 0, 1, 1])
        >>> [round(p, 6) for p in jnp.exp(log_joint(BernoulliNB(), params, [1]))[0].tolist()]
        [0.375, 0.25]
    """
    _check_family(model)
    return _log_joint(*model._with_new_rows(params, X))


def _check_family(model: Any) -> None:
    if not isinstance(model, NaiveBayes):
        raise TypeError(f"model must be a naive Bayes model, such as GaussianNB(), not {model!r}.")


@Program
def _fit(model: NaiveBayes, data: Any) -> tuple[Any, Array]:
    params = model.fit(data)
    return params, flag(jnp.isnan(params.class_logits).any(), Status.SINGULAR)


@Program
def _log_joint(model: Any, params: Any, X: Any) -> Array:
    return model._log_joint(params, X)
