"""Call a kernel: check its arguments against its buffers, and find its symbolic sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...analysis.overlap import Use, declared_views
from ...ir import Span, dtype_info, tir
from ...passes.loop.buffer_layout import fits_in, symbolic_sizes
from ...runtime.vm import bytecode as bc
from ...runtime.vm.bytecode import ANY_COUNT, Kind
from ..llvm.calling_convention import result_dtype
from .assembler import Assembler
from .overlap import separated
from .scalars import check_fits, evaluate
from .shape_checks import Facts, Matcher, check_type, unbox


class Unboxed(NamedTuple):
    """An argument that is already in a scalar register."""

    scalar: bc.Scalar
    dtype: str


def takes_tensor(param: tir.Buffer | tir.Var) -> bool:
    return isinstance(param, tir.Buffer) or param.dtype == "handle"


def slot_layout(func: tir.PrimFunc) -> str:
    own = "".join("t" if takes_tensor(param) else "s" for param in func.params)
    return own + "s" * len(symbolic_sizes(func))


def call_kernel(
    asm: Assembler,
    name: str,
    arguments: Sequence[bc.Value | Unboxed],
    spans: Sequence[Span | None] | None = None,
) -> bc.Scalar | None:
    """Emit the checks and the call, and give the kernel's result if it has one.

    `spans` are where to report each argument, if not at the call.
    """
    func, call_span = asm.tables.prim_funcs[name], asm.span
    if len(arguments) != len(func.params):
        raise asm.error(f"`{name}` takes {len(func.params)} argument(s), not {len(arguments)}")
    sizes: dict[tir.Var, bc.Scalar] = {}
    matcher = Matcher(asm, sizes)
    tensors: dict[int, bc.Value] = {}
    uses = asm.tables.uses.of(func)
    for index, (param, argument) in enumerate(zip(func.params, arguments, strict=True)):
        asm.span = (spans[index] if spans else None) or call_span
        subject = f"the parameter `{param.name}` of `{name}`"
        if not takes_tensor(param):
            assert isinstance(param, tir.Var)
            matcher.equate(_scalar(asm, argument, param.dtype, subject), param, subject)
        elif isinstance(argument, Unboxed):
            raise asm.error(f"{subject} must be a tensor, but it is a scalar")
        else:
            _match_buffer(asm, matcher, argument, param, subject)
            if uses[index] is Use.WRITTEN:
                is_writable = asm.load(bc.LoadWritable, argument)
                asm.require(is_writable, f"{subject} is written, but it is a constant or read-only")
            tensors[index] = argument
    matcher.finish()
    asm.span = call_span
    _check_pointers(asm, name, tensors, sizes)
    own = [param for param in func.params if isinstance(param, tir.Var) and not takes_tensor(param)]
    scalars = tuple(evaluate(asm, var, sizes) for var in (*own, *asm.tables.sizes_of(name)))
    out = None if result_dtype(func) is None else asm.new_scalar()
    with separated(asm, name, tensors) as apart:
        asm.emit(bc.CallKernel(out, asm.tables.kernel(name), apart, scalars, asm.site()))
    return out


def _check_pointers(
    asm: Assembler, name: str, tensors: dict[int, bc.Value], sizes: dict[tir.Var, bc.Scalar]
) -> None:
    """Check that the tensor for each `T.handle` holds the views that the kernel declares of it."""
    func = asm.tables.prim_funcs[name]
    handles = {param: at for at in tensors if isinstance(param := func.params[at], tir.Var)}
    views = declared_views(func) if handles else {}
    for param, at in handles.items():
        available = tir.Var("available", "int64")
        values = sizes | {available: asm.load(bc.LoadBytes, tensors[at])}
        for view in views[param]:
            message = f"`{view.name}` is out of bounds of the tensor for `{param.name}` of `{name}`"
            asm.require(evaluate(asm, fits_in(view, available), values), message)


def _scalar(asm: Assembler, argument: bc.Value | Unboxed, dtype: str, subject: str) -> bc.Scalar:
    if not isinstance(argument, Unboxed):
        return unbox(asm, argument, dtype, subject)
    if dtype_info(argument.dtype).is_float != dtype_info(dtype).is_float:
        return unbox(asm, asm.make(bc.Box, *argument), dtype, subject)
    check_fits(asm, argument.scalar, dtype, subject)
    return argument.scalar


def _match_buffer(
    asm: Assembler, matcher: Matcher, value: bc.Value, param: tir.Buffer | tir.Var, subject: str
) -> None:
    if isinstance(param, tir.Var):
        element = param.pointer.dtype if param.pointer else "void"
        dtype = "" if element in ("void", "handle") else dtype_info(element).scalar
        check_type(asm, value, Facts(Kind.TENSOR, ANY_COUNT, dtype), subject)
        return
    # The lanes of a vector dtype are the tensor's last axis.
    info = dtype_info(param.dtype)
    dims = (*param.shape, *([tir.IntImm("int64", info.lanes)] if info.is_vector else ()))
    matcher.match_sizes(value, Facts(Kind.TENSOR, len(dims), info.scalar), dims, subject)
    if param.elem_offset is not None:
        matcher.equate(asm.immediate(0), param.elem_offset, f"the offset of {subject}")
    stride = asm.immediate(1)
    for axis in reversed(range(len(param.strides))):
        matcher.equate(stride, param.strides[axis], f"stride {axis} of {subject}")
        stride = asm.compute("mul", stride, asm.load(bc.LoadSize, value, axis))
