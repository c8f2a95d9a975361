"""Import a package's exports on first use, so that importing Weft stays quick."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from .forking import delaying_forks
from .process_state import importing


def lazy_imports(
    package: str, exports: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Make the `__getattr__` and the `__dir__` of a package.

    Args:
        package: The package's name.
        exports: For each relative module, the names to take from it, separated by spaces. Those
            of "." are submodules. The package repeats them as imports under `TYPE_CHECKING`, for
            editors and type checkers, and `tests/test_layers.py` checks that the two agree.
    """
    modules = {name: module for module, names in exports.items() for name in names.split()}

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}", name=name)
        # A child that was forked in the middle of an import would inherit its lock.
        with delaying_forks(yields=False), importing():
            if modules[name] == ".":
                value = import_module(f".{name}", package)
            else:
                value = getattr(import_module(modules[name], package), name)
        setattr(sys.modules[package], name, value)
        return value

    return load, lambda: sorted(sys.modules[package].__all__)
