"""Answers in NumPy and SciPy that share no code with jaxlin, from rows that are really deleted."""

import numpy as np
from scipy import optimize, special


def sample(n, d, n_classes=2, seed=0):
    """Overlapping classes of nearly equal size."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) % n_classes)
    return rng.normal(size=(n, d)) + rng.normal(size=(n_classes, d))[y] / np.sqrt(d), y


def refits(predict, X, y, weights=None, groups=None):
    """`predict(X, y, weights, X_new)` for each group, given only the other rows."""
    weights = np.ones(len(X)) if weights is None else weights
    groups = np.arange(len(X)) if groups is None else groups
    rows = {}
    for group in np.unique(groups):
        out = groups == group
        kept = ~out & (weights > 0)
        values = predict(X[kept], None if y is None else y[kept], weights[kept], X[out])
        rows.update(zip(np.flatnonzero(out), values, strict=True))
    return np.array([rows[row] for row in range(len(X))])


def logistic(n_classes, l2=1.0, standardize=False, intercept=True, balanced=False):
    """Damped Newton steps, each a least-squares problem, so that no Hessian loses digits."""

    def predict(X, y, weights, X_new):
        penalty = np.broadcast_to(l2, X.shape[1:]).astype(float)
        mean = np.average(X, axis=0, weights=weights)
        varies = np.ptp(X, axis=0) > 0
        penalty *= np.where(standardize, np.average((X - mean) ** 2, axis=0, weights=weights), 1)
        used = varies | ~(np.asarray(standardize) | intercept)
        origin = np.median(X, axis=0) * intercept
        rows, new = ((each - origin)[:, used] for each in (X, X_new))
        penalty = penalty[used]
        if intercept:
            rows, new = (np.column_stack([each, np.ones(len(each))]) for each in (rows, new))
            penalty = np.append(penalty, 0)
        if balanced:
            weights = weights * weights.sum() / (n_classes * np.bincount(y, weights)[y])
        seen, y = np.unique(y, return_inverse=True)
        log_proba = np.full((len(new), n_classes), -np.inf)
        if len(seen) == 1:
            log_proba[:, seen] = 0
            return log_proba
        centring = np.eye(len(seen)) - 1 / len(seen)
        free = np.array([[0.0, 1.0]]) if n_classes == 2 else np.linalg.svd(centring)[2][:-1]
        coef = _newton(rows, np.eye(len(seen))[y], weights, penalty, free)
        log_proba[:, seen] = special.log_softmax(new @ coef @ free, axis=1)
        return log_proba

    return predict


def _newton(rows, own, weights, penalty, free):
    def state(coef):
        p = special.softmax(rows @ coef @ free, axis=1)
        residual = np.where(own, -(p * (1 - own)).sum(axis=1, keepdims=True), p)
        return p, rows.T @ (weights[:, None] * residual) @ free.T + penalty[:, None] * coef

    coef = np.zeros((rows.shape[1], len(free)))
    for _ in range(200):
        p, gradient = state(coef)
        root = np.sqrt(weights[:, None] * p)[..., None] * (free.T - (p @ free.T)[:, None])
        stacked = np.einsum("nkc,nd->nkdc", root, rows).reshape(-1, coef.size)
        prior = np.diag(np.sqrt(np.repeat(penalty, len(free))))
        upper = np.linalg.qr(np.vstack([stacked, prior]), mode="r")
        step = np.linalg.solve(upper, np.linalg.solve(upper.T, gradient.ravel()))
        step = step.reshape(coef.shape)
        moves, length = np.abs(rows @ step).max(), 1.0
        while length * moves > 0.1 and np.vdot(state(coef - length * step)[1], step) < 0:
            length /= 2
        coef = coef - length * step
        if np.all(np.abs(rows @ step) < 1e-8 + 1e-13 * np.abs(rows @ coef)):
            return coef
    raise AssertionError("the reference did not converge")


def probit(l2):
    def predict(X, y, weights, X_new):
        rows, new = (np.column_stack([each, np.ones(len(each))]) for each in (X, X_new))
        signed, penalty = (2 * y - 1)[:, None] * rows, np.append(np.full(X.shape[1], l2), 0)

        def gradient(coef):
            z = signed @ coef
            ratio = np.exp(-(z**2) / 2 - special.log_ndtr(z)) / np.sqrt(2 * np.pi)
            return penalty * coef - signed.T @ (weights * ratio)

        z = new @ optimize.root(gradient, np.zeros(len(penalty)), tol=1e-13).x
        return special.log_ndtr(np.column_stack([-z, z]))

    return predict


def unit_normal(X, y, weights, X_new):
    mean = np.average(X, axis=0, weights=weights)
    return np.sum(-((X_new - mean) ** 2) / 2 - np.log(2 * np.pi) / 2, axis=1)


def slope(fn, point, direction, h=1e-4):
    """The derivative along `direction`, by a five-point difference."""
    values = [float(fn(point + k * h * direction)) for k in (-2, -1, 1, 2)]
    return np.dot(values, [1, -8, 8, -1]) / (12 * h)
