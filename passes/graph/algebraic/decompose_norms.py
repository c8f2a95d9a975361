"""Decompose normalisation operators into elementwise arithmetic and reductions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .... import ops
from ....ir import IRModule, dtype_info, relax
from ....ir.relax import Binding, Call, Expr, Var
from ...manager import Pass, module_pass, pass_factory
from ...rewriter import BindingRewriter, dtype_of, operator_name
from ..interprocedural.signatures import graph_function
from ..peephole import rank_of


@pass_factory
def DecomposeOpsForInference(func_name: str | None = None) -> Pass:
    """Write each batch norm as arithmetic on its moving statistics, even one in training mode.

    Args:
        func_name: The function to change; all of them by default.
    """
    return _decomposition("DecomposeOpsForInference", func_name, trains=False)


@pass_factory
def DecomposeOpsForTraining(func_name: str | None = None) -> Pass:
    """Write each batch norm and layer norm as arithmetic that `Gradient` can differentiate.

    A batch norm in training mode uses the batch's statistics, and updates the moving ones.

    Args:
        func_name: The function to change; all of them by default.
    """
    return _decomposition("DecomposeOpsForTraining", func_name, trains=True)


def _decomposition(name: str, func_name: str | None, trains: bool) -> Pass:
    def transform(mod: IRModule, _: object) -> IRModule:
        rewriter = _Decompose(mod, trains)
        if func_name is None:
            return rewriter.rewrite_module()
        func = rewriter.rewrite_function(graph_function(mod, func_name))
        return mod.with_functions({func_name: func})

    return module_pass(transform, 0, name)


class _Decompose(BindingRewriter):
    def __init__(self, mod: IRModule, trains: bool) -> None:
        super().__init__(mod)
        self._trains = trains
        self._names = ("nn.batch_norm", "nn.layer_norm") if trains else ("nn.batch_norm",)

    def concerns(self, binding: Binding) -> bool:
        return operator_name(binding.value) in self._names

    def rewrite_value(self, value: Expr, var: Var) -> Expr:
        if not isinstance(value, Call) or operator_name(value) not in self._names:
            return value
        data = value.args[0]
        if rank_of(data) < 1 or not dtype_of(data):
            return value
        norm = _Norm(self, value)
        return norm.batch(self._trains) if len(value.args) == 5 else norm.layer()


class _Norm:
    """One call of a norm. Narrow floats are widened, since they are too coarse for statistics."""

    def __init__(self, rewriter: BindingRewriter, call: Call) -> None:
        self._emit, self._given = rewriter.emit, call.args
        self._attrs: Any = call.op
        self._rank, self._own_dtype = rank_of(call.args[0]), dtype_of(call.args[0])
        self._dtype = "float32" if dtype_info(self._own_dtype).bits < 32 else self._own_dtype
        self._operands = [
            each if dtype_of(each) == self._dtype else self._emit(each.astype(self._dtype))
            for each in call.args
        ]

    def _number(self, value: float) -> Expr:
        return relax.const(value, self._dtype)

    def _narrowed(self, value: Expr) -> Expr:
        return value if self._dtype == self._own_dtype else value.astype(self._own_dtype)

    def _normalised(self, mean: Expr, variance: Expr, gamma: Expr, beta: Expr) -> Expr:
        attrs = self._attrs
        result = (self._operands[0] - mean) / ops.sqrt(variance + self._number(attrs.epsilon))
        result = result * gamma if attrs.scale else result
        return self._narrowed(result + beta if attrs.center else result)

    def batch(self, trains: bool) -> Expr:
        data, gamma, beta, *moving = self._operands
        others = self._attrs.averaged_axes(self._rank)
        statistics: Sequence[Expr] = moving
        results: Sequence[Expr] = self._given[3:]
        if trains and self._attrs.training:
            statistics = [self._emit(each(data, others)) for each in (ops.mean, ops.variance)]
            kept, taken = self._number(1 - self._attrs.momentum), self._number(self._attrs.momentum)
            pairs = zip(moving, statistics, strict=True)
            results = [self._narrowed(kept * old + taken * new) for old, new in pairs]
        spread = [ops.expand_dims(each, others) for each in (*statistics, gamma, beta)]
        return relax.Tuple([self._normalised(*spread), *results])

    def layer(self) -> Expr:
        data, *affine = self._operands
        axes = self._attrs.averaged_axes(self._rank)
        if axes != list(range(self._rank - len(axes), self._rank)):
            order = sorted(range(len(axes)), key=axes.__getitem__)
            others = [axis for axis in range(self._rank) if axis not in axes]
            affine = [ops.expand_dims(ops.permute_dims(each, order), others) for each in affine]
        mean, variance = (
            each(data, self._attrs.axes, keepdims=True) for each in (ops.mean, ops.variance)
        )
        return self._normalised(mean, variance, *affine)
