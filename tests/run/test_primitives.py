"""Each primitive's NumPy rule against JAX itself."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxlin._run.blockwise import blockwise
from jaxlin._run.primitives.calls import CALLS
from jaxlin._run.primitives.table import RULES
from jaxlin._run.reductions import reduce_together
from tests.run.agreement import FLOATS, INTEGERS, assert_agree, edges, every, normal

pytestmark = pytest.mark.optimised

NUMBERS = *FLOATS, *INTEGERS
SIGNED = *FLOATS, np.int32, np.int8
BITS = *INTEGERS, bool
MODES = "clip", "fill"
# Each version of JAX writes some of the cases with other primitives.
UNUSED = (
    {"log2", "one_minus_square", "polynomial"}
    if jax.__version_info__ < (0, 12)
    else {"closed_call"}
)

CASES = {}  # for each primitive, the calls that use it
ROUNDINGS = {}  # by which its results may differ, where that is more than a few


def elementwise(names, count, dtypes, functions=None, values=edges):
    for name in names.split():
        fn = (functions or {}).get(name) or getattr(lax, name)
        CASES[name] = [(fn, *every(count, values(dtype))) for dtype in dtypes]


def moderate(dtype):
    """Beyond these, one library or the other loses digits of a special function."""
    values = edges(dtype)
    ordinary = (abs(values) > 0.01) & (abs(values) < 50)
    return values[ordinary | (values == 0) | ~np.isfinite(values)]


def without_poles(dtype):
    values = moderate(dtype)
    return values[(values != 0) & ~np.isinf(values)]


def with_denormals(dtype):
    return np.append(edges(dtype), np.finfo(dtype).smallest_subnormal * np.array([9, -9], dtype))


BITWISE = {name: getattr(lax, f"bitwise_{name}") for name in ("and", "or", "xor", "not")}
elementwise("abs neg sign", 1, SIGNED)
elementwise("ceil floor is_finite square sqrt rsqrt atan tanh", 1, FLOATS)
elementwise("exp expm1 log log1p logistic sin cos tan", 1, FLOATS)
elementwise("erf erfc", 1, FLOATS, values=moderate)
elementwise("lgamma", 1, FLOATS, {"lgamma": lambda x: lax.lgamma(x) + 1}, moderate)  # 0 at 1 and 2
elementwise("digamma", 1, FLOATS, values=without_poles)
elementwise("igamma igammac", 2, FLOATS, values=without_poles)
elementwise("add sub mul div rem max min", 2, NUMBERS)
elementwise("eq ne lt le gt ge", 2, NUMBERS)
elementwise("pow", 2, FLOATS)
elementwise("clamp", 3, (np.float64, np.int32))
elementwise("and or xor", 2, BITS, BITWISE)
elementwise("not", 1, BITS, BITWISE)
elementwise("shift_left shift_right_logical shift_right_arithmetic", 2, INTEGERS)
elementwise("round", 1, FLOATS, {"round": jnp.round})
elementwise("log2", 1, FLOATS, {"log2": jnp.log2})
ROUNDINGS |= dict.fromkeys(["erfc", "lgamma", "digamma", "igamma", "igammac", "log2"], 2000)
ROUNDINGS |= dict.fromkeys(["expm1", "log1p", "tanh"], 200)

CASES["gt"] += [(lambda x: x > 0, with_denormals(dtype)) for dtype in FLOATS]
CASES["mul"] += [(lambda x: x * x * 1e30 > 0, edges(dtype)) for dtype in FLOATS]  # underflows
CASES["add"] += [(lax.add, normal(3, 1), normal(1, 4)), (lambda x: x + 1, edges(np.float32))]
CASES["pow"] += [(lambda x: x**0.5, edges(np.float64)), (lax.pow, normal(4), np.arange(-1, 3))]
CASES["integer_pow"] = [
    (partial(lax.integer_pow, y=y), edges(dtype))
    for dtype in (np.float64, np.int32)
    for y in range(-3 * (dtype is np.float64), 6)
]
for name in ("igamma", "igammac"):
    CASES[name] += [(getattr(lax, name), np.full(2, 1.5), np.array([0, np.inf]))]
CASES["add_any"] = [(jax.grad(lambda x: jnp.sum(x * x)), edges(np.float64))]
CASES["one_minus_square"] = [(jax.vmap(jax.grad(jnp.arctanh)), moderate(np.float64))]
CASES["polynomial"] = [(jnp.polyval, np.array([0.5, 0, 2, 0, 3]), moderate(np.float64))]
CASES["lt_to"] = CASES["le_to"] = [
    (partial(jnp.searchsorted, side=side, method=method), np.sort(values), values)
    for values in (edges(np.float64), edges(np.int32))
    for side in ("left", "right")
    for method in ("scan", "compare_all")
]
CASES["select_n"] = [
    (lax.select, edges(np.float64) > 0, edges(np.float64), -edges(np.float64)),
    (lax.select, np.True_, normal(3), -normal(3)),
    (lax.select_n, np.array([2, 0, 1], np.int32), *normal(3, 3)),
]
CASES["convert_element_type"] = [
    (partial(lax.convert_element_type, new_dtype=new), edges(old))
    for old in (*NUMBERS, bool)
    for new in (*NUMBERS, bool)
]
CASES["bitcast_convert_type"] = [
    (partial(lax.bitcast_convert_type, new_dtype=new), edges(old))
    for old, new in [(np.float32, np.uint32), (np.float64, np.int64), (np.int32, np.uint32)]
]

BOX, EMPTY = normal(2, 3, 4), normal(0, 3)
CASES |= {
    "copy": [(jnp.copy, BOX)],
    "stop_gradient": [(lambda x: lax.stop_gradient(x), BOX)],
    "optimization_barrier": [
        (lax.optimization_barrier, (BOX, edges(np.int8))),
        (jax.grad(lambda *pair: lax.optimization_barrier(pair)[0]), 1.0, np.arange(3)),
    ],
    "device_put": [(jax.device_put, (BOX, EMPTY))],
    "empty": [(lambda: lax.empty((2, 3), np.int32) * 0,)],
    "iota": [
        (partial(lax.broadcasted_iota, dtype, (2, 3, 4), axis),)
        for axis, dtype in enumerate([np.int32, np.float32, np.uint32])
    ],
    "broadcast_in_dim": [
        (partial(lax.broadcast_in_dim, shape=shape, broadcast_dimensions=(0, 2)), normal(2, 1))
        for shape in [(2, 1, 1), (2, 3, 4), (2, 40, 40), (2, 0, 3)]
    ],
    "reshape": [
        (lambda x: x.T.reshape(6, 4), BOX),
        (partial(lax.reshape, new_sizes=(4, 6), dimensions=(1, 2, 0)), BOX),
        (lambda x: x.reshape(3, 0), EMPTY),
    ],
    "squeeze": [(partial(lax.squeeze, dimensions=(0, 2)), normal(1, 3, 1, 1))],
    "transpose": [(partial(lax.transpose, permutation=(1, 2, 0)), BOX)],
    "rev": [(partial(lax.rev, dimensions=axes), BOX) for axes in [(1,), (0, 2)]],
    "slice": [
        (lambda x: lax.slice(x, (0, 1, 1), (2, 1, 4)), BOX),
        (lambda x: lax.slice(x, (1, 0, 1), (2, 3, 4), (1, 2, 2)), BOX),
    ],
    "split": [(partial(lax.split, sizes=(1, 0, 3), axis=2), BOX)],
    "unstack": [(partial(jnp.unstack, axis=1), BOX), (jnp.unstack, normal(2))],
    "concatenate": [(partial(lax.concatenate, dimension=0), [normal(2, 3), EMPTY, normal(1, 3)])],
    "stack": [(partial(jnp.stack, axis=axis), [BOX, -BOX]) for axis in (0, 2)],
    "tile": [(partial(jnp.tile, reps=(2, 1, 3)), BOX)],
    "pad": [
        (partial(lax.pad, padding_config=config), x, np.nan)
        for x in (normal(4, 3), EMPTY)
        for config in [
            [(1, 2, 0), (0, 0, 2)],
            [(-1, 3, 1), (2, -2, 1)],
            [(2, -1, 0), (-4, 2, 0)],
            [(0, 0, 0), (2, -4, 0)],
        ]
    ],
}


def table(dtype):
    """Columns with ties, with a NaN, and with infinities."""
    values = edges(dtype)
    if np.issubdtype(dtype, np.floating):  # sums of the extremes would depend on their order
        values = np.array([0, -0.0, 0.5, 1, 1, 2, -3, np.inf, -np.inf, np.nan], dtype)
    return np.random.default_rng(0).choice(values, (4, 3, 9))


for name in ("and", "or", "max", "min", "sum", "prod"):
    CASES[f"reduce_{name}"] = [
        (partial(getattr(lax, f"reduce_{name}"), axes=axes), table(dtype))
        for dtype in (BITS if name in ("and", "or") else NUMBERS)
        for axes in [(0,), (0, 1), (0, 1, 2)]
    ]
CASES["reduce_sum"] += [
    (jnp.sum, EMPTY),
    (partial(jnp.sum, axis=0), 1 + normal(3000, 2, dtype=np.float32) ** 2),
]
CASES["cumlogsumexp"] = [
    (
        partial(lax.cumlogsumexp, axis=axis, reverse=reverse),
        np.array([[-1e30, 2], [-np.inf, 900], [1, -3]], dtype),
    )
    for dtype in (np.float64, np.float32)
    for axis, reverse in [(0, False), (1, True)]
]
for name in ("cummax", "cummin", "cumsum", "cumprod"):
    CASES[name] = [
        (partial(getattr(lax, name), axis=axis, reverse=reverse), table(dtype))
        for dtype in (np.float64, np.float32, np.int32)
        for axis, reverse in [(0, False), (1, True)]
    ]
for name in ("argmax", "argmin"):
    CASES[name] = [(partial(getattr(jnp, name), axis=1), table(dtype)) for dtype in (*SIGNED, bool)]
CASES["sort"] = [
    *[(partial(jnp.argsort, axis=2), table(dtype)) for dtype in (*SIGNED, bool)],
    (jnp.argsort, np.append(edges(np.float64), -np.nan)),
    (partial(lax.sort, dimension=0, num_keys=2), (table(bool), table(np.float32), table(np.int32))),
]
CASES["reduce"] = [
    (lambda a, b: reduce_together(sums=[a, a * b], maxima=[b]), normal(7), normal(7)),
    (lambda a, b: reduce_together(maxima=[a, b]), edges(np.float64), -edges(np.float64)),
]
CASES["top_k"] = [(partial(lax.top_k, k=k), table(dtype)) for dtype in SIGNED for k in (1, 9)]

STARTS = [(0, 0, 0), (1, 1, 2), (-1, 9, -9)]
CASES["dynamic_slice"] = [
    (partial(lax.dynamic_slice, slice_sizes=(1, 2, 2), allow_negative_indices=wraps), BOX, starts)
    for starts in STARTS
    for wraps in (True, False)
]
CASES["dynamic_update_slice"] = [
    (partial(lax.dynamic_update_slice, allow_negative_indices=False), BOX, normal(1, 2, 2), starts)
    for starts in STARTS
]

PLACES = np.array([[2, 0], [-1, 7], [-9, 1]])  # some count from the end, and some are out of range
INDEXERS = [
    lambda x, i: x.at[:, i],
    lambda x, i: x.at[i % 2, :, i],
    lambda x, i: x.at[1, i[:, 0], 1:3],
    lambda x, i: x.at[..., i[:0]],
]


def get(indexer, mode, x, i):
    return indexer(x, i).get(mode=mode)


def update(method, indexer, mode, x, i):
    """Equal places get equal updates, since `set` may keep any of them."""
    return getattr(indexer(x, i), method)(1 - 2 * get(indexer, "clip", x, i), mode=mode)


CASES["gather"] = [
    *[(partial(get, each, mode), BOX, PLACES) for each in INDEXERS for mode in MODES],
    *[(partial(get, INDEXERS[0], "fill"), table(dtype), PLACES) for dtype in (np.int32, bool)],
    (partial(jnp.take_along_axis, axis=1), normal(3, 4), PLACES),
    (partial(jnp.take, axis=0), EMPTY.T, PLACES),
    (jax.vmap(lambda x, i: lax.dynamic_slice(x, (i,), (2,))), normal(3, 4), PLACES[:, 1]),
]
for name, method in {"": "set", "-add": "add", "-max": "max", "-min": "min", "-mul": "mul"}.items():
    method = method.replace("mul", "multiply")
    CASES[f"scatter{name}"] = [
        *[
            (partial(update, method, each, mode), BOX, PLACES)
            for each in INDEXERS
            for mode in MODES
        ],
        (partial(update, method, INDEXERS[0], "fill"), table(np.float32), PLACES),
        (jax.vmap(partial(update, method, lambda x, i: x.at[i], "fill")), normal(3, 4), PLACES),
    ]
CASES["scatter"] += [
    (jax.vmap(lambda x, i: lax.dynamic_update_slice(x, -x[:2], (i,))), normal(3, 4), PLACES[:, 1])
]
CASES["scatter-add"] += [(partial(jax.ops.segment_sum, num_segments=3), normal(6), PLACES.ravel())]


def positive(*shape, dtype=np.float64):
    """Their sums do not cancel, so a relative tolerance suits them."""
    return 1 + normal(*shape, dtype=dtype) ** 2


def definite(*shape, dtype=np.float64):
    root = positive(*shape, shape[-1], dtype=dtype)
    return root @ root.mT + 50 * np.eye(shape[-1], dtype=dtype)


def same_signs(vectors):
    return vectors * jnp.sign(vectors[..., :1, :])


CASES["dot_general"] = [
    *[(jnp.matmul, positive(3, 4, dtype=t), positive(4, 2, dtype=t)) for t in (*FLOATS, np.int32)],
    (partial(jnp.einsum, "ibk,kjb->bij"), positive(2, 3, 4), positive(4, 5, 3)),
    (partial(jnp.einsum, "ijk,kj->i"), positive(2, 3, 4), positive(4, 3)),
    (partial(jnp.einsum, "i,j->ij"), edges(np.float64), edges(np.float64)),
    (jnp.matmul, table(np.float64)[0], table(np.float64)[1].T),
    (jnp.matmul, table(bool)[0], table(bool)[1].T),
    (jnp.matmul, EMPTY.T, EMPTY),
    (jnp.dot, positive(5), positive(5)),
]
CASES["cholesky"] = [
    *[(jnp.linalg.cholesky, definite(2, 4, dtype=dtype)) for dtype in FLOATS],
    (jnp.linalg.cholesky, np.stack([definite(3), -definite(3), np.ones((3, 3))])),
    (partial(lax.linalg.cholesky, symmetrize_input=False), np.tril(definite(3))),
]
CASES["triangular_solve"] = [
    (partial(lax.linalg.triangular_solve, **options), definite(2, 3), positive(2, 3, 3))
    for options in [
        {},
        {"left_side": True, "lower": True},
        {"left_side": True, "transpose_a": True},
        {"lower": True, "unit_diagonal": True},
    ]
] + [(lax.linalg.triangular_solve, np.diag([1.0, 0.0]), positive(2, 2))]
CASES["lu"] = [
    (lax.linalg.lu, x)
    for x in (normal(2, 4, 4), normal(5, 3), normal(3, 5, dtype=np.float32), np.ones((3, 3)))
]
CASES["eigh"] = [
    *[(lambda x: same_signs(jnp.linalg.eigh(x)[1]), definite(2, 3, dtype=t)) for t in FLOATS],
    (partial(jnp.linalg.eigvalsh, UPLO="U", symmetrize_input=False), normal(4, 4)),
    (jnp.linalg.eigvalsh, np.full((3, 3), np.nan)),
]
CASES["svd"] = [
    (lambda x: jax.tree.map(abs, tuple(jnp.linalg.svd(x, full_matrices=False))), x)
    for x in (normal(2, 5, 3), normal(3, 5, dtype=np.float32), np.full((3, 3), np.nan))
]
CASES["qr"] = [
    (partial(jnp.linalg.qr, mode=mode), x)
    for x in (normal(2, 5, 3), normal(3, 5, dtype=np.float32))
    for mode in ("reduced", "complete")
]
ROUNDINGS |= dict.fromkeys(
    ["triangular_solve", "lu", "eigh", "svd", "qr", "custom_linear_solve"], 1000
)

KEY = jax.random.key(2**40 + 7)
CASES["random_bits"] = [
    (partial(jax.random.bits, shape=(3, 5), dtype=np.uint32), KEY),
    (jax.random.permutation, KEY, np.arange(2000)),
]
CASES["random_split"] = [
    (lambda key: jax.vmap(partial(jax.random.bits, dtype=np.uint32))(jax.random.split(key, 5)), KEY)
]
CASES["random_wrap"] = [(jax.random.permutation, np.array([3, 2**32 - 1], np.uint32), np.arange(9))]


def halvings(x, limit):
    return lax.while_loop(lambda s: s[0] > limit, lambda s: (s[0] / 2, s[1] + 1), (x, 0))


def running(xs, scale, **options):
    return lax.scan(lambda total, x: (total * scale + x, [total, x[0]]), xs.sum(0), xs, **options)


def branch(index, x):
    return lax.switch(index, [jnp.negative, jnp.square, lambda own: own + x], x)


CASES["while"] = [
    (halvings, 100.0, 1.0),
    (halvings, np.nan, 1.0),
    (jax.vmap(halvings, (0, None)), np.array([0.5, 9, 100]), 1.0),
]
CASES["scan"] = [
    (running, positive(4, 3), 0.5),
    (partial(running, reverse=True, unroll=2), positive(5, 3), 0.5),
    (running, EMPTY, 0.5),
    (jax.grad(lambda xs, scale: running(xs, scale)[0].sum(), (0, 1)), positive(4, 3), 0.5),
]
CASES["empty2"] = [(jax.grad(lambda x, index: branch(index, x).sum()), BOX, 1)]
CASES["cond"] = [(branch, index, BOX) for index in (-1, 0, 1, 2, 9)]
CASES["platform_index"] = [
    (partial(lax.platform_dependent, **branches), BOX)
    for branches in [{"tpu": jnp.sin, "cpu": jnp.abs}, {"cuda": jnp.sin, "default": jnp.abs}]
]


@jax.custom_vjp
def doubled(x):
    return 2 * x


doubled.defvjp(lambda x: (2 * x, None), lambda _, cotangent: (3 * cotangent,))


def checkpointed_slope(x):
    keep_all = jax.checkpoint_policies.everything_saveable

    def last(start):
        return lax.scan(lambda total, x: (jnp.sin(total * x), None), start, x)[0]

    return jax.grad(jax.checkpoint(lambda start: last(start) ** 2, policy=keep_all))(x[0])


CASES["jit"] = [(jax.jit(lambda x, unused: (x + np.arange(4.0)[None, None], x)), BOX, EMPTY)]
CASES["blockwise"] = [(lambda x: blockwise(lambda: 2 * x), BOX)]
CASES["closed_call"] = [(checkpointed_slope, positive(3))]
CASES["remat2"] = [(jax.checkpoint(jnp.sin), BOX), (checkpointed_slope, positive(3))]
CASES["custom_jvp_call"] = [(jax.nn.relu, edges(np.float64))]
CASES["custom_vjp_call"] = [(doubled, BOX), (jax.grad(doubled), 1.0)]
CASES["custom_vmap_call"] = [(jax.custom_batching.sequential_vmap(jnp.sin), BOX)]
CASES["custom_linear_solve"] = [
    (jnp.linalg.solve, definite(4), normal(4)),
    (jax.grad(lambda a, b: jnp.linalg.solve(a, b)[0], (0, 1)), normal(4, 4), normal(4)),
]


def test_every_rule_has_a_case():
    assert CASES.keys() == RULES.keys() | CALLS.keys()


@pytest.mark.parametrize("name", CASES)
def test_a_rule_gives_what_jax_does(name):
    with jax.default_device(jax.devices("cpu")[0]):
        used = assert_agree(CASES[name], ROUNDINGS.get(name, 8))
    assert name in used or name in UNUSED
