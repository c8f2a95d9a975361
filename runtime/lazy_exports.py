"""Load a package's exports on first use, so that importing Weft stays quick."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from .forking import delaying_forks


def lazy_exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Make a package's `__getattr__` and `__dir__` from its `if TYPE_CHECKING:` imports.

    Type checkers and the run time then read one list, which cannot drift apart.
    """

    @delaying_forks(yields=False)
    def load(name: str) -> Any:
        if name.startswith("_") or name not in _deferred_imports(package):
            raise AttributeError(f"module {package!r} has no attribute {name!r}", name=name)
        module, attribute = _deferred_imports(package)[name]
        value = import_module(module, package)
        if attribute is not None:
            value = getattr(value, attribute)
        setattr(sys.modules[package], name, value)
        return value

    def names() -> list[str]:
        return sorted(sys.modules[package].__all__)

    return load, names


@cache
def _deferred_imports(package: str) -> dict[str, tuple[str, str | None]]:
    """Map each name to the relative module that has it, and its name there."""
    import ast

    # Not `get_source`, which the loader that pytest uses for its plugins' packages lacks.
    module: Any = sys.modules[package]
    source = module.__loader__.get_data(module.__file__)
    found: dict[str, tuple[str, str | None]] = {}
    for guard in ast.parse(source).body:
        for line in guard.body if isinstance(guard, ast.If) else ():
            if isinstance(line, ast.ImportFrom):
                dots = "." * line.level
                for alias in line.names:
                    found[alias.asname or alias.name] = (
                        (dots + line.module, alias.name)
                        if line.module
                        else (dots + alias.name, None)
                    )
    return found
