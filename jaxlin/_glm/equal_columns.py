r"""Equal columns under an `l1` penalty, which share their coefficient equally.

Two columns are *equal* if they have the same `l1`, and if, in the training rows, they are the same
up to sign once they are centred and scaled as the penalty takes them. Any split of their
coefficient is then optimal. The equal split is the limit as `l2` goes to 0, and the only one that
does not depend on the order of the columns.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlin._data.matrix import dense
from jaxlin._data.precision import epsilon, negligible
from jaxlin._glm.cholesky import identity
from jaxlin._glm.problem import Problem


def sharing(problem: Problem) -> Float[Array, "size size"]:
    """The matrix that takes coordinates to their equal split. No training row's `eta` changes."""
    assert problem.l1 is not None and problem.given_l1 is not None
    design, training = dense(problem.space.design), (problem.weights > 0).astype(float)
    means = design[0, 0] * (training @ design) / jnp.sum(training)  # 0 without an intercept
    centred = jnp.where(training[:, None] > 0, design - means[None], 0)
    lengths = jnp.linalg.norm(centred, axis=0)
    varies = (problem.l1 > 0) & (lengths > negligible() * jnp.abs(means) * jnp.sum(training) ** 0.5)
    lengths = jnp.where(varies, lengths, 1)
    unit = centred / lengths[None]

    # Inner products propose each column's first equal. They keep too few digits to confirm it.
    cosines, cost, near = unit.T @ unit, problem.l1 / lengths, epsilon() ** 0.5
    alike = (jnp.abs(cosines) > 1 - near) & (
        jnp.abs(cost[:, None] - cost[None]) <= near * cost[None]
    )
    alike &= (problem.given_l1[:, None] == problem.given_l1[None]) & varies[:, None] & varies[None]
    each, eye = np.arange(len(cost)), identity(len(cost))
    first = jnp.argmax(alike | (eye > 0), axis=1)
    signs = jnp.where(cosines[each, first] < 0, -1, 1)
    confirmed = jnp.max(jnp.abs(unit - signs[None] * unit[:, first]), axis=0) <= negligible()
    first, signs = jnp.where(confirmed, first, each), jnp.where(confirmed, signs, 1)

    # Column j is `factors[j]` times its unit column, so it adds `factors[j] * w[j]` of that.
    same, factors = first[:, None] == first[None], signs * lengths
    split = jnp.where(same, factors[None] / (factors * jnp.sum(same, axis=1))[:, None], 0)
    return split.at[0].add(means @ (eye - split))
