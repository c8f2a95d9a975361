"""The state of a match: the expression that each pattern has matched so far."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

from ...analysis.struct_info import same_value
from ...ir import relax, structural_equal, substitute, tir
from ...ir.relax import Expr, Var

if TYPE_CHECKING:
    from .language import DFPattern


class Match(Mapping["DFPattern", Any]):
    """Maps patterns to expressions. It is immutable, so a search can backtrack to any match.

    A pattern that looks inside a value (a call, a tuple, a constant) maps to that value. One that
    does not, such as a wildcard, maps to the operand as it is written.
    """

    __slots__ = ("_found", "_operands", "bindings", "sizes")

    def __init__(self, bindings: Mapping[Var, Expr]) -> None:
        self.bindings = bindings
        """The bound value of each variable that the match may look through."""
        self.sizes: Mapping[tir.Var, tir.PrimExpr] = {}
        """The values that the patterns' own symbolic sizes have matched."""
        self._found: dict[DFPattern, Expr] = {}
        self._operands: dict[DFPattern, Expr] = {}

    def __getitem__(self, pattern: DFPattern) -> Any:
        return self._found[pattern]

    def __contains__(self, pattern: object) -> bool:
        return pattern in self._found

    def __iter__(self) -> Iterator[DFPattern]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    def operand(self, pattern: DFPattern) -> Expr:
        """Return the operand that `pattern` matched, as it is written in the program."""
        return self._operands[pattern]

    def aliases(self, expr: Expr) -> Iterator[Expr]:
        """`expr`, and then each value that it is bound to in turn."""
        yield expr
        while isinstance(expr, Var) and expr in self.bindings:
            expr = self.bindings[expr]
            yield expr

    def value_of(self, expr: Expr) -> Expr:
        while isinstance(expr, Var) and expr in self.bindings:
            expr = self.bindings[expr]
        return expr

    def same(self, first: Expr, second: Expr) -> bool:
        """Whether two operands are one value."""
        first, second = self.value_of(first), self.value_of(second)
        computed = isinstance(first, (relax.Call, relax.If, relax.Function, Var))
        return first is second or (not computed and structural_equal(first, second))

    def with_found(self, pattern: DFPattern, operand: Expr, found: Expr) -> Match:
        extended = self._copy()
        extended._found = {**self._found, pattern: found}
        extended._operands = {**self._operands, pattern: operand}
        return extended

    def with_size(self, size: tir.PrimExpr, actual: tir.PrimExpr) -> Match | None:
        """Unify `size` with `actual`, binding it if it is a new variable.

        Return None on a conflict.
        """
        if isinstance(size, tir.Var) and size not in self.sizes:
            extended = self._copy()
            extended.sizes = {**self.sizes, size: actual}
            return extended
        return self if same_value(substitute(size, self.sizes), actual) else None

    def with_bindings(self, more: Mapping[Var, Expr]) -> Match:
        extended = self._copy()
        extended.bindings = ChainMap(dict(more), cast(Any, self.bindings))
        return extended

    def _copy(self) -> Match:
        copy = Match(self.bindings)
        copy.sizes, copy._found, copy._operands = self.sizes, self._found, self._operands
        return copy
