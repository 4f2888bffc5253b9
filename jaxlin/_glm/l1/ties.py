r"""The proof for a lasso whose columns depend on each other, or nearly so.

Two columns are *equal* if they have the same penalties, and if, in the training rows, they are the
same up to sign once they are centred and scaled as the penalty takes them. Any split of their
coefficient is then optimal. The equal split is the limit as `l2` goes to 0, and the only one that
does not depend on the order of the columns.

Any other column that depends on those in use, and whose gradient is as large as its `l1`, is a
*tie*. Moving weight to it changes no training row, but may change another.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxlin._data.precision import epsilon, negligible
from jaxlin._glm.cholesky import cholesky, identity, least_jitter
from jaxlin._glm.coupled.loss import CoupledLoss
from jaxlin._glm.l1.active_set import least_subgradient
from jaxlin._glm.l1.working_set import WorkingSet
from jaxlin._glm.point import Point, inspect_point
from jaxlin._glm.problem import Inverse, NewtonStep

FLAT = 4  # times the jitter: a direction with no more curvature than this may have none


@dataclass(frozen=True)
class Basis(Inverse):
    """The inverse Hessian on as many of the `near` coordinates as are independent.

    Attributes:
        ties: The others, which are held still.
    """

    near: Bool[Array, " size"]
    ties: Bool[Array, " size"]

    @classmethod
    def of(cls, hessian: Float[Array, "size size"], near: Bool[Array, " size"]) -> "Basis":
        """A coordinate that depends on earlier ones is left out."""
        eye = identity(len(near))

        def attempt(state: Any) -> Any:
            basic, jitter, *_ = state
            factor = cholesky(jnp.where(basic[:, None] & basic[None], hessian, eye), jitter)
            # Row k moves coordinate k, and keeps the gradient in the earlier ones as it is. Its
            # length is 1 over the root of the curvature along it.
            root = factor.unit_inverse()
            flat, failed = FLAT * jitter * jnp.sum(root**2, axis=1) >= 1, jnp.isnan(root[-1, -1])
            again = jnp.any(basic & flat) | failed & (jitter < 1)
            return basic & ~flat, jnp.where(failed, 16 * jitter, jitter), root, factor.scale, again

        wanted, jitter = near & (jnp.diag(hessian) > 0), jnp.array(least_jitter(len(near)), float)
        first = wanted, jitter, eye, eye[0], jnp.array(True)
        basic, jitter, root, scale, _ = jax.lax.while_loop(lambda at: at[-1], attempt, first)
        unit = jax.lax.optimization_barrier(root.T) @ root
        unit = jnp.where(basic[:, None] & basic[None], unit, 0)
        condition = jnp.linalg.norm(unit)
        matrix = scale[:, None] * unit * scale[None]
        return cls(matrix, condition, condition * jitter, near, near & ~basic)


@dataclass(frozen=True, kw_only=True)
class _AtRest(WorkingSet):
    """Takes no step, and gives the norm of the least subgradient as its decrement.

    Attributes:
        band: A gradient that is this near to its `l1` is borderline, and enters the bound.
    """

    band: Float[Array, " size"]

    def step_from(self, w: Array, eta: Array, gradient: Array, jitter: ArrayLike) -> NewtonStep:
        (w, g), l1 = (w[:, 0], gradient[:, 0]), self.l1
        left, slack = least_subgradient(jnp.sign(w), g, l1), self.band + epsilon() ** 0.5 * l1
        basis = Basis.of(self.hessian(eta), self.moving & ((w != 0) | (jnp.abs(g) >= l1 - slack)))
        # Along such a tie the penalty does not stay level, or there is none.
        flat = jnp.any(basis.ties & ((l1 == 0) | (jnp.abs(left) > slack)))
        basis = replace(basis, jitter_share=jnp.where(flat, 1, basis.jitter_share))
        step = basis.matrix @ left
        rounding = epsilon() * jnp.linalg.norm(jnp.sqrt(jnp.abs(jnp.diag(basis.matrix))) * l1)
        decrement = jnp.sqrt(jnp.abs(left @ step))
        return NewtonStep(basis, step[:, None], decrement, jnp.zeros(()), rounding)

    def reach(self, basis: Basis) -> Float[Array, " rows"]:  # type: ignore[override]
        return self.reach_of(self.values.T, lambda rows: jnp.sum(rows * (rows @ basis.matrix), 1))


class Examined(NamedTuple):
    """A `point` whose `distance` is from its own `w`. The other fields are as in `Solution`."""

    point: Point
    covered: Bool[Array, " size"]
    leeway: Float[Array, ""]
    tied: Float[Array, " rows"]


def examine(problem: WorkingSet, w: Float[Array, "size 1"], band: Array) -> Examined:
    """Share `w` among equal columns, and prove what can be of it."""
    split, loss, each = sharing(problem), problem.loss, np.arange(problem.loss.n_scores)
    # A held-out row sees the mean of its equal columns, which makes them equal in all rows.
    values = split.T @ problem.values
    space = replace(problem.space, design=values.T, transposed=values)
    at_rest = _AtRest(**vars(replace(problem, space=space)), band=band)
    point = inspect_point(at_rest, split @ w, 0.0, longest=jnp.inf)
    point, basis = replace(point, distance=point.distance + point.decrement), point.inverse
    assert isinstance(basis, Basis)
    none = jnp.zeros(len(point.eta))
    tied = jax.lax.cond(basis.ties.any(), lambda: _tie_errors(at_rest, point, basis), lambda: none)
    curvature = problem.weights[:, None] * loss.curvature(point.eta)(each, each)
    drift = loss.curvature_rate * point.farthest * point.distance + loss.assumed_drift
    leeway = 2 * jnp.exp(drift) * jnp.sqrt(jnp.max(curvature)) * point.distance
    return Examined(point, basis.near, leeway, tied)


def _tie_errors(problem: WorkingSet, point: Point, basis: Basis) -> Float[Array, " rows"]:
    """All optima have the same penalty, which limits the weight that can move to a tie."""
    hessian, edges = problem.hessian(point.eta), jnp.diag(basis.ties.astype(float))
    for _ in range(2):  # the second time takes out what the jitter has left
        edges -= basis.matrix @ (hessian @ edges)
    changes = jnp.einsum("ji,jk,je->ike", problem.values, problem.in_score, edges)
    moved, l1 = problem.loss.spread(problem.loss.centred(changes)), problem.l1
    most_weight = jnp.where(l1 > 0, l1 @ jnp.abs(point.w[:, 0]) / l1, 0)
    return jnp.max(moved * most_weight[None], axis=1)


def sharing(problem: WorkingSet) -> Float[Array, "size size"]:
    """The matrix that takes coordinates to their equal split. No training row's `eta` changes."""
    assert problem.given_l1 is not None
    design, training = problem.values.T, (problem.weights > 0).astype(float)
    if isinstance(problem.loss, CoupledLoss):  # whose extra rows are no data
        training = problem.padded(problem.loss.weights > 0).astype(float)
    in_score = problem.scores[:, None] == problem.scores[None]
    constant = jnp.max(jnp.where(problem.columns == 0, design[0], 0))  # 0 without an intercept
    means = constant * (training @ design) / jnp.sum(training)
    centred = jnp.where(training[:, None] > 0, design - means[None], 0)
    lengths = jnp.linalg.norm(centred, axis=0)
    varies = (problem.l1 > 0) & (lengths > negligible() * jnp.abs(means) * jnp.sum(training) ** 0.5)
    lengths = jnp.where(varies, lengths, 1)
    unit = centred / lengths[None]

    def is_same(each: Float[Array, " size"]) -> Bool[Array, "size size"]:
        return jnp.abs(each[:, None] - each[None]) <= epsilon() ** 0.5 * each[None]

    # Inner products propose each column's first equal. They keep too few digits to confirm it.
    cosines = unit.T @ unit
    alike = (jnp.abs(cosines) > 1 - epsilon() ** 0.5) & in_score & varies[:, None] & varies[None]
    alike &= is_same(problem.l1 / lengths) & is_same(problem.space.penalty / lengths**2)
    alike &= problem.given_l1[:, None] == problem.given_l1[None]
    each, eye = np.arange(len(lengths)), identity(len(lengths))
    first = jnp.argmax(alike | (eye > 0), axis=1)
    signs = jnp.where(cosines[each, first] < 0, -1, 1)
    confirmed = jnp.max(jnp.abs(unit - signs[None] * unit[:, first]), axis=0) <= negligible()
    first, signs = jnp.where(confirmed, first, each), jnp.where(confirmed, signs, 1)

    # Column j is `factors[j]` times its unit column, so it adds `factors[j] * w[j]` of that.
    same, factors = first[:, None] == first[None], signs * lengths
    split = jnp.where(same, factors[None] / (factors * jnp.sum(same, axis=1))[:, None], 0)
    intercepts = (problem.columns == 0)[:, None] & in_score
    return split + jnp.where(intercepts, (means @ (eye - split))[None], 0)
