"""Common subexpression elimination for the scalar expressions of a kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from ....analysis.arith import Analyzer
from ....ir import children, dtype_info, map_children, rewrite, structural_key, tir
from ....ir.tir.intrinsics import PURE_INTRINSICS
from ...manager import Pass, pass_factory
from ...rewriter import same_items
from ..rewriting import body_pass, fold_expression, is_integer_division, map_statements, walk_code

Position = tuple[int, ...]
"""The path to a statement. It alternates indices into sequences and into a statement's parts."""


@pass_factory
def CommonSubexprElim(enable_cse_tir: bool = True, identify_equiv_terms: bool = False) -> Pass:
    """Bind each repeated expression to a variable, just before the first statement that needs it.

    Conditions stay, and so does what reads memory, calls out or divides by a variable.
    Nothing is shared between the inside of a block and its outside.

    Args:
        enable_cse_tir: With False, the pass does nothing.
        identify_equiv_terms: Whether integer sums count as one if they have the same terms, as
            `x + y` and `y + x` do.
    """

    def shared(func: tir.PrimFunc) -> tir.Stmt:
        return (
            _Scope(func.body, identify_equiv_terms, count(1)).result
            if enable_cse_tir
            else func.body
        )

    return body_pass("CommonSubexprElim", shared)


@dataclass(eq=False)
class _Value:
    """All the occurrences of one expression."""

    expr: tir.PrimExpr
    operands: list[_Value]
    height: int
    uses: int = 0
    position: Position | None = None
    """The statement before which it is available to all its uses."""
    var: tir.Var | None = None

    def used_at(self, position: Position) -> None:
        self.uses += 1
        known = self.position or position
        same = next((i for i, (a, b) in enumerate(zip(known, position)) if a != b), None)  # noqa: B905
        if same is None:
            self.position = min(known, position, key=len)
        else:
            # Even places count statements of a sequence, and odd ones the parts of a statement.
            self.position = known[:same] if same % 2 else min(known, position)[: same + 1]


class _Scope:
    """The expressions of a function's body or a block's, without those of the blocks inside."""

    def __init__(self, body: tir.Stmt, normalises: bool, numbers: Iterator[int]) -> None:
        self._normalises, self._numbers = normalises, numbers
        self._values: dict[Hashable, _Value] = {}
        self._of_node: dict[tir.PrimExpr, _Value | None] = {}
        self._local = {each.var for each in walk_code(body) if isinstance(each, tir.Let)}
        self._collect(body, ())
        self._waiting: dict[Position, list[_Value]] = defaultdict(list)
        # Each enclosing value counts as one use, since it is computed only once if it is shared.
        for value in sorted(self._values.values(), key=lambda each: -each.height):
            for operand in value.operands if value.position else ():
                operand.used_at(value.position or ())
        for value in sorted(self._values.values(), key=lambda each: each.height):
            if value.uses > 1 and value.height and value.position:
                value.var = tir.Var(f"cse_v{next(numbers)}", value.expr.dtype)
                self._waiting[value.position].append(value)
        self.result = self._rewritten(body, ())

    def _collect(self, body: tir.Stmt, above: Position) -> None:
        for index, stmt in enumerate(tir.statements(body)):
            position = (*above, index)
            for number, part in enumerate(() if isinstance(stmt, tir.Block) else children(stmt)):
                if isinstance(part, tir.Stmt):
                    self._collect(part, (*position, number))
                elif isinstance(part, tir.PrimExpr):
                    self._read(part, position)

    def _read(self, root: tir.PrimExpr, position: Position) -> None:
        def combine(expr: tir.PrimExpr, parts: list[_Value | None]) -> _Value | None:
            operands = [each for each in parts if each is not None]
            value = None
            if len(operands) == len(parts) and self._is_shareable(expr):
                height = 1 + max(each.height for each in operands) if operands else 0
                value = self._values.setdefault(
                    self._key(expr, operands), _Value(expr, operands, height)
                )
            for each in operands if value is None else ():
                each.used_at(position)
            self._of_node[expr] = value
            return value

        if value := fold_expression(root, combine, _operands):
            value.used_at(position)

    def _is_shareable(self, expr: tir.PrimExpr) -> bool:
        if expr.dtype in ("bool", "handle"):
            return False  # Later passes read a condition where it stands.
        if isinstance(expr, tir.Call):
            return expr.op in PURE_INTRINSICS and not str(expr.op).startswith("call_")
        if is_integer_division(expr):
            return isinstance(expr.b, tir.IntImm) and expr.b.value != 0
        is_scalar = not dtype_info(expr.dtype).is_vector
        return (
            is_scalar
            and expr not in self._local
            and not isinstance(expr, (tir.BufferLoad, tir.Let))
        )

    def _key(self, expr: tir.PrimExpr, operands: list[_Value]) -> Hashable:
        if not operands:
            return structural_key(expr)
        if self._normalises and isinstance(expr, tir.BinaryOp) and expr.dtype in ("int32", "int64"):
            terms, offset = Analyzer(wraps=True).linear_form(expr)
            if terms and (offset or len(terms) > 1):
                return expr.dtype, offset, frozenset((structural_key(t), c) for t, c in terms)
        call = (expr.op, structural_key(expr.attrs)) if isinstance(expr, tir.Call) else None
        return type(expr), expr.dtype, call, *operands

    def _rewritten(self, body: tir.Stmt, above: Position) -> tir.Stmt:
        parts: list[tir.Stmt] = []
        for index, stmt in enumerate(tir.statements(body)):
            position = (*above, index)
            for value in self._waiting.get(position, ()):
                assert value.var is not None
                parts.append(tir.Bind(value.var, map_children(value.expr, self._with_names)))
            if isinstance(stmt, tir.Block):
                parts.append(map_statements(stmt, self._in_own_scope))
                continue
            numbers = count()

            def changed(part: Any, at: Position = position, numbers: Any = numbers) -> Any:
                number = next(numbers)
                if isinstance(part, tir.Stmt):
                    return self._rewritten(part, (*at, number))
                return self._with_names(part) if isinstance(part, tir.PrimExpr) else part

            parts.append(map_children(stmt, changed))
        return body if same_items(parts, tir.statements(body)) else tir.seq(parts)

    def _in_own_scope(self, body: tir.Stmt) -> tir.Stmt:
        return _Scope(body, self._normalises, self._numbers).result

    def _with_names(self, expr: Any) -> Any:
        def named(node: Any) -> Any:
            value = self._of_node.get(node) if isinstance(node, tir.PrimExpr) else None
            return node if isinstance(node, tir.Buffer) else value and value.var

        return rewrite(expr, before=named)


def _operands(expr: tir.PrimExpr) -> list[tir.PrimExpr]:
    inner = () if isinstance(expr, tir.Var) else children(expr)
    return [each for each in inner if isinstance(each, tir.PrimExpr)]
