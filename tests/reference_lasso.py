"""The lasso in NumPy and SciPy, which shares no code and no method with jaxlin.

L-BFGS-B on each coefficient's positive and negative part finds the support. A root of the
optimality conditions on it gives the last digits, and all of those conditions are then asserted.
"""

import numpy as np
from scipy import optimize, special


def logistic(n_classes, balanced=False, offset=None, **settings):
    """In the form that `reference.refits` takes. With `offset`, that is the last column."""

    def predict(X, y, weights, X_new):
        factors = (weights.sum() / (n_classes * np.bincount(y, weights)[y])) ** balanced
        own, n_scores = np.eye(n_classes)[y], n_classes if n_classes > 2 else 1

        def log_proba(eta):
            return special.log_softmax(np.pad(eta, ((0, 0), (n_classes - n_scores, 0))), axis=1)

        def loss(eta):
            logs = log_proba(eta)
            residual = factors[:, None] * (np.exp(logs) - own)
            return -factors * np.sum(own * logs, axis=1), residual[:, -n_scores:]

        return log_proba(_scores(loss, n_scores, X, weights, X_new, offset, **settings))

    return predict


def regression(law, offset=None, **settings):
    """The same for a `reference_glm.Law`. It gives linear predictors."""

    def predict(X, y, weights, X_new):
        def loss(eta):
            mu = law.mean(eta[:, 0])
            residual = (mu - y) * law.slope(eta[:, 0]) / law.variance(mu)
            return -law.log_density(y, mu), residual[:, None]

        return _scores(loss, 1, X, weights, X_new, offset, **settings)[:, 0]

    return predict


def _scores(
    loss, n_scores, X, weights, X_new, offset, l1, l2=1.0, standardize=False, intercept=True
):
    shift = shift_new = 0
    if offset:
        (X, shift), (X_new, shift_new) = (np.split(each, [-1], axis=1) for each in (X, X_new))
    mean, used = np.average(X, axis=0, weights=weights), np.ptp(X, axis=0) > 0
    sd = np.where(standardize, np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weights)), 1)
    scale = np.where(used, 1 / np.where(used, sd, 1), 0)
    rows, new = (
        np.column_stack([(each - mean * intercept) * scale, np.full(len(each), intercept)])
        for each in (X, X_new)
    )
    l1, l2 = (np.append(np.zeros(len(used)) + each, 0).repeat(n_scores) for each in (l1, l2))

    def smooth(coef):
        values, residual = loss(rows @ coef.reshape(-1, n_scores) + shift)
        gradient = (rows.T @ (weights[:, None] * residual)).ravel()
        return weights @ values + l2 @ coef**2 / 2, gradient + l2 * coef

    return new @ _minimise(smooth, l1).reshape(-1, n_scores) + shift_new


def _minimise(smooth, l1):
    def in_parts(parts):
        positive, negative = np.split(parts, 2)
        value, gradient = smooth(positive - negative)
        return value + l1 @ (positive + negative), np.append(l1 + gradient, l1 - gradient)

    parts, options = np.zeros(2 * len(l1)), {"ftol": 0, "gtol": 1e-9, "maxcor": 30}
    for _ in range(10):
        bounds = optimize.Bounds(0, np.inf)
        parts = optimize.minimize(in_parts, parts, jac=True, bounds=bounds, options=options).x
        rough = np.subtract(*np.split(parts, 2))
        rough *= np.abs(rough) > 1e-9
        coef = _polish(smooth, rough, l1 * np.sign(rough), np.flatnonzero((rough != 0) | (l1 == 0)))
        if np.abs(least_subgradient(coef, smooth(coef)[1], l1)).max() < 1e-11 * max(l1.max(), 1):
            return coef
    raise AssertionError("the reference did not converge")


def _polish(smooth, coef, pull, support):
    """Chord steps, with a Hessian from differences, which may be singular."""
    steps = 1e-5 * np.eye(len(coef))[support]
    hessian = [(smooth(coef + step)[1] - smooth(coef - step)[1])[support] / 2e-5 for step in steps]
    inverse = np.linalg.pinv(np.reshape(hessian, (len(support),) * 2), rcond=1e-9)
    for _ in range(6):
        coef[support] -= inverse @ (smooth(coef)[1] + pull)[support]
    return coef


def least_subgradient(coef, gradient, l1):
    """It is 0 at the optimum, and only there."""
    return np.where(coef == 0, gradient - np.clip(gradient, -l1, l1), gradient + l1 * np.sign(coef))
