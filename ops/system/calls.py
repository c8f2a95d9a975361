"""Calls of kernels, of external functions and of closures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...ir import relax
from ...ir.relax import (
    Call,
    CallDPSPacked,
    CallInplacePacked,
    CallPurePacked,
    CallTIRInplace,
    CallTIRWithGrad,
    Expr,
    ObjectStructInfo,
    StructInfo,
    TupleStructInfo,
    call_tir,
)
from ...ir.relax.core_calls import declared_result
from ..base import TypedOperator
from ..signature import signature_of

Results = StructInfo | Sequence[StructInfo] | None


def _results(sinfo_args: Results) -> Sequence[StructInfo]:
    return (sinfo_args,) if isinstance(sinfo_args, StructInfo) else sinfo_args or ()


def _external(func: str | Expr) -> Expr:
    return relax.ExternFunc(func) if isinstance(func, str) else func


def _indices(inplace_indices: int | Sequence[int]) -> tuple[int, ...]:
    listed = inplace_indices if isinstance(inplace_indices, Sequence) else (inplace_indices,)
    return tuple(map(int, listed))


def call_tir_with_grad(
    gvar: Expr,
    args: Any,
    out_sinfo: Any,
    te_grad_name: str,
    te_grad_kwargs: Mapping[str, Any] | None = None,
    tir_vars: Any = None,
) -> Call:
    """`R.call_tir`, with the name of the registered function that gives its gradient."""
    operator = CallTIRWithGrad(te_grad_name, te_grad_kwargs)
    return call_tir(gvar, args, out_sinfo, tir_vars).replace(op=operator)


def call_tir_inplace(
    gvar: Expr, args: Any, inplace_indices: Any, out_sinfo: Any, tir_vars: Any = None
) -> Call:
    """`R.call_tir` whose output `i` is the input `inplace_indices[i]`, or new if that is -1."""
    operator = CallTIRInplace(_indices(inplace_indices))
    return call_tir(gvar, args, out_sinfo, tir_vars).replace(op=operator)


def call_dps_packed(func: str | Expr, args: Any, out_sinfo: Any) -> Call:
    """Call an external function that writes its outputs and has no other effect."""
    return call_tir(_external(func), args, out_sinfo).replace(op=CallDPSPacked())


def call_pure_packed(func: str | Expr, *args: Any, sinfo_args: Results = None) -> Call:
    """Call an external function, promising that it has no effects."""
    return Call(CallPurePacked(), (_external(func), *args), _results(sinfo_args))


def call_inplace_packed(
    func: str | Expr, *args: Any, inplace_indices: Any, sinfo_args: Results = None
) -> Call:
    """Call an external function that returns the arguments at `inplace_indices`, changed."""
    operator = CallInplacePacked(_indices(inplace_indices))
    return Call(operator, (_external(func), *args), _results(sinfo_args))


class _Declared(TypedOperator):
    """Calls its first operand on the fields of its second. `sinfo_args` declares the result."""

    pure = False

    def infer(self, func: StructInfo, args: TupleStructInfo) -> StructInfo:
        return ObjectStructInfo()

    def deduce(self, call: Call) -> StructInfo:
        signature_of(type(self)).check([arg.struct_info for arg in call.args])
        return declared_result(call)


class CallBuiltinWithCtx(_Declared):
    """Call an external function with the running VM as an extra first argument."""

    name = "call_builtin_with_ctx"

    @classmethod
    def build(cls, func: str | Expr, args: Any, sinfo_args: Results = None) -> Call:
        return cls()(_external(func), args).replace(sinfo_args=_results(sinfo_args))

    def deduce(self, call: Call) -> StructInfo:
        result = super().deduce(call)
        return result if call.sinfo_args else TupleStructInfo(())


class CallPyFunc(_Declared):
    """Call the registered Python function `func_name`, which gives what `out_sinfo` describes."""

    name = "call_py_func"
    pure = True

    @classmethod
    def build(cls, func_name: str | Expr, args: Any, out_sinfo: Results) -> Call:
        return cls()(func_name, args).replace(sinfo_args=_results(out_sinfo))

    def script_arguments(self, call: Call) -> tuple[Sequence[Any], dict[str, Any]]:
        return call.args, {"out_sinfo": call.sinfo_args}

    def legalize(self, builder: Any, call: Call) -> Expr:
        name, args = call.args
        if not isinstance(name, relax.StringImm):
            self.refuse("needs its function's name as a string")
        return call_pure_packed(name.value, *args, sinfo_args=call.sinfo_args)


class InvokeClosure(_Declared):
    """Call a closure on `args`, followed by the values that it captured."""

    name = "invoke_closure"

    @classmethod
    def build(cls, closure: Expr, args: Any, sinfo_args: Results = None) -> Call:
        return cls()(closure, args).replace(sinfo_args=_results(sinfo_args))


class InvokePureClosure(InvokeClosure):
    """`R.invoke_closure`, promising that the closure has no effects."""

    name = "invoke_pure_closure"
    pure = True


class MakeClosure(TypedOperator):
    """A function together with the values of its last parameters."""

    name = "make_closure"

    def infer(self, func: StructInfo, args: TupleStructInfo) -> StructInfo:
        return ObjectStructInfo()
