"""Keep whole executables on disk, so that compiling a model again runs no pass.

A request is cached only if Weft's own code and plain data determine its result, and if no
instrument waits to see the passes. One that only reports failures sets `allows_cache = True`.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import Any

from ..ir import IRModule, Source, Target, Variable, tir, walk
from ..ir.attrs import IS_SCHEDULED
from ..ir.diagnostic import WARNING_COUNT
from ..ir.structural import structural_digest
from ..passes.context import PassContext
from ..runtime.artifacts.reading import read_open_artifact
from ..runtime.artifacts.writing import Artifact
from ..runtime.cpu import host_cpu
from ..runtime.errors import ArtifactError
from ..runtime.executable import Executable
from .cache import cache_directory, open_file, store_file

_OWN_PIPELINES = ("default", "default_build", "plain", "prepare_params", "zero", "fuse")
_OWN_MODULES = str(__package__).rpartition(".")[0] + "."


def cached_executable(key: str | None, build: Callable[[], Executable]) -> Executable:
    """The executable that was stored as `key`, or else a new one."""
    if key is not None and (file := open_file(key)):
        with suppress(ArtifactError, OSError), file:
            return read_open_artifact(file)
    warnings_before = WARNING_COUNT.value
    executable = build()
    if key is not None and WARNING_COUNT.value == warnings_before:
        artifact = Artifact(executable, keep_folders=True)
        store_file(key, artifact.size, artifact.pieces)
    return executable


def request_key(mod: IRModule, target: Target, pipeline: Any, exec_mode: str | None) -> str | None:
    """A digest of all that an executable depends on; None if some of that is not data."""
    ctx = PassContext.current()
    if (
        cache_directory() is None
        or not all(getattr(each, "allows_cache", False) for each in ctx.instruments)
        or pipeline not in _OWN_PIPELINES
        # Devices and back ends bring compilers of their own, whose versions are not known here.
        or target.kind != "llvm"
        or mod.global_infos
        or any("Codegen" in func.attrs for _, func in mod.items())
        or not all(isinstance(value, (bool, int, float, str)) for value in ctx.config.values())
        or (hints := _hints(mod)) is None
    ):
        return None
    cpu = host_cpu()
    passes = ctx.opt_level, sorted(ctx.required_pass), sorted(ctx.disabled_pass)
    facts = (
        cpu._replace(features=sorted(cpu.features)),
        (pipeline, exec_mode, passes, sorted(ctx.config.items())),
        (structural_digest(target), structural_digest(mod), list(mod), hints),
    )
    return sha256(ascii(facts).encode()).hexdigest()


def _hints(mod: IRModule) -> list[Any] | None:
    """What comparisons ignore and an executable keeps; None if a node's class is a user's own."""
    hints: list[Any] = []
    sources: dict[Source, int] = {}
    classes: set[type] = set()
    for node in walk(mod):
        classes.add(type(node))
        span = node.span
        hints.append(span and (sources.setdefault(span.source, len(sources)), *span[1:]))
        if isinstance(node, (Variable, tir.Block)):
            hints.append(node.name_hint)
        elif isinstance(node, tir.PrimFunc):
            hints += node.attrs.get(IS_SCHEDULED), structural_digest(node.remarks)
    if not all(each.__module__.startswith(_OWN_MODULES) for each in classes):
        return None
    for source in sources:
        text = sha256(source.text.encode(errors="surrogatepass")).digest()
        hints.append((source.name, source.first_line, text))
    return hints
