"""Random kernels that write every element of their output, and stay inside their buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from random import Random
from typing import TypeVar

from ...analysis import with_inferred_regions
from ...ir import find_all, substitute, tir
from ...ir.tir import ForKind, IterKind
from .data import FLOATS, any_dtype
from .pool import greatest
from .scalars import COMPARISONS, Recursion, ScalarMaker

_V = TypeVar("_V")
_DEPTH = 3
_LONGEST_REDUCTION = 64
"""The interpreter takes one step for each term."""


def with_own_sizes(value: _V, shape: Sequence[tir.PrimExpr]) -> _V:
    """`value` with new variables for those of `shape`, as another function needs."""
    return substitute(value, {var: var.replace() for var in find_all([*shape], tir.Var)})


def random_kernel(
    random: Random,
    shape: Sequence[tir.PrimExpr],
    input_dtypes: Sequence[str],
    output_dtype: str,
    *,
    scalar_dtypes: Sequence[str],
    trailing_sizes: int,
    callees: Sequence[Recursion],
) -> tir.PrimFunc:
    """A kernel whose inputs and whose one output all have `shape`.

    Every symbolic size in it must be a whole axis, so that the buffers define it.
    Its scalar parameters come before the output, and the trailing sizes after it.
    """
    dtype = random.choice(("int64", "int64", "int32"))
    own = {var: tir.Var(var.name, dtype) for var in find_all([*shape], tir.Var)}
    sizes = tuple(
        own[size] if isinstance(size, tir.Var) else tir.cast(size, dtype) for size in shape
    )
    inputs = [
        tir.decl_buffer(sizes, each, name) for each, name in zip(input_dtypes, "ABCD", strict=False)
    ]
    output = tir.decl_buffer(sizes, output_dtype, "Out")
    maker = _KernelMaker(random, sizes, with_blocks=random.random() < 0.6)
    scalars = [tir.Var("scalar", each) for each in scalar_dtypes]
    trailing = [tir.Var("count", "int64") for _ in range(trailing_sizes)]
    variables = [*find_all(sizes, tir.Var), *scalars * 2, *trailing * 2]
    body = maker.stages(ScalarMaker(random, inputs, variables, callees), output)
    return tir.PrimFunc([*inputs, *scalars, output, *trailing], body)


def random_recursion(random: Random, itself: Recursion) -> tir.PrimFunc:
    """Build the recursive prim_func `itself`, which changes its value before and after its call."""
    dtype = itself.dtype
    depth, value, inner = (
        tir.Var("depth", "int64"),
        tir.Var("value", dtype),
        tir.Var("inner", dtype),
    )
    scalars = ScalarMaker(random, (), [depth, value, value])
    last = tir.IfThenElse(depth <= 0, tir.Return(scalars.expression(dtype, 1)))
    deeper = tir.Bind(inner, itself.call(depth - 1, scalars.expression(dtype, 2)))
    result = scalars.extended(variables=[inner] * 4).expression(dtype, random.randint(0, 2))
    return tir.PrimFunc([depth, value], tir.seq([last, deeper, tir.Return(result)]), dtype)


def random_update(random: Random, shape: Sequence[tir.PrimExpr], dtype: str) -> tir.PrimFunc:
    """A kernel that changes each element of its one buffer in place."""
    buffer = tir.decl_buffer(with_own_sizes(tuple(shape), shape), dtype, "A")
    return tir.PrimFunc(
        [buffer], _KernelMaker(random, buffer.shape, with_blocks=True).update(buffer)
    )


def random_hashes(random: Random, ignored: tir.Buffer, dtype: str, length: int) -> tir.PrimFunc:
    """A kernel that fills its output with arithmetic on a scalar and a long loop's variable.

    Without the parameter `ignored`, its calls would be folded into constants, and never compiled.
    """
    seed, counter = tir.Var("seed", dtype), tir.Var("i", dtype)
    output = tir.decl_buffer([length], dtype, "Out")
    scalars = ScalarMaker(random, (), [seed]).extended(counters=[counter] * 2)
    first, second, left, right = (scalars.arithmetic(dtype, depth) for depth in (3, 2, 2, 1))
    named = tir.Var("named", dtype)
    other = scalars.extended(variables=[named] * 4).arithmetic(dtype, 1)
    change = tir.BufferStore(output, output[counter] + other, [counter])
    body = [
        tir.BufferStore(output, first, [counter]),
        tir.Bind(named, second),
        tir.IfThenElse(random.choice(COMPARISONS)(left, right), change),
    ]
    kind = random.choice((ForKind.SERIAL, ForKind.VECTORIZED))
    return tir.PrimFunc([ignored, seed, output], tir.For(counter, 0, length, kind, tir.seq(body)))


class _KernelMaker:
    """Makes loop nests over one shape. Inside them no buffer of that shape is empty."""

    def __init__(self, random: Random, shape: Sequence[tir.PrimExpr], with_blocks: bool) -> None:
        self._random = random
        self._shape = shape
        self._with_blocks = with_blocks

    def stages(self, scalars: ScalarMaker, output: tir.Buffer) -> tir.Stmt:
        """Some temporaries, each computed from those before it, and then `output`."""
        random = self._random
        count = random.choice((0, 0, 1, 1, 2))
        temporaries = [
            tir.decl_buffer(self._shape, any_dtype(random), "Temp") for _ in range(count)
        ]
        parts: list[tir.Stmt] = [tir.AllocBuffer(each) for each in temporaries]
        for target in (*temporaries, output):
            forms: tuple[Callable[[ScalarMaker, tir.Buffer], tir.Stmt], ...]
            if self._with_blocks:
                forms = (self._pointwise_block, self._pointwise_block, self._reduction_block)
            else:
                forms = (
                    self._independent_loops,
                    self._serial_loops,
                    self._flat_loop,
                    self._windows,
                )
            parts.append(random.choice(forms)(scalars, target))
            scalars = scalars.extended(buffers=[target])
        return tir.seq(parts)

    def update(self, target: tir.Buffer) -> tir.Stmt:
        axes, old = self._axes(), tir.Var("old", target.dtype)
        place = [axis.var for axis in axes]
        scalars = ScalarMaker(self._random, (), [old] * 3).extended(counters=place)
        new = substitute(scalars.expression(target.dtype, 2), {old: tir.BufferLoad(target, place)})
        return self._block(axes, tir.BufferStore(target, new, place))

    def _counters(self, prefix: str, sizes: Sequence[tir.PrimExpr]) -> list[tir.Var]:
        return [tir.Var(f"{prefix}{axis}", size.dtype) for axis, size in enumerate(sizes)]

    def _nest(
        self,
        counters: Sequence[tir.Var],
        sizes: Sequence[tir.PrimExpr],
        body: tir.Stmt,
        kinds: Sequence[ForKind] | None = None,
    ) -> tir.Stmt:
        for axis in reversed(range(len(counters))):
            body = tir.For(
                counters[axis], 0, sizes[axis], kinds[axis] if kinds else ForKind.SERIAL, body
            )
        return body

    def _block(
        self, axes: Sequence[tir.IterVar], body: tir.Stmt, init: tir.Stmt | None = None
    ) -> tir.Stmt:
        sizes = [axis.dom.extent for axis in axes if axis.dom is not None]
        counters = self._counters("i", sizes)
        block = with_inferred_regions(tir.Block("stage", axes, counters, body, init))
        return self._nest(counters, sizes, block)

    def _axes(self) -> list[tir.IterVar]:
        pairs = zip(self._shape, self._counters("v", self._shape), strict=True)
        return [tir.IterVar(tir.Range(0, size), var) for size, var in pairs]

    def _value(self, scalars: ScalarMaker, place: Sequence[tir.Var], dtype: str) -> tir.PrimExpr:
        """An expression that often reads its operands at `place` itself, as most kernels do."""
        whole = [each for each in scalars.buffers if each.scope() != "local"]
        aligned = {tir.Var("x", each.dtype): tir.BufferLoad(each, place) for each in whole}
        if self._random.random() < 0.5:
            scalars = ScalarMaker(self._random, (), scalars.variables, scalars.callees)
        inner = scalars.extended(variables=[*aligned] * 2, counters=place)
        return substitute(inner.expression(dtype, self._random.randint(1, _DEPTH)), aligned)

    def _extent(self, scalars: ScalarMaker) -> tir.PrimExpr:
        """A short extent that is the same throughout a nest. It may be zero or negative."""
        random = self._random
        short = [size for size in self._shape if greatest(size) <= _LONGEST_REDUCTION]
        size = random.choice((*short, tir.const(random.randint(1, 9), "int64")))
        hashed = ScalarMaker(random, (), scalars.variables).arithmetic(size.dtype, 2) % 9 - 2
        return random.choice((size, size, size - random.randint(1, 3), hashed))

    def _pointwise_block(self, scalars: ScalarMaker, target: tir.Buffer) -> tir.Stmt:
        axes = self._axes()
        place = [axis.var for axis in axes]
        value = self._value(scalars, place, target.dtype)
        return self._block(axes, tir.BufferStore(target, value, place))

    def _reduction_block(self, scalars: ScalarMaker, target: tir.Buffer) -> tir.Stmt:
        random, axes = self._random, self._axes()
        place = [axis.var for axis in axes]
        extent = self._extent(scalars)
        reduced = tir.IterVar(tir.Range(0, extent), tir.Var("k", extent.dtype), IterKind.REDUCE)
        term = scalars.extended(counters=[*place, reduced.var]).expression(target.dtype, 2)
        combine = random.choice(_combiners(target.dtype))
        update = tir.BufferStore(target, combine(tir.BufferLoad(target, place), term), place)
        init = tir.BufferStore(
            target, scalars.extended(counters=place).expression(target.dtype, 0), place
        )
        return self._block([*axes, reduced], update, init)

    def _independent_loops(self, scalars: ScalarMaker, target: tir.Buffer) -> tir.Stmt:
        random, place = self._random, self._counters("i", self._shape)
        kinds = [ForKind.SERIAL] * len(place)
        if place and random.random() < 0.4:
            kinds[0] = ForKind.PARALLEL
        if place and random.random() < 0.7:
            unrolls = isinstance(self._shape[-1], tir.IntImm) and random.random() < 0.3
            kinds[-1] = ForKind.UNROLLED if unrolls else ForKind.VECTORIZED
        body = self._assignment(scalars, target, place, depth=random.randint(1, 2))
        return self._nest(place, self._shape, body, kinds)

    def _serial_loops(self, scalars: ScalarMaker, target: tir.Buffer) -> tir.Stmt:
        """Fill `target`, and then go over it again, reading what earlier iterations wrote."""
        first, second = (self._counters(prefix, self._shape) for prefix in "ij")
        fill = self._assignment(scalars, target, first, depth=2)
        again = self._assignment(scalars.extended(buffers=[target] * 2), target, second, depth=1)
        return tir.seq(
            [self._nest(first, self._shape, fill), self._nest(second, self._shape, again)]
        )

    def _windows(self, scalars: ScalarMaker, target: tir.Buffer) -> tir.Stmt:
        """Fill `target`, and combine terms into all but its ends, which may leave nothing."""
        random = self._random
        first, place = (self._counters(prefix, self._shape) for prefix in "ij")
        fill = self._nest(first, self._shape, self._assignment(scalars, target, first, depth=0))
        extent = self._extent(scalars)
        tap = tir.Var("tap", extent.dtype)
        term = scalars.extended(counters=[*place, tap]).expression(target.dtype, 1)
        combined = random.choice(_combiners(target.dtype))(tir.BufferLoad(target, place), term)
        loops = [
            (var, size - random.randint(0, 2)) for var, size in zip(place, self._shape, strict=True)
        ]
        loops.insert(random.randint(0, len(loops)), (tap, extent))
        counters, extents = zip(*loops, strict=True)
        return tir.seq(
            [fill, self._nest(counters, extents, tir.BufferStore(target, combined, place))]
        )

    def _flat_loop(self, scalars: ScalarMaker, target: tir.Buffer) -> tir.Stmt:
        """Write `target` through a view of one axis, in tiles with a guarded tail."""
        dtype = self._shape[0].dtype if self._shape else "int64"
        total: tir.PrimExpr = tir.const(1, dtype)
        for size in self._shape:
            total = total * size
        view = tir.decl_buffer((total,), target.dtype, "Flat", data=target.data)
        tile = self._random.choice((2, 3, 4, 8))
        outer, inner = tir.Var("tile", dtype), tir.Var("lane", dtype)
        value = scalars.extended(counters=[outer, inner]).expression(target.dtype, 2)
        position = outer * tile + inner
        store = tir.IfThenElse(position < total, tir.BufferStore(view, value, [position]))
        kinds = ForKind.SERIAL, self._random.choice((ForKind.SERIAL, ForKind.VECTORIZED))
        sizes = tir.ceildiv(total, tile), tir.const(tile, dtype)
        return tir.seq([tir.DeclBuffer(view), self._nest([outer, inner], sizes, store, kinds)])

    def _assignment(
        self, scalars: ScalarMaker, target: tir.Buffer, place: Sequence[tir.Var], depth: int
    ) -> tir.Stmt:
        """Generate statements that write `target` at `place` on every path."""
        random, here = self._random, scalars.extended(counters=place)
        form = random.random() if depth else 1.0
        if form < 0.2:
            arms = [self._assignment(scalars, target, place, depth - 1) for _ in range(2)]
            return tir.IfThenElse(here.expression("bool", 2), *arms)
        if form < 0.35:
            var = tir.Var("bound", any_dtype(random))
            rest = self._assignment(scalars.extended(variables=[var] * 3), target, place, depth - 1)
            return tir.seq([tir.Bind(var, here.expression(var.dtype, 2)), rest])
        if form < 0.7 and depth > 1:
            local = tir.decl_buffer((1,), any_dtype(random), "state", scope="local")
            start = tir.BufferStore(local, here.expression(local.dtype, 1), [0])
            loop = self._local_loop(here.extended(buffers=[local] * 2), local)
            rest = self._assignment(scalars.extended(buffers=[local] * 3), target, place, 0)
            return tir.seq([tir.AllocBuffer(local), start, loop, rest])
        return tir.BufferStore(target, self._value(scalars, place, target.dtype), place)

    def _local_loop(self, scalars: ScalarMaker, local: tir.Buffer) -> tir.Stmt:
        """A short `for` or `while` loop that updates `local`, and may be left early."""
        random, counter = self._random, tir.Var("step", "int32")
        is_for = random.random() < 0.75
        inner = scalars.extended(variables=[counter] * 3) if is_for else scalars
        body: list[tir.Stmt] = [tir.BufferStore(local, inner.expression(local.dtype, 2), [0])]
        if random.random() < 0.6:
            jump = random.choice((tir.Break(), tir.Continue()))
            body.insert(random.randint(0, 1), tir.IfThenElse(inner.expression("bool", 2), jump))
        if is_for:
            start = random.choice((random.randint(-2, 2), scalars.expression("int32", 1)))
            extent = random.choice((random.randint(-6, 6), scalars.expression("int32", 1) % 13 - 6))
            step = random.choice((random.randint(1, 2), scalars.expression("int32", 0) % 4 * 2 - 3))
            # A stop that wraps would be before the start, or else billions of steps away.
            start = tir.maximum(start, -(1 << 30)) if isinstance(step, int) else start // 2
            return tir.For(counter, start, extent, ForKind.SERIAL, tir.seq(body), step=step)
        left = tir.decl_buffer((1,), "int32", "left", scope="local")
        count_down = tir.BufferStore(left, left[0] - 1, [0])
        loop = tir.While(left[0] > 0, tir.seq([count_down, *body]))
        return tir.seq(
            [tir.AllocBuffer(left), tir.BufferStore(left, random.randint(0, 4), [0]), loop]
        )


def _combiners(dtype: str) -> tuple[type[tir.BinaryOp], ...]:
    """The reductions whose result does not depend on their order."""
    if dtype == "bool":
        return tir.And, tir.Or
    return (tir.Min, tir.Max) if dtype in FLOATS else (tir.Add, tir.Add, tir.Min, tir.Max)
