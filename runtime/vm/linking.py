"""Load an executable's machine code, and resolve the functions that it calls by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from ..cpu import host_cpu, missing_features
from ..errors import ArtifactError
from ..native import NativeCode
from ..random import RANDOM_KEY, RandomKeys
from ..registry import get_global_func
from .bytecode import ExternalFunction
from .call_arguments import follow_hint

if TYPE_CHECKING:
    from ..executable import Executable, MachineCode
    from ..external import ExternalModule


def check_machine(code: MachineCode) -> None:
    """Refuse code that this machine's processor cannot run."""
    host = host_cpu()
    if code.triple.partition("-")[0].replace("arm64", "aarch64") != host.architecture:
        raise ArtifactError(f"this was built for {code.triple}, but the machine is {host.triple}")
    if missing := missing_features(code.features):
        raise ArtifactError(
            f"this was built for a processor with {', '.join(missing)}, which this machine lacks; "
            'compile it here, or for an older processor, as with target="llvm -mcpu=x86-64-v2"'
        )


class LinkedProgram:
    """A program in memory, ready for either engine."""

    def __init__(self, executable: Executable) -> None:
        machine = executable.machine_code
        check_machine(machine)
        self.program = executable.program
        self.machine_code = machine
        self.code = NativeCode((*machine.kernels, *machine.program), machine.support)
        self._external = {module.symbol: module for module in executable.external_modules}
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
