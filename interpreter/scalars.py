"""The semantics of TensorIR's arithmetic and intrinsics, on NumPy scalars and arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from ..ir import dtype_info, tir
from ..ops.elementwise.arithmetic import float_power
from ..ops.elementwise.unary import erf, erfc, lgamma
from ..ops.precision import cast_array
from .errors import InterpreterError

Value = Any
"""A NumPy scalar, an array of them, or a `Pointer`."""


@cache
def numpy_dtype(dtype: str) -> np.dtype[Any]:
    """How one lane of `dtype` is held."""
    scalar = dtype_info(dtype).scalar
    try:
        return np.dtype(getattr(ml_dtypes, scalar, scalar))
    except TypeError:
        raise InterpreterError(f"the interpreter has no values of dtype {dtype}") from None


def convert(value: Value, dtype: str) -> Value:
    """Convert as `Cast` does: integers wrap, and floats are truncated towards zero."""
    target = numpy_dtype(dtype)
    array = np.asarray(value)
    if array.dtype.kind in "fV" and target.kind != "f" and dtype_info(dtype).is_integer:
        return cast_array(array, target.name)[()]
    if not np.can_cast(array.dtype, target, "unsafe"):
        # Two of the small float types have no direct conversion.
        array = array.astype(np.float64)
    return array.astype(target, copy=False)[()]


def _is_float(value: Value) -> bool:
    return dtype_info(value.dtype.name).is_float


def _divide(a: Value, b: Value) -> Value:
    return a / b if _is_float(a) else (a - np.fmod(a, b)) // b


def _subtract(a: Value, b: Value) -> Value:
    return a ^ b if np.result_type(a) == np.bool_ else a - b


BINARY: dict[type, Callable[[Value, Value], Value]] = {
    tir.Add: operator.add,
    tir.Sub: _subtract,
    tir.Mul: operator.mul,
    tir.Div: _divide,
    tir.Mod: np.fmod,
    tir.FloorDiv: operator.floordiv,
    tir.FloorMod: operator.mod,
    tir.Min: np.minimum,
    tir.Max: np.maximum,
    tir.EQ: operator.eq,
    tir.NE: operator.ne,
    tir.LT: operator.lt,
    tir.LE: operator.le,
    tir.GT: operator.gt,
    tir.GE: operator.ge,
    tir.And: operator.and_,
    tir.Or: operator.or_,
}
DIVISIONS = (tir.Div, tir.Mod, tir.FloorDiv, tir.FloorMod)

_SAME_IN_NUMPY = (
    "exp exp2 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh floor ceil trunc fabs "
    "fmod copysign hypot isnan"
)
_REAL_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    "exp10": lambda x: np.power(10.0, x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "erf": erf,
    "erfc": erfc,
    "lgamma": lgamma,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "atan2": np.arctan2,
    "round": np.rint,
    "nearbyint": np.rint,
    "pow": float_power,
    "ldexp": lambda x, exponent: x * np.exp2(exponent),
    "fma": lambda a, b, c: a * b + c,
}


def _unsigned(value: Value) -> Value:
    return np.asarray(value).view(f"uint{8 * value.itemsize}")


def _leading_zeros(value: Value) -> Value:
    smeared, bits = _unsigned(value), dtype_info(value.dtype.name).bits
    for step in range(bits.bit_length() - 1):
        smeared = smeared | smeared >> (1 << step)
    return bits - np.bitwise_count(smeared)


def _rounded_product(x: Value, y: Value, q: Value, left: Value, right: Value) -> Value:
    """`x * y`, where `y` has `q` fraction bits, shifted both ways and rounded half up."""
    x, y, q, left, right = (convert(each, "int64") for each in (x, y, q, left, right))
    return ((x << left) * y + (1 << (right + q - 1))) >> (right + q)


_EXACT_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "bitwise_not": np.invert,
    "popcount": lambda x: np.bitwise_count(_unsigned(x)),
    "clz": _leading_zeros,
    "nextafter": np.nextafter,
    "likely": lambda x: x,
    "vscale": lambda: 1,
    "undef": lambda: 0,
    "q_multiply_shift": lambda x, y, q, shift: _rounded_product(
        x, y, q, np.maximum(shift, 0), np.maximum(-shift, 0)
    ),
    "q_multiply_shift_per_axis": lambda x, y, left, right, q, shifts_left, _: _rounded_product(
        x, y, q, np.where(shifts_left, left, 0), right
    ),
}


def is_function(name: str) -> bool:
    """Whether `apply_function` knows `name`."""
    return name in _REAL_FUNCTIONS or name in _EXACT_FUNCTIONS


def apply_function(name: str, operands: list[Value], dtype: str) -> Value:
    """An elementwise intrinsic. Real functions are computed in float64 and then rounded."""
    if name in _EXACT_FUNCTIONS:
        return convert(_EXACT_FUNCTIONS[name](*operands), dtype)
    return convert(_REAL_FUNCTIONS[name](*[convert(x, "float64") for x in operands]), dtype)


def c_library_function(symbol: str) -> str | None:
    """The intrinsic that a function of C's `math.h`, such as "expf", stands for."""
    return next(
        (name for name in (symbol, symbol.removesuffix("f")) if name in _REAL_FUNCTIONS), None
    )


def all_lanes(value: Value, dtype: str) -> np.ndarray:
    """`value` with every lane of `dtype` written out along its last axis."""
    return np.broadcast_to(value, (*np.shape(value)[:-1], dtype_info(dtype).lanes))


def reinterpret(value: Value, source: str, target: str) -> Value:
    """The same bits as another dtype."""
    if dtype_info(source).itemsize != dtype_info(target).itemsize:
        raise InterpreterError(f"cannot reinterpret {source} as {target}: their sizes differ")
    return scalar_if_single(
        np.ascontiguousarray(all_lanes(value, source)).view(numpy_dtype(target))
    )


def scalar_if_single(lanes: np.ndarray) -> Value:
    """Convert an array of one lane, outside any vectorised loop, to a scalar."""
    return lanes[0] if lanes.shape == (1,) else lanes
