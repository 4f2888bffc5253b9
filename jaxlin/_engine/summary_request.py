"""What `Fit.summary` asks of a model, and how its answer becomes a `Summary`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from jaxlin._engine.covariance import Joint
from jaxlin._engine.summary import INTERCEPT, Summary
from jaxlin.linear import Linear

CONDITIONAL = "Within an interaction, a coefficient is the effect where the other features are 0."


@dataclass(frozen=True)
class Request:
    """What a summary needs from the `Fit`, and from any wrappers on the way to the model.

    Attributes:
        objection: Why no inference holds, if it does not.
        family: A `GLM`'s, by name.
        ratio: What `exp(coef)` is a ratio of, if anything: `"odds"`, `"rate"` or `"hazard"`.
        subject: The header's first sentence, if the classes do not give it.
        cutpoints: The names of those that follow the columns' coefficients.
        selects: Whether an `l1` has set coefficients to 0.
        method: Which standard errors are used, and why.
        splines: The columns that are features of a spline.
        withheld: Marks on single coefficients that have no inference, each with the reason.
        unpenalised: Marks such columns, if the model may have others.
        sources: For each feature, the names of the columns of `X` that it is made from, if known.
    """

    classes: tuple[Any, ...]
    columns: tuple[Any, ...]
    level: float
    status: Any
    notes: tuple[str, ...] = ()
    objection: str | None = None
    family: str | None = None
    ratio: str | None = "odds"
    subject: str | None = None
    cutpoints: tuple[str, ...] = ()
    selects: bool = False
    method: str | None = None
    dispersion: float | None = None
    splines: tuple[Any, ...] = ()
    withheld: tuple[tuple[Any, str], ...] = ()
    unpenalised: Any = None
    sources: tuple[tuple[Any, ...], ...] | None = None

    def through(self, passed_on: Callable[[tuple[Any, ...]], tuple[Any, ...]]) -> "Request":
        """For the model within a wrapper, which gets other columns."""
        return replace(self, columns=passed_on(self.columns))

    def noting(self, note: str) -> "Request":
        return replace(self, notes=(*self.notes, note))

    def objecting(self, reason: str) -> "Request":
        return replace(self, objection=self.objection or reason)

    def with_errors(self, method: str) -> "Request":
        return replace(self, method=method)

    def withholding(self, marks: Any, reason: str) -> "Request":
        return replace(self, withheld=(*self.withheld, (marks, reason)))

    def _crossed_with(self, features: tuple[Any, ...]) -> tuple[Any, ...]:
        """The features whose columns also enter one of these, together with further columns."""
        if self.sources is None or not any(len(each) > 1 for each in self.sources):
            return ()
        sources = dict(zip(self.columns, map(frozenset, self.sources), strict=True))
        # By column, or a polynomial's thousands of features would all be compared in pairs.
        wholes: dict[Any, list[frozenset[Any]]] = {}
        for whole in {sources[name] for name in features}:
            for column in whole:
                wholes.setdefault(column, []).append(whole)
        return tuple(
            name
            for name, own in sources.items()
            if any(own < each for each in wholes.get(next(iter(own)), ()))
        )

    def answer(
        self,
        linear: Linear,
        sd: Any,
        penalty: str,
        *,
        errors: Any = None,
        intervals: Any = None,
        p_values: Any = None,
        freedom: Any = None,
        joint: Joint | None = None,
        intercept: bool = True,
        reference: int | None = None,
    ) -> Summary:
        """`errors`, `intervals`, `p_values` and `freedom` start with the intercept's.

        With three classes or more, they and `linear` have a first axis of classes, and are all
        against the class whose place is `reference`.
        """
        names = self.columns + self.cutpoints
        if taken := set(self.columns) & {*[INTERCEPT] * intercept, *self.cutpoints}:
            raise ValueError(
                f"X has a column named {taken.pop()!r}, which is the summary's name for the "
                "intercept. Rename the column and fit again, or read the fit's `linear`."
            )
        notes = self.notes
        if self.objection is not None:
            withheld = "Standard errors, intervals" if errors is None else "Intervals"
            notes += (f"{withheld} and p-values are withheld: {self.objection}.",)
        elif self.splines and joint is not None:
            notes += ("For a spline's effect, see `terms` and the fit's `contrast`.",)
        notes += (CONDITIONAL,) * bool(self._crossed_with(self.columns))

        coef = with_intercept(linear)
        if sd is not None:
            sd = np.broadcast_to(np.append(np.nan, np.asarray(sd, float)), coef.shape)
        free = self.unpenalised
        if free is not None:
            free = np.broadcast_to(
                np.pad(free, (1, len(self.cutpoints)), constant_values=True), coef.shape
            )
        names = (INTERCEPT,) * intercept + names
        if reference is not None:
            compared = self.classes[:reference] + self.classes[reference + 1 :]
            names = tuple(product(compared, names))

        def rows(values: Any) -> Any:
            """One for each of `names`."""
            if values is None:
                return None
            values = np.asarray(values, float)
            if reference is None:
                return values[1 - intercept :]
            return np.concatenate(np.delete(values, reference, axis=0)[:, 1 - intercept :])

        for marks, reason in self.withheld:
            if lacking := [names[row] for row in np.flatnonzero(rows(marks))]:
                notes += (f"Inference is withheld for {_listed(lacking)}: {reason}.",)
        return Summary(
            classes=self.classes,
            penalty=penalty,
            level=self.level,
            notes=notes,
            status=self.status,
            _names=names,
            _coef=rows(coef),
            _sd=rows(sd),
            _errors=rows(errors),
            _intervals=rows(intervals),
            _p_values=rows(p_values),
            _family=self.family,
            _ratio=self.ratio,
            _selects=self.selects,
            _method=None if errors is None else self.method,
            _dispersion=self.dispersion,
            _splines=tuple(dict.fromkeys(self.splines + self._crossed_with(self.splines))),
            _freedom=rows(freedom),
            _unpenalised=rows(free),
            _joint=joint if joint is None or reference is None else joint.without_score(reference),
            _objection=self.objection,
            _sources=self.sources,
            _subject=self.subject,
            _cutpoints=self.cutpoints,
        )


def with_intercept(linear: Linear) -> np.ndarray:
    """The intercept and then the coefficients, along the last axis."""
    return np.concatenate([np.asarray(linear.intercept)[..., None], linear.coef], axis=-1)


def _listed(names: list[Any]) -> str:
    more = f" and {len(names) - 5} more" * (len(names) > 5)
    return ", ".join(map(str, names[:5])) + more
