"""Print loop-level calls: of intrinsics, and of other kernels."""

from __future__ import annotations

from collections.abc import Callable
from operator import is_

from ..ir import GlobalVar, IRError, dtype_info, tir
from ..ir.tir.function import result_dtype
from ..ir.tir.intrinsics import ELEMENTWISE_INTRINSICS
from ..ir.tir.opaque_intrinsics import OPAQUE_INTRINSICS, SHORT_NAMES, VENDORS
from . import attributes, current_dialect, scalars
from .context import Context
from .doc import Doc, call
from .literals import quoted
from .names import identifier

_FOLDING_BUILDERS: dict[str, Callable[..., tir.PrimExpr]] = {
    "dot_product": tir.dot_product,
    "if_then_else": tir.if_then_else,
    "shift_left": tir.shift_left,
    "shift_right": tir.shift_right,
    "bitwise_and": tir.bitwise_and,
    "bitwise_or": tir.bitwise_or,
    "bitwise_xor": tir.bitwise_xor,
}
_SHORT_NAMES = {name: short for short, name in SHORT_NAMES.items()}
_CURRENT_NAMES = frozenset(row.current_name for row in OPAQUE_INTRINSICS.values())


def function_reference(context: Context, function: GlobalVar) -> str:
    """Print a reference from one function of a module to another."""
    name = context.function_names.get(function.name_hint, function.name_hint)
    if context.module is None or not context.options.module_alias or not context.has_alias:
        return f"{context.module_name}.{name}"
    context.uses_module = True
    return f"{context.options.module_alias}.{name}"


def argument(context: Context, expr: tir.PrimExpr) -> Doc:
    """Print `expr` where a bare string is read as a string constant."""
    if isinstance(expr, tir.StringImm):
        return context.mark(expr, quoted(expr.value))
    return scalars.scalar(context, expr)


def scalar_call(context: Context, expr: tir.Call) -> Doc:
    """Print a call by its own name if that parses to the same node, or else by `T.call_intrin`."""
    arguments = [argument(context, each) for each in expr.args]
    if isinstance(expr.op, GlobalVar):
        callee = function_reference(context, expr.op)
        if not expr.attrs and expr.dtype == _result_dtype(context, expr.op):
            return call(callee, *arguments)
        context.extension("a call whose dtype is not its callee's", expr)
    else:
        by_name = context.dialect.extended or current_dialect.has_function(expr, expr.op)
        if by_name and (named := _named_call(context, expr, expr.op, arguments)) is not None:
            return named
        if not current_dialect.has_operator(expr.op):
            context.extension(f"this call of the intrinsic `{expr.op}`", expr)
        callee = quoted(f"{context.dialect.tir_namespace}.{expr.op}")
    if expr.attrs:
        context.extension("attributes on a call of an intrinsic", expr)
    attrs = attributes.optional_dictionary(context, expr.attrs)
    return call(f"{context.T}.call_intrin", quoted(expr.dtype), callee, *arguments, attrs=attrs)


def _named_call(context: Context, expr: tir.Call, name: str, arguments: list[Doc]) -> Doc | None:
    if not expr.attrs and _rebuilt_by_name(expr, name):
        return call(f"{context.T}.{name}", *arguments)
    if not expr.attrs and name == "reinterpret" and _changes_only_dtype(expr):
        return call(f"{context.T}.reinterpret", quoted(expr.dtype), *arguments)
    return _opaque_call(context, expr, name, arguments)


def _opaque_call(context: Context, expr: tir.Call, name: str, arguments: list[Doc]) -> Doc | None:
    """Print an opaque intrinsic by its convention in the table, if that preserves its dtype."""
    row, dtype = OPAQUE_INTRINSICS.get(name), quoted(expr.dtype)
    if (row is None or expr.attrs) and not _is_vendor_call(expr, name):
        return None
    named = {key: attributes.value(context, value) for key, value in expr.attrs.items()}
    if row is None:
        named |= {} if expr.dtype == "void" else {"dtype": dtype}
    elif row.convention in ("leading", "trailing"):
        arguments = [dtype, *arguments] if row.convention == "leading" else [*arguments, dtype]
    else:
        sources = [each.dtype for each in expr.args[row.operand : row.operand + 1]]
        if [expr.dtype] != ([row.dtype] if row.convention == "fixed" else sources):
            return None
    current_name = None if context.dialect.extended or row is None else row.current_name
    return call(f"{context.T}.{current_name or _SHORT_NAMES.get(name, name)}", *arguments, **named)


def _changes_only_dtype(expr: tir.Call) -> bool:
    if len(expr.args) != 1 or expr.args[0].dtype == expr.dtype:
        return False
    old, new = dtype_info(expr.args[0].dtype), dtype_info(expr.dtype)
    return old.bits * old.lanes == new.bits * new.lanes


def _is_vendor_call(expr: tir.Call, name: str) -> bool:
    """Whether `T.vendor.a.b(..., key=value)` gives this name and these attributes."""
    vendor, *path = name.split(".")
    return (
        vendor in VENDORS
        and bool(path)
        and name not in _CURRENT_NAMES
        and all(identifier(each) == each and each[0] != "_" for each in (*path, *expr.attrs))
        and "dtype" not in expr.attrs
        and all(isinstance(each, (str, int)) for each in expr.attrs.values())
    )


def _result_dtype(context: Context, function: GlobalVar) -> str:
    callee = context.module and context.module.definitions.get(function.name_hint)
    return result_dtype(callee.ret_type if isinstance(callee, tir.PrimFunc) else None)


def _rebuilt_by_name(expr: tir.Call, name: str) -> bool:
    try:
        if name in _FOLDING_BUILDERS:
            built = _FOLDING_BUILDERS[name](*expr.args)
        elif name in ELEMENTWISE_INTRINSICS:
            built = tir.intrinsic(name, *expr.args)
        else:
            return False
    except (IRError, TypeError):
        return False
    return (
        isinstance(built, tir.Call)
        and (built.op, built.dtype, len(built.args)) == (name, expr.dtype, len(expr.args))
        and all(map(is_, built.args, expr.args))
    )
