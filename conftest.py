"""Settings for the tests and for the examples in docstrings."""

import jax
import pytest
from hypothesis import HealthCheck, settings

jax.config.update("jax_enable_x64", True)
# The tests spend their time compiling, and their arrays are small.
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share compiled programs go to one worker: those of a file, or of one model."""
    for item in items:
        case = getattr(getattr(item, "callspec", None), "params", {}).get("case")
        item.add_marker(pytest.mark.xdist_group(case if isinstance(case, str) else item.path.stem))
