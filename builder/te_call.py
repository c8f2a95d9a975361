"""Turn a function of tensor expressions, applied to graph values, into a kernel and its call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..analysis.arith import simplify
from ..analysis.calls import operand_notes
from ..analysis.symbolic_vars import scalar_vars, used_symbolic_vars
from ..ir import Diagnostic, IRError, ShapeError, VDevice, find_all, relax, substitute, tir
from . import te


class TracedKernel(NamedTuple):
    """A kernel, and the operands of the `call_tir` that runs it."""

    prim_func: tir.PrimFunc
    inputs: list[relax.Expr]
    outputs: list[relax.TensorStructInfo]
    sizes: list[tir.PrimExpr]
    """The symbolic sizes that the kernel uses and cannot read from any buffer's shape."""


def trace_kernel(
    func: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    as_leaf: Callable[[relax.Expr], relax.Expr],
) -> TracedKernel:
    """Call `func` on placeholders for the graph values among its arguments."""
    tracer = _Tracer(as_leaf)
    result = func(*tracer.convert(tuple(args)), **tracer.convert(dict(kwargs)))
    results = list(result) if isinstance(result, (tuple, list)) else [result]
    if not results or not all(isinstance(each, te.Tensor) for each in results):
        raise IRError(f"a kernel's function returns te tensors, not {type(result).__name__}")
    return tracer.finish(results)


class _Tracer:
    def __init__(self, as_leaf: Callable[[relax.Expr], relax.Expr]) -> None:
        self._as_leaf = as_leaf
        self._inputs: list[relax.Expr] = []
        self._params: list[Any] = []
        self._kernel_vars: dict[tir.Var, tir.Var] = {}
        self._vdevice: VDevice | None = None

    def convert(self, value: Any) -> Any:
        """Convert a graph value to the argument that the kernel's function receives."""
        if isinstance(value, relax.Expr):
            return self._convert_expr(self._as_leaf(value))
        if isinstance(value, (tir.PrimExpr, tir.IndexMap)):
            for var in used_symbolic_vars(value):
                self._kernel_vars.setdefault(var, var.replace())
            return substitute(value, self._kernel_vars)
        if type(value) in (tuple, list):
            return type(value)(map(self.convert, value))
        if isinstance(value, dict):
            return {key: self.convert(item) for key, item in value.items()}
        return value

    def _convert_expr(self, value: relax.Expr) -> Any:
        match value.struct_info:
            case relax.TensorStructInfo(dims=tuple() as dims) as info if info.dtype:
                self._vdevice = self._vdevice or info.vdevice
                name = value.name_hint if isinstance(value, relax.Var) else "constant"
                return self._add_input(value, te.placeholder(self.convert(dims), info.dtype, name))
            case relax.ShapeStructInfo(values=tuple() as sizes):
                return self.convert(sizes)
            case relax.PrimStructInfo(value=tir.PrimExpr() as scalar):
                return self.convert(scalar)
            case relax.PrimStructInfo(dtype=dtype):
                return self._add_input(value, tir.Var(getattr(value, "name_hint", "value"), dtype))
            case relax.TupleStructInfo():
                return tuple(self.convert(field) for field in value)
            case _ if isinstance(value, (relax.StringImm, relax.DataTypeImm)):
                return value.value
            case info:
                raise ShapeError(
                    Diagnostic(
                        f"a kernel needs its operands' shapes and dtypes, but one is {info!r}",
                        help="name the sizes with R.match_cast",
                        notes=operand_notes([value]),
                    )
                )

    def _add_input(self, value: relax.Expr, param: Any) -> Any:
        self._inputs.append(value)
        self._params.append(param)
        return param

    def finish(self, outputs: list[te.Tensor]) -> TracedKernel:
        # The function may have taken the graph's sizes from its closure.
        func = substitute(te.create_prim_func([*self._params, *outputs]), self._kernel_vars)
        graph_vars = {inner: outer for outer, inner in self._kernel_vars.items()}
        infos = [
            relax.TensorStructInfo(
                [_graph_size(size, graph_vars) for size in output.shape],
                output.dtype,
                self._vdevice,
            )
            for output in func.buffers[-len(outputs) :]
        ]
        unbound = self._unbound_vars(func)
        sizes = [var for var in unbound if var.dtype == "int64"]
        scalars = [var for var in unbound if var.dtype != "int64"]
        count = len(self._params)
        if unbound:
            func = func.replace(
                params=[*func.params[:count], *scalars, *func.params[count:], *sizes]
            )
        inputs = [*self._inputs, *(relax.PrimValue(graph_vars[var]) for var in scalars)]
        return TracedKernel(func, inputs, infos, [graph_vars[var] for var in sizes])

    def _unbound_vars(self, func: tir.PrimFunc) -> list[tir.Var]:
        whole_axes = {size for buffer in func.buffers for size in buffer.shape}
        candidates = {var for var in self._kernel_vars.values() if var not in whole_axes}
        return [var for var in find_all(func, tir.Var) if var in candidates] if candidates else []


def _graph_size(size: tir.PrimExpr, graph_vars: Mapping[tir.Var, tir.Var]) -> tir.PrimExpr:
    if isinstance(size, tir.IntImm):
        return size
    for var in scalar_vars(size):
        if var not in graph_vars:
            raise ShapeError(
                Diagnostic(
                    f"a kernel's output has the size `{var.name}`, which its caller does not know",
                    help="pass the size to the kernel's function as an argument",
                )
            )
    return simplify(substitute(size, graph_vars))
