"""Match several patterns at once against the graph of a dataflow block."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextvars import Token
from itertools import combinations
from typing import Any

from ...analysis import UseDef, get_var2val, is_base_of
from ...ir import IRError, relax
from ...ir.relax import BindingBlock, Expr, Var
from .language import CallPattern, DFPattern
from .match import Match
from .uses import OPEN_CONTEXT, GraphDescription, SameShapeConstraint, Use


class PatternContext:
    """A graph pattern, made of the call patterns that are created in its `with` block.

    Different call patterns must match different bindings.

    Args:
        incremental: Whether to start from the patterns of the enclosing context.
    """

    def __init__(self, incremental: bool = False) -> None:
        outer = OPEN_CONTEXT.get() if incremental else None
        if incremental and outer is None:
            raise IRError("an incremental PatternContext needs another one around it")
        base = GraphDescription() if outer is None else outer.graph
        self.graph = GraphDescription([*base.patterns], [*base.uses], [*base.constraints])
        self._tokens: list[Token[PatternContext | None]] = []

    @staticmethod
    def current() -> PatternContext | None:
        """The innermost open context of this thread, if any."""
        return OPEN_CONTEXT.get()

    def __enter__(self) -> PatternContext:
        self._tokens.append(OPEN_CONTEXT.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        OPEN_CONTEXT.reset(self._tokens.pop())

    def add_constraint(self, constraint: SameShapeConstraint) -> None:
        """Add a condition that a match must meet.

        Args:
            constraint: A result of `DFPattern.same_shape_as`.
        """
        self.graph.constraints.append(constraint)

    def match_dfb(self, dfb: BindingBlock) -> dict[DFPattern, Any]:
        """Find the first match in a block.

        Args:
            dfb: The block.

        Returns:
            The variable that each pattern matched. It is empty if there is no match.
        """
        search = GraphSearch(self.graph, dfb)
        return next((matched_operands(match) for match in search.matches()), {})


def matched_operands(match: Match) -> dict[DFPattern, Any]:
    return {pattern: match.operand(pattern) for pattern in match}


def _descendants(pattern: DFPattern) -> set[DFPattern]:
    """`pattern` and all that is inside it."""
    found: set[DFPattern] = set()
    stack = [pattern]
    while stack:
        if (current := stack.pop()) not in found:
            found.add(current)
            stack += current.parts()
    return found


def _spread_operands(value: Expr) -> Iterator[Expr]:
    match value:
        case relax.Call():
            for argument in value.args:
                if not isinstance(argument, (relax.GlobalVar, relax.ExternFunc)):
                    yield from _spread_operands(argument)
        case relax.Tuple():
            for each in value.fields:
                yield from _spread_operands(each)
        case relax.TupleGetItem():
            yield value.tuple_value
        case _:
            yield value


class GraphSearch:
    """A backtracking search that assigns a variable to each pattern, by following uses."""

    def __init__(self, graph: GraphDescription, block: BindingBlock) -> None:
        self.values = get_var2val(block)
        self.claimed: set[Var] = set()
        """The bindings that an earlier match has claimed, which no call pattern may match again."""
        self._graph = graph
        self._chains = UseDef(block)
        self._inside = {node: _descendants(node) for node in _nodes(graph)}
        self._order = self._connected_order()

    def matches(self) -> Iterator[Match]:
        """Every match, in the order of the bindings."""
        if self._order:
            yield from self._extend(Match(self.values), 0)

    def _connected_order(self) -> list[DFPattern]:
        order: list[DFPattern] = []
        reached: set[DFPattern] = set()
        left = list(self._inside)
        while left:
            near = reached | {
                end
                for use in self._graph.uses
                if use.producer in reached or use.consumer in reached
                for end in (use.producer, use.consumer)
            }
            node = next((each for each in left if near & self._inside[each]), left[0])
            left.remove(node)
            order.append(node)
            reached |= self._inside[node]
        return order

    def _extend(self, match: Match, position: int) -> Iterator[Match]:
        if position == len(self._order):
            if all(_has_same_shapes(each, match) for each in self._graph.constraints):
                yield match
            return
        node = self._order[position]
        for candidate in self._candidates(node, match):
            for solved in node.solve(candidate, match):
                if self._is_consistent(solved):
                    for complete in self._extend(solved, position + 1):
                        yield complete
                        if self._is_claimed(solved):
                            break
                if self._is_claimed(match):
                    return

    def _candidates(self, node: DFPattern, match: Match) -> Iterable[Expr]:
        if node in match:
            return [match.operand(node)]
        for use in self._graph.uses:
            if use.consumer is node and use.producer in match:
                return self._users([match.operand(use.producer)])
            if use.producer is node and use.consumer in match:
                return dict.fromkeys(self._operands(match.operand(use.consumer)))
        above = self._above_matched_part(node, match)
        return self._chains.users if above is None else above

    def _above_matched_part(self, node: DFPattern, match: Match) -> Collection[Expr] | None:
        """Find candidates for `node` among the users of an operand that is already matched."""
        if node in match:
            operand = match.operand(node)
            return [operand] if isinstance(operand, Var) else None
        for part in node.args or () if isinstance(node, CallPattern) else ():
            if (below := self._above_matched_part(part, match)) is not None:
                return self._users(below)
        return None

    def _users(self, exprs: Iterable[Expr]) -> Collection[Var]:
        variables = (each for each in exprs if isinstance(each, Var))
        return {user: None for var in variables for user in self._chains.users.get(var, ())}

    def _operands(self, expr: Expr) -> list[Expr]:
        binding = self._chains.definitions.get(expr) if isinstance(expr, Var) else None
        return [] if binding is None else list(_spread_operands(binding.value))

    def _is_claimed(self, match: Match) -> bool:
        return not self.claimed.isdisjoint(matched_calls(match))

    def _is_consistent(self, match: Match) -> bool:
        calls = [match[pattern] for pattern in match if isinstance(pattern, CallPattern)]
        if len(set(calls)) < len(calls) or self._is_claimed(match):
            return False
        for a, b in combinations([node for node in self._order if node in match], 2):
            is_nested = a in self._inside[b] or b in self._inside[a]
            if match.operand(a) is match.operand(b) and not is_nested:
                return False
        stated = (u for u in self._graph.uses if u.producer in match and u.consumer in match)
        return all(self._holds(use, match) for use in stated)

    def _holds(self, use: Use, match: Match) -> bool:
        producer, consumer = match.operand(use.producer), match.operand(use.consumer)
        operands = self._operands(consumer)
        if use.position != -1:
            operands = operands[use.position : use.position + 1]
        if producer not in operands:
            return False
        if not use.is_only or not isinstance(producer, Var):
            return True
        leaves_block = producer in self._chains.definitions and type(producer) is Var
        return not leaves_block and self._chains.users[producer] == [consumer]


def matched_calls(match: Match) -> list[Any]:
    """The variables of the calls that a match covers."""
    return [match.operand(pattern) for pattern in match if isinstance(pattern, CallPattern)]


def _nodes(graph: GraphDescription) -> Sequence[DFPattern]:
    """The patterns to search for: those with stated uses, and the outermost ones with calls."""
    inner = {part for pattern in graph.patterns for part in pattern.parts()}
    outermost = [
        pattern
        for pattern in graph.patterns
        if pattern not in inner and any(isinstance(p, CallPattern) for p in _descendants(pattern))
    ]
    ends = [end for use in graph.uses for end in (use.producer, use.consumer)]
    return list(dict.fromkeys((*outermost, *ends)))


def _has_same_shapes(constraint: SameShapeConstraint, match: Match) -> bool:
    infos = [match.operand(each).struct_info for each in constraint.patterns if each in match]
    if not all(isinstance(i, relax.TensorStructInfo) and i.shape is not None for i in infos):
        return False
    shapes = [info.replace(dtype="", vdevice=None) for info in infos]
    return all(is_base_of(shapes[0], other) for other in shapes[1:])
