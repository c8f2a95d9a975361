"""Assertions for tests of schedules."""

from __future__ import annotations

import json
from collections.abc import Sequence

from ..ir import IRModule, assert_structural_equal, tir
from .errors import refusal
from .schedule import Schedule
from .trace import Trace

__all__ = ["assert_structural_equal_ignore_global_symbol", "verify_trace_roundtrip"]

_FORMATS = ("python", "json")


def assert_structural_equal_ignore_global_symbol(
    func1: tir.PrimFunc, func2: tir.PrimFunc, map_free_vars: bool = False
) -> None:
    """Assert that two functions are structurally equal, whatever names they are exported under.

    Args:
        func1: The first function.
        func2: The second function.
        map_free_vars: Whether variables that neither function defines may pair up.

    Raises:
        StructuralMismatch: If they differ. The message shows the first difference.
    """
    __tracebackhide__ = True
    first, second = (func.without_attr("global_symbol") for func in (func1, func2))
    assert_structural_equal(first, second, map_free_vars)


def verify_trace_roundtrip(
    sch: Schedule,
    mod: tir.PrimFunc | IRModule,
    *,
    debug_mask: str | int = "all",
    text_format: str | Sequence[str] = _FORMATS,
) -> Schedule:
    """Assert that a schedule's trace survives being saved, and replays to the same module.

    Args:
        sch: The schedule whose trace is checked.
        mod: The function or the module that `sch` started from.
        debug_mask: That of the schedule on which the trace is replayed.
        text_format: "json", "python" or both. With "python", the replayed trace must also
            print as the same Python. That text is compared, and never run.

    Returns:
        The schedule on which the trace was replayed.

    Raises:
        AssertionError: If the replay gives another module or another trace.
        ScheduleError: If a format is unknown, or a step of the replay is refused.
    """
    __tracebackhide__ = True
    formats = [text_format] if isinstance(text_format, str) else list(text_format)
    for each in formats:
        if each not in _FORMATS:
            raise refusal(f'a trace is written as "python" or as "json", not as {each!r}')
    replayed = Schedule(mod, debug_mask=debug_mask)
    Trace.apply_json_to_schedule(json.dumps(sch.trace.as_json()), replayed)
    assert_structural_equal(replayed.mod, sch.mod)
    if "python" in formats and replayed.trace.as_python() != sch.trace.as_python():
        raise AssertionError(f"the trace\n{sch.trace}\nwas replayed as\n{replayed.trace}")
    return replayed
