"""A search space that applies rules to each block of a kernel."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence

from ...ir import as_target, tir
from ...ir.target import TargetLike
from ...passes.loop.devices.launches import DEVICE_KINDS
from ...schedule import BlockRV, Schedule, Trace, has_block
from ...schedule.errors import refusal
from . import mutators as changes
from . import postprocessors as steps
from . import rules as basic
from .mutators import Mutator
from .parts import all_blocks
from .postprocessors import Postproc
from .rules import ScheduleRule
from .tiling import MultiLevelTiling, ReuseType


def default_rules(target: TargetLike = "llvm") -> list[ScheduleRule]:
    """Return rules for a CPU or a GPU, as a start for a list of your own.

    Args:
        target: What the schedules are for.
    """
    first = [basic.ApplyCustomRule(), basic.InlineConstantScalars()]
    if as_target(target).kind in DEVICE_KINDS:
        binds = "blockIdx.x", "vthread.x", "threadIdx.x"
        staging = ReuseType("must", [4], "shared"), ReuseType("must", [3], "local")
        return [
            *first,
            MultiLevelTiling("SSSRRSRS", binds, 64, [1, 2, 4], *staging),
            basic.AutoInline(into_producer=True, into_consumer=True),
            basic.CrossThreadReduction([16, 32, 64, 128, 256]),
            basic.ParallelizeVectorizeUnroll(-1, -1, [0, 16, 64, 512]),
            basic.AutoBind(),
        ]
    return [
        *first,
        basic.AutoInline(False, True, True, True, True, True, ["tir.exp"]),
        basic.AddRFactor(max_innermost_factor=64),
        MultiLevelTiling("SSRSRS", None, 64, reuse_write=ReuseType("may", [1, 2], "global")),
        basic.ParallelizeVectorizeUnroll(16, 64, [0, 16, 64, 512]),
        basic.RandomComputeLocation(),
    ]


def default_postprocs(target: TargetLike = "llvm") -> list[Postproc]:
    """Return the postprocessors that finish what the rules leave open.

    Args:
        target: What the schedules are for.
    """
    shared = [
        steps.RewriteParallelVectorizeUnroll(),
        steps.RewriteReductionBlock(),
        steps.RewriteTensorize(),
    ]
    if as_target(target).kind not in DEVICE_KINDS:
        return shared
    binding = steps.RewriteCooperativeFetch(), steps.RewriteUnboundBlock()
    return [*binding, *shared, steps.VerifyGPUCode()]


def default_mutators(target: TargetLike = "llvm") -> dict[Mutator, float]:
    """Return the mutators, each with its share of the mutations.

    Args:
        target: What the schedules are for.
    """
    shared = {changes.MutateTileSize(): 0.8, changes.MutateUnroll(): 0.1}
    if as_target(target).kind in DEVICE_KINDS:
        return {**shared, changes.MutateThreadBinding(): 0.1}
    return {**shared, changes.MutateComputeLocation(): 0.05, changes.MutateParallel(16): 0.05}


class DesignSpace:
    """The schedules that some rules allow. Give it to the tuner as its `space`.

    Each rule in turn sees every block, consumers before their producers, and then the root.

    Args:
        rules: The rules, by default `default_rules(target)`.
        postprocs: What finishes each candidate, by default `default_postprocs(target)`.
        mutators: The mutators and their weights, by default `default_mutators(target)`.
        target: What the schedules are for.
        block_filter: Given a block, whether the rules see it.
    """

    def __init__(
        self,
        rules: Sequence[ScheduleRule] | None = None,
        postprocs: Sequence[Postproc] | None = None,
        mutators: Mapping[Mutator, float] | None = None,
        target: TargetLike = "llvm",
        block_filter: Callable[[tir.Block], bool] | None = None,
    ) -> None:
        self.rules = list(default_rules(target) if rules is None else rules)
        self.postprocs = list(default_postprocs(target) if postprocs is None else postprocs)
        self.mutators = dict(default_mutators(target) if mutators is None else mutators)
        self._block_filter = block_filter or (lambda block: True)
        for part in (*self.rules, *self.postprocs, *self.mutators):
            part.target = as_target(target)

    def sketches(self, sch: Schedule, rng: random.Random | None = None) -> list[Schedule]:
        """Return one schedule, with draws of its own, for each way to apply the rules.

        Args:
            sch: The schedule to start from, which this may change.
            rng: If given, it chooses one way wherever there are several.
        """
        blocks = [b for b in reversed(all_blocks(sch)) if self._block_filter(sch.get(b))]
        named = [(sch.get(each).name_hint, each) for each in (*blocks, sch.get_block("root"))]
        found = [sch]
        for rule in self.rules:
            for name, block in named:
                found = [new for old in found for new in _applied(rule, old, name, block)]
                found = [rng.choice(found)] if rng and found else found
        return found

    def __call__(self, sch: Schedule) -> Schedule:
        """Draw one finished candidate, or raise `ScheduleError` if it is rejected."""
        rng = random.Random(sch.fork_seed())
        if not (found := self.sketches(sch, rng)):
            raise refusal("the rules leave no schedule")
        return self.finished(rng.choice(found))

    def finished(self, sch: Schedule) -> Schedule:
        """Apply the postprocessors, or raise `ScheduleError` if one rejects the schedule.

        Args:
            sch: One of the sketches, which this changes and returns.
        """
        sch.enter_postproc()
        for step in self.postprocs:
            if not step.apply(sch):
                raise refusal(f"{type(step).__name__} rejects the schedule")
        return sch

    def mutated(self, trace: Trace, rng: random.Random) -> Trace | None:
        """Return a neighbour of a candidate, before postprocessing, or None.

        Args:
            trace: The candidate's trace.
            rng: The source of randomness.
        """
        if not self.mutators:
            return None
        [mutator] = rng.choices(list(self.mutators), list(self.mutators.values()))
        return mutator.apply(trace, rng)


def _applied(rule: ScheduleRule, sch: Schedule, name: str, block: BlockRV) -> list[Schedule]:
    if name != "root" and not has_block(sch, name):
        return [sch]
    is_custom = "schedule_rule" in sch.get(block).annotations
    if is_custom and not isinstance(rule, basic.ApplyCustomRule):
        return [sch]
    return list(rule.apply(sch, block))
