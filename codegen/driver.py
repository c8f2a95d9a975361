"""`weft.compile`: from a module at any stage to an executable, by way of the cache."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from ..ir import BaseFunc, Diagnostic, DiagnosticError, IRModule, as_target
from ..ir.target import TargetLike
from ..passes.context import PassContext
from ..runtime.executable import Executable
from ..runtime.forking import delaying_forks
from ..runtime.process_state import RARE_COLLECTIONS, importing
from .executable_cache import cached_executable, request_key

if TYPE_CHECKING:
    from ..passes.manager import Pass

EXEC_MODES = ("bytecode", "compiled")


def compile(
    mod: IRModule | BaseFunc,
    target: TargetLike | None = "llvm",
    *,
    exec_mode: str | None = None,
    checked: bool = True,
    schedule: bool = True,
    pipeline: str | Pass | None = None,
    instruments: Iterable[Any] | None = None,
) -> Executable:
    """Compile a module or a function to native code.

    The result for a CPU is cached on disk, so compiling the same program again is quick.

    Args:
        mod: A module at any stage of lowering, a graph function, or a prim_func. A compiled
            prim_func takes its outputs as arguments.
        target: What to compile for, such as "llvm" for this machine, "llvm -mcpu=haswell", "cuda"
            or "opencl".
        exec_mode: "compiled", in which a call is one call of machine code, or "bytecode", in which
            Python calls each kernel. The default is "compiled" wherever that is possible.
        checked: Whether your own kernels are proved safe or else checked at run time. With False,
            nothing checks their accesses, zeroes their memory or serialises their dependent loops.
        schedule: Whether the default rules schedule the kernels. With False, all loops are compiled
            as they are written.
        pipeline: A pass, or the name of a pipeline, to run instead of "default_build". Any lowering
            that it leaves undone runs after it.
        instruments: Pass instruments to add to those of the current `PassContext`.

    Returns:
        The executable. Call it directly, or give it to a `VirtualMachine`.

    Raises:
        WeftError: If an option is invalid, or the program is ill formed or cannot be compiled for
            the target. The message shows the line at fault.

    Examples:
        >>> exe = weft.compile(Model)
        >>> exe(np.array([-1, 2], "float32")).numpy()
        array([0., 2.], dtype=float32)
        >>> out = np.empty(4, "float32")
        >>> weft.compile(double)(np.arange(4, dtype="float32"), out)
        >>> out
        array([0., 2., 4., 6.], dtype=float32)
    """
    if exec_mode is not None and exec_mode not in EXEC_MODES:
        raise DiagnosticError(f'`exec_mode` is "bytecode" or "compiled", not {exec_mode!r}')
    if not (pipeline is None or isinstance(pipeline, str) or callable(pipeline)):
        raise DiagnosticError(f"`pipeline` is a name or a pass, not {pipeline!r}")
    if not (instruments is None or isinstance(instruments, Iterable)):
        raise DiagnosticError(f"`instruments` is a list, not a {type(instruments).__name__}")
    request = _as_module(mod), as_target(target or "llvm"), pipeline or "default_build", exec_mode

    def build_now() -> Executable:
        # A hit in the cache loads none of the compiler.
        with importing():
            from .building import build

        return build(*request)

    with delaying_forks(), RARE_COLLECTIONS, _context(checked, schedule, instruments):
        return cached_executable(request_key(*request), request[0], build_now)


def _as_module(mod: object) -> IRModule:
    if isinstance(mod, BaseFunc):
        return IRModule.from_expr(mod.with_attr("global_symbol", "main") if mod.is_private else mod)
    if isinstance(mod, IRModule):
        return mod
    hint = "read text with weft.parse first" if isinstance(mod, str) else ""
    message = f"weft.compile takes a module or a function, not a {type(mod).__name__}"
    raise DiagnosticError(Diagnostic(message, help=hint))


def _context(
    checked: bool, schedule: bool, instruments: Iterable[Any] | None
) -> AbstractContextManager[Any]:
    """Entering a context enters its instruments, so the current one is kept if it will do."""
    current = PassContext.current()
    if checked and schedule and not instruments:
        return nullcontext()
    config = {**current.config, **({} if checked else {"tir.checked": False})}
    disabled = [*current.disabled_pass, *([] if schedule else ["ApplyDefaultSchedule"])]
    watchers = [*current.instruments, *(instruments or ())]
    return current.replace(config=config, disabled_pass=disabled, instruments=watchers)
