"""Call code of your own: tensor expressions, prim_funcs, and registered functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ... import ops
from ...ir import relax, tir
from ..tensor import Tensor, unwrap, wrap_nested
from ..tracing import current_trace, emitting, user_span
from .emission import refuse

Outputs = Tensor | Sequence[Tensor]


def tensor_expr_op(
    tensor_expr_func: Callable[..., Any],
    name_hint: str,
    args: Sequence[Any],
    *,
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Add a kernel that is described by tensor expressions, and call it.

    Args:
        tensor_expr_func: Takes a `te` tensor for each tensor of `args`, and returns one or several.
        name_hint: The name of the kernel.
        args: Tensors, symbolic sizes and other values.
        attrs: The attributes of the kernel.

    Returns:
        A tensor, or a tuple of them.

    Examples:
        >>> def reverse(a):
        ...     return weft.builder.te.compute(a.shape, lambda i: a[a.shape[0] - 1 - i])
        >>> run(lambda x: op.tensor_expr_op(reverse, "reverse", [x]), [1, 2, 3])
        [3.0, 2.0, 1.0]
    """
    with emitting() as builder:
        call = builder.call_te(
            tensor_expr_func, *unwrap(args), primfunc_name_hint=name_hint, primfunc_attrs=attrs
        )
    return wrap_nested(call, name_hint)


def _output_infos(out: Outputs) -> list[relax.StructInfo]:
    return [each._info for each in ([out] if isinstance(out, Tensor) else out)]


def _kernel_operands(
    func: tir.PrimFunc, name: str, args: Any, new_outputs: int
) -> tuple[relax.GlobalVar, list[Any], list[Any] | None]:
    """The callee, its inputs, and the sizes that it takes after its outputs."""
    if not isinstance(func, tir.PrimFunc):
        refuse(f"the kernel is a @T.prim_func, not {type(func).__name__}")
    given = []
    for each in unwrap(args if isinstance(args, (tuple, list)) else [args]):
        given += each.values if isinstance(each, relax.ShapeExpr) else [each]
    trailing = next(
        (n for n, param in enumerate(reversed(func.params)) if isinstance(param, tir.Buffer)), 0
    )
    scalars = [at for at, each in enumerate(given) if not isinstance(each, relax.Expr)]
    sizes = scalars[max(len(scalars) - trailing, 0) :]
    if len(given) + new_outputs != len(func.params):
        counts = f"{len(given)} argument(s) and {new_outputs} new output(s)"
        refuse(f"the kernel `{name}` has {len(func.params)} parameter(s), but is given {counts}")
    with emitting() as builder:
        callee = builder.add_func(func, name)
    inputs = [each for at, each in enumerate(given) if at not in sizes]
    return callee, inputs, [given[at] for at in sizes] or None


def tensor_ir_op(func: tir.PrimFunc, name_hint: str, args: Any, out: Outputs) -> Any:
    """Add a prim_func to the module, and call it.

    Args:
        func: The kernel. It takes its inputs, then its outputs, and then any sizes.
        name_hint: Its name, unless it has a global symbol.
        args: Its input tensors and sizes.
        out: A `Tensor.placeholder` for each output.

    Returns:
        A tensor, or a tuple of them.
    """
    infos = _output_infos(out)
    callee, inputs, sizes = _kernel_operands(func, name_hint, args, len(infos))
    return wrap_nested(relax.call_tir(callee, inputs, infos, sizes), name_hint)


def tensor_ir_inplace_op(
    func: tir.PrimFunc,
    name_hint: str,
    args: Any,
    inplace_indices: int | Sequence[int],
    out: Outputs,
) -> Any:
    """`tensor_ir_op` for a kernel that writes some of its inputs.

    Args:
        func: The kernel. It takes its inputs, then its new outputs, and then any sizes.
        name_hint: Its name, unless it has a global symbol.
        args: Its input tensors and sizes.
        inplace_indices: For each output, the position of the input that it is, or -1 if it is new.
        out: A `Tensor.placeholder` for each output.

    Returns:
        A tensor, or a tuple of them. Read what the kernel wrote through these.
    """
    indices = [inplace_indices] if isinstance(inplace_indices, int) else list(inplace_indices)
    callee, inputs, sizes = _kernel_operands(func, name_hint, args, indices.count(-1))
    call = ops.call_tir_inplace(callee, inputs, indices, _output_infos(out), sizes)
    return wrap_nested(call, name_hint)


def extern(name: str, args: Sequence[Any], out: Outputs) -> Any:
    """Call a registered function that writes its outputs and has no other effect.

    Args:
        name: The name under which it is registered, or its symbol in an `ExternModule`.
        args: Tensors, sizes, numbers, strings, and lists of those. The outputs follow them.
        out: A `Tensor.placeholder` for each output.

    Returns:
        A tensor, or a tuple of them.
    """
    call = ops.call_dps_packed(name, relax.Tuple(unwrap(args)), _output_infos(out))
    return wrap_nested(call, name.rpartition(".")[2])


def debug_func(name: str, *args: Any, _line_info: str | None = None) -> None:
    """Call a registered function when the model runs. The export needs `debug=True`.

    Args:
        name: The name under which it is registered.
        args: Tensors, sizes, numbers and strings. The function gets "file:line" before them.
        _line_info: What to pass in the place of this call's "file:line".
    """
    trace, span = current_trace(), user_span()
    if trace is None or trace.io_effect is None:
        hint = 'export with `debug=True` and an "effect_mode" that is not "none"'
        refuse("this function cannot make debugging calls", f"{hint}; subroutines never can")
    place = _line_info or (f"{span.source.name}:{span.line}" if span else "")
    values = [tir.const(x, "float32") if isinstance(x, float) else x for x in unwrap(args)]
    call = ops.call_pure_packed(
        "vm.builtin.invoke_debug_func",
        trace.io_effect.state,
        name,
        place,
        *values,
        sinfo_args=relax.ObjectStructInfo(),
    )
    with emitting() as builder:
        trace.io_effect.set_state([builder.emit(call, "_io")])


def print_(tensor: Tensor) -> None:
    """Print a tensor, and the line of this call, when the model runs.

    The model must be exported with `debug=True`.

    Args:
        tensor: The tensor to print.
    """
    debug_func("vm.builtin.debug_print", tensor)
