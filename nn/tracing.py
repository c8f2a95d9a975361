"""The state of a running export: its builder, the user's current line, and the module path."""

from __future__ import annotations

import inspect
import linecache
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import islice
from types import FrameType, TracebackType
from typing import Any

from ..builder import BlockBuilder
from ..ir import Diagnostic, DiagnosticError, Span, relax, tir
from ..ir.diagnostic import Note
from ..ir.span import Source
from .tree import ModelError

_WEFT = __name__.partition(".")[0]
_LIBRARY = tuple(f"{_WEFT}.{each}." for each in ("nn", "ir", "analysis", "builder", "ops", "dsl"))
"""The packages whose frames lie between a user's line and the place where it fails."""


@dataclass
class Trace:
    """What is known while the methods of one model are traced."""

    paths: Mapping[int, str]
    """The dotted path of each module of the model, by its `id`."""
    io_effect: Any = None
    """The effect that orders debugging calls, where the open function has one."""
    extern_modules: list[Any] = field(default_factory=list)
    parameters: dict[Any, relax.Var] = field(default_factory=dict)
    """The variable that holds each `Parameter` in the open function."""
    sizes: dict[str, tir.Var] = field(default_factory=dict)
    """The symbolic sizes that the spec of the open function names."""
    name_counts: Counter[str] = field(default_factory=Counter)
    """How many variables of the open function have been given each name."""

    def for_function(self, io_effect: Any = None) -> Trace:
        """The state for another function of the same model."""
        return Trace(self.paths, io_effect, self.extern_modules, sizes=dict(self.sizes))


_TRACE: ContextVar[Trace | None] = ContextVar("weft_nn_trace", default=None)


def current_trace() -> Trace | None:
    return _TRACE.get()


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    token = _TRACE.set(trace)
    try:
        yield
    finally:
        _TRACE.reset(token)


@contextmanager
def emitting() -> Iterator[BlockBuilder]:
    """The builder of the open function, set to give new bindings the user's current line."""
    builder = BlockBuilder.current()
    if builder is None:
        message = "nn tensors are symbolic, so they compute only while a model is exported"
        hint = "run the model through `export_tvm` or `jit`"
        raise ModelError(Diagnostic(message, user_span(), help=hint))
    with builder.located(user_span()):
        yield builder


@cache
def _shared_size(name: str) -> tir.Var:
    return tir.Var(name, "int64")


def named_size(name: str) -> tir.Var:
    """The size that the open function's spec calls `name`, or else the one that weights share."""
    trace = current_trace()
    return trace.sizes[name] if trace and name in trace.sizes else _shared_size(name)


def numbered(name: str) -> str:
    """`name`, followed by a number if the open function has used it before."""
    trace = current_trace()
    if trace is None:
        return name
    trace.name_counts[name] += 1
    return f"{name}{trace.name_counts[name] - 1 or ''}"


def variable_name(path: str) -> str:
    return path.replace(".", "_")


def _is_users(frame: FrameType) -> bool:
    name = f"{frame.f_globals.get('__name__')}."
    return not name.startswith((*_LIBRARY, "contextlib."))


def user_span() -> Span | None:
    """The expression that the innermost frame of the user's code is evaluating."""
    frame = inspect.currentframe()
    while frame is not None and not _is_users(frame):
        frame = frame.f_back
    return frame and _span(frame, frame.f_lasti, frame.f_lineno)


@lru_cache(maxsize=16)
def _source(name: str, lines: tuple[str, ...]) -> Source:
    return Source(name, "".join(lines))


def _span(frame: FrameType, instruction: int, line: int) -> Span:
    code = frame.f_code
    source = _source(code.co_filename, tuple(linecache.getlines(code.co_filename, frame.f_globals)))
    if sys.version_info >= (3, 11):
        match next(islice(code.co_positions(), instruction // 2, None)):
            case int(first), int(last), int(column), int(end_column):
                return Span(source, first, column, last, end_column)
    text = (source.line(line) or "").encode()
    return Span(source, line, len(text) - len(text.lstrip()), line, len(text))


def add_module_path(error: DiagnosticError, paths: Mapping[int, str]) -> None:
    """Point `error` at the user's line, and note each module that was running, innermost first."""
    span, notes, module = None, [], None
    entry: TracebackType | None = error.__traceback__
    while entry is not None:
        frame = entry.tb_frame
        owner = frame.f_locals.get("self")
        if id(owner) in paths and owner is not module:
            module, kind = owner, type(owner).__name__
            subject = f"`{paths[id(owner)]}` ({kind})" if paths[id(owner)] else kind
            notes.append((subject, span))
        if _is_users(frame):
            span = _span(frame, entry.tb_lasti, entry.tb_lineno)
        entry = entry.tb_next
    error.diagnostics = tuple(
        each._replace(notes=(*each.notes, *_module_notes(notes, each.span)))
        for each in error.located(span).diagnostics
    )


def _module_notes(calls: list[tuple[str, Span | None]], shown: Span | None) -> Iterator[Note]:
    for subject, span in reversed(calls):
        is_new = span is not None and span != shown
        yield Note(f"in {subject}, called here", span) if is_new else Note(f"in {subject}")
