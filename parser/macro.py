"""Macros: bodies that are read again at each call, with their parameters bound to any values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

from ..builder.frames import IRBuilder
from ..ir import Note
from .ast_queries import size_of
from .callables import Expandable
from .decorator import Decorated
from .evaluator import Evaluator
from .scope import Scope
from .session import AlreadyReported, Session


class Macro(Expandable):
    """A hygienic macro sees the names around its definition; another sees those at its call.

    Args:
        definition: The decorated function.
        session: The reading in which it is defined.
        reader_type: The class that reads its statements: that of kernels, or that of graphs.
    """

    def __init__(
        self, definition: Decorated, session: Session, reader_type: Callable[..., Any]
    ) -> None:
        evaluator = Evaluator(session, definition.source)
        super().__init__(definition.node, definition.scope, evaluator.evaluate)
        self._definition = definition
        self._reader_type = reader_type
        self._bound: Sequence[Any] = ()

    def __get__(self, instance: Any, owner: Any = None) -> Macro:
        if instance is None:
            return self
        method = copy(self)
        method._bound = (instance,)
        return method

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """Expand from Python, into the frames of the current `IRBuilder`."""
        session = Session(IRBuilder.current())
        try:
            return self.expand(session, self._definition.scope, args, keywords)
        except AlreadyReported as error:
            raise session.error() or error from None

    def expand(
        self, session: Session, scope: Scope, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        definition, builder = self._definition, session.builder
        names = self.bind([*self._bound, *args], keywords)
        reader = self._reader_type(session, definition.source, is_macro=True)
        reader.outside = definition.scope if definition.decorator.hygienic else scope
        use, depth = builder.span, len(builder.frames)
        failures, reported = session.failures, len(session.diagnostics)
        try:
            with session.expansion(size_of(self.node)):
                reader.read_body(definition.node.body, Scope(reader.outside, names))
            reader.close_frames(depth, session.failures == failures)
        finally:
            reader.close_frames(depth, is_sound=False)
            builder.span = use
        if session.failures == failures:
            return reader.macro_result
        note = Note(f"in this use of the macro `{definition.name}`", use)
        session.diagnostics[reported:] = [
            each if note in each.notes else each._replace(notes=(*each.notes, note))
            for each in session.diagnostics[reported:]
        ]
        raise AlreadyReported
