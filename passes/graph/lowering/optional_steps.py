"""Lowering passes that Weft's code generator does not need, for pipelines written for TVM."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

from ....analysis.symbolic_vars import scalar_vars
from ....ir import dtype_info, relax, rewrite, substitute, tir
from ....ir.relax import Binding, Call, Expr, PrimValue, SeqExpr
from ...manager import Pass
from ...memory.builtin_lower import VMBuiltinLower
from ...memory.effect_rewriter import EffectRewriter, lowering_pass
from ...rewriter import BindingRewriter, inner_sequences, operator_name, rewriting_pass


def ComputePrimValue() -> Pass:
    """Move each `R.prim_value` that is not just a constant or a variable into a kernel."""
    return rewriting_pass(_ScalarKernels, "ComputePrimValue")


def LowerAllocTensor() -> Pass:
    """Split each `builtin.alloc_tensor` into a storage allocation and a tensor in it.

    This handles the allocations that `StaticPlanBlockMemory` leaves. One of unknown rank stays.
    """
    return lowering_pass(_Storages, "LowerAllocTensor")


def LowerRuntimeBuiltin() -> Pass:
    """`VMBuiltinLower`, under the name that it has in later releases of TVM."""
    made = VMBuiltinLower()
    made.info = made.info._replace(name="LowerRuntimeBuiltin")
    return made


def _is_computed(node: Any) -> bool:
    simple = (tir.Var, tir.IntImm, tir.FloatImm, tir.StringImm)
    return isinstance(node, PrimValue) and not isinstance(node.value, simple)


class _ScalarKernels(BindingRewriter):
    def rewrite_binding(self, binding: Binding) -> None:
        value = binding.value
        if isinstance(value, relax.If):
            cond = self._with_calls(value.cond)
            value = value if cond is value.cond else value.replace(cond=cond)
        elif _is_computed(value) and isinstance(binding, relax.VarBinding):
            value = self._call(value)
        elif not inner_sequences(value):
            value = self._with_calls(value)
        self.keep(binding if value is binding.value else binding.replace(value=value))

    def rewrite_result(self, result: Expr, seq: SeqExpr) -> Expr:
        return self._with_calls(result)

    def _with_calls(self, value: Expr) -> Expr:
        def replaced(node: Any) -> Any:
            if _is_computed(node):
                # Only an integer's value can be a size, from which other struct info was deduced.
                info = node.struct_info if dtype_info(node.value.dtype).is_integer else None
                return self.builder.bind(self._call(node), struct_info=info, span=self.span)
            return None if isinstance(node, (Call, relax.Tuple, relax.TupleGetItem)) else node

        return rewrite(value, before=replaced)

    def _call(self, scalar: Any) -> Expr:
        used = scalar_vars(scalar.value)
        own = {var: var.replace() for var in used}
        body = tir.Return(substitute(scalar.value, own), span=self.span)
        kernel = tir.PrimFunc(own.values(), body, scalar.value.dtype, {"tir.is_host_func": True})
        callee = self.add_function(kernel, "compute_symbolic_expr")
        return self.normalize(callee(*map(PrimValue, used)))


class _Storages(EffectRewriter):
    def concerns(self, binding: Binding) -> bool:
        return operator_name(binding.value) == "builtin.alloc_tensor"

    def rewrite_binding(self, binding: Binding) -> None:
        call: Any = binding.value
        if not self.concerns(binding) or call.args[0].struct_info.ndim < 0:
            return self.keep(binding)
        shape, dtype, device, *scope = call.args
        info = dtype_info(self.lookup(dtype).value)  # pyright: ignore[reportAttributeAccessIssue]
        width = tir.const(math.ceil(info.bits * info.lanes / 8), "int64")
        size = relax.ShapeExpr([reduce(tir.multiply, self.sizes(shape), width)])
        operands = size, device, *(scope or ["global"]), relax.DataTypeImm("uint8")
        made = self.system_call("memory.alloc_storage", *operands, info=relax.ObjectStructInfo())
        operands = self.bind(made, "storage"), 0, shape, dtype
        tensor = self.system_call("memory.alloc_tensor", *operands, info=call.struct_info)
        self.keep(binding.replace(value=tensor))
