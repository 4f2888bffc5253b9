"""A mesh gives the results of one device: on four virtual ones, and across two processes."""

import json
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from jaxlin._engine.checksum import checksum
from jaxlin._run import device
from jaxlin.evaluation._common import _runs
from jaxlin.optim._solver import read_solver
from tests import reference, two_hosts, user_models

pytestmark = pytest.mark.slow
X, Y = reference.sample(23, 3)
KEY = jax.random.key(0)


@pytest.fixture
def mesh():
    return jax.make_mesh((2, 2), ("hosts", "cards"), devices=jax.devices("cpu"))


@dataclass(frozen=True)
class Watched(user_models.Normal):
    """Notes which device fits without which row."""

    seen = []  # noqa: RUF012

    def fit(self, data):
        facts = jax.lax.axis_index(("hosts", "cards")), data.weights.argmin(), data.weights.min()
        jax.debug.callback(lambda *each: self.seen.append(tuple(map(int, each))), *facts)
        return super().fit(data)


def same(found, expected, atol=1e-9):
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), rtol=0, atol=atol)


def test_each_device_fits_its_own_share_of_the_folds(mesh):
    held = jl.loo(Watched(), X, mesh=mesh)
    jax.effects_barrier()
    devices, rows = np.array([each[:2] for each in Watched.seen if each[2] == 0]).T
    assert sorted(rows) == list(range(23)) and sorted(np.bincount(devices)) == [5, 6, 6, 6]
    assert_allclose(held.log_score, reference.refits(reference.unit_normal, X, None))


def test_loo_keeps_its_params_and_finishes_pending_folds(mesh):
    lopsided = X * np.where(np.arange(23)[:, None] == np.arange(3), 1e4, 1)
    options = {"groups": np.arange(23) % 14, "keep_params": True}
    model = jl.Logistic(standardize=True)
    same(jl.loo(model, lopsided, Y, mesh=mesh, **options), jl.loo(model, lopsided, Y, **options))


@pytest.mark.parametrize(
    "model", [jl.GLM(jl.families.Poisson()), user_models.ConvexCounts()], ids=repr
)
def test_a_numeric_y_keeps_its_means(model, mesh):
    offset = X[:, 0] / 3 if isinstance(model, jl.GLM) else None
    shared, alone = (jl.loo(model, X, Y + 1, offset=offset, mesh=each) for each in (mesh, None))
    assert not shared.status.any()
    assert_allclose(shared.predictions, alone.predictions, rtol=2e-6)


@pytest.mark.parametrize("n_features", [4, 500], ids=["narrow", "wide"])
def test_a_lasso_on_as_many_devices_as_cores_or_more(n_features, mesh):
    rows, model = reference.sample(72, n_features), jl.Logistic(l1=2.0, l2=0.0)
    shared, alone = (jl.loo(model, *rows, mesh=each) for each in (mesh, None))
    assert not shared.status.any()
    assert_allclose(shared.log_proba, alone.log_proba, rtol=0, atol=2e-6)


def test_a_report_on_a_selection(mesh):
    model, groups = jl.SelectFeatures(jl.LDA(), 2), np.arange(23) % 4
    shared, alone = (jl.report(model, X, Y, groups=groups, mesh=each) for each in (mesh, None))
    same(shared, alone)


def test_fewer_folds_than_devices_and_a_mesh_that_is_also_set_as_the_context(mesh):
    expected = jl.loo(jl.LDA(), X, Y, groups=np.arange(23) % 3)
    with jax.set_mesh(mesh):
        found = jl.loo(jl.LDA(), X, Y, groups=np.arange(23) % 3, mesh=mesh)
    same(found, expected)


def test_many_rows_are_screened_and_swept_on_all_devices(mesh):
    tall, y = reference.sample(4099, 2)
    tall[:50] *= 20
    same(jl.loo(jl.Logistic(), tall, y, mesh=mesh), jl.loo(jl.Logistic(), tall, y), atol=2e-6)


def test_devices_whose_floats_differ_in_the_last_digit_take_the_folds_in_one_order(mesh):
    """Equal rows tie in their influence, so each device's rounding would sort them its own way."""
    twins, y = np.tile(X[:12], (2, 1)), np.tile(Y[:12], 2)
    rng, everywhere = np.random.default_rng(0), NamedSharding(mesh, PartitionSpec())
    copies = [
        jax.device_put(twins * (1 + 1e-15 * rng.normal(size=twins.shape)), device)
        for device in mesh.devices.flat
    ]
    differing = jax.make_array_from_single_device_arrays(twins.shape, everywhere, copies)
    found = jax.jit(lambda X: jl.loo(jl.Logistic(), X, y, mesh=mesh).log_proba)(differing)
    assert_allclose(found, reference.refits(reference.logistic(2), twins, y), rtol=0, atol=1e-6)


def test_the_hosts_checksum_sees_classes_switches_and_optimizers():
    def calls():
        return [
            *(jl.LDA(), jl.QDA(), jl.Logistic(), jl.Logistic(balanced=True), X, X.reshape(3, 23)),
            *(jl.WithBasis(jl.LDA(), fn) for fn in (np.sin, lambda x: x)),
            *(read_solver(optax.sgd(rate)) for rate in (0.1, 0.2)),
        ]

    sums = list(map(checksum, calls()))
    assert len(set(sums)) == len(sums) and sums == list(map(checksum, calls()))


def test_gradients_are_those_of_finite_differences(mesh):
    def of_loo(shrinkage, mesh=None):
        return jl.loo(jl.LDA(shrinkage=shrinkage), X, Y, mesh=mesh).log_loss

    def of_sweep(shrinkage, mesh=None):
        grid = {"class_alpha": np.arange(5.0)}
        return jl.sweep(jl.LDA(shrinkage=shrinkage), X, Y, grid=grid, mesh=mesh).log_loss.sum()

    for loss in (of_loo, of_sweep):
        value, slope = jax.jit(jax.value_and_grad(loss), static_argnums=1)(0.3, mesh)
        with pytest.warns(jl.FitWarning) if loss is of_sweep else np.errstate():
            assert_allclose([value, slope], [loss(0.3), reference.slope(loss, 0.3, 1.0)], 1e-7)


@pytest.mark.filterwarnings("ignore:.*edge:jaxlin.FitWarning")
@pytest.mark.parametrize(("count", "small"), [(2, True), (7, True), (7, False), (150, True)])
def test_a_sweep_of_any_length(count, small, mesh, monkeypatch):
    monkeypatch.setattr(_runs, "SMALL", _runs.SMALL * small)
    grid = {"shrinkage": np.linspace(0, 1, count)}
    same(jl.sweep(jl.LDA(), X, Y, grid=grid, mesh=mesh), jl.sweep(jl.LDA(), X, Y, grid=grid))


@pytest.mark.parametrize(
    "verb",
    [
        lambda **mesh: jl.permutation_test(KEY, jl.LDA(), X, Y, n_permutations=42, **mesh),
        lambda **mesh: jl.learning_curve(KEY, jl.LDA(), X, Y, sizes=[9, 15], repeats=7, **mesh),
        lambda **mesh: jl.pair_auc(jl.LDA(), X, Y, **mesh),
        lambda **mesh: jl.compare({"lda": jl.LDA()}, X, Y, **mesh),
        lambda **mesh: jl.loo(jl.Tuned(jl.LDA(), grid={"shrinkage": [0, 0.9]}), X, Y, **mesh),
        lambda **mesh: jl.tune(jl.GaussianNB(), X, Y, over="var_smoothing", **mesh).log_loss,
    ],
    ids=["permutations", "draws", "pairs", "compare", "nested", "tune"],
)
def test_the_other_verbs(verb, mesh):
    same(verb(mesh=mesh), verb())


def test_what_is_no_mesh_is_refused():
    with pytest.raises(TypeError, match=r"mesh must be.*Mesh\(jax.devices\(\)"):
        jl.loo(jl.LDA(), X, Y, mesh=jax.devices())


def test_an_accelerators_larger_blocks_change_no_result(monkeypatch):
    tall, y = reference.sample(4200, 3)
    calls = [(model, tall, y) for model in (jl.Logistic(), jl.GaussianNB())]
    expected = [jl.loo(*call) for call in calls]
    monkeypatch.setattr(device, "_describe", lambda _: device.Device("cpu", 60 * 2**30))
    jax.clear_caches()
    assert device.scaled(32) == 960
    same([jl.loo(*call) for call in calls], expected, atol=2e-6)
    jax.clear_caches()


def test_a_vmap_of_outcomes_can_be_spread_by_shard_map():
    outcomes, each = np.random.default_rng(0).normal(size=(8, len(X))), jax.P("devices")
    mesh = jax.sharding.Mesh(jax.devices(), ("devices",))
    errors = jax.vmap(lambda y: jl.loo(jl.GLM(), X, y).squared_error)
    spread = jax.shard_map(errors, mesh=mesh, in_specs=each, out_specs=each, check_vma=False)
    expected = [jl.loo(jl.GLM(), X, y).squared_error for y in outcomes]
    np.testing.assert_allclose(jax.jit(spread)(outcomes), expected, rtol=1e-6)


def test_two_processes_each_do_their_share_and_both_get_all_results():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-m", "tests.two_hosts", address]
    options = {"cwd": Path(__file__).parents[2], "stdout": subprocess.PIPE, "text": True}
    hosts = [subprocess.Popen([*command, str(number)], **options) for number in range(2)]
    try:
        found = [json.loads(host.communicate(timeout=600)[0].splitlines()[-1]) for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    assert sorted(found[0]["rows"] + found[1]["rows"]) == list(range(23))
    assert_array_equal([len(each["rows"]) for each in found], [12, 11])
    expected = two_hosts.results(None)
    for each in found:
        assert each["refused"] == ["rows", "class", "switch", "method", "blocks", "within"]
        for name, values in expected.items():
            assert_allclose(each[name], values, rtol=0, atol=2e-6)
