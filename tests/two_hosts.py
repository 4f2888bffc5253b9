"""One of two processes on loopback: `python -m tests.two_hosts ADDRESS NUMBER`."""

import json
import sys
import warnings
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

import jaxlin as jl
from jaxlin._run import device
from tests import reference, user_models

X, Y = reference.sample(23, 3)
FITTED_WITHOUT = []


@dataclass(frozen=True)
class Watched(user_models.Normal):
    def fit(self, data):
        jax.debug.callback(lambda w: FITTED_WITHOUT.extend(np.flatnonzero(w == 0)), data.weights)
        return super().fit(data)


def results(mesh):
    key, model, grid = jax.random.key(0), jl.LDA(), {"shrinkage": np.linspace(0, 1, 5)}
    with warnings.catch_warnings(action="ignore", category=jl.FitWarning):
        sweep = jl.sweep(model, X, Y, grid=grid, mesh=mesh)
    return {
        "loo": jl.loo(jl.Logistic(), X, Y, mesh=mesh).log_loss,
        "blocks": device.scaled(32),
        "traced": jax.jit(lambda X: jl.loo(model, X, Y, mesh=mesh).log_proba)(X),
        "sweep": sweep.log_loss,
        "null": jl.permutation_test(key, model, X, Y, n_permutations=40, mesh=mesh).null,
        "curve": jl.learning_curve(key, model, X, Y, sizes=[12], repeats=5, mesh=mesh).error,
    }


def refusals(mesh, number):
    """The calls that differ between the hosts, and are refused for that."""
    test = partial(jl.permutation_test, jax.random.key(0), jl.LDA(), X, Y)
    calls = {
        "rows": partial(jl.loo, jl.LDA(), X + number, Y),
        "class": partial(jl.loo, [jl.LDA(), jl.QDA()][number], X, Y),
        "switch": partial(jl.loo, jl.Logistic(balanced=bool(number)), X, Y),
        "method": partial(jl.loo, jl.LDA(), X, Y, method=["auto", "refit"][number]),
        "blocks": partial(test, blocks=2 * (np.arange(23) % (4 + number)) + Y),
        "within": partial(test, within=np.arange(23) % (2 + number)),
    }
    for name, call in calls.items():
        try:
            call(mesh=mesh)
        except ValueError as error:
            yield name if "different arguments" in str(error) else str(error)


def main(address, number):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.distributed.initialize(address, 2, number, coordinator_bind_address=address)
    mesh = jax.sharding.Mesh(jax.devices(), ("devices",))
    # As with two kinds of accelerator.
    device._describe = lambda _: device.Device("cpu", [2**32, 2**36][number])
    found = results(mesh)
    jl.loo(Watched(), X, mesh=mesh)
    jax.effects_barrier()
    found["refused"] = list(refusals(mesh, number))
    print(json.dumps(found | {"rows": FITTED_WITHOUT}, default=lambda a: np.asarray(a).tolist()))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
