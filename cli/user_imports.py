"""Import the Python code named by `--import`, `--load`, `-p` or `--instrument`.

No other part of the command runs a user's code.
"""

from __future__ import annotations

import linecache
import os
import re
import sys
import textwrap
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from ..ir import BaseFunc, Diagnostic, DiagnosticError, IRModule, Note
from ..ir.diagnostic import did_you_mean
from ..runtime.decoding import as_text
from ..runtime.errors import WeftError

_OTHER_LANGUAGE = re.compile(r"\s*%%(?!time|capture|prun)")
_users_packages: set[str] = set()
"""The top-level names of the user modules that were run. Their exceptions are not Weft's bugs."""


def split_reference(reference: str) -> tuple[str, str | None]:
    """The two parts of `FILE:NAME` or `MODULE:NAME`; the second is None if there is none."""
    place, colon, name = reference.rpartition(":")
    is_named = colon and all(map(str.isidentifier, name.split(".")))
    return (place, name) if is_named and not os.path.exists(reference) else (reference, None)


def is_module_name(place: str) -> bool:
    """Whether `place` is spelled like a module, and is no file."""
    is_dotted = all(map(str.isidentifier, place.split(".")))
    has_suffix = place.endswith((".py", ".ipynb", ".md", ".json", ".onnx"))
    return is_dotted and not has_suffix and not os.path.isfile(place)


def run_module(place: str) -> ModuleType:
    """Import a module, also from the current folder, or run a file. Either happens once."""
    if not is_module_name(place):
        try:
            return run_text(as_text(Path(place).read_bytes(), place), place)
        except OSError as error:
            raise WeftError(f"cannot read {place}: {error.strerror or error}") from None
    _search_first(os.getcwd())
    with _running(place, place):
        return import_module(place)


def run_text(text: str, path: str) -> ModuleType:
    """Run a Python file, a notebook or Markdown as a module, so `__name__` is not "__main__"."""
    folder, parts = Path(path).absolute().parent, [re.sub(r"\W", "_", Path(path).stem)]
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder, parts = folder.parent, [folder.name, *parts]
    name = ".".join(parts)
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == os.path.abspath(path):
            return sys.modules[name]
        name += "_"
    _search_first(str(folder))
    _search_first(str(Path(path).absolute().parent))
    module = ModuleType(name)
    module.__file__, module.__package__ = os.path.abspath(path), ".".join(parts[:-1])
    sys.modules[name] = module
    try:
        with _running(name, path):
            for filename, code in _code_of(text, path).items():
                # Decorators read their functions' source from here.
                linecache.cache[filename] = (len(code), None, code.splitlines(True), filename)
                exec(compile(code, filename, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _code_of(text: str, path: str) -> dict[str, str]:
    """The Python of a file, or of each cell, by the name that tracebacks give it."""
    from ..parser.documents import code_of, shows_script
    from ..parser.syntax import plain_python

    cells, code = code_of(text, path), {}
    if cells is None:
        return {path: text}
    for cell in cells:
        python = plain_python(cell.text, cell)
        if python.faults and shows_script(cell):
            raise DiagnosticError(*python.faults)
        if not python.faults and not _OTHER_LANGUAGE.match(cell.text):
            earlier = code.get(cell.label, "")
            gap = "\n" * (cell.first_line - 1 - earlier.count("\n"))
            code[cell.label] = earlier + gap + textwrap.dedent(python.text.replace("\r\n", "\n"))
    return code


def _search_first(folder: str) -> None:
    if folder not in sys.path:
        sys.path.insert(0, folder)


@contextmanager
def _running(module_name: str, shown: str) -> Iterator[None]:
    """Run a user's code with no arguments, and keep its output from mixing with the command's."""
    _users_packages.add(module_name.partition(".")[0])
    arguments, sys.argv = sys.argv, [shown]
    try:
        with redirect_stdout(sys.stderr):
            yield
    except SystemExit as stop:
        help = 'put what ends the program under `if __name__ == "__main__":`'
        message = f"{shown} exited with {stop.code!r} while it was imported"
        raise DiagnosticError(Diagnostic(message, help=help)) from None
    except SyntaxError as error:
        from ..parser.tracebacks import line_of

        place = line_of(error.filename or shown, error.lineno or 1)
        raise DiagnosticError(Diagnostic(error.msg, place)) from None
    except Exception as error:
        raise users_error(error) or WeftError(f"cannot import {shown}: {error}") from None
    finally:
        sys.argv = arguments


def users_error(error: Exception) -> WeftError | None:
    """`error` with the user's lines, if it passed through code that a command line named."""
    from ..parser.tracebacks import users_lines

    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    packages = {str(each.f_globals.get("__name__")).partition(".")[0] for each in frames}
    if isinstance(error, DiagnosticError) and all(each.span for each in error.diagnostics):
        return error
    if packages.isdisjoint(_users_packages - {"weft"}) or not (lines := users_lines(error)):
        return error if isinstance(error, WeftError) else None
    *callers, (function, place) = lines
    if isinstance(error, DiagnosticError):
        return error.located(place)
    cause = f"raised {type(error).__name__}: {error}".removesuffix(": ")
    subject = place.source.name if function == "<module>" else f"`{function}`"
    notes = tuple(Note("called from here", span) for _, span in callers[:-4:-1])
    return DiagnosticError(Diagnostic(f"{subject} {cause}", place, notes=notes))


def member(module: ModuleType, name: str, place: str) -> Any:
    """The value of the dotted `name` in `module`, which messages call `place`."""
    value: Any = module
    for part in name.split("."):
        if not hasattr(value, part):
            help = did_you_mean(part, dir(value))
            raise DiagnosticError(Diagnostic(f"{place} has no `{name}`", help=help))
        value = getattr(value, part)
    return value


def named_value(reference: str, usage: str) -> Any:
    """What `MODULE:NAME` or `FILE:NAME` stands for. `usage` begins the error for anything else."""
    place, name = split_reference(reference)
    if name is None:
        raise WeftError(f"{usage}, not {reference!r}")
    return member(run_module(place), name, place)


def programs_of(module: ModuleType, name: str | None, place: str) -> Sequence[tuple[str, Any]]:
    """The program called `name`, or else each one that a global of `module` holds."""
    if name is not None:
        with _running(module.__name__, place):
            return [(name, _as_program(member(module, name, place), name))]
    values = vars(module).items()
    found = [(key, value) for key, value in values if isinstance(value, (IRModule, BaseFunc))]
    if found:
        return found
    with _running(module.__name__, place):
        return [(key, _exported(value, key)) for key, value in values if _is_model(value)]


def _is_model(value: Any) -> bool:
    from .. import nn

    return "weft.nn.module" in sys.modules and isinstance(value, nn.Module)


def _as_program(value: Any, name: str) -> IRModule | BaseFunc:
    import inspect

    if inspect.isfunction(value) or inspect.isclass(value):
        try:
            inspect.signature(value).bind()
        except TypeError as error:
            help = f"name a variable that holds the result, or a function that calls `{name}`"
            message = f"`{name}` cannot be called without arguments: {error}"
            raise DiagnosticError(Diagnostic(message, help=help)) from None
        value = value()
    if isinstance(value, tuple) and value and isinstance(value[0], IRModule):
        value = value[0]  # As `export_tvm` gives it, with the parameters.
    if _is_model(value):
        return _exported(value, name)
    if not isinstance(value, (IRModule, BaseFunc)):
        kind = type(value).__name__
        raise WeftError(f"`{name}` gives a {kind}, not a module, a function or a weft.nn.Module")
    return value


def _exported(model: Any, name: str) -> IRModule:
    """A `weft.nn` model's module. The parameters that have values become constants."""
    from ..nn import AttachExternModules
    from ..nn.tracing import variable_name

    if not hasattr(model, "get_default_spec"):
        help = "give its class a method `get_default_spec` that returns the spec for `export_tvm`"
        raise DiagnosticError(
            Diagnostic(f"the inputs of the model `{name}` are unknown", help=help)
        )
    mod, parameters, externs = model.export_tvm(model.get_default_spec(), allow_extern=True)
    values = {variable_name(path): each.data for path, each in parameters if each.data is not None}
    for key, function in list(mod.items()):
        names = [getattr(each, "name_hint", "") for each in getattr(function, "params", ())]
        if not function.is_private and (own := {n: values[n] for n in names if n in values}):
            mod[key] = function.bind_params(own)
    return AttachExternModules(externs)(mod) if externs else mod
