"""Apply the default schedule to every kernel, and add the weight packing to the graph."""

from __future__ import annotations

from collections.abc import Callable

from .. import ops
from ..ir import IRModule, Target, as_target, find_all, relax, tir
from ..ir.attrs import IS_SCHEDULED
from ..ir.target import TargetLike
from ..schedule import rules
from ..schedule.rules import Scheduled
from .graph.alias_analysis import Aliases
from .graph.parameters.lift_params import liftable_values
from .loop import target_cpu
from .loop.schedule_status import needs_schedule
from .manager import Pass, module_pass, pass_factory
from .rewriter import BindingRewriter, relax_functions

Scheduler = Callable[[tir.PrimFunc, frozenset[int]], Scheduled | None]
"""Schedules a kernel, given the positions of its weights; None leaves it alone."""


@pass_factory
def ApplyDefaultSchedule(target: TargetLike = "llvm", pack_params: bool = False) -> Pass:
    """Schedule each prim_func by the target's default rules, unless it has a schedule.

    It has one if it has the attribute "tir.is_scheduled", which `Schedule` sets, or a loop that is
    not serial.
    A constant that a schedule wants in another layout gets an `R.layout_transform`, which
    constant folding evaluates.

    Args:
        target: What the kernels will run on.
        pack_params: Whether the weights among the parameters, which are those after "num_input",
            get layout transforms too. `LiftTransformParams` must then follow.

    Examples:
        >>> mod = passes.ApplyDefaultSchedule()(passes.LegalizeOps()(Layer))
        >>> "T.vectorized" in mod["matmul"].script()
        True
    """
    scheduler = default_scheduler(as_target(target))

    def transform(mod: IRModule, _: object) -> IRModule:
        return schedule_kernels(mod, scheduler, pack_params)

    return module_pass(transform, name="ApplyDefaultSchedule")


def default_scheduler(target: Target) -> Callable[[tir.PrimFunc, frozenset[int]], Scheduled]:
    """The `Scheduler` that applies the default rules of `target`."""
    cpu = target_cpu(target)

    def scheduler(func: tir.PrimFunc, constants: frozenset[int]) -> Scheduled:
        if target.kind in ("opencl", "cuda"):
            return rules.schedule_for_gpu(func, target)
        return rules.schedule_for_cpu(func, cpu, constants)

    return scheduler


def schedule_kernels(mod: IRModule, scheduler: Scheduler, pack_params: bool = False) -> IRModule:
    """Apply `scheduler` to the kernels that need it. A packed variant gets a name of its own."""
    packer = _WeightPacker(mod, scheduler, pack_params)
    mod = packer.rewrite_module()
    used = {each.name_hint for each in find_all(list(mod.definitions.values()), relax.GlobalVar)}
    replaced = [name for name in packer.packed_kernels if name not in used and mod[name].is_private]
    mod = mod.without_functions(*replaced)
    scheduled = {
        name: packer.scheduled(name, frozenset()) for name, f in mod.items() if needs_schedule(f)
    }
    return mod.with_functions({name: each.func for name, each in scheduled.items() if each})


class _WeightPacker(BindingRewriter):
    """Inserts a layout transform between each weight and the kernel that needs it packed."""

    def __init__(self, mod: IRModule, scheduler: Scheduler, pack_params: bool) -> None:
        super().__init__(mod)
        self.packed_kernels: set[str] = set()
        self._scheduler = scheduler
        self._unscheduled = {name for name, func in mod.items() if needs_schedule(func)}
        self._schedules: dict[tuple[str, frozenset[int]], Scheduled | None] = {}
        self._aliases = Aliases(mod)
        self._liftable = liftable_values(mod) if pack_params else set()
        # `LiftTransformParams` never lifts work out of a branch or a local function.
        self._outermost = {b.var for _, func in relax_functions(mod) for b in func.body.bindings}

    def scheduled(self, name: str, weights: frozenset[int]) -> Scheduled | None:
        if (name, weights) not in self._schedules:
            result = self._scheduler(self.mod[name], weights)
            if result is not None:
                result = result._replace(func=result.func.with_attr(IS_SCHEDULED, True))
                if not result.packings:
                    self._schedules.setdefault((name, frozenset()), result)
            self._schedules[name, weights] = result
        return self._schedules[name, weights]

    def rewrite_value(self, value: relax.Expr, var: relax.Var) -> relax.Expr:
        match value:
            case relax.Call(
                op=relax.CallTIR(),
                args=(relax.GlobalVar(name_hint=name), relax.Tuple() as inputs, *rest),
            ) if name in self._unscheduled:
                pass
            case _:
                return value
        weights = {
            position: weight
            for position, param in enumerate(self.mod[name].params[: len(inputs)])
            if _is_static_matrix(param)
            and (weight := self._as_weight(inputs[position], var)) is not None
        }
        result = self.scheduled(name, frozenset(weights)) if weights else None
        if result is None or not result.packings:
            return value
        fields = list(inputs)
        for position, packing in result.packings.items():
            fields[position] = self.emit(ops.layout_transform(weights[position], packing), "packed")
        self.packed_kernels.add(name)
        kernel = self.add_function(result.func.without_attr("global_symbol"), f"{name}_packed")
        return value.replace(args=(kernel, relax.Tuple(fields), *rest))

    def _as_weight(self, operand: relax.Expr, user: relax.Var) -> relax.Expr | None:
        """Return `operand` or its constant value, if a later pass can pack it ahead of time."""
        if operand in self._liftable:
            gains = user in self._outermost and user not in self._liftable
            return operand if gains else None
        known = self.lookup(operand)
        is_constant = isinstance(known, relax.Constant)
        return known if is_constant and not self._aliases.may_be_written(operand) else None


def _is_static_matrix(param: tir.Buffer | tir.Var) -> bool:
    return (
        isinstance(param, tir.Buffer)
        and len(param.shape) > 1
        and all(isinstance(size, tir.IntImm) for size in param.shape)
    )
