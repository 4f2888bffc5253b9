"""Five sets that no line separates, each with a basis in which one does."""

import jax.numpy as jnp
import numpy as np

import jaxlin as jl
from jaxlin import basis

corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
grid = np.stack(np.meshgrid(*[[-2, -1, 1, 2]] * 2), axis=-1).reshape(-1, 2)
angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
circle = np.column_stack([np.cos(angles), np.sin(angles)])
line = np.linspace(-9, 9, 25)

# Each has its rows, its labels and its basis.
SETS = {
    "XOR": (corners, corners[:, 0] != corners[:, 1], basis.Sum() + basis.Product()),
    "quadrants": (grid, (grid[:, 0] > 0) == (grid[:, 1] > 0), basis.Product()),
    "rings": (np.vstack([circle, 3 * circle]), np.repeat(["inner", "outer"], 12), basis.Norm()),
    "interval": (line, (line > -1) & (line < 5), basis.Polynomial(degree=2)),
    "bands": (line, np.round(line / np.pi) % 2, basis.Identity() + jnp.cos),
}

if __name__ == "__main__":
    print(f"{'set':10} {'as given':10} in the basis")
    for name, (X, y, function) in SETS.items():
        print(f"{name:10} {jl.is_separable(X, y)!s:10} {jl.is_separable(function(X), y)}")
