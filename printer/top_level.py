"""Print a whole value: a module, a function or a fragment, with the header that it needs."""

from __future__ import annotations

import os
from typing import Any

from ..analysis import free_vars
from ..ir import BaseFunc, IRModule, relax, tir
from ..ir.serialize_arrays import encode_entry
from . import attributes, buffers, constants, graph_values, statements, tvm_metadata
from .context import Context
from .dialects import SCRIPT_VERSION
from .doc import Line, call, concat
from .functions import Naming
from .graph_functions import GraphPrinter
from .literals import quoted
from .names import Names, identifier
from .prim_funcs import prim_func
from .struct_info import struct_info

_VALUES = (tir.PrimExpr, tir.Buffer, tir.BufferRegion, tir.IterVar, relax.Expr, relax.StructInfo)
_COMPOUND_VALUES = (relax.Function, relax.SeqExpr, relax.If)


def document(context: Context, root: Any) -> list[Line]:
    """All the lines that show `root`."""
    whole = isinstance(root, (IRModule, tir.PrimFunc, relax.Function))
    if isinstance(root, IRModule):
        _module(context, root)
    elif isinstance(root, (tir.PrimFunc, relax.Function)):
        symbol = root.attrs.get("global_symbol")
        hint = context.options.name or (symbol if isinstance(symbol, str) else "main")
        name = Names(context.reserved).fresh(hint)
        _function(context, root, Naming(name, name))
    else:
        _fragment(context, root)
    if not _has_declarations(context, root):
        return context.lines
    preamble = [*(_header(context, root) if whole else ()), *_table(context)]
    preamble += [Line(0, doc) for _, doc in context.declarations]
    return preamble + context.lines


def _has_declarations(context: Context, root: Any) -> bool:
    """Whether the text declares the variables that `root` uses and does not define."""
    is_value = isinstance(root, _VALUES) and not isinstance(root, _COMPOUND_VALUES)
    is_bare = is_value and not (context.options.verbose_expr or context.constants)
    return not (context.readable or is_bare)


def _header(context: Context, root: Any) -> list[Line]:
    functions = [each for _, each in root.items()] if isinstance(root, IRModule) else [root]
    imports = {"ir": context.I, context.dialect.tir_namespace: context.T}
    if not all(isinstance(each, tir.PrimFunc) for each in functions):
        imports["relax"] = context.R
    comments = [f"# from tvm.script import {name} as {prefix}" for name, prefix in imports.items()]
    return [Line(0, text) for text in (f"# weft script {SCRIPT_VERSION}", *comments, "")]


def _table(context: Context) -> list[Line]:
    """The assignment of `metadata`, if any constant is too large to stand inline."""
    options, table = context.options, context.constants
    if not table:
        return []
    if options.constants_file is not None:
        context.extension("constants in a separate file")
        if not context.refusals:
            constants.write_file(table, options.constants_file)
        name = quoted(os.path.basename(options.constants_file))
        lines = [Line(0, f"metadata = {context.I}.constants(file={name})")]
    elif not options.show_meta:
        lines = [Line(0, "# Large constants are left out; show_meta=True prints them.")]
    elif not context.dialect.extended:
        lines = _tvm_table(context)
    else:
        entries = map(encode_entry, table)
        lines = [
            Line(0, f"metadata = {context.I}.constants(["),
            *(Line(1, f'("{dtype}", {shape}, "{data}"),') for dtype, shape, data in entries),
            Line(0, "])"),
        ]
    return [*lines, Line(0, "")]


def _tvm_table(context: Context) -> list[Line]:
    for data in context.constants:
        if data.dtype not in tvm_metadata.DLPACK_CODES:
            context.extension(f"a constant of dtype {data.dtype}")
            return []
    rows = [Line(1, row) for row in tvm_metadata.metadata_rows(context.constants)]
    return [Line(0, 'metadata = tvm.ir.load_json("""'), *rows, Line(0, '""")')]


def _module(context: Context, module: IRModule) -> None:
    names = Names(context.reserved)
    # Functions whose names are valid identifiers keep them, and the others are named afterwards.
    for key in sorted(module, key=lambda key: identifier(key) != key or key in context.reserved):
        context.function_names[key] = names.fresh(key)
    context.emit(f"@{context.I}.ir_module")
    context.emit(f"class {context.module_name}:", module)
    with context.indented():
        top = len(context.lines)
        if module.attrs:
            context.emit(
                attributes.attribute_call(context, f"{context.I}.module_attrs", module.attrs)
            )
        if module.global_infos:
            infos = attributes.dictionary(context, module.global_infos)
            context.emit(call(f"{context.I}.module_global_infos", infos))
        for key, func in module.items():
            if len(context.lines) > top:
                context.emit("")
            _function(context, func, Naming(context.function_names[key], key))
        if len(context.lines) == top:
            context.emit("pass")


def _function(context: Context, func: BaseFunc, naming: Naming) -> None:
    context.names = Names(context.reserved)
    # In a kernel of the current dialect, `cls = Module` would make a mutable local.
    context.has_alias = context.dialect.extended or not isinstance(func, tir.PrimFunc)
    if isinstance(func, tir.PrimFunc):
        prim_func(context, func, naming)
    elif isinstance(func, relax.Function):
        GraphPrinter(context, func).function(func, naming)
    elif isinstance(func, relax.ExternFunc):
        key = None if naming.key == naming.python else quoted(naming.key or "")
        value = graph_values.extern_func(context, func, key)
        context.emit(concat(naming.python, " = ", value), func)
    else:
        context.emit(concat(naming.python, " = ", attributes.by_fields(context, func)), func)


def _fragment(context: Context, root: Any) -> None:
    graph = GraphPrinter(context, root)
    if _has_declarations(context, root):
        for var in free_vars(root):
            if var.struct_info is not relax.UNDEDUCED:
                annotation = struct_info(context, var.struct_info)
                name = graph_values.expression(context, var)
                context.declarations.append((var, concat(name, ": ", annotation)))
    match root:
        case tir.Stmt():
            statements.body(context, tir.statements(root))
        case tir.MatchBufferRegion():
            context.emit(buffers.matched_region(context, root), root)
        case tir.BufferRegion():
            context.emit(buffers.region(context, root))
        case relax.Binding():
            graph.binding(root, in_dataflow=True)
        case relax.BindingBlock():
            graph.block(root)
        case relax.SeqExpr():
            graph.blocks(root)
            context.emit(graph_values.expression(context, root.body))
        case relax.If():
            graph.branches(root, context.names.fresh("result"))
        case _:
            context.emit(attributes.value(context, root))
