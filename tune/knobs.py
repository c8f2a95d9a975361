"""Tune over passes: each knob chooses one transformation, and a trace is a series of choices."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from ..codegen import compile
from ..ir import IRModule, as_target
from ..ir.structural import stored_digest
from ..ir.target import TargetLike
from ..runtime import WeftError, get_global_func
from .database import MIN_SPEEDUP, Database, Record
from .errors import TuningError
from .executors import Executor, LocalExecutor
from .integration import compare_models, entry_function
from .jobs import failure
from .machine_id import machine_key
from .tasks import Sizes

MAX_CANDIDATES = 4096


def _function(key: Any) -> Callable[..., Any] | None:
    if key is None or callable(key):
        return key
    if not isinstance(key, str):
        raise TuningError(f"a choice is made of a pass or a function of a module, not {key!r}")
    return get_global_func(key)


class Choice:
    """One option of a `Knob`: a transformation, and the condition under which it may be used.

    Args:
        transform_func_key: A pass, another function of a module, or the name of a registered
            function. With None, the module is left as it is.
        transform_func_args: More arguments for it, after the module.
        constr_func_key: A function that tells whether the choice applies to a module, or its
            registered name.
        constr_func_args: More arguments for that, after the module.
    """

    def __init__(
        self,
        transform_func_key: Callable[..., IRModule] | str | None = None,
        transform_func_args: Sequence[Any] | None = None,
        constr_func_key: Callable[..., bool] | str | None = None,
        constr_func_args: Sequence[Any] | None = None,
    ) -> None:
        self._transform, self._constraint = (
            _function(transform_func_key),
            _function(constr_func_key),
        )
        self._transform_args = tuple(transform_func_args or ())
        self._constraint_args = tuple(constr_func_args or ())

    def check_constr(self, mod: IRModule) -> bool:
        """Tell whether the choice applies to a module.

        Args:
            mod: The module.
        """
        return self._constraint is None or bool(self._constraint(mod, *self._constraint_args))

    def apply_transform_func(self, mod: IRModule) -> IRModule:
        """Apply the choice, and return the new module.

        Args:
            mod: The module.
        """
        return (
            mod if self._transform is None else self._transform(mod.clone(), *self._transform_args)
        )


class Knob:
    """A set of choices, of which one is taken.

    Args:
        name: The knob's name.
        choices: The choices by name. Those in a list are named by their positions.
    """

    def __init__(self, name: str, choices: Mapping[str, Choice] | Sequence[Choice]) -> None:
        named = choices.items() if isinstance(choices, Mapping) else enumerate(choices)
        self.name = name
        self.choices = {str(key): choice for key, choice in named}
        if not self.choices or not all(isinstance(c, Choice) for c in self.choices.values()):
            raise TuningError(f"the knob `{name}` needs at least one Choice, and nothing else")

    def verify(self, decision: str | int) -> bool:
        """Tell whether the knob has a given choice.

        Args:
            decision: The choice's name or position.
        """
        return str(decision) in self.choices

    def apply(self, mod: IRModule, decision: str | int) -> IRModule:
        """Apply one of the choices, and return the new module.

        Args:
            mod: The module.
            decision: The choice's name or position.
        """
        if not self.verify(decision):
            known = ", ".join(self.choices)
            raise TuningError(f"the knob `{self.name}` has no choice `{decision}`, but: {known}")
        choice = self.choices[str(decision)]
        if not choice.check_constr(mod):
            raise TuningError(f"the choice `{decision}` of `{self.name}` does not fit this module")
        return choice.apply_transform_func(mod)


class Trace:
    """A series of decisions, with the module that they lead to as `out_mod`.

    Once the trace has been evaluated, `record` is its measurement.

    Args:
        in_mod: The module to start from.
        knobs: The knobs that have been decided.
        decisions: The choice that was taken for each.
    """

    def __init__(
        self, in_mod: IRModule, knobs: Sequence[Knob] = (), decisions: Sequence[str | int] = ()
    ) -> None:
        if len(knobs) != len(decisions):
            raise TuningError(f"there are {len(knobs)} knobs, but {len(decisions)} decisions")
        self.in_mod = self.out_mod = in_mod
        self.knobs: list[Knob] = []
        self.decisions: list[str] = []
        self.record: Record | None = None
        for knob, decision in zip(knobs, decisions, strict=True):
            self.add(knob, decision)

    @property
    def size(self) -> int:
        """The number of decisions."""
        return len(self.knobs)

    @property
    def perf(self) -> float | None:
        """The measured time in seconds, or None if there is none."""
        return self.record.seconds if self.record else None

    def add(self, knob: Knob, decision: str | int) -> IRModule:
        """Take one more decision, and return the module after it.

        Args:
            knob: The knob.
            decision: The name or the position of one of its choices.
        """
        self.out_mod, self.record = knob.apply(self.out_mod, decision), None
        self.knobs.append(knob)
        self.decisions.append(str(decision))
        return self.out_mod

    def deepcopy(self) -> Trace:
        """Return a copy to which decisions can be added independently."""
        copy = Trace(self.in_mod)
        copy.out_mod, copy.record = self.out_mod, self.record
        copy.knobs, copy.decisions = list(self.knobs), list(self.decisions)
        return copy

    def named_decisions(self) -> dict[str, str]:
        """Return the decisions by the names of their knobs."""
        steps = enumerate(zip(self.knobs, self.decisions, strict=True), 1)
        return {f"[{number}] {knob.name}": decision for number, (knob, decision) in steps}

    def __repr__(self) -> str:
        steps = (f"{name}: {decision}" for name, decision in self.named_decisions().items())
        return "\n".join([f"Trace length: {self.size}", *steps])


def generate_candidates(knobs: Sequence[Knob], trace: Trace) -> list[Trace]:
    """Extend a trace with every combination of choices that the constraints allow.

    Args:
        knobs: The knobs to decide.
        trace: The decisions so far.

    Returns:
        One new trace for each combination.
    """
    traces = [trace]
    for knob in knobs:
        if len(traces) * len(knob.choices) > MAX_CANDIDATES:
            raise TuningError(f"the knobs make more than {MAX_CANDIDATES} candidates")
        extended = []
        for each in traces:
            for decision, choice in knob.choices.items():
                if choice.check_constr(each.out_mod):
                    extended.append(each.deepcopy())
                    extended[-1].add(knob, decision)
        traces = extended
    return traces


def evaluate_traces(
    traces: Sequence[Trace],
    database: Database,
    target: TargetLike | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
    executor: Executor | None = None,
    **compile_options: Any,
) -> None:
    """Give each trace its `record`, from a database or else by checking and timing its module.

    Args:
        traces: The traces.
        database: Where measurements are looked up and recorded.
        target: What to tune for. By default it is the machine that the executor measures on.
        sizes: The value at which to measure each symbolic size, by name.
        executor: What builds and measures the candidates; a `LocalExecutor` by default.
        **compile_options: Keyword arguments for `weft.compile`.
    """
    known, defaults = Sizes(sizes), {}
    values = [value for _, value in sorted((sizes or {}).items())]
    with ExitStack() as stack:
        executor = executor or stack.enter_context(LocalExecutor(1))
        target = executor.target() if target is None else as_target(target)
        machine = machine_key(target)
        for trace in traces:
            entry = entry_function(trace.in_mod)
            if entry is None:
                raise TuningError("a module needs a public Relax function to be timed by")
            options = repr(sorted(compile_options.items()))
            workload = stored_digest((trace.in_mod, trace.out_mod, options))
            if not database.history(workload, machine, values):
                if trace.in_mod not in defaults:
                    defaults[trace.in_mod] = compile(trace.in_mod, target, **compile_options)
                try:
                    built = compile(trace.out_mod, target, **compile_options)
                except WeftError as error:
                    reply = failure(str(error).removeprefix("error: "))
                else:
                    func = trace.in_mod[entry]
                    reply = compare_models(defaults[trace.in_mod], built, func, executor, known)
                decisions = trace.named_decisions()
                database.commit(Record(workload, machine, entry, values, decisions, **reply.header))
            trace.record = database.history(workload, machine, values)[-1]


def tune_passes(mod: IRModule, knobs: Sequence[Knob], database: Database, **options: Any) -> Trace:
    """Try every combination of some knobs on a module.

    Args:
        mod: The module.
        knobs: The knobs to decide.
        database: Where measurements are looked up and recorded.
        **options: The keyword arguments of `evaluate_traces`.

    Returns:
        The fastest trace, or an empty one if none is faster than `mod` itself.
    """
    traces = generate_candidates(knobs, Trace(mod))
    evaluate_traces(traces, database, **options)
    speedups = {trace: trace.record.speedup for trace in traces if trace.record}
    best = max(speedups, key=speedups.__getitem__, default=None)
    return best if best is not None and speedups[best] >= MIN_SPEEDUP else Trace(mod)
