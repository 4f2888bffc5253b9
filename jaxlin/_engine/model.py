"""The class that every model subclasses."""

from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data, is_valid
from jaxlin._data.entry import follows_rows
from jaxlin._data.inputs import Table
from jaxlin._data.methods import open_methods
from jaxlin._data.names import Names, leaves_in_order
from jaxlin._data.record import OWN_CLASSES
from jaxlin._data.settings import Settings
from jaxlin._data.status import converged
from jaxlin._engine.convex import plan_for_convex
from jaxlin._engine.estimate import Estimate, fit_by_optimizer, nan_unless
from jaxlin._engine.fit_reader import FitReader
from jaxlin._engine.folds import Folds
from jaxlin._engine.forecast import Forecast, means_for
from jaxlin._engine.hold_out import hold_out
from jaxlin._engine.posterior import Posterior
from jaxlin._engine.progress import Progress
from jaxlin._engine.refits import Refits
from jaxlin._engine.shared import Shared
from jaxlin._engine.smooth_reader import SmoothReader
from jaxlin._engine.stage import Plan
from jaxlin._engine.task import Outcome, Task
from jaxlin._engine.traits import Prediction, Traits, customises, defines_predict
from jaxlin._run.program import Program
from jaxlin.optim._solver import Solver, read_solver

METHODS = "init", "log_likelihood", "log_prior", "log_proba", "predict", "fit"


@dataclass(frozen=True)
class Model(Settings):
    """A log-likelihood and a prior. Subclass it as a frozen dataclass.

    Write `init` and `log_likelihood`, and optionally `log_prior`, `log_proba` and `fit`, as pure
    JAX functions. Fields are traced, so they can be vmapped and differentiated, unless marked
    with `static()`. A held-out row stays in `data` with weight 0, so any statistic that these
    methods take from `data` must use `data.weights`.

    A model of a numeric `y` may also define `predict(params, X)`, which gives its predictions.

    Attributes:
        convex: `True` promises that minus the log posterior is convex, so that the folds may start
            from the fit to all rows and share its Hessian. As a field, it is always static.
    """

    convex = False
    _always_static = ("convex",)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        open_methods(cls, Model, METHODS, elementwise=False)

    def init(self, data: Data) -> Any:
        """The parameters that optimizers start from: any pytree of floats."""
        raise NotImplementedError(f"{type(self).__name__} must define init(data).")

    def log_likelihood(self, params: Any, data: Data) -> Float[Array, " rows"]:
        """Each row's log-likelihood, not multiplied by its weight."""
        raise NotImplementedError(
            f"{type(self).__name__} must define log_likelihood(params, data)."
        )

    def log_prior(self, params: Any, data: Data) -> Float[Array, ""]:
        """The log prior, up to a constant. Flat by default."""
        return jnp.zeros(())

    def log_proba(self, params: Any, X: Any) -> Float[Array, "rows classes"]:
        """Each class's log probability. Defining this makes the model a classifier."""
        raise TypeError(
            f"{type(self).__name__} is not a classifier: it defines no log_proba. For the density "
            "of new rows, use the fit's log_score."
        )

    @follows_rows
    def fit(self, data: Data) -> Any:
        """The parameters that maximise the log posterior. Override it with a rule of your own.

        Where `jl.fit` would give a status other than `OK` or `MISSING_CLASS`, these are NaN.
        """
        if not isinstance(data, Data):
            raise TypeError("This method takes a jl.Data. To fit rows, call jl.fit(model, X, y).")
        return _optimum(self, data)

    # The verbs reach a model through the hooks below. A user's subclass may have private helpers
    # of its own, so a new hook needs a name that nobody is likely to have chosen.

    @property
    def _traits(self) -> Traits:
        if type(self).log_proba is not Model.log_proba:
            return Traits(prediction=Prediction.PROBABILITIES)
        predicts = defines_predict(self)
        return Traits(
            prediction=Prediction.FORECAST if predicts else Prediction.DENSITY,
            has_mean=predicts,
            takes_arrays=predicts,
            scored_by_user=customises(self, "log_likelihood"),
        )

    def _checked(self, table: Table) -> Self:
        """Refuse settings that are out of range or do not suit the data, as far as is concrete.

        Returns:
            The model, with the static settings that it leaves to the data filled in, and those
            that carry names in the order of the data's.
        """
        if not isinstance(self.convex, bool | np.bool_):
            raise TypeError(
                f"convex is {self.convex!r}. It must be True or False, and says whether the "
                "objective is convex. Give a setting of another meaning another name."
            )
        return leaves_in_order(self, table.columns)

    def _check_rows(self, X: Any, columns: Names) -> None:
        """Refuse concrete rows, old or new, that the model gives no meaning to."""

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        """What the two checks above would say of traced input. If not, it is `INVALID_INPUT`."""
        return is_valid(data, missing=self._traits.takes.missing)

    @property
    def _optimizer_view(self) -> Posterior:
        return Posterior(self)

    def _fit_reader(self, params: Any) -> FitReader:
        return SmoothReader(self, params)

    def _row_values(self, params: Any, data: Data) -> Any:
        """The `Prediction` for each row."""
        if self._traits.is_classifier:
            return self.log_proba(params, data.X)
        scores = self.log_likelihood(params, data)
        if not self._traits.has_mean:
            return scores
        return Forecast.of_users_model(scores, means_for(self, params, data))

    def _optimise(self, data: Data, solver: Solver) -> Estimate:
        """The fit under `data.weights`, differentiable in the model and the data."""
        return fit_by_optimizer(self, data, solver)

    def _plan(self, task: Task, folds: Folds) -> Plan:
        """The quickest stages that give what the plain refits give."""
        if self.convex and task.design is None and not customises(self, "fit"):
            return plan_for_convex(task)
        return Plan((Refits(task),))

    def _hold_out(self, task: Task, folds: Folds, progress: Progress) -> Outcome:
        """Run the plan. A wrapper hands the task on to the model within."""
        return hold_out(task, folds, progress)

    def _simplified(self, rows: Shared) -> tuple["Model", Shared]:
        """A model and rows with the same held-out predictions at lower cost, but other params.

        They serve any `y`, and any weights unless `rows` has its own.
        """
        return self, rows

    def _workspace(self, data: Data) -> int:
        """Roughly the size of the largest array in one fit."""
        # An autodiff Hessian holds one score per row and class for each parameter.
        return len(data.weights) * max(data.X.shape[1], 1) * (data.n_classes or 1) ** 2


OWN_CLASSES.add(Model)


@Program
def _optimum(model: Model, data: Data) -> Any:
    found = model._optimise(data, read_solver())
    return nan_unless(converged(found.status) & model._accepts(data), found.params)
