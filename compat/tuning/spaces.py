"""TVM's space generators and its `TuneContext`, on `weft.tune.design`."""

from __future__ import annotations

import copy
import random
from collections.abc import Callable, Sequence
from typing import Any

from ... import tune
from ...ir import IRModule, Target
from ...schedule import Schedule
from ...tune import design
from ...tune.design.parts import Part
from ..members import extends
from ..target import target_or_current
from .records import as_module
from .search import SearchStrategy

_DEFAULT = "from-target"


def _creating(defaults: Callable[[Any], Any]) -> Any:
    return staticmethod(lambda kind: defaults(kind.partition("-")[0]))


class _Own:
    """What TVM calls on a program's own part before it is used."""

    def _initialize_with_tune_context(self, context: TuneContext) -> None:
        pass

    def clone(self) -> Any:
        return copy.copy(self)


class PyScheduleRule(_Own, design.ScheduleRule):
    """A rule of your own. Define `apply(sch, block)`."""


class PyPostproc(_Own, design.Postproc):
    """A postprocessor of your own. Define `apply(sch)`."""


class PyMutator(_Own, design.Mutator):
    """A mutator of your own. Define `apply(trace, _)`."""


@extends(design.ScheduleRule)
class _Rule:
    create = _creating(design.default_rules)


@extends(design.Postproc)
class _Postproc:
    create = _creating(design.default_postprocs)


@extends(design.Mutator)
class _Mutator:
    create = _creating(design.default_mutators)


class _Generated(design.DesignSpace):
    """A design space whose sketches come from a generator, and not from rules."""

    generate: Callable[[Schedule], Any]

    def sketches(self, sch: Schedule, rng: random.Random | None = None) -> list[Schedule]:
        result = self.generate(sch)
        return list(result) if isinstance(result, (list, tuple)) else [result or sch]


class SpaceGenerator(_Own):
    """Gives the schedules of a kernel that a search starts from."""

    sch_rules: Any = _DEFAULT
    postprocs: Any = _DEFAULT
    mutator_probs: Any = _DEFAULT
    _target: Target | None = None

    def __init__(
        self, sch_rules: Any = _DEFAULT, postprocs: Any = _DEFAULT, mutator_probs: Any = _DEFAULT
    ) -> None:
        self.sch_rules, self.postprocs, self.mutator_probs = sch_rules, postprocs, mutator_probs

    @staticmethod
    def create(kind: Any = "post-order-apply", *args: Any, **options: Any) -> SpaceGenerator:
        if isinstance(kind, SpaceGenerator):
            return kind
        if callable(kind):
            return ScheduleFn(kind, *args, **options)
        if kind not in (None, "post-order-apply", "union"):
            raise tune.TuningError(f'a space is "post-order-apply" or a function, not {kind!r}')
        return (SpaceGeneratorUnion if kind == "union" else PostOrderApply)(*args, **options)

    def generate_design_space(self, mod: IRModule) -> list[Schedule]:
        return self.native().sketches(Schedule(mod))

    def _parts(self) -> list[Any]:
        given = self.sch_rules, self.postprocs, self.mutator_probs
        return [None if isinstance(each, str) else each for each in given]

    def _generate(self, sch: Schedule) -> Any:
        return self.generate_design_space(sch.mod)

    def native(self) -> design.DesignSpace:
        """The space, as Weft's tuner takes it."""
        space = _Generated(*self._parts(), target=target_or_current(self._target))
        space.generate = self._generate
        return space

    def prepare(self, context: TuneContext) -> None:
        """Tell this generator and its parts what they are for."""
        self._target = context.target
        for part in (self, *(each for parts in self._parts() for each in parts or ())):
            if isinstance(part, Part):
                part.target = context.target
            if isinstance(part, _Own):
                part._initialize_with_tune_context(context)


class PySpaceGenerator(SpaceGenerator):
    """A generator of your own. Define `generate_design_space(mod)`."""


class PostOrderApply(SpaceGenerator):
    """The space of some rules. With no arguments, tuning searches Weft's default rules instead."""

    def __init__(self, f_block_filter: Any = None, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.f_block_filter = f_block_filter

    def native(self) -> design.DesignSpace:
        options = {"target": target_or_current(self._target), "block_filter": self.f_block_filter}
        return design.DesignSpace(*self._parts(), **options)


class ScheduleFn(SpaceGenerator):
    """The space of what a function draws with a schedule's sampling instructions."""

    def __init__(self, sch_fn: Callable[[Schedule], Any], *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.sch_fn = sch_fn

    def _generate(self, sch: Schedule) -> Any:
        return self.sch_fn(sch)

    def _parts(self) -> list[Any]:
        # Any draw of the function may be drawn again, whatever it is used for.
        rules, postprocs, mutators = super()._parts()
        return [rules, postprocs, {design.Mutator(): 1.0} if mutators is None else mutators]


class SpaceGeneratorUnion(SpaceGenerator):
    """All the schedules of some generators."""

    def __init__(self, space_generators: Sequence[Any], *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.space_generators = list(space_generators)

    def _generate(self, sch: Schedule) -> Any:
        return [s for each in self.space_generators for s in each.generate_design_space(sch.mod)]

    def prepare(self, context: TuneContext) -> None:
        super().prepare(context)
        for each in self.space_generators:
            each.prepare(context)


class TuneContext:
    """A kernel to tune, with its target, its space and its strategy."""

    def __init__(
        self,
        mod: Any = None,
        *,
        target: Any = None,
        space_generator: Any = None,
        search_strategy: Any = None,
        task_name: str = "main",
        rand_state: int = -1,
        num_threads: Any = "physical",
        logger: Any = None,
    ) -> None:
        self.mod = None if mod is None else as_module(mod)
        self.target = target_or_current(target)
        self.space_generator = SpaceGenerator.create(space_generator)
        self.search_strategy: Any = SearchStrategy.create(search_strategy or "evolutionary")
        self.task_name, self.rand_state, self.num_threads = task_name, rand_state, num_threads
        self.native: tune.Task | None = None
        self.space_generator.prepare(self)
        self.search_strategy._initialize_with_tune_context(self)

    @property
    def own_space(self) -> design.DesignSpace | None:
        """The space for Weft's tuner, or None for that of its default rules."""
        space = self.space_generator
        is_plain = isinstance(space, PostOrderApply) and space.f_block_filter is None
        return None if is_plain and space._parts() == [None] * 3 else space.native()

    def generate_design_space(self) -> list[Schedule]:
        return self.space_generator.generate_design_space(as_module(self.mod))

    def pre_tuning(
        self,
        max_trials: int,
        num_trials_per_iter: int = 64,
        design_spaces: Any = None,
        database: Any = None,
        cost_model: Any = None,
    ) -> None:
        spaces = self.generate_design_space() if design_spaces is None else design_spaces
        self.search_strategy.pre_tuning(
            max_trials, num_trials_per_iter, spaces, database, cost_model
        )

    def generate_measure_candidates(self) -> Any:
        return self.search_strategy.generate_measure_candidates()

    def notify_runner_results(self, measure_candidates: Any, results: Any) -> None:
        self.search_strategy.notify_runner_results(measure_candidates, results)

    def post_tuning(self) -> None:
        self.search_strategy.post_tuning()

    def clone(self) -> TuneContext:
        return TuneContext(
            self.mod,
            target=self.target,
            space_generator=self.space_generator.clone(),
            search_strategy=self.search_strategy.clone(),
            task_name=self.task_name,
            rand_state=self.rand_state,
            num_threads=self.num_threads,
        )
