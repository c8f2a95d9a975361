"""Translate ONNX's branches and loops. Where it can, the importer decides or unrolls them.

Relax has no loops, only recursion. So a loop that remains becomes a local function, which splits
its range of iterations in half and calls itself on each half. The depth of the calls, and the
number of times that an output is copied, then grow only with the logarithm of the iterations.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ... import ops
from ...builder.te.broadcast import same_size
from ...ir import relax, tir
from ...ir.relax import Expr, TensorStructInfo, TupleStructInfo
from ...ops.elementwise.bases import tensor_info_of
from .errors import ONNXError
from .node import Node

MAX_UNROLLED = 4
"""A loop of more iterations is unrolled only if it carries sequences."""
MAX_UNROLLED_WITH_SEQUENCES = 10_000

Results = Callable[[], Sequence[Any]]
Step = Callable[[Expr, Sequence[Any]], Sequence[Any]]
"""From an iteration's number and the states: whether to go on, the new states, and outputs."""


class _Form(NamedTuple):
    """The part of their struct info that several tensors share. A size that differs is None."""

    dtype: str
    dims: tuple[tir.PrimExpr | None, ...] | None

    @staticmethod
    def of(value: Any) -> _Form:
        if not isinstance(value, Expr):
            raise ONNXError(
                "sequences and optionals cannot pass through a branch or a loop "
                "that is decided at run time"
            )
        info = tensor_info_of(value)
        return _Form(info.dtype, info.dims)

    def joined(self, other: _Form) -> _Form:
        if self.dtype != other.dtype:
            raise ONNXError(f"a value is {self.dtype} on one path and {other.dtype} on another")
        if self.dims is None or other.dims is None or len(self.dims) != len(other.dims):
            return _Form(self.dtype, None)
        pairs = zip(self.dims, other.dims, strict=True)
        return _Form(
            self.dtype,
            tuple(
                a if a is not None and b is not None and same_size(a, b) else None for a, b in pairs
            ),
        )

    def open_axes(self) -> int:
        return -1 if self.dims is None else sum(size is None for size in self.dims)

    def stacked(self) -> _Form:
        return _Form(self.dtype, None if self.dims is None else (None, *self.dims))

    def info(self) -> TensorStructInfo:
        ndim = -1 if self.dims is None else len(self.dims)
        return TensorStructInfo(None if self.open_axes() else self.dims, self.dtype, ndim=ndim)

    def parameter(self, name: str) -> relax.Var:
        dims = self.dims and [
            tir.Var("size", "int64") if size is None else size for size in self.dims
        ]
        return relax.Var(name, TensorStructInfo(dims, self.dtype))


def _unpacked(node: Node, value: Expr, forms: Sequence[_Form]) -> list[Expr]:
    emitter = node.emitter
    fields = map(emitter.builder.emit, emitter.builder.emit(value))
    return [emitter.with_sizes(x, form.dims or ()) for x, form in zip(fields, forms, strict=True)]


def _sequence(node: Node, results: Results) -> tuple[relax.SeqExpr, list[_Form]]:
    """The body of the current scope, which gives `results` as a tuple."""
    emitter = node.emitter
    with emitter.own_calls():
        emitter.builder.begin_binding_block()
        leaves = [node.emit(each) if isinstance(each, Expr) else each for each in results()]
        forms = list(map(_Form.of, leaves))
        result = emitter.materialized(relax.Tuple(leaves))
        return emitter.builder.make_sequence([emitter.builder.end_block()], result), forms


def branch(node: Node, condition: Expr, then: Results, otherwise: Results) -> list[Any]:
    """The results of one of two functions, of which only the chosen one's calls run."""
    if (decided := node.number(condition)) is not None:
        return list(then() if decided else otherwise())
    builder = node.emitter.builder
    condition = node.emitter.materialized(node.emit(node.scalar(condition, "bool")))
    with builder.scope():
        first, forms = _sequence(node, then)
    with builder.scope():
        second, other_forms = _sequence(node, otherwise)
    common = [a.joined(b) for a, b in zip(forms, other_forms, strict=True)]
    return _unpacked(node, builder.make_if(condition, first, second), common)


def _settled_forms(node: Node, step: Step, states: Sequence[Any]) -> list[_Form]:
    """Find shapes for the states and one iteration's outputs that hold for all iterations."""

    def after(forms: Sequence[_Form]) -> list[_Form]:
        params = [
            _INDEX.parameter("index"),
            *(each.parameter("state") for each in forms[: len(states)]),
        ]
        with node.emitter.builder.scope(params):
            return _sequence(node, lambda: step(params[0], params[1:])[1:])[1]

    forms = list(map(_Form.of, states))
    while True:
        found = after(forms)
        joined = [a.joined(b) for a, b in zip(forms, found, strict=False)] + found[len(forms) :]
        if [each.open_axes() for each in joined] == [each.open_axes() for each in forms]:
            return joined
        forms = joined


_INDEX, _FLAG = _Form("int64", ()), _Form("bool", ())


def _recursion(
    node: Node, step: Step, start: Expr, stop: Expr, states: Sequence[Any], forms: Sequence[_Form]
) -> list[Expr]:
    """Run the iterations from `start`, which is one at least, up to `stop`."""
    builder, count = node.emitter.builder, 1 + len(states)
    results = [_FLAG, *forms[: len(states)], *(each.stacked() for each in forms[len(states) :])]
    params = [_INDEX.parameter("start"), _INDEX.parameter("stop")]
    params += [each.parameter("state") for each in forms[: len(states)]]
    returned = TupleStructInfo([each.info() for each in results])
    infos, is_pure = [each.struct_info for each in params], not node.emitter.draws
    function = relax.Var("iterate", relax.FuncStructInfo(infos, returned, purity=is_pure))

    def iterate(*operands: Expr) -> list[Expr]:
        leaves = [node.emitter.materialized(node.emit(each)) for each in operands]
        return _unpacked(node, function(*leaves), results)

    def once() -> list[Expr]:
        proceed, *values = step(params[0], params[2:])
        outputs = [ops.expand_dims(each, 0) for each in values[len(states) :]]
        return [node.scalar(proceed, "bool"), *values[: len(states)], *outputs]

    def in_halves() -> list[Expr]:
        middle = node.emit(params[0] + (params[1] - params[0]) // 2)
        first = iterate(params[0], middle, *params[2:])

        def go_on() -> list[Expr]:
            second = iterate(middle, params[1], *first[1:count])
            return [
                *second[:count],
                *map(ops.concat, zip(first[count:], second[count:], strict=True)),
            ]

        return branch(node, first[0], go_on, lambda: first)

    with builder.scope(params):
        is_single = ops.equal(params[1] - params[0], 1)
        body, _ = _sequence(node, lambda: branch(node, is_single, once, in_halves))
        definition = node.emitter.with_purity(builder.make_function(params, body, returned, False))
    builder.emit_normalized(relax.VarBinding(function, definition))
    return iterate(start, stop, *states)[1:]


def loop(
    node: Node, step: Step, count: Expr | None, proceed: Expr, states: Sequence[Any]
) -> list[Any]:
    """The last states, and each output of all the iterations stacked.

    There are at most `count` iterations, and only for as long as `proceed` holds.
    """
    limit, states = node.number(count), list(states)
    must_unroll = not all(isinstance(each, Expr) for each in states)
    if must_unroll and (limit or 0) * node.emitter.repeats > MAX_UNROLLED_WITH_SEQUENCES:
        raise ONNXError(
            f"a loop that carries sequences may run {MAX_UNROLLED_WITH_SEQUENCES:,} times at most, "
            "counting those of the loops around it"
        )
    rows: list[Sequence[Expr]] = []
    if must_unroll or (limit is not None and limit <= MAX_UNROLLED):
        while limit is not None and len(rows) < limit and node.number(proceed):
            with node.emitter.unrolling(limit):
                proceed, *values = step(node.scalar(len(rows)), states)
            values = [node.emit(each) if isinstance(each, Expr) else each for each in values]
            states = values[: len(states)]
            rows.append(values[len(states) :])
    done = [ops.stack(column) for column in zip(*rows, strict=True)]
    if rows and (len(rows) == limit or node.number(proceed) is False):
        return [*states, *done]
    states = [node.emit(each) if isinstance(each, Expr) else each for each in states]
    forms = _settled_forms(node, step, states)
    start, stop = node.scalar(len(rows)), node.scalar(count or 1 << 62)

    def nothing() -> list[Expr]:
        shapes = [[0, *(0 if size is None else size for size in each.dims or ())] for each in forms]
        empty = [ops.zeros(shape, each.dtype) for shape, each in zip(shapes, forms, strict=True)]
        return [*states, *empty[len(states) :]]

    runs = ops.logical_and(node.scalar(proceed, "bool"), start < stop)
    rest = branch(node, runs, lambda: _recursion(node, step, start, stop, states, forms), nothing)
    outputs = rest[len(states) :]
    return [
        *rest[: len(states)],
        *(map(ops.concat, zip(done, outputs, strict=True)) if rows else outputs),
    ]


def scan(
    node: Node,
    step: Callable[[Sequence[Expr], Sequence[Expr]], Sequence[Expr]],
    states: Sequence[Expr],
    sequences: Sequence[Expr],
) -> list[Any]:
    """`loop` over the first axis of `sequences`; `step` gets the states and one slice of each."""
    sequences = list(map(node.emit, sequences))
    length = node.dims(sequences[0])[0]

    def advance(index: Expr, current: Sequence[Expr]) -> list[Expr]:
        return [relax.const(True), *step(current, [ops.take(each, index, 0) for each in sequences])]

    results = loop(node, advance, node.scalar(length), relax.const(True), states)
    outputs = [
        node.emitter.with_shape(x, [length, *node.dims(x)[1:]]) for x in results[len(states) :]
    ]
    return [*results[: len(states)], *outputs]
