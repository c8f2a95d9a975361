"""Print the Relax expressions that fit in a line: leaves, tuples and calls."""

from __future__ import annotations

import dataclasses
from functools import cache
from typing import Any

from ..ir import ArrayData, VDevice, relax, structural_equal, tir
from ..ir.serialize_arrays import has_standard_dtype
from . import attributes, calls, current_dialect, struct_info
from .context import Context, markable
from .doc import Doc, breakable_call, call, concat, keywords, list_of, tuple_of
from .literals import float_literal, quoted
from .names import identifier

_INLINE_ELEMENTS = 16


@markable
def expression(context: Context, expr: relax.Expr) -> Doc:
    if isinstance(expr, relax.Var):
        return context.names.get(expr) or context.names.define_outermost(expr, expr.name_hint)
    R = context.R
    match expr:
        case relax.Call():
            return _call(context, expr)
        case relax.Tuple():
            return tuple_of(expressions(context, expr.fields)) if expr.fields else f"{R}.tuple()"
        case relax.GlobalVar():
            return calls.function_reference(context, expr)
        case relax.Constant():
            return _constant(context, expr.data)
        case relax.ShapeExpr():
            return call(f"{R}.shape", list_of(struct_info.sizes(context, expr.values)))
        case relax.TupleGetItem(tuple_value=relax.Tuple() | relax.ShapeExpr()):
            return call(f"{R}.TupleGetItem", expression(context, expr.tuple_value), str(expr.index))
        case relax.TupleGetItem():
            return concat(expression(context, expr.tuple_value), f"[{expr.index}]")
        case relax.PrimValue():
            return call(f"{R}.prim_value", _prim_value(context, expr.value))
        case relax.StringImm():
            return call(f"{R}.str", quoted(expr.value))
        case relax.DataTypeImm():
            return call(f"{R}.dtype", quoted(expr.value))
        case relax.ExternFunc():
            return extern_func(context, expr)
        case _:
            return attributes.by_fields(context, expr)


def expressions(context: Context, exprs: tuple[relax.Expr, ...]) -> list[Doc]:
    return [expression(context, expr) for expr in exprs]


def extern_func(context: Context, func: relax.ExternFunc, name: Doc | None = None) -> Doc:
    if func.attrs or name:
        context.extension("an R.ExternFunc with attributes, or a name that Python lacks", func)
    attrs = attributes.optional_dictionary(context, func.attrs)
    signature = [struct_info.struct_info(context, func.struct_info)] if func.has_signature else []
    symbol = quoted(func.global_symbol)
    return call(f"{context.R}.ExternFunc", symbol, *signature, name=name, attrs=attrs)


def _is_bare_symbol(callee: relax.ExternFunc) -> bool:
    """Whether `callee` has nothing to print but its name."""
    return not (callee.attrs or callee.has_signature)


def _prim_value(context: Context, value: tir.PrimExpr) -> Doc:
    if isinstance(value, tir.IntImm) and value.dtype == "int32":
        return context.mark(value, f"{context.T}.int32({value.value})")
    return struct_info.size(context, value)


def is_inline(data: ArrayData) -> bool:
    """Whether a constant is small, and nested lists of numbers give it exactly."""
    import numpy as np

    array = data.numpy()
    if not 0 < array.size <= _INLINE_ELEMENTS:
        return False
    if array.dtype.kind == "b":
        return bool(array.view("uint8").max() <= 1)
    if not has_standard_dtype(array) and data.dtype != "bfloat16":
        return False
    with np.errstate(invalid="ignore"):
        return bool(np.isfinite(array).all())


def elements(values: Any, dtype: str) -> Doc:
    """Numbers of `dtype`, in nested lists."""
    if isinstance(values, list):
        return list_of([elements(each, dtype) for each in values])
    return float_literal(values, dtype) if isinstance(values, float) else repr(values)


def _constant(context: Context, data: ArrayData) -> Doc:
    if not is_inline(data):
        return context.constant_reference(data)
    values = elements(data.numpy().tolist(), data.dtype)
    return call(f"{context.R}.const", values, quoted(data.dtype))


def _call(context: Context, expr: relax.Call) -> Doc:
    op = expr.op
    if isinstance(op, relax.ExternFunc) and _is_bare_symbol(op):
        return _packed_call(context, "call_packed", (op, *expr.args), expr)
    if isinstance(op, relax.Expr):
        arguments = [*expressions(context, expr.args), *_result_keywords(context, expr)]
        return concat(expression(context, op), breakable_call("", arguments))
    if isinstance(op, relax.DestinationPassing) and len(expr.args) > 1 and expr.sinfo_args:
        return _destination_passing_call(context, op, expr)
    if isinstance(op, (relax.CallPurePacked, relax.CallInplacePacked)) and expr.args:
        return _packed_call(context, op.name, expr.args, expr)
    if not context.dialect.extended and (missing := current_dialect.missing_part(op, expr)):
        context.extension(missing, expr)
    if own_spelling := getattr(op, "script_arguments", None):
        positional, named = own_spelling(expr)
        arguments = [_attribute(context, each) for each in positional]
        arguments += keywords((name, _attribute(context, each)) for name, each in named.items())
    else:
        arguments = expressions(context, expr.args) + _attribute_keywords(context, op)
        arguments += _result_keywords(context, expr)
    return breakable_call(f"{context.R}.{op.name}", arguments)


@cache
def _defaults(operator: type[relax.Operator]) -> tuple[tuple[str, Any], ...]:
    fields = dataclasses.fields(operator)
    return tuple((each.name, each.default) for each in fields if each.init and each.name != "span")


def _attribute(context: Context, value: Any) -> Doc:
    if isinstance(value, VDevice):
        return struct_info.virtual_device(context, value)
    return attributes.value(context, value)


def _attribute_keywords(context: Context, op: relax.Operator) -> list[Doc]:
    """The attributes that differ from their defaults."""
    docs = []
    for name, default in _defaults(type(op)):
        value = getattr(op, name)
        if default is dataclasses.MISSING or not structural_equal(value, default):
            docs.append(context.mark(op, concat(f"{name}=", _attribute(context, value))))
    return docs


def _result_keywords(context: Context, expr: relax.Call) -> list[Doc]:
    """The declared results, and the keywords that are passed on to an external function."""
    if not (expr.sinfo_args or expr.annotations):
        return []
    if all(identifier(name) == name for name in expr.annotations):
        docs = keywords(
            (name, attributes.value(context, v)) for name, v in expr.annotations.items()
        )
    else:
        docs = [concat("**", attributes.dictionary(context, expr.annotations))]
    if expr.sinfo_args:
        infos = tuple_of([struct_info.struct_info(context, each) for each in expr.sinfo_args])
        docs.append(concat(f"{context.dialect.result_keyword}=", infos))
    return docs


def _callee(context: Context, callee: relax.Expr) -> Doc:
    if isinstance(callee, relax.ExternFunc) and _is_bare_symbol(callee):
        return context.mark(callee, quoted(callee.global_symbol))
    return expression(context, callee)


def _packed_call(
    context: Context, name: str, operands: tuple[relax.Expr, ...], expr: relax.Call
) -> Doc:
    arguments = [_callee(context, operands[0]), *expressions(context, operands[1:])]
    if isinstance(expr.op, relax.Operator):
        arguments += _attribute_keywords(context, expr.op)
        if not expr.sinfo_args:
            arguments.append(f"{context.dialect.result_keyword}=()")
    return call(f"{context.R}.{name}", *arguments, *_result_keywords(context, expr))


def _destination_passing_call(context: Context, op: relax.Operator, expr: relax.Call) -> Doc:
    callee, inputs, *sizes = expr.args
    result = expr.sinfo_args[0]
    if isinstance(result, relax.TupleStructInfo) and len(result.fields) > 1:
        outputs = list_of([struct_info.struct_info(context, each) for each in result.fields])
    else:
        outputs = struct_info.struct_info(context, result)
        if isinstance(result, relax.TupleStructInfo):
            context.extension("an output that is a tuple of fewer than two tensors", expr)
    if sizes:
        help = "its kernels take their scalars before the outputs; move_tir_vars=True moves them"
        context.extension("`tir_vars`", expr, help)
    external = isinstance(op, relax.CallDPSPacked)
    return call(
        f"{context.R}.{op.name}",
        _callee(context, callee) if external else expression(context, callee),
        expression(context, inputs),
        concat(f"{context.dialect.output_keyword}=", outputs),
        *_attribute_keywords(context, op),
        tir_vars=expression(context, sizes[0]) if sizes else None,
    )
