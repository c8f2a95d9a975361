"""Recognise kernels that only reshape their input."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from ..ir import substitute, tir
from ..ir.tir import PrimExpr
from .arith import Analyzer


def has_reshape_pattern(func: tir.PrimFunc) -> bool:
    """Whether a kernel copies all of its first buffer to all of its second, in row-major order."""
    if len(func.buffers) != 2 or any(buffer.strides for buffer in func.buffers):
        return False
    source, target = func.buffers
    extents: dict[tir.Var, PrimExpr] = {}
    values: dict[tir.Var, PrimExpr] = {}
    body = func.body
    while True:
        match body:
            case tir.For(min=tir.IntImm(value=0), step=None):
                extents[body.loop_var] = body.extent
            case tir.Block(init=None, predicate=None):
                values.update({v: substitute(value, values) for v, value in body.bindings.items()})
            case _:
                break
        body = body.body
    match body:
        case tir.BufferStore(predicate=None, value=tir.BufferLoad(predicate=None) as load):
            if body.buffer is not target or load.buffer is not source or load.dtype != source.dtype:
                return False
            read, written = substitute((load.indices, body.indices), values)
        case _:
            return False
    analyzer = Analyzer()
    analyzer.assume_sizes((*source.shape, *target.shape))
    for var, extent in extents.items():
        analyzer.bind(var, tir.Range(0, extent))
    count = _product(target.shape)
    position = _flat_index(written, target.shape)
    covers_all = (
        _spans(written, target.shape, extents, analyzer)
        or _spans(read, source.shape, extents, analyzer)
        or analyzer.can_prove_equal(position, _flat_index([*extents], [*extents.values()]))
    )
    return (
        covers_all
        and analyzer.can_prove_equal(count, _product(source.shape))
        and analyzer.can_prove_equal(count, _product([*extents.values()]))
        and _is_at(position, read, source.shape, analyzer)
    )


def _is_at(
    position: PrimExpr, indices: Sequence[PrimExpr], shape: Sequence[PrimExpr], analyzer: Analyzer
) -> bool:
    """Whether `indices` reach the element at the flat `position`, which is in bounds."""

    def is_digit(axis: int) -> bool:
        step, span = _product(shape[axis + 1 :]), _product(shape[axis:])
        forms = position // step % shape[axis], position % span // step
        return any(analyzer.can_prove_equal(indices[axis], form) for form in forms) or (
            isinstance(index := indices[axis], tir.FloorMod)
            and analyzer.can_prove_equal(index.b, shape[axis])
            and analyzer.can_prove_equal((index.a - position // step) % shape[axis], 0)
        )

    is_flat = analyzer.can_prove_equal(position, _flat_index(indices, shape))
    return is_flat or all(map(is_digit, range(len(shape))))


def _product(sizes: Sequence[PrimExpr]) -> PrimExpr:
    return reduce(tir.multiply, sizes, tir.const(1, "int64"))


def _flat_index(indices: Sequence[PrimExpr], shape: Sequence[PrimExpr]) -> PrimExpr:
    flat = tir.const(0, "int64")
    for index, size in zip(indices, shape, strict=True):
        flat = flat * size + index
    return flat


def _spans(
    indices: Sequence[PrimExpr],
    shape: Sequence[PrimExpr],
    extents: dict[tir.Var, PrimExpr],
    analyzer: Analyzer,
) -> bool:
    """Whether each axis is indexed by a loop of its own that runs over all of it."""
    unused = dict(extents)
    for index, size in zip(indices, shape, strict=True):
        extent = unused.pop(index, None) if isinstance(index, tir.Var) else None
        if tir.is_const(index, 0):
            extent = tir.const(1)
        if extent is None or not analyzer.can_prove_equal(extent, size):
            return False
    return True
