"""Print buffers: their declarations, their elements and their regions."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import tir
from ..ir.tir.buffer import DEFAULT_ALIGNMENT
from . import ranges, scalars
from .context import Context, markable
from .doc import Doc, bracketed, call, concat, keywords, list_of, tuple_of
from .literals import quoted


def has_own_pointer(context: Context, buffer: tir.Buffer) -> bool:
    """Whether declaring `buffer` without `data=` would recreate its pointer."""
    data = buffer.data
    return (
        context.names.get(data) is None
        and data.pointer is not None
        and (data.pointer.dtype, data.dtype, data.is_size_var) == (buffer.dtype, "handle", False)
        and data.pointer.storage_scope != ""
    )


def description(context: Context, buffer: tir.Buffer, implied_scope: str = "global") -> list[Doc]:
    """Print the arguments that describe `buffer` in `T.Buffer`, `T.match_buffer` and the like."""
    own_pointer = has_own_pointer(context, buffer)
    with context.marks.inside(buffer):
        shape = tuple_of(scalars.scalars(context, buffer.shape))
        named: dict[str, Doc | None] = {}
        if not own_pointer:
            named["data"] = scalars.scalar(context, buffer.data)
        if buffer.strides or buffer.buffer_type != "default":
            named["strides"] = tuple_of(scalars.scalars(context, buffer.strides))
        if buffer.elem_offset is not None:
            named["elem_offset"] = scalars.scalar(context, buffer.elem_offset)
        elif buffer.offset_factor != 1:
            # An offset factor alone would ask for a symbolic offset.
            named["elem_offset"] = "0"
    if buffer.scope() != implied_scope and (own_pointer or not context.dialect.extended):
        named["scope"] = quoted(buffer.scope())
    if buffer.data_alignment != DEFAULT_ALIGNMENT:
        named["align"] = str(buffer.data_alignment)
    if buffer.offset_factor != 1:
        named["offset_factor"] = str(buffer.offset_factor)
    if buffer.buffer_type != "default":
        context.extension("a buffer's `buffer_type`", buffer)
        named["buffer_type"] = quoted(buffer.buffer_type)
    if buffer.axis_separators:
        context.extension("a buffer's `axis_separators`", buffer)
        named["axis_separators"] = list_of([str(axis) for axis in buffer.axis_separators])
    return [shape, quoted(buffer.dtype), *keywords(named.items())]


def define(context: Context, buffer: tir.Buffer) -> Doc:
    """Name a buffer where it is declared. Call this after `description`."""
    context.names.define(buffer, buffer.name)
    return _with_pointer(context, buffer)


def _with_pointer(context: Context, buffer: tir.Buffer) -> Doc:
    """Print the name of `buffer`.

    An unnamed pointer of it is printed as `name.data` from now on.
    """
    name = name_of(context, buffer)
    if context.names.get(buffer.data) is None:
        context.names.alias(buffer.data, f"{name}.data")
    return context.mark(buffer, name)


def declaration(context: Context, buffer: tir.Buffer, how: str, **after: Doc | None) -> Doc:
    """`name = T.how(description, after)`."""
    value = call(f"{context.T}.{how}", *description(context, buffer), **after)
    return concat(define(context, buffer), " = ", context.mark(buffer, value))


def matched_parameter(context: Context, buffer: tir.Buffer, handle: str) -> Doc:
    """Describe a parameter, which has its name already."""
    value = call(f"{context.T}.match_buffer", handle, *description(context, buffer))
    return concat(_with_pointer(context, buffer), " = ", context.mark(buffer, value))


def matched_region(context: Context, match: tir.MatchBufferRegion) -> Doc:
    # TVM takes an unnamed scope to be global, and Weft to be that of the source.
    implied = "global" if match.source.buffer.scope() == "global" else ""
    arguments = region(context, match.source), *description(context, match.buffer, implied)
    value = context.mark(match.buffer, call(f"{context.T}.match_buffer", *arguments))
    return concat(define(context, match.buffer), " = ", value)


def name_of(context: Context, buffer: tir.Buffer) -> str:
    """Return the name of `buffer`. An undeclared one gets a declaration at the function's top."""
    name = context.names.get(buffer)
    if name is None:
        value = call(f"{context.T}.Buffer", *description(context, buffer))
        name = context.names.define_outermost(buffer, buffer.name)
        context.declarations.append((buffer, concat(name, " = ", value)))
    return name


def _subscript(context: Context, buffer: tir.Buffer, keys: Sequence[Doc]) -> Doc:
    name = name_of(context, buffer)
    if context.marking:
        return concat(context.mark(buffer, name), bracketed("[", keys or ["()"], "]"))
    return bracketed(name + "[", keys or ["()"], "]")


def _masked(
    context: Context, access: tir.BufferLoad | tir.BufferStore, how: str, *rest: tir.PrimExpr
) -> Doc:
    context.extension("a load or a store with a predicate", access)
    return call(
        f"{name_of(context, access.buffer)}.{how}",
        list_of(scalars.scalars(context, access.indices)),
        *scalars.scalars(context, rest),
        predicate=None if access.predicate is None else scalars.scalar(context, access.predicate),
    )


def load(context: Context, expr: tir.BufferLoad) -> Doc:
    if expr.predicate is not None:
        return _masked(context, expr, "vload")
    return _subscript(context, expr.buffer, scalars.scalars(context, expr.indices))


def store(context: Context, stmt: tir.BufferStore) -> Doc:
    if stmt.predicate is not None:
        return _masked(context, stmt, "vstore", stmt.value)
    target = _subscript(context, stmt.buffer, scalars.scalars(context, stmt.indices))
    return concat(target, " = ", scalars.scalar(context, stmt.value))


@markable
def _axis_of_region(context: Context, span: tir.Range) -> Doc:
    if tir.is_const(span.extent, 1) and span.min.dtype in scalars.INDEX_DTYPES:
        return scalars.scalar(context, span.min)
    return _slice(context, span)


def _slice(context: Context, span: tir.Range) -> Doc:
    start, stop = ranges.bounds(context, span.min, span.extent)
    return concat(start, ":", stop)


@markable
def region(context: Context, box: tir.BufferRegion) -> Doc:
    """Print a region where one is expected, so a range of extent 1 can be a plain index."""
    return _subscript(context, box.buffer, [_axis_of_region(context, each) for each in box.region])


def sliced_region(context: Context, box: tir.BufferRegion) -> Doc:
    """Print a region with a slice for every axis, so that it cannot be read as a load."""
    return _subscript(context, box.buffer, [_slice(context, each) for each in box.region])
