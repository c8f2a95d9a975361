"""C expressions for operations on one lane. Operands are free of effects, and may be repeated.

float16 and bfloat16 are held as their bits, computed in float, and rounded after each operation.
"""

from __future__ import annotations

import math
import struct

from ...ir import DataType, Diagnostic, dtype_info, tir
from ...ir.dtype import truncation_bits
from ..failures import CodegenError
from .dialects import Dialect

_TYPES = {
    "bool": "u8",
    "float16": "u16",
    "bfloat16": "u16",
    "float32": "float",
    "float64": "double",
    **{
        f"{sign}int{bits}": f"{sign or 'i'}{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
    },
}
_OPERATORS: dict[type, str] = {
    tir.Add: "+",
    tir.Sub: "-",
    tir.Mul: "*",
    tir.Div: "/",
    tir.Mod: "%",
    tir.EQ: "==",
    tir.NE: "!=",
    tir.LT: "<",
    tir.LE: "<=",
    tir.GT: ">",
    tir.GE: ">=",
    tir.And: "&",
    tir.Or: "|",
}
_ON_BOOLS: dict[type, str] = {tir.Add: "|", tir.Sub: "^", tir.Mul: "&"}
_BITWISE = {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_RENAMED = {"round": "rint", "nearbyint": "rint"}
_BFLOAT16 = """\
{helper} float from_bfloat16(u16 code) {{ return float_of_bits((u32)code << 16); }}
{helper} u16 to_bfloat16(float x) {{
  u32 bits = bits_of_float(x);
  return x != x ? (bits >> 16) | 0x40 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}}
"""


def c_type(dtype: str) -> str:
    """The type of one lane."""
    scalar = dtype_info(dtype).scalar
    if scalar not in _TYPES:
        raise CodegenError(Diagnostic(f"a device kernel cannot hold values of dtype {scalar}"))
    return _TYPES[scalar]


def _is_narrow(info: DataType) -> bool:
    return info.is_float and info.bits == 16


class Scalars:
    """Builds expressions, and collects the helper functions that they call."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.helpers: dict[str, str] = {}

    def _define(self, name: str, result: str, parameters: str, *body: str) -> str:
        """Helpers take operands of the type `result`, named by the letters of `parameters`."""
        name = f"{name}_{result}"
        declared = ", ".join(f"{result} {letter}" for letter in parameters)
        lines = "".join(f"  {line}\n" for line in body)
        self.helpers[name] = f"{self._dialect.helper} {result} {name}({declared}) {{\n{lines}}}\n"
        return name

    def aliasing(self, held: str) -> str:
        """Return a type like `held` through which C allows access to memory of any type."""
        name = f"aliasing_{held}"
        self.helpers[name] = f"typedef {held} __attribute__((may_alias)) {name};\n"
        return name

    def _converting(self, verb: str, value: str, info: DataType) -> str:
        if not _is_narrow(info):
            return value
        bfloat16 = _BFLOAT16.format(helper=self._dialect.helper)
        self.helpers[info.scalar] = self._dialect.half if info.scalar == "float16" else bfloat16
        return f"{verb}_{info.scalar}({value})"

    def _widened(self, value: str, info: DataType) -> str:
        return self._converting("from", value, info)

    def _narrowed(self, value: str, info: DataType) -> str:
        return self._converting("to", value, info)

    def constant(self, value: int | float, dtype: str) -> str:
        info, held = dtype_info(dtype), c_type(dtype)
        if not info.is_float:
            small = abs(value) < 1 << 31
            return f"({held}){int(value)}" if small else f"({held}){int(value) % (1 << 64):#x}UL"
        name, code = ("double", "d") if info.bits == 64 else ("float", "f")
        if math.isfinite(value):
            return self._narrowed(f"({value!r}{'f' * (name == 'float')})", info)
        return self._narrowed(f"{name}_of_bits(0x{struct.pack('>' + code, value).hex()}UL)", info)

    def convert(self, value: str, source: str, target: str) -> str:
        old, new, held = dtype_info(source), dtype_info(target), c_type(target)
        if old.scalar == new.scalar:
            return value
        value = self._widened(value, old)
        if new.kind == "bool":
            return f"({value} != 0)"
        if _is_narrow(new):
            return self._narrowed(f"(float){value}", new)
        if not (old.is_float and new.is_integer):
            return f"({held}){value}"
        bits, wide = truncation_bits(target), "float64" if old.bits == 64 else "float32"
        limit, least = (
            self.constant(2.0 ** (bits - 1), wide),
            self.constant(-(1 << (bits - 1)), f"int{bits}"),
        )
        whole = f"({held})({value} > -{limit} && {value} < {limit} ? (i{bits}){value} : {least})"
        if new.scalar != "uint64":
            return whole
        return f"({value} > 0 && {value} < 2 * {limit} ? (u64){value} : {whole})"

    def reinterpret(self, value: str, source: str, target: str) -> str:
        old, new = c_type(source), c_type(target)
        bits = f"bits_of_{old}({value})" if old in ("float", "double") else value
        return f"{new}_of_bits({bits})" if new in ("float", "double") else f"({new}){bits}"

    def binary(self, kind: type[tir.BinaryOp], a: str, b: str, dtype: str) -> str:
        """Emit a binary operation. The caller must check for an integer division by zero."""
        info, held = dtype_info(dtype), c_type(dtype)
        a, b = self._widened(a, info), self._widened(b, info)
        if issubclass(kind, (tir.Comparison, tir.Logical)):
            return f"({a} {_OPERATORS[kind]} {b})"
        if info.is_float:
            wide = "double" if info.bits == 64 else "float"
            return self._narrowed(self._float_binary(kind, a, b, wide), info)
        if info.kind == "bool" and kind in _ON_BOOLS:
            return f"({a} {_ON_BOOLS[kind]} {b})"
        if kind in _ON_BOOLS:
            # Signed overflow is undefined in C, and unsigned overflow wraps.
            wide = "u64" if info.bits == 64 else "u32"
            return f"({held})(({wide}){a} {_OPERATORS[kind]} ({wide}){b})"
        name = self._define(kind.__name__.lower(), held, "ab", *_integer_body(kind, info))
        return f"{name}({a}, {b})"

    def _float_binary(self, kind: type[tir.BinaryOp], a: str, b: str, held: str) -> str:
        if kind in (tir.Add, tir.Sub, tir.Mul, tir.Div):
            return f"({a} {_OPERATORS[kind]} {b})"
        f = self._dialect.float_suffix * (held == "float")
        remainder = f"{held} r = fmod{f}(a, b);"
        crosses = "r != 0 && (r < 0) != (b < 0)"
        bodies: dict[type, list[str]] = {
            tir.Min: ["return b < a || b != b ? b : a;"],
            tir.Max: ["return b > a || b != b ? b : a;"],
            tir.Mod: [remainder, "return r;"],
            tir.FloorMod: [remainder, f"return copysign{f}({crosses} ? r + b : r, b);"],
            tir.FloorDiv: [
                remainder,
                f"return b == 0 ? a / b : rint{f}((a - r) / b) - ({crosses});",
            ],
        }
        return f"{self._define(kind.__name__.lower(), held, 'ab', *bodies[kind])}({a}, {b})"

    def float_function(self, name: str, operands: list[str], dtype: str) -> str:
        info = dtype_info(dtype)
        f, one = ("", "1.0") if info.bits == 64 else (self._dialect.float_suffix, "1.0f")
        x, *others = (self._widened(each, info) for each in operands)
        if name == "nextafter" and _is_narrow(info):
            raise CodegenError(Diagnostic(f"a device kernel has no T.nextafter of {info.scalar}"))
        if name == "isnan":
            return f"({x} != {x})"
        if name == "sigmoid":
            power = f"exp{f}(-fabs{f}({x}))"
            result = f"(({x} < 0 ? {power} : {one}) / ({one} + {power}))"
        elif name == "ldexp":
            whole = f"fmin{f}(fmax{f}(trunc{f}({others[0]}), -4096 * {one}), 4096 * {one})"
            result = f"(ldexp{f}({x}, (int){whole}) * exp2{f}({others[0]} - {whole}))"
        else:
            result = f"{_RENAMED.get(name, name)}{f}({', '.join([x, *others])})"
        return self._narrowed(result, info)

    def integer_function(self, name: str, operands: list[str], dtype: str) -> str:
        info, held, x = dtype_info(dtype), c_type(dtype), operands[0]
        unsigned = f"(u{info.bits}){x}"
        if name in _BITWISE:
            return f"({held})({x} {_BITWISE[name]} {operands[1]})"
        if name == "bitwise_not":
            return f"(!{x})" if info.kind == "bool" else f"({held})~{x}"
        if name == "popcount":
            return f"({held})count_ones({unsigned})"
        if name == "clz":
            return f"({held})(leading_zeros({unsigned}) - {64 - info.bits})"
        shifted = "(u64)a << b" if name == "shift_left" else "a >> b"
        beyond = f"a >> {info.bits - 1}" if (name, info.kind) == ("shift_right", "int") else "0"
        body = f"return (u64)b < {info.bits} ? ({held})({shifted}) : {beyond};"
        return f"{self._define(name, held, 'ab', body)}({x}, {operands[1]})"


def _integer_body(kind: type[tir.BinaryOp], info: DataType) -> list[str]:
    if kind in (tir.Min, tir.Max):
        return [f"return a {'<' if kind is tir.Min else '>'} b ? a : b;"]
    is_quotient = kind in (tir.Div, tir.FloorDiv)
    lines = ["if (b == 0) return 0;"]
    if info.kind == "int":
        lines.append(f"if (b == -1) return {'0 - (u64)a' if is_quotient else '0'};")
    if info.kind != "int" or kind in (tir.Div, tir.Mod):
        return [*lines, f"return a {'/' if is_quotient else '%'} b;"]
    crosses = "(a % b != 0 && (a < 0) != (b < 0))"
    result = f"a / b - {crosses}" if is_quotient else f"a % b + ({crosses} ? b : 0)"
    return [*lines, f"return {result};"]
