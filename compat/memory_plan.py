"""TVM's memory plan: each tensor has a whole storage, which a later one of its dtype may reuse.

Weft's own plan packs tensors into arenas at offsets, and so needs less memory.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from .. import passes
from ..analysis.arith import Analyzer
from ..ir import IRModule, dtype_info, find_all, relax, structural_equal, structural_key, tir
from ..passes.memory.effect_rewriter import EffectRewriter, lowering_pass
from ..passes.memory.liveness import local_lifetimes

_SIMILAR = 16
"""A storage is reused for a tensor whose size is within this factor of its own."""


def StaticPlanBlockMemory() -> passes.Pass:
    """Give storages to the tensors that do not escape their function.

    The attribute "tir_var_upper_bound" maps the names of symbolic sizes to their greatest values,
    for which storages are then made. A tensor that does not fit is an error when the program runs.
    """
    return lowering_pass(_Plan, "StaticPlanBlockMemory")


@dataclass(eq=False)
class _Storage:
    size: Any
    """In bytes: an integer, or a symbolic expression."""
    var: relax.Var | None = None


def _reusable(free: list[_Storage], size: Any) -> _Storage | None:
    """The smallest free storage that is large enough, or else the largest, which will grow."""
    if not isinstance(size, int):
        return next((each for each in free if structural_equal(each.size, size)), None)
    fixed = sorted((x for x in free if isinstance(x.size, int)), key=lambda each: each.size)
    larger = [each for each in fixed if size <= each.size <= size * _SIMILAR]
    smaller = [each for each in fixed if size // _SIMILAR <= each.size < size]
    return next(iter(larger or smaller[::-1]), None)


class _Plan(EffectRewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._storages: dict[relax.Var, _Storage] = {}
        self._bounds: Any = {}

    def rewrite_function(self, func: relax.Function) -> relax.Function:
        outer, self._bounds = self._bounds, func.attrs.get("tir_var_upper_bound", {})
        planned = super().rewrite_function(func)
        self._bounds = outer
        return planned

    def rewrite_sequence(self, seq: relax.SeqExpr) -> relax.SeqExpr:
        lifetimes = local_lifetimes(seq, self.mod)
        pools: dict[Hashable, list[_Storage]] = {}
        ending: dict[int, list[tuple[list[_Storage], _Storage]]] = {}
        for position, binding in enumerate(seq.bindings):
            if binding.var in lifetimes and (size := self._bytes(binding.var)) is not None:
                call: Any = binding.value
                free = pools.setdefault(structural_key(call.args[1:]), [])
                if storage := _reusable(free, size):
                    free.remove(storage)
                    storage.size = max(storage.size, size) if isinstance(size, int) else size
                storage = self._storages[binding.var] = storage or _Storage(size)
                ending.setdefault(lifetimes[binding.var].stop, []).append((free, storage))
            for free, storage in ending.pop(position, ()):
                free.append(storage)
        return super().rewrite_sequence(seq)

    def _bytes(self, tensor: relax.Var) -> Any:
        info = tensor.struct_info
        if not isinstance(info, relax.TensorStructInfo) or info.dims is None or not info.dtype:
            return None
        sizes = [self._greatest(size) for size in info.dims]
        constants = [each for each in sizes if isinstance(each, int)]
        fixed = math.prod(constants, start=dtype_info(info.dtype).itemsize)
        symbolic = [each for each in sizes if not isinstance(each, int)]
        return math.prod(symbolic, start=tir.const(fixed, "int64")) if symbolic else fixed

    def _greatest(self, size: tir.PrimExpr) -> Any:
        """The greatest value of `size` as an integer if it has one, or else `size`."""
        analyzer, variables = Analyzer(), find_all(size, tir.Var)
        if not all(each.name in self._bounds for each in variables):
            return size
        for each in variables:
            analyzer.bind(each, tir.Range(0, int(self._bounds[each.name]) + 1))
        greatest = analyzer.const_int_bound(size).max_value
        return int(greatest) if 0 <= greatest < 2**48 else size

    def rewrite_binding(self, binding: Any) -> None:
        if (storage := self._storages.get(binding.var)) is None:
            return self.keep(binding)
        shape, dtype, device, *scope = binding.value.args
        if storage.var is None:
            operands = relax.ShapeExpr([storage.size]), device, *(scope or ["global"]), dtype
            anything = relax.ObjectStructInfo()
            made = self.system_call("memory.alloc_storage", *operands, info=anything)
            storage.var = self.bind(made, "storage")
        operands = storage.var, tir.const(0, "int64"), shape, dtype
        tensor = self.system_call("memory.alloc_tensor", *operands, info=binding.value.struct_info)
        self.keep(binding.replace(value=tensor))
