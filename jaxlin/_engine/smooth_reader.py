"""The summary and the Hessian of a model that only its own methods describe."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxlin._data.data import Data
from jaxlin._data.status import converged
from jaxlin._engine.covariance import by_student
from jaxlin._engine.fit_reader import FitReader
from jaxlin._engine.information import Information, NoInformation
from jaxlin._engine.jackknife import Doubt, taken_as_independent
from jaxlin._engine.smooth import SmoothEvidence, gather_evidence, whiten
from jaxlin._engine.summary import Summary
from jaxlin._engine.summary_request import Request
from jaxlin._engine.traits import customises
from jaxlin._run.program import Program
from jaxlin.linear import Linear
from jaxlin.optim._curvature import MAX_EXPLICIT

MOST_NUMBERS = 2**26  # in forming a Hessian for a model whose own `fit` forms none

_gather_apart = Program(gather_evidence)  # so that a trace that fails leaves nothing in the fit's


class SmoothReader(FitReader):
    """Params that are no `Linear` are its coefficients all the same, named by their paths."""

    def may_be_unpenalised(self) -> bool:
        return True

    def evidence(self, data: Data, *, jackknife: bool) -> Any:
        if not self._has_hessian(data):
            return None
        if not customises(self.model, "fit"):
            return gather_evidence(self.model, self.params, data)
        try:  # such a fit needs neither a log-likelihood nor its derivatives
            return _gather_apart(self.model, self.params, data)
        except (NotImplementedError, TypeError, ValueError):
            return None

    def summary(self, evidence: Any, request: Request) -> Summary:
        if not (leaves := jax.tree.leaves(self.params)):
            raise TypeError(f"This {self._name} has no summary, since it has no params.")
        values = np.concatenate([np.ravel(leaf) for leaf in leaves])
        classes = request.classes if len(request.classes) == 2 else ()
        request = replace(request, columns=name_by_path(self.params), classes=classes)
        request = replace(request, ratio=None, sources=None)
        if not converged(request.status):
            request = request.objecting("the fit is flagged")
        if evidence is None:
            request = request.objecting(
                "the params are too many for a Hessian, the log-likelihood has none, or an earlier "
                "jaxlin stored this fit"
            )
        elif not evidence.at_maximum:
            request = request.objecting("these params do not maximise the log posterior")
        inferred: dict[str, Any] = {}
        if evidence is not None and converged(request.status) and evidence.at_maximum:
            inferred, request = _infer(evidence, values, request)
        has_prior = customises(self.model, "log_prior") if evidence is None else evidence.has_prior
        # A summary's first place is the intercept's.
        joint = inferred.pop("joint", None)
        padded: Any = {name: np.concatenate([each[:1], each]) for name, each in inferred.items()}
        if joint is not None:
            coef, freedom = (np.pad(a, ((0, 0), (1, 0))) for a in (joint.coef, joint.freedom))
            padded["joint"] = replace(joint, coef=coef, freedom=freedom)
        withheld = tuple((np.append(False, marks), why) for marks, why in request.withheld)
        return replace(request, withheld=withheld).answer(
            Linear(coef=values.astype(float), intercept=0.0),
            None,
            "its log_prior" if has_prior else "none",
            **padded,
            intercept=False,
        )

    def coefficients(self) -> Linear:
        if isinstance(self.params, Linear):
            return self.params
        return Linear(coef=ravel_pytree(self.params)[0].astype(float), intercept=jnp.zeros(()))

    def coefficient_names(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        return columns if isinstance(self.params, Linear) else name_by_path(self.params)

    def information(self, data: Data) -> Information | NoInformation:
        if customises(self.model, "fit"):
            return NoInformation(f"{self._name} has a fit of its own")
        if not self._has_hessian(data):
            return NoInformation("there are too many params for a Hessian")
        linear = self.coefficients()
        classes, n_features = jnp.shape(linear.coef)[:-1], jnp.shape(linear.coef)[-1]
        if jnp.shape(linear.intercept) != classes:
            return NoInformation("its intercept and its coefficients differ in shape")

        def objective(point: Array) -> Array:
            """In the order of `Information.hessian`."""
            table = point.reshape(1 + n_features, *classes)
            if isinstance(self.params, Linear):
                params = replace(self.params, coef=table[1:].T, intercept=table[0])
            else:
                params = ravel_pytree(self.params)[1](table[1:])
            return self.model._optimizer_view.objective(data)(params)

        point = jnp.append(linear.intercept, linear.coef.T)
        root, errors = whiten(hessian := jax.hessian(objective)(point))
        errors = errors.reshape(1 + n_features, *classes)[1:].T
        return Information(
            hessian=hessian,
            shift=jnp.zeros(n_features),
            scale=jnp.ones(n_features),
            errors=errors,
            n_free=root.any(axis=0).sum(),
            singular=jnp.isnan(errors).any(),
        )

    def _has_hessian(self, data: Data) -> bool:
        size = sum(map(jnp.size, jax.tree.leaves(self.params)))
        cheap = not customises(self.model, "fit") or size * math.prod(data.X.shape) <= MOST_NUMBERS
        return 0 < size <= MAX_EXPLICIT and cheap


def name_by_path(params: Any) -> tuple[str, ...]:
    """A name for each number, such as `"layer.w[0, 1]"`, in the order of `ravel_pytree`."""
    return tuple(
        (jax.tree_util.keystr(path, simple=True, separator=".") or "params")
        + (str(list(index)) if index else "")
        for path, leaf in jax.tree.leaves_with_path(params)
        for index in np.ndindex(np.shape(leaf))
    )


def _infer(
    evidence: SmoothEvidence, values: np.ndarray, request: Request
) -> tuple[dict[str, Any], Request]:
    """What `Request.answer` takes of the inference, and the request that describes it."""
    errors, found = np.asarray(evidence.errors, float), evidence.jackknife
    request = request.withholding(np.isnan(errors), "the rows do not determine it")
    if evidence.has_prior:
        request = request.objecting("the prior pulls the params towards itself")
        if int(found.doubt) in (Doubt.GROUPS, Doubt.WEIGHTS):
            return {}, request
        return {"errors": errors}, request.with_errors("from the Hessian of the log posterior")
    if found.doubt:
        return found.inference(request, values, ~np.isnan(errors), limit="of so many params")
    request = taken_as_independent(request, found, "Wald's, from the observed information")
    return by_student(values, errors, np.inf, request.level, evidence.covariance), request
