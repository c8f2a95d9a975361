"""The record of a schedule's calls: it prints as Python, saves as JSON, and replays."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

from ..ir import Attrs, Node, tir
from ..ir.serialize import load_json, save_json
from .errors import ScheduleError, refusal
from .handles import BlockRV, ExprRV, Handle, LoopRV

if TYPE_CHECKING:
    from .schedule import Schedule

FORMAT = "weft-trace"
VERSION = 1

_PREFIXES = {BlockRV: "b", LoopRV: "l", ExprRV: "v"}


class Reference(NamedTuple):
    """An earlier instruction's result, by its name in the trace."""

    name: str

    def __repr__(self) -> str:
        return self.name


class Instruction(NamedTuple):
    """One recorded call of a `Schedule` method.

    Attributes:
        name: The method's name.
        arguments: Its arguments by keyword. A sampling instruction's draw is under "decision".
        outputs: The names that the trace gives to its results.
    """

    name: str
    arguments: Mapping[str, Any]
    outputs: Reference | list[Reference] | None = None

    @property
    def decision(self) -> Any:
        """The draw of a sampling instruction, or None for any other."""
        return self.arguments.get("decision")

    def as_python(self) -> str:
        """The call as one line of Python."""
        arguments = dict(self.arguments)
        spread = [_python(each) for each in arguments.pop("loops", ())]
        keywords = [f"{key}={_python(value)}" for key, value in arguments.items()]
        call = f"sch.{self.name}({', '.join(spread + keywords)})"
        if isinstance(self.outputs, Reference):
            return f"{self.outputs.name} = {call}"
        names = [each.name for each in self.outputs or ()]
        return f"{', '.join(names)}{',' * (len(names) == 1)} = {call}" if names else call


def _python(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_python, value))}]"
    if isinstance(value, float):
        return repr(value) if value - value == 0 else f'float("{value}")'
    return repr(value)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` with `change` applied to what its lists and dictionaries hold."""
    if isinstance(value, (list, tuple, range)) and not isinstance(value, Reference):
        return [_mapped(each, change) for each in value]
    if isinstance(value, (dict, Attrs)):
        return {key: _mapped(each, change) for key, each in value.items()}
    return change(value)


def _references(value: Any) -> Iterator[Reference]:
    if isinstance(value, Reference):
        yield value
    elif isinstance(value, (list, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _references(each)


class Trace:
    """The instructions that led from a function to its scheduled form.

    Args:
        insts: The instructions, in order.

    Examples:
        >>> sch = Schedule(matmul)
        >>> sch.parallel(sch.get_loops("C")[0])
        >>> print(sch.trace)
        def apply_trace(sch):
            l0, l1, l2 = sch.get_loops(block='C')
            sch.parallel(loop=l0)
        >>> again = Schedule(matmul)
        >>> Trace.from_json(sch.trace.as_json()).apply_to_schedule(again)
        >>> weft.ir.structural_equal(again.mod, sch.mod)
        True
    """

    def __init__(self, insts: Sequence[Instruction] = ()) -> None:
        self.insts = tuple(insts)

    @property
    def decisions(self) -> dict[int, Any]:
        """The draw of each sampling instruction, by its position."""
        return {i: each.decision for i, each in enumerate(self.insts) if each.decision is not None}

    def get_decision(self, inst: Instruction) -> Any:
        """Return the draw of a sampling instruction, or None for any other.

        Args:
            inst: An instruction of this trace.
        """
        return inst.decision

    def with_decision(
        self, inst: Instruction | int, decision: Any, remove_postproc: bool = False
    ) -> Trace:
        """Return a copy of the trace in which one sampling instruction has another draw.

        Args:
            inst: The instruction, or its position in the trace.
            decision: The new draw. With None, the instruction draws again when it is replayed.
            remove_postproc: Whether to leave out the instructions from `enter_postproc` on.

        Raises:
            ScheduleError: If `inst` is not a sampling instruction of this trace.
        """
        position = next((i for i, each in enumerate(self.insts) if each is inst), inst)
        if not isinstance(position, int) or position not in self.decisions:
            raise refusal("that is no sampling instruction of this trace")
        insts = list(self.insts)
        old = insts[position]
        insts[position] = old._replace(arguments={**old.arguments, "decision": decision})
        return Trace(Trace(insts)._steps(remove_postproc))

    def simplified(self, remove_postproc: bool = False) -> Trace:
        """Return a copy of the trace without the look-ups and draws whose results are unused.

        Args:
            remove_postproc: Whether to leave out the instructions from `enter_postproc` on.
        """
        used: set[Reference] = set()
        kept = []
        for each in reversed(self._steps(remove_postproc)):
            is_lookup = each.name.startswith(("get_", "sample_"))
            if not is_lookup or not used.isdisjoint(_references(each.outputs)):
                kept.append(each)
                used.update(_references(each.arguments))
        return Trace(kept[::-1])

    def _steps(self, remove_postproc: bool) -> Sequence[Instruction]:
        if not remove_postproc:
            return self.insts
        return list(takewhile(lambda each: each.name != "enter_postproc", self.insts))

    def as_python(self, remove_postproc: bool = False) -> list[str]:
        """Return one line of Python for each instruction.

        Args:
            remove_postproc: Whether to leave out the instructions from `enter_postproc` on.
        """
        return [each.as_python() for each in self._steps(remove_postproc)]

    def __repr__(self) -> str:
        lines = self.as_python() or ["pass"]
        return "\n    ".join(["def apply_trace(sch):", *lines])

    def show(self, style: str | None = None, black_format: bool = False) -> None:
        """Print the trace as a Python function.

        Args:
            style: Accepted for compatibility with TVM. It has no effect.
            black_format: The same.
        """
        print(self)

    def apply_to_schedule(self, sch: Schedule, remove_postproc: bool = False) -> None:
        """Replay the trace.

        Args:
            sch: The schedule on which the same calls are made.
            remove_postproc: Whether to leave out the instructions from `enter_postproc` on.

        Raises:
            ScheduleError: If a step is refused. The schedule is then left as it was.
        """
        results: dict[Reference, Any] = {}

        def resolved(value: Any) -> Any:
            if isinstance(value, Reference) and value not in results:
                raise refusal(f"the trace uses `{value.name}` before it is defined")
            return results[value] if isinstance(value, Reference) else value

        with sch.all_or_nothing():
            for each in self._steps(remove_postproc):
                result = sch.call(each.name, _mapped(dict(each.arguments), resolved))
                if isinstance(each.outputs, Reference):
                    results[each.outputs] = result
                elif each.outputs is not None:
                    if not isinstance(result, list) or len(result) != len(each.outputs):
                        raise refusal(f"`{each.as_python()}` does not fit this function")
                    results.update(zip(each.outputs, result, strict=True))

    def as_json(self, remove_postproc: bool = False) -> dict[str, Any]:
        """Return the trace as plain lists and dictionaries, ready for `json.dumps`.

        Args:
            remove_postproc: Whether to leave out the instructions from `enter_postproc` on.
        """
        steps = [
            [each.name, _encoded(each.arguments), _encoded(each.outputs)]
            for each in self._steps(remove_postproc)
        ]
        return {"format": FORMAT, "version": VERSION, "instructions": steps}

    @staticmethod
    def from_json(data: str | Mapping[str, Any]) -> Trace:
        """Read a saved trace.

        Args:
            data: The result of `as_json`, or the same as JSON text.

        Raises:
            ScheduleError: If the data is not a trace, is damaged, or has an unknown version.
        """
        try:
            stored = json.loads(data) if isinstance(data, str) else data
            if stored["format"] != FORMAT:
                raise refusal("this is not a schedule's trace")
            if stored["version"] != VERSION:
                raise refusal(
                    f"the trace has version {stored['version']!r}; this Weft reads {VERSION}"
                )
            return Trace([_decoded_instruction(*step) for step in stored["instructions"]])
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise ScheduleError(f"the trace is damaged: {error!r}") from None

    @staticmethod
    def apply_json_to_schedule(json_obj: str | Mapping[str, Any], sch: Schedule) -> None:
        """Read a saved trace and replay it.

        Args:
            json_obj: The result of `as_json`, or the same as JSON text.
            sch: The schedule on which the calls are made.

        Raises:
            ScheduleError: If the trace cannot be read, or a step is refused.
        """
        Trace.from_json(json_obj).apply_to_schedule(sch)


def _encoded(value: Any) -> Any:
    if isinstance(value, Reference):
        return {"result": value.name}
    if isinstance(value, Node):
        return {"node": json.loads(save_json(value, spans=False))}
    if isinstance(value, Mapping):
        return {"map": {key: _encoded(each) for key, each in value.items()}}
    return list(map(_encoded, value)) if isinstance(value, (list, tuple)) else value


def _decoded(value: Any) -> Any:
    match value:
        case {"result": str(name)}:
            return Reference(name)
        case {"node": node}:
            return load_json(json.dumps(node))
        case dict():
            return {key: _decoded(each) for key, each in value["map"].items()}
        case list():
            return list(map(_decoded, value))
        case _:
            return value


def _decoded_instruction(name: Any, arguments: Any, outputs: Any) -> Instruction:
    instruction = Instruction(name, dict(_decoded(arguments)), _decoded(outputs))
    results = (
        instruction.outputs if isinstance(instruction.outputs, list) else [instruction.outputs]
    )
    if not isinstance(name, str) or not all(r is None or isinstance(r, Reference) for r in results):
        raise ValueError("an instruction is a name, its arguments and its results")
    return instruction


class Recorder:
    """Builds a trace, and names the handles in it."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._names: dict[int, tuple[Handle, Reference]] = {}

    def copy(self) -> Recorder:
        copied = Recorder()
        copied.instructions, copied._names = list(self.instructions), dict(self._names)
        return copied

    def record(self, name: str, arguments: Mapping[str, Any], result: Any) -> None:
        stored = _mapped(dict(arguments), self._stored)
        self.instructions.append(Instruction(name, stored, _mapped(result, self._named)))

    def _stored(self, value: Any) -> Any:
        if id(value) in self._names:
            return self._names[id(value)][1]
        if isinstance(value, Real) and not isinstance(value, (int, float)):
            return int(value) if isinstance(value, Integral) else float(value)
        return value.value if isinstance(value, tir.IntImm) else value

    def _named(self, handle: Handle | None) -> Reference | None:
        if handle is None:
            return None
        reference = Reference(f"{_PREFIXES[type(handle)]}{len(self._names)}")
        self._names[id(handle)] = handle, reference
        return reference
