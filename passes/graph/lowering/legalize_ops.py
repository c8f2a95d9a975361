"""Replace each call of an operator with calls of kernels."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any

from ....analysis import is_base_of
from ....builder import BlockBuilder
from ....ir import DiagnosticError, IRModule, as_target, relax, structural_key
from ....ir.relax import Binding, Call, Expr, Operator
from ....ir.target import TargetLike
from ....ops.base import TypedOperator
from ....ops.legalization import (
    call_kernel,
    has_rank_and_dtype,
    inlined_scalars,
    leaves,
    with_named_sizes,
)
from ...hash_keys import info_key, operator_key
from ...loop.devices.launches import DEVICE_KINDS
from ...manager import Pass, module_pass, pass_factory
from ...rewriter import BindingRewriter

Legalization = Callable[[BlockBuilder, Call], Expr | None]


@pass_factory
def LegalizeOps(
    customize_legalize_map: Mapping[str, Legalization] | None = None,
    skip_ops: Iterable[str] | None = None,
    enable_warning: bool = False,
    kernel_names: Mapping[str, str] | None = None,
    target: TargetLike | None = None,
) -> Pass:
    """Replace operators with `call_tir`s of their loop lowerings.

    A call stays if the VM runs it, or if a rank or a dtype is unknown.

    Args:
        customize_legalize_map: By operator name ("relax.add" or "add"), a function of the
            builder and the call that returns what replaces it. Operators in that are legalised
            in turn.
        skip_ops: The operators to leave as they are.
        enable_warning: Whether to warn of the calls that stay for an unknown rank or dtype.
        kernel_names: What to call the kernels of some operators, instead of the operator's name.
        target: What the kernels will run on. For a GPU, scans, sorts and scatters get parallel
            algorithms. Either form is right on every target.

    Examples:
        >>> sorted(passes.LegalizeOps()(Layer))
        ['main', 'matmul', 'permute_dims', 'relu']
    """
    overrides = {_short(name): rule for name, rule in (customize_legalize_map or {}).items()}
    skipped = frozenset(map(_short, skip_ops or ()))
    names = {_short(operator): name for operator, name in (kernel_names or {}).items()}
    on_device = target is not None and as_target(target).kind in DEVICE_KINDS

    def legalize(mod: IRModule, _: Any) -> IRModule:
        legalizer = _Legalizer(mod, overrides, skipped, enable_warning, names, on_device)
        return legalizer.rewrite_module()

    return module_pass(legalize, opt_level=0, name="LegalizeOps")


def _short(name: str) -> str:
    return name.removeprefix("relax.")


class _Legalizer(BindingRewriter):
    def __init__(
        self,
        mod: IRModule,
        overrides: dict[str, Legalization],
        skipped: frozenset[str],
        warns: bool,
        names: dict[str, str],
        on_device: bool,
    ) -> None:
        super().__init__(mod)
        self._overrides = overrides
        self._skipped = skipped
        self._warns = warns
        self._names = names
        self._on_device = on_device
        self._being_overridden: set[str] = set()
        # A key refers to variables by identity, so the operands are stored to keep them alive.
        self._kernel_calls: dict[Hashable, tuple[Any, list[Any]]] = {}

    def rewrite_binding(self, binding: Binding) -> None:
        call = binding.value
        if not (isinstance(call, Call) and isinstance(op := call.op, Operator)):
            return self.keep(binding)
        if op.name in self._skipped:
            return self.keep(binding)
        try:
            with self.builder.located(self.span):
                self._legalize(binding, call, op)
        except DiagnosticError as error:
            raise error.located(self.span) from None

    def _legalize(self, binding: Binding, call: Call, op: Operator) -> None:
        if op.name in self._overrides and op.name not in self._being_overridden:
            self._being_overridden.add(op.name)
            if not self._expand(binding, call, self._overrides[op.name]):
                self.keep(binding)
            self._being_overridden.remove(op.name)
            return
        lowers = type(op).lower is not Operator.lower
        if not all(has_rank_and_dtype(each.struct_info) for each in (call, *call.args)):
            if lowers and self._warns:
                warnings.warn(f"R.{op.name} stays: a rank or a dtype is unknown", stacklevel=2)
            return self.keep(binding)
        if isinstance(op, TypedOperator) and type(op).legalize is not TypedOperator.legalize:
            rule = partial(op.legalize, **self._options(op))
            if self._expand(binding, call, rule):
                return
        self.keep(self._rebound(binding, self._kernel_call(op, call)) if lowers else binding)

    def _options(self, op: Operator) -> dict[str, Any]:
        """What asks `op` for the form that suits the target."""
        has_choice = isinstance(op, TypedOperator) and op.lowers_for_devices
        return {"on_device": True} if has_choice and self._on_device else {}

    def _expand(self, binding: Binding, call: Call, rule: Legalization) -> bool:
        """Legalise the expansion that `rule` gives for `call`. Return False if it gives none."""
        builder = self.builder
        builder.begin_dataflow_block() if self.in_dataflow else builder.begin_binding_block()
        result = rule(builder, call)
        last = (
            None
            if result is None or result is call
            else self._rebound(binding, self.normalize(result))
        )
        for each in (*builder.end_block().bindings, *([last] if last else [])):
            self.rewrite_binding(each)
        return last is not None

    def _rebound(self, binding: Binding, value: Expr) -> Binding:
        """Give `binding` a new normalised value, with a cast if its struct info is less precise."""
        wanted = binding.var.struct_info
        if isinstance(binding, relax.VarBinding) and is_base_of(wanted, value.struct_info):
            return binding.replace(value=value)
        leaf = self.builder.normalize_argument(value)
        return relax.MatchCast(binding.var, leaf, wanted, span=binding.span)

    def _kernel_call(self, op: Operator, call: Call) -> Call:
        """Lower a call, with a cache, since a model repeats the same layers many times."""
        operands = [inlined_scalars(with_named_sizes(self.builder, x), op) for x in call.args]
        tensors = [
            each
            for each in leaves(operands)
            if isinstance(each, Expr) and isinstance(each.struct_info, relax.TensorStructInfo)
        ]
        facts = op.facts_for_lowering(call.args) if isinstance(op, TypedOperator) else {}
        key = operator_key(op), *facts.items(), *map(_operand_key, operands)
        if key not in self._kernel_calls:
            name = self._names.get(op.name)
            made = call_kernel(self.builder, op, operands, name, **facts, **self._options(op))
            self._kernel_calls[key] = self.normalize(made), operands
        known, _ = self._kernel_calls[key]
        callee, inputs, *sizes = known.args
        scalars = list(inputs)[len(tensors) :]
        arguments = callee, relax.Tuple([*tensors, *scalars]), *sizes
        return Call(
            known.op, arguments, known.sinfo_args, struct_info=known.struct_info, span=self.span
        )


def _operand_key(operand: Any) -> Hashable:
    """Return a key for the properties of an operand that the generated kernel depends on."""
    if isinstance(operand, tuple):
        return tuple(map(_operand_key, operand))
    if isinstance(operand, (relax.StringImm, relax.DataTypeImm)):
        return structural_key(operand)
    return info_key(operand.struct_info) if isinstance(operand, Expr) else structural_key(operand())
