"""The import hook that serves `tvm` and its submodules from the table of paths."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from ..runtime.errors import WeftError
from .paths import INSTEAD, INTERNALS, PATHS

_WEFT = __name__.partition(".")[0]
_PACKAGES = ("tvm", "tvm_ffi")


class NotInWeft(WeftError):
    """A program uses a name of TVM's that Weft does not have."""

    def __init__(self, path: str) -> None:
        from ..ir.diagnostic import did_you_mean

        package, _, name = path.rpartition(".")
        known = _names(package) if package in PATHS else []
        advice = INSTEAD.get(path) or did_you_mean(name, known, f"{package}.")
        super().__init__(f"Weft has no `{path}`" + (f"; {advice}" if advice else ""))


class _MissingAttribute(NotInWeft, AttributeError):
    pass


class _MissingModule(NotInWeft, ModuleNotFoundError):
    """It has no `name`: with one, `from tvm import x` would replace it by a vaguer error."""


def _native(reference: str) -> Any:
    """What "module" or "module:attribute" names inside Weft."""
    module, _, attribute = reference.partition(":")
    found = import_module(f"{_WEFT}.{module}".rstrip("."))
    return getattr(found, attribute) if attribute else found


def _public(source: Any) -> list[str]:
    if "__dir__" in vars(source) or "__all__" in vars(source):
        return dir(source) if "__dir__" in vars(source) else source.__all__
    own = [n for n, v in vars(source).items() if getattr(v, "__module__", "") == source.__name__]
    return [name for name in own if not name.startswith("_")]


def _names(path: str) -> list[str]:
    row = PATHS[path]
    children = [each.rpartition(".")[2] for each in PATHS if each.rpartition(".")[0] == path]
    shared = [name for source in row.sources for name in _public(_native(source))]
    return sorted({*children, *row.names, *shared})


def _find(path: str, name: str) -> Any:
    row = PATHS[path]
    if name in row.names:
        return _native(row.names[name])
    if f"{path}.{name}" in PATHS:
        return import_module(f"{path}.{name}")
    for source in row.sources if not name.startswith("_") else ():
        with suppress(AttributeError):
            found = getattr(_native(source), name)
            # A package's private submodules are among its attributes, but are not TVM's.
            if not isinstance(found, ModuleType) or name in _public(_native(source)):
                return found
    raise _MissingAttribute(f"{path}.{name}")


class _Module(ModuleType):
    """One of TVM's modules. Its members are Weft's own objects, found on first use."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return _names(self.__name__)
        if name.startswith("__") and name not in PATHS[self.__name__].names:
            raise AttributeError(name)
        found = vars(self)[name] = _find(self.__name__, name)
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the submodule `nn.extern` must not hide the function `nn.extern`.
        if not (isinstance(value, _Module) and name in PATHS[self.__name__].names):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return _names(self.__name__)


class _Internal(ModuleType):
    """One of TVM's internals. A file can import it and fails where it is used, so the rest runs."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("__") else _MissingAttribute(self.__name__)

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise NotInWeft(self.__name__)

    __mro_entries__ = __call__


def _is_internal(path: str) -> bool:
    return any(f"{path}.".startswith(f"{each}.") for each in INTERNALS)


class _Importer:
    def __init__(self) -> None:
        self.displaced: dict[str, ModuleType] = {}
        """The modules of a real TVM that were imported before `install`."""
        self.schedules = True

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if name.partition(".")[0] not in _PACKAGES:
            return None
        if name not in PATHS and not _is_internal(name):
            raise _MissingModule(name)
        loader: Any = self
        return ModuleSpec(name, loader, origin="weft.compat", is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return (_Module if spec.name in PATHS else _Internal)(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if (row := PATHS.get(module.__name__)) is None:
            return
        if module.__name__ in _PACKAGES:
            _native("compat.adaptation:adapt")()
        # As in TVM, importing a module may register patterns, functions or attributes.
        for source in (each for each in row.sources if each.startswith("compat.")):
            _native(source)
        if row.is_alias:
            sys.modules[module.__name__] = _native(row.sources[0])
        else:
            module.__doc__ = f"Weft, under the name `{module.__name__}`."


_IMPORTER = _Importer()


def _take_tvm_modules() -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] in _PACKAGES]
    return {name: sys.modules.pop(name) for name in names}


def is_installed() -> bool:
    """Whether `import tvm` resolves to Weft."""
    return _IMPORTER in sys.meta_path


def schedules_by_default() -> bool:
    """Whether TVM's ways to compile apply Weft's default schedules."""
    return _IMPORTER.schedules or not is_installed()


def install(*, schedule: bool = True) -> None:
    """From now on, `import tvm` gives Weft in this process, even if TVM is installed.

    Args:
        schedule: Whether `tvm.build` and its kin apply Weft's default schedules. Without them,
            loops are compiled as written, as TVM compiles them.
    """
    _IMPORTER.schedules = schedule
    if not is_installed():
        _IMPORTER.displaced = _take_tvm_modules()
        sys.meta_path.insert(0, _IMPORTER)


def uninstall() -> None:
    """Undo `install`."""
    if is_installed():
        sys.meta_path.remove(_IMPORTER)
        if _take_tvm_modules():
            _native("compat.adaptation:restore")()
        sys.modules.update(_IMPORTER.displaced)
