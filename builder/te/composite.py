"""Stages that are made of other stages or of a whole kernel: `scan` and `extern_primfunc`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...analysis.kernel_structure import renew_defs
from ...ir import IRError, find_all, substitute, tir
from .broadcast import same_shape
from .prim_func import compute_statement, steps_in_order, tensors_read
from .stages import compute
from .tensor import ComputeStage, ExternStage, ScanStage, Tensor


def _listed(tensors: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _results(stage: ExternStage) -> Any:
    tensors = [stage.output(index) for index in range(len(stage.outputs))]
    return tensors[0] if len(tensors) == 1 else tensors


def _copied(source: Tensor, target: tir.Buffer) -> tir.Stmt:
    """The statement that writes `source` to the start of `target`."""
    copy = compute(source.shape, source.__call__, f"{target.name}_init")
    return substitute(compute_statement(copy.op), {copy.buffer: target})


def scan(
    init: Tensor | Sequence[Tensor],
    update: Tensor | Sequence[Tensor],
    state_placeholder: Tensor | Sequence[Tensor],
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Define tensors by a recurrence along their first axis, which is time.

    Args:
        init: The first steps of each state.
        update: The later steps of each state. It may read the states at earlier steps, directly
            or through other computed tensors whose first axis is time too.
        state_placeholder: The placeholders through which `update` reads the states.
        inputs: Accepted for compatibility with TVM. It has no effect.
        name: The name of the result's buffer and block.
        tag: Accepted for compatibility with TVM. It has no effect.
        attrs: The annotations of the block.

    Returns:
        The state at every step, or a list of them for several states.

    Raises:
        IRError: If the three arguments do not fit each other.

    Examples:
        >>> x, total = te.placeholder((5, 3)), te.placeholder((5, 3))
        >>> first = te.compute((1, 3), lambda _, i: x[0, i])
        >>> step = te.compute((5, 3), lambda t, i: total[t - 1, i] + x[t, i])
        >>> running_sum = te.scan(first, step, total)
    """
    firsts, updates, states = map(_listed, (init, update, state_placeholder))
    _check_recurrence(firsts, updates, states)
    outputs = [
        tir.decl_buffer(state.shape, state.dtype, f"{name}_v{index}" if states[1:] else name)
        for index, state in enumerate(states)
    ]
    cell, outside = _cell(updates, states)
    start, stop = firsts[0].shape[0], states[0].shape[0]
    time = tir.Var("time", stop.dtype)
    steps = []
    for stage in cell:
        loop = compute_statement(stage)
        if not (isinstance(loop, tir.For) and same_shape([loop.extent], [stop])):
            raise IRError(f"`{stage.name}` is part of a step, so its first axis must be time")
        steps.append(substitute(loop.body, {loop.loop_var: time}))
    shared = {
        tensor.buffer: output
        for each in (states, updates)
        for tensor, output in zip(each, outputs, strict=True)
    }
    own = [tir.AllocBuffer(each) for stage in cell for each in stage.outputs if each not in shared]
    later = tir.For(time, start, stop - start, tir.ForKind.SERIAL, tir.seq(steps))
    body = tir.seq([*own, *map(_copied, firsts, outputs), substitute(later, shared)])
    return _results(ScanStage(name, tuple(outputs), (*firsts, *outside), body, attrs or {}))


def _check_recurrence(firsts: list[Tensor], updates: list[Tensor], states: list[Tensor]) -> None:
    if not len(firsts) == len(updates) == len(states) > 0:
        raise IRError("a scan takes one init and one update for each state")
    for first, update, state in zip(firsts, updates, states, strict=True):
        fits = (
            isinstance(update.op, ComputeStage)
            and first.dtype == update.dtype == state.dtype
            and same_shape(update.shape, (*states[0].shape[:1], *state.shape[1:]))
            and same_shape(first.shape, (*firsts[0].shape[:1], *state.shape[1:]))
        )
        if not (fits and state.ndim):
            raise IRError(f"{first!r} and {update!r} cannot be the init and update of {state!r}")


def _cell(updates: list[Tensor], states: list[Tensor]) -> tuple[list[ComputeStage], list[Tensor]]:
    """The stages that run at each step, in order, and the other tensors that they read."""
    changing, last = {state.op for state in states}, {update.op for update in updates}
    cell, outside = [], []
    for step in steps_in_order(updates):
        read = tensors_read(step)
        if any(step is each for each in last) or any(each.op in changing for each in read):
            if not isinstance(step, ComputeStage):
                raise IRError("only te.compute can read the state of a scan")
            changing.add(step)
            cell.append(step)
            outside += [each for each in read if each.op not in changing]
    return cell, outside


def extern_primfunc(
    input_tensors: Sequence[Tensor], primfunc: tir.PrimFunc, name: str = "extern"
) -> Any:
    """Define tensors by a kernel, whose body becomes part of the kernel that reads them.

    Args:
        input_tensors: A tensor for each buffer that `primfunc` only reads, or one for each of its
            buffers. In the second case, a buffer that it updates starts as a copy of its tensor.
        primfunc: A kernel whose parameters are buffers of constant shapes.
        name: The name of the block around the body.

    Returns:
        The tensor that the kernel writes, or a list of them if it writes several.

    Raises:
        IRError: If the tensors do not fit the kernel's parameters.
    """
    func = renew_defs(primfunc)
    stored = {each.buffer.data for each in find_all(func.body, tir.BufferStore)}
    loaded = {each.buffer.data for each in find_all(func.body, tir.BufferLoad)}
    outputs = [each for each in func.buffers if each.data in stored]
    only_read = [each for each in func.buffers if each.data not in stored]
    takers = func.buffers if len(input_tensors) == len(func.buffers) else only_read
    if len(takers) != len(input_tensors) or len(func.params) != len(func.buffers) or not outputs:
        raise IRError(
            f"the kernel must take only buffers, {len(input_tensors)} to read and some to write"
        )
    given = dict(zip(takers, input_tensors, strict=True))
    for buffer, tensor in given.items():
        if buffer.dtype != tensor.dtype or not same_shape(buffer.shape, tensor.shape):
            raise IRError(f"{tensor!r} does not fit the parameter `{buffer.name}`")
    updated = [each for each in outputs if each in given and each.data in loaded]
    body = substitute(func.body, {each: given[each].buffer for each in only_read})
    body = tir.seq([*(_copied(given[each], each) for each in updated), body])
    inputs = tuple(given[each] for each in (*only_read, *updated))
    return _results(ExternStage(name, tuple(outputs), inputs, body, {}))
