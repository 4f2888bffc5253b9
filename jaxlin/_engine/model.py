"""The class that every model subclasses."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlin._data.data import Data, class_count, is_valid
from jaxlin._data.features import Takes
from jaxlin._data.inputs import Table
from jaxlin._data.names import Names, leaves_in_order
from jaxlin._data.settings import Settings
from jaxlin._data.status import converged
from jaxlin._engine.estimate import Estimate, fit_by_optimizer, judge_closed_form, nan_unless
from jaxlin._engine.folds import Folds
from jaxlin._engine.hold_out import hold_out
from jaxlin._engine.refits import Refits
from jaxlin._engine.rule import Outcome, Rule, Task
from jaxlin._engine.shared import Shared
from jaxlin._engine.summary import Request, Summary
from jaxlin._quadratic import Quadratic
from jaxlin._run.program import Program
from jaxlin._run.tracing import pinned
from jaxlin.linear import Linear
from jaxlin.optim._solver import Solver, read_solver

BUILT_IN = "jaxlin._engine.", "jaxlin.models.", "jaxlin.evaluation."  # the extras are users


@dataclass(frozen=True)
class Model(Settings):
    """A log-likelihood and a prior. Subclass it as a frozen dataclass.

    Write `init` and `log_likelihood`, and optionally `log_prior`, `log_proba` and `fit`, as pure
    JAX functions. Fields are traced, so they can be vmapped and differentiated, unless marked
    with `static()`. A held-out row stays in `data` with weight 0, so any statistic that these
    methods take from `data` must use `data.weights`.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Called directly, a method must multiply as it does within a verb, on a GPU too.
        for name in ("init", "log_likelihood", "log_prior", "log_proba", "fit"):
            if inspect.isfunction(method := vars(cls).get(name)):
                setattr(cls, name, pinned(method))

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

    def fit(self, data: Data) -> Any:
        """The parameters that maximise the log posterior. Override it with a rule of your own.

        Where `jl.fit` would give a status other than `OK` or `MISSING_CLASS`, these are NaN.
        """
        if not isinstance(data, Data):
            raise TypeError("This method takes a jl.Data. To fit rows, call jl.fit(model, X, y).")
        return _optimum(self, data)

    # The verbs reach a model through the hooks below.

    def _customises(self, *methods: str) -> bool:
        """Whether a user's subclass defines any of these methods."""
        homes = [getattr(getattr(type(self), method), "__module__", "") for method in methods]
        return not all(home.startswith(BUILT_IN) for home in homes)

    @property
    def _takes(self) -> Takes:
        return Takes()

    @property
    def _is_classifier(self) -> bool:
        return type(self).log_proba is not Model.log_proba

    @property
    def _labels_only(self) -> bool:
        return self._ambiguous(np.zeros((1, 2))) is not None  # type: ignore[arg-type]

    @property
    def _is_closed_form(self) -> bool:
        """Whether the fit, without an optimizer, is known to be exact but for rounding."""
        return False

    @property
    def _likes_pairs(self) -> bool:
        """Whether a fold of any two rows costs about as little as a fold of one."""
        return False

    @property
    def _singular_advice(self) -> str | None:
        return None

    def _checked(self, table: Table) -> Self:
        """Refuse settings that are out of range or do not suit the data, as far as is concrete.

        Returns:
            The model, with the static settings that it leaves to the data filled in, and those
            that carry names in the order of the data's.
        """
        return leaves_in_order(self, table.columns)

    def _check_rows(self, X: Any, columns: Names) -> None:
        """Refuse concrete rows, old or new, that the model gives no meaning to."""

    def _check_optimizer(self) -> None:
        """Refuse if the model's estimate is not the maximum that an optimizer would find."""

    def _is_valid(self) -> Bool[Array, ""]:
        """What `_checked` would say of traced settings."""
        return jnp.array(True)

    def _accepts(self, data: Data) -> Bool[Array, ""]:
        """False where compiled code must answer `INVALID_INPUT`."""
        return is_valid(data, missing=self._takes.missing) & self._is_valid()

    def _log_posterior(self, data: Data) -> Callable[..., Float[Array, ""]]:
        """A function of the parameters. What depends on `data` alone is computed once, here.

        Unless the model is a wrapper, a minibatch may follow, whose log-likelihood then stands in
        for that of `data`.
        """
        return lambda params, batch=data: (
            self._weighted_sum(params, batch) + self._prior(params, data)
        )

    def _objective(self, data: Data) -> Callable[..., Float[Array, ""]]:
        """What a fit minimises."""
        log_posterior = self._log_posterior(data)
        return lambda params, *batch: -log_posterior(params, *batch)

    def _unwrapped(self, data: Data) -> tuple["Model", Data]:
        """The model and the data that an optimizer works on."""
        return self, data

    def _log_jacobian(self, params: Any) -> Float[Array, ""]:
        """The log determinant of the map from `params` to what `log_prior` is a density of."""
        return jnp.zeros(())

    def _prior(self, params: Any, data: Data) -> Float[Array, ""]:
        return self._shaped("log_prior", self.log_prior(params, data), ())

    def _scores(self, params: Any, X: Any) -> Float[Array, "rows classes"]:
        """What predictions maximise: log probabilities, unless the model has `_ambiguous`."""
        return self.log_proba(params, X)

    def _ambiguous(self, scores: Float[Array, "rows classes"]) -> Bool[Array, " rows"] | None:
        """For a model that predicts labels only, the rows that its parts do not settle."""
        return None

    def _training_scores(self, params: Any, data: Data) -> Float[Array, "rows classes"]:
        shape = (len(data.weights), class_count(data))
        return self._shaped("log_proba", self._scores(params, data.X), shape)

    def _log_score(self, params: Any, data: Data) -> Float[Array, " rows"]:
        """How a model that is no classifier scores held-out rows."""
        return self.log_likelihood(params, data)

    def _shaped(self, method: str, values: Array, shape: tuple[int, ...]) -> Array:
        if jnp.shape(values) != shape:
            meaning = ("a scalar", "one value per row", "one column per class of y")[len(shape)]
            raise ValueError(
                f"{type(self).__name__}.{method} must give {meaning}, of shape {shape}, but gave "
                f"shape {jnp.shape(values)}."
            )
        return values

    def _weighted_sum(self, params: Any, data: Data) -> Float[Array, ""]:
        terms = self.log_likelihood(params, data)
        terms = self._shaped("log_likelihood", terms, data.weights.shape)
        return data.weights @ jnp.where((data.weights == 0) & ~jnp.isfinite(terms), 0, terms)

    def _estimate(self, data: Data, solver: Solver) -> Estimate:
        """The fit under `data.weights`, differentiable in the model and the data."""
        if solver.optimizer is None and self._customises("fit"):
            return judge_closed_form(self.fit(data))
        return self._optimise(data, solver)

    def _optimise(self, data: Data, solver: Solver) -> Estimate:
        return fit_by_optimizer(self, data, solver)

    def _fast_rule(self, task: Task, n_folds: int) -> Rule:
        """The quickest way to what the plain refits give."""
        return Refits(task)

    def _hold_out(self, task: Task, folds: Folds, *, plain: bool, progress: bool | None) -> Outcome:
        """A wrapper hands the task on to the model within."""
        return hold_out(task, folds, plain=plain, progress=progress)

    def _simplified(self, rows: Shared) -> tuple["Model", Shared]:
        """A cheaper pair that holds out alike under any labels and weights, with other params."""
        return self, rows

    def _workspace(self, data: Data) -> int:
        """Roughly the size of the largest array in one fit."""
        # An autodiff Hessian holds one score per row and class for each parameter.
        return math.prod(data.X.shape) * (data.n_classes or 1) ** 2

    def _doubts(self, params: Any) -> list[str]:
        """What to warn of after a concrete fit, besides its status."""
        return []

    def _evidence(self, params: Any, data: Data) -> Any:
        """What a `Fit` must keep of the training rows for `_summary`."""
        return None

    def _summary(self, params: Any, evidence: Any, request: Request) -> Summary:
        raise TypeError(
            f"This {type(self).__name__} has no summary, which is for two-class Logistic and "
            "for Firth. See the fit's params, or its `linear`."
        )

    def _linear(self, params: Any) -> Linear:
        if not isinstance(params, Linear):
            raise TypeError(f"{type(self).__name__} has no linear form: its params are no Linear.")
        return params

    def _quadratic(self, params: Any) -> Quadratic:
        raise TypeError(
            f"This {type(self).__name__} has no quadratic form. QDA has one, and so has GaussianNB "
            "without tie_classes. For a linear boundary, use `linear`."
        )

    def _n_parameters(self, params: Any) -> int:
        return sum(np.size(leaf) for leaf in jax.tree.leaves(params))


@Program
def _optimum(model: Model, data: Data) -> Any:
    found = model._optimise(data, read_solver())
    return nan_unless(converged(found.status) & model._accepts(data), found.params)
