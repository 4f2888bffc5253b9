"""What JAX's primitives do, in NumPy. Importing a module enters its rules in the table."""

from jaxlin._run.primitives import (  # noqa: F401
    control_flow,
    elementwise,
    indexing,
    linalg,
    reductions,
    shapes,
)
from jaxlin._run.primitives.calls import called_jaxpr
from jaxlin._run.primitives.random_keys import pack_keys
from jaxlin._run.primitives.table import Equation, Kernel, NotUnderstood, is_key, read_equation

__all__ = [
    "Equation",
    "Kernel",
    "NotUnderstood",
    "called_jaxpr",
    "is_key",
    "pack_keys",
    "read_equation",
]
