"""Print loop-level statements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from types import MappingProxyType

from ..ir import dtype_info, find_all, structural_equal, tir
from . import allocations, attributes, buffers, calls, ranges
from .context import Context
from .doc import Doc, bracketed, call, concat, list_of, tuple_of
from .literals import quoted
from .scalars import INDEX_DTYPES, annotation, define, is_plain, scalar, scalars

Loops = Mapping[int, tir.For]
"""The loops directly around a statement, by the `id` of their variables."""

_NO_LOOPS: Loops = MappingProxyType({})
_REMAP_LETTERS = {tir.IterKind.SPATIAL: "S", tir.IterKind.REDUCE: "R"}


def body(context: Context, stmts: Sequence[tir.Stmt], loops: Loops = _NO_LOOPS) -> None:
    """Print the statements of one scope, at the current depth."""
    if not stmts:
        context.emit(f"{context.T}.evaluate(0)")
    for index, stmt in enumerate(stmts, start=1):
        with context.marks.inside(stmt):
            _statement(context, stmt, loops, index == len(stmts))


def _suite(context: Context, stmt: tir.Stmt, loops: Loops = _NO_LOOPS) -> None:
    with context.indented(), context.names.scope():
        body(context, tir.statements(stmt), loops)


def _statement(context: Context, stmt: tir.Stmt, loops: Loops, is_last: bool) -> None:
    match stmt:
        case tir.For():
            _loop(context, stmt, loops)
        case tir.Block():
            _block(context, stmt, loops)
        case tir.IfThenElse():
            _branches(context, stmt)
        case tir.While():
            context.emit(concat("while ", scalar(context, stmt.condition), ":"), stmt)
            _suite(context, stmt.body)
        case tir.AttrStmt() | tir.BufferRealize() | tir.LaunchThread():
            _scoped(context, stmt, is_last and context.options.syntax_sugar)
        case _:
            context.emit(_simple(context, stmt), stmt)


def _simple(context: Context, stmt: tir.Stmt) -> Doc:
    match stmt:
        case tir.BufferStore():
            return buffers.store(context, stmt)
        case tir.Evaluate(value=tir.Call()):
            return scalar(context, stmt.value)
        case tir.Evaluate():
            return call(f"{context.T}.evaluate", calls.argument(context, stmt.value))
        case tir.Bind():
            value, kind = scalar(context, stmt.value), annotation(context, stmt.var)
            if not context.dialect.extended:
                kind = bracketed(f"{context.T}.let[", [kind], "]")
            return concat(define(context, stmt.var), ": ", kind, " = ", value)
        case tir.AllocBuffer():
            return allocations.buffer(context, stmt, context.dialect.allocation)
        case tir.DeclBuffer():
            return allocations.view(context, stmt)
        case tir.Allocate() | tir.AllocateConst():
            return allocations.pointer(context, stmt)
        case tir.AssertStmt():
            message = quoted(stmt.message)
            if stmt.error_kind != "RuntimeError":
                message = tuple_of([quoted(stmt.error_kind), list_of([message])])
            return concat("assert ", scalar(context, stmt.condition), ", ", message)
        case tir.Return(value=tir.PrimExpr() as result):
            return concat("return ", scalar(context, result))
        case tir.Return():
            context.extension("`return` without a value", stmt)
            return "return"
        case tir.Break():
            return "break"
        case tir.Continue():
            return "continue"
        case _:
            return attributes.by_fields(context, stmt)


def _branches(context: Context, stmt: tir.IfThenElse) -> None:
    keyword, rest = "if ", stmt
    while isinstance(rest, tir.IfThenElse):
        context.emit(concat(keyword, scalar(context, rest.condition), ":"), rest)
        _suite(context, rest.then_case)
        keyword, rest = "elif ", rest.else_case
    if rest is not None:
        context.emit("else:")
        _suite(context, rest)


def _scoped(
    context: Context, stmt: tir.AttrStmt | tir.BufferRealize | tir.LaunchThread, flat: bool
) -> None:
    """Print a `with` statement, or if `flat`, a plain call that scopes over what follows."""
    T, name = context.T, None
    with context.names.scope():
        if isinstance(stmt, tir.AttrStmt):
            if isinstance(stmt.node, Mapping):
                context.extension("T.attr about a dictionary", stmt)
            how = "attr" if _survives_attr(context, stmt) else "AttrStmt"
            if how != "attr":
                context.extension("T.attr about a thread or an undefined buffer", stmt)
            subject, key = (
                attributes.value(context, stmt.node),
                quoted(attributes.key(context, stmt.attr_key)),
            )
            opener = call(f"{T}.{how}", subject, key, calls.argument(context, stmt.value))
        elif isinstance(stmt, tir.BufferRealize):
            context.extension("T.realize", stmt)
            region = buffers.sliced_region(context, stmt.region)
            condition = () if stmt.condition is None else (scalar(context, stmt.condition),)
            opener = call(f"{T}.realize", region, quoted(stmt.storage_scope), *condition)
        else:
            extent = scalar(context, stmt.extent)
            if is_plain(stmt.var):
                opener = call(f"{T}.launch_thread", quoted(stmt.thread_tag), extent)
                name = define(context, stmt.var)
            else:
                thread = tir.IterVar(None, stmt.var, tir.IterKind.THREAD, stmt.thread_tag)
                opener = call(f"{T}.launch_thread", attributes.value(context, thread), extent)
        if flat:
            context.emit(opener if name is None else concat(name, " = ", opener), stmt)
            body(context, tir.statements(stmt.body))
        else:
            target = () if name is None else (" as ", name)
            context.emit(concat("with ", opener, *target, ":"), stmt)
            _suite(context, stmt.body)


def _survives_attr(context: Context, stmt: tir.AttrStmt) -> bool:
    """Whether `T.attr` parses back to `stmt`, and not to a launch or a buffer's bare name."""
    if isinstance(stmt.node, tir.Buffer):
        is_free = any(each is stmt.node for each, _ in context.declarations)
        return context.names.get(stmt.node) is not None and not is_free
    is_thread = isinstance(stmt.node, tir.IterVar) and bool(stmt.node.thread_tag)
    return not (is_thread and stmt.attr_key in ("thread_extent", "virtual_thread"))


def _is_range(loop: tir.For) -> bool:
    is_serial = loop.kind is tir.ForKind.SERIAL and loop.step is None
    return is_serial and not loop.annotations and is_plain(loop.loop_var)


def _grid(outermost: tir.For) -> list[tir.For]:
    """The nest of loops from `outermost` that one `T.grid` can stand for."""
    nest: list[tir.For] = []
    loop = outermost
    while isinstance(loop, tir.For) and _is_range(loop) and ranges.needs_no_start(loop.min):
        if not isinstance(loop.extent, tir.IntImm):
            used = {id(var) for var in find_all(loop.extent, tir.Var)}
            if any(id(outer.loop_var) in used for outer in nest):
                break
        nest.append(loop)
        loop = loop.body
    return nest


def _loop(context: Context, loop: tir.For, loops: Loops) -> None:
    nest = _grid(loop) if context.options.syntax_sugar else []
    if len(nest) > 1:
        extents = [context.mark(each, scalar(context, each.extent)) for each in nest]
        iterable = call(f"{context.T}.grid", *extents)
    else:
        nest, iterable = [loop], _iterable(context, loop)
    with context.names.scope():
        name = define if is_plain(loop.loop_var) else scalar
        targets = [part for each in nest for part in (", ", name(context, each.loop_var))]
        context.emit(concat("for ", *targets[1:], " in ", iterable, ":"), loop)
        _suite(context, nest[-1].body, {**loops, **{id(each.loop_var): each for each in nest}})


def _iterable(context: Context, loop: tir.For) -> Doc:
    start, stop = ranges.bounds(context, loop.min, loop.extent)
    limits = (stop,) if ranges.needs_no_start(loop.min) and loop.step is None else (start, stop)
    if _is_range(loop):
        return call("range", *limits)
    if loop.thread_binding is not None and loop.step is not None:
        context.extension("a step in T.thread_binding", loop)
    return call(
        f"{context.T}.{loop.kind.value}",
        *limits,
        thread=None if loop.thread_binding is None else quoted(loop.thread_binding),
        annotations=attributes.optional_dictionary(context, loop.annotations),
        step=None if loop.step is None else scalar(context, loop.step),
        var=None if is_plain(loop.loop_var) else scalar(context, loop.loop_var),
    )


def _block(context: Context, block: tir.Block, loops: Loops) -> None:
    T, dialect = context.T, context.dialect
    context.emit(f"with {T}.{dialect.block}({quoted(block.name_hint)}):", block)
    with context.indented(), context.names.scope():
        _axes(context, block, loops)
        if block.predicate is not None:
            context.emit(call(f"{T}.where", scalar(context, block.predicate)))
        for match in block.match_buffers:
            context.emit(buffers.matched_region(context, match), match)
        for name, regions in (("reads", block.reads), ("writes", block.writes)):
            context.emit(call(f"{T}.{name}", *[buffers.region(context, each) for each in regions]))
        if block.annotations:
            callee = f"{T}.{dialect.block_attr}"
            context.emit(attributes.attribute_call(context, callee, block.annotations))
        rest = allocations.leading(context, block.body, dialect.block_allocation)
        if block.init is not None:
            context.emit(f"with {T}.init():")
            _suite(context, block.init)
        body(context, rest)


def _is_remapped(axis: tir.IterVar, value: tir.PrimExpr, loops: Loops) -> bool:
    """Whether `axis` simply follows a loop, with that loop's domain."""
    loop = loops.get(id(value))
    return (
        loop is not None
        and loop.step is None
        and axis.kind in _REMAP_LETTERS
        and _has_own_function(axis, value)
        and axis.var.dtype == value.dtype in INDEX_DTYPES
        and axis.dom is not None
        and structural_equal(axis.dom.min, loop.min)
        and structural_equal(axis.dom.extent, loop.extent)
    )


def _axes(context: Context, block: tir.Block, loops: Loops) -> None:
    def remapped(pair: tuple[tir.IterVar, tir.PrimExpr]) -> bool:
        return context.options.syntax_sugar and _is_remapped(*pair, loops)

    for follows_loops, group in groupby(
        zip(block.iter_vars, block.iter_values, strict=True), remapped
    ):
        pairs = list(group)
        axes, values = zip(*pairs, strict=True)
        if follows_loops and len(set(map(id, values))) == len(pairs) > 1:
            letters = quoted("".join(_REMAP_LETTERS[axis.kind] for axis in axes))
            remap = call(f"{context.T}.axis.remap", letters, list_of(scalars(context, values)))
            names = [(", ", context.mark(axis, define(context, axis.var))) for axis in axes]
            context.emit(concat(*[part for each in names for part in each][1:], " = ", remap))
        else:
            for axis, value in pairs:
                context.emit(_axis(context, axis, value), axis)


def _has_own_function(axis: tir.IterVar, value: tir.PrimExpr) -> bool:
    """Whether `T.axis.spatial` or one of its siblings can make `axis`."""
    is_thread = axis.kind is tir.IterKind.THREAD or bool(axis.thread_tag)
    return is_plain(axis.var) and not is_thread and dtype_info(value.dtype).is_integer


def _axis(context: Context, axis: tir.IterVar, value: tir.PrimExpr) -> Doc:
    if not _has_own_function(axis, value):
        context.extension("a block axis that is a thread, or whose variable is special", axis)
        operands = attributes.value(context, axis), scalar(context, value)
        return call(f"{context.T}.axis.bind", *operands)
    dtypes = {axis.var.dtype, value.dtype}
    if axis.dom is None:
        context.extension("a block axis without a domain", axis)
        domain = "None"
    else:
        dtypes.add(axis.dom.min.dtype)
        start, stop = ranges.bounds(context, axis.dom.min, axis.dom.extent)
        domain = stop if ranges.needs_no_start(axis.dom.min) else tuple_of([start, stop])
    if len(dtypes) > 1:
        context.extension("a block axis whose dtype differs from its domain's or its value's", axis)
    elif axis.var.dtype not in INDEX_DTYPES:
        context.extension(f"a block axis of dtype {axis.var.dtype}", axis)
    declared = call(
        f"{context.T}.axis.{axis.kind.value}",
        domain,
        scalar(context, value),
        dtype=quoted(axis.var.dtype) if len(dtypes) > 1 else None,
    )
    return concat(define(context, axis.var), " = ", declared)
