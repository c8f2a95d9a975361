"""Resolve the imports in script text. They are never executed, and only alias predefined names."""

from __future__ import annotations

import ast
import builtins
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..ir import DiagnosticError, Source
from ..runtime.decoding import as_text
from ..runtime.errors import WeftError
from .ast_queries import Statement, all_statements, cached_on_node
from .sandbox import read_attribute
from .scope import MISSING, Scope, not_run

_IMPORT_COMMENT = re.compile(r"# from (tvm[\w.]*) import (\w+) as (\w+)")


class Imports:
    """Binds the names of imports, and remembers what the code that is not run could define.

    Args:
        given: The names that the text starts with, among them the packages that it knows.
    """

    def __init__(self, given: Scope) -> None:
        self._given = given
        self._skipped: list[Statement] = []

    def read_comments(self, source: Source, scope: Scope) -> None:
        """Bind the names of the imports that a printed script has as comments."""
        for path, name, alias in _IMPORT_COMMENT.findall(source.text[:2000]):
            if (value := self._resolve(f"{path}.{name}")) is not MISSING:
                scope.names[alias] = value

    def read(self, statement: Statement, scope: Scope) -> None:
        """Bind the names of an import statement."""
        package = getattr(statement.node, "module", None)
        for alias in statement.node.names:
            path = f"{package}.{alias.name}" if package else alias.name
            if alias.asname is None and not package:
                path = path.partition(".")[0]
            name = alias.asname or (alias.name if package else path)
            value = self._resolve(path)
            if value is not MISSING:
                scope.names[name] = value
                continue
            self.note_skipped(statement)
            # A user's module may re-export `T`, but `import other.language as T` is a different
            # `T`.
            is_foreign = alias.asname and path.partition(".")[0] not in ("tvm", "weft")
            if is_foreign or self._given.lookup(name) is MISSING:
                scope.names[name] = not_run(name, f"importing `{path}`", statement)

    def _resolve(self, path: str) -> Any:
        root, *parts = path.split(".")
        value = self._given.lookup(root)
        try:
            for part in parts:
                value = read_attribute(value, part)
        except (DiagnosticError, AttributeError):
            return MISSING
        return value

    def note_skipped(self, statement: Statement) -> None:
        """Say that a statement was not run."""
        self._skipped += statement.members or [statement]

    def may_define(self, name: str) -> bool:
        """Whether Python would know a name that the text does not, or an operator like "R.mine"."""
        if name.startswith("R."):
            declaration = re.compile(rf"""\bname\b[^=\n]*=\s*["']{re.escape(name[2:])}["'.]""")
            return any(map(declaration.search, self._skipped_texts()))
        if hasattr(builtins, name) or name == "__file__":
            return True
        modules = (module for each in self._skipped for module in _imported(each.node))
        return any(each.endswith(".*") and not each.startswith("weft.dsl") for each in modules)

    def _skipped_texts(self) -> Iterator[str]:
        """The code that was not run: the text's own, and the files that it imports directly."""
        for node, source, _ in self._skipped:
            yield "\n".join(source.line(n) or "" for n in range(node.lineno, node.end_lineno + 1))
            for module in _imported(node):
                for folder in (Path(source.name).parent, *sys.path):
                    stem = Path(folder, *module.removesuffix(".*").split("."))
                    for path in (Path(f"{stem}.py"), stem / "__init__.py"):
                        with suppress(OSError, WeftError):
                            if path.is_file():
                                yield as_text(path.read_bytes())


@cached_on_node
def _imported(statement: ast.stmt) -> list[str]:
    """The dotted names that a statement imports, at any depth. Each may be a module."""
    modules = []
    for node in all_statements(statement):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = node.module or ""
            modules += [package, *(f"{package}.{alias.name}" for alias in node.names)]
    return modules
