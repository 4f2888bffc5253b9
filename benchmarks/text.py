"""Multinomial naive Bayes on 20 Newsgroups and on text messages, smoothed as leave-one-out says."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.feature_extraction.text import CountVectorizer

import jaxlin as jl
from benchmarks.datasets import read_arrays, read_table
from benchmarks.experiment import Results, main
from benchmarks.timing import print_table
from jaxlin import plot

CORPORA = {"whole posts": "20newsgroups", "stripped": "20newsgroups_stripped"}
ALPHAS = [1e-12, 1e-10, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0]
MESSAGES = ["URGENT! You have won a free prize. Call now to claim", "Running late, see you at six"]


def choose(X: Any, y: Any, groups: Any = None) -> jl.Sweep:
    """By the error: naive Bayes is overconfident, and its log loss says little of its labels."""
    return jl.sweep(jl.MultinomialNB(), X, y, groups=groups, grid={"alpha": ALPHAS}, metric="error")


def split_accuracy(X: Any, y: np.ndarray, test: np.ndarray) -> Results:
    """The vocabulary and the smoothing come from the training posts alone."""
    X = X[:, np.flatnonzero(X[~test].sum(axis=0))]
    model = choose(X[~test], y[~test]).best
    said = jl.fit(model, X[~test], y[~test]).predict(X[test])
    return {"alpha": model.alpha, "accuracy": np.mean(said == y[test])}


def newsgroups(X: Any, y: np.ndarray, later: np.ndarray) -> Results:
    sweep = choose(X, y)
    third = np.asarray(jl.kfold(jax.random.key(0), y, 3)) == 0
    return {
        "misses": dict(zip(map(str, ALPHAS), np.rint(sweep.error * len(y)), strict=True)),
        "leave-one-out": {"alpha": sweep.best.alpha, "accuracy": 1 - sweep.error[sweep.best_index]},
        "random third": split_accuracy(X, y, third),
        "by date": split_accuracy(X, y, later),
        "_sweep": sweep,
    }


def spam_filter(table: pd.DataFrame) -> Results:
    """A message that occurs twice counts once, or its copy would give its label away."""
    table = table.drop_duplicates("text")
    tested = np.asarray(jl.kfold(jax.random.key(0), table["target"], 3)) == 0
    train, test, words = table[~tested], table[tested], CountVectorizer()
    X = words.fit_transform(train["text"])
    sweep = choose(X, train["target"])
    fitted = jl.fit(sweep.best, X, train["target"])
    said = fitted.predict(words.transform(test["text"]))
    return {
        "alpha": sweep.best.alpha,
        "leave_one_out_error": sweep.error[sweep.best_index],
        "confusion": pd.crosstab(test["target"].to_numpy(), said).to_numpy(),
        "examples": dict(zip(MESSAGES, fitted.predict(words.transform(MESSAGES)), strict=True)),
        "spam_words": words.get_feature_names_out()[np.argsort(-fitted.linear.coef)[:8]],
        "_sweep": sweep,
    }


def run(directory: Path) -> Results:
    results = {}
    for name, file in CORPORA.items():
        arrays = read_arrays(directory, file)
        results[name] = newsgroups(arrays["X"], arrays["y"], arrays["is_test"].astype(bool))
    splits = "leave-one-out", "random third", "by date"
    rows = [
        [name, *(f"{found['misses'][alpha]:.0f}" for alpha in ("1.0", "0.1"))]
        + [f"{found[split]['accuracy']:.1%} ({found[split]['alpha']:g})" for split in splits]
        for name, found in results.items()
    ]
    print_table("|".join(["corpus", "misses at 1", "misses at 0.1", *splits]), rows)
    results["text messages"] = found = spam_filter(read_table(directory, "sms_spam"))
    print(*(f"\n{key}: {value}" for key, value in found.items() if key != "_sweep"))
    return results


def draw(results: Results) -> Figure:
    figure = Figure((4 * len(results), 3.8), layout="constrained")
    for ax, (name, found) in zip(figure.subplots(1, len(results)), results.items(), strict=True):
        title = f"20 Newsgroups, {name}" if name in CORPORA else name.capitalize()
        plot.sweep(found["_sweep"], ax=ax).set_title(title)
    return figure


if __name__ == "__main__":
    main("text", __doc__, run, draw, [*(f"{n}.npz" for n in CORPORA.values()), "sms_spam.csv.gz"])
