"""Split boolean conditions into their terms."""

from __future__ import annotations

from ...ir import tir


def conjuncts(condition: tir.PrimExpr | None) -> list[tir.PrimExpr]:
    """The conditions that `condition` joins with `and`, without `likely`; none for None."""
    found, pending = [], [] if condition is None else [condition]
    while pending:
        match current := pending.pop():
            case tir.And():
                pending += [current.b, current.a]
            case tir.Call(op="likely"):
                pending.append(current.args[0])
            case _:
                found.append(current)
    return found
