"""The steps of a compile that misses the cache: check the module, run passes, generate code."""

from __future__ import annotations

from ..analysis import check_bounds, check_well_formed, find_mistakes
from ..ir import IRModule, Target
from ..ir.diagnostic import warn
from ..ops.remembering import remembering_deductions
from ..ops.system.omitted_constant import require_constants
from ..passes.manager import Pass, Sequential
from ..passes.pipelines import Pipeline, get_pipeline, is_complete
from ..runtime.cpu import CPU
from ..runtime.executable import Executable
from ..runtime.external import modules_in
from ..runtime.machine_code import MachineCode
from ..runtime.vm.bytecode import ExternalFunction, Program
from .cache_keys import context_settings
from .kernel_jobs import KernelJobs
from .llvm import CodegenError
from .vm.bytecode_to_llvm import compile_program
from .vm.operators import TO_DEVICE
from .vm.program import generate_program

MAX_COMPILED_INSTRUCTIONS = 100_000
"""A longer program stays bytecode unless `exec_mode` says otherwise: LLVM would take seconds."""

_COMPILED_ARCHITECTURES = ("x86_64", "aarch64")
_SCHEDULING_PIPELINES = ("default", "default_build", "prepare_params")


@remembering_deductions()
def build(mod: IRModule, target: Target, pipeline: str | Pass, exec_mode: str | None) -> Executable:
    """Compile under the current `PassContext`."""
    check_well_formed(mod)
    check_bounds(mod)
    for mistake in find_mistakes(mod):
        warn(mistake)
    require_constants(mod)
    if any("Codegen" in func.attrs for _, func in mod.items()):
        from .external import RunCodegen

        mod = RunCodegen()(mod)
    jobs = KernelJobs(target)
    mod = _lowered(mod, target, pipeline, jobs)
    program, library = generate_program(mod, target, jobs.compiled_kernels(mod))
    cpu = library.cpu
    code = MachineCode(cpu.triple, tuple(sorted(cpu.features)), library.objects, library.support)
    if any(kernel.device != "cpu" for kernel in program.kernels):
        from .device import device_programs

        code = code._replace(device_programs=device_programs(mod, library.kernels, target))
    if _choose_mode(exec_mode, program, cpu) == "compiled":
        functions, bridge = compile_program(program, cpu)
        code = code._replace(program=functions, python_bridge=bridge)
    return Executable(program, code, modules_in(mod.attrs))


def _lowered(mod: IRModule, target: Target, pipeline: str | Pass, jobs: KernelJobs) -> IRModule:
    chosen = get_pipeline(pipeline, target=target) if isinstance(pipeline, str) else pipeline
    # Only Weft's own passes may meet the declarations that jobs leave.
    is_own = pipeline in _SCHEDULING_PIPELINES and context_settings() is not None
    if is_own and isinstance(chosen, Pipeline) and target.kind == "llvm" and not mod.global_infos:
        passes = chosen.passes
        last = max(at for at, each in enumerate(passes) if each.name == "ApplyDefaultSchedule")
        passes[last] = jobs.in_place_of(passes[last])
        return Sequential(passes)(mod)
    mod = chosen(mod)
    return mod if is_complete(chosen) else get_pipeline("plain", target=target)(mod)


def _choose_mode(wanted: str | None, program: Program, cpu: CPU) -> str:
    obstacle = None
    if cpu.architecture not in _COMPILED_ARCHITECTURES:
        obstacle = f"compiled mode is for x86-64 and AArch64, not {cpu.triple}"
    called = {each.name for each in program.constants if isinstance(each, ExternalFunction)}
    if TO_DEVICE in called or any(kernel.device != "cpu" for kernel in program.kernels):
        obstacle = "compiled mode runs only on the CPU, and this program uses a device"
    if obstacle and wanted == "compiled":
        raise CodegenError(obstacle)
    is_long = sum(len(function.code) for function in program.functions) > MAX_COMPILED_INSTRUCTIONS
    return wanted or ("bytecode" if obstacle or is_long else "compiled")
