"""Turn LLVM IR into machine code for a processor. Only this module loads LLVM."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from ...runtime.cpu import CPU
from ...runtime.forking import llvm_lock
from ..failures import CodegenError
from .ir_builder import LIGHT_OPTIMIZATION, SCALAR_LOOP

_ARCHITECTURES = {"x86_64": "x86-64", "aarch64": "generic", "hexagon": "hexagonv67"}
"""The processor that each supported architecture starts from, before its features."""
_LEAKING_VERSIONS = tuple(f"0.{minor}." for minor in range(45, 51))
_DEFINITION = re.compile(r"(\ndefine .*) \{$", re.MULTILINE)
_VECTOR_ACCESS = re.compile(r"(load|store) <\d")
_IDLE_ON_X86 = (
    "disable-post-ra",
    "disable-postra-machine-sink",
    "disable-mergeicmps",
    "disable-partial-libcall-inlining",
    "disable-replace-with-vec-lib",
)
"""Options that leave out passes which cost time and gain nothing on kernels for x86-64."""


@cache
def _machine(cpu: CPU, optimize: bool) -> Any:
    if cpu.architecture not in _ARCHITECTURES:
        raise CodegenError(
            f"cannot compile for {cpu.triple}; there are: {', '.join(_ARCHITECTURES)}"
        )
    if "linux" not in cpu.triple and cpu.architecture != "hexagon":
        raise CodegenError(f"cannot compile for {cpu.triple}: Weft's code is for Linux")
    if not re.fullmatch(r"[\w.,+-]*", ",".join([cpu.triple, cpu.tuning, *cpu.features]), re.ASCII):
        raise CodegenError("a target's mtriple, mcpu and mattr are plain names")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(_triple(cpu))
    if cpu.architecture == "x86_64":
        # This pass aborts the process on a masked load that LLVM has turned into a plain one.
        llvm.set_option("weft", "-x86-disable-avoid-SFB")
    return target.create_target_machine(
        cpu=_ARCHITECTURES[cpu.architecture],
        features=",".join(f"+{feature}" for feature in sorted(cpu.features)),
        opt=2 if optimize else 0,
        reloc="pic",
        codemodel="small",
    )


def _triple(cpu: CPU) -> str:
    return "-".join([cpu.architecture, *cpu.triple.split("-")[1:]])


@contextmanager
def _without_idle_passes(cpu: CPU) -> Iterator[None]:
    """LLVM's options belong to the whole process, so they are reset for its other users."""
    options = _IDLE_ON_X86 if cpu.architecture == "x86_64" else ()
    for option in options:
        llvm.set_option("weft", f"-{option}")
    try:
        yield
    finally:
        for option in options:
            llvm.set_option("weft", f"-{option}=false")


@cache
def _function_attributes(cpu: CPU) -> str:
    tuning = llvm.get_host_cpu_name() if cpu.tuning == "native" else cpu.tuning
    width = cpu.vector_bytes * 8
    widths = f'"prefer-vector-width"="{width}" "min-legal-vector-width"="{width}"'
    # Clearing a tile must not become a call.
    return f'"tune-cpu"="{tuning}" {widths} "no-builtin-memset"'


@contextmanager
def _prepared(text: str, cpu: CPU, optimize: bool) -> Iterator[tuple[Any, Any]]:
    """The target machine, and `text` as a module for it."""
    with llvm_lock, llvm.create_context() as context, _without_idle_passes(cpu):
        machine = _machine(cpu, optimize)
        heading = f'target datalayout = "{machine.target_data}"\ntarget triple = "{_triple(cpu)}"\n'
        whole = _DEFINITION.sub(rf"\1 {_function_attributes(cpu)} {{", heading + text)
        try:
            module = llvm.parse_assembly(whole, context)
        except RuntimeError as error:
            raise CodegenError(f"LLVM cannot read the generated code: {error}") from None
        with module:
            try:
                module.verify()
            except RuntimeError as error:
                raise CodegenError(f"LLVM refuses the generated code: {error}") from None
            if optimize:
                _optimize(module, machine, text)
            yield machine, module


def _optimize(module: Any, machine: Any, text: str) -> None:
    """Code that a schedule has vectorised keeps its shape: only scalar code is widened."""
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    vectorize = SCALAR_LOOP in text or not _VECTOR_ACCESS.search(text)
    options.loop_vectorization = options.loop_interleaving = vectorize
    options.slp_vectorization = options.loop_unrolling = False
    with llvm.create_pass_builder(machine, options) as builder:
        is_light = text.startswith(LIGHT_OPTIMIZATION)
        passes = _light_passes() if is_light else builder.getModulePassManager()
        passes.run(module, builder)
        _free(passes)


def _light_passes() -> Any:
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes


def _free(passes: Any) -> None:
    """In these versions, `close` leaks 50 KiB, since it runs the wrong base's `_dispose`."""
    if llvmlite.__version__.startswith(_LEAKING_VERSIONS):
        llvm.newpassmanagers.NewPassManager._dispose(passes)
        passes.detach()
    passes.close()


def object_code(text: str, cpu: CPU, optimize: bool = True) -> bytes:
    with _prepared(text, cpu, optimize) as (machine, module):
        return machine.emit_object(module)


def assembly(text: str, cpu: CPU) -> str:
    with _prepared(text, cpu, optimize=True) as (machine, module):
        return machine.emit_assembly(module)
