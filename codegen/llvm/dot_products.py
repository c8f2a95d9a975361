"""Lower `T.dot_product` to the processor's instructions. Integer results are always exact."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...analysis.narrow_values import greatest_product, has_values_of
from ...ir import dtype_info, tir
from ...ir.tir.dot_products import dot_operands, expanded_dot_product
from ...runtime.cpu import DotProduct
from .arithmetic import convert
from .ir_builder import Type, Value

Emit = Callable[[tir.PrimExpr], Value]

_X86_INTRINSICS = {
    "vpdpbusd": "avx512.vpdpbusd.{bits}",
    "vpdpwssd": "avx512.vpdpwssd.{bits}",
    "vdpbf16ps": "avx512bf16.dpbf16ps.{bits}",
    "pmaddwd": {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"},
    "pmaddubsw": {
        128: "ssse3.pmadd.ub.sw.128",
        256: "avx2.pmadd.ub.sw",
        512: "avx512.pmaddubs.w.512",
    },
}
_NARROWEST_BITS = 128


def dot_product(call: tir.Call, emit: Emit, units: Sequence[DotProduct]) -> Value:
    """A dot product by the first of `units` that serves, or else as plain arithmetic."""
    total, *factors = dot_operands(call)
    info = dtype_info(total.dtype)
    depth = dtype_info(factors[0].dtype).lanes // info.lanes
    for unit in units:
        for a, b in (factors, factors[::-1]):
            if not all(map(has_values_of, (a, b), unit.operands)):
                continue
            if unit.saturates and unit.depth * greatest_product(a, b) >= 1 << 15:
                continue
            if unit.saturates and (info.scalar, depth) == ("int32", 2 * unit.depth):
                pairs = _in_vectors(unit, None, _as(emit, a, "uint8"), _as(emit, b, "int8"))
                return _in_vectors(_pair_sums(units), emit(total), pairs, pairs.like(1))
            if (unit.total, unit.depth) == (info.scalar, depth):
                left, right = map(_as, (emit, emit), (a, b), unit.operands)
                return _in_vectors(unit, emit(total), left, right)
    are_bytes = all(dtype_info(each.dtype).bits == 8 for each in factors)
    has_words = any(unit.operands == ("int16", "int16") for unit in units)
    if (info.scalar, depth) == ("int32", 4) and are_bytes and has_words:
        return _of_even_and_odd_bytes(_pair_sums(units), emit(total), factors, emit)
    return emit(expanded_dot_product(call))


def _pair_sums(units: Sequence[DotProduct]) -> DotProduct:
    return next(unit for unit in units if unit.operands == ("int16", "int16"))


def _as(emit: Emit, expr: tir.PrimExpr, dtype: str) -> Value:
    return convert(emit(expr), expr.dtype, dtype)


def _of_even_and_odd_bytes(
    unit: DotProduct,
    total: Value,
    factors: Sequence[tir.PrimExpr],
    emit: Emit,
) -> Value:
    """Four products of any bytes, as two products of words and two more."""

    def halves(factor: tir.PrimExpr) -> list[Value]:
        shift = "ashr" if dtype_info(factor.dtype).kind == "int" else "lshr"
        words = _bits_as(emit(factor), "i16")
        return [(words << 8).apply(shift, 8), words.apply(shift, 8)]

    for a, b in zip(*map(halves, factors), strict=True):
        total = _in_vectors(unit, total, a, b)
    return total


def _bits_as(value: Value, scalar: str) -> Value:
    bits = 16 if scalar == "bfloat" else Type(scalar).bits
    target = Type(scalar, value.type.lanes * value.type.bits // bits)
    return value.code.pure(target, f"bitcast {value} to {target}")


def _in_vectors(unit: DotProduct, total: Value | None, a: Value, b: Value) -> Value:
    """Apply an instruction to as many registers as the operands fill."""
    count = a.type.lanes
    bits = min(8 * a.code.module.cpu.dot_product_bytes, 1 << (count * a.type.bits - 1).bit_length())
    step = max(bits, _NARROWEST_BITS) // a.type.bits
    results = [
        _instruction(
            unit,
            None if total is None else _slice(total, at // unit.depth, step // unit.depth),
            _slice(a, at, step),
            _slice(b, at, step),
        )
        for at in range(0, count, step)
    ]
    while len(results) > 1:
        pairs = zip(results[::2], [*results[1::2], None], strict=False)
        results = [low.shuffle(range(2 * low.type.lanes), high or low) for low, high in pairs]
    return _slice(results[0], 0, count // unit.depth)


def _slice(vector: Value, first: int, count: int) -> Value:
    """`count` lanes from `first` on, with zeros past the end."""
    lanes = vector.type.lanes
    if (first, count) == (0, lanes):
        return vector
    return vector.shuffle([min(at, lanes) for at in range(first, first + count)], vector.like(0))


def _instruction(unit: DotProduct, total: Value | None, a: Value, b: Value) -> Value:
    code, bits = a.code, a.type.lanes * a.type.bits
    if unit.name in ("sdot", "udot"):
        assert total is not None
        name = f"llvm.aarch64.neon.{unit.name}.{total.type.suffix}.{a.type.suffix}"
        return code.call(total.type, name, [total, a, b])
    names = _X86_INTRINSICS[unit.name]
    name = "llvm.x86." + (names.format(bits=bits) if isinstance(names, str) else names[bits])
    if not unit.accumulates:
        sums = code.call(Type(f"i{2 * a.type.bits}", a.type.lanes // 2), name, [a, b])
        return sums if total is None else total + sums
    # LLVM reads VNNI's operands as int32 in every version, and as narrower lanes only in some.
    assert total is not None
    held = "bfloat" if unit.total == "float32" else "i32"
    return code.call(total.type, name, [total, _bits_as(a, held), _bits_as(b, held)])
