"""Schedule kernels by rules that users write."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..ir import Diagnostic, IRModule, Target, as_target, tir
from ..ir.attrs import IS_SCHEDULED
from ..ir.target import TargetLike
from ..schedule import Schedule
from .loop.schedule_status import needs_schedule
from .manager import Pass, PassError, module_pass, pass_factory

Schedules = Schedule | Sequence[Schedule] | None
RuleFunction = Callable[[tir.PrimFunc, Target, bool], Schedules]


class ScheduleRule:
    """A way to schedule some kind of kernel. Override `apply`, or use `from_callable`."""

    def apply(self, func: tir.PrimFunc, target: Target, tunable: bool) -> Schedules:
        """Schedule a kernel, if it is of this rule's kind.

        Args:
            func: The kernel, which has no schedule yet.
            target: What the kernel is compiled for.
            tunable: Whether several schedules, with sampled numbers, may be offered.

        Returns:
            A `Schedule` of `func`, or a list whose first is taken. None leaves the kernel to the
            next rule.
        """
        raise NotImplementedError

    def is_target_available(self, target: Target) -> bool:
        """Tell whether the rule applies to a target at all. By default it applies to all.

        Args:
            target: What the kernels are compiled for.
        """
        return True

    @staticmethod
    def from_callable(name: str) -> Callable[[RuleFunction], ScheduleRule]:
        """Make a decorator that turns a function with the arguments of `apply` into a rule.

        Args:
            name: The rule's name.
        """

        def decorate(function: RuleFunction) -> ScheduleRule:
            members = {"apply": staticmethod(function), "__doc__": function.__doc__}
            return type(name, (ScheduleRule,), members)()

        return decorate


@pass_factory
def ApplyScheduleRules(rules: Sequence[ScheduleRule] = (), target: TargetLike = "llvm") -> Pass:
    """Give each kernel that has no schedule the one from the first rule that offers any.

    A kernel that no rule takes is left for `ApplyDefaultSchedule`, which `weft.compile` runs.

    Args:
        rules: The rules, in the order in which they are tried.
        target: What the rules are told that they schedule for.

    Raises:
        PassError: If something is not a rule, or a rule returns something else than a schedule.
    """
    for rule in rules:
        if not isinstance(rule, ScheduleRule):
            hint = "call the class to make one" if isinstance(rule, type) else ""
            raise PassError(Diagnostic(f"{rule!r} is not a ScheduleRule", help=hint))
    chosen = as_target(target)

    def transform(mod: IRModule, _: object) -> IRModule:
        usable = [rule for rule in rules if rule.is_target_available(chosen)]
        tried = ((n, _first(usable, f, chosen)) for n, f in mod.items() if needs_schedule(f))
        return mod.with_functions({name: func for name, func in tried if func is not None})

    return module_pass(transform, 0, "ApplyScheduleRules")


def _first(
    rules: Sequence[ScheduleRule], func: tir.PrimFunc, target: Target
) -> tir.PrimFunc | None:
    for rule in rules:
        offered = rule.apply(func, target, False)
        if isinstance(offered, (list, tuple)):
            offered = offered[0] if offered else None
        if isinstance(offered, Schedule):
            return offered.func.with_attr(IS_SCHEDULED, True)
        if offered is not None:
            given = type(offered).__name__
            message = f"the rule {type(rule).__name__} returned {given} instead of a Schedule"
            raise PassError(Diagnostic(message, func.span))
    return None
