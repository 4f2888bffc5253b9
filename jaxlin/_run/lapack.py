"""Keeping a CPU's LAPACK from deadlocking on a batch of matrices.

Before 0.11.1, jaxlib hands the parts of a large batch to XLA's threads, and makes one of those
same threads wait for them. If as many batches are under way as there are cores, all wait for ever.
That takes only two Python threads, two CPU devices, or two factorisations in one program that do
not depend on each other.

A batch of little work stays on the thread that has it. So in a program's jaxpr, each LAPACK
primitive is put inside one of ours, which a CPU runs as a loop over such batches. Ours has the
derivatives and the `vmap` of the primitive within, so it also outlasts the caller's transforms.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import jaxlib.version
from jax.extend import core, linear_util
from jax.interpreters import ad, batching, mlir

P = ParamSpec("P")
T = TypeVar("T")

CAN_DEADLOCK = jaxlib.version.__version_info__ < (0, 11, 1)
SHARED_FROM = 200_000  # floating-point operations in a batch, from which jaxlib uses other threads
# At least jaxlib's count for one matrix, as a multiple of its elements times its longer side.
OPERATIONS = dict.fromkeys(["cholesky", "lu", "triangular_solve"], 1) | dict.fromkeys(
    ["eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "ormqr"], 100
)
OPERATIONS |= dict.fromkeys(["qr", "schur", "svd", "tridiagonal", "tridiagonal_solve"], 100)

# Its one parameter, `call`, is a LAPACK primitive and that primitive's own parameters.
_guarded_p = core.Primitive("lapack_in_small_batches")
_guarded_p.multiple_results = True
Call = tuple[core.Primitive, tuple[tuple[str, Any], ...]]


def without_deadlock(fn: Callable[P, T]) -> Callable[P, T]:
    """`fn`, for use within `jax.jit`, with every LAPACK call that it makes guarded."""

    @functools.wraps(fn)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        closed, shapes = jax.make_jaxpr(lambda: fn(*args, **kwargs), return_shape=True)()
        leaves = core.jaxpr_as_fun(_guard_within(closed, {}))()
        return jax.tree.unflatten(jax.tree.structure(shapes), leaves)

    return wrapper if CAN_DEADLOCK else fn


def unguarded(eqn: Any) -> Any:
    """The equation that a guard stands for, or else `eqn` itself."""
    if eqn.primitive is not _guarded_p:
        return eqn
    primitive, params = eqn.params["call"]
    return eqn.replace(primitive=primitive, params=dict(params))


def _guard_within(value: Any, done: dict[Any, Any]) -> Any:
    """A jaxpr or an equation's parameter, guarded. `done` keeps a shared jaxpr shared."""
    if isinstance(value, tuple):
        parts = [_guard_within(part, done) for part in value]
        return value if _same(parts, value) else getattr(value, "_make", tuple)(parts)
    if not isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        return value
    if value not in done:
        if isinstance(value, core.Jaxpr):
            eqns = [_guard(eqn, done) for eqn in value.eqns]
            done[value] = value if _same(eqns, value.eqns) else value.replace(eqns=eqns)
        else:
            jaxpr = _guard_within(value.jaxpr, done)
            done[value] = value if jaxpr is value.jaxpr else value.replace(jaxpr=jaxpr)
    return done[value]


def _guard(eqn: Any, done: dict[Any, Any]) -> Any:
    if eqn.primitive.name in OPERATIONS:
        call = eqn.primitive, tuple(eqn.params.items())
        return eqn.replace(primitive=_guarded_p, params={"call": call})
    params = {name: _guard_within(value, done) for name, value in eqn.params.items()}
    if "jvp_jaxpr_fun" in params:
        params["jvp_jaxpr_fun"] = _guard_rule(params["jvp_jaxpr_fun"])
    same = _same(list(params.values()), list(eqn.params.values()))
    return eqn if same else eqn.replace(params=params)


def _guard_rule(rule: Any) -> Any:
    """A `custom_jvp`'s rule is traced only when a derivative is taken, and is guarded then."""

    @functools.cache
    def trace(*zero_tangents: bool) -> tuple[Any, ...]:
        jaxpr, *rest = rule.call_wrapped(*zero_tangents)
        return _guard_within(jaxpr, {}), *rest

    return linear_util.wrap_init(trace, debug_info=rule.debug_info)


def _same(new: Sequence[Any], old: Sequence[Any]) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))


def _whole_batch(*operands: Any, call: Call) -> list[Any]:
    primitive, params = call
    return jax.tree.leaves(primitive.bind(*operands, **dict(params)))


def _small_batches(*operands: Any, call: Call) -> list[Any]:
    matrices = max(operands, key=lambda operand: (operand.ndim, operand.size))
    batch, shape = matrices.shape[:-2], matrices.shape[-2:]
    each = OPERATIONS[call[0].name] * math.prod(shape) * max(shape)
    each *= 3 if matrices.dtype.kind == "c" else 1
    if (count := math.prod(batch)) <= 1 or count * each < SHARED_FROM:
        return _whole_batch(*operands, call=call)
    # A size that leaves no remainder, which would be compiled separately.
    size = max(n for n in range(1, max(1, (SHARED_FROM - 1) // each) + 1) if count % n == 0)
    parts = [part.reshape(count // size, size, *part.shape[len(batch) :]) for part in operands]
    found = jax.lax.map(lambda part: _whole_batch(*part, call=call), parts)
    return [result.reshape(batch + result.shape[2:]) for result in found]


def _types(*operands: Any, call: Call) -> list[Any]:
    primitive, params = call
    return jax.tree.leaves(primitive.abstract_eval(*operands, **dict(params))[0])


def _vmap(operands: Any, axes: Any, *, call: Call) -> tuple[list[Any], list[int]]:
    mapped = jax.vmap(functools.partial(_whole_batch, call=call), tuple(axes))
    results = without_deadlock(mapped)(*operands)
    return results, [0] * len(results)


def _jvp(operands: Any, tangents: Any, *, call: Call) -> tuple[list[Any], list[Any]]:
    moves = {place: move for place, move in enumerate(tangents) if type(move) is not ad.Zero}
    moved = {place: operands[place] for place in moves}
    results, slopes = without_deadlock(jax.jvp)(_of_some(operands, call), (moved,), (moves,))
    return results, [
        ad.Zero(jax.typeof(slope)) if slope.dtype == jax.dtypes.float0 else slope
        for slope in slopes
    ]


def _transpose(cotangents: Any, *operands: Any, call: Call) -> list[Any]:
    """Only the solves are linear: in their right-hand side."""
    linear = {place: x.aval for place, x in enumerate(operands) if ad.is_undefined_primal(x)}
    (pulled,) = without_deadlock(
        lambda: jax.linear_transpose(_of_some(operands, call), linear)(
            [ad.instantiate_zeros(each) for each in cotangents]
        )
    )()
    return [pulled.get(place) for place in range(len(operands))]


def _of_some(operands: Any, call: Call) -> Callable[[dict[int, Any]], list[Any]]:
    """The call as a function of some operands, by their places, with the others fixed."""
    return lambda some: _whole_batch(*(dict(enumerate(operands)) | some).values(), call=call)


if CAN_DEADLOCK:
    _guarded_p.def_impl(_small_batches)
    _guarded_p.def_abstract_eval(_types)
    mlir.register_lowering(_guarded_p, mlir.lower_fun(_whole_batch))
    mlir.register_lowering(_guarded_p, mlir.lower_fun(_small_batches), platform="cpu")
    batching.primitive_batchers[_guarded_p] = _vmap
    ad.primitive_jvps[_guarded_p] = _jvp
    ad.primitive_transposes[_guarded_p] = _transpose
