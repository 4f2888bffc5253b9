"""One of everything that can be stored, and what a user would read from it.

`python -m tests.stored.samples` writes the pickle of the present format, if there is none yet.
"""

import dataclasses
import inspect
import pickle
import warnings
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import scipy.sparse

import jaxlin as jl
from jaxlin import basis
from jaxlin._data.record import FORMAT
from jaxlin.models import fisher
from tests import user_models

FOLDER = Path(__file__).parent
Y = np.array(["no", "yes"])[np.arange(12) % 2]
X = np.arange(24).reshape(12, 2) ** 2 % 7 + (Y == "yes")[:, None] * 1.0
WIDE = np.sin(np.arange(12 * 14).reshape(12, 14) ** 2)
FRAME = pd.DataFrame({"size": [None, *X[1:, 0]], "soil": list("abc") * 4, "wet": X[:, 1] > 2})
ROWS = {"X": X, "wide": WIDE, "frame": FRAME, "counts": X[:, 0]}
BASES = (
    basis.Columns([0], basis.Polynomial(degree=2))
    + basis.Sum()
    + basis.Product()
    + basis.Norm()
    + basis.Columns([1], basis.Identity() + basis.Fourier(frequencies=[1]))
    + basis.RBF(centers=[[1, 1]], width=2)
    + abs
)
FAMILIES = "Gaussian", "NegativeBinomial", "Binomial"
KEEPING = jl.Logistic(l1=1.0, penalty_factor={"x0": 0})
PAIRS = {("l1", "l2"): [(2.0, 1.0), (1.0, 0.5)]}
MODELS = [
    (jl.Logistic(l2=np.array([1.0, 2.0])), "X"),
    (jl.Firth(), "X"),
    (jl.Fisher(), "X"),
    (jl.LDA(shrinkage=0.5), "wide"),
    (jl.QDA(class_prior=[0.3, 0.7]), "X"),
    (jl.OneVsRest(jl.MultinomialNB()), "X"),
    (jl.OneVsOne(jl.PoissonNB()), "X"),
    (jl.MixedNB(), "frame"),
    (jl.Encoded(jl.Logistic(), impute=True), "frame"),
    (jl.WithBasis(jl.GaussianNB(), BASES), "X"),
    (jl.WithBasis(jl.Logistic(), basis.Spline(knots=[[0, 2, 5], [0, 4]])), "X"),
    (jl.PrincipalComponents(jl.LDA(), 2, standardize=True), "wide"),
    (jl.Tuned(jl.SelectFeatures(jl.LDA(), k=1), {"k": [1, 2], "model.shrinkage": [0, 1]}), "X"),
    (jl.Poisson(prior=jl.Gamma(shape=2, rate=1)), "counts"),
    (jl.Gaussian(mean_prior=jl.Normal(mean=[0, 0], cov=1), cov=2), "X"),
    (jl.SelectFeatures(jl.Logistic(penalty_factor=[2, 0.5]), k=1), "X"),
]


def make():
    """Pairs of a thing and the name of the rows that it predicts, if any."""
    key, model = jax.random.key(0), jl.LDA()
    fits = [
        (jl.fit(m, ROWS[rows], None if isinstance(m, jl.Poisson | jl.Gaussian) else Y), rows)
        for m, rows in MODELS
    ]
    counts, families = X[:, 0] + 1, [getattr(jl.families, name)() for name in FAMILIES]
    rates = jl.fit(jl.GLM(jl.families.Poisson(), l2=0.0), X, counts, offset=X[:, 1] / 9)
    fits.append((jl.fit(jl.GLM(jl.families.Gamma(0.5)), X, counts), "X"))
    fits.append((jl.fit(jl.Logistic(l1=0.5, l2=0.0), WIDE, Y), "wide"))
    table = jl.compare({"lda": model, "qda": jl.QDA()}, X, Y)
    results = [
        *(table, table["lda"], jl.loo(model, X, Y, keep_params=True)),
        jl.sweep(model, X, Y, grid={"shrinkage": [0, 0.5, 1]}),
        jl.tune(model, X, Y, over="shrinkage"),
        jl.permutation_test(key, model, X, Y, n_permutations=9),
        jl.pair_auc(model, X, Y),
        jl.learning_curve(key, model, X, Y, sizes=[8], repeats=2),
        jl.compare_optimizers(jl.Logistic(), X, Y, optimizers={"a": optax.sgd(0.01)}, max_steps=2),
        jl.optim.minimize(lambda x: x**2, 1.0, trace=True),
        *(fits[0][0].summary(), fits[4][0].quadratic, fisher.scatter(X, Y)),
        jl.Data(X=scipy.sparse.csr_array(X)),
        *(*families, rates, rates.summary(), jl.loo(jl.GLM(), X, counts)),
        jl.sweep(jl.GLM(), X, counts, grid={"l2": [0.1, 1]}, metric=lambda y, mean: abs(y - mean)),
        jl.prediction_interval(jl.GLM(), X, counts, new=X[:2], level=0.8),
        jl.report(jl.GLM(), X, counts, groups=np.arange(len(X)) % 3),
        jl.influence(jl.Logistic(), X, Y),
        jl.stability(key, jl.SelectFeatures(jl.GaussianNB(), k=1), X, Y, repeats=4),
        jl.Status.SINGULAR,
        jl.l1_path(KEEPING, X, Y, l1=[4.0, 1.0]),
        jl.sweep(KEEPING, X, Y, grid=PAIRS),
        jl.compare_optimizers(
            jl.Logistic(),
            X,
            Y,
            optimizers={"a": optax.sgd},
            learning_rates=[0.01, 0.02],
            max_steps=2,
        ),
        jl.fit(user_models.Probit(l2=0.0), X, Y, groups=np.arange(len(X)) // 2)._evidence,
        jl.Linear(coef=pd.Series({"size": 1.0, "depth": 2.0}), intercept=0.0),
    ]
    crossed = basis.Identity() + basis.Columns([0]) * basis.Columns([1])
    plain = jl.fit(jl.WithBasis(jl.GLM(l2=0.0), crossed), X, counts * X[::-1, 1])
    fits.append((plain, "X"))
    results += [plain.interval(X), plain.contrast(X[:2], X[2:4])]
    results += [plain.summary().terms, plain.summary().covariance]
    results.append(jl.report({"a": fits[0][0], "b": fits[2][0]}, X[::-1], Y))
    censored = np.column_stack([counts, Y == "yes"])
    fits += [(jl.fit(jl.Cox(l2=0.0), WIDE[:, :2], censored), "X")]
    fits += [(jl.fit(jl.Ordinal(l2=0.0), WIDE[:, :2], np.arange(12) % 3), "X")]
    results += [jl.loo(jl.Cox(), X, censored), jl.report(fits[-2][0], X / 9, censored, horizon=3)]
    return fits + [(result, None) for result in results]


def read(thing, rows=None):
    """All that is public of it, as plain values by path."""
    found = dict(_walk(thing, ""))
    if rows is not None:
        for method in ("predict", "log_proba", "log_score"):
            found |= _attempt(lambda m=method: getattr(thing, m)(ROWS[rows]), f".{method}()")
        found |= _attempt(thing.summary, ".summary()")
    return found


def _attempt(get, path):
    try:
        return dict(_walk(get(), path))
    except (TypeError, ValueError):  # this model has no such thing, or needs a `y` for it
        return {}


def _walk(thing, path):
    if isinstance(thing, dict | list | tuple):
        for key, each in thing.items() if isinstance(thing, dict) else enumerate(thing):
            yield from _walk(each, f"{path}[{key}]")
    elif hasattr(thing, "todense"):
        yield from _walk(thing.todense(), path)
    elif dataclasses.is_dataclass(thing):
        for name in dir(thing):
            if name[0] != "_" and not inspect.isfunction(getattr(type(thing), name, None)):
                yield from _attempt(lambda n=name: getattr(thing, n), f"{path}.{name}").items()
        keys = getattr(thing, "names", thing if hasattr(thing, "keys") else ())
        keys = () if hasattr(thing, "matrix") else keys  # a covariance takes two names
        yield from _walk({key: thing[key] for key in keys}, path)
    else:
        yield path, np.asarray(repr(thing) if callable(thing) else thing).tolist()


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", jl.FitWarning)
    samples = [(thing, rows, read(thing, rows)) for thing, rows in make()]
    with (FOLDER / f"format-{FORMAT}.pickle").open("xb") as file:
        pickle.dump(samples, file)
