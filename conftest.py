"""Settings for the tests and for the examples in docstrings."""

import gc
import os

import jax
import matplotlib
import pytest
from hypothesis import HealthCheck, settings

from jaxlin._run import program
from jaxlin._run.mode import current_mode

matplotlib.use("agg")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")

# The environment reaches the workers, which have a core each, and the processes that tests start.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# A run that compiles everything tests the code that users get. Any other compiles in haste.
if current_mode() != "always":
    jax.config.update("jax_disable_most_optimizations", True)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "true"
    if jax.__version_info__ < (0, 11):  # its older code generator takes a third of the time
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def compiled():
    """The names of the programs that XLA compiles during a test."""
    names = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


def group(item):
    """Tests that share traced programs: those of a file, or of one model."""
    params = getattr(getattr(item, "callspec", None), "params", {})
    case = type(params["estimator"].model).__name__ if "check" in params else params.get("case")
    return case if isinstance(case, str) else item.path.stem


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A group runs on one worker, without a break."""
    items.sort(key=group)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))
    # Tracing makes many objects that stay, and the collector would keep going through them all.
    gc.freeze()
    gc.set_threshold(100_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("on_cpu") and jax.default_backend() != "cpu":
        pytest.skip("an accelerator compiles every program")


def pytest_runtest_teardown(item, nextitem):
    """Each group starts afresh, so that what it compiles does not depend on its worker's past.

    Each compiled kernel also maps memory, and Linux ends a process that has 65,530 maps.
    """
    if nextitem is not None and group(nextitem) != group(item):
        jax.clear_caches()
        program._accounts.cache_clear()
