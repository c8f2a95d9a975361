"""Helpers that build and recognise thread launches, barriers and device kernels in the IR."""

from __future__ import annotations

from typing import TypeGuard

from ....ir import Diagnostic, Node, tir
from ...manager import PassError
from ..rewriting import Loop, thread_of, walk_statements

DEVICE_KINDS = ("cuda", "opencl")
THREAD_AXES = tuple(f"{group}.{axis}" for group in ("blockIdx", "threadIdx") for axis in "xyz")
DEVICE_SCOPE = "device_scope"
"""The key of an `AttrStmt` whose body runs on the device, on one thread unless it binds more."""
IS_KERNEL = "tir.is_global_func"
"""The attribute of a prim_func that runs on the device."""
LAUNCHES_ON = "tir.launches_on"
"""The attribute of a launcher: the kind of device whose memory its pointers point at."""


def unsupported(message: str, node: Node, help: str = "") -> PassError:
    return PassError(Diagnostic(message, node.span, help=help))


def is_bound(stmt: object) -> TypeGuard[Loop]:
    """Whether `stmt` is a loop over one of the device's own thread axes."""
    return isinstance(stmt, (tir.For, tir.LaunchThread)) and thread_of(stmt) in THREAD_AXES


def is_thread_loop(stmt: object) -> bool:
    """Whether `stmt` is a loop over threads of one block."""
    return is_bound(stmt) and "threadIdx" in (thread_of(stmt) or "")


def in_device_scope(body: tir.Stmt) -> tir.Stmt:
    return tir.AttrStmt(0, DEVICE_SCOPE, 0, body, span=body.span)


def is_device_scope(stmt: object) -> TypeGuard[tir.AttrStmt]:
    return isinstance(stmt, tir.AttrStmt) and stmt.attr_key == DEVICE_SCOPE


def is_region(stmt: tir.Stmt) -> bool:
    """Whether `stmt` runs on the device regardless of what encloses it."""
    return is_bound(stmt) or is_device_scope(stmt)


def launches_in(root: tir.Stmt) -> list[tir.LaunchThread]:
    return [stmt for stmt in walk_statements(root) if isinstance(stmt, tir.LaunchThread)]


def barrier(scope: str = "shared") -> tir.Stmt:
    return tir.Evaluate(tir.Call("int32", "tvm_storage_sync", [scope]))


def is_barrier(stmt: tir.Stmt) -> bool:
    call = stmt.value if isinstance(stmt, tir.Evaluate) else None
    return isinstance(call, tir.Call) and call.op == "tvm_storage_sync"


def has_barrier(root: tir.Stmt) -> bool:
    return any(map(is_barrier, walk_statements(root)))


def allocated_pointer(stmt: tir.Stmt) -> tir.Var | None:
    if isinstance(stmt, tir.AllocBuffer):
        return stmt.buffer.data
    return stmt.buffer_var if isinstance(stmt, tir.Allocate) else None


def scope_of(pointer: tir.Var) -> str:
    """Where the memory lives, such as "shared"; a suffix such as ".dyn" makes no difference."""
    return (
        pointer.pointer.storage_scope.partition(".")[0] or "global" if pointer.pointer else "global"
    )
