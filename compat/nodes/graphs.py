"""Relax's nodes, modules, builder and visitors, where TVM's arguments or members differ."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from ... import analysis, ir
from ...builder import BlockBuilder
from ...ir import IRError, relax, tir
from ...ir.node import set_field
from ...ir.relax import UNDEDUCED
from ...ops.base import TypedOperator
from ...passes.visitors import PyExprMutator
from ..facade import facade
from ..members import extends
from .inference import inferred
from .operators import Op, with_attributes
from .results import result_struct_info
from .scalars import call_tir
from .values import attribute


def _described(*given: Any) -> relax.StructInfo:
    """The one of its spellings under which struct info was given."""
    info = next((each for each in given if each is not None), UNDEDUCED)
    if not isinstance(info, relax.StructInfo):
        raise IRError(f"expected struct info, such as R.Tensor(...), not {type(info).__name__}")
    return info


def _variable(native: Any) -> Any:
    def Var(name_hint: Any = None, struct_info: Any = None, span: Any = None, **later: Any) -> Any:
        """A variable. From 0.26 the first two arguments are called `name` and `ty`."""
        name, info = later.pop("name", name_hint), _described(struct_info, later.pop("ty", None))
        return native(getattr(name, "name_hint", name), info, span=span, **later)

    Var.__name__ = native.__name__
    return facade(native)(Var)


Var, DataflowVar = _variable(relax.Var), _variable(relax.DataflowVar)


@facade(relax.Call)
def Call(
    op: Any,
    args: Sequence[Any],
    attrs: Any = None,
    sinfo_args: Any = None,
    span: Any = None,
    *,
    ty_args: Any = None,
) -> Any:
    """A call. An operator of Weft's holds its attributes, so `attrs` go into it."""
    results = sinfo_args or ty_args or ()
    attrs = attrs.attributes() if isinstance(attrs, relax.Operator) else attrs
    if isinstance(op, Op):
        return relax.Call(with_attributes(op, attrs), args, results, span=span)
    callee = relax.as_expr(op).struct_info
    if not isinstance(callee, (relax.FuncStructInfo, relax.ObjectStructInfo)):
        raise IRError(f"only a function can be called, not {callee!r}")
    return relax.Call(op, args, results, attrs, span=span)


def _create_empty(
    params: Sequence[relax.Var], ret_struct_info: Any, is_pure: bool = True, attrs: Any = None
) -> relax.Function:
    """A function that only declares a signature: it calls the external function of its symbol."""
    symbol = (attrs or {}).get("global_symbol", "_dummy_function")
    body = relax.Call(relax.ExternFunc(symbol), (), [ret_struct_info], struct_info=ret_struct_info)
    return relax.Function(params, body, ret_struct_info, is_pure, attrs)


@facade(relax.Function, create_empty=_create_empty)
def Function(
    params: Sequence[relax.Var],
    body: Any,
    ret_struct_info: Any = None,
    is_pure: bool = True,
    attrs: Any = None,
    span: Any = None,
    *,
    ret_ty: Any = None,
) -> Any:
    """A graph function. Its result's struct info is by default that of `body`."""
    result = result_struct_info(
        _described(ret_struct_info, ret_ty), relax.as_expr(body).struct_info
    )
    return relax.Function(params, body, result, is_pure, attrs, span=span)


@facade(relax.ExternFunc)
def ExternFunc(global_symbol: str, struct_info: Any = None, span: Any = None) -> Any:
    """A function that is found by name when the program runs."""
    described = {} if struct_info is None else {"struct_info": struct_info}
    return relax.ExternFunc(global_symbol, span=span, **described)


@facade(relax.Constant)
def Constant(data: Any, struct_info: Any = None, span: Any = None) -> Any:
    """A constant tensor. Its struct info follows from `data`."""
    constant = relax.Constant(data, span=span)
    if struct_info is not None and not ir.structural_equal(struct_info, constant.struct_info):
        raise IRError(f"the constant is {constant.struct_info!r}, and cannot be {struct_info!r}")
    return constant


def const(value: Any, dtype: Any = None) -> relax.Constant:
    """A constant tensor. Without a dtype, even NumPy's 64-bit numbers are taken as 32-bit ones."""
    if dtype is None and isinstance(value, (np.ndarray, np.generic)):
        dtype = {"int64": "int32", "float64": "float32"}.get(value.dtype.name)
    return relax.const(value, dtype)


@extends(relax.Constant)
class _Constant:
    data = property(lambda constant: attribute(constant.data))


@facade(relax.PrimValue)
def PrimValue(value: Any, span: Any = None) -> Any:
    """A scalar. Until TVM 0.25 a Python float is float32 here, where Weft makes it float64."""
    return relax.PrimValue(tir.convert(value) if isinstance(value, float) else value, span=span)


def prim_value(value: Any, dtype: str | None = None) -> tir.PrimExpr:
    """A scalar expression, which from 0.26 is a value of Relax too."""
    return relax.PrimValue(value if dtype is None else tir.cast(value, dtype)).value


def get_shape_of(expr: relax.Expr) -> relax.Expr:
    """The shape in a tensor's struct info, or else a call that finds it."""
    if not isinstance(expr.struct_info, relax.TensorStructInfo):
        raise IRError(f"only a normalised tensor has a shape, and this is {expr.struct_info!r}")
    return expr.shape


def copy_with_new_vars(func: relax.Function) -> relax.Function:
    """`func` with variables of its own, so that a module can hold it beside the original."""
    free = set(analysis.free_vars(func))
    is_own = lambda node: isinstance(node, ir.Variable) and node not in free  # noqa: E731
    return ir.rewrite(func, after=lambda node: node.replace() if is_own(node) else node)


def update_struct_info(expr: relax.Expr, struct_info: relax.StructInfo) -> None:
    """Describe a global or a variable that has no struct info yet."""
    if expr.struct_info is not UNDEDUCED:
        raise IRError("this expression has its struct info already")
    set_field(expr, "struct_info", struct_info)


@extends(relax.Var)
class _Variable:
    vid = property(lambda var: var)
    name = property(lambda var: var.name_hint)


@extends(relax.GlobalVar)
class _Global:
    same_as = relax.GlobalVar.__eq__

    def __call__(self: Any, *args: Any) -> Any:
        """A call in a graph, or one in a kernel if all the arguments are scalars."""
        if args and all(isinstance(arg, (tir.PrimExpr, int, float)) for arg in args):
            return call_tir(self, *args)
        return self(*args)


@extends(relax.Call)
class _Call:
    ty_args = property(lambda call: call.sinfo_args)


@extends(relax.Function)
class _Function:
    ret_ty = property(lambda func: func.ret_struct_info)


@extends(ir.IRModule)
class _Module:
    pyfuncs = property(lambda mod: MappingProxyType({}))

    def __init__(self: Any, functions: Any = None, *args: Any, **fields: Any) -> None:
        ir.IRModule.__init__(self, fields.pop("definitions", functions), *args, **fields)

    def get_global_var(self: Any, name: str) -> relax.GlobalVar:
        return relax.GlobalVar(name, analysis.function_struct_info(self[name]))

    def get_global_vars(self: Any) -> list[relax.GlobalVar]:
        return [_Module.get_global_var(self, name) for name in self]

    @property
    def functions(self: Any) -> dict[relax.GlobalVar, Any]:
        return {var: self[var] for var in _Module.get_global_vars(self)}

    def functions_items(self: Any) -> list[tuple[relax.GlobalVar, Any]]:
        return [(_Module.get_global_var(self, name), self[name]) for name in sorted(self)]

    def update_global_info(self: Any, name: str, global_info: Sequence[Any]) -> None:
        set_field(self, "global_infos", self.global_infos | {name: global_info})


@extends(PyExprMutator)
class _Mutator:
    with_type = PyExprMutator.with_struct_info


@extends(BlockBuilder)
class _Builder:
    _begin_binding_block = BlockBuilder.begin_binding_block
    _begin_dataflow_block = BlockBuilder.begin_dataflow_block
    _end_block = BlockBuilder.end_block

    def normalize(self: Any, expr: Any) -> Any:
        """A call of an operator gets the struct info that TVM's rules give."""
        normal = self.normalize(expr)
        if not (isinstance(normal, relax.Call) and isinstance(normal.op, TypedOperator)):
            return normal
        return normal.replace(struct_info=inferred(normal))

    def call_te_with_grad(
        self: Any,
        func: Callable[..., Any],
        *args: Any,
        te_grad_name: str,
        te_grad_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> relax.Call:
        """`call_te`, with the name of the registered function that gives its gradient."""
        call = self.call_te(func, *args, **kwargs)
        return call.replace(op=relax.CallTIRWithGrad(te_grad_name, te_grad_kwargs))
