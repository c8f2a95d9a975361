"""Emit calls of kernels, C functions and packed functions, and the intrinsics on pointers."""

from __future__ import annotations

from typing import Protocol

from ...analysis.call_graph import EXTERN_CALLS, CallGraph
from ...ir import dtype_info, tir
from ...passes.loop.buffer_layout import symbolic_sizes
from ...passes.loop.rewriting import walk_code
from ..failures import Failure, refusal
from .arithmetic import convert, from_memory, memory_type, register_type
from .calling_convention import MAX_NESTED_CALLS, from_slot, result_dtype, to_slot
from .frame import Frame, Service
from .ir_builder import I8, I32, I64, VOID, Function, Value
from .memory import Location
from .prefetch import prefetch

PACKED_CALLS = ("tvm_call_packed", "tvm_call_cpacked")
_HINTS = ("assume", "ignore_loop_partition", "start_profile_intrinsic", "end_profile_intrinsic")
_LLVM_ON_FLOATS = {"sqrt": 1, "fabs": 1, "minnum": 2, "maxnum": 2, "fma": 3, "fmuladd": 3}
_LLVM_ON_INTEGERS = {
    **dict.fromkeys(("ctpop", "bitreverse"), 1),
    **dict.fromkeys(("sadd.sat", "uadd.sat", "ssub.sat", "usub.sat"), 2),
    **dict.fromkeys(("fshl", "fshr"), 3),
}
"""With their arities. Every target has these; LLVM aborts the process on one that it lacks."""


class Emitter(Protocol):
    """What emits a call's arguments, which may be calls themselves."""

    frame: Frame
    code: Function

    def value(self, expr: tir.PrimExpr) -> Value: ...

    def value_as(self, expr: tir.PrimExpr, dtype: str) -> Value: ...

    def location(self, access: tir.BufferLoad | tir.BufferStore) -> Location: ...


def emit_call(emitter: Emitter, call: tir.Call) -> Value:
    code, result = emitter.code, register_type(call.dtype)
    if (callee := emitter.frame.unit.graph.callee(call)) is not None:
        return _call_prim_func(emitter, call, callee)
    match call.op, call.args:
        case str(name), (tir.StringImm(value=symbol), *args) if name in EXTERN_CALLS:
            return _call_c(emitter, call, symbol, args)
        case str(name), (tir.StringImm(value=symbol), *args) if name in PACKED_CALLS:
            return _call_packed(emitter, call, symbol, args)
        case "call_llvm_intrin" | "call_llvm_pure_intrin", (tir.StringImm(value=name), *args):
            return _call_llvm(emitter, call, name.removeprefix("llvm."), args)
        case "address_of", (tir.BufferLoad() as element,):
            buffer, index, *_ = emitter.location(element)
            return _moved(emitter.value(buffer.data), index.lane(0), buffer.dtype)
        case "tvm_access_ptr", (annotation, tir.PrimExpr(dtype="handle") as data, offset, *_):
            return _moved(emitter.value(data), emitter.value_as(offset, "int64"), annotation.dtype)
        case "handle_add_byte_offset" | "ptr_byte_offset", (
            tir.PrimExpr(dtype="handle") as data,
            offset,
            *_,
        ):
            return _moved(emitter.value(data), emitter.value_as(offset, "int64"), "uint8")
        case "isnullptr", (pointer,):
            return emitter.value_as(pointer, "handle").equals(0)
        case "prefetch", (tir.PrimExpr(dtype="handle") as address, *_):
            prefetch(emitter.value(address))
            return _nothing(emitter, call)
        case "vscale", ():
            return code.constant(result, 1)
        case str(name), _ if name in (*_HINTS, "undef", "type_annotation"):
            return _nothing(emitter, call)
        case "call_external_kernel", _:
            raise refusal("T.call_kernel needs the target cuda or opencl", call)
        case str(name), _:
            raise refusal(f"T.{name} has no meaning on a CPU", call)
        case target, _:
            raise refusal(f"a kernel can call only prim_funcs, and `{target!r}` is none", call)


def _nothing(emitter: Emitter, call: tir.Call) -> Value:
    result = register_type(call.dtype)
    return emitter.code.fresh(VOID) if result == VOID else emitter.code.constant(result, 0)


def _moved(pointer: Value, count: Value, dtype: str) -> Value:
    return pointer.code.element(pointer, I8, count * dtype_info(dtype).itemsize)


def _call_llvm(emitter: Emitter, call: tir.Call, name: str, args: list[tir.PrimExpr]) -> Value:
    is_float = register_type(call.dtype).is_float
    known = _LLVM_ON_FLOATS if is_float else _LLVM_ON_INTEGERS
    family = next((each for each in known if f"{name}.".startswith(f"{each}.")), None)
    if family is None or not (is_float or dtype_info(call.dtype).is_integer):
        listed = f"those for {call.dtype} are: {', '.join(known)}"
        raise refusal(f"cannot call the LLVM intrinsic {name!r}", call, listed)
    # The classic dialect counts the operands before it gives them.
    operands = args[1:] if len(args) == known[family] + 1 else args
    if [each.dtype for each in operands] != [call.dtype] * known[family]:
        raise refusal(f"llvm.{family} takes {known[family]} operand(s) of {call.dtype}", call)
    first, *others = map(emitter.value, operands)
    return first.intrinsic(family, *others)


def _call_c(emitter: Emitter, call: tir.Call, symbol: str, args: list[tir.PrimExpr]) -> Value:
    if not symbol.isidentifier() or not symbol.isascii():
        raise refusal(f"{symbol!r} is not the name of a C function", call)
    code, arguments = emitter.code, [_c_argument(emitter, arg) for arg in args]
    # On x86-64 a function such as `printf` must be told how many floats are in registers.
    # That is all that a variadic call adds there, so it suits the other functions too.
    variadic = code.module.cpu.architecture == "x86_64"
    return code.call(register_type(call.dtype), symbol, arguments, "nobuiltin", variadic)


def _c_argument(emitter: Emitter, arg: tir.PrimExpr) -> Value:
    """C passes what is smaller than an `int` as one."""
    info = dtype_info(arg.dtype)
    if info.kind == "void":
        raise refusal("an argument needs a value", arg)
    promoted = not info.is_float and not info.is_vector and info.bits < 32
    return emitter.value_as(arg, "int32" if promoted else arg.dtype)


def _call_prim_func(emitter: Emitter, call: tir.Call, func: tir.PrimFunc) -> Value:
    frame, code = emitter.frame, emitter.code
    args = CallGraph.arguments(call)
    if len(args) != len(func.params):
        raise refusal(f"the callee takes {len(func.params)} arguments, not {len(args)}", call)
    values = []
    for param, arg in zip(func.params, args, strict=True):
        dtype = "handle" if isinstance(param, tir.Buffer) else param.dtype
        if (dtype == "handle") != (arg.dtype == "handle") or arg.dtype == "void":
            raise refusal(f"the parameter `{param.name}` is {dtype}, not {arg.dtype}", call)
        values.append(emitter.value(tir.cast(arg, dtype)))
    shapes = {pointer: owner.shape for pointer, owner in frame.owners.items()}
    sizes = CallGraph.callee_sizes(func, args, shapes)
    used = set(walk_code(func.body))
    for size in symbolic_sizes(func):
        if size not in sizes and size in used:
            message = f"a pointer does not say what the callee's size `{size.name}` is"
            raise refusal(message, call, "pass the size as a scalar parameter")
        values.append(emitter.value_as(sizes.get(size, tir.convert(0)), size.dtype))
    message = f"calls of prim_funcs are nested more than {MAX_NESTED_CALLS} deep"
    frame.require(frame.depth < MAX_NESTED_CALLS, Failure(message, "RecursionError", call))
    returned = result_dtype(func) or "int32"
    slot = code.stack(memory_type(returned), code.constant(memory_type(returned), 0))
    arguments = [frame.context, frame.depth + 1, slot, *values]
    frame.propagate(code.call(I32, frame.unit.symbols[func], arguments))
    if call.dtype == "void":
        return _nothing(emitter, call)
    value = from_memory(code.load(memory_type(returned), slot), returned)
    return convert(value, returned, call.dtype).splat(dtype_info(call.dtype).lanes)


def _call_packed(emitter: Emitter, call: tir.Call, name: str, args: list[tir.PrimExpr]) -> Value:
    """Call a registered function; `runtime.native.packed_calls` defines the arguments."""
    frame, code = emitter.frame, emitter.code
    kinds, slots = [_kind(call)], [code.constant(I64, 0)]
    for arg in args:
        if isinstance(arg, tir.Call) and arg.op == "tvm_stack_make_array":
            dtype, data, shape = _tensor_parts(emitter, arg)
            kinds.append(f"{dtype}:{len(shape)}")
            slots += [to_slot(data, "handle"), *shape]
        else:
            kinds.append(_kind(arg))
            slots.append(to_slot(emitter.value(arg), arg.dtype))
    area = code.stack(f"[{len(slots)} x i64]")
    for position, slot in enumerate(slots):
        code.store(slot, code.element(area, I64, position), 8)
    arguments = code.string(name), code.string(" ".join(kinds)), area
    status = frame.service(Service.CALL_PACKED, I32, *arguments)
    frame.require(status.equals(0), Failure(f"the call of `{name}` failed", "RuntimeError", call))
    if call.dtype == "void":
        return _nothing(emitter, call)
    return from_slot(code.load(I64, area, 8), call.dtype)


def _kind(value: tir.PrimExpr) -> str:
    info = dtype_info(value.dtype)
    if info.is_vector:
        raise refusal(f"a packed call cannot pass a {value.dtype}", value)
    return "string" if isinstance(value, tir.StringImm) else info.kind


def _tensor_parts(emitter: Emitter, array: tir.Call) -> tuple[str, Value, list[Value]]:
    match array.args:
        case (
            data,
            tir.Call(op="tvm_stack_make_shape") as shape,
            tir.IntImm(value=0),
            _,
            element,
            offset,
        ):
            first = emitter.value_as(offset, "int64")
            pointer = _moved(emitter.value_as(data, "handle"), first, element.dtype)
            return element.dtype, pointer, [emitter.value_as(size, "int64") for size in shape.args]
    raise refusal("a packed call can pass only compact tensors of a written-out shape", array)
