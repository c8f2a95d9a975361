"""The three object files that the routines make, and the symbols that each exports."""

from __future__ import annotations

from functools import partial

from ....runtime.cpu import CPU, describe_cpu
from ..object_cache import cached_object
from . import arithmetic, calls, checks, context, from_python, memory, pool, python_calls, values
from .language import Routine, object_text
from .to_python import to_python


def _named(prefix: str, *routines: Routine) -> dict[str, Routine]:
    return {prefix + each.name: each for each in routines}


KERNEL_SUPPORT = _named("weft_", context.context, pool.set_num_threads)
"""What every library of kernels carries: its context, allocator and thread pool."""
PROGRAM_SUPPORT = _named(
    "weft_vm_",
    *(values.check, values.new, values.retain, values.release, values.make, values.view),
    *(memory.alloc_tensor, memory.alloc_storage, memory.overlap, memory.copy_if, memory.trim),
    *(checks.check_type, checks.unbox_integer, checks.unbox_float, checks.load_element),
    *(arithmetic.add, arithmetic.sub, arithmetic.mul, arithmetic.extent, arithmetic.divide),
    *(calls.enter, calls.leave, calls.launch, calls.call, calls.call_value),
)
"""What a program in compiled mode calls, and so do its hosts."""
PYTHON_BRIDGE = _named(
    "weft_py_",
    *(from_python.hold, from_python.to_value, to_python),
    *(python_calls.run, python_calls.call, python_calls.poll),
)
"""What Python calls. It is linked with the program's support."""


def kernel_support(cpu: CPU) -> bytes:
    return _compiled(cpu, KERNEL_SUPPORT, {}, optimize=True)


def program_support(cpu: CPU) -> bytes:
    """Like the program itself, this is not optimised: that would save a nanosecond a kernel."""
    return _compiled(cpu, PROGRAM_SUPPORT, {}, optimize=False)


def python_bridge(cpu: CPU) -> bytes:
    """This is not optimised either, since CPython's functions take most of its time."""
    return _compiled(cpu, PYTHON_BRIDGE, PROGRAM_SUPPORT, optimize=False)


def _compiled(
    cpu: CPU, exports: dict[str, Routine], imports: dict[str, Routine], optimize: bool
) -> bytes:
    # Nothing here gains from vectors, so one build serves every processor of an architecture.
    plain = describe_cpu(cpu.triple, "generic")
    write = partial(object_text, plain, exports, imports)
    return cached_object(" ".join(exports), write, plain, optimize)
