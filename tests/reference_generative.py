"""The closed forms from their definitions, in NumPy's extended precision where there is one.

Each function gives a `predict(X, y, weights, X_new)` for `reference.refits`.
"""

import itertools

import numpy as np
from scipy import special, stats

LONG = np.longdouble


def classifier(n_classes, densities, class_prior=None, class_alpha=0.0):
    """`densities(X, y, weights, X_new)` gives a column for each class in `y`."""

    def predict(X, y, weights, X_new):
        seen, y = np.unique(y, return_inverse=True)
        X, weights, X_new = (np.asarray(each, LONG) for each in (X, weights, X_new))
        shares = np.array([weights[y == k].sum() + class_alpha for k in range(len(seen))])
        with np.errstate(divide="ignore", invalid="ignore"):
            joint = densities(X, y, weights, X_new)
            joint = joint + np.log(shares if class_prior is None else np.array(class_prior)[seen])
            joint -= joint.max(axis=1, keepdims=True)
            log_proba = np.full((len(X_new), n_classes), -np.inf)
            log_proba[:, seen] = joint - np.log(np.exp(joint).sum(axis=1, keepdims=True))
        return log_proba

    return predict


def each_class(density):
    """From `density(X, weights, X_new)` of one class's rows."""
    return lambda X, y, weights, X_new: np.column_stack(
        [density(X[y == k], weights[y == k], X_new) for k in range(y.max() + 1)]
    )


def mixed(*parts):
    return lambda X, y, weights, X_new: sum(
        densities(X[:, columns], y, weights, X_new[:, columns]) for densities, columns in parts
    )


def _times_log(count, probability):
    return np.where(count > 0, count * np.log(probability), 0)


def _sums(X, weights):
    """Of each column's values, and of their weights, without the missing ones."""
    return weights @ np.nan_to_num(X), weights @ ~np.isnan(X)


def multinomial(alpha=1.0):
    def density(X, weights, X_new):
        counts = _sums(X, weights)[0] + alpha
        return _times_log(X_new, counts / counts.sum()).sum(axis=1)

    return each_class(density)


def categorical(sizes, alpha=1.0):
    def density(X, weights, X_new):
        total = np.zeros(len(X_new), LONG)
        for j, size in enumerate(np.broadcast_to(sizes, X.shape[1])):
            counts = np.array([weights[X[:, j] == code].sum() + alpha for code in range(size)])
            for code in range(size):
                total[X_new[:, j] == code] += np.log(counts[code] / counts.sum())
        return total

    return each_class(density)


def bernoulli(alpha=1.0):
    def present(X):
        return np.where(np.isnan(X), np.nan, X > 0)

    return lambda X, y, weights, new: categorical(2, alpha)(present(X), y, weights, present(new))


def poisson_nb(shape=1.0, rate=1.0):
    def density(X, weights, X_new):
        events, time = _sums(X, weights)
        rates = (events + shape) / (time + rate)
        return np.nansum(stats.poisson.logpmf(X_new.astype(float), rates.astype(float)), axis=1)

    return each_class(density)


def _moments(X, weights):
    """Each column's weight, mean and sum of squares."""
    total, origin = _sums(X, weights)[1], np.fmax.reduce(X)
    mean = origin + _sums(X - origin, weights)[0] / total
    return total, mean, _sums((X - mean) ** 2, weights)[0]


def gaussian_nb(tie_classes=False, tie_features=False, var_smoothing=1e-9, smooth_by_largest=False):
    def densities(X, y, weights, X_new):
        by_class = [_moments(X[y == k], weights[y == k]) for k in range(y.max() + 1)]
        used = ~np.isnan(X).all(axis=0) & (tie_features | (np.fmax.reduce(X) > np.fmin.reduce(X)))
        if not used.any():
            return np.zeros((len(X_new), len(by_class)))
        total, mean, squares = np.array(by_class).transpose(1, 0, 2)[:, :, used]
        every, centre, scatter = _moments(X[:, used], weights)
        spread = np.mean(scatter / every) if tie_features else scatter / every
        tied = {"axis": (0,) * tie_classes + (1,) * tie_features, "keepdims": True}
        mean, total = np.where(total > 0, mean, centre), total.sum(**tied)
        variance = np.where(total > 0, squares.sum(**tied) / total, spread)
        variance += var_smoothing * (np.max(scatter / every) if smooth_by_largest else spread)
        terms = (X_new[:, None, used] - mean) ** 2 / variance + np.log(variance)
        return -np.nansum(terms, axis=2) / 2

    return densities


def _log_normal(residuals, cov):
    """By elimination, since LAPACK has no extended precision."""
    cov, residuals, total = cov.copy(), residuals.copy(), 0
    for j in range(len(cov)):
        total -= (residuals[:, j] ** 2 / cov[j, j] + np.log(2 * np.pi * cov[j, j])) / 2
        residuals -= np.outer(residuals[:, j], cov[j] / cov[j, j])
        cov -= np.outer(cov[:, j], cov[j] / cov[j, j])
    return total


def _shrunk(residuals, weights, shrinkage):
    cov, d = (residuals.T * weights) @ residuals / weights.sum(), residuals.shape[1]
    return (1 - shrinkage) * cov + shrinkage * np.trace(cov) / d * np.eye(d)


def gaussian(shrinkage=0.0):
    def predict(X, y, weights, X_new):
        X, weights = np.asarray(X, LONG), np.asarray(weights, LONG)
        mean = _moments(X, weights)[1]
        return _log_normal(X_new - mean, _shrunk(X - mean, weights, shrinkage))

    return predict


def gaussian_map(prior_mean, prior_cov, cov):
    def predict(X, y, weights, X_new):
        before, each = np.linalg.inv(prior_cov), np.linalg.inv(cov)
        mean = np.linalg.solve(
            before + weights.sum() * each, before @ prior_mean + each @ (weights @ X)
        )
        return np.atleast_1d(stats.multivariate_normal(mean, cov).logpdf(X_new))

    return predict


def qda(shrinkage=0.0):
    return each_class(lambda X, weights, X_new: gaussian(shrinkage)(X, None, weights, X_new))


def lda(shrinkage=0.0):
    def densities(X, y, weights, X_new):
        means = np.array([_moments(X[y == k], weights[y == k])[1] for k in range(y.max() + 1)])
        cov = _shrunk(X - means[y], weights, shrinkage)
        return np.column_stack([_log_normal(X_new - mean, cov) for mean in means])

    return densities


def fisher_min_error(shrinkage=0.0):
    even = classifier(2, lda(shrinkage), [0.5, 0.5])

    def predict(X, y, weights, X_new):
        odds, new = (np.diff(even(X, y, weights, each), axis=1)[:, 0] for each in (X, X_new))
        distinct = np.unique(odds)
        cuts = [*(distinct[:-1] + distinct[1:]) / 2, distinct[0] - 1, distinct[-1] + 1]
        cut = min(cuts, key=lambda cut: round(weights[(odds > cut) != y].sum(), 9))
        return special.log_expit(np.column_stack([cut - new, new - cut]))

    return predict


def poisson(shape=None, rate=None):
    def predict(X, y, weights, X_new):
        events, time = weights @ X[:, 0], weights.sum()
        if shape is None:
            return stats.poisson.logpmf(X_new[:, 0], events / time)
        return stats.nbinom.logpmf(X_new[:, 0], shape + events, (rate + time) / (rate + time + 1))

    return predict


def one_vs_rest(n_classes, two_classes):
    """Gives each class's log odds, or -inf if it has no rows."""

    def predict(X, y, weights, X_new):
        odds = np.full((len(X_new), n_classes), -np.inf)
        for k in np.unique(y):
            odds[:, k] = np.diff(two_classes(X, (y == k).astype(int), weights, X_new), axis=1)[:, 0]
        return odds

    return predict


def one_vs_one(n_classes, two_classes):
    """Gives each class's wins among those that have rows."""

    def predict(X, y, weights, X_new):
        wins = np.where(np.isin(np.arange(n_classes), y), 0, -np.inf) + np.zeros((len(X_new), 1))
        for pair in itertools.combinations(np.unique(y), 2):
            rows = np.isin(y, pair)
            log_proba = two_classes(X[rows], (y[rows] == pair[1]).astype(int), weights[rows], X_new)
            wins[np.arange(len(X_new)), np.take(pair, log_proba.argmax(axis=1))] += 1
        return wins

    return predict
