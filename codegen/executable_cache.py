"""Keep whole executables on disk, so that compiling a model again runs no pass."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import Any

from ..ir import IRModule, Source, Target
from ..ir.diagnostic import WARNING_COUNT
from ..runtime.artifacts.reading import read_open_artifact
from ..runtime.artifacts.writing import Artifact
from ..runtime.errors import ArtifactError
from ..runtime.executable import Executable
from .borrowed_weights import build_and_strip, with_weights
from .cache import cache_directory, delaying_stores, open_file, store_file
from .cache_keys import Hints, cache_key, context_settings, hints_of

_OWN_PIPELINES = ("default", "default_build", "plain", "prepare_params", "zero", "fuse")


def cached_executable(
    key: str | None, mod: IRModule, build: Callable[[], Executable]
) -> Executable:
    """The executable for `mod` that was stored as `key`, or else a new one."""
    if key is None:
        with delaying_stores():
            return build()
    if file := open_file(key):
        with suppress(ArtifactError, OSError), file:
            return with_weights(read_open_artifact(file), mod)
    warnings_before = WARNING_COUNT.value
    with delaying_stores():
        executable, stripped = build_and_strip(build, mod)
    if WARNING_COUNT.value == warnings_before:
        artifact = Artifact(stripped(), keep_folders=True)
        store_file(key, artifact.size, artifact.pieces)
    return executable


def request_key(mod: IRModule, target: Target, pipeline: Any, exec_mode: str | None) -> str | None:
    """A digest of all that an executable depends on; None if some of that is not data."""
    if (
        cache_directory() is None
        or (settings := context_settings()) is None
        or pipeline not in _OWN_PIPELINES
        # Devices and back ends bring compilers of their own, whose versions are not known here.
        or target.kind != "llvm"
        or mod.global_infos
        or any("Codegen" in func.attrs for _, func in mod.items())
        or (hints := hints_of(mod)) is None
    ):
        return None
    return cache_key(mod, hints, target, pipeline, exec_mode, settings, list(mod), _places(hints))


def _places(hints: Hints) -> list[Any]:
    """Where the spans point, and the texts there, from which an executable keeps excerpts."""
    sources: dict[Source, int] = {}
    places: list[Any] = [
        span and (sources.setdefault(span.source, len(sources)), *span[1:]) for span in hints.spans
    ]
    for source in sources:
        text = sha256(source.text.encode(errors="surrogatepass")).digest()
        places.append((source.name, source.first_line, text))
    return places
