"""Small changes to a trace, which give the search a candidate's neighbours."""

from __future__ import annotations

import random
from dataclasses import dataclass
from typing import Any

from ...schedule import Trace
from ...schedule.trace import Instruction
from .parts import PARALLEL, UNROLL_EXPLICIT, UNROLL_IMPLICIT, Part


class Mutator(Part):
    """Draws any one decision again. For another kind of change, subclass it and define `apply`."""

    def apply(self, trace: Trace, rng: random.Random | None = None) -> Trace | None:
        """Return a changed trace without its postprocessing, or None if there is nothing to change.

        Args:
            trace: The trace of a candidate.
            rng: The source of randomness.
        """
        rng = rng or random.Random()
        steps = list(Trace(trace.insts).simplified(remove_postproc=True).insts)
        changes = [
            (at, change) for at, step in enumerate(steps) for change in self._changes(step, steps)
        ]
        if not changes:
            return None
        at, change = rng.choice(changes)
        steps[at] = steps[at]._replace(arguments={**steps[at].arguments, **change})
        return Trace(steps)

    def _changes(self, step: Instruction, steps: list[Instruction]) -> list[dict[str, Any]]:
        """Other arguments for one of the `steps`."""
        return [] if step.decision is None else [{"decision": None}]


class MutateTileSize(Mutator):
    """Move a factor from one tile of a loop to another."""

    def _changes(self, step: Instruction, steps: list[Instruction]) -> list[dict[str, Any]]:
        if step.name != "sample_perfect_tile":
            return []
        sizes, limit = step.decision, step.arguments.get("max_innermost_factor", 16)
        moved = [
            [
                n // factor if at == source else n * factor if at == to else n
                for at, n in enumerate(sizes)
            ]
            for source, size in enumerate(sizes)
            for factor in range(2, size + 1)
            if size % factor == 0
            for to in range(len(sizes))
            if to != source
        ]
        return [{"decision": each} for each in moved if limit < 1 or each[-1] <= limit]


def _other_categories(step: Instruction, is_used: bool) -> list[dict[str, Any]]:
    count = len(step.arguments["candidates"]) if is_used else 0
    return [{"decision": index} for index in range(count) if index != step.decision]


class MutateUnroll(Mutator):
    """Draw another limit on unrolling."""

    def _changes(self, step: Instruction, steps: list[Instruction]) -> list[dict[str, Any]]:
        keys = UNROLL_EXPLICIT, UNROLL_IMPLICIT
        limits = [s.arguments["ann_val"] for s in steps if s.arguments.get("ann_key") in keys]
        return _other_categories(step, step.name == "sample_categorical" and step.outputs in limits)


class MutateThreadBinding(Mutator):
    """Draw another number of threads."""

    def _changes(self, step: Instruction, steps: list[Instruction]) -> list[dict[str, Any]]:
        factors = [f for s in steps if s.name == "split" for f in s.arguments["factors"]]
        return _other_categories(
            step, step.name == "sample_categorical" and step.outputs in factors
        )


class MutateComputeLocation(Mutator):
    """Draw again where a block is computed, when the trace is replayed."""

    def _changes(self, step: Instruction, steps: list[Instruction]) -> list[dict[str, Any]]:
        return super()._changes(step, steps) if step.name == "sample_compute_location" else []


@dataclass(eq=False)
class MutateParallel(Mutator):
    """Change how many iterations the parallel loop should have.

    Args:
        max_jobs_per_core: The most iterations for each core.
    """

    max_jobs_per_core: int

    def _changes(self, step: Instruction, steps: list[Instruction]) -> list[dict[str, Any]]:
        if step.arguments.get("ann_key") != PARALLEL:
            return []
        counts = (self._cores << shift for shift in range(self.max_jobs_per_core.bit_length()))
        return [{"ann_val": count} for count in counts if count != step.arguments["ann_val"]]
