"""Primitives that work on each element alone. JAX has already given the operands one type."""

from typing import Any

import jax
import numpy as np
from scipy import special

from jaxlin._run.primitives.table import (
    ARITHMETIC,
    Equation,
    Kernel,
    Work,
    per_output,
    require,
    rule,
)

TRANSCENDENTAL, SPECIAL = per_output(3), per_output(40)


def _as_in_numpy(kernels: dict[str, Kernel], work: Work) -> None:
    for name, kernel in kernels.items():
        rule(name, work=work)(lambda eqn, kernel=kernel: kernel)


def total_order(x: Any) -> Any:
    """Integers that sort as XLA's total order does: -NaN, -inf, ..., -0, 0, ..., inf, NaN."""
    if x.dtype.kind != "f":
        return x
    bits = x.view(f"i{x.dtype.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _shift_as(kind: str) -> Kernel:
    """NumPy shifts signed integers to the right arithmetically, and unsigned ones logically."""

    def shift(x: Any, places: Any) -> Any:
        dtype = f"{kind}{x.dtype.itemsize}"
        return np.right_shift(x.view(dtype), places.view(dtype)).view(x.dtype)

    return shift


def _away_from_poles(kernel: Kernel) -> Kernel:
    """Where the first operand is 0 or infinite, versions of JAX give different answers."""

    def checked(first: Any, *others: Any) -> Any:
        require(not ((first == 0) | np.isinf(first)).any(), "a special function at its pole")
        return kernel(first, *others)

    return checked


_as_in_numpy(
    {
        "abs": np.abs,
        "add": np.add,
        "add_any": np.add,
        "and": np.bitwise_and,
        "ceil": np.ceil,
        "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
        "eq": np.equal,
        "floor": np.floor,
        "ge": np.greater_equal,
        "gt": np.greater,
        "is_finite": np.isfinite,
        "le": np.less_equal,
        "le_to": lambda a, b: total_order(a) <= total_order(b),
        "lt": np.less,
        "lt_to": lambda a, b: total_order(a) < total_order(b),
        "max": np.maximum,
        "min": np.minimum,
        "mul": np.multiply,
        "ne": np.not_equal,
        "neg": np.negative,
        "not": np.invert,
        "one_minus_square": lambda x: (1 - x) * (1 + x),
        "or": np.bitwise_or,
        "shift_left": np.left_shift,
        "shift_right_arithmetic": _shift_as("i"),
        "shift_right_logical": _shift_as("u"),
        "sign": lambda x: np.where(x == 0, x, np.sign(x)),  # -0 keeps its sign
        "square": np.square,
        "sub": np.subtract,
        "xor": np.bitwise_xor,
    },
    ARITHMETIC,
)
_as_in_numpy(
    {
        "atan": np.arctan,
        "cos": np.cos,
        "exp": np.exp,
        "expm1": np.expm1,
        "log": np.log,
        "log1p": np.log1p,
        "log2": np.log2,
        "logistic": lambda x: 1 / (1 + np.exp(-x)),
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "sin": np.sin,
        "sqrt": np.sqrt,
        "tan": np.tan,
        "tanh": np.tanh,
    },
    TRANSCENDENTAL,
)
_as_in_numpy(
    {
        "digamma": _away_from_poles(special.digamma),
        "erf": special.erf,
        "erfc": special.erfc,
        "igamma": _away_from_poles(special.gammainc),
        "igammac": _away_from_poles(special.gammaincc),
        "lgamma": lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)),
    },
    SPECIAL,
)


@rule("div", work=per_output(1))
def _div(eqn: Equation) -> Kernel:
    if eqn.output.dtype.kind == "f":
        return np.divide
    # Integers round towards 0, and division by 0 sets every bit.
    return lambda a, b: np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


@rule("rem", work=per_output(5))
def _rem(eqn: Equation) -> Kernel:
    if eqn.output.dtype.kind == "f":
        return np.fmod
    return lambda a, b: np.where(b == 0, a, np.fmod(a, b))


@rule("pow", work=per_output(15))
def _pow(eqn: Equation) -> Kernel:
    def power(x: Any, y: Any) -> Any:
        # For a scalar 0.5, NumPy would take a root, which differs at -inf and -0.
        return np.power(x, np.full(eqn.output.shape, y, x.dtype))

    return power


@rule("integer_pow")
def _integer_pow(eqn: Equation, *, y: int) -> Kernel:
    def power(x: Any, n: int) -> Any:
        """By squaring, as JAX does."""
        if n <= 1:
            return x if n else np.ones_like(x)
        even = power(x * x, n // 2)
        return x * even if n % 2 else even

    return lambda x: power(x, y) if y >= 0 else 1 / power(x, -y)


@rule("polynomial", ignored=("unroll",), work=per_output(10))
def _polynomial(eqn: Equation) -> Kernel:
    def horner(x: Any, *rising_coefficients: Any) -> Any:
        *lower, total = rising_coefficients
        for coefficient in reversed(lower):
            total = total * x + coefficient
        return total

    require(len(eqn.inputs) > 2, "a constant polynomial")
    return horner


@rule("round")
def _round(eqn: Equation, *, rounding_method: Any) -> Kernel:
    require(rounding_method == jax.lax.RoundingMethod.TO_NEAREST_EVEN, "rounding away from 0")
    return np.rint


@rule("select_n", work=per_output(1.5))
def _select_n(eqn: Equation) -> Kernel:
    if eqn.inputs[0].dtype == bool and len(eqn.inputs) == 3:
        return lambda which, if_false, if_true: np.where(which, if_true, if_false)
    require(len(eqn.inputs) <= 32, "more cases than np.choose takes")
    return lambda which, *cases: np.choose(which.astype(np.intp), cases, mode="clip")


@rule("convert_element_type", ignored=("weak_type",))
def _convert_element_type(eqn: Equation, *, new_dtype: Any) -> Kernel:
    if eqn.inputs[0].dtype.kind != "f" or new_dtype.kind not in "iu":
        return lambda x: x.astype(new_dtype, copy=False)
    limits = np.iinfo(new_dtype)
    low, high = new_dtype.type(limits.min), new_dtype.type(limits.max)

    def saturate(x: Any) -> Any:
        """Out of range, NumPy's result is undefined. XLA's is the nearest limit, and 0 for NaN."""
        inside = np.where(np.isnan(x), 0, x).astype(new_dtype)
        return np.where(x >= float(high), high, np.where(x <= float(low), low, inside))

    return saturate


@rule("bitcast_convert_type")
def _bitcast_convert_type(eqn: Equation, *, new_dtype: Any) -> Kernel:
    require(eqn.inputs[0].shape == eqn.output.shape, "a bitcast to another width")
    return lambda x: x.view(new_dtype)
