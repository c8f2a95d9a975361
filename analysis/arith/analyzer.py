"""The arithmetic analyzer: simplify, bound and compare expressions under known constraints."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple
from weakref import proxy

from ...ir import (
    Node,
    children,
    dtype_info,
    map_children,
    may_hold,
    rewrite,
    structural_equal,
    structural_key,
    tir,
)
from ...ir.node import summary_of
from ...ir.tir.intrinsics import PURE_INTRINSICS
from ...ir.traverse import summary
from .algebra import Algebra
from .conversion import INDEX_DTYPES, Reader, is_huge, try_write, write, write_atom
from .facts import Knowledge
from .polynomial import Atom, Polynomial
from .prover import Prover
from .relaxation import Relaxation
from .solver import Equation, Solver

_TRUE, _FALSE = tir.convert(True), tir.convert(False)
_LOADS_AND_CALLS = summary_of((tir.BufferLoad, tir.Call))
_ORDERS = (tir.LT, tir.LE, tir.GT, tir.GE)
_OPPOSITES: dict[type, type[tir.Comparison]] = {
    tir.LT: tir.GE,
    tir.GE: tir.LT,
    tir.GT: tir.LE,
    tir.LE: tir.GT,
    tir.EQ: tir.NE,
    tir.NE: tir.EQ,
}
_BITWISE = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "shift_right": operator.rshift,
}
"""The operations on bits whose results always fit their operands' dtype."""
FOLDING = {
    tir.Add: tir.add,
    tir.Sub: tir.subtract,
    tir.Mul: tir.multiply,
    tir.Div: tir.truncdiv,
    tir.Mod: tir.truncmod,
    tir.FloorDiv: tir.floordiv,
    tir.FloorMod: tir.floormod,
    tir.Min: tir.minimum,
    tir.Max: tir.maximum,
    tir.EQ: tir.equal,
    tir.NE: tir.not_equal,
    tir.LT: tir.less,
    tir.LE: tir.less_equal,
    tir.GT: tir.greater,
    tir.GE: tir.greater_equal,
}


class ConstIntBound(NamedTuple):
    """Inclusive bounds: integers, or `math.inf` and its negative where there is none."""

    min_value: Any
    max_value: Any


class LinearForm(NamedTuple):
    """An expression as `offset + sum(term * coefficient)`, where no term is a sum."""

    terms: tuple[tuple[tir.PrimExpr, int], ...]
    offset: int


class Analyzer:
    """Simplifies and proves expressions, given the ranges of variables and assumed conditions.

    It reasons about exact integers, and assumes that divisors are not zero. That is sound for
    sizes, which are checked, and for a kernel after `mark_wrapping`. Arithmetic on values from
    memory, on integers other than int32 and int64, and on floats is never rearranged.
    """

    def __init__(self, like: Analyzer | None = None, *, wraps: bool = False) -> None:
        """Start with no facts, or with the current facts and cached results of `like`.

        With `wraps`, `simplify` rearranges only sums and products, which may safely wrap.
        """
        self._wraps = wraps
        self._atoms: dict[Hashable, Atom] = {} if like is None else like._atoms
        self._prover = Prover(Knowledge() if like is None else like._prover.known)
        self._algebra = Algebra(self._prover, self._atoms)
        # A strong reference would leave all that was worked out to the garbage collector.
        simplify_parts = partial(Analyzer._simplify_parts, proxy(self))
        self._reader = Reader(self._prover, self._algebra, simplify_parts, wraps)

    @property
    def atom_count(self) -> int:
        """Measure how much this analyzer, and those that share its state, have cached."""
        return len(self._atoms)

    def bind(self, var: tir.Var, value: Any) -> None:
        """Record that `var` lies in a `Range`, or that it equals an expression."""
        if isinstance(value, tir.Range):
            least = self._read(value.min)
            self._prover.bind(var, least, least + self._read(value.extent) - 1)
            return
        value = tir.convert(value)
        if not self.is_index_arithmetic(value):
            self._hold_data(var)
        elif var.dtype in INDEX_DTYPES:
            known, meaning = self._prover.known, self._read(value)
            lesson = "value", id(var), meaning.key
            self._prover.known = known.learning(
                lesson, lambda: {"values": {**known.values, var: meaning}}
            )

    def enter_loop(self, var: tir.Var, span: tir.Range) -> None:
        """Record that `var` runs over `span`, which is then nonempty unless it reads memory."""

        self._learn_once((id(var), id(span.min), id(span.extent)), self._enter_loop, var, span)

    def _enter_loop(self, var: tir.Var, span: tir.Range) -> None:
        if self.is_index_arithmetic(span.min) and self.is_index_arithmetic(span.extent):
            if span.extent.dtype in INDEX_DTYPES and not isinstance(span.extent, tir.IntImm):
                self._algebra.assume(self._read(span.extent) - 1)
            self.bind(var, span)

    def _learn_once(self, lesson: Hashable, learn: Callable[..., None], *nodes: Node) -> None:
        """Cache new facts, since each query about a program point enters its loops again.

        The `lesson` is the `id`s of the `nodes` that `learn` takes, or of their parts.
        """
        known = self._prover.known
        if (answer := known.answers.get(lesson)) is None:
            learn(*nodes)
            # Keeping the nodes alive stops their `id`s from being reused.
            after = self._prover.known
            known.answers[lesson] = None if after is known else after, nodes
        else:
            self._prover.known = answer[0] or known

    def bind_bounds_of(self, var: tir.Var, value: tir.PrimExpr) -> None:
        """Like `bind` to an expression, except that `var` is kept in simplified results."""
        if not self.is_index_arithmetic(value):
            self._hold_data(var)
        elif var.dtype in INDEX_DTYPES:
            self.bind(var, tir.Range(value, 1))

    def assume(self, condition: Any) -> None:
        """Assume `condition`. Its terms that read memory are ignored, since memory may change."""
        condition = tir.convert(condition)
        self._learn_once((id(condition),), self._assume, condition)

    def _assume(self, condition: tir.PrimExpr) -> None:
        pending = [(condition, True)]
        while pending:
            current, holds = pending.pop()
            match current:
                case tir.Call(op="likely"):
                    pending.append((current.args[0], holds))
                case tir.Not():
                    pending.append((current.a, not holds))
                case tir.And() | tir.Or() if isinstance(current, tir.And) == holds:
                    pending += [(current.b, holds), (current.a, holds)]
                case tir.Comparison() if self._compares_indices(current):
                    kind = type(current) if holds else _OPPOSITES[type(current)]
                    for fact in _as_facts(kind, self._read(current.b) - self._read(current.a)):
                        self._algebra.assume(fact)

    def assume_sizes(self, sizes: Iterable[tir.PrimExpr]) -> None:
        """Take each of `sizes`, such as a buffer's shape, as non-negative."""
        for size in sizes:
            if not isinstance(size, tir.IntImm) and self.is_index_arithmetic(size):
                self._prover.assume(self._read(size))

    def constraint_scope(self, condition: Any = None) -> AbstractContextManager[None]:
        """Assume `condition` in a `with` block, and forget all that was learnt there on leaving."""
        return self._prover.scope() if condition is None else self._assuming(condition)

    @contextmanager
    def _assuming(self, condition: Any) -> Iterator[None]:
        with self._prover.scope():
            self.assume(condition)
            yield

    def simplify(self, expr: Any) -> tir.PrimExpr:
        """Return a simpler equal expression, or the same object if there is none."""
        if not isinstance(expr, tir.PrimExpr):
            expr = tir.convert(expr)
        if isinstance(expr, (tir.IntImm, tir.FloatImm)):
            return expr
        if (whole := self._simplify_whole(expr)) is not None:
            return whole
        return rewrite(
            expr,
            before=lambda part: None if part is expr else self._simplify_whole(part),
            after=_fold,
        )

    rewrite_simplify = canonical_simplify = simplify

    def can_prove(self, condition: Any) -> bool:
        if isinstance(condition, tir.And) and condition.dtype == "bool":
            if self.is_index_arithmetic(condition):
                return self.can_prove(condition.a) and self.can_prove(condition.b)
        elif isinstance(condition, _ORDERS) and self._compares_indices(condition):
            (fact,) = _as_facts(type(condition), self._difference(condition.a, condition.b))
            return self._algebra.nonnegative(fact)
        return tir.is_const(self.simplify(condition), 1)

    def can_prove_equal(self, a: Any, b: Any) -> bool:
        if a is b:
            return True
        a, b = tir.convert(a), tir.convert(b)
        if not (dtype_info(a.dtype).is_integer and dtype_info(b.dtype).is_integer):
            return structural_equal(self.simplify(a), self.simplify(b))
        return all(map(self._algebra.nonnegative, _as_facts(tir.EQ, self._difference(a, b))))

    def provably_different(self, a: Any, b: Any) -> bool:
        """Whether two integers differ, whatever values their variables take."""
        return a is not b and self._decide(tir.NE, self._difference(a, b)) is True

    def const_int_bound(self, expr: Any) -> ConstIntBound:
        return ConstIntBound(*self._prover.interval(self._read(expr)))

    def bounds(
        self, expr: tir.PrimExpr, ranges: Mapping[tir.Var, tir.Range]
    ) -> tuple[tir.PrimExpr, tir.PrimExpr] | None:
        """Inclusive bounds of `expr` while variables run over `ranges`; None if there are none."""
        if isinstance(expr, tir.IntImm):
            return expr, expr
        parts = [id(each) for var, span in ranges.items() for each in (var, span.min, span.extent)]
        with self._prover.scope():
            # Each axis of each access in a nest asks about the same ranges.
            known = self._prover.known
            inside, relaxed, _ = known.recall(("ranges", *parts), self._relax, ranges)
            self._prover.known = inside or known
            found = Relaxation(self._prover, self._algebra, relaxed).bounds(self._read(expr))
        if found is None:
            return None
        least, greatest = (try_write(self._algebra.recombined(end), expr.dtype) for end in found)
        return None if least is None or greatest is None else (least, greatest)

    def _relax(self, ranges: Mapping[tir.Var, tir.Range]) -> tuple[Any, ...]:
        """Bind `ranges`. Return what is then known, their bounds, and nodes to keep alive."""
        before, relaxed = self._prover.known, {}
        for var, span in ranges.items():
            least = self._read(span.min)
            relaxed[var] = least, least + self._read(span.extent) - 1
        for var, ends in relaxed.items():
            self._prover.bind(var, *ends)
        after = self._prover.known
        return None if after is before else after, relaxed, [*ranges.values()]

    def stride(self, expr: tir.PrimExpr, var: tir.Var) -> tir.PrimExpr | None:
        """How much `expr` grows when `var` grows by one; None unless that is always the same."""
        value = self._read(expr)
        atom = self._algebra.variable(var).atom
        scale, rest = (Polynomial.of(0), value) if atom is None else value.split((atom,))
        if var in scale.variables or var in rest.variables:
            return None
        return try_write(scale, expr.dtype)

    def solve(
        self, equations: Iterable[tuple[tir.PrimExpr, Any]], unknowns: Iterable[tir.Var]
    ) -> dict[tir.Var, tir.PrimExpr]:
        """Solve the `equations`, pairs of `left == right`, for the unknowns that they determine.

        Only left sides hold unknowns, whose ranges must be bound. A value is correct wherever the
        equations have a solution at all.
        """
        read = [(self._read(a), self._read(b)) for a, b in equations]
        return self._solve(read, frozenset(unknowns))

    def invert(
        self, exprs: Sequence[tir.PrimExpr], unknowns: Iterable[tir.Var]
    ) -> tuple[list[tir.Var], dict[tir.Var, tir.PrimExpr]]:
        """Give variables for the values of `exprs`, and `solve` in terms of those.

        Expressions that read memory are not used. Equal questions may get the same variables.
        """
        lefts = [self._read(each) if self.is_index_arithmetic(each) else None for each in exprs]
        unknowns = frozenset(unknowns)
        question = "invert", unknowns, *[left and left.key for left in lefts]
        targets, solved = self._prover.known.recall(question, self._invert, lefts, unknowns)
        return list(targets), dict(solved)

    def determined(
        self, exprs: Sequence[tir.PrimExpr], unknowns: Iterable[tir.Var]
    ) -> frozenset[tir.Var]:
        """The unknowns that `invert` would solve for, without the work of finding their values."""
        lefts = [self._read(each) for each in exprs if self.is_index_arithmetic(each)]
        unknowns = frozenset(unknowns)
        question = "determined", unknowns, *[left.key for left in lefts]
        return self._prover.known.recall(question, self._determined, lefts, unknowns)

    def _determined(self, lefts: list[Polynomial], unknowns: frozenset[tir.Var]) -> Any:
        # Only the left sides decide what the solver finds, and zeros are the quickest right sides.
        equations = [(left, Polynomial.of(0)) for left in lefts]
        return frozenset(Solver(self._prover, self._algebra, unknowns).solve(equations))

    def _invert(self, lefts: list[Polynomial | None], unknowns: frozenset[tir.Var]) -> Any:
        targets = [tir.Var(f"value{index}", "int64") for index in range(len(lefts))]
        equations = [(a, self._read(b)) for a, b in zip(lefts, targets, strict=True) if a]
        return targets, self._solve(equations, unknowns)

    def _solve(
        self, equations: list[Equation], unknowns: frozenset[tir.Var]
    ) -> dict[tir.Var, tir.PrimExpr]:
        solved = Solver(self._prover, self._algebra, unknowns).solve(equations)
        written = {var: try_write(value, "int64") for var, value in solved.items()}
        return {var: value for var, value in written.items() if value is not None}

    def linear_form(self, expr: tir.PrimExpr) -> LinearForm:
        value = self._read(expr)
        terms = [
            (
                write_atom(monomial[0], expr.dtype)
                if len(monomial) == 1
                else write(Polynomial({monomial: 1}), expr.dtype),
                coefficient,
            )
            for monomial, coefficient in value.terms.items()
            if monomial
        ]
        return LinearForm(tuple(terms), value.offset)

    def _hold_data(self, var: tir.Var) -> None:
        known = self._prover.known
        self._prover.known = known.learning(("data", id(var)), lambda: {"data": known.data | {var}})

    def _read(self, expr: Any) -> Polynomial:
        return self._reader.read(expr if isinstance(expr, tir.PrimExpr) else tir.convert(expr))

    def _difference(self, a: Any, b: Any) -> Polynomial:
        return self._algebra.recombined(self._read(b) - self._read(a))

    def is_index_arithmetic(self, expr: tir.PrimExpr) -> bool:
        """Whether `expr` depends on nothing in memory, and has no effects."""
        data = self._prover.known.data
        if not data and not summary(expr) & _LOADS_AND_CALLS:
            return True
        pending: list[Any] = [expr]
        for current in pending:
            kind = type(current)
            if kind is tir.Var:
                if data and current in data:
                    return False
            elif kind in FOLDING:
                pending += current.a, current.b
            elif kind is tir.BufferLoad or (kind is tir.Call and current.op not in PURE_INTRINSICS):
                return False
            elif kind is not tir.IntImm:
                pending += children(current)
        return True

    def _compares_indices(self, comparison: tir.Comparison) -> bool:
        is_exact = comparison.a.dtype in INDEX_DTYPES and not self._wraps
        return is_exact and self.is_index_arithmetic(comparison)

    def _decide(self, kind: type[tir.Comparison], difference: Polynomial) -> bool | None:
        """Whether `a` and `b` compare as `kind` says, given `b - a`; None if that is not known."""
        if kind in (tir.EQ, tir.NE):
            if all(map(self._algebra.nonnegative, _as_facts(tir.EQ, difference))):
                return kind is tir.EQ
            apart = any(self._decide(order, difference) for order in (tir.LT, tir.GT))
            return kind is tir.NE if apart else None
        for candidate in (kind, _OPPOSITES[kind]):
            if all(map(self._algebra.nonnegative, _as_facts(candidate, difference))):
                return candidate is kind
        return None

    def _simplify_whole(self, expr: Node) -> Any:
        """Simplify a node that needs more than simplified operands. Return None for other nodes."""
        match expr:
            case tir.Buffer() | tir.IntImm() | tir.FloatImm():
                return expr
            case tir.Var() | tir.BinaryOp() | tir.Cast() if expr.dtype in INDEX_DTYPES:
                if not self.is_index_arithmetic(expr):
                    return None
                return self._in_normal_form(expr)
            case tir.Comparison() if self._compares_indices(expr):
                decided = self._decide(type(expr), self._difference(expr.a, expr.b))
                return None if decided is None else (_TRUE if decided else _FALSE)
            case tir.Logical() if expr.dtype == "bool" and self.is_index_arithmetic(expr):
                return self._simplify_connective(expr)
            case tir.Call(op="if_then_else") if expr.args[0].dtype == "bool":
                return self._simplify_choice(expr)
            case _:
                return None

    def _in_normal_form(self, expr: tir.PrimExpr) -> tir.PrimExpr:
        # Reading `expr` keeps it alive, so its `id` is not reused.
        return self._prover.known.recall(("normal form", id(expr)), self._rewritten, expr)

    def _rewritten(self, expr: tir.PrimExpr) -> tir.PrimExpr:
        value = self._reader.read(expr)
        if (atom := value.atom) is not None and atom.expr is expr:
            return expr
        if value.constant is None and is_huge(value, expr.dtype):
            return expr  # In another order, its steps might overflow.
        written = try_write(value, expr.dtype)
        return expr if written is None or _same(written, expr) else written

    def _simplify_parts(self, expr: tir.PrimExpr) -> tir.PrimExpr:
        if isinstance(expr, tir.Call) and expr.op == "if_then_else":
            return self.simplify(expr)
        if operands := tir.as_ceildiv(expr):
            a, b = map(self.simplify, operands)
            return expr if a is operands[0] and b is operands[1] else tir.ceildiv(a, b)
        return _fold(
            map_children(
                expr, lambda part: self.simplify(part) if isinstance(part, tir.PrimExpr) else part
            )
        )

    def _simplify_connective(self, expr: tir.Logical) -> tir.PrimExpr:
        conjunction = isinstance(expr, tir.And)
        first = self.simplify(expr.a)
        with self.constraint_scope(first if conjunction else tir.Not(first)):
            second = self.simplify(expr.b)
        joined = (tir.logical_and if conjunction else tir.logical_or)(first, second)
        return expr if _same(joined, expr) else joined

    def _simplify_choice(self, call: tir.Call) -> tir.PrimExpr:
        condition = self.simplify(call.args[0])
        if isinstance(condition, tir.IntImm):
            return self.simplify(call.args[1 if condition.value else 2])
        with self.constraint_scope(condition):
            chosen = self.simplify(call.args[1])
        with self.constraint_scope(tir.Not(condition)):
            other = self.simplify(call.args[2])
        arguments = condition, chosen, other
        unchanged = all(new is old for new, old in zip(arguments, call.args, strict=True))
        return call if unchanged else call.replace(args=arguments)


def _same(new: tir.PrimExpr, old: tir.PrimExpr) -> bool:
    """Structural equality, which for index arithmetic is mostly decided near the root."""
    pending = [(new, old)]
    while pending:
        a, b = pending.pop()
        if a is b:
            continue
        if type(a) is not type(b) or isinstance(a, tir.Var):
            return False
        if isinstance(a, tir.BinaryOp) and isinstance(b, tir.BinaryOp):
            pending += (a.a, b.a), (a.b, b.b)
        elif isinstance(a, tir.IntImm) and isinstance(b, tir.IntImm):
            if a.value != b.value or a.dtype != b.dtype:
                return False
        elif not structural_equal(a, b):
            return False
    return True


def _as_facts(kind: type[tir.Comparison], difference: Polynomial) -> list[Polynomial]:
    """The values that are non-negative if `a` and `b` compare as `kind`, given `b - a`."""
    if kind is tir.EQ:
        return [difference, -difference]
    if kind is tir.NE:
        return []
    oriented = difference if kind in (tir.LT, tir.LE) else -difference
    return [oriented - 1 if kind in (tir.LT, tir.GT) else oriented]


def _fold(expr: Any) -> Any:
    """Fold one node whose operands are simplified."""
    match expr:
        case tir.Logical() if isinstance(expr.a, tir.IntImm) or isinstance(expr.b, tir.IntImm):
            connect = tir.logical_and if isinstance(expr, tir.And) else tir.logical_or
            return expr if tir.has_effects(expr) else connect(expr.a, expr.b)
        case tir.BinaryOp(a=tir.IntImm()) | tir.BinaryOp(b=tir.IntImm()):
            folded = FOLDING[type(expr)](expr.a, expr.b)
            unchanged = type(folded) is type(expr) and folded is not expr.a and folded is not expr.b
            return expr if unchanged else folded
        case tir.Not(a=tir.Not() as inner):
            return inner.a
        case tir.Not(a=tir.Comparison() as inner) if not dtype_info(inner.a.dtype).is_float:
            return _OPPOSITES[type(inner)](inner.a, inner.b)
        case tir.Not(a=tir.IntImm()):
            return tir.logical_not(expr.a)
        case tir.Cast(value=tir.IntImm()):
            return tir.cast(expr.value, expr.dtype)
        case tir.Select(condition=tir.IntImm() as condition) if not tir.has_effects(expr):
            return expr.true_value if condition.value else expr.false_value
        case tir.Call(op="likely", args=(tir.IntImm() as condition,)):
            return condition
        case tir.Call(op=str(op), args=(tir.IntImm() as a, tir.IntImm() as b)) if (
            op in _BITWISE and a.dtype == b.dtype == expr.dtype
        ):
            is_defined = op != "shift_right" or 0 <= b.value < dtype_info(a.dtype).bits
            return tir.IntImm(expr.dtype, _BITWISE[op](a.value, b.value)) if is_defined else expr
        case _:
            return expr


def simplify(expr: Any) -> tir.PrimExpr:
    """Simplify with no knowledge of the variables."""
    expr = tir.convert(expr)
    if isinstance(expr, (tir.IntImm, tir.Var)):
        return expr
    if may_hold(expr, (tir.BufferLoad, tir.Call, tir.Let)):
        return Analyzer().simplify(expr)
    simpler = _simpler(_Question(structural_key(expr), expr))
    return expr if simpler is None else simpler


@dataclass(frozen=True, slots=True)
class _Question:
    key: Hashable
    expr: tir.PrimExpr = field(compare=False)


@lru_cache(maxsize=2048)
def _simpler(question: _Question) -> tir.PrimExpr | None:
    """A model repeats its layers, so shape inference asks the same again and again."""
    result = Analyzer().simplify(question.expr)
    return None if result is question.expr else result


def simplify_value(expr: Any) -> tir.PrimExpr:
    """Like `simplify`, for a value that may wrap, as opposed to a size."""
    return Analyzer(wraps=True).simplify(expr)


def can_prove(condition: Any) -> bool:
    """Whether `condition` holds for all values of its variables, as far as can be shown."""
    return tir.is_const(simplify(condition), 1)


def can_prove_equal(a: Any, b: Any) -> bool:
    """Whether `a` and `b` are equal for all values of their variables."""
    if isinstance(a, tir.IntImm) and isinstance(b, tir.IntImm):
        return a.value == b.value
    return a is b or Analyzer().can_prove_equal(a, b)


def provably_different(a: Any, b: Any) -> bool:
    """Whether the integers `a` and `b` differ for all values of their variables."""
    if isinstance(a, tir.IntImm) and isinstance(b, tir.IntImm):
        return a.value != b.value
    return a is not b and Analyzer().provably_different(a, b)


def linear_form(expr: Any) -> LinearForm:
    """An integer expression as a sum of terms with constant coefficients."""
    return Analyzer().linear_form(tir.convert(expr))
