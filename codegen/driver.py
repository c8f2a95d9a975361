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
from ..runtime.process_state import RARE_COLLECTIONS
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
    """Compile a module, a graph function, or a prim_func, which takes its outputs as arguments.

    `exec_mode` is "compiled", where a call is one call of machine code, or "bytecode"; the
    default is the first wherever it can be used. `checked=False` takes your kernels on trust:
    nothing checks their accesses, zeroes their memory or serialises their dependent loops.
    `schedule=False` compiles all loops as they are written, without the default schedules.
    `pipeline` replaces "default_build", and whatever lowering it leaves undone follows it.
    `instruments` are added to those of the current `PassContext`.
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
        from .building import build

        return build(*request)

    with delaying_forks(), RARE_COLLECTIONS, _context(checked, schedule, instruments):
        return cached_executable(request_key(*request), build_now)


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
