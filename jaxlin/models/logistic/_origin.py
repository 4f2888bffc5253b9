"""The fit to all rows, as the point that the screen expands about."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.columns import find_moments
from jaxlin._data.data import Data, class_count, class_totals
from jaxlin._data.matrix import with_first_column
from jaxlin._data.record import Record
from jaxlin._run.program import Program
from jaxlin.models.logistic._derivatives import differentiable
from jaxlin.models.logistic._expansion import Expansion
from jaxlin.models.logistic._newton import Point
from jaxlin.models.logistic._problem import Problem
from jaxlin.models.logistic._settings import row_weights
from jaxlin.models.logistic._space import rescale

if TYPE_CHECKING:
    from jaxlin.models.logistic._model import Logistic
    from jaxlin.models.logistic._rule import LogisticRule


@dataclass(frozen=True)
class Origin(Record):
    """The fit to all rows and the expansion about it, with derivatives if any may be asked for.

    Attributes:
        by_class: With `balanced`, each class's part of the loss's gradient.
    """

    problem: Problem
    w: Float[Array, "size scores"]
    expansion: Expansion
    by_class: Float[Array, "size scores classes"] | None


@Program
def find_origin(rule: "LogisticRule") -> Origin:
    model, data, problem, full = rule.model, rule.task.data, rule.problem, rule.full
    # With enough rows, one Newton step is within about this of every fold's optimum.
    worst = (
        jnp.max(rule.influence**2 / jnp.where(full.reach > 0, full.reach, 1)) * full.farthest / 2
    )
    wanted = rule.task.differentiable or ~(worst < rule.task.solver.tol / 2)
    if rule.task.differentiable:
        problem, full = _with_derivatives(model, data, problem, full)
    by_class = None
    if model.balanced:
        residual = problem.weights[:, None] * problem.link.residual(full.logits)
        classes = jax.nn.one_hot(data.y, class_count(data))
        by_class = problem.pull_back(residual[:, :, None] * classes[:, None, :])
    return Origin(problem, full.w, Expansion.of(problem, full, rule.saturation, wanted), by_class)


def _with_derivatives(
    model: "Logistic", data: Data, problem: Problem, full: Point
) -> tuple[Problem, Point]:
    """The same problem and fit, as functions of the model and the data in fixed coordinates."""
    space, link, scaling, X = problem.space, problem.link, problem.space.scaling, data.X
    design = with_first_column(rescale(X, scaling.shift, scaling.scale), float(model.intercept))
    penalty = model.l2 * scaling.scale**2
    if model.standardize:
        scaling = replace(
            scaling, moments=(moments := find_moments(X, data.weights, scaling.columns))
        )
        penalty = model.l2 * moments.variance * (scaling.columns.unit * scaling.scale) ** 2
    penalty = space.penalty.at[1:].set(jnp.where(scaling.scale > 0, penalty, 1))
    optimum = differentiable(model, data, problem.to_linear(full.best))
    w = space.restrict(*link.from_linear(optimum))
    w = full.w + (w - jax.lax.stop_gradient(w))
    space = replace(space, design=design, transposed=design.T, penalty=penalty, scaling=scaling)
    problem = Problem(space, link, row_weights(model, data), class_totals(data))
    return problem, replace(full, w=w, logits=problem.logits(w))
