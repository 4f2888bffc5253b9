"""Approximate leave-one-out: one Newton step from the fit to all rows."""

import numpy as np
from scipy.special import log_softmax
from sklearn.preprocessing import StandardScaler

import jaxlin as jl


def one_step_log_proba(model: jl.Logistic, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """As is usual for this method, columns are scaled once, on all rows."""
    if model.standardize:
        X = StandardScaler().fit_transform(X)
    if X.shape[1] > len(X):
        X = np.linalg.qr(X.T, mode="r").T
    log_proba = np.asarray(jl.fit(jl.Logistic(l2=model.l2), X, y).log_proba(X))
    p, classes = np.exp(log_proba), np.eye(log_proba.shape[1])
    # The logits are `scores @ directions.T`: one score for two classes, else K that sum to zero.
    directions = (
        classes[:, 1:] if len(classes) == 2 else np.linalg.qr(classes - classes.mean())[0][:, :-1]
    )
    rank = directions.shape[1]
    curvature = directions.T @ (p[:, :, None] * (classes - p[:, None, :])) @ directions
    rows = np.column_stack([np.ones(len(X)), X])
    hessian = np.einsum("nkl,na,nb->akbl", curvature, rows, rows, optimize=True)
    size = rows.shape[1] * rank
    penalty = np.diag(np.repeat(np.append(0, np.full(X.shape[1], model.l2)), rank))
    inverse = np.linalg.inv(hessian.reshape(size, size) + penalty).reshape(hessian.shape)
    leverage = np.einsum("na,nb,akbl->nkl", rows, rows, inverse, optimize=True)
    residual = ((p - classes[y]) @ directions)[..., None]
    change = leverage @ np.linalg.solve(np.eye(rank) - curvature @ leverage, residual)
    return log_softmax(log_proba + change[..., 0] @ directions.T, axis=1)
