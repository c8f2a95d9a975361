"""Static memory planning: place intermediate tensors in a few arenas, at precomputed offsets.

A size in bytes is a constant times a symbolic unit, such as `1536 * (batch * tokens)`.
Tensors of one unit share an arena. Their offsets are multiples of that unit too, so packing
them is a problem in plain integers, whose answer holds for all sizes.
"""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections.abc import Hashable
from typing import NamedTuple

from ...analysis.arith import linear_form
from ...ir import IRModule, dtype_info, relax, structural_equal, structural_key, tir
from ...ir.relax import Binding, Call, SeqExpr, Var
from ...runtime.tensors import ALIGNMENT
from ..hash_keys import info_key
from ..manager import Pass
from .effect_rewriter import EffectRewriter, lowering_pass
from .liveness import Lifetime, local_lifetimes

_ROUNDED_FROM = 16 * ALIGNMENT
"""From this size a constant factor is rounded up to the alignment. Below it, the unit is."""
_LARGEST_PLANNED = 1 << 48


def StaticPlanBlockMemory() -> Pass:
    """Place each `builtin.alloc_tensor` that does not escape its function in an arena.

    Tensors whose lifetimes do not overlap share memory. Results keep their own allocations, so that
    no later call can overwrite them.
    """
    return lowering_pass(_Plan, "StaticPlanBlockMemory")


class BestFitAllocator:
    """A best-fit allocator of intervals in an address range that grows as needed."""

    def __init__(self) -> None:
        self.length = 0
        self._by_size: list[tuple[int, int]] = []
        """The size and the start of each gap, in order."""
        self._stops: dict[int, int] = {}
        self._starts: dict[int, int] = {}
        """Each gap's other end, by its start and by its stop."""

    def take(self, size: int) -> int:
        index = bisect_left(self._by_size, (size, 0))
        if index < len(self._by_size):
            start = self._by_size[index][1]
            self.give_back(start + size, self._close(start) - start - size)
            return start
        start = self._starts.get(self.length, self.length)
        if start < self.length:
            self._close(start)
        self.length = start + size
        return start

    def give_back(self, start: int, size: int) -> None:
        if not size:
            return
        stop = self._close(start + size) if start + size in self._stops else start + size
        if start in self._starts:
            start = self._starts[start]
            self._close(start)
        self._stops[start], self._starts[stop] = stop, start
        insort(self._by_size, (stop - start, start))

    def _close(self, start: int) -> int:
        """Remove the gap at `start`, and return its end."""
        stop = self._stops.pop(start)
        del self._starts[stop], self._by_size[bisect_left(self._by_size, (stop - start, start))]
        return stop


class _Arena(BestFitAllocator):
    def __init__(self, unit: tir.PrimExpr) -> None:
        super().__init__()
        self.unit = unit
        self.storage: Var | None = None

    def bytes(self, count: int) -> tir.PrimExpr:
        return self.unit * tir.IntImm("int64", count) if count else tir.IntImm("int64", 0)


class _Place(NamedTuple):
    arena: _Arena
    start: int
    size: int


def _factored(dims: tuple[tir.PrimExpr, ...], dtype: str) -> tuple[int, tir.PrimExpr]:
    """Factor a tensor's size in bytes into a constant and a unit, whose product is aligned."""
    factor = dtype_info(dtype).itemsize
    factor *= math.prod(size.value for size in dims if isinstance(size, tir.IntImm))
    unit: tir.PrimExpr = tir.IntImm("int64", 1)
    if symbolic := [size for size in dims if not isinstance(size, tir.IntImm)]:
        unit = math.prod(symbolic[1:], start=symbolic[0])
        form = linear_form(unit)
        if len(form.terms) == 1 and form.offset == 0 and form.terms[0][1] > 0:
            unit, factor = form.terms[0][0], factor * form.terms[0][1]
        if factor % ALIGNMENT and factor < _ROUNDED_FROM:
            return factor, (unit + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT
    return -(-factor // ALIGNMENT) * ALIGNMENT, unit


class ArenaInterval(NamedTuple):
    """The bytes of an arena from `start * unit` up to `stop * unit`. `unit` is a structural key."""

    unit: Hashable
    start: int
    stop: int


def planned_interval(
    offset: tir.PrimExpr, dims: tuple[tir.PrimExpr, ...], dtype: str
) -> ArenaInterval | None:
    """Recover the arena interval of a tensor, if `offset` has the form that the plan produces."""
    count, unit = _factored(dims, dtype)
    factor = offset.b if isinstance(offset, tir.Mul) else offset
    start = factor.value if isinstance(factor, tir.IntImm) else 1
    is_planned = structural_equal(_Arena(unit).bytes(start), offset)
    return ArenaInterval(structural_key(unit), start, start + count) if is_planned else None


class _Plan(EffectRewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._places: dict[Var, _Place] = {}
        self._sizes: dict[Hashable, tuple[int, tir.PrimExpr, Hashable]] = {}

    def rewrite_sequence(self, seq: SeqExpr) -> SeqExpr:
        self._place(seq.bindings, local_lifetimes(seq, self.mod))
        return super().rewrite_sequence(seq)

    def _place(self, bindings: list[Binding], lifetimes: dict[Var, Lifetime]) -> None:
        arenas: dict[Hashable, _Arena] = {}
        ending: dict[int, list[_Place]] = {}
        for position, binding in enumerate(bindings):
            if binding.var in lifetimes and (size := self._size(binding)):
                count, unit, kind = size
                arena = arenas.get(kind) or arenas.setdefault(kind, _Arena(unit))
                place = self._places[binding.var] = _Place(arena, arena.take(count), count)
                ending.setdefault(lifetimes[binding.var].stop, []).append(place)
            for place in ending.pop(position, ()):
                place.arena.give_back(place.start, place.size)

    def _size(self, binding: Binding) -> tuple[int, tir.PrimExpr, Hashable] | None:
        """An allocation's constant, its unit, and the key of its arena; None to leave it alone."""
        info = binding.var.struct_info
        assert isinstance(binding.value, Call)
        if not isinstance(info, relax.TensorStructInfo) or info.dims is None or not info.dtype:
            return None
        key = info_key(info)
        if key not in self._sizes:
            count, unit = _factored(info.dims, info.dtype)
            self._sizes[key] = count, unit, structural_key((unit, info.vdevice))
        count, unit, kind = self._sizes[key]
        where = structural_key(binding.value.args[2:])
        return (count, unit, (kind, where)) if 0 <= count <= _LARGEST_PLANNED else None

    def rewrite_binding(self, binding: Binding) -> None:
        place = self._places.get(binding.var)
        if place is None or not isinstance(binding.value, Call):
            self.keep(binding)
            return
        shape, dtype, device, *scope = binding.value.args
        arena = place.arena
        if arena.storage is None:
            size = relax.ShapeExpr([arena.bytes(arena.length)])
            operands = size, device, *(scope or ["global"]), relax.DataTypeImm("uint8")
            made = self.system_call(
                "memory.alloc_storage", *operands, info=relax.ObjectStructInfo()
            )
            arena.storage = self.bind(made, "arena")
        operands = arena.storage, arena.bytes(place.start), shape, dtype
        info = binding.value.struct_info
        self.keep(
            binding.replace(value=self.system_call("memory.alloc_tensor", *operands, info=info))
        )
