"""Constant folding: evaluate the calls whose operands are all constants."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ....analysis.struct_info import is_base_of
from ....analysis.symbolic_vars import leaf_infos
from ....ir import ArrayData, IRModule, dtype_info, relax, tir, walk
from ....ir.relax import Binding, Call, Expr, StructInfo
from ....ir.tir.intrinsics import PURE_INTRINSICS
from ....runtime.errors import WeftError
from ...hash_keys import value_key
from ...manager import Pass, module_pass
from ...rewriter import BindingRewriter, operator_name
from ..alias_analysis import Aliases
from ..interprocedural.signatures import with_exact_results
from .dead_code import without_dead_bindings, without_orphans

_SMALL_RESULT = 1 << 16
"""A result of more elements is folded only if its operands are about as large."""

_KEPT_OPERATORS = ("builtin.", "memory.", "vm.", "call_", "to_vdevice", "hint_on_device", "null_")


class Packing(NamedTuple):
    """A layout transform that `FoldLayoutTransforms` has evaluated."""

    source: ArrayData
    op: Any
    result: ArrayData


_RECORDED: ContextVar[tuple[Container[ArrayData], list[Packing]] | None] = ContextVar(
    "weft_recorded_packings", default=None
)


@contextmanager
def recording_packings(sources: Container[ArrayData]) -> Iterator[list[Packing]]:
    """Give a list that collects what `FoldLayoutTransforms` makes of `sources` inside."""
    token = _RECORDED.set((sources, packings := []))
    try:
        yield packings
    finally:
        _RECORDED.reset(token)


def FoldConstant() -> Pass:
    """Evaluate the operators and kernels whose operands are all constants.

    A call is left for run time if it fails, if its result may be written, or if it would
    turn small constants into a large one. A quantised matrix is never expanded. Equal calls share
    one result.

    Examples:
        >>> mod = module("y = x + R.exp(R.const(0.0))")
        >>> operators(passes.FoldConstant()(mod))
        ['add']
    """
    return module_pass(lambda mod, _: _Fold(mod).run(), 0, "FoldConstant")


def FoldLayoutTransforms() -> Pass:
    """`FoldConstant` for `R.layout_transform` alone, which packs constants as schedules ask."""
    return module_pass(lambda mod, _: _FoldLayouts(mod).run(), 0, "FoldLayoutTransforms")


def _is_known(expr: Expr) -> bool:
    match expr:
        case relax.Constant() | relax.StringImm() | relax.DataTypeImm():
            return True
        case relax.Tuple():
            return all(map(_is_known, expr.fields))
        case relax.ShapeExpr():
            return all(isinstance(size, tir.IntImm) for size in expr.values)
        case relax.PrimValue():
            return isinstance(expr.value, (tir.IntImm, tir.FloatImm))
        case _:
            return False


def _as_expr(value: Any, info: StructInfo) -> Expr:
    if isinstance(info, relax.TupleStructInfo):
        return relax.Tuple(list(map(_as_expr, value, info.fields)))
    if isinstance(info, relax.ShapeStructInfo):
        return relax.ShapeExpr([int(size) for size in value])
    if isinstance(info, relax.PrimStructInfo):
        return relax.PrimValue(tir.const(np.asarray(value).item(), info.dtype))
    return relax.Constant(ArrayData(value, copy=False))


def _element_count(info: StructInfo) -> int | None:
    """Count the elements that `info` declares. Return None if it cannot describe a constant."""
    count = 0
    for leaf in leaf_infos(info):
        if isinstance(leaf, relax.TensorStructInfo) and leaf.vdevice is None:
            sizes = [size.value for size in leaf.dims or () if isinstance(size, tir.IntImm)]
            if len(sizes) < len(leaf.dims or ()):
                return None
            count += prod(sizes)
        elif not isinstance(leaf, (relax.ShapeStructInfo, relax.PrimStructInfo)):
            return None
    return count


def expands_weights(call: Call, result: StructInfo) -> bool:
    """Whether a call decodes a quantised matrix, which the product that reads it does better.

    That is `R.dequantize`, a kernel that makes floats from bytes, or a cast of bytes to int32.
    """
    operands = leaf_infos([each.struct_info for each in call.args])
    tensors = [each for each in operands if isinstance(each, relax.TensorStructInfo) and each.dtype]
    if not isinstance(result, relax.TensorStructInfo) or not tensors or not result.dtype:
        return False
    stored, name = dtype_info(tensors[0].dtype), operator_name(call)
    is_matrix = sum(not tir.is_const(size, 1) for size in tensors[0].dims or ()) > 1
    if not is_matrix or stored.kind == "bool" or stored.bits >= dtype_info(result.dtype).bits:
        return False
    if name == "call_tir":
        return stored.bits <= 8 and dtype_info(result.dtype).is_float
    return name == "dequantize" or (name, stored.bits, result.dtype) == ("astype", 8, "int32")


def _is_self_contained(kernel: tir.PrimFunc | None) -> bool:
    """Whether a kernel can run at compile time, because it calls nothing external."""
    if kernel is None:
        return False
    calls = (each.op for each in walk(kernel.body) if isinstance(each, tir.Call))
    return all(op in PURE_INTRINSICS and not str(op).startswith("call_") for op in calls)


class _Fold(BindingRewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        # A key refers to large constants by identity, so the call is stored to keep them alive.
        self._results: dict[Hashable, tuple[Expr | None, Call]] = {}
        self._has_folded = False

    @cached_property
    def _aliases(self) -> Aliases:
        return Aliases(self.mod)

    def run(self) -> IRModule:
        mod, folded = self.mod, self.rewrite_module()
        if not self._has_folded:
            return folded
        return with_exact_results(mod, without_orphans(mod, without_dead_bindings(folded)))

    def rewrite_binding(self, binding: Binding) -> None:
        var, value = binding.var, binding.value
        folded = None
        if not isinstance(binding, relax.MatchCast) and not self._aliases.may_be_written(var):
            folded = self._folded(value)
        if folded is None or not is_base_of(var.struct_info, folded.struct_info):
            self.keep(binding)
        else:
            self._has_folded = True
            self.replace_uses(var, folded if folded.span else folded.replace(span=self.span))

    def _folded(self, value: Expr) -> Expr | None:
        if isinstance(value, relax.TupleGetItem) and isinstance(value.tuple_value, relax.Tuple):
            value = value.tuple_value.fields[value.index]
        if isinstance(value, Call):
            if not self._can_evaluate(value):
                return None
            if (key := value_key(value)) not in self._results:
                self._results[key] = self._evaluated(value), value
            return self._results[key][0]
        is_unit = isinstance(value, relax.Tuple) and not value.fields
        return value if _is_known(value) and not is_unit else None

    def _can_evaluate(self, call: Call) -> bool:
        op = call.op
        is_kernel = isinstance(op, relax.CallTIR)
        operands = call.args[1:] if is_kernel else call.args
        if isinstance(op, Expr) or not op.pure or not all(map(_is_known, operands)):
            return False
        if not is_kernel and op.name.startswith(_KEPT_OPERATORS):
            return False
        size = _element_count(call.struct_info)
        given = sum(_element_count(operand.struct_info) or 0 for operand in operands)
        if size is None or size > max(_SMALL_RESULT, 2 * given):
            return False
        if expands_weights(call, call.struct_info):
            return False
        return not is_kernel or _is_self_contained(self.kernel(call.args[0]))

    def _evaluated(self, call: Call) -> Expr | None:
        from ....interpreter import evaluate_call

        try:
            result = evaluate_call(call, [None] * len(call.args), self.mod)
        except WeftError:
            # The error is reported at run time, if the call is ever reached.
            return None
        return _as_expr(result, call.struct_info)


class _FoldLayouts(_Fold):
    def concerns(self, binding: Binding) -> bool:
        return operator_name(binding.value) == "layout_transform"

    def _can_evaluate(self, call: Call) -> bool:
        return operator_name(call) == "layout_transform" and _is_known(call.args[0])

    def _evaluated(self, call: Call) -> Expr | None:
        result, source = super()._evaluated(call), call.args[0]
        watched, packings = _RECORDED.get() or ((), [])
        match source, result:
            case relax.Constant(data=given), relax.Constant(data=packed) if given in watched:
                packings.append(Packing(given, call.op, packed))
        return result
