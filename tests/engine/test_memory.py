"""What cannot fit is refused with its size, by a process that could not get that much."""

import re
import subprocess
import sys

import pytest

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
        assert re.search(pattern, message) and re.search(r"this machine has [\d,.]+ GB", message)
