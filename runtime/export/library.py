"""Link an executable into a shared library, with the system's C compiler."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
import warnings
from importlib.resources import files
from pathlib import Path

from ..compiled_module import CompiledModule
from ..cpu import host_cpu
from ..errors import WeftError
from ..files import available_path, replacing, write_atomically
from ..random import RANDOM_KEY
from ..vm.bytecode import ExternalFunction
from .sources import Sources, identifier

_HEADER_SIGNATURE = b"a model that Weft compiled. Generated; do not edit."


class ExportError(WeftError):
    """An executable cannot become a library."""


def export_library(
    executable: CompiledModule,
    path: str | os.PathLike[str],
    cc: str | None,
    header_path: str | os.PathLike[str] | None,
) -> None:
    """See `Executable.export_library`."""
    target = Path(path)
    if not target.name or target.suffix == ".h":
        raise ExportError(f"{os.fspath(path)!r} is no name for a library; try model.so")
    _check_exportable(executable)
    command = _find_compiler(cc, executable.machine_code.triple)
    prefix = _prefix(target)
    sources = Sources(executable, prefix)
    header = sources.header()
    try:
        with tempfile.TemporaryDirectory(prefix="weft-export-") as name:
            library = _link(Path(name), command, executable, sources, prefix)
            with library.open("rb") as built, replacing(target) as file:
                shutil.copyfileobj(built, file)
    except OSError as error:
        raise ExportError(f"cannot build {target}: {error}") from None
    write_atomically(header_path or _default_header(target), header)


def _default_header(library: Path) -> Path:
    preferred = library.with_suffix(".h")
    chosen = available_path(preferred, _HEADER_SIGNATURE)
    if chosen != preferred:
        message = f"Weft did not generate {preferred}, so it is kept; the header is {chosen}"
        warnings.warn(message, stacklevel=4)
    return chosen


def _prefix(path: Path) -> str:
    """What the library's names begin with: "model" for "libmodel.so"."""
    name = identifier(path.name.partition(".")[0].removeprefix("lib"))
    return (
        name if name[:1].isalpha() and not name.startswith("weft") else f"model_{name}".rstrip("_")
    )


def _check_exportable(executable: CompiledModule) -> None:
    if devices := {each.device for each in executable.program.kernels} - {"cpu"}:
        raise ExportError(
            f"a library runs only on the CPU, but this has kernels for {min(devices)}"
        )
    if executable.exec_mode != "compiled":
        raise ExportError('a library is made of compiled mode; compile with exec_mode="compiled"')
    constants = executable.program.constants
    external = {each.name for each in constants if isinstance(each, ExternalFunction)}
    if names := sorted(external - {RANDOM_KEY}):
        raise ExportError(f"a library cannot call what runs through Python: {', '.join(names)}")


def _find_compiler(cc: str | None, triple: str) -> list[str]:
    architecture = triple.partition("-")[0]
    if architecture == host_cpu().architecture:
        candidates = [cc or os.environ.get("CC") or "cc", *([] if cc else ["gcc", "clang"])]
    else:
        candidates = [cc or f"{architecture}-linux-gnu-gcc"]
    for candidate in candidates:
        program, *flags = shlex.split(candidate) or [""]
        if found := shutil.which(program):
            return [os.path.abspath(found), *flags]
    raise ExportError(
        f"a library needs a C compiler for {triple} to link it, and `{candidates[0]}` is not "
        "installed; name one with cc=, or use `save`, which needs none"
    )


def _link(
    folder: Path, command: list[str], executable: CompiledModule, sources: Sources, prefix: str
) -> Path:
    code = executable.machine_code
    objects = {
        f"{at}.o": each for at, each in enumerate((*code.kernels, *code.program, code.support))
    }
    texts = {
        "interface.h": sources.header(),
        "interface.c": sources.interface(),
        "cores.h": files(str(__package__)).joinpath("cores.h").read_text("utf-8"),
        "model.inc": sources.model(),
        "exports.map": f"{{ global: {prefix}_*; local: *; }};",
        "objects.txt": "\n".join(objects),
    }
    for name, content in (objects | {n: text.encode() for n, text in texts.items()}).items():
        (folder / name).write_bytes(content)
    with (folder / "artifact.bin").open("wb") as file:
        file.writelines(sources.artifact.pieces)
    # The pool's threads run the library's code for as long as the process lives: never unload it.
    linker = "-Wl,--version-script=exports.map,--no-undefined,-z,nodelete,-z,noexecstack"
    flags = ["-std=gnu11", "-D_GNU_SOURCE", "-O1", "-shared", "-fPIC", "-pthread", linker]
    arguments = [*command, *flags, "-o", "library.so", "@objects.txt", "interface.c", "-lm"]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise ExportError(
            f"{command[0]} could not link the library:\n{done.stderr.strip()[-4000:]}"
        )
    return folder / "library.so"
