"""Find the symbolic sizes that variables define, and substitute values for them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from ...analysis.arith import simplify, simplify_value
from ...analysis.symbolic_vars import definable_tir_vars_in_struct_info
from ...ir import Node, relax, rewrite, substitute, tir

_V = TypeVar("_V")


def substitute_sizes(root: _V, values: Mapping[tir.Var, Any]) -> _V:
    """Substitute `values` in `root`, and simplify each scalar expression that changes."""

    def replaced(old: Node) -> Node | None:
        if isinstance(old, (relax.GlobalVar, tir.IntImm)):
            return old
        if isinstance(old, tir.Var):
            return old.conform(values[old]) if old in values else old
        if isinstance(old, (relax.PrimValue, relax.PrimStructInfo)) and old.value is not None:
            new = substitute(old.value, values)
            return old if new is old.value else old.replace(value=simplify_value(new))
        if isinstance(old, tir.PrimExpr):
            new = substitute(old, values)
            return old if new is old else simplify(new)
        return None

    return rewrite(root, before=replaced) if values else root


def sizes_defined_by(variables: Iterable[relax.Var]) -> list[tir.Var]:
    """The symbolic sizes that `variables` would define as a function's parameters."""
    return definable_tir_vars_in_struct_info([var.struct_info for var in variables])
