"""Find the kernel calls of a graph, and how each one reads and writes its tensors."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from ..ir import IRModule, relax, structural_key, substitute, tir
from ..ir.relax.core_calls import output_tensors
from .initialization import Initialization
from .overlap import ParameterUses, Use


class KernelCall(NamedTuple):
    """A `call_tir` or one of its variants. Parameters are identified by position."""

    name: str
    kernel: Initialization
    """The analysis of the kernel, with the sizes that the call gives it."""
    outputs: dict[int, int]
    """The parameter of each result that the call allocates, by that result's position."""
    changed_inputs: list[int]
    """The inputs that the kernel writes, although the call does not list them as in place."""


class KernelCalls:
    """Describes the calls of one module. Calls with equal sizes share their analysis."""

    def __init__(self, mod: IRModule) -> None:
        self._kernels = {name: f for name, f in mod.items() if isinstance(f, tir.PrimFunc)}
        self._names = {func.attrs.get("global_symbol"): n for n, func in self._kernels.items()}
        self._uses = ParameterUses(self._kernels)
        self._analyses: dict[Hashable, tuple[Initialization, object]] = {}

    def describe(self, call: relax.Expr) -> KernelCall | None:
        """Describe `call`, if it passes destinations to a kernel of the module, or return None."""
        if not isinstance(call, relax.Call) or not isinstance(call.op, relax.DestinationPassing):
            return None
        callee, packed = call.args[:2]
        symbol = getattr(callee, "global_symbol", "")
        name = callee.name_hint if isinstance(callee, relax.GlobalVar) else self._names.get(symbol)
        if name not in self._kernels or not isinstance(packed.struct_info, relax.TupleStructInfo):
            return None
        func, inputs, results = self._kernels[name], packed.struct_info.fields, output_tensors(call)
        in_place = getattr(call.op, "inplace_indices", [-1] * len(results))
        fresh = [at for at, source in enumerate(in_place) if source == -1]
        if len(inputs) + len(fresh) > len(func.params):
            return None
        uses = self._uses.of(func)
        changed = [
            at for at in range(len(inputs)) if uses[at] is Use.WRITTEN and at not in in_place
        ]
        sizes = [
            relax.PrimStructInfo("int64", size)
            for shape in call.args[2:]
            for size in getattr(shape.struct_info, "values", None) or ()
        ]
        analysis = self._analysis(func, [*inputs, *[results[at] for at in fresh], *sizes])
        outputs = {at: len(inputs) + number for number, at in enumerate(fresh)}
        return KernelCall(name, analysis, outputs, changed)

    def _analysis(self, func: tir.PrimFunc, given: list[relax.StructInfo]) -> Initialization:
        values: dict[tir.Var, tir.PrimExpr] = {}
        for param, actual in zip(func.params, given, strict=False):
            if isinstance(param, tir.Buffer):
                pairs = zip(param.shape, getattr(actual, "dims", None) or (), strict=False)
            else:
                pairs = [(param, getattr(actual, "value", None))]
            for size, value in pairs:
                if isinstance(size, tir.Var) and value is not None:
                    values.setdefault(size, value)
        key = func, structural_key(list(values.items()))
        if key not in self._analyses:
            buffers, body = substitute((func.buffers, func.body), values)
            sized = iter(buffers)
            params = [next(sized) if isinstance(p, tir.Buffer) else p for p in func.params]
            self._analyses[key] = Initialization(func.replace(params=params, body=body)), values
        return self._analyses[key][0]
