"""The fit to all rows, as the point that the gradient is expanded about."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlin._data.data import Data, class_count
from jaxlin._data.matrix import with_first_column
from jaxlin._data.record import Record
from jaxlin._engine.task import Task
from jaxlin._glm.derivatives import differentiable
from jaxlin._glm.folds.full_fit import FullFit
from jaxlin._glm.point import Point
from jaxlin._glm.problem import Problem, pose
from jaxlin._glm.scaling import rescale, scaled_by
from jaxlin._glm.specification import Specification
from jaxlin._glm.tall.expansion import Expansion
from jaxlin._run.program import Program


@dataclass(frozen=True)
class Origin(Record):
    """The fit to all rows and the expansion about it, with derivatives if any may be asked for.

    Attributes:
        problem: `None` without derivatives. It is then the full fit's, which a program would copy.
        by_class: With `balanced`, each class's part of the loss's gradient.
    """

    problem: Problem | None
    w: Float[Array, "size scores"]
    expansion: Expansion
    by_class: Float[Array, "size scores classes"] | None


@Program
def find_origin(task: Task, spec: Specification, fit: FullFit) -> Origin:
    data, problem, full = task.data, fit.problem, fit.point
    # With enough rows, one Newton step is within about this of every fold's optimum.
    squared_steps = fit.influence**2 / jnp.where(full.reach > 0, full.reach, 1)
    worst = problem.loss.curvature_rate * jnp.max(squared_steps) * full.farthest / 2
    wanted = task.differentiable or ~(worst < task.solver.tol / 2)
    if task.differentiable:
        problem, full = _with_derivatives(spec, data, problem, full)
    by_class = None
    if spec.balanced:
        residual = problem.weighted_residual(full.eta)
        classes = jax.nn.one_hot(data.y, class_count(data))
        by_class = problem.pull_back(residual[:, :, None] * classes[:, None, :])
    expansion = Expansion.of(problem, full, fit.saturation, wanted)
    return Origin(problem if task.differentiable else None, full.w, expansion, by_class)


def _with_derivatives(
    spec: Specification, data: Data, problem: Problem, full: Point
) -> tuple[Problem, Point]:
    """The problem and its fit as functions of the settings and the data, in fixed coordinates."""
    space, shift, scale = problem.space, problem.space.scaling.shift, problem.space.scaling.scale
    design = with_first_column(rescale(data.X, shift, scale), float(spec.intercept))
    scaling = scaled_by(spec, data.X, data.weights, space.scaling.columns, shift, scale)
    penalty = space.penalty.at[1:].set(scaling.penalty)
    optimum = differentiable(spec, data, problem.to_linear(full.best))
    w = space.restrict(*problem.loss.from_linear(optimum))
    w = full.w + (w - jax.lax.stop_gradient(w))
    space = replace(space, design=design, transposed=design.T, penalty=penalty, scaling=scaling)
    problem = pose(spec, data, space)
    return problem, replace(full, w=w, eta=problem.eta(w))
