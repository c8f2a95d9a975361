"""Hoist the quotients and remainders of a fused loop's variable to the top of its body."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ...analysis.arith import Analyzer, analyzer_for
from ...ir import rewrite, structural_key, tir
from ..manager import Pass
from .rewriting import (
    DIVISIONS,
    body_pass,
    constant_extent,
    defined_in,
    fresh_copy,
    is_integer_division,
    is_stable,
    map_statements,
    variables_in,
    walk_code,
    walk_statements,
)


def HoistDivisions() -> Pass:
    """Bind each quotient and remainder of a loop's variable at the top of that loop.

    For the unrolled rows of a tile, they go into a small table before the loops that update the
    tile. Later passes copy inner loops many times, and each copy of a division by a symbolic size
    would need its own check.
    """
    return body_pass("HoistDivisions", lambda func: _hoist(func.body, analyzer_for(func)))


def _hoist(stmt: tir.Stmt, analyzer: Analyzer) -> tir.Stmt:
    match stmt:
        case tir.For(kind=tir.ForKind.SERIAL | tir.ForKind.PARALLEL):
            if any(isinstance(each, tir.For) for each in walk_statements(stmt.body)):
                stmt = _with_digits_bound(stmt, analyzer)
                if (tabulated := _with_row_tables(stmt, analyzer)) is not None:
                    return tabulated
    return map_statements(stmt, lambda part: _hoist(part, analyzer))


def _with_digits_bound(loop: tir.For, analyzer: Analyzer) -> tir.For:
    nodes = list(walk_code(loop.body, (*DIVISIONS, tir.Let)))
    if not any(map(is_integer_division, nodes)):
        return loop
    inner = defined_in(loop.body) | {each.var for each in nodes if isinstance(each, tir.Let)}
    bindings: dict[Hashable, tir.Bind | None] = {}

    def bound(node: Any) -> Any:
        if isinstance(node, tir.Buffer):
            return node
        if not is_integer_division(node):
            return None
        if (key := structural_key(node)) not in bindings:
            used = variables_in(node)
            moves = (
                loop.loop_var in used and used.isdisjoint(inner) and _is_safe(node, loop, analyzer)
            )
            bindings[key] = tir.Bind(tir.Var("digit", node.dtype), node) if moves else None
        return binding.var if (binding := bindings[key]) else None

    body = rewrite(loop.body, before=bound, toward=DIVISIONS)
    return loop.replace(body=tir.seq([*filter(None, bindings.values()), body]))


def _with_row_tables(nest: tir.For, analyzer: Analyzer) -> tir.Stmt | None:
    """Precompute, in tables before `nest`, the divisions that vary with just one unrolled loop."""
    loops: list[tir.For] = []
    body: tir.Stmt = nest
    while isinstance(body, tir.For):
        loops, body = [*loops, body], body.body
    unrolled = {
        loop.loop_var: loop
        for loop in loops
        if loop.kind is tir.ForKind.UNROLLED and tir.is_const(loop.min, 0) and constant_extent(loop)
    }
    if (
        nest.kind is not tir.ForKind.SERIAL
        or not unrolled
        or any(isinstance(each, tir.For) for each in walk_statements(body))
    ):
        return None
    inner = defined_in(nest)
    inner |= {each.var for each in walk_code(body, [tir.Let]) if isinstance(each, tir.Let)}
    tables: dict[Hashable, tir.BufferLoad] = {}
    before: list[tir.Stmt] = []

    def tabulated(node: Any) -> Any:
        if not is_integer_division(node) or not is_stable(node):
            return node if isinstance(node, tir.Buffer) else None
        row, *others = variables_in(node) & inner or [None]
        divisors = [each.b for each in walk_code(node) if is_integer_division(each)]
        if others or row is None or row not in unrolled:
            return None
        if not all(analyzer.can_prove(b > 0) for b in divisors):
            return None
        if (key := structural_key(node)) not in tables:
            table = tir.decl_buffer([unrolled[row].extent], node.dtype, "digits", scope="local")
            tables[key] = table[tir.cast(row, "int64")]
            store = tir.BufferStore(table, node, tables[key].indices)
            before.extend([tir.AllocBuffer(table), fresh_copy(unrolled[row].replace(body=store))])
        return tables[key]

    changed = rewrite(nest, before=tabulated, toward=DIVISIONS)
    return tir.seq([*before, changed]) if before else None


def _is_safe(expr: tir.PrimExpr, loop: tir.For, analyzer: Analyzer) -> bool:
    """Whether no divisor is zero: each is a constant, is positive, or is a factor of the extent."""
    divisors = [each.b for each in walk_code(expr) if is_integer_division(each)]
    return is_stable([expr, loop.extent]) and all(
        divisor.value != 0
        if isinstance(divisor, tir.IntImm)
        else analyzer.can_prove(divisor > 0)
        or analyzer.can_prove_equal(loop.extent // divisor * divisor, loop.extent)
        for divisor in divisors
    )
