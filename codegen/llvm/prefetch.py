"""Prefetch the parameters that annotated loops stream through."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ...ir import tir
from ...schedule.primitives.annotate import PREFETCH_AHEAD, PREFETCH_PANELS
from .ir_builder import I8, I64, VOID, Function, Value

_CACHE_LINE = 64


def prefetch(address: Value) -> None:
    """Bring a line into the second cache, once in a block. The address need not be valid."""
    code = address.code
    declaration = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"
    code.module.declarations["llvm.prefetch.p0"] = declaration
    code.pure(VOID, f"call void @llvm.prefetch.p0({address}, i32 0, i32 2, i32 1)")


class _Pace(NamedTuple):
    """A cursor that crosses the next panel once, while the loads cross this one many times."""

    lead: Value
    """Where the number of bytes from a step's first load to the cursor is kept."""
    gain: Value
    """What that changes by in each step."""
    panel_bytes: int


class Prefetcher:
    """What the loops around the code that is being emitted have asked for."""

    def __init__(self, code: Function) -> None:
        self._code = code
        self._distance = 0
        self._pace: _Pace | None = None
        self._is_step_served = False

    @contextmanager
    def around(self, loop: tir.For, count: Value) -> Iterator[None]:
        """Follow the annotations of `loop`, which runs `count` times, while it is emitted."""
        code, outer = self._code, (self._distance, self._pace)
        if isinstance(distance := loop.annotations.get(PREFETCH_AHEAD), int):
            self._distance, self._is_step_served = distance, False
        match loop.annotations.get(PREFETCH_PANELS):
            case (int(panel_bytes), int(step_bytes)):
                passes = count.resize("i64").intrinsic("smax", 1)
                advance = (passes + (step_bytes - 1)).apply("udiv", passes)
                gain = advance.intrinsic("umin", _CACHE_LINE) - step_bytes
                self._pace = _Pace(code.stack(I64), gain, panel_bytes)
                code.store(code.constant(I64, panel_bytes), self._pace.lead, 8)
        yield
        self._distance, self._pace = outer

    def end_iteration(self, loop: tir.For) -> None:
        code, pace = self._code, self._pace
        if pace is not None and (
            PREFETCH_AHEAD in loop.annotations or PREFETCH_PANELS in loop.annotations
        ):
            change = pace.gain if PREFETCH_AHEAD in loop.annotations else pace.panel_bytes
            code.store(code.load(I64, pace.lead, 8) + change, pace.lead, 8)

    def on_load(self, address: Callable[[], Value], size: int) -> None:
        """Prefetch for a load of `size` contiguous bytes of a parameter."""
        code = self._code
        if self._distance and self._pace is None:
            for line in range(0, size, _CACHE_LINE):
                prefetch(code.element(address(), I8, self._distance + line))
        elif self._distance and self._pace is not None and not self._is_step_served:
            prefetch(code.element(address(), I8, code.load(I64, self._pace.lead, 8)))
            self._is_step_served = True
