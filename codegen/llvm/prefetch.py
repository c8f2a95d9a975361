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
        self._distance: Value | None = None
        self._given_distance: Value | None = None
        self._is_muted = False
        self._pace: _Pace | None = None
        self._is_step_served = False

    @contextmanager
    def around(self, loop: tir.For, count: Value) -> Iterator[None]:
        """Follow the annotations of `loop`, which runs `count` times, while it is emitted."""
        code, outer = self._code, (self._distance, self._pace)
        if isinstance(distance := loop.annotations.get(PREFETCH_AHEAD), int):
            given = self._given_distance or code.constant(I64, distance)
            self._distance = given if distance and not self._is_muted else None
            self._is_step_served = False
        match loop.annotations.get(PREFETCH_PANELS):
            case (int(panel_bytes), int(step_bytes)):
                passes = count.resize("i64").intrinsic("smax", 1)
                advance = (passes + (step_bytes - 1)).apply("udiv", passes)
                gain = advance.intrinsic("umin", _CACHE_LINE) - step_bytes
                self._pace = _Pace(code.stack(I64), gain, panel_bytes)
                code.store(code.constant(I64, panel_bytes), self._pace.lead, 8)
        yield
        self._distance, self._pace = outer

    @contextmanager
    def muted(self, is_muted: bool) -> Iterator[None]:
        """Ignore the annotations of the loops that are emitted inside, if `is_muted`."""
        outer, self._is_muted = self._is_muted, self._is_muted or is_muted
        yield
        self._is_muted = outer

    @property
    def is_paced(self) -> bool:
        return self._pace is not None

    @contextmanager
    def lending(self, distance: int) -> Iterator[Value]:
        """Give the memory from which a routine that is called inside learns how to prefetch."""
        code, pace = self._code, self._pace
        state = code.stack("[2 x i64]")
        lead = code.constant(I64, distance) if pace is None else code.load(I64, pace.lead, 8)
        code.store(lead, state, 8)
        code.store(pace.gain if pace else code.constant(I64, 0), code.element(state, I64, 1), 8)
        yield state
        if pace is not None:
            code.store(code.load(I64, state, 8), pace.lead, 8)

    @contextmanager
    def borrowing(self, state: Value, is_paced: bool) -> Iterator[None]:
        """In a routine, take the distance or the pace from the `state` that its caller lends."""
        code = self._code
        self._given_distance = code.load(I64, state, 8)
        if is_paced:
            gain = code.load(I64, code.element(state, I64, 1), 8)
            self._pace = _Pace(code.stack(I64), gain, 0)
            code.store(self._given_distance, self._pace.lead, 8)
        yield
        if self._pace is not None:
            code.store(code.load(I64, self._pace.lead, 8), state, 8)

    def end_iteration(self, loop: tir.For) -> None:
        code, pace = self._code, self._pace
        is_step = PREFETCH_AHEAD in loop.annotations and not self._is_muted
        if pace is not None and (is_step or PREFETCH_PANELS in loop.annotations):
            change = pace.gain if is_step else pace.panel_bytes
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
