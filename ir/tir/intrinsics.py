"""The intrinsics whose meaning Weft defines."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Intrinsic(NamedTuple):
    """How many operands of one dtype an intrinsic takes, which dtypes, and what it gives."""

    arity: int
    operands: Literal["float", "integer", "any"]
    result: Literal["same", "bool"] = "same"


_FLOAT_UNARY = (
    "exp exp2 exp10 log log2 log10 log1p sqrt rsqrt sigmoid erf sin cos tan sinh cosh tanh "
    "asin acos atan asinh acosh atanh floor ceil round nearbyint trunc fabs erfc lgamma"
)
_FLOAT_BINARY = "pow atan2 fmod copysign hypot nextafter ldexp"
_BITWISE = "shift_left shift_right bitwise_and bitwise_or bitwise_xor"

ELEMENTWISE_INTRINSICS: dict[str, Intrinsic] = {
    **dict.fromkeys(_FLOAT_UNARY.split(), Intrinsic(1, "float")),
    **dict.fromkeys(_FLOAT_BINARY.split(), Intrinsic(2, "float")),
    **dict.fromkeys(_BITWISE.split(), Intrinsic(2, "integer")),
    **dict.fromkeys(("bitwise_not", "popcount", "clz"), Intrinsic(1, "integer")),
    "fma": Intrinsic(3, "float"),
    "isnan": Intrinsic(1, "float", "bool"),
    "likely": Intrinsic(1, "any"),
}
"""Pure functions of their operands, lane by lane. `round` takes ties to the even neighbour."""

PURE_INTRINSICS = frozenset(
    {
        *ELEMENTWISE_INTRINSICS,
        "if_then_else",
        "reinterpret",
        "dot_product",
        "dp4a",
        "q_multiply_shift",
        "q_multiply_shift_per_axis",
        "call_pure_extern",
        "call_llvm_pure_intrin",
        "get_active_lane_mask",
        "type_annotation",
        "isnullptr",
        "vscale",
    }
)
"""Every other call may have effects: it is never moved, merged or dropped."""
