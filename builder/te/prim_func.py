"""Turn tensor expressions into a prim_func: one block for each stage, producers first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...analysis import with_inferred_regions
from ...ir import IRError, rewrite, substitute, tir, walk
from .loops import nest
from .stages import checked, compute
from .tensor import Check, ComputeStage, ExternStage, Stage, Tensor, TensorLoad

_Step = Stage | Check


def create_prim_func(
    ops: Sequence[Tensor | tir.Var], index_dtype_override: str | None = None
) -> tir.PrimFunc:
    """Generate the loops that compute some tensors, as a prim_func.

    Args:
        ops: The function's parameters, in order: its placeholders, the tensors to compute, and any
            scalar variables. Other tensors that they need become intermediate buffers.
        index_dtype_override: None or "int64". Indices are int64 unless a size has another dtype.

    Returns:
        A prim_func with one block for each computed tensor.

    Raises:
        IRError: If a placeholder that is needed is not among `ops`.

    Examples:
        >>> a = te.placeholder((3,))
        >>> func = te.create_prim_func([a, te.compute((3,), lambda i: a[i] * a[i])])
        >>> out = np.empty(3, "float32")
        >>> weft.interpret(func)(np.array([1, 2, 3], "float32"), out)
        >>> out
        array([1., 4., 9.], dtype=float32)
    """
    if index_dtype_override not in (None, "int64"):
        raise IRError(f"tensor expressions have int64 indices, not {index_dtype_override}")
    arguments = list(_with_own_buffers(ops))
    params = [each.buffer if isinstance(each, Tensor) else each for each in arguments]
    given = set(params)
    entry_checks: list[tir.Stmt] = []
    allocations: list[tir.Stmt] = []
    body: list[tir.Stmt] = []
    for step in steps_in_order([each for each in arguments if isinstance(each, Tensor)]):
        if isinstance(step, Check):
            reads_tensors = step.axes or tensors_read(step)
            (body if reads_tensors else entry_checks).append(_check_statement(step))
            continue
        missing = [buffer for buffer in step.outputs if buffer not in given]
        if isinstance(step, ComputeStage):
            body.append(compute_statement(step))
        elif isinstance(step, ExternStage):
            body.append(_extern_statement(step))
        elif missing:
            raise IRError(f"the placeholder `{step.name}` is read, but is not a parameter")
        allocations += map(tir.AllocBuffer, missing)
    attrs = {"global_symbol": "main", "tir.noalias": True}
    return tir.PrimFunc(params, tir.seq([*allocations, *entry_checks, *body]), attrs=attrs)


def _with_own_buffers(arguments: Iterable[Any]) -> Iterator[Tensor | tir.Var]:
    """Replace a tensor's second occurrence, as of an input that is also an output, with a copy."""
    seen: set[tir.Buffer] = set()
    for argument in arguments:
        if isinstance(argument, Tensor):
            if argument.buffer in seen:
                copy = compute(argument.shape, argument.__call__, f"{argument.name}_copy")
                argument = checked(copy, *argument.checks)
            seen.add(argument.buffer)
        elif not isinstance(argument, tir.Var):
            raise IRError(f"a parameter is a tensor or a variable, not {type(argument).__name__}")
        yield argument


def tensors_read(step: _Step) -> list[Tensor]:
    if isinstance(step, Check):
        body: Any = step.condition
    elif isinstance(step, (ComputeStage, ExternStage)):
        body = step.body
    else:
        return []
    loads = walk(body, enter=lambda each: not isinstance(each, tir.Buffer))
    read = [each.producer for each in loads if isinstance(each, TensorLoad)]
    return [*step.inputs, *read] if isinstance(step, ExternStage) else read


def steps_in_order(outputs: Sequence[Tensor]) -> Iterator[_Step]:
    """Yield the stages and checks that `outputs` need, in topological order."""

    def steps_of(tensors: Iterable[Tensor]) -> list[tuple[_Step, bool]]:
        return [(step, False) for each in tensors for step in (*each.checks, each.op)][::-1]

    seen: set[int] = set()
    stack = steps_of(outputs)
    while stack:
        step, ready = stack.pop()
        if ready:
            yield step
        elif id(step) not in seen:
            seen.add(id(step))
            stack += [(step, True), *steps_of(tensors_read(step))]


def _plain(value: Any) -> Any:
    """Replace each `TensorLoad` in `value` with an ordinary buffer load."""

    def visit(each: Any) -> Any:
        if isinstance(each, tir.Reduce):
            raise IRError("a reduction must be the whole body of its te.compute")
        return tir.BufferLoad(each.buffer, each.indices) if isinstance(each, TensorLoad) else each

    def keep_buffers(each: Any) -> Any:
        return each if isinstance(each, tir.Buffer) else None

    return rewrite(value, before=keep_buffers, after=visit)


def _block_nest(
    name: str,
    axes: Sequence[tir.IterVar],
    body: tir.Stmt,
    init: tir.Stmt | None = None,
    annotations: Mapping[str, Any] | None = None,
) -> tir.Stmt:
    loop_vars = [tir.Var(axis.var.name.removeprefix("v_"), axis.var.dtype) for axis in axes]
    ranges = [axis.dom for axis in axes if axis.dom is not None]
    values: Sequence[tir.PrimExpr] = loop_vars
    if not axes:
        # A block without axes would be opaque to schedules.
        zero = tir.const(0, "int64")
        axes, values = [tir.IterVar(tir.Range(zero, 1), tir.Var("vi", "int64"))], [zero]
    block = tir.Block(name, axes, values, body, init, annotations=annotations)
    return nest(loop_vars, ranges, with_inferred_regions(block))


def _check_statement(check: Check) -> tir.Stmt:
    assertion = tir.AssertStmt(_plain(check.condition), check.message)
    if not check.axes and not tensors_read(check):
        return assertion
    return _block_nest("check", check.axes, assertion)


def _extern_statement(stage: ExternStage) -> tir.Stmt:
    read = dict.fromkeys(each.buffer for each in tensors_read(stage))
    return tir.Block(
        stage.name,
        (),
        (),
        _plain(stage.body),
        reads=[buffer.full_region() for buffer in read],
        writes=[buffer.full_region() for buffer in stage.outputs],
        annotations=stage.attrs,
    )


def compute_statement(stage: ComputeStage) -> tir.Stmt:
    indices = [axis.var for axis in stage.axis]

    def stores(values: Iterable[tir.PrimExpr]) -> tir.Stmt:
        pairs = zip(stage.outputs, values, strict=True)
        return tir.seq([tir.BufferStore(buffer, value, indices) for buffer, value in pairs])

    reduction = stage.body[0]
    if not isinstance(reduction, tir.Reduce):
        return _block_nest(stage.name, stage.axis, stores(_plain(stage.body)), None, stage.attrs)
    combiner = reduction.combiner
    if len(stage.body) != len(reduction.source):
        raise IRError(f"`{stage.name}` must give all the results of one reduction")
    first = _plain(reduction.init or combiner.identity_element)
    if any(axis.dom is not None and tir.is_const(axis.dom.extent, 0) for axis in reduction.axis):
        return _block_nest(stage.name, stage.axis, stores(first), None, stage.attrs)
    source = reduction.source
    if reduction.condition is not None:
        source = [
            tir.if_then_else(reduction.condition, value, identity)
            for value, identity in zip(source, combiner.identity_element, strict=True)
        ]
    so_far = [buffer[indices] for buffer in stage.outputs] if reduction.axis else first
    operands = dict(zip((*combiner.lhs, *combiner.rhs), (*so_far, *_plain(source)), strict=True))
    results = substitute(combiner.result, operands)
    if len(results) == 1:
        update = stores(results)
    else:
        # Every result is computed from the old values, before any is stored.
        names = [tir.Var(f"v_{buffer.name}", buffer.dtype) for buffer in stage.outputs]
        update = tir.seq([*map(tir.Bind, names, results), stores(names)])
    if not reduction.axis:
        return _block_nest(stage.name, stage.axis, update, None, stage.attrs)
    # Several stages may share a reduction axis, but each block defines its own.
    own = {axis.var: tir.Var(axis.var.name, axis.var.dtype) for axis in reduction.axis}
    axes, update = substitute((reduction.axis, update), own)
    return _block_nest(stage.name, (*stage.axis, *axes), update, stores(first), stage.attrs)
