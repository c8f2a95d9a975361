"""The back ends that functions can be offloaded to: their patterns, and their compilers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from ...ir.diagnostic import did_you_mean
from ...passes.graph.fusion.composites import backend_of
from ...passes.graph.fusion.fuse_by_pattern import FusionPattern, as_fusion_pattern
from ...runtime.external import ExternalError, ExternalModule
from .partition import Partition

Compiler = Callable[[Partition, Mapping[str, Any]], ExternalModule]
"""Takes one "Codegen" function, and the options that `RunCodegen` has for its back end."""

_BUILT_IN = ("cudnn", "cutlass", "dnnl", "tensorrt")
"""Each is a module of this package, with the functions `patterns` and `compile_partition`."""

_patterns: dict[str, FusionPattern] = {}
_compilers: dict[str, Compiler] = {}


def register_patterns(patterns: Iterable[Sequence[Any]]) -> None:
    """Add patterns named "BACKEND.NAME".

    Later ones have priority, and replace any of equal name.
    """
    for entry in map(as_fusion_pattern, patterns):
        _patterns.pop(entry.name, None)
        _patterns[entry.name] = entry


def remove_patterns(names: Iterable[str]) -> None:
    """Forget patterns that `register_patterns` added."""
    for name in names:
        _patterns.pop(name, None)


@cache
def _built_in_patterns(backend: str) -> Sequence[FusionPattern]:
    return import_module(f".{backend}", __package__).patterns()


def get_patterns_with_prefix(prefix: str) -> list[FusionPattern]:
    """The patterns whose names begin with `prefix`, that of the highest priority first."""
    backends = [name for name in _BUILT_IN if name.startswith(backend_of(prefix))]
    built_in = [p for name in backends for p in _built_in_patterns(name) if p.name not in _patterns]
    return [p for p in (*reversed(_patterns.values()), *built_in) if p.name.startswith(prefix)]


def get_pattern(name: str) -> FusionPattern | None:
    """The pattern of that name, if there is one."""
    return next((each for each in get_patterns_with_prefix(name) if each.name == name), None)


def register_codegen(backend: str, compiler: Compiler, override: bool = False) -> None:
    """Let `compiler` turn the functions that are marked for `backend` into external modules."""
    if (backend in _compilers or backend in _BUILT_IN) and not override:
        raise ExternalError(f"the back end `{backend}` exists already; pass override=True")
    _compilers[backend] = compiler


def find_compiler(backend: str) -> Compiler:
    if backend in _compilers:
        return _compilers[backend]
    if backend in _BUILT_IN:
        return import_module(f".{backend}", __package__).compile_partition
    raise unknown_backend(backend)


def unknown_backend(backend: str) -> ExternalError:
    known = sorted({*_BUILT_IN, *_compilers})
    hint = did_you_mean(backend, known) or f"there are: {', '.join(known)}"
    return ExternalError(f"no back end is registered as `{backend}`; {hint}")
