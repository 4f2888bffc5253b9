"""The command that checks an accelerator. Its checks must be able to pass, and to fail."""

import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jaxlin as jl
from benchmarks import accelerator, accelerator_checks
from benchmarks.accelerator_checks import CHECKS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("`LDA`", "float32"), ("nested, by pairs", "float64"), ("gradient in `shrinkage`", "float32")],
)
def test_each_kind_of_check_passes(name, dtype):
    assert accelerator_checks.run_check(name, dtype)[-1] == "passed"


def test_a_wrong_number_or_a_slower_way_fails():
    wrong = replace(CHECKS["`LDA`"], model=jl.LDA(shrinkage=1e-4))
    assert wrong.run("float64").verdict == "FAILED: too far from the refits, beyond error_bound"
    assert (
        "Expanded left folds" in replace(CHECKS["`LDA`"], stage="Expanded").run("float64").verdict
    )
    assert "FAILED" in accelerator_checks.Finding(np.nan, 1, {}).verdict


def test_it_gives_up_at_its_deadline_and_says_what_is_missing(capsys):
    assert not accelerator.check_all(time.monotonic())
    accelerator.time_all(["cpu"], time.monotonic())
    assert capsys.readouterr().out.count("out of time") == 2 * (len(CHECKS) + len(accelerator.JOBS))


def test_it_needs_none_of_the_extras():
    extras = "sklearn", "pandas", "polars", "matplotlib", "pytest"
    script = f"import sys; sys.modules |= dict.fromkeys({extras}); import benchmarks.accelerator"
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1]).returncode
        == 0
    )
