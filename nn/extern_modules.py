"""Functions in C or C++ that a model calls, and that travel in its artifact."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..ir import IRModule
from ..passes import Pass, module_pass
from ..runtime.external.modules import MODULES_ATTRIBUTE, ExternalError, ExternalModule
from . import op
from .op.emission import refuse
from .tracing import current_trace

Symbols = Mapping[str, Callable[..., Any]]

_COMPILERS = {"c": ("CC", "cc"), "cpp": ("CXX", "c++")}
"""For each language, the variable that names its compiler, and the usual name."""


class ExternModule:
    """Functions of the form `int f(DLTensor *input, ..., DLTensor *output, ...)`, with C linkage.

    An integer argument is an `int64_t`, a float a `double`, and a string a `const char *`.
    A result other than 0 is an error. `module["f"](x)` calls one from a model's method.

    Args:
        symbols: For each function, a Python function of the same inputs that returns
            a `Tensor.placeholder` for each output.
    """

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = dict(symbols)

    def __getitem__(self, func_name: str) -> Callable[..., Any]:
        if func_name not in self.symbols:
            refuse(f"the extern module has no `{func_name}`; it has {', '.join(self.symbols)}")
        return lambda *args: op.extern(func_name, args, self.symbols[func_name](*args))

    def load(self) -> bytes:
        """The contents of a shared library that holds the functions."""
        raise NotImplementedError


class ObjectModule(ExternModule):
    """Functions that come from an object file.

    Args:
        symbols: As for `ExternModule`.
        filepath: The object file, which must be position-independent.
    """

    def __init__(self, symbols: Symbols, filepath: str | os.PathLike[str]) -> None:
        super().__init__(symbols)
        self.filepath = Path(filepath)

    def load(self) -> bytes:
        return _linked(_compiler("cpp", None), self.filepath)


class SourceModule(ExternModule):
    """Functions that are compiled from source, which may include `<dlpack/dlpack.h>`.

    Args:
        symbols: As for `ExternModule`.
        source_code: The source as a string, or the `Path` of its file.
        source_format: "c" or "cpp".
        compile_options: The compiler's options, by default `["-O3"]`.
        compiler: The compiler, by default `$CC` or `$CXX`, or else `cc` or `c++`.
    """

    def __init__(
        self,
        symbols: Symbols,
        source_code: str | Path,
        source_format: str,
        compile_options: Sequence[str] | None = None,
        compiler: str | None = None,
    ) -> None:
        super().__init__(symbols)
        if source_format not in _COMPILERS:
            refuse(f'`source_format` is "c" or "cpp", not {source_format!r}')
        self.source_code, self.source_format, self.compiler = source_code, source_format, compiler
        self.compile_options = ["-O3"] if compile_options is None else list(compile_options)

    def compile(self, output_path: str | os.PathLike[str]) -> None:
        """Compile the source into an object file.

        Args:
            output_path: The file to write.
        """
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "dlpack").mkdir()
            shutil.copy(Path(__file__).with_name("dlpack.h"), Path(folder, "dlpack"))
            source = self.source_code
            if isinstance(source, str):
                source = Path(folder, f"source.{self.source_format}")
                source.write_text(str(self.source_code), encoding="utf-8")
            options = [*self.compile_options, "-fPIC", f"-I{folder}", "-c", source.absolute()]
            _run(_compiler(self.source_format, self.compiler), *options, "-o", output_path)

    def load(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            self.compile(path := Path(folder, "source.o"))
            return _linked(_compiler(self.source_format, self.compiler), path)


def _compiler(language: str, chosen: str | None) -> str:
    variable, usual = _COMPILERS[language]
    return chosen or os.environ.get(variable) or usual


def _linked(compiler: str, path: Path) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "library.so")
        _run(compiler, "-shared", path.absolute(), "-o", library, "-lm")
        return library.read_bytes()


def _run(compiler: str, *arguments: Any) -> None:
    try:
        done = subprocess.run([compiler, *arguments], capture_output=True, errors="replace")
    except OSError as error:
        raise ExternalError(f"cannot run the compiler `{compiler}`: {error.strerror}") from None
    if done.returncode:
        raise ExternalError(f"`{compiler}` cannot build the extern module:\n{done.stderr.strip()}")


def add_extern(mod: ExternModule) -> None:
    """Record that the model being exported uses an extern module, which `export_tvm` then returns.

    Args:
        mod: The extern module.

    Raises:
        ModelError: If no model is being exported, or another module defines one of its symbols.
    """
    trace = current_trace()
    if trace is None:
        refuse("`add_extern` belongs in a method that is being exported")
    others = [each for each in trace.extern_modules if each is not mod]
    for symbol in (each for other in others for each in other.symbols if each in mod.symbols):
        refuse(f"two extern modules define `{symbol}`")
    trace.extern_modules[:] = [*others, mod]


def AttachExternModules(extern_modules: Sequence[ExternModule]) -> Pass:
    """Make a pass that builds extern modules, and adds them to the module that calls them.

    Args:
        extern_modules: The modules that `export_tvm` returned with `allow_extern=True`.
    """

    def attach(mod: IRModule, _: object) -> IRModule:
        entries = dict(mod.attrs.get(MODULES_ATTRIBUTE, {}))
        for module in extern_modules:
            library = np.frombuffer(module.load(), np.uint8)
            for symbol in module.symbols:
                entries[symbol] = ExternalModule(symbol, "library", "", (library,)).as_attribute()
        return mod.with_attr(MODULES_ATTRIBUTE, entries) if entries else mod

    return module_pass(attach, 0, "AttachExternModules")
