"""The loop passes whose results or options differ between TVM and Weft."""

from __future__ import annotations

from typing import Any

from .. import passes
from ..analysis.arith import analyzer_for, simplify_stmt
from ..analysis.arith.overflow import is_marked, mark_wrapping
from ..ir import IRModule, rewrite, structural_equal, tir
from ..passes import loop
from ..passes.loop.rewriting import body_pass
from .arith_comparisons import mirrored


def Simplify() -> passes.Pass:
    """Weft's `Simplify`, whose result is for people to read, and not for the later passes."""

    def simplified(func: tir.PrimFunc) -> tir.Stmt:
        body = simplify_stmt(mark_wrapping(func).body, analyzer_for(func))
        return rewrite(body, after=_readable)

    return body_pass("Simplify", simplified)


def _readable(node: Any) -> Any:
    """`node` without the marks on wrapping arithmetic, `>`, `>=`, or a store that does nothing."""
    match node:
        case tir.Cast(value=tir.Cast(value=value)) if is_marked(node):
            return value
        case tir.Comparison() if not tir.has_effects(node):
            return mirrored(node)
        case tir.BufferStore(value=tir.BufferLoad(predicate=None) as load):
            is_same = load.buffer is node.buffer and structural_equal(load.indices, node.indices)
            return tir.Evaluate(0) if is_same and not tir.has_effects(load) else node
        case tir.For(body=tir.Evaluate(value=tir.IntImm())):
            return node if tir.has_effects(node.min + node.extent) else node.body
    return node


def UnrollLoop() -> passes.Pass:
    """Weft's `UnrollLoop`, with the option "tir.UnrollLoop". By default it copies the bodies."""

    def unroll(mod: IRModule, context: passes.PassContext) -> IRModule:
        options = {"explicit_unroll": True, **context.config.get("tir.UnrollLoop", {})}
        return loop.UnrollLoop(**options).apply(mod, context)

    return passes.module_pass(unroll, 0, "tir.UnrollLoop")
