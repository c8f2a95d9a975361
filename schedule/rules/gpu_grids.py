"""Build the loops that spread a nest over the blocks and threads of a GPU.

The caller has shown on the original loops that their iterations are independent. That is much
easier than showing it on the digits of one fused index, which `bind` would have to do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from ...analysis.arith import Analyzer
from ...ir import substitute, tir
from ...ir.attrs import INDEPENDENT
from ..nest_builders import predicated
from .stage import TYPICAL_SIZE


def typical_count(loop: tir.For) -> int:
    """How often `loop` runs, or a guess if that is not a constant."""
    if isinstance(loop.extent, tir.IntImm):
        return max(loop.extent.value, 0)
    return int(max(min(TYPICAL_SIZE, Analyzer().const_int_bound(loop.extent).max_value), 1))


def within(loops: Sequence[tir.For], body: tir.Stmt) -> tir.Stmt:
    """`body` inside `loops`, the first outermost, in the place of their own bodies."""
    for loop in reversed(loops):
        body = loop.replace(body=body)
    return body


class FusedLoops:
    """Rectangular loops, counted by one index in row-major order."""

    def __init__(self, loops: Sequence[tir.For], analyzer: Analyzer) -> None:
        self.loops = loops
        self.name = "_".join(loop.loop_var.name for loop in loops) or "u"
        self._analyzer = analyzer
        # Two negative extents must not make a positive product.
        self.extents = [
            analyzer.simplify(tir.maximum(tir.cast(loop.extent, "int64"), 0)) for loop in loops
        ]
        self.count = reduce(tir.multiply, self.extents, tir.const(1, "int64"))
        self.constant = self.count.value if isinstance(self.count, tir.IntImm) else None
        self.typical = math.prod(map(typical_count, loops))

    def at(self, index: tir.PrimExpr) -> dict[tir.Var, tir.PrimExpr]:
        """The value of each loop's variable in the iteration `index`."""
        values = {}
        for loop, extent in reversed(list(zip(self.loops, self.extents, strict=True))):
            # A divisor that is certainly positive needs no check, which a launch would wait for.
            is_safe = isinstance(extent, tir.Var) or self._analyzer.can_prove(extent > 0)
            base = extent if is_safe else tir.maximum(extent, 1)
            digit = index if loop is self.loops[0] else index % base
            values[loop.loop_var] = loop.min + tir.cast(digit, loop.loop_var.dtype)
            index = index // base
        return values

    def over_blocks(self, body: tir.Stmt, axis: str = "blockIdx.x") -> tir.Stmt:
        """Run `body` on one block for each iteration."""
        block = tir.Var(self.name, "int64")
        return self._bound(block, self.count, axis, substitute(body, self.at(block)))

    def over_grid(self, body: tir.Stmt, threads: int) -> tir.Stmt:
        """Run `body` on one thread for each iteration, in blocks of `threads`."""
        block, thread, blocks, body = self._split(body, threads)
        return self._bound(
            block, blocks, "blockIdx.x", self._bound(thread, threads, "threadIdx.x", body)
        )

    def over_threads(self, body: tir.Stmt, threads: int) -> tir.Stmt:
        """Share the iterations in one block. Neighbouring threads take neighbouring iterations."""
        turn, thread, turns, body = self._split(body, threads)
        serial = tir.For(turn, 0, turns, tir.ForKind.SERIAL, body, span=body.span)
        return self._bound(thread, threads, "threadIdx.x", serial)

    def _split(self, body: tir.Stmt, threads: int) -> tuple[tir.Var, tir.Var, Any, tir.Stmt]:
        outer, inner = (tir.Var(f"{self.name}_{number}", "int64") for number in (0, 1))
        index = outer * threads + inner
        body = substitute(body, self.at(index))
        if self.constant is None or self.constant % threads:
            body = predicated(body, index < self.count)
        return outer, inner, self._analyzer.simplify(tir.ceildiv(self.count, threads)), body

    def _bound(self, var: tir.Var, extent: Any, axis: str, body: tir.Stmt) -> tir.Stmt:
        """If this function is printed and compiled again, the annotation stands for the proof."""
        is_plain = all(isinstance(each, tir.IntImm) for each in self.extents[1:])
        return tir.For(
            var,
            0,
            tir.cast(extent, "int64"),
            tir.ForKind.THREAD_BINDING,
            body,
            thread_binding=axis,
            annotations={} if is_plain else {INDEPENDENT: True},
            span=self.loops[0].span if self.loops else body.span,
        )
