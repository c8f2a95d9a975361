"""The ranges and assumptions that hold at one program point, and the results cached for them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ...ir import tir
from .polynomial import Atom, Polynomial

Interval = tuple[Any, Any]
"""The least and the greatest value: integers, or infinite where there is no bound."""

_T = TypeVar("_T")


@dataclass(slots=True, eq=False)
class Knowledge:
    """An immutable set of facts. Adding the same fact twice gives one object, with its cache."""

    ranges: Mapping[tir.Var, tuple[Polynomial, Polynomial, int]] = field(default_factory=dict)
    """Each bound variable's least and greatest value, and how deeply it is nested."""
    limits: Mapping[Atom, Interval] = field(default_factory=dict)
    facts: tuple[Polynomial, ...] = ()
    """Values that are not negative."""
    values: Mapping[tir.Var, Polynomial] = field(default_factory=dict)
    data: frozenset[tir.Var] = frozenset()
    """The variables that hold something read from memory."""
    depth: int = 0
    answers: dict[Hashable, Any] = field(default_factory=dict)
    samples: list[dict[Any, int | None]] | None = None
    """The points at which claims have been tried."""

    def recall(self, question: Hashable, work_out: Callable[..., _T], *arguments: Any) -> _T:
        if (answer := self.answers.get(question)) is None:
            answer = self.answers[question] = work_out(*arguments)
        return answer

    def learning(self, lesson: Hashable, changes: Callable[[], dict[str, Any]]) -> Knowledge:
        """Return the facts after adding `lesson`, which makes `changes` to the fields."""
        if (after := self.answers.get(lesson)) is None:
            kept = self.ranges, self.limits, self.facts, self.values, self.data
            after = Knowledge(*kept, self.depth + 1, {})
            for name, value in changes().items():
                setattr(after, name, value)
            self.answers[lesson] = after
        return after
