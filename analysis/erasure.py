"""Weaken struct info so that it names only variables that are in scope."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import is_
from typing import Any

from ..ir import relax, substitute, tir
from ..ir.relax import (
    FuncStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from .arith import simplify, simplify_value
from .symbolic_vars import definable_tir_vars_in_struct_info, scalar_vars

Lookup = Callable[[Any], Any]
"""Returns the replacement for a symbolic size or shape variable outside its scope, or None."""


def erase_to_well_defined(
    sinfo: StructInfo,
    shape_var_map: Mapping[tir.Var, Any] | None = None,
    var_map: Mapping[relax.Var, relax.Expr] | None = None,
) -> StructInfo:
    """Replace the variables that the maps hold, and forget whatever depends on any other."""
    known: dict[Any, Any] = {**(shape_var_map or {}), **(var_map or {})}
    return erase_vars(sinfo, known.get)


def erase_vars(info: StructInfo, lookup: Lookup) -> StructInfo:
    """`info` with each variable replaced as `lookup` says; itself if nothing changes."""
    match info:
        case TensorStructInfo(shape=relax.Expr() as shape):
            erased = _erase_shape(shape, info.dims, lookup)
            return info if erased is shape else info.replace(shape=erased)
        case ShapeStructInfo(values=tuple() as values):
            sizes = _erase_values(values, lookup)
            return info if sizes is values else info.replace(values=sizes)
        case PrimStructInfo(value=tir.PrimExpr() as value):
            kept = _erase_value(value, lookup, simplify_value)
            return info if kept is value else info.replace(value=kept)
        case TupleStructInfo():
            fields = [erase_vars(field, lookup) for field in info.fields]
            return info if all(map(is_, fields, info.fields)) else info.replace(fields=fields)
        case FuncStructInfo():
            return _erase_function(info, lookup)
        case _:
            return info


def _erase_shape(
    shape: relax.Expr, dims: Sequence[tir.PrimExpr] | None, lookup: Lookup
) -> relax.Expr | None:
    if isinstance(shape, relax.Var) and (replacement := lookup(shape)) is not None:
        return replacement
    sizes = None if dims is None else _erase_values(dims, lookup)
    if sizes is None:
        return None
    return shape if sizes is dims and isinstance(shape, relax.ShapeExpr) else relax.ShapeExpr(sizes)


def _erase_values(values: Sequence[tir.PrimExpr], lookup: Lookup) -> Sequence[tir.PrimExpr] | None:
    kept = []
    for value in values:
        if (erased := _erase_value(value, lookup)) is None:
            return None
        kept.append(erased)
    return values if all(map(is_, kept, values)) else kept


def _erase_value(
    value: tir.PrimExpr, lookup: Lookup, tidy: Callable[[Any], Any] = simplify
) -> tir.PrimExpr | None:
    changes = {}
    for var in scalar_vars(value):
        if (replacement := lookup(var)) is None:
            return None
        if replacement is not var:
            changes[var] = replacement
    if not changes:
        return value
    replaced = substitute(value, changes)
    return replaced if isinstance(value, tir.Var) else tidy(replaced)


def _erase_function(info: FuncStructInfo, lookup: Lookup) -> FuncStructInfo:
    own = set(definable_tir_vars_in_struct_info(info.params or ()))

    def inside(var: Any) -> Any:
        outer = lookup(var)
        return var if outer is None and var in own else outer

    signature = TupleStructInfo((*(info.params or ()), info.ret))
    erased = erase_vars(signature, inside)
    if erased is signature or not isinstance(erased, TupleStructInfo):
        return info
    *params, result = erased.fields
    return info.replace(params=None if info.params is None else params, ret=result)
