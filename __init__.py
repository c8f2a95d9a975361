"""Weft: a tensor compiler whose source language is TVMScript.

This file exports the main entry points, such as `parse`, `interpret` and `compile`. To read the
source, start with `docs/architecture.md`, which lists the folders in the order of their layers.
"""

from typing import TYPE_CHECKING

from .runtime.errors import WeftError
from .runtime.lazy_imports import lazy_imports

if TYPE_CHECKING:
    from . import (
        analysis,
        builder,
        codegen,
        compat,
        dsl,
        frontends,
        interpreter,
        ir,
        nn,
        ops,
        passes,
        printer,
        runtime,
        schedule,
        testing,
        training,
        tune,
    )
    from .codegen import compile
    from .dsl import parse
    from .interpreter import interpret
    from .ir import IRModule
    from .passes.loop import lower
    from .runtime import VirtualMachine, register_func
    from .schedule import Schedule

__version__ = "0.1.0"

__all__ = [
    "IRModule",
    "Schedule",
    "VirtualMachine",
    "WeftError",
    "analysis",
    "builder",
    "codegen",
    "compat",
    "compile",
    "dsl",
    "frontends",
    "interpret",
    "interpreter",
    "ir",
    "lower",
    "nn",
    "ops",
    "parse",
    "passes",
    "printer",
    "register_func",
    "runtime",
    "schedule",
    "testing",
    "training",
    "tune",
]

_EXPORTS = {
    ".": """analysis builder codegen compat dsl frontends interpreter ir nn ops passes printer
        runtime schedule testing training tune""",
    ".codegen": "compile",
    ".dsl": "parse",
    ".interpreter": "interpret",
    ".ir": "IRModule",
    ".passes.loop": "lower",
    ".runtime": "VirtualMachine register_func",
    ".schedule": "Schedule",
}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)
