"""JAX's default random generator, as far as a permutation needs it.

A key's two words are packed into one uint64, so that an array of keys has its own shape, and the
rules that only move elements serve it too.
"""

import math
from typing import Any

import jax
import numpy as np

from jaxlin._run.primitives.table import Equation, Kernel, is_key, per_output, require, rule

ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
PARITY = 0x1BD11BDA


def pack_keys(words: Any) -> np.ndarray:
    """From the last axis of two uint32."""
    return np.ascontiguousarray(words).view(np.uint64)[..., 0]


def _threefry(keys: Any, shape: tuple[int, ...]) -> list[np.ndarray]:
    """The two words of Threefry-2x32, in 20 rounds, for each key and each counter 0, 1, 2, ...

    Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
    """
    first, second = np.ravel(keys).view(np.uint32).reshape(-1, 2).T[..., None]
    schedule = first, second, first ^ second ^ PARITY
    a, b = first, second + np.arange(math.prod(shape), dtype=np.uint32)
    for injection in range(1, 6):
        for rotation in ROTATIONS[(injection - 1) % 2]:
            a = a + b
            b = a ^ (b << rotation | b >> (32 - rotation))
        a, b = a + schedule[injection % 3], b + schedule[(injection + 1) % 3] + injection
    return [word.reshape(keys.shape + shape) for word in (a, b)]


def _check_counters(eqn: Equation) -> None:
    """The flag decides how counters are laid out, and no parameter shows it."""
    by_element = getattr(jax.config, "jax_threefry_partitionable", False)
    require(by_element and is_key(eqn.inputs[0]) and eqn.size < 2**32, "another generator")


@rule("random_wrap", ignored=("impl",))  # the type of its result says as much
def _random_wrap(eqn: Equation) -> Kernel:
    return pack_keys


@rule("random_split", work=per_output(50))
def _random_split(eqn: Equation, *, shape: Any) -> Kernel:
    _check_counters(eqn)
    return lambda keys: pack_keys(np.stack(_threefry(keys, shape), axis=-1))


@rule("random_bits", work=per_output(50))
def _random_bits(eqn: Equation, *, bit_width: int, shape: Any, num_streams: int = 1) -> Kernel:
    _check_counters(eqn)
    require(bit_width == 32 and num_streams == 1, "other bits than one stream of 32")

    def draw(keys: Any) -> Any:
        bits = np.bitwise_xor(*_threefry(keys, shape))
        return [bits] if eqn.multiple_results else bits

    return draw
