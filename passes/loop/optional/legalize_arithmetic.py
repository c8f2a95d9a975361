"""Rewrite arithmetic for back ends that lack narrow floats, or division that rounds down."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeGuard

from ....ir import dtype_info, find_all, rewrite, substitute, tir
from ....ir.tir.intrinsics import PURE_INTRINSICS
from ...manager import Pass, pass_factory
from ..rewriting import body_pass, escaping_pointers

_ON_BITS = "reinterpret", "nextafter", "if_then_else"


def _is_bfloat(dtype: str) -> bool:
    return dtype.startswith("bfloat16")


def _is_float8(dtype: str) -> bool:
    return dtype.startswith("float8")


def _like(dtype: str, scalar: str) -> str:
    return dtype_info(scalar)._replace(lanes=dtype_info(dtype).lanes).name


def _computing_in(name: str, is_narrow: Callable[[str], bool], wide: str) -> Pass:
    def promote(root: tir.Stmt) -> tir.Stmt:
        unrounded: dict[int, tuple[tir.PrimExpr, tir.PrimExpr]] = {}

        def widened(value: tir.PrimExpr) -> tir.PrimExpr:
            if id(value) in unrounded:
                return unrounded[id(value)][1]
            return tir.cast(value, _like(value.dtype, wide)) if is_narrow(value.dtype) else value

        def visit(node: Any) -> Any:
            if isinstance(node, tir.BinaryOp) and is_narrow(node.a.dtype):
                result = type(node)(widened(node.a), widened(node.b), span=node.span)
            elif _is_math(node) and any(is_narrow(each.dtype) for each in node.args):
                dtype = _like(node.dtype, wide) if is_narrow(node.dtype) else node.dtype
                result = node.replace(dtype=dtype, args=map(widened, node.args))
            else:
                return node
            rounded = tir.cast(result, node.dtype)
            unrounded[id(rounded)] = rounded, result
            return rounded

        return rewrite(root, after=visit)

    return body_pass(name, lambda func: promote(func.body))


def _is_math(node: Any) -> TypeGuard[tir.Call]:
    return isinstance(node, tir.Call) and node.op in PURE_INTRINSICS and node.op not in _ON_BITS


def BF16ComputeLegalize() -> Pass:
    """Compute each expression of bfloat16 in float32, and round only its result."""
    return _computing_in("BF16ComputeLegalize", _is_bfloat, "float32")


@pass_factory
def FP8ComputeLegalize(promote_dtype: str = "float32") -> Pass:
    """Compute each expression of 8-bit floats in a wider type, and round only its result.

    Args:
        promote_dtype: The wider type.
    """
    return _computing_in("FP8ComputeLegalize", _is_float8, promote_dtype)


def _storing_as(name: str, is_narrow: Callable[[str], bool], bits: str) -> Pass:
    def store(func: tir.PrimFunc) -> tir.Stmt:
        buffers = find_all(func.body, tir.Buffer)
        matched = {m.source.buffer.data for m in find_all(func.body, tir.MatchBufferRegion)}
        fixed = matched | escaping_pointers(func.body)
        stored = {
            old: old.replace(
                dtype=(dtype := _like(old.dtype, bits)),
                data=old.data.replace(pointer=tir.PointerType(dtype, old.scope())),
            )
            for old in (each.buffer for each in find_all(func.body, tir.AllocBuffer))
            if is_narrow(old.dtype)
            and old.data not in fixed
            and sum(each.data is old.data for each in buffers) == 1
        }

        def visit(node: Any) -> Any:
            if isinstance(node, tir.BufferLoad) and node.buffer in stored:
                load = tir.BufferLoad(stored[node.buffer], node.indices, node.predicate)
                return tir.Call(node.dtype, "reinterpret", [load], span=node.span)
            if isinstance(node, tir.BufferStore) and node.buffer in stored:
                value = tir.Call(_like(node.value.dtype, bits), "reinterpret", [node.value])
                return node.replace(buffer=stored[node.buffer], value=value)
            return node

        return substitute(rewrite(func.body, after=visit), stored)

    return body_pass(name, store)


def BF16StorageLegalize() -> Pass:
    """Store the bfloat16 buffers that a function allocates as uint16, unless they have views."""
    return _storing_as("BF16StorageLegalize", _is_bfloat, "uint16")


def FP8StorageLegalize() -> Pass:
    """Store the buffers of 8-bit floats that a function allocates as uint8, likewise."""
    return _storing_as("FP8StorageLegalize", _is_float8, "uint8")


def LowerIntrin() -> Pass:
    """Replace the integers' `//` and `%` with shifts and masks, or with C's truncating forms."""

    def lower(node: Any) -> Any:
        if not isinstance(node, (tir.FloorDiv, tir.FloorMod)) or dtype_info(node.dtype).is_float:
            return node
        a, b, divides = node.a, node.b, isinstance(node, tir.FloorDiv)
        if isinstance(b, tir.IntImm) and b.value > 0 and b.value.bit_count() == 1:
            return a >> (b.value.bit_length() - 1) if divides else a & (b.value - 1)
        rest = tir.Mod(a, b)
        is_positive = isinstance(b, tir.IntImm) and b.value > 0
        is_low = rest < 0 if is_positive else tir.And(rest != 0, tir.NE(rest < 0, b < 0))
        if divides:
            return tir.Div(a, b) - tir.cast(is_low, node.dtype)
        return tir.Select(is_low, rest + b, rest)

    return body_pass("LowerIntrin", lambda func: rewrite(func.body, after=lower))


def RenormalizeSplitPattern() -> Pass:
    """Rewrite `x % (a * b) // b` as `x // b % a`, for positive constants."""

    def swap(node: Any) -> Any:
        match node:
            case tir.FloorDiv(
                a=tir.FloorMod(a=x, b=tir.IntImm(value=whole)), b=tir.IntImm(value=part)
            ) if whole > 0 and part > 0 and whole % part == 0:
                return x // node.b % (whole // part)
            case _:
                return node

    return body_pass("RenormalizeSplitPattern", lambda func: rewrite(func.body, after=swap))
