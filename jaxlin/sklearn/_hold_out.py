"""Every fold's predictions: by `jl.loo` where that is quicker and sure to agree, or by a refit."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import joblib
import numpy as np
from jaxtyping import Bool, Int
from sklearn.feature_selection import SelectKBest
from sklearn.preprocessing import StandardScaler
from sklearn.utils.parallel import Parallel, delayed

import jaxlin as jl
from jaxlin._data.spelling import verbatim
from jaxlin.sklearn import _cost
from jaxlin.sklearn._capture import captured_warnings
from jaxlin.sklearn._classifier import Classifier
from jaxlin.sklearn._problem import CrossValidation
from jaxlin.sklearn._refits import check_convergence, own_proba, refit
from jaxlin.sklearn._refusals import NotCovered, is_of_the_input
from jaxlin.sklearn._rehearsal import rehearse
from jaxlin.sklearn._rounding import (
    blurred_selections,
    flat_selections,
    tied_classes,
    tied_rows,
    tied_selections,
)
from jaxlin.sklearn._translation.plan import Plan, make_plan

AGREEMENT = 1e-6  # in probabilities
AGREEMENT_OF_MEANS = 1e-5  # as a share of their size, plus the spread of y
WIDE = 1000  # columns, from which a covariance matrix is too dear to form for a check


@dataclass(frozen=True)
class Resources:
    """The arguments of scikit-learn's calls that say how to work."""

    n_jobs: int | None = None
    verbose: int = 0
    pre_dispatch: int | str | None = "2*n_jobs"

    def map(self, function: Callable[[Any], Any], items: Any) -> list[Any]:
        parallel = Parallel(self.n_jobs, verbose=self.verbose, pre_dispatch=self.pre_dispatch)
        return parallel(delayed(_in_worker)(function, item) for item in items)


def _in_worker(function: Callable[[Any], Any], item: Any) -> Any:
    """An error is judged here, since its traceback does not come back from another process."""
    try:
        return function(item)
    except (AttributeError, LookupError, TypeError) as error:
        if is_of_the_input(error):
            raise NotCovered(str(error)) from error
        raise


@dataclass
class Predictions:
    """Of each entry, filled in as the folds are done.

    Attributes:
        values: Log probabilities, with a column for each class; or a regressor's means.
        codes: The predicted places in the classes.
        lasts: The last step of each estimator that gave any.
        own_proba: For the folds of a closed form, what gives scikit-learn's own probabilities.
        remarks: What to warn of.
    """

    values: np.ndarray
    codes: Int[np.ndarray, " entries"]
    own_proba: np.ndarray
    lasts: list[Any] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @classmethod
    def blank(cls, problem: CrossValidation) -> "Predictions":
        n_entries = len(problem.splits.rows)
        shape = (n_entries,) if problem.classes is None else (n_entries, len(problem.classes))
        return cls(np.zeros(shape), np.zeros(n_entries, int), np.full(len(problem.splits), None))


def hold_out(
    estimator: Any,
    problem: CrossValidation,
    wanted: Bool[np.ndarray, " folds"],
    found: Predictions,
    resources: Resources,
) -> None:
    """Fill in `found` for the `wanted` folds."""
    plan, splits = make_plan(estimator, problem), problem.splits
    if plan.translation.iterative and problem.checks_convergence:
        check_convergence(plan, problem, int(np.argmax(wanted)))
    left = wanted.copy()
    variants, counts = np.unique(plan.variants[wanted], return_counts=True)
    for variant, count in zip(variants, counts, strict=True):
        if splits.complementary and _cost.may_pay(plan, count):
            folds = np.flatnonzero(wanted & (plan.variants == variant))
            left[_together(estimator, plan, problem, folds, found, resources)] = False
    if folds_left := np.flatnonzero(left).tolist():
        refits = resources.map(partial(refit, plan, problem), folds_left)
        for fold, (values, codes) in zip(folds_left, refits, strict=True):
            found.values[splits.entries(fold)], found.codes[splits.entries(fold)] = values, codes
    found.lasts.append(plan.last)
    if not plan.translation.iterative and not isinstance(plan.last, Classifier):
        found.own_proba[wanted] = partial(own_proba, plan, problem)


def _together(
    estimator: Any,
    plan: Plan,
    problem: CrossValidation,
    folds: Int[np.ndarray, " some"],
    found: Predictions,
    resources: Resources,
) -> Int[np.ndarray, " done"]:
    """Hold out `folds`, which are of one variant, by `jl.loo`. Gives those that need no refit."""
    splits = problem.splits
    rounds, n_workers = splits.rounds(folds), joblib.effective_n_jobs(resources.n_jobs)
    if not _cost.pays(plan, len(folds), len(rounds), _count_checks(plan), n_workers):
        return folds[:0]
    if plan.features.learned:
        plan = make_plan(estimator, problem, reference=folds[0])
    status = np.zeros(len(splits.rows), int)
    for some in rounds:
        entries, groups = splits.as_groups(some)
        values, codes, flags = (
            each[splits.rows[entries]] for each in _loo(plan, problem, groups, resources)
        )
        found.values[entries], found.codes[entries], status[entries] = values, codes, flags

    trusted = np.isin(np.arange(len(splits)), folds) & (plan.variants == plan.variants[folds[0]])
    trusted &= ~_flagged(plan, problem, status, len(folds), found.remarks)
    trusted &= ~(_left_to_rounding(plan, problem, found) | plan.translation.unsure)
    _check_against_refits(plan, problem, found.values, trusted)
    return np.flatnonzero(trusted)


def _loo(
    plan: Plan, problem: CrossValidation, groups: Any, resources: Resources
) -> tuple[Any, Any, Any]:
    """Each row's held-out values, predicted class and status."""
    arguments = plan.arguments
    of_classes = problem.classes is not None and arguments.from_eta is None
    with verbatim(), captured_warnings():  # the flags are read from `status`
        held = jl.loo(
            arguments.model,
            arguments.X,
            arguments.y,
            weights=arguments.weights,
            groups=groups,
            n_classes=len(problem.classes) if of_classes else None,
            progress=bool(resources.verbose),
        )
        predictions, status = np.asarray(held.predictions), np.asarray(held.status)
        if of_classes:
            return np.asarray(held.log_proba), predictions, status
    eta = -predictions  # if they are those of a `RowByRow`
    values = arguments.from_eta(eta) if arguments.from_eta else predictions
    return values, (eta > 0).astype(int), status


def _flagged(
    plan: Plan, problem: CrossValidation, status: np.ndarray, n_folds: int, remarks: list[str]
) -> Bool[np.ndarray, " folds"]:
    flagged = problem.splits.folds_with(status != 0)
    if flagged.any():
        flags = jl.Status(int(np.bitwise_or.reduce(status)))
        fault = f"{flagged.sum()} of {n_folds} folds are flagged {flags.name}"
        no_optimum = plan.translation.iterative and flags != jl.Status.MISSING_CLASS
        if no_optimum or flagged.sum() > n_folds / 2:
            raise NotCovered(fault)
        remarks.append(f"{fault}, and were refitted one by one.")
    return flagged


def _left_to_rounding(
    plan: Plan, problem: CrossValidation, found: Predictions
) -> Bool[np.ndarray, " folds"]:
    """The folds whose result rests on scikit-learn's own rounding."""
    folds = np.zeros(len(problem.splits), bool)
    for step, _ in plan.steps:
        if isinstance(step, SelectKBest) and step.k != "all" and step.k < plan.features.X.shape[1]:
            ranked = replace(problem, X=plan.features.X)
            if (blurred := blurred_selections(ranked)).any():
                found.remarks.append(
                    f"In {blurred.sum()} folds a column hardly varies within the classes, and "
                    "f_classif may rank it wrongly. They were refitted with its ranking. "
                    "jl.SelectFeatures has the exact one."
                )
            folds |= blurred | tied_selections(ranked, step.k)
            folds[np.flatnonzero(flat_selections(ranked))[:1]] = True  # for f_classif's warning
    if not plan.translation.iterative:
        ties = tied_classes(found.values) | tied_rows(found.values, problem)
        folds |= problem.splits.folds_with(ties)
    return folds


def _count_checks(plan: Plan) -> int:
    """How many folds scikit-learn refits, to confirm a translation.

    A closed form has two. They show settings that it refuses, directions that its `tol` drops, and
    other versions' definitions. One shows whether steps and weights mean what they are taken to.
    """
    wide = plan.features.width > WIDE and getattr(plan.last, "solver", None) in ("lsqr", "eigen")
    if not (plan.translation.iterative or isinstance(plan.last, Classifier) or wide):
        return 2
    plain = all(type(step) in (StandardScaler, SelectKBest) for step, _ in plan.steps)
    return 0 if wide or (plain and plan.weights is None) else 1


def _check_against_refits(
    plan: Plan, problem: CrossValidation, values: np.ndarray, trusted: Bool[np.ndarray, " folds"]
) -> None:
    """`jl.loo` must agree with scikit-learn in the folds of the least and the most certain row."""
    splits, n_checks = problem.splits, _count_checks(plan)
    if not n_checks and not plan.translation.iterative and not isinstance(plan.last, Classifier):
        rehearse(plan.last, problem.classes, min(plan.features.width, len(problem.classes)))
    if not (n_checks and trusted.any()):
        return
    entries = np.flatnonzero(trusted[splits.fold_of_entry])
    each = values[entries].reshape(len(entries), -1)
    telling = entries[[each.max(axis=1).argmin(), each.min(axis=1).argmin()][:n_checks]]
    for fold in np.unique(splits.fold_of_entry[telling]).tolist():
        theirs, ours = refit(plan, problem, fold)[0], values[splits.entries(fold)]
        if problem.classes is None:
            gap, what = np.abs(theirs - ours).max(), "mean"
            allowed = AGREEMENT_OF_MEANS * (np.abs(ours).max() + problem.y.std())
        else:
            gap, what, allowed = (
                np.abs(np.exp(theirs) - np.exp(ours)).max(),
                "probability",
                AGREEMENT,
            )
        if not gap <= allowed:
            raise NotCovered(
                f"its own fit of fold {fold} differs by {gap:.2g} in a {what}, through its "
                "rounding or a `tol` that drops a direction"
            )
