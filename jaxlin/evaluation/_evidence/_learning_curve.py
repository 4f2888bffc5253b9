"""How the error falls with the number of training rows."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int, PRNGKeyArray

from jaxlin._data.data import Data
from jaxlin._data.entry import follows_rows
from jaxlin._data.inputs import check_two_classes
from jaxlin._data.record import Record, static
from jaxlin._data.status import (
    Status,
    consequences,
    converged,
    describe,
    explain_flags,
    flag,
    warn_of,
)
from jaxlin._data.text import tabulate, with_notes
from jaxlin._engine.devices import Mesh, count_devices, fetch, read_mesh, replicated, spread
from jaxlin._engine.estimate import Estimate, estimate, missing_class
from jaxlin._engine.model import Model
from jaxlin._engine.progress import progress_bar
from jaxlin._engine.refits import most_in_block, predictions
from jaxlin._engine.vanishing import scores_vanish
from jaxlin._run.blockwise import map_each
from jaxlin._run.program import to_device
from jaxlin.evaluation._common import _metrics
from jaxlin.evaluation._common._arguments import (
    check_concrete,
    check_key,
    generator,
    read_arguments,
    read_runs,
    read_solver_for,
)
from jaxlin.evaluation._common._chance import chance_note
from jaxlin.evaluation._common._culprits import name_culprits
from jaxlin.evaluation._common._scores import NO_INTERVALS, Metrics, metrics_of
from jaxlin.evaluation._evidence._draws import Sampler
from jaxlin.optim._solver import Solver

LEAST_PADDED = 32  # rows. Sizes are padded to a power of two, so that they share programs


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearningCurve(Metrics):
    """Each metric on the rows not drawn, of shape `(sizes, repeats)`.

    All draws come from the same rows, so their spread gives no interval for new data. For that,
    use `report`.

    Attributes:
        sizes: The numbers of rows drawn.
        status: For each draw.
    """

    sizes: Any
    status: Any

    def __repr__(self) -> str:
        metric = next(name for name in ("error", "deviance", "log_loss") if name in self._values)
        values = self._metric(metric)
        with np.errstate(invalid="ignore"):
            columns = {"size": self.sizes, f"mean {metric}": values.mean(1), "sd": values.std(1)}
        columns["failed"] = np.sum(~converged(self.status), axis=1)
        lines = [
            f"LearningCurve, {values.shape[1]} draws of each size",
            *tabulate(columns),
            f"  status {describe(self.status, 'draws')}",
        ]
        means = {name: each.mean(axis=1) for name, each in self._values.items()}
        chance = chance_note(self._n_classes, means.get("error"), means.get("log_loss"))
        spread = "The sd is over draws from these rows, not over new data."
        return with_notes(lines, [*chance, spread, NO_INTERVALS])


@follows_rows
def learning_curve(
    key: PRNGKeyArray,
    model: Model,
    X: Any,
    y: Any = None,
    *,
    sizes: Any,
    repeats: int,
    weights: Any = None,
    groups: Any = None,
    offset: Any = None,
    n_classes: int | None = None,
    n_groups: int | None = None,
    optimizer: optax.GradientTransformation | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    progress: bool | None = None,
    mesh: Mesh = None,
) -> LearningCurve:
    """Fit to random subsets of the rows, and score each fit on the other rows.

    The arguments not listed here are those of `loo`, but `groups` is refused.

    Args:
        key: A JAX key. It gives every model the same draws, whatever other sizes are asked for.
        sizes: How many rows to draw, without replacement. Each draw holds every class.
        repeats: How many draws of each size.

    Examples:
        >>> import jaxlin as jl
        >>> X, y = np.arange(20.0), np.arange(20) // 10
        >>> curve = jl.learning_curve(jax.random.key(0), jl.LDA(), X, y, sizes=[5, 15], repeats=3)
        >>> curve.error.shape
        (2, 3)
    """
    if groups is not None:
        raise ValueError(
            "learning_curve refuses groups: it draws single rows, so a group would be on both "
            "sides. Pass one row for each group."
        )
    check_key(key)
    repeats = read_runs("repeats", repeats)
    model, table = read_arguments(model, X, y, weights, None, n_classes, n_groups, offset)
    solver = read_solver_for(model, optimizer, tol, max_steps)
    check_concrete("learning_curve", key, model, table.data, solver, sizes)
    check_two_classes(table)
    if model._traits.ties is not None:
        raise TypeError(
            "learning_curve refuses Cox: a partial likelihood grows with its risk sets, so it does "
            "not compare samples of different sizes. Call jl.report on some of the rows."
        )
    sizes = Sampler(table.data).read_sizes(sizes)
    mesh = read_mesh(mesh, key, model, table.data, solver, sizes, repeats)
    study = _Study(model, table.data, solver, metrics_of(model))
    curve = _draw_and_score(key, sizes, repeats, mesh, progress, study)
    failures = curve.status & ~int(Status.MISSING_CLASS)
    warn_of(
        explain_flags(curve.status, model._traits.advice, "draws")
        + name_culprits(model, table, curve.status)
        + consequences(failures, "Those draws' metrics are NaN.")
    )
    return curve


@dataclass(frozen=True)
class _Study(Record):
    model: Model
    data: Data
    solver: Solver
    metrics: tuple[str, ...] = static()


def _draw_and_score(
    key: PRNGKeyArray,
    sizes: list[int],
    repeats: int,
    mesh: Mesh,
    progress: bool | None,
    study: _Study,
) -> LearningCurve:
    model, sampler, metrics = study.model, Sampler(study.data), study.metrics
    shared, devices = replicated(mesh, to_device(study)), count_devices(mesh)
    values = np.zeros((len(metrics), len(sizes), repeats), study.data.weights.dtype)
    status = np.zeros((len(sizes), repeats), np.int32)
    with progress_bar(status.size, "draw", progress) as bar:
        for place, size in enumerate(sizes):
            rng = generator(key, size)
            padded = min(max(sizes), max(LEAST_PADDED, 1 << (size - 1).bit_length()))
            one = jax.tree.map(lambda each: each[0], sampler.take(np.zeros((1, padded), int), size))
            chunks = -(-repeats // (devices * most_in_block(model, one)))
            batch = devices * -(-repeats // (devices * chunks))
            for start in range(0, repeats, batch):
                drawn = [sampler.draw(rng, size) for _ in range(min(batch, repeats - start))]
                index = np.pad(drawn, ((0, batch - len(drawn)), (0, padded - size)), "edge")
                arguments = _score_each, mesh, shared, (sampler.take(index, size), index)
                spread.expect(chunks - start // batch, *arguments)
                scores, flags = fetch(spread(*arguments))
                values[:, place, start : start + batch] = scores[: len(drawn)].T
                status[place, start : start + batch] = flags[: len(drawn)]
                bar.update(len(drawn))
    by_metric = dict(zip(metrics, values, strict=True))
    return LearningCurve(
        _values=by_metric, _n_classes=study.data.n_classes, sizes=np.array(sizes), status=status
    )


def _score_each(study: _Study, draws: tuple[Data, Int[Array, "draws size"]]) -> tuple[Array, Array]:
    """The draws are fitted together, and scored a few at a time, since each predicts all rows."""
    model, data, metrics, (training, index) = study.model, study.data, study.metrics, draws
    found = jax.vmap(lambda rows: estimate(model, rows, study.solver))(training)

    def score(draw: tuple[Estimate, Array]) -> tuple[Array, Array]:
        estimate, drawn = draw
        weights, bound = data.weights.at[drawn].set(0), jnp.zeros(len(data.weights))
        training = replace(data, weights=data.weights - weights)
        values = predictions(model, estimate.params, training)
        scores = jnp.stack([_metrics.pooled(m, values, bound, data.y, weights) for m in metrics])
        unknown = Status.SINGULAR if model._traits.closed_form else Status.DIVERGED
        status = estimate.status | missing_class(data)
        status |= flag(jnp.isnan(scores).any() & converged(status), unknown)
        status |= flag(scores_vanish(model, estimate.params, training, data), Status.INVALID_INPUT)
        return jnp.where(converged(status), scores, jnp.nan), status

    return map_each(score, (found, index))
