"""How a pure JAX function runs: compiled, or evaluated at once. This folder knows no statistics."""
