"""Run by `make installation`, outside the checkout, in an environment that has no extras."""

import importlib
import importlib.resources
import sys

import numpy as np

import jaxlin as jl

assert jl.__file__.startswith(sys.prefix), jl.__file__
assert (importlib.resources.files("jaxlin") / "py.typed").is_file()

# Without its row, a class has two of five.
held = jl.loo(jl.Logistic(), [0] * 6, [0, 0, 0, 1, 1, 1])
np.testing.assert_allclose(np.exp(held.log_score), 0.4, atol=1e-3)

for extra in ("plot", "sklearn"):
    try:
        importlib.import_module(f"jaxlin.{extra}")
    except ModuleNotFoundError as error:
        assert "pip install" in str(error), error
    else:
        raise AssertionError(f"This environment has the extra {extra}.")
print(f"jaxlin works as installed in {sys.prefix}.")
