"""Studies that nobody tuned for: models, steps, folds and shapes, crossed at random.

python -m benchmarks.cliffs [--seed N] [--count N] [--only NUMBER ...]

Each is timed warm, beside the same scikit-learn pipeline.
"""

import argparse
import itertools
import time
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy.interpolate import CubicSpline
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_classif, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from threadpoolctl import threadpool_limits

import jaxlin as jl
from benchmarks import baseline, datasets
from benchmarks.timing import median_time, print_row, print_table, show

# scikit-learn has no Poisson lasso to compare with.
MODELS = [*itertools.product(["two classes", "four classes"], ["l2", "l1"]), ("Poisson", "l2")]
SINGLE_STEPS = "imputing", "splines", "selection", "components"
STEPS = [steps for count in range(3) for steps in itertools.combinations(SINGLE_STEPS, count)]
FOLDS = "rows", "unequal groups", "ten folds"
SHAPES = {
    "small": ((100, 300), (8, 20)),
    "wide": ((60, 120), (500, 2000)),
    "tall": ((2000, 4000), (10, 20)),
}
SPLINE = jl.basis.Spline(knots=[-1.5, -0.4, 0.4, 1.5])
HEADER = "number|study|jaxlin, warm|baseline|times as fast|error"


@dataclass(frozen=True)
class Study:
    outcome: str
    penalty: str
    steps: tuple[str, ...]
    folds: str
    standardize: bool
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray

    @classmethod
    def draw(cls, rng: np.random.Generator, kind: Any) -> "Study":
        """Correlated columns, of which five matter."""
        (outcome, penalty), steps, folds, shape = kind
        n, d = (rng.integers(*limits) for limits in SHAPES[shape])
        X = 0.8 * rng.normal(size=(n, d)) + rng.normal(size=(n, 4)) @ rng.normal(size=(4, d)) / 3
        eta = X[:, :5] @ rng.normal(size=(5, 4)) / 2
        if outcome == "Poisson":
            y = rng.poisson(np.exp(1 + eta[:, 0] / 2)).astype(float)
        else:
            n_classes = 2 if outcome == "two classes" else 4
            y = np.argmax((eta + rng.gumbel(size=eta.shape))[:, :n_classes], axis=1)
        if "imputing" in steps:
            X[rng.random(X.shape) < 0.03] = np.nan
        groups = np.arange(n) % (10 if folds == "ten folds" else n)
        if folds == "unequal groups":
            shares = rng.lognormal(0, 1.5, n // 4)
            groups = rng.choice(len(shares), n, p=shares / shares.sum())
        return cls(outcome, penalty, steps, folds, rng.random() < 0.5, X, y, groups)

    def __str__(self) -> str:
        steps = (*self.steps, *["scaling"] * self.standardize)
        parts = self.outcome, self.penalty, *steps, self.folds, "{} x {}".format(*self.X.shape)
        return ", ".join(parts)

    @property
    def sizes(self) -> tuple[int, int]:
        """How many columns are selected, and how many components are kept."""
        return (30, 10) if self.X.shape[1] > len(self.X) else (6, 4)

    @property
    def strength(self) -> float:
        return 1.0 if self.penalty == "l2" else np.sqrt(len(self.y)) / 4

    def model(self) -> jl.Model:
        settings = {"l2": 0.0, self.penalty: self.strength, "standardize": self.standardize}
        counts = self.outcome == "Poisson"
        model: Any = (partial(jl.GLM, jl.families.Poisson()) if counts else jl.Logistic)(**settings)
        wrappers = {
            "imputing": partial(jl.Encoded, impute=True),
            "splines": partial(jl.WithBasis, basis=SPLINE),
            "selection": partial(jl.SelectFeatures, k=self.sizes[0]),
            "components": partial(jl.PrincipalComponents, k=self.sizes[1]),
        }
        for step in reversed(self.steps):
            model = wrappers[step](model)
        return model

    def pipeline(self, n_rows: int, svd_solver: str, **options: Any) -> Any:
        counts = self.outcome == "Poisson"
        steps = {
            "imputing": SimpleImputer(),
            "splines": FunctionTransformer(natural_splines),
            "selection": SelectKBest(f_regression if counts else f_classif, k=self.sizes[0]),
            "components": PCA(self.sizes[1], svd_solver=svd_solver),
        }
        if counts:
            last = PoissonRegressor(alpha=self.strength / n_rows, **options)
        else:
            lasso = float(self.penalty == "l1")
            last = LogisticRegression(C=1 / self.strength, l1_ratio=lasso, **options)
        return make_pipeline(
            *map(steps.get, self.steps), *[StandardScaler()] * self.standardize, last
        )

    def peers(self) -> list[dict[str, str]]:
        """The solvers that may be the quickest."""
        wide, two = self.X.shape[1] > len(self.X), self.outcome == "two classes"
        many = wide and not {"selection", "components"} & set(self.steps)
        solvers = ["lbfgs", *["newton-cholesky"] * (not many)] if self.penalty == "l2" else ["saga"]
        solvers += ["liblinear"] * two
        solvers += ["newton-cg"] * (self.penalty == "l2" and self.outcome != "Poisson")
        svd = ["auto", "arpack", "full"] if wide and "components" in self.steps else ["auto"]
        return [{"solver": solver, "svd_solver": each} for solver in solvers for each in svd]

    def refit(self, out: np.ndarray, **options: Any) -> tuple[np.ndarray, float]:
        """The held-out rows' log means or log probabilities, and the seconds on one thread."""
        peer, training = self.pipeline(np.sum(~out), **options), (self.X[~out], self.y[~out])
        predict = "predict" if self.outcome == "Poisson" else "predict_proba"
        start = time.perf_counter()
        found = getattr(peer.fit(*training), predict)(self.X[out])
        return np.log(found), time.perf_counter() - start


CUBICS = CubicSpline(SPLINE.knots, np.asarray(SPLINE(SPLINE.knots)), bc_type="natural")


def natural_splines(X: np.ndarray) -> np.ndarray:
    """The features of `SPLINE`, which is several times as quick as `SplineTransformer`."""
    first, last = CUBICS.x[[0, -1]]
    beyond = np.minimum(X - first, 0)[..., None] * CUBICS(first, 1)
    beyond += np.maximum(X - last, 0)[..., None] * CUBICS(last, 1)
    return (CUBICS(np.clip(X, first, last)) + beyond).reshape(len(X), -1)


def baseline_seconds(study: Study, folds: list[np.ndarray]) -> tuple[float, str]:
    """For all folds, by the quickest solver, from a sample of them."""
    seconds = [study.refit(folds[0], **peer)[1] for peer in study.peers()]
    close = [
        peer for peer, each in zip(study.peers(), seconds, strict=True) if each < 2 * min(seconds)
    ]
    each, solver = min(
        (np.median([study.refit(out, **peer)[1] for out in folds]), peer["solver"])
        for peer in close
    )
    return each * len(np.unique(study.groups)) / baseline.CORES, solver


def error_of(study: Study, held: jl.HeldOut, out: np.ndarray) -> str:
    """In one fold, from a tight refit. For a lasso that would take minutes, so it is the bound."""
    if study.penalty == "l1":
        return f"at most {np.max(held.error_bound):.0e}"
    counts = study.outcome == "Poisson"
    tight = {
        "solver": "newton-cholesky" if counts else "newton-cg",
        "tol": 1e-12,
        "max_iter": 10_000,
    }
    ours = np.log(held.predictions) if counts else np.asarray(held.log_proba)
    return f"{np.abs(ours[out] - study.refit(out, svd_solver='full', **tight)[0]).max():.0e}"


def measure(study: Study) -> tuple[float, list[str]]:
    groups = None if study.folds == "rows" else study.groups
    call = partial(jl.loo, study.model(), study.X, study.y, groups=groups)
    folds = [study.groups == name for name in np.unique(study.groups)[:5]]
    with jl.compilation("always"):
        held = call()
    ours = median_time(call)
    with threadpool_limits(1):
        (theirs, solver), error = baseline_seconds(study, folds), error_of(study, held, folds[0])
    jax.clear_caches()
    cells = show(ours), f"{show(theirs)} ({solver})", f"**{theirs / ours:.1f}**", error
    return theirs / ours, [str(study), *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--only", type=int, nargs="+")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # of both sides, about small groups and convergence
    print(datasets.versions())
    kinds = list(itertools.product(MODELS, STEPS, FOLDS, SHAPES))
    order = np.random.default_rng(options.seed).permutation(len(kinds))
    print_table(HEADER, [])
    results = []
    for number in options.only or range(options.count):
        study = Study.draw(np.random.default_rng([options.seed, number]), kinds[order[number]])
        ratio, row = measure(study)
        print_row([str(number), *row])
        results.append((ratio, study.folds, [str(number), *row]))

    # Holding out single rows must be five times as quick as the baseline, and any folds as quick.
    results.sort(key=lambda result: result[0] / (5 if result[1] == "rows" else 1))
    print("\nThe five that are nearest to their target, or farthest below it:")
    print_table(HEADER, [row for *_, row in results[:5]])
    by_folds = {folds: [ratio for ratio, own, _ in results if own == folds] for folds in FOLDS}
    print_table(
        "folds|studies|worst|median|best",
        [
            [folds, str(len(ratios)), *(f"{each:.1f}" for each in np.quantile(ratios, [0, 0.5, 1]))]
            for folds, ratios in by_folds.items()
            if ratios
        ],
    )


if __name__ == "__main__":
    main()
