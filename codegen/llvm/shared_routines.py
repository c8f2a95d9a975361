"""Call the versions of an edge tile as a routine, which is compiled once for all the kernels.

A product has a version of its innermost loop for each number of rows that its last tile may have.
They are most of its code, and run for a small part of its time. The routine's symbol is a digest of
its outlined form, and its object goes through the cache like a kernel's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ...analysis.call_graph import CallGraph
from ...ir import dtype_info, find_all, tir
from ...ir.structural import structural_digest
from ...passes.loop.rewriting import constant_extent, walk_statements
from ...runtime.cpu import CPU
from ...schedule.primitives.annotate import PREFETCH_AHEAD
from .arithmetic import memory_type, register_type
from .expressions import Expressions
from .frame import Frame, Unit
from .ir_builder import I8, I32, I64, POINTER, Module, Value
from .outlining import Address, Table, outline

_MIN_STEPS = 16
"""A call would show beside a loop with fewer steps."""
_STACK_BYTES = 64 << 10

EmitLoop = Callable[[Frame, tir.For], None]


class _Routine(NamedTuple):
    """All that a routine's code depends on."""

    parameters: list[tir.Var]
    body: tir.For
    stack_bytes: list[int]
    """For each parameter, the size of the tile that it points at, or else 0."""
    is_streamed: list[bool]
    """For each parameter, whether its loads may be prefetched."""
    is_paced: bool


def call_shared(expressions: Expressions, loop: tir.For, emit: EmitLoop) -> bool:
    """Emit `loop` as a call of a routine, whose body `emit` writes; return False if it is none."""
    frame, code = expressions.frame, expressions.code
    if frame.unit.is_routine:
        return False
    loops = [each for each in walk_statements(loop) if isinstance(each, tir.For)]
    rolled = [each for each in loops if each.kind is not tir.ForKind.UNROLLED]
    if math.prod(constant_extent(each) or math.inf for each in rolled) < _MIN_STEPS:
        return False
    on_stack = {var: n for var, n in frame.stack_bytes.items() if var not in frame.unit.escaping}
    if (outlined := outline(loop, on_stack)) is None:
        return False
    sources: list[Any] = [
        x.buffer.data if isinstance(x, Address) else None for x in outlined.arguments.values()
    ]
    distances = [each.annotations.get(PREFETCH_AHEAD) for each in loops]
    distance = max((each for each in distances if isinstance(each, int)), default=0)
    loads = find_all(outlined.body, tir.BufferLoad)
    streams = {each.buffer.data for each in loads if distance and dtype_info(each.dtype).is_vector}
    routine = _Routine(
        list(outlined.arguments),
        outlined.body,
        [outlined.tiles.get(each, 0) for each in sources],
        [
            parameter in streams and source in frame.unit.parameters
            for parameter, source in zip(outlined.arguments, sources, strict=True)
        ],
        frame.prefetcher.is_paced,
    )
    symbol = f"weft_tile_{structural_digest(tuple(routine), map_free_vars=True).hex()[:24]}"
    frame.unit.routines[symbol] = partial(_routine_text, routine, symbol, code.module.cpu, emit)

    arguments = [_argument(expressions, each) for each in outlined.arguments.values()]
    # The routine gets copies of the tiles, so that LLVM may still keep the originals in registers.
    pieces = {x.buffer.data: x.value.dtype for x in find_all(loop, tir.BufferStore)}
    copies = []
    for at, (source, size) in enumerate(zip(sources, routine.stack_bytes, strict=True)):
        if size:
            home, arguments[at] = arguments[at], code.stack(f"[{size} x i8]", align=64)
            copies.append((home, arguments[at], size, pieces[source]))
            _copy(arguments[at], home, size, pieces[source])
    with frame.prefetcher.lending(distance) as state:
        code.call(I32, symbol, [frame.context, frame.depth, state, *arguments], "nounwind")
    for copy in copies:
        _copy(*copy)
    return True


def _copy(target: Value, source: Value, size: int, dtype: str) -> None:
    """Copy a tile in pieces of `dtype`, which unlike a `memcpy` needs no call and no memory."""
    code, info, start = target.code, dtype_info(dtype), 0
    while start < size:
        piece = dtype if start + info.itemsize <= size else "uint8"
        value = code.load(memory_type(piece), code.element(source, I8, start))
        code.store(value, code.element(target, I8, start))
        start += dtype_info(piece).itemsize


def _argument(expressions: Expressions, argument: Address | Table | tir.PrimExpr) -> Value:
    frame, code = expressions.frame, expressions.code
    match argument:
        case Address(buffer, offset):
            distance = expressions.value(offset) * dtype_info(buffer.dtype).itemsize
            return code.element(expressions.value(buffer.data), I8, distance)
        case Table(loop, offset):
            count = constant_extent(loop) or 0
            table = code.stack(f"[{count} x i64]")
            for position in range(count):
                frame.values[loop.loop_var] = expressions.value(loop.min) + position
                code.store(expressions.value(offset), code.element(table, I64, position), 8)
            return table
        case _:
            return expressions.value(argument)


def _routine_text(routine: _Routine, symbol: str, cpu: CPU, emit: EmitLoop) -> str:
    unit = Unit(Module(cpu), CallGraph({}), {})
    unit.is_routine = True
    frame = Frame(unit, symbol, _STACK_BYTES, linkage="hidden")
    state = frame.code.parameter(POINTER, noalias=True)
    for var, size, is_streamed in zip(
        routine.parameters, routine.stack_bytes, routine.is_streamed, strict=True
    ):
        # Only the copies of tiles are written, so it does not matter if the others overlap.
        is_pointer = var.dtype == "handle"
        frame.values[var] = frame.code.parameter(register_type(var.dtype), noalias=is_pointer)
        if is_pointer:
            frame.distinct.add(var)
        if size:
            frame.stack_bytes[var] = size
        elif is_pointer:
            frame.derived.add(var)
        if is_streamed:
            unit.parameters.add(var)
    with frame.prefetcher.borrowing(state, routine.is_paced):
        emit(frame, routine.body)
    frame.finish()
    return unit.text()
