"""The loop passes whose results or options differ between TVM and Weft."""

from __future__ import annotations

import math
from typing import Any

from .. import passes
from ..ir import IRModule, find_all, tir
from ..passes import loop
from ..passes.loop.optional.narrow_indices import ForceNarrowIndexToInt32
from ..passes.loop.rewriting import body_pass, rewrite_statements
from .pass_steps import followed_by
from .simplify import Simplify


def HoistIfThenElse(*arguments: Any, **options: Any) -> passes.Pass:
    """Weft's `HoistIfThenElse`, and then `Simplify`."""
    return followed_by(loop.HoistIfThenElse(*arguments, **options), Simplify())


def HoistExpression(*arguments: Any, **options: Any) -> passes.Pass:
    """Weft's `HoistExpression`, and then `Simplify`."""
    return followed_by(loop.HoistExpression(*arguments, **options), Simplify())


def _with_one_extent(stmt: tir.Stmt) -> tir.Stmt:
    if not isinstance(stmt, tir.Allocate) or len(stmt.extents) < 2:
        return stmt
    count = math.prod(getattr(size, "value", math.inf) for size in stmt.extents)
    return stmt.replace(extents=[count]) if count < 2**31 else stmt


def FlattenBuffer() -> passes.Pass:
    """Weft's `FlattenBuffer`. A kernel whose integers were all narrow keeps int32 indices."""

    def flatten(func: tir.PrimFunc, _: IRModule, context: passes.PassContext) -> tir.PrimFunc:
        mod = loop.FlattenBuffer().apply(IRModule({"main": func}), context)
        if all(each.dtype != "int64" for each in find_all(func, tir.PrimExpr)):
            mod = ForceNarrowIndexToInt32().apply(mod, context)
        return mod["main"].with_body(rewrite_statements(mod["main"].body, _with_one_extent))

    return passes.prim_func_pass(flatten, name="tir.FlattenBuffer")


def _launched(stmt: tir.Stmt) -> tir.Stmt:
    match stmt:
        case tir.For(thread_binding=str(thread), min=tir.IntImm(value=0), step=None):
            return tir.LaunchThread(stmt.loop_var, thread, stmt.extent, stmt.body, span=stmt.span)
    return stmt


def LowerOpaqueBlock() -> passes.Pass:
    """Weft's `LowerOpaqueBlock`, after which each loop that is bound to threads launches them."""
    launch = body_pass("LaunchThreads", lambda func: rewrite_statements(func.body, _launched))
    return followed_by(loop.LowerOpaqueBlock(), launch)


def UnrollLoop() -> passes.Pass:
    """Weft's `UnrollLoop`, with the option "tir.UnrollLoop". By default it copies the bodies."""

    def unroll(mod: IRModule, context: passes.PassContext) -> IRModule:
        options = {"explicit_unroll": True, **context.config.get("tir.UnrollLoop", {})}
        return loop.UnrollLoop(**options).apply(mod, context)

    return passes.module_pass(unroll, 0, "tir.UnrollLoop")
