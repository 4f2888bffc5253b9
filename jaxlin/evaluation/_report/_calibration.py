r"""The calibration slope and intercept: logistic regressions of `y` on the held-out log odds.

Holding out an event lowers the intercept of its own fit. So on noise, a regression across rows of
different fits finds a steep negative slope. Two rows of one fit share its intercept $a$. If
$\operatorname{logit} p = a + b\,\eta$ and just one of them is an event, it is the one with $\eta_1$
with probability $\sigma(b\,(\eta_1 - \eta_0))$, in which $a$ has cancelled. The slope by pairs
maximises the product of these.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.special import expit, log_expit

from jaxlin._data.precision import negligible
from jaxlin.evaluation._report._intervals import Estimate, Jackknife, linear
from jaxlin.evaluation._report._runs import Pairs, Runs

MOST_STEPS = 200
INFINITE = "a held-out probability is 0 or 1"
FLAT = "the held-out probabilities do not vary"
SEPARATED = "the held-out probabilities separate the classes, so it is infinite"


@dataclass(frozen=True)
class _Regression:
    """One for each run. `design` and `offset` have their signs turned in the first class."""

    design: Float[np.ndarray, "runs rows terms"]
    offset: Float[np.ndarray, "runs rows"]
    weights: Float[np.ndarray, "runs rows"]

    @classmethod
    def of(cls, terms: list[np.ndarray], offset: np.ndarray, weights: np.ndarray) -> "_Regression":
        *terms, offset = (np.where(weights > 0, each, 0) for each in (*terms, offset))
        return cls(np.stack(terms, axis=-1), offset, weights / weights[0].sum())

    def newton_steps(self, coef: Float[np.ndarray, " terms"], runs: slice) -> np.ndarray:
        design, weights = self.design[runs], self.weights[runs]
        eta = design @ coef + self.offset[runs]
        gradient = (weights * expit(-eta))[:, None] @ design
        hessian = design.mT * (weights * expit(eta) * expit(-eta))[:, None] @ design
        return (gradient @ np.linalg.pinv(np.nan_to_num(hessian), hermitian=True))[:, 0]

    def fit(self, start: Float[np.ndarray, " terms"]) -> Float[np.ndarray, " terms"]:
        """That of the first run, which must have an optimum."""

        def log_likelihood(coef: np.ndarray) -> float:
            return self.weights[0] @ log_expit(self.design[0] @ coef + self.offset[0])

        coef, value = start, log_likelihood(start)
        for _ in range(MOST_STEPS):
            step = self.newton_steps(coef, slice(1))[0]
            if np.abs(self.design[0] @ step).max() < 1e-7:
                return coef + step
            while (new := log_likelihood(coef + step)) < value * (1 + 1e-13):
                step /= 2
            coef, value = coef + step, new
        return np.full_like(coef, np.nan)

    def last_term(self, coef: Float[np.ndarray, " terms"]) -> Float[np.ndarray, " runs"]:
        """After one Newton step from `coef`, which is finite even if a run's classes are apart."""
        return coef[-1] + self.newton_steps(coef, slice(None))[:, -1]


def intercept(runs: Runs) -> Estimate | str:
    """With the slope held at 1."""
    signs, log_odds = 2.0 * runs.y - 1, runs.values["log_odds"]
    regression = _Regression.of([signs], signs * log_odds, runs.weights)
    if not np.isfinite(regression.offset[0]).all():
        return INFINITE
    start = -np.median(log_odds[0, runs.weights[0] > 0], keepdims=True)
    return Estimate(regression.last_term(regression.fit(start)), linear)


def slope_of_one_fit(runs: Runs) -> Estimate | str:
    """The usual one, beside a free intercept."""
    signs, log_odds, kept = 2.0 * runs.y - 1, runs.values["log_odds"], runs.weights[0] > 0
    first, second = (log_odds[0, kept & (runs.y == code)] for code in range(2))
    gaps = np.array([second.min() - first.max(), second.max() - first.min()])
    if reason := _without_slope(gaps, np.abs(first).max()):
        return reason
    centred = log_odds - log_odds[0, kept].mean()
    regression = _Regression.of([signs, signs * centred], 0 * signs, runs.weights)
    return Estimate(regression.last_term(regression.fit(np.zeros(2))), linear)


def slope_by_pairs(runs: Runs, jackknife: Jackknife) -> Estimate | str:
    def regression(pairs: Pairs, weights: np.ndarray) -> _Regression:
        return _Regression.of([pairs.gaps], np.zeros(1), pairs.weights(weights))

    assert runs.some_pairs is not None
    if runs.all_pairs is None:
        whole = others = regression(runs.some_pairs, runs.weights)
    else:
        whole = regression(runs.all_pairs, runs.weights[:1])
        others = regression(runs.some_pairs, runs.weights[1:])
    if reason := _without_slope(whole.design[0], 0):
        return reason

    def in_all_runs(slope: np.ndarray) -> np.ndarray:
        return np.append(slope, others.last_term(slope)[1 - len(runs.weights) :])

    # A lucky data set understates the error at its own slope, but not that of the score at 0.
    at_zero, _ = jackknife.spread(in_all_runs(np.zeros(1)))
    return Estimate(in_all_runs(whole.fit(np.zeros(1))), linear, least_error=at_zero)


def _without_slope(gaps: np.ndarray, size: float) -> str | None:
    """`gaps` include the least and the most by which an event's log odds exceed another row's."""
    rounding = negligible() * (1 + size)
    if not np.isfinite(gaps).all():
        return INFINITE
    if np.abs(gaps).max() <= rounding:
        return FLAT
    return SEPARATED if gaps.min() >= -rounding or gaps.max() <= rounding else None
