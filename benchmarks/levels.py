"""How often `summary` rejects a true null at 5%, and its power, in simulated data.

python -m benchmarks.levels [--repeats N] [--only TEXT]

The first column of each design is a treatment, and the second a normal covariate. The peer is
statsmodels with its sandwich errors: by cluster if there are groups, and otherwise HC0.
The table that `--only terms` selects is of joint tests and contrasts.
A last table, which `--only costs` selects, has what the jackknife adds to the time of `fit`.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
import statsmodels.api as sm
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jaxlin as jl
from benchmarks.timing import print_row, print_table, show, warm_time
from jaxlin import families
from jaxlin.basis import Columns, Spline

ALPHA, MOST = 0.05, 0.07
LOGISTIC, GAUSSIAN = jl.Logistic(l2=0.0), jl.GLM(l2=0.0)
POISSON, BINOMIAL = jl.GLM(families.Poisson(), l2=0.0), jl.GLM(families.Binomial(), l2=0.0)
Rng = np.random.Generator


@dataclass
class Rows:
    X: np.ndarray
    y: np.ndarray
    options: dict[str, np.ndarray] = field(default_factory=dict)


def columns(rng: Rng, n: int) -> np.ndarray:
    return np.column_stack([np.arange(n) % 2, rng.normal(size=n)])


def clusters(
    respond: Callable[[Rng, np.ndarray], np.ndarray],
    sizes: list[int],
    rng: Rng,
    effect: float,
    *,
    treated: int | None = None,
) -> Rows:
    """Whole groups are treated, by default half. Each group has an intercept of variance 1."""
    count, groups = len(sizes), np.repeat(np.arange(len(sizes)), sizes)
    treatment = rng.permutation(count) < (treated or count // 2)
    X = np.column_stack([treatment[groups], rng.normal(size=len(groups))])
    eta = effect * X[:, 0] + X[:, 1] / 2 + rng.normal(size=count)[groups]
    return Rows(X, respond(rng, eta), {"groups": groups})


def amounts(rng: Rng, eta: np.ndarray) -> np.ndarray:
    return eta + rng.normal(size=len(eta))


def events(rng: Rng, eta: np.ndarray) -> np.ndarray:
    return 1.0 * (rng.random(len(eta)) < expit(eta))


def rare_events(rng: Rng, eta: np.ndarray) -> np.ndarray:
    """Those of one arm often lie in a single group."""
    return events(rng, 1.5 * eta - 3.5)


def separated(rng: Rng, effect: float) -> Rows:
    """Events are so rare that the treated quarter of the groups mostly has none."""
    groups = np.arange(160) // 4
    X = np.column_stack([groups < 10, rng.normal(size=160)])
    eta = -3.8 + effect * X[:, 0] + rng.normal(size=40)[groups] / 2
    return Rows(X, events(rng, eta), {"groups": groups})


def precisions(rng: Rng, effect: float) -> Rows:
    X, weights = columns(rng, 100), rng.lognormal(2.5, 1, 100)
    return Rows(X, effect * X[:, 0] + rng.normal(size=100) / weights**0.5, {"weights": weights})


def means(rng: Rng, effect: float) -> Rows:
    X, sizes = columns(rng, 30), rng.integers(5, 60, 30)
    return Rows(X, effect * X[:, 0] + rng.normal(size=30) / sizes**0.5, {"weights": sizes})


def survey(rng: Rng, effect: float) -> Rows:
    X = columns(rng, 200)
    return Rows(X, events(rng, effect * X[:, 0] + X[:, 1]), {"weights": rng.lognormal(3, 0.7, 200)})


def counts(n: int, dispersion: float, rng: Rng, effect: float) -> Rows:
    """Their variance is `dispersion` times their mean."""
    X = columns(rng, n)
    mean, extra = np.exp(1.5 + effect * X[:, 0] + X[:, 1] / 4), dispersion - 1
    return Rows(X, rng.poisson(rng.gamma(mean / extra, extra) if extra else mean))


def negative_binomial(dispersion: float, rng: Rng, effect: float) -> Rows:
    X = columns(rng, 100)
    mean = np.exp(2 + effect * X[:, 0] + X[:, 1] / 4)
    return Rows(X, rng.poisson(mean * rng.gamma(1 / dispersion, dispersion, 100)))


def exposures(spread: float, rng: Rng, effect: float) -> Rows:
    """A rate that varies by `spread` overdisperses the few large counts, and hardly the small."""
    X, offset = columns(rng, 100), rng.normal(0, 1.5, 100)
    rates = np.exp(effect * X[:, 0] + spread * rng.normal(size=100))
    return Rows(X, rng.poisson(np.exp(offset) * rates), {"offset": offset})


def shares(rng: Rng, effect: float) -> Rows:
    X, trials = columns(rng, 40), rng.integers(10, 60, 40)
    p = expit(effect * X[:, 0] + rng.normal(size=40) * 0.7)
    return Rows(X, rng.binomial(trials, p) / trials, {"weights": trials})


def skewed(rng: Rng, eta: np.ndarray) -> np.ndarray:
    return rng.gamma(2, np.exp(eta / 2) / 2)


def cluster_counts(rng: Rng, eta: np.ndarray) -> np.ndarray:
    return rng.poisson(np.exp(1 + eta / 2))


def censored_times(rng: Rng, eta: np.ndarray) -> np.ndarray:
    times, ends = rng.exponential(np.exp(-eta)), rng.exponential(2, len(eta))
    return np.column_stack([np.minimum(times, ends), times <= ends])


def grades(rng: Rng, eta: np.ndarray) -> np.ndarray:
    return np.digitize(eta + rng.logistic(size=len(eta)), [-1, 0, 1.5])


UNEQUAL = np.geomspace(2, 100, 30).astype(int).tolist()
GAMMA = jl.GLM(families.Gamma(), l2=0.0)
NARROW = jl.GLM(families.NegativeBinomial(0.1), l2=0.0)
# The model, what draws the rows, and the effect at which the power is found.
DESIGNS: dict[str, tuple[jl.Model, Callable[[Rng, float], Rows], float]] = {
    "logistic, 30 groups of 8": (LOGISTIC, partial(clusters, events, [8] * 30), 1.2),
    "logistic, 10 groups of 30": (LOGISTIC, partial(clusters, events, [30] * 10), 2),
    "logistic, 16 groups of 10, rare events": (
        LOGISTIC,
        partial(clusters, rare_events, [10] * 16),
        2,
    ),
    "Gaussian, 20 groups of 10": (GAUSSIAN, partial(clusters, amounts, [10] * 20), 1.2),
    "Gaussian, 6 groups of 10": (GAUSSIAN, partial(clusters, amounts, [10] * 6), 3),
    "Gaussian, 30 groups of 2 to 100": (GAUSSIAN, partial(clusters, amounts, UNEQUAL), 1.5),
    **{
        f"Gaussian, {k} of 30 groups treated": (
            GAUSSIAN,
            partial(clusters, amounts, [8] * 30, treated=k),
            2,
        )
        for k in (2, 3, 5)
    },
    "Poisson, 20 groups of 5": (POISSON, partial(clusters, cluster_counts, [5] * 20), 1.5),
    "Gamma, 20 groups of 5": (GAMMA, partial(clusters, skewed, [5] * 20), 1.5),
    "Cox, 20 groups of 10": (jl.Cox(l2=0.0), partial(clusters, censored_times, [10] * 20), 1.2),
    "ordinal, 20 groups of 10": (jl.Ordinal(l2=0.0), partial(clusters, grades, [10] * 20), 1.4),
    "Firth, 30 groups of 8": (jl.Firth(), partial(clusters, events, [8] * 30), 1.2),
    "Firth, 40 groups of 4, often separated": (jl.Firth(), separated, 2),
    "Gaussian, 100 rows weighted by precisions": (GAUSSIAN, precisions, 0.12),
    "Gaussian, 30 means weighted by their sizes": (GAUSSIAN, means, 0.18),
    "logistic, 200 rows with sampling weights": (LOGISTIC, survey, 1),
    **{
        f"Poisson, {n} rows of dispersion {dispersion}": (
            POISSON,
            partial(counts, n, dispersion),
            2.1 * (dispersion / n) ** 0.5,
        )
        for n, each in {100: (1, 1.2, 1.4, 5), 20: (1.2, 1.4, 2)}.items()
        for dispersion in each
    },
    "Poisson, unequal exposures": (POISSON, partial(exposures, 0), 0.3),
    "Poisson, unequal exposures and rates": (POISSON, partial(exposures, 0.22), 0.4),
    "negative binomial, dispersion 1 taken as 0.1": (NARROW, partial(negative_binomial, 1), 0.5),
    "binomial, 40 overdispersed shares": (BINOMIAL, shares, 0.6),
}


def by_statsmodels(model: Any, rows: Rows) -> float:
    if isinstance(model, jl.Cox):
        peer = sm.PHReg(rows.y[:, 0], rows.X, rows.y[:, 1], ties="efron")
        return peer.fit(groups=rows.options["groups"]).pvalues[0]
    if isinstance(model, jl.Ordinal):
        peer = OrderedModel(rows.y, rows.X, distr="logit")
        return peer.fit(
            method="bfgs", disp=False, cov_type="cluster", cov_kwds=rows.options
        ).pvalues[0]
    own = getattr(model, "family", families.Binomial())
    family = {
        "Gamma": lambda: sm.families.Gamma(sm.families.links.Log()),
        "NegativeBinomial": lambda: sm.families.NegativeBinomial(alpha=own.dispersion),
    }.get(type(own).__name__, getattr(sm.families, type(own).__name__))()
    weights, offset, groups = map(rows.options.get, ("weights", "offset", "groups"))
    peer = sm.GLM(rows.y, sm.add_constant(rows.X), family, var_weights=weights, offset=offset)
    if groups is None:
        return peer.fit(cov_type="HC0").pvalues[1]
    return peer.fit(cov_type="cluster", cov_kwds={"groups": groups}).pvalues[1]


def rejections(model: jl.Model, draw: Callable[..., Rows], effect: float, repeats: int) -> Any:
    """Each data set's p-value by jaxlin and by statsmodels, and whether jaxlin jackknifed."""
    rng, found = np.random.default_rng(0), []
    for _ in range(repeats):
        while not np.ptp((rows := draw(rng, effect)).y):  # there must be an event
            pass
        summary = jl.fit(model, rows.X, rows.y, **rows.options).summary()
        ours = np.nan if summary.p_value is None else summary.p_value["x0"]
        found.append((ours, by_statsmodels(model, rows), summary.degrees_of_freedom is not None))
    return np.transpose(found)


def joint_p_values(model: jl.Model, respond: Any, sizes: list[int], rng: Rng) -> list[float]:
    """Of a factor that whole groups get, a spline within them, and a contrast of each."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    arm = np.array(list("abc"))[rng.permutation(len(sizes)) % 3]
    X = pd.DataFrame({"arm": arm[groups], "x": rng.normal(size=len(groups))})
    y = respond(rng, rng.normal(size=len(sizes))[groups])
    terms = Columns("arm") + Columns("x", Spline(knots=[-1.5, -0.5, 0.5, 1.5]))
    fitted = jl.fit(jl.Encoded(jl.WithBasis(model, terms)), X, y, groups=groups)
    if fitted.status:
        return [np.nan] * 4
    gaps = fitted.contrast({"arm": ["b", "c"], "x": [0, 2]}, {"arm": "c", "x": 0})
    return [*(term.p_value for term in fitted.summary().terms.values()), *gaps.p_value]


def print_joint(repeats: int) -> None:
    """The levels of `terms` and `contrast` under a jackknife, among the p-values that are given."""
    print_table("design|factor|spline|two levels|two points|withheld", [])
    for name, design in {
        "Gaussian, 12 groups of 10": (GAUSSIAN, amounts, [10] * 12),
        "Gaussian, 30 groups of 2 to 100": (GAUSSIAN, amounts, UNEQUAL),
        "logistic, 30 groups of 8": (LOGISTIC, events, [8] * 30),
    }.items():
        rng = np.random.default_rng(0)
        p = np.array([joint_p_values(*design, rng) for _ in range(repeats)])
        shares = [*np.sum(p < ALPHA, axis=0) / np.sum(~np.isnan(p), axis=0), np.isnan(p).mean()]
        print_row([name, *(f"{each:.1%}" for each in shares)])


def print_costs() -> None:
    """Of a warm `fit` with a jackknife, over the same fit without groups or weights."""
    print_table("warm fit|240 x 4|5,000 x 20|50,000 x 50", [])
    for name, (model, n_classes, by_groups) in {
        "logistic, groups of 8": (LOGISTIC, 2, True),
        "Gaussian, groups of 8": (GAUSSIAN, None, True),
        "Gaussian, weights": (GAUSSIAN, None, False),
        "four classes, groups of 8": (LOGISTIC, 4, True),
    }.items():
        cells, rng = [], np.random.default_rng(0)
        for n, d in ((240, 4), (5000, 20), (50_000, 50)):
            X = rng.normal(size=(n, d))
            y = X[:, 0] + rng.logistic(size=n)
            y = y if n_classes is None else np.digitize(y, np.arange(n_classes - 1) - 0.5)
            option = {"groups": np.arange(n) // 8} if by_groups else {"weights": rng.random(n)}
            calls = partial(jl.fit, model, X, y), partial(jl.fit, model, X, y, **option)
            plain, jackknifed = np.min([[warm_time(c, 0.1) for c in calls] for _ in range(7)], 0)
            cells.append(f"{show(jackknifed)}, {jackknifed / plain:.2f} times")
        print_row([name, *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # of separated rows, from both programs
    print_table(
        "design|jackknife used|withheld|level|statsmodels' level|power|statsmodels' power", []
    )
    too_high = []
    for name, (model, draw, effect) in DESIGNS.items():
        if arguments.only not in name:
            continue
        ours, theirs, jackknifed = rejections(model, draw, 0, arguments.repeats)
        *with_effect, _ = rejections(model, draw, effect, arguments.repeats)
        # A level is of the p-values that are given. One that is withheld counts against the power.
        given, rejected = np.sum(~np.isnan(ours)), np.sum(ours < ALPHA)
        figures = [jackknifed.mean(), 1 - given / len(ours), rejected / given if given else np.nan]
        figures += [np.mean(each < ALPHA) for each in (theirs, *with_effect)]
        print_row([name, *("none" if np.isnan(each) else f"{each:.1%}" for each in figures)])
        too_high += [name] * bool(scipy.stats.binom.sf(rejected - 1, given, MOST) < 0.05)
    print(f"\nSignificantly above {MOST:.0%}: {', '.join(too_high) or 'none'}")
    if arguments.only in "terms":
        print_joint(arguments.repeats)
    if arguments.only in "costs":
        print_costs()


if __name__ == "__main__":
    main()
