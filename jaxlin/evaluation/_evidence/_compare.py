"""Several models on the same folds."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import optax

from jaxlin._data.entry import follows_rows
from jaxlin._data.record import static
from jaxlin._data.status import consequences, describe, explain_flags, warn_of
from jaxlin._data.text import as_html, brief, tabulate, with_notes
from jaxlin._engine.devices import Mesh
from jaxlin._engine.model import Model
from jaxlin.evaluation._common._arguments import (
    check_concrete,
    check_folds,
    read_arguments,
    read_solver_for,
)
from jaxlin.evaluation._common._culprits import name_culprits
from jaxlin.evaluation._common._families import incomparable
from jaxlin.evaluation._common._metrics import METRICS, standard_error
from jaxlin.evaluation._common._scores import (
    Estimates,
    Metrics,
    metrics_of,
)
from jaxlin.evaluation._common._validation import Validation

TITLE = "Comparison on the same folds"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Estimates):
    """Each metric and its standard error, in the order of `names`. `comparison[name]` gives one's.

    The standard errors treat held-out losses as independent, so are often too small, and give no
    95% interval or test. For each model's intervals, use `report`.

    In a notebook, it shows as a table.

    Attributes:
        status: For each model, all flags of its folds.
    """

    names: tuple[Hashable, ...] = static()
    status: Any
    _influences: dict[str, Any]
    _counts: dict[str, Any]

    def __getitem__(self, name: Hashable) -> Estimates:
        own = self._contrast(lambda values: values[self._place(name)])
        return replace(own, _n_classes=self._n_classes)

    def difference(self, first: Hashable, second: Hashable) -> Estimates:
        """`first`'s metrics minus `second`'s, with the standard errors of the paired folds."""
        return self._contrast(
            lambda values: values[self._place(first)] - values[self._place(second)]
        )

    def to_dict(self) -> dict[str, list[Any]]:
        """Columns for a data frame, with a row for each model.

        They are `model`, its name as text; each metric and its standard error, such as `error` and
        `error_standard_error`; the paired differences from the first model, such as
        `error_difference` and `error_difference_standard_error`; and `status`, in words.
        """
        columns = {"model": [str(name) for name in self.names], **self._columns()}
        paired = [self.difference(name, self.names[0]) for name in self.names]
        for metric in self._values:
            columns[f"{metric}_difference"] = [float(each._values[metric]) for each in paired]
            columns[f"{metric}_difference_standard_error"] = [
                float(each.standard_error._values[metric]) for each in paired
            ]
        return columns | {"status": [describe(status) for status in self.status]}

    def _place(self, name: Hashable) -> int:
        if name not in self.names:
            raise KeyError(f"There is no model {name!r}, only {list(self.names)}.")
        return self.names.index(name)

    def _contrast(self, of: Any) -> Estimates:
        with np.errstate(invalid="ignore"):  # of two infinite log losses
            values = {name: of(values) for name, values in self._values.items()}
            errors = {
                n: standard_error(of(self._influences[n]), self._counts[n])[()] for n in values
            }
        known: dict[str, Any] = {"_summed_brier": self._summed_brier, "_withheld": self._withheld}
        return Estimates(_values=values, standard_error=Metrics(_values=errors, **known), **known)

    def _migrated(self, number: int) -> dict[str, Any]:
        """Before format 3, the Brier score of two classes was twice today's."""
        if not (number < 3 and "brier" in self._values and self._shows_two_classes()):
            return super()._migrated(number)

        def halved(by_metric: dict[str, Any]) -> dict[str, Any]:
            return by_metric | {"brier": by_metric["brier"] / 2}

        return {
            "_values": halved(self._values),
            "_influences": halved(self._influences),
            "standard_error": Metrics(_values=halved(self.standard_error._values)),
            "_n_classes": 2,
        }

    def _shows_two_classes(self) -> bool:
        """Whether each row's summed Brier score is 2·(1 - p)², for the p that its log loss gives.

        More classes share 1 - p among them, and score less. Only folds of single rows with equal
        weights can show this, since a fold's influence is then its loss less the mean, over n.
        """
        brier, log_loss = (
            self._values[name][:, None] + self._influences[name] * self._counts[name]
            for name in ("brier", "log_loss")
        )
        slack = 1000 * np.finfo(self._values["brier"].dtype).eps
        known = ~np.isnan(brier + log_loss)
        gaps = np.abs(brier - 2 * np.expm1(-log_loss) ** 2)[known]
        # Scores that are all about 0 would agree for any number of classes.
        return bool(np.any(brier[known] > slack**0.5) and np.all(gaps < slack))

    def _table(self) -> dict[str, Any]:
        columns: dict[str, Any] = {"": self.names}
        shown = [name for name in ("error", "squared_error", "log_loss") if name in self._values]
        for metric in shown:
            paired = [self.difference(name, self.names[0])._shown(metric) for name in self.names]
            columns[metric] = [self._shown(metric, place) for place in range(len(self.names))]
            columns[f"{metric} - first's"] = ["", *paired[1:]]
        columns["status"] = [describe(status) for status in self.status]
        return columns

    def __repr__(self) -> str:
        return with_notes([TITLE, *tabulate(self._table())], self._notes())

    def _repr_html_(self) -> str:
        return as_html(TITLE, self._table(), notes=" ".join(self._notes()))


@follows_rows
def compare(
    models: Mapping[Any, Model],
    X: Any,
    y: Any = None,
    *,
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
) -> Comparison:
    """`loo` of each model, with paired differences. The other arguments are those of `loo`.

    Args:
        models: By name. The table shows differences from the first. A metric that a model lacks is
            NaN. Across families there is no `deviance`, and a `log_loss` only if each dispersion of
            a `Gaussian` or a `Gamma` has been set.

    Examples:
        >>> import jaxlin as jl
        >>> models = {"linear": jl.LDA(), "quadratic": jl.QDA()}
        >>> both = jl.compare(models, [0, 1, 2, 3, 7, 8, 9, 10], [0, 0, 0, 0, 1, 1, 1, 1])
        >>> float(both.difference("linear", "quadratic").error)
        0.0
    """
    if not isinstance(models, Mapping) or not models:
        raise TypeError(f'models must be a dict, such as {{"lda": jl.LDA()}}, not {brief(models)}.')
    runs, tables = [], []
    for name, model in models.items():  # all are checked before the first long run
        try:
            model, table = read_arguments(model, X, y, weights, groups, n_classes, n_groups, offset)
            solver = read_solver_for(model, optimizer, tol, max_steps)
        except (TypeError, ValueError) as error:
            error.add_note(f"That concerns the model {name!r}.")
            raise
        check_concrete("compare", model, table.data, solver)
        check_folds(table)
        tables.append(table)
        runs.append((model, Validation.of(model, table.data, solver, metrics_of(model), mesh)))
    if len({model._traits.is_classifier for model, _ in runs}) > 1:
        raise TypeError("Some models define log_proba and others do not. Compare like with like.")

    if len({model._traits.ties for model, _ in runs}) > 1:
        raise TypeError(
            "A partial likelihood compares only Cox models that have the same ties. Give them the "
            "same, or compare them with jl.report."
        )
    withheld = incomparable([model for model, _ in runs])
    result = _compare(tuple(models), runs, withheld, progress)
    doubts = [
        f"In folds of {name!r}, {line}"
        for name, (model, _), status in zip(models, runs, result.status, strict=True)
        for line in explain_flags(status, model._traits.advice)
    ]
    for (model, _), table, status in zip(runs, tables, result.status, strict=True):
        doubts += [line for line in name_culprits(model, table, status) if line not in doubts]
    warn_of(doubts + consequences(result.status, "That model's metrics are NaN."))
    return result


def _compare(
    titles: tuple[Hashable, ...],
    runs: list[tuple[Model, Validation]],
    withheld: dict[str, str],
    progress: bool | None,
) -> Comparison:
    found = [
        validation.influences(validation.outcome(model, progress)) for model, validation in runs
    ]
    names = [name for name in METRICS if any(name in validation.metrics for _, validation in runs)]
    names = [name for name in names if name not in withheld]

    def by_metric(arrays: list[Any]) -> dict[str, Any]:
        own = [
            dict(zip(t.metrics, np.asarray(a), strict=True))
            for (_, t), a in zip(runs, arrays, strict=True)
        ]
        blank = np.full(np.shape(arrays[0])[1:], np.nan)
        return {name: np.stack([each.get(name, blank) for each in own]) for name in names}

    return Comparison(
        _values=by_metric([score.values for score, _, _ in found]),
        standard_error=Metrics(_values=by_metric([score.errors for score, _, _ in found])),
        _n_classes=runs[0][1].data.n_classes,
        _withheld=tuple(withheld.items()),
        names=titles,
        status=np.array([score.status for score, _, _ in found]),
        _influences=by_metric([influences for _, influences, _ in found]),
        _counts={
            name: np.nanmax(counts) for name, counts in by_metric([c for *_, c in found]).items()
        },
    )
