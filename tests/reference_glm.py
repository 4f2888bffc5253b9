"""Generalised linear models in NumPy and SciPy, which share no code with jaxlin."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats


@dataclass(frozen=True)
class Law:
    """A family by its inverse link, that function's slope, its variance and its log density."""

    mean: object
    slope: object
    variance: object
    log_density: object
    link: object


def gaussian(dispersion=1.0):
    def log_density(y, mu):
        return stats.norm.logpdf(y, mu, dispersion**0.5)

    return Law(np.positive, np.ones_like, lambda mu: dispersion + 0 * mu, log_density, np.positive)


def poisson():
    return Law(np.exp, np.exp, np.positive, stats.poisson.logpmf, np.log)


def negative_binomial(dispersion=1.0):
    def log_density(y, mu):
        return stats.nbinom.logpmf(y, 1 / dispersion, 1 / (1 + dispersion * mu))

    return Law(np.exp, np.exp, lambda mu: mu + dispersion * mu**2, log_density, np.log)


def gamma(dispersion=1.0):
    def log_density(y, mu):
        return stats.gamma.logpdf(y, 1 / dispersion, scale=dispersion * mu)

    return Law(np.exp, np.exp, lambda mu: dispersion * mu**2, log_density, np.log)


def binomial():
    return Law(
        special.expit,
        lambda eta: special.expit(eta) * special.expit(-eta),
        lambda mu: mu * (1 - mu),
        lambda y, mu: special.xlogy(y, mu) + special.xlog1py(1 - y, -mu),
        special.logit,
    )


def fit(law, X, y, weights, offset=0.0, l2=1.0, standardize=False, intercept=True):
    """Fisher scoring by QR, so that no Hessian loses digits. It gives a function of rows."""
    penalty = np.broadcast_to(l2, X.shape[1:]).astype(float)
    origin = np.average(X, axis=0, weights=weights)
    penalty *= np.where(standardize, np.average((X - origin) ** 2, axis=0, weights=weights), 1)

    def design(X):
        return np.column_stack([X - origin, np.ones(len(X))]) if intercept else X

    rows, penalty = design(X), np.append(penalty, [0] * intercept)
    coef, previous = np.zeros(len(penalty)), np.inf
    if intercept:
        coef[-1] = law.link(np.average(y, weights=weights)) - np.mean(offset)
    for _ in range(2000):
        eta = rows @ coef + offset
        mu, slope = law.mean(eta), np.maximum(law.slope(eta), 1e-300)
        root = np.sqrt(weights / np.maximum(law.variance(mu), 1e-300))
        stacked = np.vstack([(root * slope)[:, None] * rows, np.diag(penalty**0.5)])
        q, r = np.linalg.qr(stacked)
        step = np.linalg.solve(r, np.append(root * (y - mu), -(penalty**0.5) * coef) @ q)
        if law.mean is np.positive:
            coef += step
            break
        moves = np.abs(rows @ step).max()
        coef += 0.7 * step / max(1, moves)  # scoring overshoots where the link is not canonical
        if moves < 1e-14 or previous <= moves < 1e-11:
            break
        previous = moves
    else:
        raise AssertionError("the reference did not converge")
    return lambda X_new: design(X_new) @ coef


def held_out_eta(law, X, y, weights=None, groups=None, offset=None, rows=None, **settings):
    """For all rows, or for those in `rows`, from refits without their groups."""
    n = len(y)
    weights, offset = np.ones(n) if weights is None else weights, np.zeros(n) + _or_zero(offset)
    groups = np.arange(n) if groups is None else np.asarray(groups)
    rows, eta = np.arange(n) if rows is None else np.asarray(rows), np.full(n, np.nan)
    for group in np.unique(groups[rows]):
        out = groups == group
        kept = ~out & (weights > 0)
        predict = fit(law, X[kept], y[kept], weights[kept], offset[kept], **settings)
        eta[out] = predict(X[out]) + offset[out]
    return eta[rows]


def predictor(law, **settings):
    """In the form that `reference.refits` takes. It gives linear predictors."""
    return lambda X, y, weights, X_new: fit(law, X, y, weights, **settings)(X_new)


def sample(kind, n, d, seed=0):
    """Rows, and responses that suit the family of this name."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    eta = 1 + X[:, :2].sum(axis=1) / 3
    draws = {
        "Gaussian": 5 * eta + 2 * rng.normal(size=n),
        "Poisson": rng.poisson(np.exp(eta)),
        "NegativeBinomial": rng.poisson(np.exp(eta) * rng.gamma(2, 1 / 2, n)),
        "Gamma": np.exp(eta) * rng.gamma(3, 1 / 3, n),
        "Binomial": rng.binomial(4, special.expit(eta - 1)) / 4,
    }
    return X, draws[kind].astype(float)


def _or_zero(offset):
    return 0 if offset is None else offset
