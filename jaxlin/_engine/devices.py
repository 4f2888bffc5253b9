"""Spreading work over a mesh. Without one, each function here does the plain thing.

Every device holds all arguments and gets all results, so every host takes the same decisions.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxlin._engine.checksum import checksum
from jaxlin._run.program import Program
from jaxlin._run.tracing import is_traced, on_host, runs_traced, unchanged

Mesh: TypeAlias = jax.sharding.Mesh | None
T = TypeVar("T")


def read_mesh(mesh: Any, *arguments: Any) -> Mesh:
    """Also refuses hosts whose `arguments` differ, since their shares would not add up."""
    if mesh is None:
        return None
    if not isinstance(mesh, jax.sharding.Mesh) or mesh.empty:
        raise TypeError(
            "mesh must be a jax.sharding.Mesh, such as "
            f'jax.sharding.Mesh(jax.devices(), ("devices",)), not {mesh!r}.'
        )
    if mesh.abstract_mesh != jax.sharding.get_abstract_mesh():  # unless `jax.set_mesh` insists
        mesh = jax.sharding.Mesh(mesh.devices, mesh.axis_names)  # no explicit axes enter the types
    if mesh.is_multi_process and not runs_traced(arguments):
        copies = spread(_own_copy, mesh, checksum(arguments), np.zeros(mesh.size))
        if np.ptp(np.asarray(copies)):
            raise ValueError(
                "The hosts of mesh were given different arguments. Each must pass all rows, and "
                "the same model, options and key."
            )
    return mesh


def count_devices(mesh: Mesh) -> int:
    return 1 if mesh is None else mesh.size


@partial(Program, n_static=2)
def spread(fn: Callable[[Any, Any], T], mesh: Mesh, shared: Any, items: Any) -> T:
    """`fn(shared, items)`, where each device takes an equal part of the items' first axis.

    Args:
        fn: A module's own function, so that its compiled program is found again.
    """
    if mesh is None:
        return fn(shared, items)

    def run(shared: Any, items: Any) -> T:
        place = jax.lax.axis_index(mesh.axis_names)
        own = jax.tree.map(lambda each: each.reshape(mesh.size, -1, *each.shape[1:])[place], items)
        return jax.lax.all_gather(fn(shared, own), mesh.axis_names, tiled=True)

    return _on_each_device(run, mesh)(shared, items)


def replicated(mesh: Mesh, tree: T) -> T:
    """Concrete arrays on every device, so that no call sends them again."""
    if mesh is None:
        return tree
    return jax.jit(unchanged, out_shardings=NamedSharding(mesh, PartitionSpec()))(tree)


def agreed(mesh: Mesh, values: Any) -> Any:
    """The first device's copy of what may differ by rounding, or by the hosts' clocks.

    A traced value is computed by each device for itself, on a single host too.
    """
    if mesh is None or not (mesh.is_multi_process or is_traced(values)):
        return values
    return on_host(_first_copy(mesh, values))


def fetch(tree: T) -> T:
    """As NumPy arrays. Ctrl-C interrupts this wait, but not the one inside `np.asarray`."""
    return jax.tree.map(np.asarray, jax.block_until_ready(tree))


@partial(jax.jit, static_argnums=0)
def _first_copy(mesh: jax.sharding.Mesh, values: Any) -> Any:
    def run(own: Any) -> Any:
        first = jax.lax.axis_index(mesh.axis_names) == 0
        return jax.lax.psum(jnp.where(first, own, 0), mesh.axis_names)

    return _on_each_device(run, mesh)(values)


def _on_each_device(fn: Callable[..., T], mesh: jax.sharding.Mesh) -> Callable[..., T]:
    # The check would make every loop, in a user's model too, declare that its start may vary.
    whole = PartitionSpec()
    return jax.shard_map(fn, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)


def _own_copy(shared: Any, _: Any) -> Any:
    return shared[None]
