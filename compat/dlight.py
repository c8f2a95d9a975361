"""`tvm.dlight`. Its own rules name kinds of kernel, all of which Weft's default rules schedule."""

from __future__ import annotations

from typing import Any, ClassVar

from .. import passes
from ..analysis.kernel_costs import find_anchor_block
from ..ir import IRModule, Target, dtype_info, find_all, tir
from ..passes.apply_schedule_rules import ScheduleRule
from ..schedule import BlockRV, LoopRV, Schedule
from .target import current_target


class _DefaultRule(ScheduleRule):
    """Gives the kernels of some kinds the schedule of Weft's default rules."""

    kinds: ClassVar[tuple[str, ...]]

    def __init__(self, bucket: int = 4) -> None:
        """`bucket` is an option of TVM's LowBatchGEMV, and changes nothing."""

    def apply(self, func: tir.PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        if not isinstance(func, tir.PrimFunc) or _kind_of(func) not in self.kinds:
            return None
        return Schedule(passes.ApplyDefaultSchedule(target)(IRModule({"main": func})))


def _kind_of(func: tir.PrimFunc) -> str:
    anchor = find_anchor_block(IRModule({"main": func}))
    if anchor is None:
        blocks = find_all(func.body, tir.Block)
        return "transpose" if any(map(_permutes, blocks)) else "elementwise"
    spatial = [axis for axis in anchor.iter_vars if axis.kind is tir.IterKind.SPATIAL]
    varying = {axis.var for axis in spatial if axis.dom and not tir.is_const(axis.dom.extent, 1)}
    # An operand is reused if it is the same along some axis of the result.
    reused = [not varying <= set(find_all(read.region, tir.Var)) for read in anchor.reads]
    if len(reused) < 2 or not any(reused):
        return "reduction"
    return "matmul" if sum(reused) > 1 else "gemv"


def _permutes(block: tir.Block) -> bool:
    def order(region: tir.BufferRegion) -> list[int]:
        return [id(var) for var in find_all(region.region, tir.Var)]

    orders = [order(region) for region in (*block.writes[:1], *block.reads)]
    return any(each != orders[0] and sorted(each) == sorted(orders[0]) for each in orders)


def _rule(name: str, *kinds: str) -> type[ScheduleRule]:
    return type(name, (_DefaultRule,), {"kinds": kinds, "__module__": __name__})


Matmul = _rule("Matmul", "matmul")
GEMV = _rule("GEMV", "gemv")
LowBatchGEMV = _rule("LowBatchGEMV", "gemv")
Reduction = _rule("Reduction", "reduction", "gemv")
GeneralReduction = _rule("GeneralReduction", "reduction", "gemv", "matmul")
RMSNorm = _rule("RMSNorm", "reduction")
Transpose = _rule("Transpose", "transpose")
Fallback = _rule("Fallback", "elementwise", "transpose", "reduction", "gemv", "matmul")


class _UnlessClaimed(ScheduleRule):
    """A user's rule, kept from the kernels that a default rule before it takes."""

    def __init__(self, rule: ScheduleRule, earlier: tuple[ScheduleRule, ...]) -> None:
        self._rule = rule
        self._claimed = {k for r in earlier if isinstance(r, _DefaultRule) for k in r.kinds}

    def is_target_available(self, target: Target) -> bool:
        return self._rule.is_target_available(target)

    def apply(self, func: tir.PrimFunc, target: Target, tunable: bool) -> Any:
        return None if _kind_of(func) in self._claimed else self._rule.apply(func, target, tunable)


def ApplyDefaultSchedule(*rules: ScheduleRule) -> passes.Pass:
    """Schedule each kernel for the current target: by a rule of your own, or else by Weft's."""
    passes.ApplyScheduleRules(rules)  # This checks them.
    # The default rules run last and together, since they also pack the constant weights.
    own = [
        _UnlessClaimed(rule, rules[:position])
        for position, rule in enumerate(rules)
        if not isinstance(rule, _DefaultRule)
    ]

    def schedule(mod: IRModule, _: Any) -> IRModule:
        target = current_target(allow_none=False)
        assert target is not None
        return passes.ApplyDefaultSchedule(target)(passes.ApplyScheduleRules(own, target)(mod))

    return passes.module_pass(schedule, opt_level=0, name="ApplyDefaultSchedule")


def get_root_block(sch: Schedule, func_name: str = "main") -> BlockRV:
    return sch.get_block("root", func_name)


def get_extent(sch: Schedule, loop_rv: LoopRV) -> int | tir.PrimExpr:
    extent = sch.get(loop_rv).extent
    return extent.value if isinstance(extent, tir.IntImm) else extent


def get_bytes(dtype: str) -> int:
    info = dtype_info(dtype)
    return -(-info.bits * info.lanes // 8)
