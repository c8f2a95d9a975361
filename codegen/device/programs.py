"""Gather a module's device kernels into one program for each target."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from hashlib import sha256

from ...analysis import reachable_functions
from ...ir import BaseFunc, IRModule, Target, tir
from ...ir.tir.external_kernel import external_kernel, external_kernel_calls
from ...passes.loop.devices.launches import IS_KERNEL, LAUNCHES_ON
from ...runtime.drivers import KERNEL_NAME, DeviceProgram
from ...runtime.drivers.memory import DeviceError
from ..cache import cached
from ..failures import CodegenError, refusal
from .dialects import DIALECTS
from .kernel import KernelSource, emit_source, program_text

_OLDEST_CUDA_ARCHITECTURE = "sm_75"


def is_on_device(func: object) -> bool:
    """Whether a kernel runs on a device.

    One that was split off without a target runs on the host.
    """
    return (
        isinstance(func, tir.PrimFunc)
        and bool(func.attrs.get(IS_KERNEL))
        and "target" in func.attrs
    )


def source_of(kernel: tir.PrimFunc) -> KernelSource:
    """A device kernel in the language of its target."""
    target = kernel.attrs["target"]
    if not isinstance(target, Target) or target.kind not in DIALECTS:
        raise refusal(f"a device kernel needs one of the targets {', '.join(DIALECTS)}", kernel)
    return emit_source(kernel, DIALECTS[target.kind])


def kernel_sources(funcs: Mapping[str, tir.PrimFunc]) -> dict[str, str]:
    """The OpenCL or CUDA source of each device kernel among lowered prim_funcs."""
    return {name: source_of(func).text for name, func in funcs.items() if is_on_device(func)}


def device_programs(
    mod: IRModule, launchers: Iterable[str], target: Target | None = None
) -> tuple[DeviceProgram, ...]:
    """The kernels that some functions of a lowered module launch. NVRTC checks CUDA's now."""
    reached = reachable_functions(mod, launchers)
    groups: dict[tuple[str, str, bool, str], dict[str, KernelSource]] = {}
    for name, func in mod.items():
        if name in reached and func.attrs.get(LAUNCHES_ON) == "cuda":
            _check_external_kernels(func, target)
        if name in reached and is_on_device(func):
            source, own = source_of(func), func.attrs["target"]
            # A program may have as little as 64 KiB of constant memory, so tables do not share it.
            alone = source.digest if source.tables else ""
            key = own.kind, _architecture(own), _optimizes(own), alone
            groups.setdefault(key, {})[source.digest] = source
    programs = []
    for (kind, architecture, optimize, _), sources in groups.items():
        names = {digest: f"{KERNEL_NAME}_{number}" for number, digest in enumerate(sources)}
        text = program_text({names[digest]: source for digest, source in sources.items()})
        programs.append(DeviceProgram(kind, text, names, optimize))
        if kind == "cuda":
            _check_with_nvrtc(programs[-1], architecture)
    return tuple(programs)


def _check_external_kernels(launcher: BaseFunc, target: Target | None) -> None:
    architecture = _architecture(target)
    for call in external_kernel_calls(launcher):
        if (kernel := external_kernel(call)).language == "source":
            try:
                cubin = _check_with_nvrtc(DeviceProgram("cuda", kernel.code, {}), architecture)
            except DeviceError as error:
                raise refusal(str(error), call) from None
            if f"\0{kernel.name}\0".encode() not in cubin:
                help = 'declare it as `extern "C" __global__`'
                raise refusal(f"the source has no kernel `{kernel.name}`", call, help)


def _architecture(target: Target | None) -> str:
    return str((target.options if target else {}).get("arch", _OLDEST_CUDA_ARCHITECTURE))


def _optimizes(target: Target) -> bool:
    level = target.options.get("opt-level", 3)
    if type(level) is not int or not 0 <= level <= 3:
        raise CodegenError(f"a target's -opt-level is 0, 1, 2 or 3, not {level!r}")
    return level > 0


def _check_with_nvrtc(program: DeviceProgram, architecture: str) -> bytes:
    """Compile now, so that a kernel that NVRTC refuses is found without a GPU."""
    from ...runtime.drivers.nvrtc import compile_cubin

    key = sha256(f"cubin {architecture} {program.optimize} {program.source}".encode()).hexdigest()
    return cached(key, lambda: compile_cubin(program.source, architecture, program.optimize))
