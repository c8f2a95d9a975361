"""The small helpers that TVM's tutorials import."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from .. import ir
from ..ir import tir
from ..runtime import WeftError


class TempDirectory:
    """A folder that is removed together with this object."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.temp_dir = self._folder.name
        self.path = Path(self.temp_dir)

    def relpath(self, name: str) -> str:
        return os.path.join(self.temp_dir, name)

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def remove(self) -> None:
        self._folder.cleanup()

    def __del__(self) -> None:
        self.remove()

    def __enter__(self) -> TempDirectory:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def get_const_tuple(sizes: Iterable[Any]) -> tuple[Any, ...]:
    """`sizes`, with the constants among them as Python's integers."""
    return tuple(each.value if isinstance(each, tir.IntImm) else each for each in sizes)


def cprint(printable: Any, style: str | None = None, black_format: bool = False) -> None:
    """Print a node, or a script's text, in colour."""
    from ..printer.display import highlight, wants_colour

    if isinstance(printable, str):
        print(highlight(printable, style) if wants_colour(sys.stdout) else printable)
    else:
        printable.show(style)


which = shutil.which


def get_const_int(expr: Any) -> int:
    """The value of a constant expression."""
    from ..analysis.arith import simplify

    if not isinstance(value := simplify(expr), tir.IntImm):
        raise ir.IRError(f"{value!r} is not a constant integer")
    return value.value


def py_str(data: bytes) -> str:
    return data.decode()


def memoize(key: str, save_at_exit: bool = False) -> Callable[..., Any]:
    """A decorator that remembers a function's results, in memory only."""
    return cache


class Linker(NamedTuple):
    """What `export_library` takes as `fcompile`: the C compiler that links the library."""

    cc: str | None = None


create_shared = Linker()


def cross_compiler(compile_func: str, options: Any = None) -> Linker:
    """Link with another C compiler, such as "aarch64-linux-gnu-gcc"."""
    if options or not isinstance(compile_func, str):
        raise WeftError("a cross compiler is given by its command alone")
    return Linker(compile_func)


def get_cc() -> str | None:
    """The path of this machine's C compiler."""
    return next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)


class OpError(WeftError):
    """The base of the errors that a program's own importer raises about an operator."""


class OpNotImplemented(OpError, NotImplementedError):
    """An operator is not supported."""


class OpAttributeInvalid(OpError, AttributeError):
    """An attribute of an operator has a value that is not allowed."""


def libinfo() -> dict[str, str]:
    """The options of TVM's build that test suites ask about. Every other one is absent, so off."""
    return {"USE_LLVM": "ON", "USE_RPC": "ON"}
