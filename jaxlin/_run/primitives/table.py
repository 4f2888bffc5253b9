"""The table of rules, and the check that an equation has nothing that its rule does not know.

Primitives and their parameters change between versions of JAX. A rule therefore names every
parameter that it understands, as a keyword argument, or as one that cannot change the result. An
equation with any other is not evaluated, so a new version can cost time, but not correctness.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np

Kernel: TypeAlias = Callable[..., Any]
Work: TypeAlias = Callable[["Equation"], float]
Build = TypeVar("Build", bound=Callable[..., Kernel])

STEP = 1500  # the work of any kernel, in nanoseconds, before that on its elements
TYPES = frozenset([*map(np.dtype, "?bBhHiIqQfd"), jax.dtypes.float0])  # no complex or half floats
# Any primitive may carry these. They are understood while they ask for nothing.
UNSET = frozenset({"accuracy", "out_dtype", "out_sharding", "sharding"})


class NotUnderstood(Exception):
    """The program must be compiled."""


@dataclass(frozen=True)
class PrimitiveRule:
    """How to evaluate one primitive.

    Attributes:
        build: Takes the `Equation` and its `params` by keyword, and gives the kernel. A kernel
            never changes its operands, and may return a view of one.
        work: An equation's, beyond `STEP`.
        params: Those that `build` takes.
        required: Those of them that have no default.
        ignored: Those that cannot change the result.
        bodies: Those that hold jaxprs, which `build` gets as functions of arrays.
    """

    build: Callable[..., Kernel]
    work: Work
    params: frozenset[str]
    required: frozenset[str]
    ignored: frozenset[str]
    bodies: tuple[str, ...]


RULES: dict[str, PrimitiveRule] = {}


@dataclass(slots=True)
class Equation:
    """One use of a primitive.

    Attributes:
        inputs: The operands' abstract values, each with a `shape` and a `dtype`.
        outputs: The same for the results.
        size: The elements of the largest result.
        in_loop: Whether it lies within a `while` loop, at any depth.
    """

    rule: PrimitiveRule
    params: dict[str, Any]
    inputs: list[Any]
    outputs: list[Any]
    multiple_results: bool
    bodies: list[Any]
    size: int
    in_loop: bool

    @property
    def output(self) -> Any:
        return self.outputs[0]

    def kernel(self) -> Kernel:
        return self.rule.build(self, **self.params)

    def work(self) -> float:
        return STEP + self.rule.work(self)


def per_output(nanoseconds: float) -> Work:
    return lambda eqn: nanoseconds * eqn.size


def per_input(nanoseconds: float) -> Work:
    return lambda eqn: nanoseconds * sum(aval.size for aval in eqn.inputs)


ARITHMETIC, VIEW = per_output(0.7), per_output(0)


def rule(
    *names: str,
    work: Work = ARITHMETIC,
    ignored: tuple[str, ...] = (),
    bodies: tuple[str, ...] = (),
) -> Callable[[Build], Build]:
    """Enter the decorated function in the table, as the `build` of these primitives."""

    def enter(build: Build) -> Build:
        keywords = [
            each
            for each in inspect.signature(build).parameters.values()
            if each.kind is each.KEYWORD_ONLY
        ]
        entry = PrimitiveRule(
            build=build,
            work=work,
            params=frozenset(each.name for each in keywords),
            required=frozenset(each.name for each in keywords if each.default is each.empty),
            ignored=frozenset(ignored),
            bodies=bodies,
        )
        RULES.update(dict.fromkeys(names, entry))
        return build

    return enter


def read_equation(eqn: Any, make_body: Callable[..., Any], *, in_loop: bool) -> Equation:
    """A jaxpr's equation with its rule, or else `NotUnderstood`."""
    name = eqn.primitive.name
    if (entry := RULES.get(name)) is None:
        raise NotUnderstood(f"the primitive {name}")
    params = {
        key: value
        for key, value in eqn.params.items()
        if key not in entry.ignored and not (key in UNSET and _asks_for_nothing(value))
    }
    if not entry.required <= params.keys() <= entry.params:
        raise NotUnderstood(f"{name} with the parameters {sorted(params)}")
    inputs, outputs = [var.aval for var in eqn.invars], [var.aval for var in eqn.outvars]
    for aval in (*inputs, *outputs):
        if getattr(aval, "dtype", None) not in TYPES and not is_key(aval):
            raise NotUnderstood(f"{name} of {aval}")
    bodies, make_body = [], partial(make_body, in_loop=in_loop or name == "while")
    for key in entry.bodies:
        params[key] = jax.tree.map(make_body, params[key])
        bodies += jax.tree.leaves(params[key])
    size, several = max(aval.size for aval in outputs), eqn.primitive.multiple_results
    return Equation(entry, params, inputs, outputs, several, bodies, size, in_loop)


def require(condition: object, what: str) -> None:
    """For a rule that understands only some values of a parameter."""
    if not condition:
        raise NotUnderstood(what)


def is_key(aval: Any) -> bool:
    """Whether this is an array of JAX's default random keys."""
    dtype = getattr(aval, "dtype", None)
    return not isinstance(dtype, np.dtype) and str(dtype) == "key<fry>"


def _asks_for_nothing(value: Any) -> bool:
    """No sharding over a mesh, and no accuracy but the best, which NumPy has."""
    if isinstance(value, jax.sharding.NamedSharding):
        return value.mesh.empty
    return value is None or value is jax.lax.AccuracyMode.HIGHEST
