"""The part of the pytest plugin that shows where two programs differ when an `assert` fails."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Generator
from typing import Any

import pytest

_IR = __name__.partition(".")[0] + ".ir"


def _difference(left: Any, right: Any, map_free_vars: bool = False) -> str | None:
    """Both values, with their first difference underlined; None if they are structurally equal."""
    from ..ir.structural import StructuralMismatch, assert_structural_equal

    try:
        assert_structural_equal(left, right, map_free_vars)
    except StructuralMismatch as mismatch:
        return mismatch.diagnostics[0].message
    return None


class Differences:
    """Explains `assert a == b` and `assert structural_equal(a, b)` for Weft's nodes."""

    def __init__(self) -> None:
        self._unequal: str | None = None
        """The last `==` comparison's diff.

        It gets a report section, since pytest truncates others.
        """

    def pytest_assertrepr_compare(self, op: str, left: Any, right: Any) -> list[str] | None:
        node = getattr(sys.modules.get(_IR), "Node", ())
        if op != "==" or not (isinstance(left, node) and isinstance(right, node)):
            return None
        self._unequal = _difference(left, right)
        return [
            f"{type(left).__name__} == {type(right).__name__}",
            "their difference is shown below" if self._unequal else "they are structurally equal",
            "`==` asks whether two nodes are one object; use assert_structural_equal",
        ]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        # Most projects in an environment do not use Weft, and should not wait for it to load.
        if _IR not in sys.modules and "weft" not in vars(getattr(item, "module", None) or sys):
            return (yield)
        from ..ir.structural import ON_MISMATCH

        last: list[Any] = []

        def remember(*compared: Any) -> None:
            caller: Any = inspect.currentframe()
            caller = caller.f_back.f_back
            if not str(caller.f_globals.get("__name__")).startswith("weft."):
                last[:] = caller, caller.f_lineno, compared

        token = ON_MISMATCH.set(remember)
        try:
            return (yield)
        except AssertionError as error:
            is_the_cause = last and _is_raised_at(error, *last[:2])
            if text := _difference(*last[2]) if is_the_cause else self._unequal:
                item.add_report_section("call", "structural difference", text)
            raise
        finally:
            ON_MISMATCH.reset(token)
            last.clear()
            self._unequal = None


def _is_raised_at(error: AssertionError, frame: Any, line: int) -> bool:
    """Whether `error` comes from the statement that `line` of `frame` is part of."""
    entry = pytest.ExceptionInfo.from_exception(error).traceback[-1]
    first = entry.lineno + 1
    return entry.frame.raw is frame and first <= line < first + max(1, len(entry.statement))
