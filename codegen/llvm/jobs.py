"""Send LLVM IR to worker processes. A worker imports this module and none of the compiler."""

from __future__ import annotations

import json
from functools import partial

from ...runtime.cpu import CPU
from ..workers import Workers


def submit_ir(workers: Workers, text: str, cpu: CPU) -> None:
    """Add the task of compiling `text` to workers that answer with `compile_request`."""
    request = [text, cpu._replace(features=sorted(cpu.features))]
    workers.submit(partial(_object_code, text, cpu), lambda: json.dumps(request).encode())


def compile_request(request: bytes) -> bytes:
    """The object code for a request that `submit_ir` wrote."""
    text, fields = json.loads(request)
    cpu = CPU(*fields)
    return _object_code(text, cpu._replace(features=frozenset(cpu.features)))


def _object_code(text: str, cpu: CPU) -> bytes:
    from .target_machine import object_code

    return object_code(text, cpu)
