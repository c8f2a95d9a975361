"""Choose the printer for a node that is nested in a node of a simpler kind.

The IR's grammar is mutually recursive: a scalar expression may hold a call, whose attributes may
hold a Relax expression, which holds scalars again. The printers still import each other in one
direction: `scalars`, `buffers`, `attributes`, `calls`, `struct_info`, `graph_values`. An earlier
one reaches a later one through `Context.nested`, which calls the function here.
"""

from __future__ import annotations

from ..ir import Node, relax, tir
from . import attributes, buffers, calls, graph_values, struct_info
from .context import Context
from .doc import Doc


def dispatch(context: Context, node: Node) -> Doc:
    match node:
        case tir.BufferLoad():
            return buffers.load(context, node)
        case tir.Call():
            return calls.scalar_call(context, node)
        case relax.Expr():
            return graph_values.expression(context, node)
        case relax.StructInfo():
            return struct_info.struct_info(context, node)
        case _:
            return attributes.by_fields(context, node)
