"""Check calls against their callees, and deduce their results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..ir import (
    BaseFunc,
    Diagnostic,
    Node,
    Note,
    ShapeError,
    dtype_info,
    relax,
    rewrite,
    tir,
)
from ..ir.relax import (
    Call,
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from ..ir.relax.core_calls import declared_result, output_tensors
from .erasure import erase_vars
from .purity import is_pure_function
from .struct_info import find_conflict
from .symbolic_vars import definable_tir_vars_in_struct_info, match_symbolic_vars


def function_struct_info(func: BaseFunc) -> StructInfo:
    """The signature of a module's function of either level."""
    return func.struct_info if isinstance(func, relax.Expr) else prim_func_struct_info(func)


def prim_func_struct_info(func: Any) -> FuncStructInfo:
    """A kernel's signature as a graph sees it: buffers are tensors, and handles are objects."""
    returns_scalar = isinstance(func.ret_type, str) and func.ret_type != "void"
    result = TupleStructInfo(())
    if func.ret_type is not None and func.ret_type != "void":
        result = _scalar_info(func.ret_type if returns_scalar else "handle")
    return FuncStructInfo(_parameter_infos(func), result, is_pure_function(func))


def _scalar_info(dtype: str) -> StructInfo:
    return ObjectStructInfo() if dtype == "handle" else PrimStructInfo(dtype)


def _parameter_infos(func: tir.PrimFunc) -> list[StructInfo]:
    shapes = [param.shape if isinstance(param, tir.Buffer) else () for param in func.params]
    if any(size.dtype != "int64" for shape in shapes for size in shape):
        shapes = rewrite(shapes, after=_widened)
    return [
        TensorStructInfo(shape, param.dtype)
        if isinstance(param, tir.Buffer)
        else _scalar_info(param.dtype)
        for param, shape in zip(func.params, shapes, strict=True)
    ]


def _widened(part: Node) -> Node:
    """Widen to int64, as a graph's sizes are, since a variable under a cast defines nothing."""
    if isinstance(part, (tir.Var, tir.IntImm, tir.Cast, tir.Call)):
        if dtype_info(part.dtype).is_integer and part.dtype != "int64":
            part = part.replace(dtype="int64")
    elif isinstance(part, tir.BufferLoad):
        return tir.cast(part, "int64")
    return part.value if isinstance(part, tir.Cast) and part.value.dtype == "int64" else part


def operand_notes(operands: Sequence[relax.Expr]) -> tuple[Note, ...]:
    """Build notes that describe each named operand, and point at its definition."""
    named: dict[relax.Var, None] = {}
    for operand in operands:
        fields = operand.fields if isinstance(operand, relax.Tuple) else (operand,)
        named.update({each: None for each in fields if isinstance(each, relax.Var)})
    return tuple(Note(f"`{var.name_hint}` is {var.struct_info!r}", var.span) for var in named)


def _callee_name(callee: Any) -> str:
    named = isinstance(callee, (relax.Var, relax.GlobalVar))
    return f"`{callee.name_hint}`" if named else "the function"


def derive_call_ret_struct_info(func_sinfo: FuncStructInfo, call: Call) -> StructInfo:
    """The result of `call`, with the callee's symbolic sizes bound to those of the arguments.

    Raises `ShapeError` if an argument cannot fit.
    """
    params = func_sinfo.params
    if params is None:
        by_rule = func_sinfo.derive_func is not None
        return declared_result(call) if by_rule and call.sinfo_args else func_sinfo.ret
    name = _callee_name(call.op)
    if len(params) != len(call.args):
        message = f"{name} takes {len(params)} argument(s), but is given {len(call.args)}"
        raise ShapeError(Diagnostic(message, call.span))
    given = [arg.struct_info for arg in call.args]
    values: dict[Any, Any] = dict.fromkeys(definable_tir_vars_in_struct_info(params))
    values.update(match_symbolic_vars(params, given))
    # A local function may capture sizes from around it; a global one has only its own.
    captures = not isinstance(call.op, relax.GlobalVar)

    def at_call(var: Any) -> Any:
        return values.get(var, var if captures else None)

    for index, (param, argument) in enumerate(zip(params, given, strict=True)):
        if reason := find_conflict(erase_vars(param, at_call), argument):
            message = f"argument {index} of {name} does not fit {param!r}"
            notes = operand_notes(call.args[index : index + 1])
            raise ShapeError(Diagnostic(message, call.span, reason, notes=notes))
    return erase_vars(func_sinfo.ret, at_call)


class _KernelArgument(NamedTuple):
    role: str
    info: StructInfo
    source: tuple[relax.Expr, ...] = ()


def check_call_tir(call: Call, prim_func: tir.PrimFunc) -> None:
    """Raise `ShapeError` if a `call_tir`'s inputs, outputs or sizes cannot fit its kernel."""
    name = _callee_name(call.args[0])
    arguments = list(_kernel_arguments(call))
    if len(arguments) != len(prim_func.params):
        raise ShapeError(
            Diagnostic(
                f"{name} has {len(prim_func.params)} parameter(s), "
                f"but the call gives it {len(arguments)}",
                call.span,
                ", ".join(argument.role for argument in arguments),
                notes=(Note(f"{name} is defined here", prim_func.span),) if prim_func.span else (),
            )
        )
    params = _parameter_infos(prim_func)
    values = match_symbolic_vars(params, [argument.info for argument in arguments])
    problems = []
    for param, expected, argument in zip(prim_func.params, params, arguments, strict=True):
        if _are_integers(expected, argument.info):
            continue
        if reason := find_conflict(erase_vars(expected, values.get), argument.info):
            message = f"{argument.role} does not fit the parameter `{param.name}` of {name}"
            declared = Note(f"`{param.name}` is {expected!r}", param.span or prim_func.span)
            notes = (*operand_notes(argument.source), declared)
            problems.append(Diagnostic(message, call.span, reason, notes=notes))
    if problems:
        raise ShapeError(*problems)


def _are_integers(*infos: StructInfo) -> bool:
    """A graph's sizes are all int64, whatever width the kernel takes them at."""
    return all(isinstance(i, PrimStructInfo) and dtype_info(i.dtype).is_integer for i in infos)


def _kernel_arguments(call: Call) -> Iterator[_KernelArgument]:
    packed = call.args[1]
    if not isinstance(packed.struct_info, TupleStructInfo):
        message = f"the inputs of a kernel are a tuple, not {packed.struct_info!r}"
        raise ShapeError(Diagnostic(message, call.span))
    for index, info in enumerate(packed.struct_info.fields):
        source = packed.fields[index] if isinstance(packed, relax.Tuple) else packed
        yield _KernelArgument(f"input {index}", info, (source,))
    reused = _reused_inputs(call, packed.struct_info.fields)
    for index, output in enumerate(output_tensors(call)):
        if index not in reused:
            yield _KernelArgument(f"output {index}", output)
    for sizes in call.args[2:]:
        info = sizes.struct_info
        if not isinstance(info, relax.ShapeStructInfo) or info.ndim == -1:
            message = f"`tir_vars` is a shape of known length, not {info!r}"
            raise ShapeError(Diagnostic(message, call.span))
        for index in range(info.ndim):
            yield _KernelArgument(f"size {index}", PrimStructInfo("int64"))


def _reused_inputs(call: Call, inputs: Sequence[StructInfo]) -> dict[int, int]:
    """For each output that an in-place call writes over an input, that input's index."""
    if not isinstance(call.op, relax.CallTIRInplace):
        return {}
    indices, outputs = call.op.inplace_indices, output_tensors(call)
    reused = {output: index for output, index in enumerate(indices) if index != -1}
    problem = None
    if len(indices) != len(outputs):
        problem = f"there are {len(outputs)} output(s), but {len(indices)} `inplace_indices`"
    elif not reused:
        problem = "no output is in place; use R.call_tir"
    elif not all(0 <= index < len(inputs) for index in reused.values()):
        problem = f"each of `inplace_indices` is -1 or the index of one of {len(inputs)} input(s)"
    elif len(set(reused.values())) < len(reused):
        problem = "two outputs cannot be written over one input"
    else:
        for output, index in reused.items():
            if reason := find_conflict(outputs[output], inputs[index]):
                problem = f"output {output} cannot be written over input {index}: {reason}"
    if problem is not None:
        raise ShapeError(Diagnostic(problem, call.span))
    return reused
