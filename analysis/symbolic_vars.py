"""Where a graph defines and uses its symbolic sizes.

A size is defined by the first parameter or `match_cast` in which it is a whole axis,
or the whole value of a scalar.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ..ir import Node, find_all, relax, tir, walk
from ..ir.relax import (
    FuncStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)


def scalar_vars(value: tir.PrimExpr) -> Sequence[tir.Var]:
    """The free variables of a size or another scalar expression."""
    if isinstance(value, tir.IntImm):
        return ()
    if isinstance(value, tir.Var):
        return (value,)
    nodes = list(walk(value))
    bound = {each.var for each in nodes if isinstance(each, tir.Let)}
    return list({each: None for each in nodes if isinstance(each, tir.Var) and each not in bound})


def stated_values(info: StructInfo) -> Sequence[tir.PrimExpr]:
    """The sizes or the scalar value that `info` itself spells out."""
    match info:
        case TensorStructInfo(shape=relax.ShapeExpr(values=values)):
            return values
        case ShapeStructInfo(values=tuple() as values):
            return values
        case PrimStructInfo(value=tir.PrimExpr() as value):
            return (value,)
        case _:
            return ()


def leaf_infos(infos: StructInfo | Iterable[StructInfo]) -> Iterator[StructInfo]:
    """The struct infos that are not tuples, from left to right."""
    for info in (infos,) if isinstance(infos, StructInfo) else infos:
        if isinstance(info, TupleStructInfo):
            yield from leaf_infos(info.fields)
        else:
            yield info


def tir_vars_in_struct_info(sinfo: StructInfo | Sequence[StructInfo]) -> list[tir.Var]:
    """Every symbolic variable that `sinfo` mentions, in order of first appearance."""
    return find_all(sinfo, tir.Var)


def definable_tir_vars_in_struct_info(sinfo: StructInfo | Iterable[StructInfo]) -> list[tir.Var]:
    """The symbolic variables whose values can be read off a value that `sinfo` describes."""
    values = (value for info in leaf_infos(sinfo) for value in stated_values(info))
    return list({value: None for value in values if isinstance(value, tir.Var)})


def match_symbolic_vars(
    patterns: Iterable[StructInfo], actuals: Iterable[StructInfo]
) -> dict[tir.Var, tir.PrimExpr]:
    """What each variable that `patterns` define stands for, as far as `actuals` tell."""
    found: dict[tir.Var, tir.PrimExpr] = {}
    for pattern, actual in zip(patterns, actuals, strict=False):
        if isinstance(pattern, TupleStructInfo) and isinstance(actual, TupleStructInfo):
            found = match_symbolic_vars(pattern.fields, actual.fields) | found
        elif type(pattern) is type(actual):
            slots = stated_values(pattern)
            known = actual.dims if isinstance(actual, TensorStructInfo) else stated_values(actual)
            if known is not None and len(known) == len(slots):
                for slot, value in zip(slots, known, strict=True):
                    if isinstance(slot, tir.Var):
                        found.setdefault(slot, value)
    return found


def defined_symbolic_vars(func: relax.Expr) -> list[tir.Var]:
    """The symbolic variables that the parameters and casts inside `func` define."""
    patterns: list[StructInfo] = []
    for each in walk(func, lambda node: not isinstance(node, (StructInfo, relax.Var))):
        if isinstance(each, relax.Function):
            patterns += [param.struct_info for param in each.params]
        elif isinstance(each, relax.MatchCast):
            patterns.append(each.struct_info)
    return definable_tir_vars_in_struct_info(patterns)


def free_symbolic_vars(func: relax.Expr) -> list[tir.Var]:
    """The symbolic variables that `func` uses and does not define."""
    defined = set(defined_symbolic_vars(func))
    return [var for var in used_symbolic_vars(func) if var not in defined]


def used_symbolic_vars(root: Node | Sequence[Node]) -> list[tir.Var]:
    """The symbolic variables in `root`, except those bound by some function's signature."""
    closed = (relax.GlobalVar, FuncStructInfo, tir.PrimExpr, tir.IndexMap, tir.PrimFunc)
    found: dict[tir.Var, None] = {}
    for each in walk(root, lambda node: not isinstance(node, closed)):
        if isinstance(each, tir.PrimExpr):
            found.update(dict.fromkeys(scalar_vars(each)))
        elif isinstance(each, tir.IndexMap):
            own = set(each.initial_indices)
            found.update({v: None for v in used_symbolic_vars(each.final_indices) if v not in own})
        elif isinstance(each, FuncStructInfo):
            own = set(definable_tir_vars_in_struct_info(each.params or ()))
            mentioned = used_symbolic_vars((*(each.params or ()), each.ret))
            found.update({var: None for var in mentioned if var not in own})
    return list(found)
