"""Prefix scans, and the compaction that is built on them.

A thread scans a chunk of neighbouring terms. The totals of the chunks are scanned in the same way,
level by level, and a last step combines each element with the totals before it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...builder import te
from ...builder.te.loops import Local, grid, store, when
from ...ir import dtype_info, tir
from ...ir.tir import PrimExpr, intrinsic
from ..rules import replaced
from ..search.sort_loops import bisect

_CHUNK = 32
_MAX_LEVELS = 5
"""The last level takes what remains in one chunk: a term for each 2**20 of the input."""

Values = Sequence[PrimExpr]
"""A term or a running result, which may have several parts."""
Combine = Callable[[Values, Values], Values]
Element = Callable[..., PrimExpr]


def running(
    combine: Callable[[Any, Any], PrimExpr],
    shape: Sequence[PrimExpr],
    axis: int,
    term: Element,
    name: str,
    restarts: Element | None = None,
) -> te.Tensor:
    """The inclusive scan of `term(*index)` along `axis`, by an associative `combine`.

    It starts afresh at each index where `restarts(*index)` holds, if that is given.
    """

    def scan(term: Callable[..., Values], combine: Combine, result: Element) -> te.Tensor:
        if (starts := restarts) is None:
            return _scan(shape, axis, term, combine, result, name)
        return _scan(
            shape,
            axis,
            lambda *i: (starts(*i), *term(*i)),
            _segmented(combine),
            lambda _, *values: result(*values),
            name,
        )

    is_float = dtype_info(_dtypes(shape, lambda *i: [term(*i)])[0]).is_float
    if combine is tir.multiply and is_float and not _is_one_chunk(shape[axis]):
        return _running_product(term, scan)
    return scan(lambda *i: [term(*i)], lambda a, b: [combine(a[0], b[0])], lambda value: value)


def positions_where(
    shape: Sequence[PrimExpr], holds: Element, count: PrimExpr, name: str
) -> te.Tensor:
    """The first `count` positions along the last axis where `holds(*index)`, and then -1."""
    *lines, length = shape
    seen = running(tir.add, shape, len(lines), lambda *i: holds(*i).astype("int64"), "seen")

    def find(result: tir.Buffer, *index: PrimExpr) -> list[Any]:
        *line, rank = index
        return bisect(
            length,
            lambda position: seen(*line, position) <= rank,
            lambda position: store(result, index, tir.select(position < length, position, -1)),
        )

    sizes = (*lines, count)
    return te.extern(
        sizes, [], lambda _, out: grid(sizes, lambda *i: find(out[0], *i)), name, "int64"
    )


def _dtypes(shape: Sequence[PrimExpr], term: Callable[..., Values]) -> list[str]:
    return [part.dtype for part in term(*[tir.Var("i", "int64") for _ in shape])]


def _is_one_chunk(count: PrimExpr) -> bool:
    return isinstance(count, tir.IntImm) and count.value <= _CHUNK


def _segmented(combine: Combine) -> Combine:
    """`combine` for values that begin with a flag, which says that a segment starts in them."""

    def segmented(a: Values, b: Values) -> Values:
        pairs = zip(b[1:], combine(a[1:], b[1:]), strict=True)
        return [tir.logical_or(a[0], b[0]), *[tir.select(b[0], own, both) for own, both in pairs]]

    return segmented


def _scan(
    shape: Sequence[PrimExpr],
    axis: int,
    term: Callable[..., Values],
    combine: Combine,
    result: Element,
    name: str,
) -> te.Tensor:
    """The tensor of `result(*values)` for the running values at each index."""
    dtypes = _dtypes(shape, term)
    levels = _levels(shape, axis, term, combine, _MAX_LEVELS)

    def finish(output: tir.Buffer, *index: PrimExpr) -> list[Any]:
        total = [Local("total", dtype) for dtype in dtypes]
        steps: list[Any] = [
            each.declare(part(*index)) for each, part in zip(total, levels[0], strict=True)
        ]
        position = index[axis]
        for level in levels[1:]:
            position = position // _CHUNK - 1
            before = [part(*replaced(index, axis, position)) for part in level]
            steps.append(when(position >= 0, _set(total, combine(before, _values(total)))))
        return [steps, store(output, index, result(*_values(total)))]

    dtype = result(*[tir.Var("part", each) for each in dtypes]).dtype
    return te.extern(
        tuple(shape), [], lambda _, out: grid(shape, lambda *i: finish(out[0], *i)), name, dtype
    )


def _levels(
    shape: Sequence[PrimExpr], axis: int, term: Callable[..., Values], combine: Combine, most: int
) -> list[list[te.Tensor]]:
    """The scans within the chunks of the terms, of the chunks' totals, and so on."""
    count, dtypes = shape[axis], _dtypes(shape, term)
    is_last = most == 1 or _is_one_chunk(count)

    def scan_chunk(outputs: list[tir.Buffer], *index: PrimExpr) -> list[Any]:
        first, total = index[axis] * _CHUNK, [Local("total", dtype) for dtype in dtypes]

        def step(k: PrimExpr) -> list[Any]:
            at = replaced(index, axis, k if is_last else first + k)
            new = [Local("term", dtype) for dtype in dtypes]
            return [
                [each.declare(part) for each, part in zip(new, term(*at), strict=True)],
                when(k > 0, _set(new, combine(_values(total), _values(new)))),
                _set(total, _values(new)),
                [store(to, at, each.value) for to, each in zip(outputs, total, strict=True)],
            ]

        length = count if is_last else tir.minimum(count - first, _CHUNK)
        return [[each.declare(0) for each in total], grid([length], step, "k")]

    def body(_: Any, outputs: list[tir.Buffer]) -> tir.Stmt:
        chunks = tir.minimum(count, 1) if is_last else tir.ceildiv(count, _CHUNK)
        return grid(replaced(shape, axis, chunks), lambda *i: scan_chunk(outputs, *i))

    made = te.extern([tuple(shape)] * len(dtypes), [], body, "chunk_scan", dtypes)
    level = made if isinstance(made, list) else [made]
    if is_last:
        return [level]

    def total_of_chunk(*i: PrimExpr) -> Values:
        return [part(*replaced(i, axis, i[axis] * _CHUNK + (_CHUNK - 1))) for part in level]

    # Nothing follows the last chunk, so its total is not needed.
    totals = replaced(shape, axis, tir.maximum(count - 1, 0) // _CHUNK)
    return [level, *_levels(totals, axis, total_of_chunk, combine, most - 1)]


def _values(variables: Sequence[Local]) -> Values:
    return [each.value for each in variables]


def _set(variables: Sequence[Local], values: Values) -> list[tir.Stmt]:
    """Assign to several variables at once: all the values are computed before any is stored."""
    names = [tir.Var("new", value.dtype) for value in values]
    return [*map(tir.Bind, names, values), *map(Local.set, variables, names)]


def _running_product(term: Element, scan: Callable[..., te.Tensor]) -> te.Tensor:
    """A product of floats that overflows and underflows where a sequential one does.

    The product of a later chunk alone may overflow although no running product does, so the first
    scan keeps the exponents apart. A sequential product that has reached zero or infinity never
    returns from there, which the second scan reproduces.
    """

    def times(a: Values, b: Values) -> Values:
        fraction, exponent = _split_exponent(a[0] * b[0])
        return fraction, a[1] + b[1] + exponent

    def joined(fraction: PrimExpr, exponent: PrimExpr) -> PrimExpr:
        return intrinsic("ldexp", fraction, exponent.astype(fraction.dtype))

    def with_sign(*i: PrimExpr) -> Values:
        x = term(*i)
        return exact(*i), tir.select(_is_ordinary(x), intrinsic("copysign", 1, x), x)

    def unless_stuck(a: Values, b: Values) -> Values:
        return tir.select(_is_ordinary(a[0]), b[0], a[0] * b[1]), a[1] * b[1]

    exact = scan(lambda *i: _split_exponent(term(*i)), times, joined)
    return scan(with_sign, unless_stuck, lambda product, _: product)


def _is_ordinary(x: PrimExpr) -> PrimExpr:
    """Whether `x` is neither zero, nor infinite, nor NaN."""
    return tir.logical_and(x != 0, x - x == 0)


def _split_exponent(x: PrimExpr) -> Values:
    """A number near one in size, and the power of two by which it must be scaled to give `x`."""
    size = intrinsic("log2", intrinsic("fabs", tir.select(_is_ordinary(x), x, 1)))
    exponent = intrinsic("floor", size)
    return intrinsic("ldexp", x, -exponent), exponent.astype("int64")
