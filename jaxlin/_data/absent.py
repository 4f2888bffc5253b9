"""A setting of 0 that switches a feature off, and so must be known while tracing."""

from typing import Any

import jax


@jax.tree_util.register_static
class Absent(float):
    """The number 0, which is no leaf of a pytree. `jit`, `vmap` and `grad` pass it by."""

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (0.0,)  # so that no pickle names this class

    def __deepcopy__(self, memo: Any) -> "Absent":
        return self  # scikit-learn compares a parameter with its copy


ABSENT = Absent()
