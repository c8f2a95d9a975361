"""`Executable`: a compiled program with its machine code, which can be run, saved or exported."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .artifacts.redaction import without_source
from .compiled_module import CompiledModule
from .errors import WeftError
from .tensors import Tensor
from .vm.disassembly import describe_constant, disassemble, signature

if TYPE_CHECKING:
    from .vm.machine import VirtualMachine


class Executable(CompiledModule):
    """A compiled module, as `weft.compile` and `load_module` return it.

    `exe[name]` is a callable for a public function, and `exe(...)` calls "main" or the only public
    function. An executable never changes, so any number of threads and VMs may share it.

    Args:
        program: The bytecode and the constants.
        machine_code: The object code of the kernels.
        external_modules: The parts of the program that external libraries run.

    Examples:
        >>> exe.function_names, exe.exec_mode
        (['main'], 'compiled')
        >>> exe(x).numpy()
        array([0., 2.], dtype=float32)
    """

    @cached_property
    def _machine(self) -> VirtualMachine:
        from .vm.machine import VirtualMachine

        return VirtualMachine(self)

    def __getitem__(self, name: str) -> Any:
        """Return a callable for a public function, as `VirtualMachine(self)[name]` does.

        Args:
            name: The function's name.
        """
        return self._machine[name]

    get_function = __getitem__

    @property
    def entry_name(self) -> str:
        """The name of the function that calling the executable runs."""
        names = self.function_names
        return names[0] if len(names) == 1 else "main"

    @property
    def entry_func(self) -> Any:
        """The function that calling the executable runs."""
        return self[self.entry_name]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call `main`, or else the only public function."""
        return self._machine["main"](*args, **kwargs)

    def time_evaluator(self, func_name: str, dev: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Make a function that measures how long a call takes.

        Args:
            func_name: The function to time.
            dev: Accepted for compatibility with TVM.
            *args: The further arguments of `VirtualMachine.time_evaluator`, by position.
            **kwargs: The same, by name.
        """
        return self._machine.time_evaluator(func_name, dev, *args, **kwargs)

    def as_text(self) -> str:
        """Return a listing of the bytecode of every function."""
        return disassemble(self.program)

    def stats(self) -> str:
        """Return a summary of the functions, kernels and constants."""
        program, code = self.program, self.machine_code
        weights = sum(each.nbytes for each in program.constants if isinstance(each, Tensor))
        constants = [describe_constant(each) for each in program.constants]
        return "\n".join(
            [
                f"Weft executable, {self.exec_mode} mode, for {code.triple}",
                f"  Functions (#{len(program.functions)}):",
                *(f"    {signature(each)}" for each in program.functions),
                f"  Kernels (#{len(program.kernels)}): {_some([k.name for k in program.kernels])}",
                f"  Constant pool (#{len(constants)}, {weights:,} bytes): {_some(constants)}",
            ]
        )

    def stripped(self) -> Executable:
        """Return a copy without source text. Its errors name their cause, but show no line."""
        return Executable(without_source(self.program), self.machine_code, self.external_modules)

    def save(self, path: str | os.PathLike[str], *, strip: bool = False) -> None:
        """Write one file that `weft.runtime.load_module` opens without the compiler.

        Args:
            path: The file to write.
            strip: Whether to leave out the file names and lines of source that errors show.

        Examples:
            >>> exe.save("model.weft")
            >>> runtime.load_module("model.weft")(x).numpy()
            array([0., 2.], dtype=float32)
        """
        from .artifacts.writing import Artifact

        Artifact(self.stripped() if strip else self).save(path)

    def export_library(
        self,
        path: str | os.PathLike[str],
        *,
        cc: str | None = None,
        header: str | os.PathLike[str] | None = None,
        strip: bool = False,
    ) -> None:
        """Write a shared library and its header, for programs in C. `load_module` opens it too.

        Args:
            path: The library to write.
            cc: The C compiler that links it, such as "aarch64-linux-gnu-gcc" for a cross target.
            header: The header to write. By default it is `path` with the suffix ".h". If a file
                that Weft did not generate has that name, a number is added and a warning says so.
            strip: Whether to leave out the file names and lines of source that errors show.
        """
        from .export.library import export_library

        export_library(self.stripped() if strip else self, path, cc, header)

    def __reduce__(self) -> Any:
        raise WeftError("an executable is not pickled; use `save` and `weft.runtime.load_module`")

    def __repr__(self) -> str:
        return f"<weft.Executable, {self.exec_mode} mode: {_some(self.function_names)}>"


def _some(names: Sequence[str], limit: int = 40) -> str:
    return f"[{', '.join(names[:limit])}{', ...' if len(names) > limit else ''}]"
