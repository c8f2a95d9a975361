"""The steps of `LowerOpaqueBlock` as separate passes, for pipelines written for TVM."""

from __future__ import annotations

from ....analysis.arith import Analyzer, analyzer_for
from ....ir import children, find_all, substitute, tir
from ...manager import Pass
from ..hoist_init import at_start
from ..lower_blocks import without_matches, without_step
from ..rewriting import body_pass, guarded, is_stable, map_statements, rewrite_statements


def LowerInitBlock() -> Pass:
    """Turn each block's `T.init()` into a branch at the start of its body.

    A reduction whose loops may be empty keeps its `T.init()`, which must run even then.
    """
    return body_pass("LowerInitBlock", lambda func: _without_inits(func.body, analyzer_for(func)))


def _without_inits(stmt: tir.Stmt, analyzer: Analyzer) -> tir.Stmt:
    stmt = map_statements(stmt, lambda inner: _without_inits(inner, analyzer))
    if not isinstance(stmt, tir.Block) or stmt.init is None:
        return stmt
    reduced = [axis for axis in stmt.iter_vars if axis.kind is tir.IterKind.REDUCE]
    if not all(
        axis.dom is not None and analyzer.can_prove(axis.dom.extent > 0) for axis in reduced
    ):
        return stmt
    return stmt.replace(init=None, body=tir.seq([guarded(at_start(stmt), stmt.init), stmt.body]))


def ConvertBlocksToOpaque() -> Pass:
    """Replace the axes of each block with their values.

    A block keeps its axes if it, or one inside it, still has a `T.init()`, or if a value is read
    from memory.
    """

    def opaque(stmt: tir.Stmt) -> tir.Stmt:
        if not isinstance(stmt, tir.Block) or not stmt.iter_vars or not is_stable(stmt.iter_values):
            return stmt
        if stmt.init is not None or any(b.iter_vars for b in find_all(stmt.body, tir.Block)):
            return stmt
        return substitute(stmt.replace(iter_vars=(), iter_values=()), stmt.bindings)

    return body_pass("ConvertBlocksToOpaque", lambda func: rewrite_statements(func.body, opaque))


def LowerMatchBuffer() -> Pass:
    """Let each block access the sources of its `T.match_buffer`s directly."""

    def direct(stmt: tir.Stmt) -> tir.Stmt:
        if not isinstance(stmt, tir.Block) or not stmt.match_buffers:
            return stmt
        return without_matches(stmt).replace(reads=stmt.reads, writes=stmt.writes)

    return body_pass("LowerMatchBuffer", lambda func: rewrite_statements(func.body, direct))


def CanonicalizeLoop() -> Pass:
    """Make every loop count from zero in steps of one."""

    def canonical(loop: tir.Stmt) -> tir.Stmt:
        if not isinstance(loop, tir.For) or (tir.is_const(loop.min, 0) and loop.step is None):
            return loop
        if isinstance(loop.step, tir.IntImm) and isinstance(loop.extent, tir.IntImm):
            count, step = max(-(-loop.extent.value // loop.step.value), 0), loop.step
        elif loop.step is None:
            count, step = loop.extent, 1
        else:
            return without_step(loop)
        start = loop.min if is_stable(loop.min) else tir.Var("start", loop.min.dtype)
        body = substitute(loop.body, {loop.loop_var: loop.loop_var * step + start})
        counted = loop.replace(min=0, extent=count, step=None, body=body)
        return counted if start is loop.min else tir.seq([tir.Bind(start, loop.min), counted])  # pyright: ignore[reportArgumentType]

    return body_pass("CanonicalizeLoop", lambda func: rewrite_statements(func.body, canonical))


def ConvertForLoopsToSerial() -> Pass:
    """Run each parallel loop on one thread."""

    def serial(stmt: tir.Stmt) -> tir.Stmt:
        is_parallel = isinstance(stmt, tir.For) and stmt.kind is tir.ForKind.PARALLEL
        return stmt.replace(kind=tir.ForKind.SERIAL) if is_parallel else stmt

    return body_pass("ConvertForLoopsToSerial", lambda func: rewrite_statements(func.body, serial))


def AnnotateIrregularLoop() -> Pass:
    """Give "irregular_loop_mark" to each `for` that has a `break` or a `continue` of its own."""

    def leaves(stmt: tir.Stmt) -> bool:
        inside = () if isinstance(stmt, (tir.For, tir.While)) else children(stmt)
        is_jump = isinstance(stmt, (tir.Break, tir.Continue))
        return is_jump or any(leaves(each) for each in inside if isinstance(each, tir.Stmt))

    def mark(stmt: tir.Stmt) -> tir.Stmt:
        if isinstance(stmt, tir.For) and leaves(stmt.body):
            return stmt.replace(annotations=stmt.annotations | {"irregular_loop_mark": 1})
        return stmt

    return body_pass("AnnotateIrregularLoop", lambda func: rewrite_statements(func.body, mark))
