"""The executable that TVM's build functions return, which can also show its generated source."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from .. import codegen, passes, runtime
from ..ir import BaseFunc, IRError, IRModule, Target, tir
from .utilities import Linker


class DeviceModule(NamedTuple):
    """The kernels that a build made for a device."""

    source: str

    def get_source(self, fmt: str = "") -> str:
        """Their CUDA or OpenCL source."""
        return self.source

    inspect_source = get_source


class BuiltModule(runtime.Executable):
    """An executable keeps no source, so this generates it again from `mod` when asked."""

    def __init__(
        self, built: runtime.Executable, mod: IRModule | BaseFunc, target: Target, schedule: bool
    ) -> None:
        super().__init__(built.program, built.machine_code, built.external_modules)
        if isinstance(mod, BaseFunc):
            mod = IRModule.from_expr(mod.with_attrs({"global_symbol": "main", **mod.attrs}))
        self._input = mod.clone()
        self._target = target
        self._schedule = schedule

    def export_library(  # pyright: ignore[reportIncompatibleMethodOverride]
        self,
        file_name: str | os.PathLike[str],
        fcompile: Linker | None = None,
        *,
        workspace_dir: Any = None,
        **options: Any,
    ) -> None:
        """Write a shared library, or else an artifact of the same name, which `load_module` opens.

        It is an artifact if the name ends in ".tar", or if the kernels are for a device.
        """
        if fcompile is not None:
            if not isinstance(fcompile, Linker):
                raise IRError("`fcompile` is cc.create_shared or a cc.cross_compiler")
            options.setdefault("cc", fcompile.cc)
        if os.fspath(file_name).endswith(".tar") or self.imported_modules:
            self.save(file_name)
        elif self.exec_mode == "compiled":
            super().export_library(file_name, **options)
        else:
            compiled = codegen.compile(
                self._input, self._target, exec_mode="compiled", schedule=self._schedule
            )
            compiled.export_library(file_name, **options)

    @cached_property
    def _kernels(self) -> dict[str, tir.PrimFunc]:
        with passes.PassContext(disabled_pass=[] if self._schedule else ["ApplyDefaultSchedule"]):
            lowered = passes.get_pipeline("default_build", target=self._target)(self._input)
        return {name: func for name, func in lowered.items() if isinstance(func, tir.PrimFunc)}

    def get_source(self, fmt: str = "") -> str:
        """The host's kernels as LLVM IR before optimisation ("ll"), or as assembly ("asm")."""
        from ..codegen.llvm.library import kernel_assembly, kernel_ir

        if fmt not in ("", "ll", "asm", "s"):
            raise IRError(f'the source is given as "ll" or "asm", not {fmt!r}')
        generate = kernel_ir if fmt in ("", "ll") else kernel_assembly
        return "\n".join(generate(self._kernels, self._target).values())

    inspect_source = get_source

    def write_to_file(self, file_name: str | os.PathLike[str], fmt: str = "") -> None:
        """Save the source in the format `fmt`, which by default is the file's suffix."""
        Path(file_name).write_text(self.get_source(fmt or Path(file_name).suffix[1:]), "utf-8")

    @property
    def imported_modules(self) -> list[DeviceModule]:
        """One module with all the device kernels, if there are any."""
        from ..codegen.device import kernel_sources

        sources = kernel_sources(self._kernels)
        return [DeviceModule("\n".join(sources.values()))] if sources else []

    imports = imported_modules
