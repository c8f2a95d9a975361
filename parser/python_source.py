"""Find the source and the surrounding names of decorated Python, in files and notebook cells."""

from __future__ import annotations

import ast
import builtins
import inspect
import linecache
import re
import sys
from functools import cached_property, lru_cache
from types import CodeType, FrameType
from typing import Any

from ..builder.frames.core import Dialect
from ..ir import Diagnostic, Source
from .ast_queries import all_statements, first_line
from .builtins import SYMBOLIC_BUILTINS
from .dialect import dialect_of_imports
from .scope import Scope
from .session import ParseError

Definition = ast.FunctionDef | ast.ClassDef


class PythonFile:
    """A Python source, parsed once for all the definitions in it."""

    def __init__(self, name: str, text: str) -> None:
        self.source = Source(_shown_name(name), text)
        self._tree = ast.parse(text)
        self._by_line: dict[int, Definition] = {}
        self._classes: list[ast.ClassDef] = []
        for node in all_statements(self._tree):
            if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
                self._by_line[first_line(node)] = self._by_line[node.lineno] = node
            if isinstance(node, ast.ClassDef):
                self._classes.append(node)

    def definition_of(self, code: CodeType) -> Definition | None:
        """The `def` or the `class` whose body was compiled to `code`."""
        node = self._by_line.get(code.co_firstlineno)
        return node if node is not None and node.name == code.co_name else None

    def class_near(self, name: str, line: int) -> ast.ClassDef | None:
        """The last class of that name which begins at or before `line`."""
        found = [each for each in self._classes if each.name == name and first_line(each) <= line]
        return max(found, key=first_line, default=None)

    def is_in_signature(self, line: int) -> bool:
        """Whether a line is part of the signature of a decorated function."""
        return any(
            node.decorator_list and node.lineno <= line < max(node.body[0].lineno, node.lineno + 1)
            for node in self._by_line.values()
            if isinstance(node, ast.FunctionDef)
        )

    def text_of(self, node: Definition) -> str:
        lines = range(first_line(node), (node.end_lineno or node.lineno) + 1)
        return "\n".join(self.source.line(number) or "" for number in lines)

    @cached_property
    def dialect(self) -> Dialect | None:
        """Detect the dialect from the file's imports, ignoring those inside strings."""
        imports = [
            n for n in all_statements(self._tree) if isinstance(n, (ast.Import, ast.ImportFrom))
        ]
        heading = re.match(r"(?:[ \t]*(?:#.*)?\n)*", self.source.text)
        return dialect_of_imports(
            "\n".join([heading[0] if heading else "", *map(ast.unparse, imports)])
        )


def _shown_name(filename: str) -> str:
    """A notebook's cell is known to its user by its number, as in "In[3]"."""
    ipython = sys.modules.get("IPython")
    compiler = getattr(ipython and ipython.get_ipython(), "compile", None)
    described = getattr(compiler, "format_code_name", lambda _: None)(filename)
    return described[1] if described else filename


@lru_cache(maxsize=8)
def _parsed(name: str, text: str) -> PythonFile | None:
    try:
        return PythonFile(name, text)
    except SyntaxError:
        return None


def find_file(filename: str, module_globals: dict[str, Any]) -> PythonFile | None:
    """Find a Python source.

    Notebook cells are in `linecache`, and `python -c` in `sys.orig_argv`.
    """
    linecache.checkcache(filename)
    text = "".join(linecache.getlines(filename, module_globals))
    if not text and filename == "<string>" and "-c" in sys.orig_argv[:-1]:
        text = sys.orig_argv[sys.orig_argv.index("-c") + 1]
    return _parsed(filename, text) if text else None


def no_source(name: str) -> ParseError:
    return ParseError(
        Diagnostic(
            f"cannot find the source of `{name}`, which a script is read from",
            help="put it in a file or a notebook cell, or pass its text to weft.parse",
        )
    )


def is_class_body(frame: FrameType) -> bool:
    is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
    return not is_function and "__qualname__" in frame.f_locals and "__module__" in frame.f_locals


def _encloses(outer: CodeType, inner: CodeType) -> bool:
    return any(each is inner for each in outer.co_consts)


def scope_of_frame(frame: FrameType) -> Scope:
    """The names that code in `frame` could use, with those of the running functions around it.

    A name that only annotations use is in no closure, so it has to be found this way.
    """
    layers, code = [], None
    current: FrameType | None = frame
    while current is not None:
        if code is None or _encloses(current.f_code, code):
            code = current.f_code
            if current.f_locals is current.f_globals:
                break
            # A module's class holds its unparsed functions, and the module binds those names
            # itself.
            layers.append(current.f_locals if is_class_body(current) else dict(current.f_locals))
        current = current.f_back
    scope = global_scope(frame.f_globals)
    for names in reversed(layers):
        scope = Scope(scope, names)
    return scope


def global_scope(module_globals: dict[str, Any]) -> Scope:
    return Scope(Scope(Scope(None, vars(builtins)), SYMBOLIC_BUILTINS), module_globals)


def scope_of_function(function: Any, caller: FrameType | None) -> Scope:
    """The names that a function can use: its closure, then those where it is being defined."""
    code = function.__code__
    while caller is not None and not _encloses(caller.f_code, code):
        caller = caller.f_back
    outer = global_scope(function.__globals__) if caller is None else scope_of_frame(caller)
    cells = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            cells[name] = cell.cell_contents
        except ValueError:
            continue  # Not assigned yet, as the name of the class being defined is not.
    return Scope(outer, cells)
