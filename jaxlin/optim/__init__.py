"""A driver for optax optimizers, and two optimizers that optax lacks."""

from jaxlin.optim._conjugate_gradient import conjugate_gradient
from jaxlin.optim._minimize import minimize
from jaxlin.optim._newton import newton

__all__ = ["conjugate_gradient", "minimize", "newton"]
