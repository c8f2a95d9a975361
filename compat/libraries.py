"""TVM's system libraries and static libraries."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import runtime
from ..ir import IRModule, tir

_PREFIX = "system_lib_prefix"


def _marker(prefix: str) -> str:
    """The name of an empty kernel, by which a library shows the prefix that it was built with."""
    return f"system_lib_{prefix.encode().hex()}"


def with_libraries(mod: Any, is_system_lib: bool | None = None) -> Any:
    """`mod`, in which Weft's counterparts replace the attributes that name libraries."""
    if not isinstance(mod, IRModule):
        return mod
    if objects := mod.attrs.get("external_mods"):
        from .. import nn

        undescribed: Any = dict.fromkeys  # The graph's calls say what each function returns.
        modules = [nn.ObjectModule(undescribed(names), path) for path, names in objects]
        mod = nn.AttachExternModules(modules)(mod.without_attr("external_mods"))
    if not is_system_lib and _PREFIX not in mod.attrs:
        return mod
    name = _marker(mod.attrs.get(_PREFIX, ""))
    marker = tir.PrimFunc([], tir.Evaluate(0), attrs={"global_symbol": name})
    return mod.without_attr(_PREFIX).with_functions({name: marker})


def system_lib(symbol_prefix: str = "") -> runtime.Executable:
    """The library that was built with this "system_lib_prefix", and that the process has loaded.

    Only Linux lists a process's libraries in the way that this needs.
    """
    lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    mapped = (line.split(maxsplit=5) for line in lines)
    for path in dict.fromkeys(row[5] for row in mapped if len(row) == 6 and "x" in row[1]):
        with suppress(runtime.WeftError, OSError):
            if _marker(symbol_prefix) in (library := runtime.load_module(path)).function_names:
                return library
    raise runtime.WeftError(
        f"no loaded library has the prefix {symbol_prefix!r}; "
        "export it as a shared library, and load that with ctypes.CDLL"
    )


def load_static_library(path: str | os.PathLike[str], func_names: Sequence[str]) -> Any:
    """An entry for a module's attribute "external_mods": an object file, which compiling links.

    Its functions have the form that `weft.nn.ExternModule` describes.
    """
    return os.fspath(Path(path).resolve(strict=True)), tuple(func_names)
