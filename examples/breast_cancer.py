"""Exact leave-one-out for logistic regression on scikit-learn's breast cancer data."""

import time

from sklearn.datasets import load_breast_cancer

import jaxlin as jl

X, y = load_breast_cancer(return_X_y=True)
model = jl.Logistic(l2=1.0, standardize=True)

start = time.perf_counter()
held = jl.loo(model, X, y)
seconds = time.perf_counter() - start

print(f"Exact leave-one-out on {X.shape[0]} rows and {X.shape[1]} features")
print(f"error                {held.error:.4f}")
print(f"log loss             {held.log_loss:.6f}")
print(f"largest error bound  {held.error_bound.max():.2e}")
print(f"time                 {seconds:.2f} s")
