"""The limits on a script's size, and the meter that bounds its compile-time work."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..ir import Diagnostic, DiagnosticError, Node, Variable, children, relax

MAX_SCRIPT_CHARACTERS = 32_000_000
"""The longest script, not counting the data of constants."""
MAX_MARKS = 6_000_000
"""The most operators, brackets, commas and lines, which bound the size of the syntax tree."""
MAX_EXPANSION_DEPTH = 64
"""The deepest nesting of calls of macros, helpers and lambdas."""
MAX_INTEGER_BITS = 4096
MAX_RANK = 1024
MAX_ERRORS = 50
BASE_WORK = 200_000
"""The work that any text may spend on repetition, plus one step for each of its characters."""


class LimitExceeded(DiagnosticError):
    """A script is past a limit. Unlike other errors, this ends the reading at once."""


class WorkMeter:
    """Counts the steps of work that the length of the text does not bound."""

    def __init__(self, characters: int) -> None:
        self._allowed = self._left = BASE_WORK + characters
        self._spare = 2 * self._allowed

    def refill(self) -> None:
        """Begin again with the whole allowance."""
        self._left = self._allowed

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Meter a statement of plain Python, which scripts may not need, on a separate budget.

        Each such statement may spend half of what remains, so one cannot starve the next.
        """
        own, share = self._left, self._spare // 2
        self._left = share
        try:
            yield
        finally:
            self._spare -= share - self._left
            self._left = own

    def spend(self, steps: int) -> None:
        if steps > self._left:
            raise LimitExceeded(
                Diagnostic(
                    f"the script needs more than its limit of {self._allowed:,} compile-time steps",
                    help="build generated programs in Python, with decorators or an IRBuilder",
                )
            )
        self._left -= steps

    def charge_for(self, value: Any, times: int = 1, enters_calls: bool = True) -> None:
        """Charge for the size of `value` as a tree, so that sharing cannot hide an enormous one.

        A call that a helper has deduced is pure, so it is bound once however often it is shared. It
        is charged once, and without `enters_calls` only its struct info is charged.
        """
        pending, calls = [value], set()
        while pending:
            current = pending.pop()
            self.spend(times)
            if type(current) is relax.Call and current.struct_info is not relax.UNDEDUCED:
                if not enters_calls:
                    pending.append(current.struct_info)
                elif current not in calls:
                    calls.add(current)
                    pending += current.args
                continue
            if isinstance(current, (list, tuple)):
                pending += current
            elif type(current) is dict:
                pending += current.values()
            elif isinstance(current, str):
                self.spend(times * (len(current) // 8))
            elif isinstance(current, Node) and not isinstance(current, Variable):
                pending += children(current)
