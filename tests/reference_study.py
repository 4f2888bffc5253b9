"""Selection, imputation, nesting and Firth's estimate, as explicit loops in NumPy and SciPy."""

import numpy as np
from scipy import optimize, special

from tests import reference


def anova(X, y, weights):
    """F times a common factor; -1 for a constant column."""
    means = np.array([np.average(X[y == k], 0, weights[y == k]) for k in np.unique(y)])
    means = means[np.unique(y, return_inverse=True)[1]]
    between = weights @ (means - np.average(X, 0, weights)) ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.ptp(X, axis=0) > 0, between / (weights @ (X - means) ** 2), -1)


def top(X, y, weights, k):
    return np.sort(np.argsort(-anova(X, y, weights).round(9), kind="stable")[:k])


def selected(predict, k):
    def on_selected(X, y, weights, X_new):
        columns = top(X, y, weights, k)
        return predict(X[:, columns], y, weights, X_new[:, columns])

    return on_selected


def on_components(predict, k, standardize=False):
    def on_scores(X, y, weights, X_new):
        mean = np.average(X, 0, weights)
        variance = np.average((X - mean) ** 2, 0, weights)
        scale = np.where(np.ptp(X, axis=0) > 0, np.sqrt(variance), 1) if standardize else 1
        X, X_new = (X - mean) / scale, (X_new - mean) / scale
        axes = np.linalg.eigh((X.T * weights) @ X)[1][:, ::-1][:, :k]
        return predict(X @ axes, y, weights, X_new @ axes)

    return on_scores


def imputed(predict):
    def on_filled(X, y, weights, X_new):
        means = np.ma.average(np.ma.masked_invalid(X), 0, weights).data
        X, X_new = (np.where(np.isnan(rows), means, rows) for rows in (X, X_new))
        return predict(X, y, weights, X_new)

    return on_filled


def loss(metric, log_proba, y, weights=None):
    log_proba = log_proba.astype(float)
    if metric == "error":
        return np.average(log_proba.argmax(axis=1) != y, weights=weights)
    return -np.average(log_proba[np.arange(len(y)), y], weights=weights)


def nested(predicts, X, y, weights=None, groups=None, metric="log_loss"):
    """Each row's held-out log probabilities, and the place in `predicts` that its fold chose."""
    weights = np.ones(len(y)) if weights is None else weights
    groups = np.arange(len(y)) if groups is None else groups
    values, chosen = np.zeros((len(y), y.max() + 1)), np.zeros(len(y), int)
    for group in np.unique(groups):
        out = groups == group
        rows = [each[~out & (weights > 0)] for each in (X, y, weights, groups)]
        losses = [loss(metric, reference.refits(one, *rows), *rows[1:3]) for one in predicts]
        chosen[out] = best = np.argmin(np.round(losses, 12))
        values[out] = predicts[best](*rows[:3], X[out])
    return values, chosen


def firth_objective(coef, rows, y, weights):
    z = rows @ coef
    curvature = weights * special.expit(z) * special.expit(-z)
    prior = np.linalg.slogdet(rows.T @ (curvature[:, None] * rows))[1] / 2
    return weights @ special.log_expit((2 * y - 1) * z) + prior


def firth_coef(rows, y, weights):
    """The root of the modified score equations."""

    def score(coef):
        p = special.expit(rows @ coef)
        leverage = np.sum(np.linalg.qr(np.sqrt(weights * p * (1 - p))[:, None] * rows)[0] ** 2, 1)
        return rows.T @ (weights * (y - p) + leverage * (0.5 - p))

    start = np.zeros(rows.shape[1])
    near = optimize.minimize(lambda coef: -firth_objective(coef, rows, y, weights), start).x
    return optimize.root(score, near, tol=1e-13).x


def firth(X, y, weights, X_new):
    rows, new = (np.column_stack([np.ones(len(each)), each]) for each in (X, X_new))
    z = new @ firth_coef(rows, y, weights)
    return special.log_expit(np.column_stack([-z, z]))
