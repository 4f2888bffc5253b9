"""When a program is evaluated, when it is compiled, and what comes back either way."""

import contextvars
import threading
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from jaxlin._run import memory_maps, program
from jaxlin._run.mode import VARIABLE, current_mode
from jaxlin._run.primitives.table import RULES
from jaxlin._run.program import Program
from tests.run.agreement import normal

pytestmark = pytest.mark.on_cpu
X = normal(5, 3)


@pytest.fixture(autouse=True)
def _as_users_have_it():
    with jl.compilation("auto"):
        yield


def squares():
    """A new program, with nothing on its account."""
    return Program(lambda x: jnp.sum(x**2, axis=0))


def countdown(n):
    return jax.lax.while_loop(lambda n: n > 0, lambda n: n - 1, n)


def test_a_small_call_is_evaluated_and_gives_the_arrays_that_jax_would(compiled):
    def fn(tree, scale):
        return {"sum": tree[0].sum() * scale, "rest": [tree[1], None, 2.0, scale > 0]}

    arguments = (X, np.arange(3, dtype=np.int8)), 1.5
    evaluated = Program(fn)(*arguments)
    assert not compiled
    with jl.compilation("always"):
        expected = Program(fn)(*arguments)
    assert len(compiled) == 1
    assert jax.tree.map(jax.typeof, evaluated) == jax.tree.map(jax.typeof, expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (evaluated, expected)), strict=True):
        assert isinstance(ours, jax.Array) and not ours.committed
        assert_allclose(ours, theirs, rtol=1e-14)


def test_a_result_shares_no_memory_with_its_arguments():
    given = np.zeros(1024)  # JAX would adopt an aligned array without a copy
    results = [Program(lambda x: x[start:])(given) for start in range(8)]  # noqa: B023
    given += 1
    assert not any(np.asarray(result).any() for result in results)


def test_the_layout_of_an_argument_does_not_change_a_digit():
    rows = normal(300, 40)
    assert_array_equal(squares()(rows), squares()(np.asfortranarray(rows)))


def test_a_program_is_compiled_once_its_work_adds_up_and_always_at_the_same_call(compiled):
    def calls_until_compiled():
        fn, calls = squares(), 0
        compiled.clear()
        while not compiled and calls < 1000:
            assert_allclose(fn(X), np.sum(X**2, axis=0))
            calls += 1
        fn(X)
        assert len(compiled) == 1
        return calls

    assert 10 < calls_until_compiled() == calls_until_compiled() < 1000


def test_each_shape_has_its_own_account(compiled):
    fn = squares()
    assert fn.expect(10**6, X) and not fn.expect(2, X[1:])
    fn(X[1:])
    assert not compiled
    fn(X)
    assert len(compiled) == 1


def test_much_work_or_a_large_array_is_compiled_at_once(compiled):
    Program(lambda x: jax.lax.fori_loop(0, 10**6, lambda _, x: x / 2, x))(1.0)
    assert len(compiled) == 1
    Program(lambda x: (x[:, None] * x[None]).max())(np.ones(int(program.LARGEST**0.5) + 1))
    assert len(compiled) == 2


def test_a_loop_that_proves_long_is_abandoned_and_compiled(compiled):
    fn = Program(countdown)
    assert fn(5).item() == 0 and not compiled
    assert fn(10**7).item() == 0 and len(compiled) == 1


def test_loops_within_a_loop_do_not_multiply_the_expected_work(compiled):
    def nested(n, depth):
        if depth == 0:
            return n - 1
        return jax.lax.while_loop(lambda n: n > 0, lambda n: nested(n, depth - 1), n)

    assert Program(lambda n: nested(n, 10))(3).item() == 0 and not compiled


def test_never_evaluates_however_much_work_there_is(compiled, monkeypatch):
    monkeypatch.setattr(program, "COMPILING", 0)
    monkeypatch.setattr(program, "COMPILING_EQUATION", 0)
    fn = squares()
    with jl.compilation("never"):
        fn(X)
        assert not fn.expect(10**6, X) and not compiled
    fn(X)
    assert len(compiled) == 1


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: jnp.fft.fft(x).real,
        lambda x: jax.lax.cond(x[0, 0] > 99, jnp.arcsinh, jnp.abs, x),
        lambda x: jax.lax.round(x * 0 + 0.5),
        lambda x: x.astype(jnp.bfloat16).astype(float),
        lambda x: x.at[0].apply(jnp.abs),
        lambda x: jax.pure_callback(np.negative, jax.ShapeDtypeStruct(X.shape, X.dtype), x),
        lambda x: jax.random.bits(jax.random.key(0, impl="rbg"), (3,), np.uint32) + x[0],
        lambda x: jax.lax.digamma(x * 0),
    ],
    ids=["primitive", "branch", "value", "type", "function", "callback", "key", "pole"],
)
def test_what_is_not_understood_is_compiled(fn, compiled):
    with jl.compilation("never"):
        found = Program(fn)(X)
    assert len(compiled) == 1
    assert_array_equal(found, jax.jit(fn)(X))


def test_so_is_an_effect(compiled):
    seen = []
    Program(lambda x: (jax.debug.callback(seen.append, x), x)[1])(1.0)
    jax.effects_barrier()
    assert len(seen) == len(compiled) == 1


@pytest.mark.parametrize(
    "drift",
    [
        {"params": frozenset(), "required": frozenset()},
        {"params": frozenset({"axes", "gone"}), "required": frozenset({"axes", "gone"})},
        {"build": lambda eqn, axes: lambda x: x},
    ],
    ids=["a new parameter", "a lost parameter", "another shape"],
)
def test_so_is_a_primitive_that_has_changed(drift, compiled, monkeypatch):
    monkeypatch.setitem(RULES, "reduce_sum", replace(RULES["reduce_sum"], **drift))
    assert_allclose(squares()(X), np.sum(X**2, axis=0))
    assert len(compiled) == 1


def test_compiled_calls_run_side_by_side_with_the_settings_of_their_caller(compiled):
    fn, calls = squares(), [(X + shift,) for shift in range(5)]
    assert fn.side_by_side(calls) is None  # cheaper to evaluate
    for x64 in True, False, True:
        with jl.compilation("always"), jax.enable_x64(x64):
            for found, call in zip(fn.side_by_side(calls), calls, strict=True):
                assert_array_equal(found, fn(*call), strict=True)
    assert len(compiled) == 2


def test_only_calls_with_an_unknown_operation_are_left_to_run_in_turn():
    batch = np.stack([4 * np.eye(2)] * 3)
    with jl.compilation("always"):
        assert_allclose(
            list(Program(jnp.linalg.cholesky).side_by_side([(batch,)] * 2)), [batch / 2] * 2
        )
        assert Program(jnp.fft.fft).side_by_side([(batch,)] * 2) is None


def test_an_array_that_many_calls_share_is_put_on_the_device_once():
    placed = program.on_device([(X, np.array([number])) for number in range(3)])
    assert all(rows is placed[0][0] and isinstance(rows, jax.Array) for rows, _ in placed)
    assert [int(number[0]) for _, number in placed] == [0, 1, 2]


def test_a_jax_without_lojax_compiles(compiled, monkeypatch):
    monkeypatch.setattr(program, "hasattr", lambda thing, name: name != "lojax", raising=False)
    assert_allclose(squares()(X), np.sum(X**2, axis=0))
    assert len(compiled) == 1


def test_a_transform_sees_the_jax_function():
    fn = squares()
    assert_allclose(jax.grad(lambda x: fn(x).sum())(X), 2 * X)
    assert_allclose(jax.vmap(fn)(X), np.sum(X**2, axis=1))
    assert_allclose(Program(jax.jacfwd(fn))(X).sum(axis=0), 2 * X)
    assert "reduce_sum" in str(jax.make_jaxpr(lambda: fn(X))())


def test_an_array_on_a_chosen_device_has_its_results_there():
    device = jax.devices("cpu")[-1]
    assert squares()(jax.device_put(X, device)).devices() == {device}
    with jax.default_device(device):
        assert squares()(X).devices() == {device}


def test_jaxs_debugging_switches_still_act():
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        Program(jnp.log)(-1.0)


def test_a_change_of_precision_is_seen():
    fn = squares()
    assert fn(X).dtype == np.float64
    with jax.enable_x64(False):
        assert fn(X).dtype == np.float32


def test_a_block_sets_the_mode_for_its_own_thread_and_the_environment_for_the_rest(monkeypatch):
    monkeypatch.setenv(VARIABLE, "always")
    elsewhere = []
    with pytest.raises(KeyError), jl.compilation("never"):
        thread = threading.Thread(target=lambda: elsewhere.append(current_mode()))
        thread.start(), thread.join()
        assert current_mode() == "never" and elsewhere == ["always"]
        raise KeyError
    assert current_mode() == "auto"


def test_a_misspelt_mode_is_refused(monkeypatch):
    monkeypatch.setenv(VARIABLE, "off")
    with pytest.raises(ValueError, match=f"{VARIABLE} must be"):
        contextvars.Context().run(squares(), X)
    refusal = pytest.raises(ValueError, match='"auto", "always" or "never", not \'off\'')
    with refusal, jl.compilation("off"):
        pass


@pytest.mark.skipif(not memory_maps.MAPS.exists(), reason="only Linux limits memory maps")
def test_a_loop_over_shapes_stays_within_its_memory_maps(monkeypatch, tmp_path):
    def count():
        return memory_maps.MAPS.read_bytes().count(b"\n")

    monkeypatch.setattr(memory_maps, "PROGRAMS_BETWEEN_COUNTS", 2)
    monkeypatch.setattr(memory_maps, "LIMIT", tmp_path / "limit")
    doubled, counts = Program(lambda x: jnp.sin(x).sum() + 2 * x), []
    jax.clear_caches()
    memory_maps.LIMIT.write_text("65530")
    with jl.compilation("always"):
        doubled(np.zeros(1))
        monkeypatch.setattr(memory_maps, "_kept", memory_maps._count()[1])
        memory_maps.LIMIT.write_text(str(limit := count() + 100))
        for size in range(2, 30):
            assert not np.asarray(doubled(np.zeros(size))).any()
            counts.append(count())
    assert np.diff(counts).min() < -20 and max(counts) < limit


def test_maps_of_files_are_no_reason_to_drop_programs(monkeypatch, tmp_path):
    of_a_file = "7f0000000000-7f0000001000 r--s 00000000 08:01 77 /data/part.npy\n"
    kernel = "7f0000001000-7f0000002000 r-xp 00000000 00:00 0 \n"
    for name, value in {"MAPS": tmp_path / "maps", "LIMIT": tmp_path / "limit", "_kept": 0}.items():
        monkeypatch.setattr(memory_maps, name, value)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    memory_maps.LIMIT.write_text("65530")

    def drops(n_kernels):
        memory_maps.MAPS.write_text(of_a_file * 50_000 + kernel * n_kernels)
        monkeypatch.setattr(memory_maps, "_new_programs", memory_maps.PROGRAMS_BETWEEN_COUNTS)
        return memory_maps.make_room()

    # Kernels that outlast a clearing, as the user's own executables do, do not cause another.
    assert [drops(200), drops(4500), drops(4500)] == [False, True, False]
