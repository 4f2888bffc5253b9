"""Whole scripts that must end: with threads, several devices, forks, workers and Ctrl-C."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="forks and signals"),
]

ROOT = Path(__file__).parents[2]
# Two cores have two of XLA's threads, so two batches at once would be enough for a deadlock.
START = """
import os
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import jax, numpy as np
import jaxlin as jl
from tests import reference
"""


def run(script, **settings):
    command, environment = [sys.executable, "-c", START + script], os.environ | settings
    done = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_groups_in_two_threads_and_on_two_devices_end_and_agree():
    script = """
from concurrent.futures import ThreadPoolExecutor
jax.config.update("jax_num_cpu_devices", 2)
X, y = reference.sample(2000, 40)
def loss(mesh):
    return jl.loo(jl.Logistic(), X, y, groups=np.arange(2000) // 40, mesh=mesh).log_loss
with ThreadPoolExecutor(2) as pool:
    losses = list(pool.map(loss, [None] * 12))
losses += [loss(jax.sharding.Mesh(jax.devices(), ("devices",))) for _ in range(6)]
print(np.ptp(losses) < 1e-6, type(losses[0]).__name__)
"""
    assert run(script, JAXLIN_COMPILATION="always") == "True float64\n"


def test_a_users_model_with_a_factor_for_each_class_ends():
    script = """
from tests.run.test_lapack import ByClass
print(jl.loo(ByClass(), *reference.sample(800, 40, 4)).status.any())
"""
    assert run(script, JAXLIN_COMPILATION="always") == "False\n"


def test_a_fork_works_before_jax_has_run_and_is_refused_after():
    script = """
import multiprocessing, warnings
warnings.simplefilter("ignore")
def loss(_):
    return jl.loo(jl.LDA(), *reference.sample(20, 2)).log_loss
def in_a_fork():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.map(loss, [0])[0]
print(in_a_fork() == loss(0))
try:
    in_a_fork()
except RuntimeError as error:
    print(error)
"""
    printed = run(script)
    assert printed.startswith("True\nThis process was forked") and '"spawn"' in printed


def test_joblibs_workers_compute_in_float64_and_return_a_users_predictions():
    script = """
import joblib
from tests import user_models
class Counts(user_models.ConvexCounts):
    pass
X, y = reference.sample(20, 2)
def hold_out():
    return jl.loo(Counts(), X, y)
(theirs,) = joblib.Parallel(2)([joblib.delayed(hold_out)()])
print(theirs.predictions.dtype, np.abs(theirs.predictions - hold_out().predictions).max() < 1e-12)
"""
    assert run(script) == "float64 True\n"


@pytest.mark.parametrize("moment", ["compile_safely", "on_threads"])
def test_ctrl_c_ends_a_script_without_a_crash(moment):
    script = f"""
import signal
from jaxlin._run import program
signal.signal(signal.SIGINT, signal.default_int_handler)
def announced(*arguments, call=program.{moment}):
    if "on_threads" == "{moment}" or "spread" in arguments[0].as_text()[:99]:
        print(flush=True)
    return call(*arguments)
program.{moment} = announced
jl.loo(jl.PrincipalComponents(jl.Logistic(), 10, standardize=True), *reference.sample(1500, 120))
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", START + script], cwd=ROOT, **pipes) as process:
        process.stdout.readline()
        time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == -signal.SIGINT and errors.endswith("KeyboardInterrupt\n")
