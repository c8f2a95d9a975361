"""Use-def constraints between patterns, for matches that span a whole dataflow block."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ...ir import IRError

if TYPE_CHECKING:
    from .graph import PatternContext
    from .language import DFPattern


class Use(NamedTuple):
    """The value of `producer` is an operand of `consumer`: any one, or the one at `position`."""

    producer: DFPattern
    consumer: DFPattern
    position: int
    is_only: bool


class SameShapeConstraint(NamedTuple):
    """The tensors that these patterns match have provably equal shapes."""

    patterns: tuple[DFPattern, ...]


@dataclass
class GraphDescription:
    """The patterns, uses and constraints that one `with PatternContext()` has collected."""

    patterns: list[DFPattern] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    constraints: list[SameShapeConstraint] = field(default_factory=list)


OPEN_CONTEXT: ContextVar[PatternContext | None] = ContextVar("open_pattern_context", default=None)


def note_pattern(pattern: DFPattern) -> None:
    if (context := OPEN_CONTEXT.get()) is not None:
        context.graph.patterns.append(pattern)


def _open_graph() -> GraphDescription:
    if (context := OPEN_CONTEXT.get()) is None:
        raise IRError("uses between patterns are stated inside `with PatternContext():`")
    return context.graph


class Chainable:
    """A pattern or a chain of them. `a ^ b` is `a.used_by(b)`; `a >> b` is `a.only_used_by(b)`."""

    def as_chain(self) -> PatternSeq:
        raise NotImplementedError

    def used_by(self, other: Chainable, index: int = -1) -> PatternSeq:
        """Require that `other` uses this. `index` counts its operands, with tuples flattened."""
        return self._chained(other, index, is_only=False)

    def only_used_by(self, other: Chainable, index: int = -1) -> PatternSeq:
        """Like `used_by`, and nothing else uses this."""
        return self._chained(other, index, is_only=True)

    def fork_to(self, *users: Chainable) -> None:
        """State that each of `users` uses this."""
        for user in users:
            self.used_by(user)

    def __xor__(self, other: Chainable) -> PatternSeq:
        return self.used_by(other)

    def __rshift__(self, other: Chainable) -> PatternSeq:
        return self.only_used_by(other)

    def _chained(self, other: Chainable, index: int, is_only: bool) -> PatternSeq:
        first, second = self.as_chain(), other.as_chain()
        use = Use(first.patterns[-1], second.patterns[0], index, is_only)
        _open_graph().uses.append(use)
        return PatternSeq((*first.patterns, *second.patterns), (*first.uses, use, *second.uses))


class PatternSeq(Chainable):
    """A chain of patterns, each of which is used by the next."""

    def __init__(self, patterns: Sequence[DFPattern], uses: Sequence[Use] = ()) -> None:
        self.patterns = tuple(patterns)
        self.uses = tuple(uses)

    def as_chain(self) -> PatternSeq:
        return self

    def __getitem__(self, index: int) -> DFPattern:
        return self.patterns[index]

    def dup(self) -> PatternSeq:
        """A chain of the same form that matches other values."""
        copies = {pattern: pattern.dup() for pattern in self.patterns}
        uses = [
            Use(copies[u.producer], copies[u.consumer], u.position, u.is_only) for u in self.uses
        ]
        _open_graph().uses += uses
        return PatternSeq([copies[pattern] for pattern in self.patterns], uses)


def dup(*patterns: Any) -> tuple[Any, ...]:
    """Copy patterns, so that the copies can match other values than the originals.

    Args:
        *patterns: Patterns, or chains of patterns.

    Returns:
        A copy of each.
    """
    return tuple(pattern.dup() for pattern in patterns)
