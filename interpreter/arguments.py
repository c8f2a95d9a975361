"""Pass arguments as compiled code does: copy strided arrays, and apply the rule for overlap."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from ..analysis.overlap import ParameterUses, Use, conflict_message, declared_views, pointer_of
from ..ir import IRModule, tir
from ..runtime.tensors import host_array, share_memory
from ..runtime.values import is_array
from .errors import InterpreterError
from .expressions import Evaluator
from .matching import Matcher, as_array, as_scalar
from .memory import Pointer


@contextmanager
def dense_copies(args: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    """Yield a graph's arguments with strided arrays copied, and copy any changes back after."""
    copies: list[tuple[np.ndarray, np.ndarray, bytes]] = []

    def dense(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(dense, value))
        if not is_array(value) or (array := host_array(value)).flags.c_contiguous:
            return value
        copies.append((array, np.ascontiguousarray(array), array.tobytes()))
        return copies[-1][1]

    yield dense(args)
    for original, copy, before in copies:
        if original.flags.writeable and copy.tobytes() != before:
            if original.tobytes() != before:
                raise InterpreterError("the function writes two of its arguments, which overlap")
            original[...] = copy


@contextmanager
def bound_parameters(
    func: tir.PrimFunc, args: Sequence[Any], state: Evaluator, mod: IRModule | None
) -> Iterator[None]:
    """Bind a kernel's parameters in `state` for the duration of the `with` block."""
    name = func.attrs.get("global_symbol", "the kernel")
    if len(args) != len(func.params):
        names = ", ".join(param.name for param in func.params)
        raise InterpreterError(
            f"{name} takes {len(func.params)} arguments ({names}), not {len(args)}"
        )
    memory, copies = _match(func, args, state)
    views = declared_views(func)
    for at, pointer in enumerate(map(pointer_of, func.params)):
        if isinstance(state.values[pointer], Pointer):
            covered = _covered_bytes(state, pointer, views[pointer])
            memory.setdefault(at, covered)
    if copies or any(share_memory(*pair) for pair in combinations(memory.values(), 2)):
        uses = ParameterUses({} if mod is None else dict(mod.items()))
        copies = {at: copy for at, copy in copies.items() if uses.of(func)[at] is not Use.READ}
        rule = uses.rule(func)

        def overlap(first: int, second: int) -> bool:
            return (
                first in memory and second in memory and share_memory(memory[first], memory[second])
            )

        for pair in rule.conflicts:
            if overlap(*pair):
                raise InterpreterError(conflict_message(name, func, pair))
        for at, outputs in rule.copies.items():
            if any(overlap(at, output) for output in outputs):
                given = state.values[pointer := pointer_of(func.params[at])]
                state.values[pointer] = replace(given, memory=given.memory.copy())
    state.views |= {buffer: state.make_view(buffer) for buffer in func.buffers}
    yield
    for at, copy in copies.items():
        memory[at][...] = copy


def _match(
    func: tir.PrimFunc, args: Sequence[Any], state: Evaluator
) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray]]:
    """Bind the parameters. Return the arrays, and the dense copies of the strided ones."""
    matcher = Matcher(state.values)
    arrays, copies = {}, {}
    for at, (param, arg) in enumerate(zip(func.params, args, strict=True)):
        what = f"argument `{param.name}`"
        is_buffer = isinstance(param, tir.Buffer)
        if isinstance(arg, Pointer) and is_buffer:
            state.values[param.data] = arg
        elif is_buffer or (param.dtype == "handle" and is_array(arg)):
            array = arrays[at] = as_array(arg, what)
            has_own_strides = is_buffer and param.strides and min(array.strides) > 0
            if not (array.flags.c_contiguous or has_own_strides):
                array = copies[at] = np.ascontiguousarray(array)
                array.flags.writeable = arrays[at].flags.writeable
            if is_buffer:
                matcher.match_buffer(param, array, what)
            else:
                state.values[param] = Pointer.to(array)
        else:
            state.values[param] = as_scalar(arg, param.dtype, what)
    matcher.finish()
    return arrays, copies


def _covered_bytes(state: Evaluator, data: tir.Var, buffers: Sequence[tir.Buffer]) -> np.ndarray:
    """The bytes from a parameter's pointer to the end of its buffers, or else of its memory."""
    pointer, views = state.values[data], list(map(state.make_view, buffers))
    for view in views:
        if not view.fits:
            name = view.buffer.name
            raise InterpreterError(f"`{name}` is out of bounds of the memory that it is given")
    if np.ndim(pointer.start) or np.ndim(pointer.offset):
        return pointer.memory[:0]  # Threads that run in step each have their own pointer.
    stop = max((int(np.max(view.stop)) for view in views), default=pointer.size)
    return pointer.memory[pointer.start :][pointer.offset : max(stop, 0)]
