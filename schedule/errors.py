"""The error that a schedule primitive raises when a rewrite is not legal."""

from __future__ import annotations

from ..analysis.dependence import Dependence
from ..ir import Diagnostic, DiagnosticError, Note, tir


class ScheduleError(DiagnosticError):
    """A primitive rejected its arguments. The schedule is unchanged."""


def heading(stmt: tir.For | tir.Block) -> str:
    """The line that opens a loop or a block."""
    if isinstance(stmt, tir.Block):
        return f'with T.block("{stmt.name_hint}")'
    lines = repr(stmt.replace(body=tir.Evaluate(0))).splitlines()
    return next(line for line in lines if line.startswith("for ")).rstrip(":")


def refusal(
    reason: str,
    stmt: tir.For | tir.Block | None = None,
    dependence: Dependence | None = None,
    help: str = "",
) -> ScheduleError:
    """Build an error that shows the statement and, if there is one, the blocking dependence."""
    notes = () if dependence is None else (Note(str(dependence), dependence.write.path[-1].span),)
    if stmt is None:
        return ScheduleError(Diagnostic(reason, help=help, notes=notes))
    return ScheduleError(Diagnostic(reason, stmt.span, f"at `{heading(stmt)}`", help, notes))
