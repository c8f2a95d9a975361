"""Print the values of attributes and annotations, which may be nodes of any kind."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..ir import ArrayData, Node, Target, VDevice, relax, tir
from ..ir.node import layout_of
from ..ir.target import DummyGlobalInfo
from . import buffers, ranges, scalars
from .context import Context, markable
from .doc import Doc, bracketed, call, concat, list_of, tuple_of
from .literals import quoted

_ITER_TYPES = {
    tir.IterKind.SPATIAL: "DataPar",
    tir.IterKind.REDUCE: "CommReduce",
    tir.IterKind.SCAN: "Ordered",
    tir.IterKind.OPAQUE: "DimInfo",
    tir.IterKind.THREAD: "ThreadIndex",
}


def value(context: Context, given: Any) -> Doc:
    """Anything that `Attrs` can hold."""
    if isinstance(given, str):
        return quoted(given)
    if isinstance(given, float):
        return (
            repr(given)
            if math.isfinite(given)
            else f"float({scalars.number(context, given, 'float64')})"
        )
    if isinstance(given, (tuple, list)):
        return list_of([value(context, each) for each in given])
    if isinstance(given, Node):
        return _node(context, given)
    if isinstance(given, Mapping):
        return dictionary(context, given)
    if isinstance(given, ArrayData):
        context.extension("an array as an attribute")
        return context.constant_reference(given) + ".data"
    return str(given) if isinstance(given, enum.Enum) else repr(given)


def key(context: Context, name: str) -> str:
    """An attribute's name, in which the dialects differ: "tir.noalias" or "tirx.noalias"."""
    if name.startswith("tir."):
        return context.dialect.tir_namespace + name.removeprefix("tir")
    return name


def dictionary(context: Context, entries: Mapping[str, Any]) -> Doc:
    items = [concat(quoted(k), ": ", value(context, v)) for k, v in entries.items()]
    return bracketed("{", items, "}")


def attribute_call(context: Context, callee: str, entries: Mapping[str, Any]) -> Doc:
    """A call such as `T.func_attr({...})`."""
    return call(callee, dictionary(context, {key(context, k): v for k, v in entries.items()}))


def optional_dictionary(context: Context, entries: Mapping[str, Any]) -> Doc | None:
    return dictionary(context, entries) if entries else None


def _node(context: Context, node: Node) -> Doc:
    if isinstance(node, tir.PrimExpr):
        return scalars.scalar(context, node)
    if isinstance(node, (relax.Expr, relax.StructInfo)):
        return context.nested(node)
    return _auxiliary(context, node)


@markable
def _auxiliary(context: Context, node: Node) -> Doc:
    T = context.T
    match node:
        case tir.Buffer():
            return buffers.name_of(context, node)
        case tir.BufferRegion():
            return buffers.sliced_region(context, node)
        case tir.PointerType():
            return scalars.pointer_type(context, node)
        case tir.Range():
            return call(f"{T}.Range", *ranges.bounds(context, node.min, node.extent))
        case tir.IterVar():
            var, domain = scalars.scalar(context, node.var), value(context, node.dom)
            kind = quoted(_ITER_TYPES[node.kind])
            return call(f"{T}.iter_var", var, domain, kind, quoted(node.thread_tag))
        case tir.CommReducer():
            return _reducer(context, node)
        case tir.IndexMap():
            return _index_map(context, node)
        case Target():
            return call(f"{T}.target", dictionary(context, _target_entries(node)))
        case VDevice():
            target = dictionary(context, _target_entries(node.target))
            number, scope = str(node.vdevice_id), quoted(node.memory_scope)
            return call(f"{context.I}.vdevice", target, number, scope)
        case DummyGlobalInfo():
            return f"{context.I}.dummy_global_info()"
        case _:
            return by_fields(context, node)


def _target_entries(target: Target) -> dict[str, Any]:
    host = {} if target.host is None else {"host": _target_entries(target.host)}
    return {"kind": target.kind, **target.options, **host}


def _lambda(
    context: Context, params: Sequence[tir.Var], results: tuple[tir.PrimExpr, ...], as_tuple: bool
) -> Doc:
    with context.names.scope(), scalars.separate_parts(context):
        names = ", ".join(context.names.define(param, param.name) for param in params)
        docs = scalars.scalars(context, results)
    return concat(f"lambda {names}".rstrip(), ": ", tuple_of(docs) if as_tuple else docs[0])


def _are_plain(variables: Sequence[tir.Var], dtypes: Sequence[str]) -> bool:
    return [var.dtype for var in variables if scalars.is_plain(var)] == list(dtypes)


def _constructor(context: Context, node: Node, *fields: Any) -> Doc:
    """Print a node by its constructor, when a lambda cannot declare its variables."""
    context.extension(f"this {type(node).__name__}, whose variables need declarations", node)
    return call(f"{context.T}.{type(node).__name__}", *[value(context, each) for each in fields])


def _reducer(context: Context, reducer: tir.CommReducer) -> Doc:
    lhs, rhs, result = reducer.lhs, reducer.rhs, reducer.result
    dtypes = [each.dtype for each in reducer.identity_element]
    if not all(len(side) == len(dtypes) and _are_plain(side, dtypes) for side in (lhs, rhs)):
        return _constructor(context, reducer, lhs, rhs, result, reducer.identity_element)
    combine = _lambda(context, (*lhs, *rhs), result, len(result) != 1)
    identities = list_of(scalars.scalars(context, reducer.identity_element))
    return call(f"{context.T}.comm_reducer", combine, identities)


def _index_map(context: Context, mapping: tir.IndexMap) -> Doc:
    indices, inverse = mapping.initial_indices, mapping.inverse_index_map
    dtype = indices[0].dtype if indices else "int64"
    fits_lambdas = _are_plain(indices, [dtype] * len(indices)) and (
        inverse is None
        or (
            inverse.inverse_index_map is None
            and len(inverse.initial_indices) == len(mapping.final_indices)
            and _are_plain(inverse.initial_indices, [dtype] * len(inverse.initial_indices))
        )
    )
    if not fits_lambdas:
        return _constructor(context, mapping, indices, mapping.final_indices, inverse)
    return call(
        f"{context.T}.index_map",
        _lambda(context, mapping.initial_indices, mapping.final_indices, True),
        inverse_index_map=inverse
        and _lambda(context, inverse.initial_indices, inverse.final_indices, True),
        index_dtype=None if dtype == "int64" else quoted(dtype),
    )


def by_fields(context: Context, node: Node) -> Doc:
    """Print a node that has no script syntax, such as an operator, as a constructor call."""
    layout = layout_of(type(node))
    fields = zip(layout.names, layout.values(node), strict=True)
    named = {name: value(context, each) for name, each in fields if name != "span"}
    return call(type(node).__name__, **named)
