"""Fit products of narrow numbers to the target's dot-product instructions."""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any, NamedTuple

from ...analysis.dependence import as_reduction
from ...analysis.narrow_values import greatest_product, has_values_of, unwidened, value_range
from ...analysis.regions import with_inferred_regions
from ...ir import find_all, substitute, tir
from ...ir.dtype import integer_range
from ...runtime.cpu import CPU
from ..nest_builders import domain, nest, renamed
from .stage import stage_block, variables_of


class Dot(NamedTuple):
    """How the target multiplies two factors."""

    instruction: str
    depth: int
    """How many neighbouring steps of the sum it does at once."""
    second: str
    """The dtype in which it takes the second factor."""
    temporaries: int
    """The registers that it needs beside its operands."""


def dot_for(cpu: CPU, total: str, first: tir.PrimExpr, second: tir.PrimExpr) -> Dot | None:
    """The best instruction that adds exact products of these factors to a `total` of that dtype."""
    for unit in cpu.dot_products:
        for one, other in (unit.operands, unit.operands[::-1]):
            if not (has_values_of(first, one) and has_values_of(second, other)):
                continue
            if not unit.saturates and unit.total == total:
                return Dot(unit.name, unit.depth, other, not unit.accumulates)
            if (
                unit.saturates
                and total == "int32"
                and 2 * greatest_product(first, second) < 1 << 15
            ):
                return Dot(unit.name, 2 * unit.depth, other, 1)
    return None


class _Factor(NamedTuple):
    """`byte - zero`, where the zero point is an int32 that stays the same throughout a sum."""

    byte: tir.PrimExpr
    zero: tir.PrimExpr

    def flipped(self) -> _Factor:
        """The same value, from a byte of the other signedness."""
        dtype = "uint8" if self.byte.dtype == "int8" else "int8"
        shift = integer_range(dtype)[0] - integer_range(self.byte.dtype)[0]
        bits = tir.bitwise_xor(tir.cast(self.byte, "uint8"), tir.const(128, "uint8"))
        return _Factor(tir.cast(bits, dtype), self.zero + shift)


def with_plain_byte_products(
    func: tir.PrimFunc, cpu: CPU, constants: Collection[tir.Var]
) -> tir.PrimFunc:
    """The same kernel, whose products of bytes have no zero points and suit the target's signs.

    The sum of `(a - p) * (b - q)` is that of `a * b`, which starts from terms in the sums of `a`
    and of `b`. Those are new stages. A byte changes its signedness by taking a zero point of 128.
    """
    parts = tir.statements(func.body)
    changed = [new for stmt in parts for new in _expanded(stmt, cpu, constants)]
    if len(changed) == len(parts) and all(map(operator.is_, changed, parts)):
        return func
    return func.with_body(tir.seq(sorted(changed, key=lambda s: not _can_lead(s, parts))))


def _can_lead(stmt: tir.Stmt, originals: Collection[tir.Stmt]) -> bool:
    return isinstance(stmt, tir.AllocBuffer) and stmt not in originals


def _as_factor(value: tir.PrimExpr, steps: set[tir.Var]) -> _Factor | None:
    value, zero = unwidened(value), tir.const(0, "int32")
    if (
        isinstance(value, (tir.Sub, tir.Add))
        and variables_of(value.b).isdisjoint(steps)
        and (value.dtype == "int32" or value_range(value) != integer_range(value.dtype))
    ):
        shift = tir.cast(value.b, "int32")
        value, zero = unwidened(value.a), shift if isinstance(value, tir.Sub) else zero - shift
    is_byte = value.dtype in ("int8", "uint8") and len(find_all(value, tir.BufferLoad)) == 1
    return _Factor(value, zero) if is_byte else None


def _expanded(stmt: tir.Stmt, cpu: CPU, constants: Collection[tir.Var]) -> list[tir.Stmt]:
    block = stage_block(stmt, ("int32", "int64"))
    reduction = block and as_reduction(block.body)
    match block, reduction:
        case tir.Block(init=tir.BufferStore() as init) as block, (
            tir.BufferStore(buffer=tir.Buffer(dtype="int32")) as store,
            tir.Add,
            tir.Mul() as term,
            None,
        ):
            steps = [axis for axis in block.iter_vars if axis.kind is tir.IterKind.REDUCE]
        case _:
            return [stmt]
    a, b = (_as_factor(each, {axis.var for axis in steps}) for each in (term.a, term.b))
    if a is None or b is None or not variables_of(a.byte) ^ variables_of(b.byte):
        return [stmt]

    def is_loaded_as_vectors(factor: _Factor) -> tuple[bool, bool]:
        memory = variables_of(factor.byte)
        return not memory.isdisjoint(constants), variables_of(store.indices[-1:]) <= memory

    a, b = sorted((a, b), key=is_loaded_as_vectors)
    as_it_is, flipped = (dot_for(cpu, "int32", a.byte, x.byte) for x in (b, b.flipped()))
    flips = flipped is not None and flipped.depth > (as_it_is.depth if as_it_is else 1)
    b = b.flipped() if flips else b
    stages: list[tir.Stmt] = []
    start = init.value
    for factor, other, name in ((a, b, "rows"), (b, a, "columns")):
        if not tir.is_const(other.zero, 0):
            # The sum takes a constant in, and the other factor's zero point once.
            inside = other.zero if isinstance(other.zero, tir.IntImm) else tir.const(1, "int32")
            summed = tir.cast(factor.byte, "int32") * (0 - inside)
            total = _summed(block, summed, f"{block.name_hint}_{name}", stages)
            start += total if inside is other.zero else total * other.zero
    if not stages and not flips:
        return [stmt]
    both = a.zero * b.zero
    for axis in steps if len(stages) > 2 else ():
        both *= tir.cast(domain(axis).extent, "int32")
    start = start + both if len(stages) > 2 else start
    product = tir.cast(a.byte, "int32") * tir.cast(b.byte, "int32")
    plain = block.replace(
        init=init.replace(value=start),
        body=store.replace(value=store.buffer[store.indices] + product),
    )
    loops: Any = zip(
        block.iter_values, [domain(axis).extent for axis in block.iter_vars], strict=True
    )
    return [*stages, nest(loops, with_inferred_regions(plain))]


def _summed(
    block: tir.Block, term: tir.PrimExpr, name: str, stages: list[tir.Stmt]
) -> tir.BufferLoad:
    """Add a stage that sums `term` over the steps of `block`, and give its element in there."""
    used = variables_of(term)
    axes = [a for a in block.iter_vars if a.var in used or a.kind is tir.IterKind.REDUCE]
    places = [axis for axis in axes if axis.kind is tir.IterKind.SPATIAL]
    sums = tir.decl_buffer([domain(axis).extent for axis in places], "int32", name)
    element = sums[tuple(axis.var for axis in places)]
    loops = [tir.Var(axis.var.name.removeprefix("v_"), axis.var.dtype) for axis in axes]
    stage = block.replace(
        name_hint=name,
        iter_vars=axes,
        iter_values=loops,
        init=tir.BufferStore(sums, tir.const(0, "int32"), element.indices),
        body=tir.BufferStore(sums, element + term, element.indices, span=block.span),
    )
    stage = substitute(with_inferred_regions(stage), {axis.var: renamed(axis.var) for axis in axes})
    extents = [domain(axis).extent for axis in axes]
    stages += [tir.AllocBuffer(sums), nest(zip(loops, extents, strict=True), stage)]
    return element
