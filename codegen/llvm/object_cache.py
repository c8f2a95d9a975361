"""Compile LLVM IR to object code, through the cache."""

from __future__ import annotations

from collections.abc import Callable
from hashlib import sha256

from ...runtime.cpu import CPU
from ..cache import cached


def compile_ir(text: str, cpu: CPU, optimize: bool = True) -> bytes:
    """Compile LLVM IR that names no target to a position-independent object."""
    return cached_object(text, lambda: text, cpu, optimize)


def cached_object(name: str, write: Callable[[], str], cpu: CPU, optimize: bool = True) -> bytes:
    """Like `compile_ir`, for IR that `name` determines. It is written only on a miss."""

    def build() -> bytes:
        from .target_machine import object_code

        return object_code(write(), cpu, optimize)

    return cached(object_key(cpu, b"optimized" if optimize else b"plain", name.encode()), build)


def object_key(cpu: CPU, *parts: bytes) -> str:
    """The key in the cache of code for `cpu` that `parts` determine."""
    machine = repr((cpu.triple, cpu.name, cpu.tuning, sorted(cpu.features))).encode()
    digests = [sha256(part).digest() for part in (machine, *parts)]
    return sha256(b"".join(digests)).hexdigest()
