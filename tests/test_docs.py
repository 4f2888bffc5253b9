"""The examples run."""

import os
import re
import runpy
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jaxlin as jl
from benchmarks import baseline, datasets, refits
from benchmarks.one_step import one_step_log_proba
from tests import reference, transforms
from tests import reference_generative as exact

ROOT = Path(__file__).parent.parent
MANUAL = sorted([*(ROOT / "docs").rglob("*.md"), ROOT / "CONTRIBUTING.md"])
# These set up JAX, so each block gets a process of its own.
APART = ("precision.md", "compiling.md", "devices.md")
ONE_SLURM_TASK = {"NTASKS": "1", "PROCID": "0", "LOCALID": "0", "STEP_NODELIST": "localhost"}


@pytest.fixture
def flag_off():
    """As a user's script starts. A page may turn the flag on."""
    jax.config.update("jax_enable_x64", False)
    yield
    jax.config.update("jax_enable_x64", True)


def code_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)


def run_code_blocks(page):
    names = {"__name__": "__main__"}
    exec("\n".join(code_blocks(page)), names)
    return names


def check_output(page, printed):
    shown = re.findall(r"```\n\n```text\n(.*?)```", page.read_text("utf-8"), re.S)
    assert shown and "assert " not in "".join(code_blocks(page))
    for output in shown:
        assert output in printed


@pytest.mark.usefixtures("flag_off")
def test_the_readme_prints_what_it_says(capsys):
    held = run_code_blocks(ROOT / "README.md")["held"]
    assert "error 0.02109, log loss 0.0759" in capsys.readouterr().out
    assert held.error_bound.max() < 1e-6


@pytest.mark.parametrize(
    "page", [p for p in MANUAL if code_blocks(p) and p.name not in APART], ids=lambda p: p.name
)
@pytest.mark.usefixtures("flag_off")
def test_a_page_prints_what_it_shows_and_draws_its_figures(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_code_blocks(page)
    check_output(page, capsys.readouterr().out)
    for drawn in tmp_path.glob("*.png"):
        assert f"figures/{drawn.name}" in page.read_text("utf-8")


def test_the_recipes_random_intercept_is_the_integral_that_it_stands_for():
    block = next(b for b in code_blocks(ROOT / "docs" / "recipes.md") if "RandomIntercept" in b)
    names = {"__name__": "__main__", "dataclass": dataclass, "jax": jax, "jnp": jax.numpy}
    exec(block.split("\n\n\nclinic =")[0], names := names | {"jl": jl, "np": np})
    x, y, groups = np.array([0.3, -1, 0.5, 2]), np.array([2.0, 0, 4, 7]), np.array([0, 0, 1, 1])
    params = {"intercept": 0.5, "coef": np.array([0.4]), "log_sd": np.log(0.6)}
    found = jl.log_posterior(names["RandomIntercept"](), params, x, y, groups=groups)

    def density(level, own):
        rates = np.exp(0.5 + 0.4 * x[own] + level)
        return stats.poisson.pmf(y[own], rates).prod() * stats.norm.pdf(level, scale=0.6)

    integrals = [integrate.quad(density, -6, 6, args=(groups == g,))[0] for g in (0, 1)]
    assert_allclose(found, np.log(integrals).sum(), rtol=1e-6)


@pytest.mark.parametrize("name", APART)
def test_so_do_those_that_need_a_process(name, tmp_path):
    for file, array in zip("Xy", reference.sample(20, 2), strict=True):
        np.save(tmp_path / file, array)
    slurm = {
        f"SLURM_{key}": v for key, v in (ONE_SLURM_TASK | {"JOB_ID": str(os.getpid())}).items()
    }
    printed = ""
    for block in code_blocks(ROOT / "docs" / name):
        command, settings = [sys.executable, "-c", block], os.environ | slurm
        run = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        printed += run.stdout
    check_output(ROOT / "docs" / name, printed)


def test_no_block_of_python_goes_by_another_name():
    fences = {
        fence for p in MANUAL for fence in re.findall(r"```(\w*)\n", p.read_text("utf-8"))[::2]
    }
    assert fences <= {"python", "sh", "text"}


@pytest.mark.usefixtures("flag_off")
def test_the_demo_prints_its_four_figures(capsys):
    runpy.run_path(str(ROOT / "examples" / "breast_cancer.py"))
    assert re.search(
        r"error +0.0211\nlog loss +0.0759.*\nlargest error.*\ntime", capsys.readouterr().out
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_benchmarks_references_are_what_they_claim(n_classes):
    X, y = reference.sample(60, 3, n_classes)
    expected = reference.refits(reference.logistic(n_classes), X, y)
    assert_allclose(baseline.tight_refits(False, X, y, np.arange(5)), expected[:5], atol=1e-9)
    model = jl.Logistic()
    full, unravel = ravel_pytree(jl.fit(model, X, y).params)

    def without_first_row(point):
        return jl.log_posterior(model, unravel(point), X[1:], y[1:])

    hessian, gradient = (
        transforms.jit(derivative(without_first_row))(full)
        for derivative in (jax.hessian, jax.grad)
    )
    stepped = unravel(full - np.linalg.pinv(hessian, 1e-10) @ gradient)
    assert_allclose(one_step_log_proba(model, X, y)[:1], model.log_proba(stepped, X[:1]), atol=1e-9)


@pytest.mark.parametrize(
    ("model", "densities", "n_features"),
    [
        (jl.GaussianNB(), exact.gaussian_nb(), 3),
        (jl.MultinomialNB(), exact.multinomial(), 3),
        (jl.QDA(), exact.qda(), 3),
        (jl.LDA(shrinkage=0.1), exact.lda(0.1), 30),
    ],
)
def test_the_benchmarks_closed_form_refits_follow_the_definitions(model, densities, n_features):
    X, y = reference.sample(20, n_features, 3)
    expected = reference.refits(exact.classifier(3, densities), np.abs(X), y)[7].astype(float)
    assert_allclose(refits.held_out(model, np.abs(X), y, 7), expected, atol=1e-12)


@pytest.mark.usefixtures("flag_off")
def test_the_separability_example_prints_five_sets(capsys):
    runpy.run_path(str(ROOT / "examples" / "separable.py"), run_name="__main__")
    assert len(re.findall(r"False +True", capsys.readouterr().out)) == 5


@pytest.mark.usefixtures("flag_off")
def test_the_study_prints_each_of_its_figures(capsys):
    runpy.run_path(str(ROOT / "examples" / "study.py"))["main"](n_permutations=19)
    stable = r"Stability.*frequency\n  gene[0-4] "  # the most stable gene is a true one
    figures = "Sweep", stable, "Comparison", "p = 0.05", "PairAUC", "Curve", "III", "risk"
    assert re.search(".*".join(figures), capsys.readouterr().out, re.S)


def test_the_benchmark_says_where_a_missing_set_is_published(capsys):
    assert datasets.load("sonar", None) is None
    assert "UCI" in capsys.readouterr().out
