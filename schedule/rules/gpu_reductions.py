"""Choose how many threads of a GPU work on each result of a reduction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...analysis.arith import Analyzer
from ...analysis.dependence import Reduction, as_reduction
from ...analysis.regions import with_inferred_regions
from ...ir import substitute, tir
from ..nest_builders import buffer_like, domain, mentions, nest
from .gpu_grids import FusedLoops, within
from .stage import variables_of

_TERMS_PER_THREAD = 32
"""A shorter reduction is left to one thread, and a longer one gives a thread at least so many."""
_FULL_GRID = 1 << 16
"""About as many threads as a large GPU keeps busy."""
_FEW_ROWS, _LONG_ROW = 32, 1 << 16
"""With a block for each of so few rows, most of the device would wait for rows this long."""
_SHORT_COLUMN = 256
"""Up to this length, a second launch costs more than it saves."""
_MAX_PARTS = 1024
"""One thread combines no more parts than this, and more results than this need no more."""


class ReductionNest(NamedTuple):
    """A block that folds terms into each result, with a loop for each of its axes."""

    block: tir.Block
    fold: Reduction
    results: FusedLoops
    terms: FusedLoops

    @property
    def is_contiguous(self) -> bool:
        """Whether the terms of one result are neighbours in all the memory that is read."""
        reduced = {a.var for a in self.block.iter_vars if a.kind is tir.IterKind.REDUCE}
        return all(
            variables_of(read.region[-1]) & reduced
            for read in self.block.reads
            if variables_of(read.region) & reduced
        )

    @property
    def needs_two_steps(self) -> bool:
        """Whether neither a block nor a thread for each result is sure to fill the device."""
        results, terms = self.results.constant, self.terms.constant
        if self.terms.typical < _TERMS_PER_THREAD or results == 0:
            return False
        if not self.is_contiguous:
            is_long = terms is None or terms > _SHORT_COLUMN
            return is_long and (results is None or results * 4 <= _FULL_GRID)
        if terms is None:
            return results == 1
        return results is not None and results < _FEW_ROWS and terms >= _LONG_ROW

    @property
    def suits_a_block(self) -> bool:
        """Whether the threads of one block should share the terms of each result."""
        is_long = self.terms.typical >= _TERMS_PER_THREAD
        return is_long and (self.is_contiguous or self.results.constant == 1)

    def on_blocks(self, threads: int) -> tir.Stmt:
        """One block for each result."""
        return self.results.over_blocks(self.terms.over_threads(self.block, threads))

    def in_two_steps(self, threads: int, analyzer: Analyzer) -> tir.Stmt:
        """One thread for each part of each result, and a second launch that combines the parts.

        Of `count` parts, part `p` takes the terms `p`, `p + count` and so on.
        """
        results, target = self.results, self.fold.store.buffer
        combines_in_blocks = results.constant is not None and results.constant <= _MAX_PARTS
        count = tir.minimum(
            tir.ceildiv(self.terms.count, _TERMS_PER_THREAD),
            _FULL_GRID // tir.maximum(results.count, 1),
        )
        count = tir.maximum(count if combines_in_blocks else tir.minimum(count, _MAX_PARTS), 1)
        part = tir.For(tir.Var("part", "int64"), 0, count, tir.ForKind.SERIAL, tir.Evaluate(0))
        # Neighbouring threads take neighbouring parts or results, whichever is contiguous.
        loops = [*results.loops, part] if self.is_contiguous else [part, *results.loops]
        spread = FusedLoops(loops, analyzer)
        parts = buffer_like(target, f"{target.name}_parts", "global", spread.extents)
        element = parts[[loop.loop_var for loop in loops]]
        first, second = self._one_part(part, element), self._combining(part, element)
        if combines_in_blocks:
            second = results.over_blocks(FusedLoops([part], analyzer).over_threads(second, threads))
        else:
            second = results.over_grid(within([part], second), threads)
        return tir.seq([tir.AllocBuffer(parts), spread.over_grid(first, threads), second])

    def _one_part(self, part: tir.For, element: tir.BufferLoad) -> tir.Stmt:
        fold, span = self.fold, self.fold.store.span
        total = tir.decl_buffer([1], element.dtype, "partial", scope="local")
        turn = tir.Var("turn", "int64")
        index = turn * part.extent + part.loop_var
        step = tir.BufferStore(total, fold.combiner(total[0], fold.operand), [0], span=span)
        step = step if fold.condition is None else tir.IfThenElse(fold.condition, step)
        step = substitute(substitute(step, self.block.bindings), self.terms.at(index))
        turns = tir.ceildiv(self.terms.count, part.extent)
        return tir.seq(
            [
                tir.AllocBuffer(total),
                tir.BufferStore(total, fold.identity, [0]),
                nest([(turn, turns)], tir.IfThenElse(index < self.terms.count, step)),
                tir.BufferStore(element.buffer, total[0], element.indices, span=span),
            ]
        )

    def _combining(self, part: tir.For, element: tir.BufferLoad) -> tir.Stmt:
        """The block, with the parts in the place of its terms."""
        block, store = self.block, self.fold.store
        over_parts = tir.IterVar(
            tir.Range(0, part.extent), tir.Var("v_part", "int64"), tir.IterKind.REDUCE
        )
        pairs = zip(block.iter_vars, block.iter_values, strict=True)
        axes = [(axis, value) for axis, value in pairs if axis.kind is tir.IterKind.SPATIAL]
        axes.append((over_parts, part.loop_var))
        term = substitute(element, {v: axis.var for axis, v in axes if isinstance(v, tir.Var)})
        body = store.replace(value=self.fold.combiner(store.buffer[store.indices], term))
        iter_vars, values = zip(*axes, strict=True)
        return with_inferred_regions(
            block.replace(iter_vars=iter_vars, iter_values=values, body=body)
        )


def as_reduction_nest(
    results: Sequence[tir.For], terms: Sequence[tir.For], body: tir.Stmt, analyzer: Analyzer
) -> ReductionNest | None:
    """The reduction that `body` is, if each loop runs over one of its axes from zero.

    The iterations of `results` must be independent, and `terms` are the other loops of the nest.
    """
    if not terms or not isinstance(body, tir.Block) or body.init is None:
        return None
    fold = as_reduction(body.body)
    if fold is None or body.predicate is not None or body.match_buffers:
        return None
    pairs = list(zip(body.iter_vars, body.iter_values, strict=True))
    axes = {value: axis for axis, value in pairs if not isinstance(value, tir.IntImm)}
    reduced = [axis for axis in body.iter_vars if axis.kind is not tir.IterKind.SPATIAL]
    is_plain = (
        axes.keys() == {loop.loop_var for loop in (*results, *terms)}
        and {axes[loop.loop_var] for loop in terms} == set(axes.values()) & set(reduced)
        and all(tir.is_const(loop.min, 0) for loop in (*results, *terms))
        and all(a.kind is tir.IterKind.REDUCE and tir.is_const(domain(a).min, 0) for a in reduced)
        and all(axes.get(v) is a or tir.is_const(v, 0) for a, v in pairs)
        and not mentions((body.init, body.body), axes)
        and not mentions((body.init, fold.store.indices), {axis.var for axis in reduced})
        and fold.store.value.dtype == fold.store.buffer.dtype
    )
    if not is_plain:
        return None
    return ReductionNest(body, fold, FusedLoops(results, analyzer), FusedLoops(terms, analyzer))
