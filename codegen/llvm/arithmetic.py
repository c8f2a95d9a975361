"""How values of each dtype are held in registers, converted and combined."""

from __future__ import annotations

from functools import cache

from ...ir import DataType, dtype_info, tir
from ...ir.dtype import truncation_bits
from ..failures import CodegenError
from . import narrow_floats
from .ir_builder import Function, Type, Value

_MAX_LANES = 1024
_NATIVE = {"float32": "float", "float64": "double", "bool": "i1", "handle": "ptr", "void": "void"}
_COMPARISONS: dict[type, tuple[str, str, str]] = {
    tir.EQ: ("oeq", "eq", "eq"),
    tir.NE: ("une", "ne", "ne"),
    tir.LT: ("olt", "slt", "ult"),
    tir.LE: ("ole", "sle", "ule"),
    tir.GT: ("ogt", "sgt", "ugt"),
    tir.GE: ("oge", "sge", "uge"),
}
_WRAPPING: dict[type, tuple[str, str]] = {
    tir.Add: ("add", "or"),
    tir.Sub: ("sub", "xor"),
    tir.Mul: ("mul", "and"),
    tir.And: ("and", "and"),
    tir.Or: ("or", "or"),
}
"""The instruction for integers, and the one for bools."""


@cache
def register_type(dtype: str) -> Type:
    """A narrow float is held as its bits. A scalable vector has its least length."""
    info = dtype_info(dtype)
    if info.lanes > _MAX_LANES:
        raise CodegenError(f"a vector has at most {_MAX_LANES} lanes, not {info.lanes}")
    bits = max(info.bits, 8) if info.is_float else info.bits
    return Type(_NATIVE.get(info.scalar, f"i{bits}"), info.lanes)


@cache
def memory_type(dtype: str) -> Type:
    """Like `register_type`, with no lane smaller than a byte."""
    held = register_type(dtype)
    return held.of("i8") if dtype_info(dtype).bits <= 8 else held


def to_memory(value: Value, dtype: str) -> Value:
    return value.convert("zext", memory_type(dtype).scalar)


def from_memory(value: Value, dtype: str) -> Value:
    if dtype_info(dtype).kind == "bool":
        return value.compare("ne", 0)
    return value.convert("trunc", register_type(dtype).scalar)


def reinterpret(value: Value, source: str, target: str) -> Value:
    """The same bytes as another dtype of the same size."""
    if source == "handle":
        return reinterpret(convert(value, source, "uint64"), "uint64", target)
    if target == "handle":
        return convert(reinterpret(value, source, "uint64"), "uint64", target)
    stored, goal = to_memory(value, source), memory_type(target)
    return from_memory(value.code.pure(goal, f"bitcast {stored} to {goal}"), target)


def is_narrow(info: DataType) -> bool:
    return info.is_float and info.bits < 32


def widened(value: Value, info: DataType) -> Value:
    """`value` as what it is computed in: float32 for a narrow float."""
    return narrow_floats.decode(value, info.scalar) if is_narrow(info) else value


def narrowed(value: Value, info: DataType) -> Value:
    return narrow_floats.encode(value, info.scalar) if is_narrow(info) else value


def float_constant(code: Function, value: float, dtype: str) -> Value:
    info = dtype_info(dtype)
    return narrowed(code.constant(Type("double" if info.bits == 64 else "float"), value), info)


def convert(value: Value, source: str, target: str) -> Value:
    """`Cast`."""
    old, new = dtype_info(source), dtype_info(target)
    if old.scalar == new.scalar:
        return value
    value, scalar = widened(value, old), register_type(target).scalar
    if old.kind == "handle":
        return convert(value.convert("ptrtoint", "i64"), "uint64", target)
    if new.kind == "handle":
        return convert(value, source, "uint64").convert("inttoptr", "ptr")
    if new.kind == "bool":
        return value.compare("une" if old.is_float else "ne", 0)
    if new.is_float:
        if not old.is_float:
            opcode = "sitofp" if old.kind == "int" else "uitofp"
            value = value.convert(opcode, "double" if new.bits == 64 else "float")
        if is_narrow(new):
            return narrowed(value, new)
        return value.convert("fpext" if new.bits == 64 else "fptrunc", scalar)
    if not old.is_float:
        return value.resize(scalar, signed=old.kind == "int")
    bits = truncation_bits(new.scalar)
    fits = value.intrinsic("fabs") < 2.0 ** (bits - 1)
    whole = fits.select(value.convert("fptosi", f"i{bits}"), -(1 << (bits - 1)))
    if new.scalar == "uint64":
        is_large = (value > 0.0) & (value < 2.0**64)
        whole = is_large.select(value.convert("fptoui", "i64"), whole)
    return whole.resize(scalar)


def combine(kind: type[tir.BinaryOp], a: Value, b: Value, info: DataType) -> Value:
    """A binary operation on operands of dtype `info`. An integer divisor is not zero."""
    a, b = widened(a, info), widened(b, info)
    if kind in _COMPARISONS:
        return a.compare(_COMPARISONS[kind][0 if info.is_float else 1 + (info.kind != "int")], b)
    if info.is_float:
        return narrowed(_combine_floats(kind, a, b), info)
    if kind in _WRAPPING:
        return a.apply(_WRAPPING[kind][info.kind == "bool"], b)
    if kind in (tir.Min, tir.Max):
        return a.intrinsic(("s" if info.kind == "int" else "u") + kind.__name__.lower(), b)
    if info.kind != "int":
        return a.apply("udiv" if kind in (tir.Div, tir.FloorDiv) else "urem", b)
    return _divide_signed(kind, a, b)


def _divide_signed(kind: type[tir.BinaryOp], a: Value, b: Value) -> Value:
    floors, wants_quotient = kind in (tir.FloorDiv, tir.FloorMod), kind in (tir.Div, tir.FloorDiv)
    if floors and b.known is not None and b.known > 0 and b.known.bit_count() == 1:
        return a.apply("ashr", b.known.bit_length() - 1) if wants_quotient else a & (b.known - 1)
    if b.is_positive:
        if not floors:
            return a.apply("sdiv" if wants_quotient else "srem", b)
        # Flipping the bits of a negative number gives `-a - 1`, whose quotient flips back.
        flip = a.apply("ashr", a.type.bits - 1)
        quotient = (a ^ flip).apply("udiv", b) ^ flip
        return quotient if wants_quotient else a - quotient * b
    # The least integer divided by -1 overflows, which the instruction would trap.
    negates = b.equals(-1)
    quotient = negates.select(-a, a.apply("sdiv", negates.select(1, b)))
    if floors:
        remainder = a - quotient * b
        quotient += (remainder.compare("ne", 0) & ((remainder ^ b) < 0)).resize(a.type.scalar)
    return quotient if wants_quotient else a - quotient * b


def _combine_floats(kind: type[tir.BinaryOp], a: Value, b: Value) -> Value:
    if kind in (tir.Min, tir.Max):
        return _extremum(kind is tir.Max, a, b)
    if kind not in (tir.FloorDiv, tir.FloorMod):
        return a.apply("frem" if kind is tir.Mod else "f" + kind.__name__.lower(), b)
    remainder = a.apply("frem", b)
    crosses = remainder.compare("one", 0.0) & ((remainder < 0.0) ^ (b < 0.0))
    if kind is tir.FloorMod:
        return crosses.select(remainder + b, remainder).intrinsic("copysign", b)
    quotient = ((a - remainder) / b).intrinsic("rint")
    quotient = crosses.select(quotient - 1.0, quotient).intrinsic("copysign", a / b)
    return b.equals(0.0).select(a / b, quotient)


def _extremum(greater: bool, a: Value, b: Value) -> Value:
    """The greater or the lesser; NaN if either is. Which of two zeros wins is unspecified."""
    if a.code.module.cpu.architecture == "aarch64":
        return a.intrinsic("maximum" if greater else "minimum", b)
    if not a.name.startswith("%"):
        a, b = b, a
    # The choice is one x86 instruction, and keeps a NaN in `a`. Setting all bits makes
    # a NaN where `b` is one; that test is off a reduction's critical path.
    chosen = (b > a if greater else b < a).select(b, a)
    if b.is_number:
        return chosen
    bits = f"i{a.type.bits}"
    return (chosen.bitcast(bits) | b.is_nan().resize(bits)).bitcast(a.type.scalar)
