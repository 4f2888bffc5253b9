"""The closed forms refitted on really deleted rows, in NumPy and scikit-learn."""

from typing import Any

import numpy as np
from scipy import special, stats
from sklearn.naive_bayes import MultinomialNB

import jaxlin as jl


def held_out(model: Any, X: Any, y: np.ndarray, row: int) -> np.ndarray:
    """The row's log probabilities under the fit to all others."""
    kept = np.flatnonzero(np.arange(len(y)) != row)
    new, X, y = X[[row]], X[kept], y[kept]
    if isinstance(model, jl.MultinomialNB):
        return MultinomialNB(alpha=model.alpha).fit(X, y).predict_log_proba(new)[0]
    classes = [X[y == k] for k in range(y.max() + 1)]
    means = np.array([rows.mean(axis=0) for rows in classes])
    if isinstance(model, jl.GaussianNB):
        variances = [rows.var(axis=0) + model.var_smoothing * X.var(axis=0) for rows in classes]
        densities = stats.norm(means, np.sqrt(variances)).logpdf(new).sum(axis=1)
    elif isinstance(model, jl.LDA):
        densities = _log_densities(X - means[y], new - means, model.shrinkage)
    else:
        pairs = zip(classes, means, strict=True)
        densities = [_log_densities(rows - m, new - m, model.shrinkage)[0] for rows, m in pairs]
    return special.log_softmax(densities + np.log(np.bincount(y)))


def _log_densities(residuals: np.ndarray, points: np.ndarray, shrinkage: float) -> np.ndarray:
    """Up to a constant, by the residuals' singular vectors, which wide data has few of."""
    n, d = residuals.shape
    _, values, vectors = np.linalg.svd(residuals / np.sqrt(n), full_matrices=False)
    floor = shrinkage * np.sum(values**2) / d
    variances, along = (1 - shrinkage) * values**2 + floor, points @ vectors.T
    total = np.sum(along**2 / variances + np.log(variances), axis=1)
    if d > n:
        total += np.sum((points - along @ vectors) ** 2, axis=1) / floor + (d - n) * np.log(floor)
    return -total / 2
