"""What TVM's builds give: an executable that can also show its generated source."""

from __future__ import annotations

import os
from functools import cached_property
from typing import NamedTuple

from .. import codegen, passes, runtime
from ..ir import BaseFunc, IRError, IRModule, Target, tir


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

    @property
    def mod(self) -> BuiltModule:
        """In TVM an executable wraps a module; here they are one."""
        return self

    def jit(self) -> BuiltModule:
        return self

    def export_library(self, path: str | os.PathLike[str], *, cc: str | None = None) -> None:
        """Write a shared library; for a device, which has none, an artifact of the same name."""
        if self.exec_mode == "compiled":
            super().export_library(path, cc=cc)
        elif self.imported_modules:
            self.save(path)
        else:
            compiled = codegen.compile(
                self._input, self._target, exec_mode="compiled", schedule=self._schedule
            )
            compiled.export_library(path, cc=cc)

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

    @property
    def imported_modules(self) -> list[DeviceModule]:
        """One module with all the device kernels, if there are any."""
        from ..codegen.device import kernel_sources

        sources = kernel_sources(self._kernels)
        return [DeviceModule("\n".join(sources.values()))] if sources else []

    imports = imported_modules
