"""Cox's model and proportional odds, by textbook formulas and without jaxlin."""

import numpy as np
from scipy.special import expit


def censored_sample(n, d, seed=0, digits=None):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    times = rng.exponential(size=n) * np.exp(-X[:, :2] @ [0.7, -0.5][:d])
    ends = rng.exponential(2.5, size=n)
    observed = np.minimum(times, ends)
    return X, np.column_stack(
        [observed if digits is None else observed.round(digits), times <= ends]
    )


def ordered_sample(n, d, seed=0, levels=4):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    latent = X[:, :2] @ [0.8, -0.5][:d] + rng.logistic(size=n)
    return X, np.argsort(np.argsort(latent)) * levels // n


def terms(y, weights, ties):
    """For each event: its time, its count, and the log of each row's weight in its denominator."""
    times, events, found = y[:, 0], (y[:, 1] > 0) & (weights > 0), []
    for time in np.unique(times[events]):
        tied = events & (times == time)
        for place in range(count := tied.sum()):
            fraction = place / count if ties == "efron" else 0
            found.append(
                [time, weights[tied].mean(), *weights * ((times >= time) - fraction * tied)]
            )
    table = np.reshape(found, (-1, 2 + len(y)))
    with np.errstate(divide="ignore"):
        return table[:, 0], table[:, 1], np.log(table[:, 2:])


def _log_sums(eta, logs):
    return np.logaddexp.reduce(eta + logs, axis=1)


def partial_likelihood(eta, y, weights, ties):
    _, counts, logs = terms(y, weights, ties)
    return (weights * y[:, 1]) @ eta - counts @ _log_sums(eta, logs)


def cumulative_hazard(eta, y, weights, ties, times):
    own, counts, logs = terms(y, weights, ties)
    return (own <= np.array(times)[:, None]) @ (counts * np.exp(-_log_sums(eta, logs)))


def _minimise(derivatives, start, l1):
    """Damped Newton steps, each to the minimum of its quadratic by coordinate descent."""

    def objective(w):
        return derivatives(w)[0] + l1 @ np.abs(w)

    w = start
    for _ in range(100):
        _, gradient, hessian = derivatives(w)
        z = w.copy() if l1.any() else w - np.linalg.lstsq(hessian, gradient, rcond=1e-15)[0]
        for _ in range(5000 * l1.any()):
            before = z.copy()
            for j in np.flatnonzero(np.diag(hessian) > 0):
                pull = hessian[j, j] * z[j] - gradient[j] - hessian[j] @ (z - w)
                z[j] = np.sign(pull) * max(abs(pull) - l1[j], 0) / hessian[j, j]
            if np.abs(z - before).max() < 1e-14 + 1e-4 * np.abs(z - w).max():
                break
        if np.abs(z - w).max(initial=0) < 1e-12:
            return z
        for _ in range(60):
            if objective(z) <= objective(w) + 1e-11 * (1 + abs(objective(w))):
                break
            z = (z + w) / 2
        w = z
    raise AssertionError("The reference has not converged.")


def _standardised(X, weights, standardize):
    centre = np.average(X, axis=0, weights=weights)
    sd = np.sqrt(np.average((X - centre) ** 2, axis=0, weights=weights))
    scale = sd if standardize else np.ones(X.shape[1])
    return (X - centre) / scale, centre, scale


def fit_cox(X, y, weights, *, l2=1.0, l1=0.0, standardize=False, ties="efron", offset=0.0):
    Z, _, scale = _standardised(X, weights, standardize)
    (_, counts, logs), ridge = terms(y, weights, ties), np.broadcast_to(l2, X.shape[1])
    events = weights * y[:, 1]

    def derivatives(w):
        eta = Z @ w + offset
        log_sums = _log_sums(eta, logs)
        p = np.exp(eta + logs - log_sums[:, None])
        expected, means = counts @ p, p @ Z
        value = ridge @ w**2 / 2 - events @ eta + counts @ log_sums
        hessian = np.diag(ridge) + Z.T * expected @ Z - means.T * counts @ means
        return value, ridge * w + (expected - events) @ Z, hessian

    return _minimise(derivatives, np.zeros(X.shape[1]), np.broadcast_to(l1, X.shape[1])) / scale


def cox(**settings):
    """As `reference.refits` takes it."""
    return lambda X, y, weights, X_new: X_new @ fit_cox(X, y, weights, **settings)


def fold_scores(X, y, weights, predict, ties, groups=None):
    """Verweij and van Houwelingen's, for each unit of a fold's weight."""
    groups, scores = np.arange(len(X)) if groups is None else groups, np.zeros(len(X))
    for group in np.unique(groups[weights > 0]):
        training = weights * (groups != group)
        eta = predict(X[training > 0], y[training > 0], training[training > 0], X)
        gain = partial_likelihood(eta, y, weights, ties) - partial_likelihood(
            eta, y, training, ties
        )
        scores[groups == group] = gain / np.sum(weights - training)
    return scores


def fit_ordinal(X, y, weights, *, l2=1.0, l1=0.0, standardize=False, offset=0.0):
    """The coefficients and the cutpoints, where each of the codes in `y` occurs."""
    Z, centre, scale = _standardised(X, weights, standardize)
    d, count = X.shape[1], y.max()
    ridge, slopes = (np.append(np.broadcast_to(each, d), np.zeros(count)) for each in (l2, l1))
    upper, lower = (np.hstack([-Z, np.eye(count + 2)[y + k, 1:-1]]) for k in (1, 0))

    def derivatives(w):
        a = np.where(y > 0, expit(lower @ w - offset), 0)
        b = np.where(y < count, expit(upper @ w - offset), 1)
        if not np.all(b > a):
            return np.inf, None, None
        da, db, p = a * (1 - a), b * (1 - b), b - a
        scores = (db[:, None] * upper - da[:, None] * lower) / p[:, None]
        hessian = scores.T * weights @ scores + np.diag(ridge)
        hessian += lower.T * (weights * da * (1 - 2 * a) / p) @ lower
        hessian -= upper.T * (weights * db * (1 - 2 * b) / p) @ upper
        return ridge @ w**2 / 2 - weights @ np.log(p), ridge * w - weights @ scores, hessian

    w = _minimise(derivatives, np.append(np.zeros(d), np.arange(count) - count / 2), slopes)
    return w[:d] / scale, w[d:] + centre @ (w[:d] / scale)


def level_probabilities(cutpoints, eta):
    return np.diff(expit(cutpoints - eta[:, None]), prepend=0, append=1)


def ordinal(n_levels, **settings):
    """As `reference.refits` takes it. A level without rows gets probability 0."""

    def predict(X, y, weights, X_new):
        kept = weights > 0
        seen, codes = np.unique(y[kept], return_inverse=True)
        coef, cutpoints = fit_ordinal(X[kept], codes, weights[kept], **settings)
        gaps = np.log(-np.expm1(-np.diff(cutpoints, prepend=-np.inf, append=np.inf)))
        margins = np.pad(cutpoints, 1, constant_values=(-np.inf, np.inf)) - (X_new @ coef)[:, None]
        found = np.full((len(X_new), n_levels), -np.inf)
        found[:, seen] = gaps - np.logaddexp(0, -margins[:, 1:]) - np.logaddexp(0, margins[:, :-1])
        return found

    return predict
