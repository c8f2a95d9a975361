"""Bytecode mode: run a program one instruction at a time, where a hook can watch each call."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import native
from ..devices import Device
from ..errors import WeftError
from ..tensors import Tensor, empty, tensor
from ..values import ShapeTuple, as_value
from . import bytecode as bc
from .arithmetic import NegativeSize, compute, from_bits, integer_limits, is_float, to_bits
from .call_arguments import explain_bad_argument
from .closures import Closure
from .failures import Reason, failure, locate

if TYPE_CHECKING:
    from .linking import LinkedProgram


class VMInstrumentReturnKind(enum.IntEnum):
    """What an instrument answers before a call."""

    NO_OP = 0
    SKIP_RUN = 1


class CallEvent(NamedTuple):
    """A call that a hook sees, before it runs and again after."""

    kind: str
    """Either "kernel", "function" or "host"."""
    name: str
    callee: Any
    arguments: tuple[Any, ...]
    site: bc.Site


Hook = Callable[[CallEvent, bool, Any], Any]
"""Takes the event, whether the call is yet to run, and its result; may answer `SKIP_RUN`."""


class _Frame:
    """One call of a function. Constants and immediates lie at the negative indices."""

    __slots__ = ("code", "event", "out", "position", "scalars", "values")

    def __init__(
        self, function: bc.Function, arguments: Sequence[Any], constants: list[Any]
    ) -> None:
        self.code = function.code
        self.position = 0
        self.values = [*arguments, *[None] * (function.value_count - len(arguments)), *constants]
        self.scalars = [*[0] * function.scalar_count, *function.immediates[::-1]]
        self.out = 0
        """The caller's register for the result."""
        self.event: CallEvent | None = None

    def read(self, registers: Sequence[int]) -> tuple[Any, ...]:
        return tuple([self.values[each] for each in registers])

    def read_scalars(self, registers: Sequence[int]) -> list[int]:
        return [self.scalars[each] for each in registers]


class Interpreter:
    """Runs bytecode. Calls between functions use a list of frames, not Python's stack."""

    def __init__(self, linked: LinkedProgram, hook: Hook | None = None) -> None:
        self.program = linked.program
        self.hook = hook
        self._code = linked.code
        self._constants = linked.constants()[::-1]
        self._kernels = [linked.code.kernel(each.symbol) for each in self.program.kernels]
        self._copied_constants: dict[tuple[bc.Value, Device], Tensor] = {}
        self._fail = partial(failure, self.program)

    def run(self, function: int, arguments: tuple[Any, ...]) -> Any:
        try:
            values = as_value(arguments)
        except (WeftError, RecursionError):
            explain_bad_argument(*self.program.functions[function][:2], arguments)
            raise
        frames = [_Frame(self.program.functions[function], values, self._constants)]
        while True:
            frame = frames[-1]
            instruction = frame.code[frame.position]
            frame.position += 1
            if type(instruction) is bc.Return:
                result = frames.pop().values[instruction.value]
                if not frames:
                    return result
                frames[-1].values[frame.out] = result
                self._after(frame.event, result)
            elif callee := _HANDLERS[type(instruction)](self, frame, instruction):
                if len(frames) == bc.MAX_CALL_DEPTH:
                    raise self._fail(Reason.DEPTH, getattr(instruction, "site"))  # noqa: B009
                frames.append(callee)

    # Scalars and checks

    def _compute(self, frame: _Frame, op: bc.Compute) -> None:
        left, right = frame.scalars[op.left], frame.scalars[op.right]
        try:
            frame.scalars[op.out] = compute(op.operation, left, right)
        except NegativeSize:
            raise self._fail(Reason.NEGATIVE, op.site, min(left, right)) from None
        except ZeroDivisionError:
            raise self._fail(Reason.DIVISION, op.site) from None
        except OverflowError:
            raise self._fail(Reason.OVERFLOW, op.site, left, right) from None

    def _select(self, frame: _Frame, op: bc.Select) -> None:
        scalars = frame.scalars
        scalars[op.out] = scalars[op.if_true if scalars[op.condition] else op.if_false]

    def _check_type(self, frame: _Frame, op: bc.CheckType) -> None:
        value = frame.values[op.value]
        if op.kind == bc.Kind.TENSOR:
            fits = isinstance(value, Tensor) and op.length in (bc.ANY_COUNT, len(value.shape))
            fits = fits and op.dtype in ("", value.dtype)
        elif op.kind == bc.Kind.FUNCTION:
            fits = callable(value)
        else:
            fits = type(value) is (ShapeTuple if op.kind == bc.Kind.SHAPE else tuple)
            fits = fits and op.length in (bc.ANY_COUNT, len(value))
        if not fits:
            raise self._fail(Reason.TYPE, op.site, value=value)

    def _check_size(self, frame: _Frame, op: bc.CheckSize) -> None:
        actual, expected = frame.scalars[op.actual], frame.scalars[op.expected]
        if actual != expected:
            raise self._fail(Reason.SIZE, op.site, actual, expected)

    def _require(self, frame: _Frame, op: bc.Require) -> None:
        if not frame.scalars[op.condition]:
            raise self._fail(Reason.REQUIREMENT, op.site)

    def _assert(self, frame: _Frame, op: bc.Assert) -> None:
        if not frame.scalars[op.condition]:
            raise self._fail(Reason.ASSERTION, op.site, value=frame.values[op.shown])

    def _load_size(self, frame: _Frame, op: bc.LoadSize) -> None:
        value = frame.values[op.value]
        frame.scalars[op.out] = (value.shape if isinstance(value, Tensor) else value)[op.axis]

    def _load_bytes(self, frame: _Frame, op: bc.LoadBytes) -> None:
        frame.scalars[op.out] = frame.values[op.tensor].nbytes

    def _load_writable(self, frame: _Frame, op: bc.LoadWritable) -> None:
        value = frame.values[op.tensor]
        frame.scalars[op.out] = int(type(value) is not Tensor or np.asarray(value).flags.writeable)

    def _overlap(self, frame: _Frame, op: bc.Overlap) -> None:
        first, second = pair = frame.read((op.first, op.second))
        start = max(each.data_ptr() for each in pair)
        stop = min(each.data_ptr() + each.nbytes for each in pair)
        frame.scalars[op.out] = int(start < stop and first.device == second.device)

    def _load_element(self, frame: _Frame, op: bc.LoadElement) -> None:
        value = frame.values[op.value]
        elements = np.asarray(value if isinstance(value, (Tensor, int)) else ())
        if elements.dtype.kind not in "biu" or elements.size != op.length:
            raise self._fail(Reason.TYPE, op.site, value=value)
        frame.scalars[op.out] = to_bits(elements.item(op.position), "int64")

    def _unbox(self, frame: _Frame, op: bc.Unbox) -> None:
        value = frame.values[op.value]
        if is_float(op.dtype):
            fits = isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 64)
        else:
            least, greatest = integer_limits(op.dtype)
            fits = isinstance(value, int) and least <= value <= greatest
        if not fits:
            raise self._fail(Reason.TYPE, op.site, value=value)
        frame.scalars[op.out] = to_bits(value, op.dtype)

    # Values

    def _box(self, frame: _Frame, op: bc.Box) -> None:
        frame.values[op.out] = from_bits(frame.scalars[op.scalar], op.dtype)

    def _make_shape(self, frame: _Frame, op: bc.MakeShape) -> None:
        frame.values[op.out] = ShapeTuple(frame.read_scalars(op.sizes))

    def _make_tuple(self, frame: _Frame, op: bc.MakeTuple) -> None:
        frame.values[op.out] = frame.read(op.fields)

    def _make_closure(self, frame: _Frame, op: bc.MakeClosure) -> None:
        frame.values[op.out] = Closure(self, op.function, frame.read(op.captured))

    def _get_field(self, frame: _Frame, op: bc.GetField) -> None:
        frame.values[op.out] = frame.values[op.fields][op.position]

    def _move(self, frame: _Frame, op: bc.Move) -> None:
        frame.values[op.out] = frame.values[op.source]

    def _kill(self, frame: _Frame, op: bc.Kill) -> None:
        frame.values[op.value] = None

    # Memory

    def _alloc_storage(self, frame: _Frame, op: bc.AllocStorage) -> None:
        self._allocate(frame, op, [frame.scalars[op.size]], "uint8")

    def _alloc_tensor(self, frame: _Frame, op: bc.AllocTensor) -> None:
        self._allocate(frame, op, frame.read_scalars(op.sizes), op.dtype)

    def _allocate(
        self, frame: _Frame, op: bc.AllocStorage | bc.AllocTensor, shape: list[int], dtype: str
    ) -> None:
        try:
            frame.values[op.out] = empty(shape, dtype, op.device)
        except WeftError as error:
            if op.device != "cpu":
                raise locate(error, self.program.sites[op.site]) from None
            raise self._fail(Reason.MEMORY, op.site, frame.scalars[op.size]) from None

    def _copy_if(self, frame: _Frame, op: bc.CopyIf) -> None:
        source = frame.values[op.source]
        try:
            is_copied = frame.scalars[op.condition]
            frame.values[op.out] = source.copyto(source.device) if is_copied else source
        except WeftError as error:
            raise locate(error, self.program.sites[op.site]) from None

    def _view(self, frame: _Frame, op: bc.View) -> None:
        shape, offset = frame.read_scalars(op.sizes), frame.scalars[op.offset]
        frame.values[op.out] = frame.values[op.source].view(shape, op.dtype, offset)

    # Control

    def _jump(self, frame: _Frame, op: bc.Jump) -> None:
        frame.position = op.target

    def _jump_unless(self, frame: _Frame, op: bc.JumpUnless) -> None:
        if not frame.scalars[op.condition]:
            frame.position = op.target

    def _call_kernel(self, frame: _Frame, op: bc.CallKernel) -> None:
        kernel, entry = self.program.kernels[op.kernel], self._kernels[op.kernel]
        site, device = self.program.sites[op.site], Device(kernel.device)
        try:
            placed = [self._placed(frame, operand, device) for operand in op.tensors]
        except WeftError as error:
            raise locate(error, site) from None
        tensors, scalars = iter(placed), iter(frame.read_scalars(op.scalars))
        arguments: list[Any] = [next(tensors if slot == "t" else scalars) for slot in kernel.layout]
        words = [each if type(each) is int else each.data_ptr() for each in arguments]
        slots = (ctypes.c_int64 * (len(words) + 1))(*words)
        event, runs = self._before("kernel", kernel.name, entry, arguments, op.site)
        if runs:
            if status := entry(ctypes.addressof(slots), self._code.context):
                if (error := native.take_packed_error()) is not None:
                    raise locate(error, site)
                raise self._fail(Reason.KERNEL, op.site, op.kernel, status)
            self._after(event, None)
        for operand, used, is_written in zip(op.tensors, placed, kernel.writes, strict=True):
            if is_written and operand >= 0 and used is not frame.values[operand]:
                frame.values[operand].copyfrom(used)
        if op.out is not None:
            frame.scalars[op.out] = slots[len(words)]

    def _placed(self, frame: _Frame, operand: bc.Value, device: Device) -> Tensor:
        """A tensor, or else a copy of it on `device`. A constant is copied only once."""
        own = frame.values[operand]
        if own.device == device:
            return own
        if operand >= 0:
            return tensor(own, device)
        if (operand, device) not in self._copied_constants:
            self._copied_constants[operand, device] = tensor(own, device)
        return self._copied_constants[operand, device]

    def _call_function(self, frame: _Frame, op: bc.CallFunction) -> _Frame | None:
        return self._enter(op, op.function, frame.read(op.arguments))

    def _enter(
        self, op: bc.CallFunction | bc.CallValue, function_id: int, arguments: tuple[Any, ...]
    ) -> _Frame | None:
        function = self.program.functions[function_id]
        callee = _Frame(function, arguments, self._constants)
        callee.out = op.out
        if self.hook is None:
            return callee
        closure = Closure(self, function_id)
        callee.event, runs = self._before("function", function.name, closure, arguments, op.site)
        return callee if runs else None

    def _call_value(self, frame: _Frame, op: bc.CallValue) -> _Frame | None:
        callee, arguments = frame.values[op.callee], frame.read(op.arguments)
        if type(callee) is Closure and callee.engine.program is self.program:
            arity = len(self.program.functions[callee.function].parameters) - len(callee.captured)
            if len(arguments) != arity:
                raise self._fail(Reason.ARITY, op.site, len(arguments), arity)
            return self._enter(op, callee.function, arguments + callee.captured)
        name = getattr(callee, "__name__", type(callee).__name__)
        event, runs = self._before("host", name, callee, arguments, op.site)
        if runs:
            try:
                frame.values[op.out] = as_value(callee(*arguments))
            except Exception as error:
                raise locate(error, self.program.sites[op.site])  # noqa: B904
            self._after(event, frame.values[op.out])
        return None

    def _before(
        self, kind: str, name: str, callee: Any, arguments: Sequence[Any], site: int
    ) -> tuple[CallEvent | None, bool]:
        """Tell the hook of a call. Gives the event, and whether the call is to run."""
        if self.hook is None:
            return None, True
        event = CallEvent(kind, name, callee, tuple(arguments), self.program.sites[site])
        return event, self.hook(event, True, None) != VMInstrumentReturnKind.SKIP_RUN

    def _after(self, event: CallEvent | None, result: Any) -> None:
        if event is not None and self.hook is not None:
            self.hook(event, False, result)


_HANDLERS: dict[type, Callable[[Interpreter, _Frame, Any], _Frame | None]] = {
    kind: getattr(Interpreter, f"_{bc.mnemonic(kind)}")
    for kind in bc.INSTRUCTIONS.values()
    if kind is not bc.Return
}
