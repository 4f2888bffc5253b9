"""What cannot fit is refused with its size, by a process that could not get that much."""

import os
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
import scipy.sparse

import jaxlin as jl
from jaxlin._run import memory, threads

REQUESTS = """
import resource
import jax, numpy as np, scipy.sparse
import jaxlin as jl
from jaxlin.models import fisher, gaussian

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)
resource.setrlimit(resource.RLIMIT_DATA, (4 * 2**30, 4 * 2**30))

rng, million = np.random.default_rng(0), np.arange(10**6)
words = scipy.sparse.csr_array((np.ones(10**6), (million, million)))
wide, square = rng.normal(size=(4, 10**6)), rng.normal(size=(8000, 4000))
two = np.arange(4) % 2
fits = [jl.fit(model, wide, two) for model in (jl.QDA(shrinkage=0.5), jl.LDA(shrinkage=0.5))]
for request in [
    lambda: jl.loo(jl.Logistic(), words, million % 2, keep_params=True),
    lambda: jl.loo(jl.MultinomialNB(), words, million % 2, keep_params=True),
    lambda: jl.loo(jl.QDA(shrinkage=0.5), words, million % 2),
    lambda: jl.loo(jl.QDA(shrinkage=0.5), square, np.arange(8000) // 2),
    lambda: jl.fit(jl.MultinomialNB(), words, million // 2),
    lambda: fits[0].params.cov,
    lambda: fits[0].quadratic,
    lambda: fits[1].params.cov,
    lambda: gaussian.mle(wide),
    lambda: fisher.scatter(wide, two),
    lambda: jl.fit(jl.Gaussian(cov=1.0), wide),
    lambda: jl.basis.RBF(centers=million, width=1.0)(million),
]:
    try:
        request()
    except MemoryError as error:
        print(error)
"""
EXPECTED = [
    r"keep_params, 1,000,000 sets .* 8 MB each would need at least 16,000.0 GB.*jl.fit",
    r"keep_params, 1,000,000 sets .* 16 MB each",
    r"makes X dense.*\(1000000, 1000000\).* 16,000.0 GB.*MultinomialNB",
    r"QDA's factored covariances, of shape \(4000, 4000, 4000\).* 1,536.0 GB.*LDA",
    r"parameters would need at least 4,000.0 GB",
    r"cov, of shape \(2, 1000000, 1000000\).* 16,000.0 GB",
    r"quadratic form",
    r"cov, of shape \(1000000, 1000000\)",
    r"covariance.*shrinkage",
    r"scatters.*criterion",
    r"As a matrix, cov",
    r"basis's features.*smaller basis",
]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.slow
def test_each_request_names_its_size_and_an_alternative():
    done = subprocess.run([sys.executable, "-c", REQUESTS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for message, pattern in zip(done.stdout.splitlines(), EXPECTED, strict=True):
        assert re.search(pattern, message) and re.search(r"has [\d,.]+ GB left", message)


def run(script):
    start = "import resource, numpy as np, jaxlin as jl\nrng = np.random.default_rng(0)\n"
    done = subprocess.run([sys.executable, "-c", start + script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.slow
def test_a_fit_that_a_limit_on_addresses_leaves_no_room_for_is_refused():
    script = """
import psutil
X, y = rng.normal(size=(100_000, 500)), np.arange(100_000) % 2
jl.fit(jl.LDA(), X[:9000], y[:9000])
limit = psutil.Process().memory_info().vms + 2 * X.nbytes
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    jl.loo(jl.LDA(), X, y)
except MemoryError as error:
    print(error)
"""
    assert re.search(
        r"would need at least [\d.]+ GB, and this process, under its ulimit", run(script)
    )


@pytest.mark.skipif(sys.platform != "linux", reason="the unit of ru_maxrss differs")
@pytest.mark.slow
def test_folds_on_threads_share_one_copy_of_the_rows():
    script = """
X, y = rng.normal(size=(4000, 50)), np.arange(4000) % 2
X[np.arange(80), np.arange(80) % 50] = np.nan
jl.loo(jl.Encoded(jl.GaussianNB(), impute=True), X, y)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(run(script)) < 800_000  # kB. A copy for each chunk takes twice that


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")
@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("0::/", "memory.max"),
        ("4:cpu,memory:/docker/abc", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_containers_limit_counts(line, file, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    memory.OWN_GROUPS.write_text(f"3:pids:/\n{line}\n")
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("max\n")
    memory.check_fits(2**28, "It", "")
    (tmp_path / file).write_text(f"{2**28}\n")
    with pytest.raises(MemoryError, match="container or job"):
        memory.check_fits(2**28, "It", "")


def test_no_more_threads_run_than_the_process_has_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {5}, raising=False)
    assert threads.count_threads() == 1


X, Y, KEY = np.arange(20.0), np.arange(20) % 2, jax.random.key(0)
WORDS, MANY = scipy.sparse.eye_array(10**6, format="csr"), np.linspace(0.1, 0.9, 2100)


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        (lambda: jl.influence(jl.Logistic(), WORDS, np.arange(10**6) % 2), "1,000,000 folds"),
        (
            lambda: jl.Tuned(jl.GLM(), dict.fromkeys(["l1", "l2", "family.dispersion"], MANY)),
            "grid of 9,261,000,000 points",
        ),
        (lambda: jl.permutation_test(KEY, jl.LDA(), X, Y, n_permutations=10**12), "n_permutations"),
        (lambda: jl.permutations(KEY, Y, 10**12), "orders"),
        (lambda: jl.stability(KEY, jl.Logistic(l1=1.0), X, Y, repeats=10**12), "repeats"),
        (lambda: jl.learning_curve(KEY, jl.LDA(), X, Y, sizes=[9], repeats=10**12), "repeats"),
        (lambda: jl.l1_grid(jl.Logistic(), X, Y, size=10**12), "size"),
    ],
)
def test_a_job_whose_results_cannot_be_held_is_refused_before_any_fit(request_, named, compiled):
    with pytest.raises(MemoryError, match=named):
        request_()
    assert not compiled
