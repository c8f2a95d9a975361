"""Generate bytecode for the operators that the VM runs itself, such as allocations and views."""

from __future__ import annotations

from collections.abc import Callable

from ...ir import dtype_info, relax, tir
from ...ir.relax import Call, Expr
from ...passes.memory.plan import planned_interval
from ...runtime.devices import DLPACK_DEVICE_TYPES
from ...runtime.dtypes import DTYPE_CODES
from ...runtime.vm import bytecode as bc
from ...runtime.vm.bytecode import Kind
from .assembler import Assembler
from .kernel_calls import Unboxed, call_kernel
from .operands import Operands
from .overlap import Region
from .scalars import byte_count
from .shape_checks import Facts, check_type, record, share_memory, sizes_of, unbox

Sizes = tuple[bc.Scalar, ...]

TO_DEVICE = "vm.builtin.to_device"


def _text(gen: Operands, leaf: Expr, what: str) -> str:
    if not isinstance(leaf, (relax.StringImm, relax.DataTypeImm)):
        raise gen.asm.error(f"{what} must be known at compile time")
    return leaf.value


def _element_type(asm: Assembler, sizes: Sizes, dtype: str) -> tuple[Sizes, str]:
    """The lanes of a vector dtype are a tensor's last axis."""
    info = dtype_info(dtype)
    if info.scalar not in DTYPE_CODES or info.scalable:
        raise asm.error(f"a tensor cannot have the dtype {dtype}")
    return (*sizes, asm.immediate(info.lanes)) if info.is_vector else sizes, info.scalar


def _integer(gen: Operands, leaf: Expr, subject: str) -> bc.Scalar:
    if isinstance(leaf, relax.PrimValue):
        return gen.scalar(tir.cast(leaf.value, "int64"))
    return unbox(gen.asm, gen.value(leaf), "int64", subject)


def _new_tensor(asm: Assembler, sizes: Sizes, dtype: str) -> bc.Value:
    sizes, dtype = _element_type(asm, sizes, dtype)
    size = byte_count(asm, sizes, dtype)
    out = asm.make(bc.AllocTensor, sizes, dtype, size, "cpu")
    asm.unwritten.add(out)
    return _record_allocation(asm, out, sizes, dtype, size)


def _record_allocation(
    asm: Assembler, out: bc.Value, sizes: Sizes, dtype: str, size: bc.Scalar
) -> bc.Value:
    asm.known[bc.LoadBytes, out] = size
    asm.known[bc.LoadWritable, out] = asm.immediate(1)
    asm.known[Region, out] = Region(out)
    return record(asm, out, Kind.TENSOR, sizes, dtype)


def _bytes_of(asm: Assembler, source: bc.Value) -> bc.Scalar:
    check_type(asm, source, Facts(Kind.TENSOR), "the viewed value")
    return asm.load(bc.LoadBytes, source)


def _make_view(
    asm: Assembler, source: bc.Value, offset: bc.Scalar, sizes: Sizes, dtype: str, size: bc.Scalar
) -> bc.Value:
    out = asm.make(bc.View, source, offset, sizes, dtype, size)
    asm.known[bc.LoadBytes, out] = size
    share_memory(asm, source, out)
    return record(asm, out, Kind.TENSOR, sizes, dtype)


def _checked_view(
    asm: Assembler, source: bc.Value, offset: bc.Scalar, sizes: Sizes, dtype: str
) -> bc.Value:
    sizes, dtype = _element_type(asm, sizes, dtype)
    size, zero = byte_count(asm, sizes, dtype), asm.immediate(0)
    misfit = asm.compute("and", offset, asm.immediate(dtype_info(dtype).itemsize - 1))
    starts_well = asm.compute(
        "and", asm.compute("le", zero, offset), asm.compute("eq", misfit, zero)
    )
    asm.require(starts_well, f"{asm.subject}: the offset is negative, or no multiple of a {dtype}")
    inside = asm.compute("le", asm.compute("add", offset, size), _bytes_of(asm, source))
    asm.require(inside, f"{asm.subject}: the tensor is out of bounds of its storage")
    return _make_view(asm, source, offset, sizes, dtype, size)


def _alloc_tensor(gen: Operands, call: Call) -> bc.Value:
    return _new_tensor(gen.asm, gen.sizes(call.args[0]), _text(gen, call.args[1], "a dtype"))


def _alloc_storage(gen: Operands, call: Call) -> bc.Value:
    asm = gen.asm
    asm.subject = "allocating storage"
    size = byte_count(asm, gen.sizes(call.args[0]), _text(gen, call.args[2], "a dtype"))
    return _record_allocation(asm, asm.make(bc.AllocStorage, size, "cpu"), (size,), "uint8", size)


def _tensor_in_storage(gen: Operands, call: Call) -> bc.Value:
    storage, offset, shape, dtype, *_ = call.args
    start, element = _integer(gen, offset, "the offset"), _text(gen, dtype, "a dtype")
    asm, memory = gen.asm, gen.value(storage)
    out = _checked_view(asm, memory, start, gen.sizes(shape), element)
    is_whole = asm.known.get((Region, memory)) == Region(memory)
    if is_whole and isinstance(offset, relax.PrimValue) and isinstance(shape, relax.ShapeExpr):
        stretch = planned_interval(offset.value, shape.values, element)
        asm.known[Region, out] = Region(memory, stretch)
    return out


def _view(gen: Operands, call: Call) -> bc.Value:
    asm, (data, *rest), info = gen.asm, call.args, call.struct_info
    # An operand that is left out is an empty tuple.
    shape, _, offset = (
        None if isinstance(each.struct_info, relax.TupleStructInfo) else each for each in rest
    )
    assert isinstance(info, relax.TensorStructInfo)
    if info.ndim == -1 or not info.dtype:
        return gen.call_host("vm.builtin.view", *call.args)
    source = gen.value(data)
    own = Facts(Kind.TENSOR, info.ndim)
    sizes = sizes_of(asm, source, own, "the viewed value") if shape is None else gen.sizes(shape)
    start = asm.immediate(0) if offset is None else _integer(gen, offset, "the offset")
    return _checked_view(asm, source, start, sizes, info.dtype)


def _reshape(gen: Operands, call: Call) -> bc.Value:
    asm, (data, shape), info = gen.asm, call.args, call.struct_info
    assert isinstance(info, relax.TensorStructInfo)
    source, sizes = gen.value(data), gen.sizes(info.shape or shape)
    check_type(asm, source, Facts(Kind.TENSOR, dtype=info.dtype), "the reshaped value")
    size, available = byte_count(asm, sizes, info.dtype), _bytes_of(asm, source)
    message = f"{asm.subject}: a reshape cannot change the number of elements"
    asm.require(asm.compute("eq", size, available), message)
    return _make_view(asm, source, asm.immediate(0), sizes, info.dtype, size)


def _rank(call: Call) -> int:
    assert isinstance(call.struct_info, relax.ShapeStructInfo)
    return call.struct_info.ndim


def _shape_of(gen: Operands, call: Call) -> bc.Value:
    wanted = Facts(Kind.TENSOR, _rank(call))
    return gen.make_shape(sizes_of(gen.asm, gen.value(call.args[0]), wanted, "the operand"))


def _tensor_to_shape(gen: Operands, call: Call) -> bc.Value:
    asm, source, count = gen.asm, gen.value(call.args[0]), _rank(call)
    site = asm.site(f"the sizes of a shape must be a tensor of {count} integer(s)")
    sizes = tuple(asm.new_scalar() for _ in range(count))
    for index, size in enumerate(sizes):
        asm.emit(bc.LoadElement(size, source, index, count, site))
    return gen.make_shape(sizes)


def _shape_to_tensor(gen: Operands, call: Call) -> bc.Value:
    asm, sizes = gen.asm, gen.sizes(call.args[0])
    target = tir.decl_buffer([len(sizes)], "int64", "sizes")
    params = [tir.Var(f"size{axis}", "int64") for axis in range(len(sizes))]
    stores = [tir.BufferStore(target, param, [axis]) for axis, param in enumerate(params)]
    name = asm.tables.add_kernel(tir.PrimFunc([target, *params], tir.seq(stores)), "shape")
    out = _new_tensor(asm, (asm.immediate(len(sizes)),), "int64")
    call_kernel(asm, name, [out, *(Unboxed(size, "int64") for size in sizes)])
    return out


def _to_vdevice(gen: Operands, call: Call) -> bc.Value:
    (data,), target = call.args, call.attrs.dst_vdevice
    origin = getattr(data.struct_info, "vdevice", None)
    source = _device_kind((origin.target if origin else gen.asm.tables.target).kind)
    place = _device_kind(target.target.kind)
    if place == source == "cpu":
        return gen.value(data)
    return gen.call_host(TO_DEVICE, data, relax.StringImm(f"{place}:{target.vdevice_id}"))


def _device_kind(target_kind: str) -> str:
    return target_kind if target_kind in DLPACK_DEVICE_TYPES else "cpu"


def condition_of(gen: Operands, leaf: Expr) -> bc.Scalar:
    """A scalar that is not zero if a leaf is true."""
    if isinstance(leaf, relax.PrimValue):
        return gen.scalar(tir.cast(leaf.value, "bool"), wraps=True)
    return _truth_of(gen.asm, gen.value(leaf), leaf.struct_info)


def _truth_of(asm: Assembler, value: bc.Value, info: relax.StructInfo) -> bc.Scalar:
    """A scalar that is not zero if `value`, a number or a tensor of one, is not."""
    dtype = getattr(info, "dtype", "") or "bool"
    element = dtype_info(dtype)
    if element.is_float and isinstance(info, relax.PrimStructInfo):
        return _without_sign(asm, unbox(asm, value, dtype, "a condition"), 64)
    if element.is_float:
        check_type(asm, value, Facts(Kind.TENSOR, dtype=dtype), "a condition")
        size = asm.immediate(element.itemsize)
        asm.require(asm.compute("eq", _bytes_of(asm, value), size), "a condition is one element")
        value = _make_view(asm, value, asm.immediate(0), (), f"uint{8 * element.itemsize}", size)
    out = asm.new_scalar()
    asm.emit(bc.LoadElement(out, value, 0, 1, asm.site("a condition must be one bool or integer")))
    return _without_sign(asm, out, element.bits) if element.is_float else out


def _without_sign(asm: Assembler, scalar: bc.Scalar, bits: int) -> bc.Scalar:
    return asm.compute("and", scalar, asm.immediate((1 << (bits - 1)) - 1))


def _assert(gen: Operands, call: Call) -> None:
    condition, template, *shown = call.args
    holds, values = condition_of(gen, condition), gen.pack(shown)
    gen.asm.emit(bc.Assert(holds, values, gen.asm.site(_text(gen, template, "the format"))))
    gen.asm.emit(bc.Kill(values))


def _make_closure(gen: Operands, call: Call) -> bc.Value:
    function, captured = call.args
    tables = gen.asm.tables
    if not isinstance(function, relax.GlobalVar) or not hasattr(tables.mod[function], "params"):
        raise gen.asm.error("a closure is made of one of the module's functions")
    values = gen.unpack(captured)
    if len(values) > len(tables.mod[function].params):
        raise gen.asm.error(f"`{function.name_hint}` has fewer parameters than it is to capture")
    return gen.asm.make(bc.MakeClosure, tables.function(function), values)


def _invoke_closure(gen: Operands, call: Call) -> bc.Value:
    return gen.call_value(call.args[0], gen.unpack(call.args[1]), call.struct_info)


OPERATORS: dict[str, Callable[[Operands, Call], bc.Value | None]] = {
    "assert_op": _assert,
    "builtin.alloc_tensor": _alloc_tensor,
    "invoke_closure": _invoke_closure,
    "invoke_pure_closure": _invoke_closure,
    "make_closure": _make_closure,
    "memory.view": _view,
    "null_value": lambda gen, _: gen.asm.tables.constant(None),
    "reshape": _reshape,
    "shape_of": _shape_of,
    "shape_to_tensor": _shape_to_tensor,
    "tensor_to_shape": _tensor_to_shape,
    "to_vdevice": _to_vdevice,
    "vm.alloc_storage": _alloc_storage,
    "vm.alloc_tensor": _tensor_in_storage,
    "vm.kill_object": lambda gen, call: gen.kill(call.args[0]),
}
