"""Keep a tile of accumulators in registers for the length of a loop.

LLVM turns stack memory into registers only if all its indices are constants. A tile's are
inside its reduction loop, but not in a rolled epilogue, so the loop gets a copy of its own.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from ...ir import tir
from ...passes.loop.rewriting import (
    constant_extent,
    defined_in,
    variables_in,
    walk_code,
    walk_statements,
)
from .frame import Frame
from .ir_builder import I1, I64, VOID, Function, Value

LARGEST_TILE_BYTES = 32 * 64
_MAX_SHORT_STEPS = 16
"""Evicting the registers would cost a shorter loop more than it saves."""
_VECTOR_REGISTER = {"x86_64": "xmm", "aarch64": "q"}


@contextmanager
def in_registers(frame: Frame, loop: tir.For) -> Iterator[None]:
    """While `loop` is emitted, the tiles that it updates stand for copies of themselves."""
    homes = {pointer: frame.values[pointer] for pointer in _tiles(frame, loop)}
    cpu = frame.code.module.cpu
    held = sum(map(frame.stack_bytes.__getitem__, homes))
    if 2 * held > cpu.vector_registers * cpu.vector_bytes and not _is_short(loop):
        _vacate(frame.code, list(homes.values()))
    for pointer, home in homes.items():
        size = frame.stack_bytes[pointer]
        frame.values[pointer] = frame.code.stack(f"[{size} x i8]", align=64)
        _copy(frame.values[pointer], home, size)
    frame.copied.update(homes)
    yield
    frame.copied.difference_update(homes)
    for pointer, home in homes.items():
        _copy(home, frame.values[pointer], frame.stack_bytes[pointer])
        frame.values[pointer] = home


def _is_short(nest: tir.For) -> bool:
    loops = [each for each in walk_statements(nest) if isinstance(each, tir.For)]
    counts = [constant_extent(x) or math.inf for x in loops if x.kind is not tir.ForKind.UNROLLED]
    return math.prod(counts) <= _MAX_SHORT_STEPS


def _vacate(code: Function, tiles: list[Value]) -> None:
    """Evict all vectors before a tile that needs most of the registers.

    LLVM would otherwise keep an epilogue's masks and constants, and spill accumulators.
    """
    cpu = code.module.cpu
    if prefix := _VECTOR_REGISTER.get(cpu.architecture):
        clobbers = ",".join(f"~{{{prefix}{number}}}" for number in range(cpu.vector_registers))
        # Naming the tiles makes the loop start from their memory, and not from evicted values.
        constraints = f"{'r,' * len(tiles)}{clobbers},~{{memory}}"
        code.emit(f'call void asm sideeffect "", "{constraints}"({", ".join(map(str, tiles))})')


def _copy(target: Value, source: Value, size: int) -> None:
    code = target.code
    arguments = [target, source, code.constant(I64, size), code.constant(I1, 0)]
    code.call(VOID, "llvm.memcpy.p0.p0.i64", arguments)


def _tiles(frame: Frame, loop: tir.For) -> list[tir.Var]:
    """The small stack buffers that `loop` writes, and indexes only by its unrolled loops."""
    statements = list(walk_statements(loop))
    written = dict.fromkeys(s.buffer.data for s in statements if isinstance(s, tir.BufferStore))
    tiles = [
        pointer
        for pointer in written
        if 0 < frame.stack_bytes.get(pointer, 0) <= LARGEST_TILE_BYTES
        and pointer not in frame.copied
        and pointer not in frame.unit.escaping
    ]
    if not tiles:
        return []
    loops = [each for each in statements if isinstance(each, tir.For)]
    unrolled = {each.loop_var for each in loops if each.kind is tir.ForKind.UNROLLED}
    rolled = defined_in(loop) | {
        node.buffer.data
        for node in walk_code(loop)
        if isinstance(node, (tir.BufferLoad, tir.BufferStore))
        and not variables_in(node.indices) <= unrolled
    }
    return [pointer for pointer in tiles if pointer not in rolled]
