r"""The calibration slope and intercept: logistic regressions of `y` on the held-out log odds.

Holding out an event lowers the intercept of its own fit. So on noise, a regression across rows of
different fits finds a steep negative slope. Two rows of one fit share its intercept $a$. If
$\operatorname{logit} p = a + b\,\eta$ and just one of them is an event, it is the one with $\eta_1$
with probability $\sigma(b\,(\eta_1 - \eta_0))$, in which $a$ has cancelled. The slope by pairs
maximises the product of these.
"""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy.special import expit, log_expit

from jaxlin.evaluation._report._intervals import Jackknifed, linear
from jaxlin.evaluation._report._runs import Pairs, Runs, mean_by_run, rounding_of

MOST_STEPS, FEW_STEPS = 200, 6
LEAST_WRONG = 10  # pairs in the wrong order. With fewer, the slope has a tail that nothing covers
INFINITE = "a held-out probability is 0 or 1"
FLAT = "the held-out probabilities do not vary"
NEARLY_SEPARATED = f"under {LEAST_WRONG} pairs are in the wrong order, so it could be of any size"
CERTAIN = "every prediction is right and all but certain, so the rows do not determine it"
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

    def newton_steps(self, coef: Float[np.ndarray, "*runs terms"], runs: slice) -> np.ndarray:
        design, weights = self.design[runs], self.weights[runs]
        eta = (design @ coef[..., None])[..., 0] + self.offset[runs]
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

    def near(self, coef: Float[np.ndarray, " terms"]) -> Float[np.ndarray, "terms runs"]:
        """After one Newton step from `coef`, which is finite even if a run's classes are apart."""
        return (coef + self.newton_steps(coef, slice(None))).T


def intercept(runs: Runs) -> Jackknifed | str:
    """With the slope held at 1."""
    signs, kept = 2.0 * runs.y - 1, runs.weights[0] > 0
    log_odds = runs.values["log_odds"][0, kept]
    if not np.isfinite(log_odds).all():
        return INFINITE
    if _extreme_gaps(runs)[0] > 0 and np.sum(expit(log_odds) * expit(-log_odds)) < runs.copies:
        return CERTAIN
    centred, means = _centred(runs)
    regression = _Regression.of([signs], signs * centred, runs.weights)
    found = np.tile(regression.fit(means[:1]), (len(means), 1))
    for _ in range(FEW_STEPS):  # the runs may differ by less than the error of one step
        found += np.clip(regression.newton_steps(found, slice(None)), -1, 1)
    return Jackknifed(found[:, 0] - means, linear)


def line_of_one_fit(runs: Runs) -> tuple[Jackknifed | str, Jackknifed | str]:
    """The intercept and the slope of one regression, as `val.prob` of R's rms has them."""
    signs, kept = 2.0 * runs.y - 1, runs.weights[0] > 0
    rounding = rounding_of(runs.values["log_odds"][0, kept]).max()
    if reason := _without_slope(_extreme_gaps(runs), rounding):
        return reason, reason
    centred, means = _centred(runs)
    unit = centred[0, kept].std()
    regression = _Regression.of([signs, signs * centred / unit], 0 * signs, runs.weights)
    at_mean, per_sd = regression.near(regression.fit(np.zeros(2)))
    slopes = per_sd / unit
    return Jackknifed(at_mean - slopes * means, linear), Jackknifed(slopes, linear)


def _centred(runs: Runs) -> tuple[Float[np.ndarray, "runs rows"], Float[np.ndarray, " runs"]]:
    """Each run's log odds less their mean, so that Newton's method need not undo a shift."""
    log_odds = np.where(runs.weights > 0, runs.values["log_odds"], 0)
    means = mean_by_run(log_odds, runs.weights)
    return log_odds - means[:, None], means


def _extreme_gaps(runs: Runs) -> Float[np.ndarray, " 2"]:
    """The least and the most by which an event's log odds exceed those of another row."""
    log_odds, kept = runs.values["log_odds"][0], runs.weights[0] > 0
    first, second = (log_odds[kept & (runs.y == code)] for code in range(2))
    return np.array([second.min() - first.max(), second.max() - first.min()])


def slope_by_pairs(runs: Runs) -> Jackknifed | str:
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
    if np.count_nonzero(whole.design[0] < 0) < LEAST_WRONG:
        return NEARLY_SEPARATED

    def jackknifed(others: _Regression) -> Jackknifed:
        def in_all_runs(slope: np.ndarray) -> np.ndarray:
            return np.append(slope, others.near(slope)[0, 1 - len(runs.weights) :])

        # A lucky data set understates the error at its own slope, but not that of the score at 0.
        at_zero, _ = runs.jackknife.spread(in_all_runs(np.zeros(1)))
        return Jackknifed(in_all_runs(slope), linear, least_error=at_zero)

    slope, pairs = whole.fit(np.zeros(1)), runs.some_pairs
    if not runs.nests or runs.all_pairs is not None:
        return jackknifed(others)
    # A tuned penalty pulls the slope towards 1, so it varies no more than that of given
    # predictions. But it does so in jumps, which the jackknife may magnify.
    given = replace(pairs, gaps=np.broadcast_to(pairs.gaps[0], pairs.gaps.shape))
    both = map(jackknifed, (others, regression(given, runs.weights)))
    return min(both, key=lambda each: np.ptp(each.interval(runs.jackknife)))


def _without_slope(gaps: np.ndarray, rounding: float) -> str | None:
    if not np.isfinite(gaps).all():
        return INFINITE
    if np.abs(gaps).max() <= rounding:
        return FLAT
    return SEPARATED if gaps.min() >= -rounding or gaps.max() <= rounding else None
