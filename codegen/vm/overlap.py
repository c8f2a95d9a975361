"""Emit the checks for overlap between a kernel's arguments, as `analysis/overlap.py` defines it.

Tensors that the function itself allocated are told apart at compile time, so a model tests nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from ...analysis.overlap import conflict_message
from ...passes.memory.plan import ArenaInterval
from ...runtime.vm import bytecode as bc
from .assembler import Assembler


class Region(NamedTuple):
    """The allocation that holds a tensor, and the part of it, if that is known."""

    root: bc.Value
    stretch: ArenaInterval | None = None


@contextmanager
def separated(
    asm: Assembler, kernel: str, tensors: Mapping[int, bc.Value]
) -> Iterator[tuple[bc.Value, ...]]:
    """Give the tensors for a call, with a copy in place of each input that overlaps an output.

    `tensors` are keyed by the positions of their parameters. The copies last for the block.
    """
    func = asm.tables.prim_funcs[kernel]
    rule, zero = asm.tables.uses.rule(func), asm.immediate(0)
    for first, second in rule.conflicts:
        is_apart = asm.compute("eq", _overlap(asm, tensors[first], tensors[second]), zero)
        asm.require(is_apart, conflict_message(kernel, func, (first, second)))
    copies: dict[int, bc.Value] = {}
    for position, outputs in rule.copies.items():
        overlaps = zero
        for output in outputs:
            overlaps = asm.compute(
                "add", overlaps, _overlap(asm, tensors[position], tensors[output])
            )
        if overlaps != zero:
            copies[position] = asm.make(bc.CopyIf, overlaps, tensors[position])
    yield tuple({**tensors, **copies}.values())
    for copy in copies.values():
        asm.emit(bc.Kill(copy))


def _overlap(asm: Assembler, first: bc.Value, second: bc.Value) -> bc.Scalar:
    if _are_apart(asm, first, second) or _are_apart(asm, second, first):
        return asm.immediate(0)
    return asm.load(bc.Overlap, first, second)


def _are_apart(asm: Assembler, tensor: bc.Value, other: bc.Value) -> bool:
    if tensor < 0:
        return True  # A constant is never written.
    region, others = asm.known.get((Region, tensor)), asm.known.get((Region, other))
    if region is None:
        return False
    if others is None:
        # Registers are numbered in order, and a value older than an allocation cannot point into
        # it.
        return other < region.root
    if region.root != others.root:
        return True
    mine, theirs = region.stretch, others.stretch
    return bool(mine and theirs and mine.unit == theirs.unit and mine.stop <= theirs.start)
