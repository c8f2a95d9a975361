"""Keep a dot product of bfloat16 only where it cannot meet a subnormal number.

x86-64's instruction takes subnormal operands and sums for zero. A bfloat16 of at least 2**-56 is a
multiple of 2**-63, so every sum of products of such numbers is a multiple of 2**-126, which is the
least normal float32. A kernel therefore looks for smaller numbers in its arguments first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from functools import reduce
from typing import Any

from ...analysis.narrow_values import unwidened
from ...builder.te.loops import grid
from ...ir import dtype_info, find_all, rewrite, tir
from ...ir.dtype import with_lanes
from ...ir.tir.dot_products import DOT_PRODUCTS, dot_operands, expanded_dot_product
from ..manager import Pass
from .buffer_layout import flat_size
from .rewriting import body_pass, escaping_pointers, fresh_copy

_LEAST_SAFE_EXPONENT = 127 - 56
"""The biased exponent of 2**-56."""
_LANES, _TASKS = 128, 32
_FEWEST_USES = 6
"""Searching the operands pays only if each of their elements is multiplied about this often."""


def GuardSubnormals() -> Pass:
    """Give a kernel with dot products of bfloat16 a second version, which multiplies in float32.

    The first version runs only if no factor is nearer to zero than 2**-56, zero itself apart. A
    dot product whose factors are not copies of arguments is done in float32 in both.
    """
    return body_pass("GuardSubnormals", _guarded)


def _guarded(func: tir.PrimFunc) -> tir.Stmt:
    calls = set(filter(_multiplies_bfloat16, find_all(func.body, tir.Call)))
    if not calls:
        return func.body
    origins = _Origins(func)
    found = {call: origins.of(call) for call in calls}
    exact = _in_float32(func.body, calls)
    searched = [each for each in func.buffers if any(each in (x or ()) for x in found.values())]
    results = [each for each in func.buffers if each.data in origins.stored]
    if not searched or not results:
        return exact
    quick = _in_float32(func.body, {call for call in calls if found[call] is None})
    is_safe = tir.decl_buffer([1], "bool", "is_safe", scope="local")
    is_reused = _is_reused(searched, results)
    searches = [_search(each, is_safe) for each in searched]
    return tir.seq(
        [
            tir.AllocBuffer(is_safe),
            tir.BufferStore(is_safe, is_reused, [0]),
            *[tir.IfThenElse(is_safe[0], search) for search in searches],
            tir.IfThenElse(is_safe[0], quick, fresh_copy(exact)),
        ]
    )


def _multiplies_bfloat16(call: tir.Call) -> bool:
    return call.op in DOT_PRODUCTS and all(map(_is_bfloat16, dot_operands(call)[1:]))


def _is_bfloat16(value: Any) -> bool:
    return dtype_info(unwidened(value).dtype).scalar == "bfloat16"


class _Origins:
    """Traces sums of products back to the arguments whose elements they are made of."""

    def __init__(self, func: tir.PrimFunc) -> None:
        self.stored: dict[tir.Var, list[tir.PrimExpr]] = defaultdict(list)
        for store in find_all(func.body, tir.BufferStore):
            self.stored[store.buffer.data].append(store.value)
        bindings = [*find_all(func.body, tir.Bind), *find_all(func.body, tir.Let)]
        self._bound = {each.var: each.value for each in bindings}
        escaping = escaping_pointers(func.body)
        self._own = {each.buffer.data for each in find_all(func.body, tir.AllocBuffer)} - escaping
        self._arguments = {
            each.data: each
            for each in func.buffers
            if each.dtype == "bfloat16" and not each.strides and each.elem_offset is None
            if each.data not in self.stored and each.data not in escaping
        }

    def of(self, call: tir.Call) -> set[tir.Buffer] | None:
        """The arguments behind `call`, or None if anything else may reach it."""
        pending: list[tir.PrimExpr] = [call]
        seen, arguments = set(pending), set()
        for value in pending:
            if isinstance(value, tir.BufferLoad) and value.buffer.data in self._arguments:
                if value.buffer.dtype != "bfloat16":
                    return None
                arguments.add(self._arguments[value.buffer.data])
            elif (parts := self._parts(value)) is None:
                return None
            else:
                pending += [part for part in parts if part not in seen]
                seen.update(parts)
        return arguments

    def _parts(self, value: tir.PrimExpr) -> Collection[tir.PrimExpr] | None:
        """The values that `value` copies, sums or multiplies; None if it does anything else."""
        scalar = dtype_info(value.dtype).scalar
        match value:
            case tir.FloatImm(value=0):
                return []
            case tir.BufferLoad() if value.buffer.data in self._own:
                values = self.stored.get(value.buffer.data, [])
                return values if all(dtype_info(x.dtype).scalar == scalar for x in values) else None
            case tir.Var() if value in self._bound:
                return [self._bound[value]]
            case tir.Let():
                return [value.body]
            case tir.Broadcast():
                return [value.value]
            case tir.Shuffle():
                return value.vectors
            case tir.Select():
                return [value.true_value, value.false_value]
            case tir.Call(op="if_then_else"):
                return value.args[1:]
            case tir.Call(
                op="reinterpret",
                args=(tir.Broadcast(value=tir.Call(op="reinterpret", args=(pair,))),),
            ) if dtype_info(pair.dtype).scalar == scalar:
                return [pair]
            case tir.Cast() if scalar == "float32" and _is_bfloat16(value):
                return [value.value]
            case tir.Add() | tir.Sub() if scalar == "float32":
                return [value.a, value.b]
            case tir.Mul() if scalar == "float32" and all(map(_is_bfloat16, (value.a, value.b))):
                return [value.a, value.b]
            case tir.Call() if scalar == "float32" and _multiplies_bfloat16(value):
                return value.args
        return None


def _in_float32(body: Any, calls: set[tir.Call]) -> Any:
    """`body`, where each of `calls` multiplies the two halves of 32-bit words as floats."""

    def halves(factor: tir.PrimExpr, lanes: int) -> list[tir.PrimExpr]:
        words = tir.Call(with_lanes("uint32", lanes), "reinterpret", [unwidened(factor)])
        shift, mask = (tir.const(number, words.dtype) for number in (16, 0xFFFF0000))
        parts = tir.shift_left(words, shift), tir.bitwise_and(words, mask)
        return [tir.Call(with_lanes("float32", lanes), "reinterpret", [each]) for each in parts]

    def expanded(node: Any) -> Any:
        if node not in calls:
            return None
        total, a, b = (_in_float32(each, calls) for each in dot_operands(node))
        info = dtype_info(node.dtype)
        if info.scalar != "float32" or dtype_info(a.dtype).lanes != 2 * info.lanes:
            return expanded_dot_product(tir.dot_product(total, a, b))
        return reduce(tir.Add, map(tir.Mul, halves(a, info.lanes), halves(b, info.lanes)), total)

    return rewrite(body, before=expanded) if calls else body


def _is_reused(operands: list[tir.Buffer], results: list[tir.Buffer]) -> tir.PrimExpr:
    """Estimate from the sizes whether a product has enough rows and columns.

    Its matrices have M K, K N and M N elements, from which the smaller of M and N follows.
    """
    sizes, outputs = (
        [tir.cast(flat_size(each), "float64") for each in buffers]
        for buffers in (operands, results)
    )
    small, large = reduce(tir.minimum, sizes), reduce(tir.maximum, sizes)
    return reduce(tir.maximum, outputs) * small >= large * _FEWEST_USES**2


def _search(argument: tir.Buffer, is_safe: tir.Buffer) -> tir.Stmt:
    """Clear `is_safe` if `argument` has an element that is too small."""
    size = flat_size(argument)
    bits = tir.decl_buffer([size], "uint16", f"{argument.name}_bits", data=argument.data)
    least = tir.decl_buffer([_TASKS * _LANES], "uint16", "least")
    vectors = size // _LANES
    share = tir.ceildiv(vectors, _TASKS)

    def keep_least(place: tir.PrimExpr, at: tir.PrimExpr) -> tir.Stmt:
        # Doubling drops the sign, and taking one away makes zero the greatest of all.
        rank = bits[at] + bits[at] - tir.const(1, bits[at].dtype)
        return tir.BufferStore(least, tir.minimum(least[place], rank), [place])

    def task(number: tir.PrimExpr) -> list[tir.Stmt]:
        own, first = tir.Ramp(number * _LANES, 1, _LANES), number * share
        count = tir.minimum(share, vectors - first)
        return [
            tir.BufferStore(least, tir.const(0xFFFF, least[own].dtype), [own]),
            grid(
                [count], lambda k: keep_least(own, tir.Ramp((first + k) * _LANES, 1, _LANES)), "k"
            ),
        ]

    def judge(k: tir.PrimExpr) -> tir.Stmt:
        is_large = least[k] >= tir.const(_LEAST_SAFE_EXPONENT << 8, "uint16")
        return tir.BufferStore(is_safe, tir.bitwise_and(is_safe[0], is_large), [0])

    return tir.seq(
        [
            tir.DeclBuffer(bits),
            tir.AllocBuffer(least),
            grid([_TASKS], task, "task").replace(kind=tir.ForKind.PARALLEL),
            grid([size % _LANES], lambda k: keep_least(k, vectors * _LANES + k), "k"),
            grid([_TASKS * _LANES], judge, "k"),
        ]
    )
