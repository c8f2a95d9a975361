"""Load an executable's machine code, and resolve the functions that it calls by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from ..external import ExternalModule
from ..machine_code import MachineCode, check_machine
from ..native import NativeCode
from ..random import RANDOM_KEY, RandomKeys
from ..registry import get_global_func
from .bytecode import ExternalFunction, Program
from .call_arguments import follow_hint


class LinkedProgram:
    """A program in memory, ready for either engine."""

    def __init__(
        self, program: Program, machine: MachineCode, external_modules: Sequence[ExternalModule]
    ) -> None:
        check_machine(machine)
        self.program = program
        self.machine_code = machine
        self.code = NativeCode((*machine.kernels, *machine.program), machine.support)
        self._external = {module.symbol: module for module in external_modules}
        if machine.device_programs:
            from ..drivers.services import Offer

            self._offer = Offer(machine.device_programs)

    def constants(self) -> list[Any]:
        """The constants as values. Each engine gets its own instances of the external modules."""
        return [
            _by_name(each, self._external.get(each.name))
            if isinstance(each, ExternalFunction)
            else each
            for each in self.program.constants
        ]


def _by_name(function: ExternalFunction, module: ExternalModule | None) -> Callable[..., Any]:
    """Wrap an external function. It is looked up at each call, so it may be registered later."""
    find = cache(module.instantiate) if module else partial(get_global_func, function.name)
    if function.name == RANDOM_KEY:
        find = cache(RandomKeys)

    def call(*arguments: Any) -> Any:
        return follow_hint(find()(*arguments), function.result)

    call.__name__ = function.name
    return call
