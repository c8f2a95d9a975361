"""Remove identity operations, which are common in imported models."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .... import ops
from ....ir import IRModule, relax, tir
from ....ir.relax import Binding, Call, Expr, Fusion, Var
from ...manager import Pass
from ...rewriter import dtype_of, operator_name, same_dims, tensor_dims
from ..algebraic.fold_batch_norm import BatchNorm
from ..peephole import RESHAPES, Peephole, is_pointwise, peephole_pass, rank_of

Dims = Sequence[tir.PrimExpr]

_TAKES_AN_EPILOGUE = (Fusion.ELEMENTWISE, Fusion.BROADCAST, Fusion.OUT_ELEMENTWISE_FUSABLE)


def SimplifyOps() -> Pass:
    """Drop reshapes, transposes, slices, casts and broadcasts that change nothing; join chains.

    A reshape moves behind the elementwise operators that follow it, so that they fuse with
    what precedes it. An inference batch norm becomes arithmetic, which fuses too.

    Examples:
        >>> mod = module("y = R.exp(R.permute_dims(R.permute_dims(x)))")
        >>> operators(passes.DeadCodeElimination()(passes.SimplifyOps()(mod)))
        ['exp']
    """
    return peephole_pass(_Simplify, "SimplifyOps", 1)


class _Simplify(Peephole):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._positions: dict[Expr, int] = {}
        self._rules: dict[str, Callable[[Call], Expr | None]] = {
            **dict.fromkeys(RESHAPES, self._reshape),
            "astype": self._cast,
            "broadcast_to": self._broadcast,
            "nn.batch_norm": self._batch_norm,
            "permute_dims": self._transpose,
            "strided_slice": self._slice,
        }

    def keep(self, binding: Binding) -> None:
        self._positions[binding.var] = len(self._positions)
        super().keep(binding)

    def replacement(self, call: Call, var: Var) -> Expr | None:
        if rule := self._rules.get(operator_name(call)):
            return rule(call)
        return self._elementwise(call) if is_pointwise(call) else None

    def _reshaped(self, tensor: Expr, dims: Dims) -> Expr:
        """Reshape `tensor` to `dims`, with at most one reshape."""
        if not same_dims(tensor_dims(tensor), dims) and (inner := self.source(tensor, RESHAPES)):
            tensor = inner.args[0] if tensor_dims(inner.args[0]) is not None else tensor
        if same_dims(tensor_dims(tensor), dims):
            return tensor
        return ops.reshape(tensor, relax.ShapeExpr(dims))

    def _reshape(self, call: Call) -> Expr | None:
        tensor, dims = call.args[0], tensor_dims(call)
        if dims is None:
            return None
        simpler = self._reshaped(tensor, dims)
        return None if isinstance(simpler, Call) and simpler.args[0] is tensor else simpler

    def _transpose(self, call: Call) -> Expr | None:
        (tensor,) = call.args
        if (rank := rank_of(tensor)) < 0:
            return None
        order = call.attrs.order(rank)
        inner = self.source(tensor, ["permute_dims"])
        if inner is not None:
            first = inner.attrs.order(rank)
            tensor, order = inner.args[0], [first[axis] for axis in order]
        if order == sorted(order):
            return tensor
        return None if inner is None else ops.permute_dims(tensor, order)

    def _cast(self, call: Call) -> Expr | None:
        return call.args[0] if dtype_of(call.args[0]) == dtype_of(call) else self._elementwise(call)

    def _broadcast(self, call: Call) -> Expr | None:
        return call.args[0] if same_dims(tensor_dims(call.args[0]), tensor_dims(call)) else None

    def _slice(self, call: Call) -> Expr | None:
        tensor, _, *bounds = call.args
        strides: Any = bounds[2].struct_info if len(bounds) == 3 else relax.TupleStructInfo(())
        is_forward = all(tir.is_const(each.value, 1) for each in strides.fields)
        is_whole = is_forward and same_dims(tensor_dims(tensor), tensor_dims(call))
        # The kernel of a slice that is assumed to be in bounds checks that it is.
        return tensor if is_whole and not call.attrs.assume_inbound else None

    def _batch_norm(self, call: Call) -> Expr | None:
        norm = BatchNorm.matching(call)
        return None if norm is None or norm.attrs.training else norm.decomposed()

    def _elementwise(self, call: Call) -> Expr | None:
        """Rewrite `f(reshape(a), b)` as `reshape(f(a, reshape(b)))`, so `f` fuses with `a`."""
        dims = tensor_dims(call)
        whole = [arg for arg in call.args if same_dims(tensor_dims(arg), dims)]
        sources = (self.source(arg, RESHAPES) for arg in whole)
        origins = [
            source.args[0] if source else arg for arg, source in zip(whole, sources, strict=True)
        ]
        # The operand that was computed last is the one whose kernel can still be extended.
        last = max(origins, key=lambda origin: self._positions.get(origin, -1), default=None)
        if dims is None or last is None or last in whole or not self._takes_an_epilogue(last):
            return None
        if (inner := tensor_dims(last)) is None:
            return None
        operands = [self._fitted(arg, dims, inner) for arg in call.args]
        if any(each is None for each in operands):
            return None
        return ops.reshape(Call(call.op, operands), relax.ShapeExpr(dims))

    def _takes_an_epilogue(self, tensor: Expr) -> bool:
        source = self.lookup(tensor)
        return isinstance(source, Call) and getattr(source.op, "fusion", None) in _TAKES_AN_EPILOGUE

    def _fitted(self, operand: Expr, outer: Dims, inner: Dims) -> Expr | None:
        """Reshape `operand`, which broadcasts against `outer`, to do the same against `inner`."""
        if not isinstance(operand.struct_info, relax.TensorStructInfo):
            return operand
        dims = tensor_dims(operand)
        if dims is None:
            return None
        if same_dims(dims, outer):
            return self._reshaped(operand, inner)
        while dims and tir.is_const(dims[0], 1):
            dims = dims[1:]
        rank = len(dims)
        if rank and (rank > len(inner) or not same_dims(outer[-rank:], inner[-rank:])):
            return None
        return self._reshaped(operand, dims)
