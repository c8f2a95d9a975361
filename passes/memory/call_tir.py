"""Lower `call_tir` to an explicit allocation of the outputs and a plain call of the kernel."""

from __future__ import annotations

from ...analysis import is_base_of
from ...ir import Diagnostic, ShapeError, relax
from ...ir.relax import Binding, Call, Expr, TensorStructInfo, VarBinding
from ...ir.relax.core_calls import output_tensors
from ..manager import Pass
from .effect_rewriter import EffectRewriter, lowering_pass


def CallTIRRewrite() -> Pass:
    """Turn each `call_tir` and `call_dps_packed` into `builtin.alloc_tensor`s and a plain call."""
    return lowering_pass(_Allocate, "CallTIRRewrite")


class _Allocate(EffectRewriter):
    def rewrite_binding(self, binding: Binding) -> None:
        value = binding.value
        if isinstance(value, Call) and isinstance(value.op, relax.DestinationPassing):
            self._redirect_uses(binding, self._call(value, binding.var.name_hint))
        elif isinstance(value, relax.TupleGetItem) and isinstance(value.tuple_value, relax.Tuple):
            self._redirect_uses(binding, value.tuple_value[value.index])
        else:
            self.keep(binding)

    def _redirect_uses(self, binding: Binding, leaf: Expr) -> None:
        """Redirect the users of a binding to `leaf`, unless its annotation differs."""
        declared, actual = binding.var.struct_info, leaf.struct_info
        same = is_base_of(declared, actual) and is_base_of(actual, declared)
        if same and isinstance(binding, VarBinding):
            self.replace_uses(binding.var, leaf)
        else:
            self.keep(binding.replace(value=leaf))

    def _call(self, call: Call, name: str) -> Expr:
        callee, packed, *extra = call.args
        inputs, wanted = self.fields(packed), output_tensors(call)
        in_place = isinstance(call.op, relax.CallTIRInplace)
        reused = call.attrs.inplace_indices if in_place else [-1] * len(wanted)
        outputs = [
            self._allocate(info, name) if index == -1 else inputs[index]
            for info, index in zip(wanted, reused, strict=True)
        ]
        new = [output for output, index in zip(outputs, reused, strict=True) if index == -1]
        sizes = [relax.PrimValue(size) for shape in extra for size in self.sizes(shape)]
        self.bind(self.kernel_call(callee, [*inputs, *new, *sizes]))
        several = isinstance(call.struct_info, relax.TupleStructInfo)
        return relax.Tuple(outputs) if several else outputs[0]

    def _allocate(self, info: TensorStructInfo, name: str) -> Expr:
        if not info.dtype:
            raise ShapeError(Diagnostic("the output of a kernel needs a dtype", self.span))
        operands = info.shape, relax.DataTypeImm(info.dtype), 0, "global"
        plain = info if info.vdevice is None else info.replace(vdevice=None)
        call = self.system_call("builtin.alloc_tensor", *operands, info=plain)
        var = relax.Var(name, info, span=self.span)
        self.keep(VarBinding(var, call, span=self.span))
        return var
