"""The contents of an executable, which the VM runs and the writers of files save."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from .external import ExternalModule
from .machine_code import MachineCode
from .remarks import Remark
from .vm.bytecode import Program
from .vm.linking import LinkedProgram


class CompiledModule:
    """A program with its machine code. `Executable` adds the methods that users call."""

    def __init__(
        self,
        program: Program,
        machine_code: MachineCode,
        external_modules: Sequence[ExternalModule] = (),
    ) -> None:
        self.program = program
        self.machine_code = machine_code
        self.external_modules = tuple(external_modules)

    @property
    def exec_mode(self) -> str:
        """How calls run: "compiled" or "bytecode"."""
        return "compiled" if self.machine_code.program else "bytecode"

    @property
    def function_names(self) -> list[str]:
        """The names of the public functions."""
        return [each.name for each in self.program.functions if each.is_public]

    @property
    def remarks(self) -> list[Remark]:
        """For each kernel, which rules scheduled it and how, or why they declined."""
        return list(self.program.remarks)

    @cached_property
    def linked(self) -> LinkedProgram:
        """The program loaded into this process, which happens at first use."""
        return LinkedProgram(self.program, self.machine_code, self.external_modules)
