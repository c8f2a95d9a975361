"""The properties that every program must keep when it is stored, transformed and compiled."""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Callable, Iterable
from functools import cached_property
from operator import is_
from random import Random
from typing import Any, NamedTuple

import numpy as np

from ...analysis import check_well_formed
from ...codegen import compile
from ...dsl import parse
from ...interpreter import interpret
from ...ir import IRModule, KernelWarning, Node, assert_structural_equal, children
from ...ir.node import layout_of
from ...ir.serialize import load_json, save_json
from ...passes.checking.results import as_numpy, find_difference
from ...passes.manager import PassContext, make_pass
from ...passes.safety.initialization import with_zeroed_memory
from ...printer import PrintError
from ...runtime import Executable, VirtualMachine, WeftError, register_func
from .hazards import call_in_one_array
from .programs import Program
from .structure_steps import RECORD

FREELY_ORDERED_PASSES = (
    "AnnotateTIROpPattern",
    "CanonicalizeBindings",
    "CombineParallelMatmul",
    "ConvertToDataflow",
    "DeadCodeElimination",
    "EliminateCommonSubexpr",
    "FoldConstant",
    "FuseOps",
    "FuseTIR",
    "LambdaLift",
    "LegalizeOps",
    "Normalize",
    "RemoveUnusedFunctions",
    "RewriteDataflowReshape",
    "SimplifyOps",
    "ToNonDataflow",
)
_FUSING_ORDER = ("ConvertToDataflow", "LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR")


class Failure(NamedTuple):
    """A check that did not hold."""

    check: str
    kind: str
    """The class of the error, which tells one fault from another while a program is reduced."""
    report: str


class WrongResult(WeftError):
    """Two ways to run a program disagree."""


class Outcome(NamedTuple):
    """The result of one call, and the tensors that it recorded while it ran."""

    results: Any
    effects: tuple[Any, ...]


class _Snapshot:
    """A record of some nodes' fields, to check that nothing has mutated them."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._fields: list[tuple[Node, Callable[[Node], tuple[Any, ...]], tuple[Any, ...]]] = []

    def add(self, module: IRModule) -> None:
        pending: list[Node] = [module]
        while pending:
            node = pending.pop()
            if id(node) not in self._seen:
                self._seen.add(id(node))
                read = layout_of(type(node)).values
                self._fields.append((node, read, read(node)))
                pending += children(node)

    def is_intact(self) -> bool:
        return all(all(map(is_, read(node), held)) for node, read, held in self._fields)


class Subject:
    """A program under test, with its reference results."""

    def __init__(self, program: Program, seed: int) -> None:
        self.program = program
        self.module = program.module
        self.seed = seed

    @cached_property
    def expected(self) -> list[Outcome]:
        return self._outcomes(self.interpreted(self.module))

    def interpreted(self, module: IRModule) -> Any:
        """Interpret `module`.

        For a program with hazards, unwritten memory is zero as when compiled.
        """
        return interpret(with_zeroed_memory(module) if self.program.has_hazards else module)

    @cached_property
    def transformed(self) -> IRModule:
        """The module after the passes of this seed."""
        module, snapshot = self.module, _Snapshot()
        for name in pass_order(self.seed):
            snapshot.add(module)
            module = make_pass(name)(module)
            if not snapshot.is_intact():
                raise WrongResult(f"{name} changed its input")
            check_well_formed(module)
        return module

    @cached_property
    def executable(self) -> Executable:
        """The executable in compiled mode, which holds the bytecode too."""
        module = self.transformed if self.seed % 4 == 0 else self.module
        config = {"tir.instrument_bound_checkers": self.seed % 5 == 0}
        with PassContext(config=config), warnings.catch_warnings():
            warnings.simplefilter("ignore" if self.program.has_hazards else "error", KernelWarning)
            return compile(module, exec_mode="compiled")

    def _outcomes(self, machine: Any) -> list[Outcome]:
        if self.program.has_hazards:
            calls = enumerate(self.program.calls, self.seed)
            return [Outcome(*call_in_one_array(machine["main"], args, at)) for at, args in calls]
        effects: list[Any] = []

        def record(tensor: Any) -> tuple[()]:
            effects.append(as_numpy(tensor))
            return ()

        register_func(RECORD, record, override=True)
        calls = []
        for arguments in self.program.calls:
            given, start = as_numpy(arguments), len(effects)
            calls.append((machine["main"](*given), tuple(effects[start:])))
            if any(a.tobytes() != b.tobytes() for a, b in zip(given, arguments, strict=True)):
                raise WrongResult("a call changed its arguments")
        # Results are read only now, since a later call must not have overwritten them.
        return [Outcome(as_numpy(results), recorded) for results, recorded in calls]

    def compare(self, machine: Any) -> None:
        """Raise `WrongResult` unless `machine` does what the interpreter does."""
        pairs = zip(self.expected, self._outcomes(machine), strict=True)
        for call, (expected, actual) in enumerate(pairs):
            if difference := find_difference(expected.effects, actual.effects, 0):
                raise WrongResult(f"the effects of call {call}: {difference}")
            if difference := self._result_difference(expected.results, actual.results):
                raise WrongResult(f"the result of call {call}: {difference}")

    def _result_difference(self, expected: Any, actual: Any) -> str | None:
        tolerances = self.program.tolerances
        if tolerances is None or len(actual) != len(expected):
            return find_difference(expected, actual)
        for index, (one, other, allowed) in enumerate(
            zip(expected, actual, tolerances, strict=True)
        ):
            # `allowed` is absolute, and a tolerance is relative to the largest finite element.
            relative = allowed and allowed / float(np.abs(one[np.isfinite(one)]).max(initial=1.0))
            if difference := find_difference(one, other, relative):
                return f"in field {index}, {difference}"
        return None


def _round_trip(module: IRModule) -> None:
    text = module.script()
    again = parse(text)
    assert_structural_equal(module, again)
    if again.script() != text:
        raise WrongResult("printing what was parsed gives another text")


def _reference(subject: Subject) -> None:
    check_well_formed(subject.module)
    _ = subject.expected


def _text(subject: Subject) -> None:
    _round_trip(subject.module)
    try:
        exported = subject.module.script(dialect="current")
    except PrintError:
        return
    assert_structural_equal(subject.module, parse(exported))


def _json(subject: Subject) -> None:
    assert_structural_equal(subject.module, load_json(save_json(subject.module)))


def pass_order(seed: int) -> list[str]:
    """Choose passes in random order. Half the time they are mixed into a fusion pipeline."""
    random = Random(seed)
    names: list[str] = [*_FUSING_ORDER] if random.random() < 0.5 else []
    for name in random.choices(FREELY_ORDERED_PASSES, k=random.randint(1, 6)):
        names.insert(random.randint(0, len(names)), name)
    return names


def _passes(subject: Subject) -> None:
    _round_trip(subject.transformed)
    subject.compare(subject.interpreted(subject.transformed))


def _bytecode(subject: Subject) -> None:
    whole = subject.executable
    kernels_only = whole.machine_code._replace(program=(), python_bridge=())
    subject.compare(VirtualMachine(Executable(whole.program, kernels_only)))


def _compiled(subject: Subject) -> None:
    subject.compare(VirtualMachine(subject.executable))


CHECKS: dict[str, Callable[[Subject], None]] = {
    "reference": _reference,
    "text": _text,
    "json": _json,
    "passes": _passes,
    "bytecode": _bytecode,
    "compiled": _compiled,
}


def check_program(program: Program, seed: int, checks: Iterable[str] = CHECKS) -> Failure | None:
    """The first of `checks` that `program` fails. `seed` chooses the passes and their order."""
    subject = Subject(program, seed)
    for name in checks:
        try:
            CHECKS[name](subject)
        except Exception as error:
            report = str(error) if isinstance(error, WeftError) else traceback.format_exc()
            return Failure(name, type(error).__name__, report)
    return None
