"""Each line of docs/r.md, checked against R. It needs glmnet, rms, boot, MASS, e1071 and survival.

python -m benchmarks.r_correspondences
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import expit

import jaxlin as jl
from benchmarks.timing import print_table
from jaxlin import families
from jaxlin.basis import Columns, Spline

AGREEMENT, N = 1e-6, 90


def simulate() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    X, time = rng.normal(size=(N, 3)) * [1, 3, 0.5], rng.uniform(1, 4, N)
    eta = X @ [0.8, -0.15, 0.1]
    return pd.DataFrame(X, columns=list("abc")).assign(
        two=rng.binomial(1, expit(eta)),
        three=np.digitize(eta + rng.normal(size=N), [-0.5, 0.5]),
        time=time,
        count=rng.poisson(time * np.exp(eta / 2)),
        amount=rng.gamma(3, np.exp(eta / 2)),
        days=np.floor(rng.exponential(8 * np.exp(-eta))),
        died=rng.binomial(1, 0.7, N),
    )


def net(alpha: float, lam: Any, n: int = N) -> dict[str, Any]:
    """The settings for glmnet's `alpha` and `lambda`, on n training rows."""
    return {"l1": n * lam * alpha, "l2": n * lam * (1 - alpha), "standardize": True}


def ours(rows: pd.DataFrame) -> dict[str, Any]:
    X, two, three, offset = rows[list("abc")], rows["two"], rows["three"], np.log(rows["time"])
    count, amount, plain = rows["count"], rows["amount"], jl.Logistic(l2=0.0)

    def table(model: jl.Model, y: Any, **options: Any) -> Any:
        summary = jl.fit(model, X, y, **options).summary()
        return pd.DataFrame([summary.coef, summary.standard_error, summary.p_value]).T

    def coef(model: jl.Model, y: Any, **options: Any) -> np.ndarray:
        linear = jl.fit(model, X, y, **options).linear
        return np.append(linear.intercept, linear.coef)

    gaussian, factors = net(0.5, 0.3), np.array([0, 1, 3])
    gaussian["l2"] /= np.std(amount)
    path = {"l1": (N - 1) * np.array([0.1, 0.03, 0.01])}
    lasso, signs = jl.Logistic(l2=0.0, standardize=True), (X > 0).astype(str)
    external = jl.report(jl.fit(plain, X, two), X.assign(b=-X["b"]), two)
    validated = "auc", "brier", "calibration_intercept", "calibration_slope"
    curve, side = Columns("a", Spline(knots=[-1, 0, 1])), Columns("g")
    sided = X[["a"]].assign(g=np.where(X["c"] > 0, "high", "low"))
    curved = jl.fit(jl.Encoded(jl.WithBasis(plain, curve + side + curve * side)), sided, two)
    gap = curved.contrast({"a": 1.5, "g": "low"}, {"a": 0, "g": "high"})
    followed, graded = rows[["days", "died"]], jl.Ordinal(l2=0.0)
    of_ties = {}
    for ties in ("efron", "breslow"):
        cox, weights = jl.Cox(l2=0.0, ties=ties), 1 + three
        of_ties[f"coxph-{ties}"] = table(cox, followed, weights=weights)
        of_ties[f"survfit-{ties}"] = jl.fit(cox, X, followed, weights=weights).survival(
            X[:3], [0, 2, 5]
        )
    ranked = jl.report(jl.fit(jl.Cox(l2=0.0), X, followed), X.assign(b=-X["b"]), followed)
    return {
        "glm-binomial": table(plain, two),
        "confint.default": list(jl.fit(plain, X, two).summary().interval.values()),
        "glm-poisson": table(jl.GLM(families.Poisson(), l2=0.0), count, offset=offset),
        "glm-Gamma": table(jl.GLM(families.Gamma(), l2=0.0), amount),
        "glm-negative.binomial": coef(jl.GLM(families.NegativeBinomial(1 / 2), l2=0.0), count),
        "cv.glm": jl.loo(plain, X, two).brier,
        **{f"glmnet-binomial-{a}": coef(jl.Logistic(**net(a, 0.05)), two) for a in (0, 0.5, 1)},
        "glmnet-multinomial": jl.fit(jl.Logistic(**net(0.5, 0.05)), X, three).proba(X),
        "glmnet-poisson": coef(jl.GLM(families.Poisson(), **net(0.5, 0.2)), count, offset=offset),
        "glmnet-gaussian": coef(jl.GLM(**gaussian), amount),
        "penalty.factor": coef(jl.Logistic(**net(1, 0.05 * factors / factors.mean())), two),
        "cv.glmnet": 2 * jl.sweep(lasso, X, two, grid=path).log_loss,
        "ns": Spline(knots=[-3, -1, 0, 2.5, 4])(X[["b"]]),
        "val.prob": [external[name].estimate for name in validated],
        "anova.rms": [(t.statistic, t.df, t.p_value) for t in curved.summary().terms.values()],
        "contrast.rms": [gap.estimate, gap.standard_error, gap.p_value],
        **of_ties,
        "concordance": ranked["concordance"].estimate,
        "glmnet-cox": coef(jl.Cox(ties="breslow", **net(0.5, 0.05)), followed)[1:],
        "polr": table(graded, three).iloc[:, :2],
        "polr-probs": jl.fit(graded, X, three).proba(X),
        "lda": jl.fit(jl.LDA(), X, three).proba(X),
        "qda": jl.fit(jl.QDA(), X, three).proba(X),
        "lda-CV": jl.loo(jl.LDA(class_prior=np.bincount(three) / N), X, three).proba,
        "naiveBayes": jl.fit(jl.CategoricalNB(alpha=0.0), signs, three).proba(signs),
    }


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    rows = simulate()
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(Path(folder, "rows.csv"), index=False)
        subprocess.run(["Rscript", str(Path(__file__).with_suffix(".R")), folder], check=True)
        gaps = {
            name: np.abs(np.ravel(values) - np.fromfile(Path(folder, name))).max()
            for name, values in ours(rows).items()
        }
    print_table("R|largest difference", [[name, f"{gap:.0e}"] for name, gap in gaps.items()])
    if differing := [name for name, gap in gaps.items() if not gap <= AGREEMENT]:
        sys.exit(f"These differ by over {AGREEMENT:g}: {differing}")


if __name__ == "__main__":
    main()
