"""Recognise reductions that select one of their elements, as an argmax does.

Such a reduction only compares values and chooses among them, so its behaviour depends only on how
the values are ordered. Trying every order of three elements therefore proves that it is
associative, or commutative.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from ...ir import find_all, rewrite, structural_equal, substitute, tir

_MOST_RESULTS = 4
_COMPARISONS: dict[type, Callable[[int, int], bool]] = {
    tir.LT: operator.lt,
    tir.LE: operator.le,
    tir.GT: operator.gt,
    tir.GE: operator.ge,
    tir.EQ: operator.eq,
    tir.NE: operator.ne,
}


class Selection(NamedTuple):
    """A step that stores `results`, which are expressions of the variables `old` and `new`."""

    stores: list[tir.BufferStore]
    operands: list[tir.PrimExpr]
    """The element that the step offers, with one value for each store."""
    old: list[tir.Var]
    new: list[tir.Var]
    results: list[tir.PrimExpr]
    keeps_old: tir.PrimExpr | None
    """If the order of the steps breaks ties, the condition under which `old` is chosen."""
    first_wins: bool
    """Whether every tie goes to the earlier step."""

    def applied(self, expr: Any, old: Sequence[Any], new: Sequence[Any]) -> Any:
        """`expr`, such as `results`, for two given elements."""
        return substitute(expr, dict(zip((*self.old, *self.new), (*old, *new), strict=True)))


class _NotASelection(Exception):
    pass


def as_selection(stores: Sequence[tir.Stmt]) -> Selection | None:
    """The selection that some stores make together, if they all read the values from before."""
    plain = [s for s in stores if isinstance(s, tir.BufferStore) and s.predicate is None]
    if not 0 < len({s.buffer.data for s in plain}) == len(stores) <= _MOST_RESULTS:
        return None
    try:
        return _selection(plain)
    except _NotASelection:
        return None


def _selection(stores: list[tir.BufferStore]) -> Selection:
    old, new = ([tir.Var(side, s.value.dtype) for s in stores] for side in ("old", "new"))
    held = [s.buffer[s.indices] for s in stores]
    operands = [_offered(s.value, load) for s, load in zip(stores, held, strict=True)]
    if {b.data for b in find_all(operands, tir.Buffer)} & {s.buffer.data for s in stores}:
        raise _NotASelection
    named = list(zip((*held, *operands), (*old, *new), strict=True))

    def abstracted(node: Any) -> Any:
        return next((var for expr, var in named if structural_equal(node, expr)), None)

    results = [rewrite(s.value, before=abstracted) for s in stores]
    # Each component has values of its own, so that comparing two components is noticed.
    elements = list(product(*(range(3 * at, 3 * at + 3) for at in range(len(stores)))))
    chosen = {}
    for a, b in product(elements, repeat=2):
        values = dict(zip((*old, *new), (*a, *b), strict=True))
        chosen[a, b] = tuple(_value(result, values) for result in results)
        if chosen[a, b] not in (a, b):
            raise _NotASelection
    triples = product(elements, repeat=3)
    if any(chosen[chosen[a, b], c] != chosen[a, chosen[b, c]] for a, b, c in triples):
        raise _NotASelection
    if all(chosen[a, b] == chosen[b, a] for a, b in chosen):
        return Selection(stores, operands, old, new, results, None, False)
    for test in _choices_of_old(results, old):
        taken = (
            (a if _value(test, dict(zip((*old, *new), (*a, *b), strict=True))) else b) == result
            for (a, b), result in chosen.items()
        )
        if all(taken):
            first_wins = all(chosen[best, a] == best for (a, _), best in chosen.items())
            return Selection(stores, operands, old, new, results, test, first_wins)
    raise _NotASelection


def _choice(expr: tir.PrimExpr) -> Sequence[tir.PrimExpr]:
    """The condition and the two values of a choice. Empty for another expression."""
    if isinstance(expr, tir.Select):
        return expr.condition, expr.true_value, expr.false_value
    return expr.args if isinstance(expr, tir.Call) and expr.op == "if_then_else" else ()


def _offered(value: tir.PrimExpr, held: tir.BufferLoad) -> tir.PrimExpr:
    """What `value` may be instead of `held`."""
    arms = (value.a, value.b) if isinstance(value, (tir.Min, tir.Max)) else _choice(value)[1:]
    others = [arm for arm in arms if not structural_equal(arm, held)]
    if len(others) != 1:
        raise _NotASelection
    is_nested = held.buffer in find_all(others, tir.Buffer)
    return _offered(others[0], held) if is_nested else others[0]


def _choices_of_old(results: list[tir.PrimExpr], old: list[tir.Var]) -> Iterator[tir.PrimExpr]:
    for result, var in zip(results, old, strict=True):
        if choice := _choice(result):
            yield choice[0] if choice[1] is var else tir.Not(choice[0])


def _value(expr: tir.PrimExpr, values: Mapping[tir.Var, int]) -> int:
    """Evaluate an expression that does nothing but compare its variables and choose among them."""
    if isinstance(expr, tir.Var) and expr in values:
        return values[expr]
    if isinstance(expr, tir.Not):
        return not _truth(expr.a, values)
    if isinstance(expr, (tir.And, tir.Or)):
        both = _truth(expr.a, values), _truth(expr.b, values)
        return all(both) if isinstance(expr, tir.And) else any(both)
    if choice := _choice(expr):
        arms = _value(choice[1], values), _value(choice[2], values)
        return arms[not _truth(choice[0], values)]
    if isinstance(expr, tir.BinaryOp):
        a, b = _value(expr.a, values), _value(expr.b, values)
        apply = {tir.Min: min, tir.Max: max, **_COMPARISONS}.get(type(expr))
        if apply is not None and type(a) is type(b) is int and a // 3 == b // 3:
            return apply(a, b)
    raise _NotASelection


def _truth(expr: tir.PrimExpr, values: Mapping[tir.Var, int]) -> bool:
    value = _value(expr, values)
    if not isinstance(value, bool):
        raise _NotASelection
    return value
