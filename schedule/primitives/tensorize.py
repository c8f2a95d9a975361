"""Replace a tile's loops with a user's intrinsic that computes the same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...analysis.arith import Analyzer, simplify_stmt
from ...analysis.kernel_structure import renew_defs
from ...ir import find_all, rewrite, structural_equal, substitute, tir, walk
from ..errors import refusal
from ..intrinsics import TensorIntrin
from ..loop_tree import Outline, Site, with_distinct_block_names
from ..nest_builders import mentions


def tensorize(site: Site[tir.Block], intrinsic: TensorIntrin) -> Outline:
    block = site.stmt
    description = _lowered(intrinsic.desc.body)
    actual = _lowered(block.body)
    regions = _match(block, actual, description, intrinsic.desc.buffers)
    implementation = renew_defs(intrinsic.impl)
    matches = [
        tir.MatchBufferRegion(buffer, regions[described])
        for described, buffer in zip(intrinsic.desc.buffers, implementation.buffers, strict=True)
    ]
    replaced = block.replace(
        body=implementation.body, match_buffers=[*block.match_buffers, *matches]
    )
    return Outline(with_distinct_block_names(site.replaced(replaced).func)[0])


def _lowered(stmt: tir.Stmt) -> tir.Stmt:
    """`stmt` as plain loops and stores, so that only what it computes is compared."""

    def visit(node: Any) -> Any:
        if isinstance(node, tir.Block) and node.init is None and not node.match_buffers:
            body = substitute(node.body, node.bindings)
            return body if node.predicate is None else tir.IfThenElse(node.predicate, body)
        if isinstance(node, tir.For) and tir.is_const(node.extent, 1):
            return substitute(node.body, {node.loop_var: node.min})
        if isinstance(node, tir.For):
            return node.replace(kind=tir.ForKind.SERIAL, thread_binding=None, annotations=None)
        return node

    return simplify_stmt(rewrite(stmt, after=visit))


def _match(
    block: tir.Block, actual: tir.Stmt, description: tir.Stmt, operands: Sequence[tir.Buffer]
) -> dict[tir.Buffer, tir.BufferRegion]:
    """Map each operand of the description to the corresponding region in the block."""
    loops = [find_all(stmt, tir.For) for stmt in (actual, description)]
    uses = [_uses(stmt) for stmt in (actual, description)]
    mismatch = refusal(
        f"the block does not compute what the intrinsic describes:\n{description!r}", block
    )
    if len(loops[0]) != len(loops[1]) or len(uses[0]) != len(uses[1]):
        raise mismatch
    analyzer = Analyzer()
    for loop in loops[0]:
        # With its range known, a loop's variable equals its cast to the description's dtype.
        analyzer.enter_loop(loop.loop_var, loop.hull)
    same_loops = {theirs.loop_var: ours.loop_var for ours, theirs in zip(*loops, strict=True)}
    regions: dict[tir.Buffer, tir.BufferRegion] = {}
    for ours, theirs in zip(*uses, strict=True):
        dropped = len(ours.indices) - len(theirs.indices)
        if dropped < 0 or (ours.buffer.dtype, ours.buffer.scope()) != (
            theirs.buffer.dtype,
            theirs.buffer.scope(),
        ):
            raise mismatch
        offsets = [0] * dropped + list(substitute(theirs.indices, same_loops))
        starts = [analyzer.simplify(a - b) for a, b in zip(ours.indices, offsets, strict=True)]
        sizes = [1] * dropped + list(theirs.buffer.shape)
        region = tir.BufferRegion(ours.buffer, map(tir.Range, starts, sizes))
        if mentions(starts, set(same_loops.values())) or not structural_equal(
            regions.setdefault(theirs.buffer, region), region
        ):
            raise mismatch
    distinct = len({region.buffer.data for region in regions.values()}) == len(regions)
    if not distinct or regions.keys() != set(operands):
        raise mismatch
    if not structural_equal(_skeleton(actual), _skeleton(description)):
        raise mismatch
    return regions


def _uses(stmt: tir.Stmt) -> list[tir.BufferLoad | tir.BufferStore]:
    return [each for each in walk(stmt) if isinstance(each, (tir.BufferLoad, tir.BufferStore))]


def _skeleton(stmt: tir.Stmt) -> tir.Stmt:
    """`stmt` without what `_match` has compared: its buffers, indices, and loop dtypes."""

    def visit(node: Any) -> Any:
        match node:
            case tir.BufferLoad():
                return tir.Call(node.dtype, "load", ())
            case tir.BufferStore():
                return tir.Evaluate(tir.Call("void", "store", (node.value,)))
            case tir.For():
                wide = tir.Var(node.loop_var.name, "int64")
                return node.replace(
                    loop_var=wide, body=substitute(node.body, {node.loop_var: wide})
                )
        return node

    return rewrite(stmt, after=visit)
