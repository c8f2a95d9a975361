"""The state of one parse: its builder, diagnostics, span index and limits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..builder.frames import IRBuilder
from ..ir import Diagnostic, DiagnosticError, Node, Source, Span
from ..runtime.errors import WeftError
from .ast_queries import span_of
from .limits import MAX_ERRORS, MAX_EXPANSION_DEPTH, LimitExceeded, WorkMeter
from .tracebacks import helper_notes

RUN_IT = "import the file from Python, or give the `weft` command `--import` to let it run the file"
"""The help text for a value that cannot be known without running the file."""


class ParseError(DiagnosticError):
    """A script has errors. `diagnostics` holds all the independent ones, in order."""


class NeedsPython(ParseError):
    """A value cannot be known without running the file. The script may well be right."""


class AlreadyReported(Exception):
    """Something failed only because of an earlier error, so it needs no report of its own."""


def fault(message: str, node: Any, source: Source, label: str = "", help: str = "") -> ParseError:
    return ParseError(Diagnostic(message, span_of(node, source), label, help))


def needs_python(message: str, help: str = "") -> NeedsPython:
    return NeedsPython(Diagnostic(message, help=help or RUN_IT))


def in_order(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Each diagnostic once, in the order of the source."""

    def position(each: Diagnostic) -> tuple[int, ...]:
        return (each.span.source.cell or 0, *each.span[1:3]) if each.span else (1 << 62,)

    return sorted({(each.message, each.span): each for each in diagnostics}.values(), key=position)


class Entry(NamedTuple):
    """The value of a span of source. An unrolled loop or a macro gives one span several."""

    span: Span
    value: Any


class Session:
    """The state of one reading.

    Args:
        builder: Holds the frames that the script's statements fill.
        meter: Bounds the work of a text, which is also sandboxed. Decorated Python is trusted,
            and has none.
    """

    def __init__(self, builder: IRBuilder, meter: WorkMeter | None = None) -> None:
        self.builder = builder
        self.meter = meter
        self.diagnostics: list[Diagnostic] = []
        self.unknowns: list[Diagnostic] = []
        """The places where a text needs a value that only running it would give."""
        self.index: list[Entry] | None = None
        """The values of names and expressions, if they are wanted."""
        self.failures = 0
        """Counts the statements that failed, those without a report of their own too."""
        self.is_checking = True
        """False while a definition is read that may be ill formed."""
        self.may_be_defined: Callable[[str], bool] = lambda name: False
        """Whether code that is not run could define a name, or an operator such as "R.mine"."""
        self._depth = 0

    def record(self, node: Any, source: Source, value: Any) -> None:
        """Add the value of `node` to the index. Functions of Python are left out."""
        if self.index is not None and _is_data(value):
            self.index.append(Entry(span_of(node, source), value))

    def explain(self, error: Exception, span: Span) -> Exception:
        """Wrap `error` so that it points into the script."""
        if isinstance(error, AlreadyReported):
            return error
        if isinstance(error, (RecursionError, MemoryError)):
            return LimitExceeded(Diagnostic("the script is nested too deeply", span))
        notes = helper_notes(error) if self.meter is None else ()
        if not isinstance(error, DiagnosticError):
            plain = isinstance(error, (WeftError, TypeError)) and str(error)
            error = ParseError(plain or f"{type(error).__name__}: {error}")
        if notes:
            error.diagnostics = tuple(
                each._replace(notes=(*notes, *each.notes)) for each in error.diagnostics
            )
        # The enclosing expression sees this error too, and must not add the same notes again.
        return error.located(span).with_traceback(None)

    def report(self, error: Exception, span: Span) -> None:
        """Record an error, so that parsing can continue and find others."""
        explained = self.explain(error, span)
        if isinstance(explained, LimitExceeded):
            raise explained from None
        self.failures += 1
        if isinstance(explained, DiagnosticError):
            listed = self.unknowns if isinstance(explained, NeedsPython) else self.diagnostics
            listed += explained.diagnostics
            if len(self.diagnostics) >= MAX_ERRORS:
                raise LimitExceeded(f"stopped after {MAX_ERRORS} errors") from None

    @property
    def is_expanding(self) -> bool:
        """Whether a macro, a helper or a lambda is being called."""
        return self._depth > 0

    def is_unknown(self, error: Exception) -> bool:
        """Whether `error` may only mean that a value is not known, and not that it is wrong."""
        follows = isinstance(error, AlreadyReported) and bool(self.unknowns)
        return follows or isinstance(error, NeedsPython)

    @contextmanager
    def expansion(self, steps: int) -> Iterator[None]:
        """Run the body of a macro, a helper or a lambda, which has `steps` parts."""
        if self.meter is not None:
            self.meter.spend(steps)
        if self._depth == MAX_EXPANSION_DEPTH:
            message = f"macros, helpers and lambdas nest past the limit of {self._depth} levels"
            raise LimitExceeded(message)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    @contextmanager
    def apart(self, builder: IRBuilder) -> Iterator[None]:
        """Read a definition in the middle of another, and raise its errors at the end."""
        outer = self.builder, self.diagnostics, self.unknowns, self.failures, self.is_checking
        self.builder, self.diagnostics, self.unknowns, self.failures = builder, [], [], 0
        try:
            with builder:
                yield
            if self.diagnostics:
                raise ParseError(*self.diagnostics)
            if self.failures:
                raise NeedsPython(*self.unknowns) if self.unknowns else AlreadyReported
        finally:
            self.builder, self.diagnostics, self.unknowns, self.failures, self.is_checking = outer

    def error(self) -> ParseError | None:
        """Combine all the reported diagnostics into one error."""
        return ParseError(*in_order(self.diagnostics)) if self.diagnostics else None


def _is_data(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return all(map(_is_data, value[:16]))
    return isinstance(value, (Node, int, float, str))
