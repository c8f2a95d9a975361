"""Reduce the system operators to the few that the VM has instructions for."""

from __future__ import annotations

from typing import Any

from ...ir import relax
from ...ir.relax import Binding, Call, Expr
from ...ops.inspect import TensorField
from ..manager import Pass
from ..rewriter import dtype_of, operator_name
from .effect_rewriter import EffectRewriter, lowering_pass
from .liveness import KILLS

_IDENTITIES = ("builtin.stop_lift_params", "hint_on_device", "memory.ensure_zero_offset")


def VMBuiltinLower() -> Pass:
    """Lower `memory.*` to `vm.*`, and operators without an instruction to built-in functions."""
    return lowering_pass(_Lower, "VMBuiltinLower")


def _has_rank(value: Expr) -> bool:
    return getattr(value.struct_info, "ndim", -1) != -1


class _Lower(EffectRewriter):
    def rewrite_binding(self, binding: Binding) -> None:
        value = binding.value
        lowered = self._lower(value) if isinstance(value, Call) else value
        self.keep(binding if lowered is value else binding.replace(value=lowered))

    def _lower(self, call: Call) -> Expr:
        name, args, info = operator_name(call), call.args, call.struct_info
        match name:
            case "memory.alloc_storage":
                # The size is given in bytes, and the new call counts elements.
                (size, device, scope, _), dtype = args, relax.DataTypeImm("uint8")
                return self.system_call("vm.alloc_storage", size, device, dtype, scope, info=info)
            case "memory.alloc_tensor":
                return self.system_call("vm.alloc_tensor", *args, info=info)
            case "vm.call_tir_dyn":
                return self._call_tir_dyn(*args)
            case "call_pure_packed" | "call_inplace_packed":
                return call.replace(op=args[0], args=args[1:])
            case "call_builtin_with_ctx":
                return self._builtin(call, args[0], *self.fields(args[1]))
            case "print":
                return self._builtin(call, "relax.run.print", *args)
            case "shape_to_tensor" if not _has_rank(args[0]):
                return self._builtin(call, "relax.run.shape_to_tensor", *args)
            case "shape_of" | "tensor_to_shape" if not _has_rank(call):
                return self._builtin(call, f"vm.builtin.{name}", *args)
            case "reshape" if not (_has_rank(args[0]) and _has_rank(call) and dtype_of(call)):
                return self._builtin(call, "vm.builtin.reshape", *args)
            case "builtin.alloc_tensor" if not _has_rank(call):
                return self._builtin(call, "vm.builtin.alloc_tensor", *args[:2])
            case _ if isinstance(call.op, TensorField):
                field = relax.StringImm(call.op.field)
                return self._builtin(call, "vm.builtin.tensor_field", field, *args)
            case _ if name in KILLS and name != "vm.kill_object":
                return self.system_call("vm.kill_object", *args)
            case _:
                return args[0] if name in _IDENTITIES else call

    def _builtin(self, call: Call, name: Any, *operands: Expr) -> Expr:
        name = name.value if isinstance(name, relax.StringImm) else name
        callee = relax.ExternFunc(name) if isinstance(name, str) else name
        return self.normalize(Call(callee, operands, (call.struct_info,)))

    def _call_tir_dyn(self, callee: Expr, packed: Expr) -> Expr:
        """Its last operand is a shape, whose sizes are the kernel's last parameters."""
        operands: list[Expr] = list(self.fields(packed))
        if operands and isinstance(operands[-1].struct_info, relax.ShapeStructInfo):
            operands += map(relax.PrimValue, self.sizes(operands.pop()))
        return self.kernel_call(callee, operands)
