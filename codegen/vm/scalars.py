"""Evaluate symbolic sizes and other scalar expressions in the VM."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...analysis.symbolic_vars import scalar_vars
from ...ir import Node, children, dtype_info, tir
from ...runtime.vm import bytecode as bc
from ...runtime.vm.arithmetic import integer_limits, is_float, to_bits
from .assembler import Assembler

_OPERATIONS: dict[type, str] = {
    tir.Add: "add",
    tir.Sub: "sub",
    tir.Mul: "mul",
    tir.FloorDiv: "floordiv",
    tir.FloorMod: "floormod",
    tir.Div: "truncdiv",
    tir.Mod: "truncmod",
    tir.Min: "min",
    tir.Max: "max",
    tir.EQ: "eq",
    tir.NE: "ne",
    tir.LT: "lt",
    tir.LE: "le",
}
_MIRRORED: dict[type, str] = {tir.GT: "lt", tir.GE: "le"}

Sizes = Mapping[tir.Var, bc.Scalar]


_OVERFLOWING = (tir.Add, tir.Sub, tir.Mul, tir.FloorDiv, tir.Div)


def _has_instruction(expr: Node, wraps: bool) -> bool:
    """Whether the VM's checked arithmetic on int64 gives `expr` from its operands."""
    match expr:
        case tir.Logical():
            return False
        case tir.BinaryOp() if wraps and isinstance(expr, _OVERFLOWING):
            return False
        case tir.Comparison():
            return expr.a.dtype in ("int64", "int32", "bool")
        case tir.BinaryOp():
            return expr.dtype in ("int64", "int32")
        case tir.Cast():
            return expr.dtype == "int64" and not dtype_info(expr.value.dtype).is_float
        case _:
            return isinstance(expr, (tir.Not, tir.Select))


def evaluate(asm: Assembler, expr: tir.PrimExpr, sizes: Sizes, wraps: bool = False) -> bc.Scalar:
    """The register that holds `expr`. What has no instruction is computed by a small kernel.

    A value `wraps`; for a size, overflow is an error.
    """
    done: dict[int, bc.Scalar] = {}
    pending: list[Node] = [expr]
    while pending:
        current = pending[-1]
        if not _has_instruction(current, wraps):
            done[id(pending.pop())] = _leaf(asm, current, sizes, wraps)
        elif waiting := [each for each in children(current) if id(each) not in done]:
            pending += reversed(waiting)
        else:
            operands = [done[id(each)] for each in children(current)]
            done[id(pending.pop())] = _apply(asm, current, operands)
    return done[id(expr)]


def _apply(asm: Assembler, expr: Node, operands: list[bc.Scalar]) -> bc.Scalar:
    if type(expr) in _OPERATIONS:
        result = asm.compute(_OPERATIONS[type(expr)], *operands)
        if isinstance(expr, _OVERFLOWING):
            check_fits(asm, result, expr.dtype, f"{asm.subject}: the result of arithmetic")
        return result
    if type(expr) in _MIRRORED:
        return asm.compute(_MIRRORED[type(expr)], *reversed(operands))
    if isinstance(expr, tir.Not):
        return asm.compute("eq", operands[0], asm.immediate(0))
    return operands[0] if isinstance(expr, tir.Cast) else asm.load(bc.Select, *operands)


def _leaf(asm: Assembler, expr: Node, sizes: Sizes, wraps: bool) -> bc.Scalar:
    assert isinstance(expr, tir.PrimExpr)
    if isinstance(expr, (tir.IntImm, tir.FloatImm)):
        return asm.immediate(to_bits(expr.value, expr.dtype))
    if isinstance(expr, tir.Var):
        if expr not in sizes:
            hint = "a size is defined where it stands alone in a parameter or in an R.match_cast"
            raise asm.error(f"nothing gives the size `{expr.name}` a value", hint)
        return sizes[expr]
    if dtype_info(expr.dtype).is_vector or expr.dtype in ("handle", "void"):
        raise asm.error(f"a graph's scalar cannot be of type {expr.dtype}")
    if isinstance(expr, tir.Logical):
        return _choose(asm, tir.as_choice(expr), sizes, wraps)
    if isinstance(expr, tir.Call) and expr.op == "if_then_else":
        return _choose(asm, expr, sizes, wraps)
    params = scalar_vars(expr)
    name = asm.tables.add_kernel(tir.PrimFunc(params, tir.Return(expr), expr.dtype), "scalar")
    arguments, out = tuple(_leaf(asm, var, sizes, wraps) for var in params), asm.new_scalar()
    asm.emit(bc.CallKernel(out, asm.tables.kernel(name), (), arguments, asm.site()))
    return out


def _choose(asm: Assembler, call: tir.Call, sizes: Sizes, wraps: bool) -> bc.Scalar:
    """Evaluate only the chosen value, since the other might overflow or divide by zero."""
    condition, out = evaluate(asm, call.args[0], sizes, wraps), asm.new_scalar()

    def assign(arm: tir.PrimExpr) -> None:
        value = evaluate(asm, arm, sizes, wraps)
        asm.emit(bc.Select(out, condition, value, value))

    asm.choose(condition, call.args[1:], assign)
    return out


def rounded(asm: Assembler, scalar: bc.Scalar, dtype: str) -> bc.Scalar:
    """Round to the nearest value of `dtype`. A register holds every float as a double."""
    if not is_float(dtype) or dtype == "float64":
        return scalar
    double = tir.Var("number", "float64")
    return evaluate(asm, tir.Cast(dtype, double), {double: scalar})


def check_fits(asm: Assembler, scalar: bc.Scalar, dtype: str, subject: str) -> None:
    """Check that an int64 is also a value of the integer `dtype`."""
    if dtype in ("int64", "uint64") or is_float(dtype):
        return
    least, greatest = map(asm.immediate, integer_limits(dtype))
    inside = asm.compute(
        "and", asm.compute("le", least, scalar), asm.compute("le", scalar, greatest)
    )
    asm.require(inside, f"{subject} does not fit in {dtype}")


def byte_count(asm: Assembler, shape: Sequence[bc.Scalar], dtype: str) -> bc.Scalar:
    """The bytes of a tensor. Computing them checks that no size is negative."""
    total = asm.immediate(dtype_info(dtype).itemsize)
    for size in sorted(shape):  # Immediates come first, and fold.
        total = asm.compute("extent", total, size)
    return total
