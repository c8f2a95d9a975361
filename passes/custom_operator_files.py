"""Find the source files that define a module's custom operators, for a crash reproducer to load."""

from __future__ import annotations

import ast
import inspect
import sys
from pathlib import Path

from ..ir import IRModule, find_all, relax
from ..parser.ast_queries import bound_names, mentioned_names
from ..runtime.files import available_path, write_atomically

_TITLE = "# The operators of a reproducer, with what they need."


def operator_files(mod: IRModule, beside: Path) -> list[str]:
    """List the files to run before `mod` can be parsed again.

    Running the main program again would repeat all its work. So the statements that define its
    operators are written to a new file next to the reproducer, whose path is `beside`.
    """
    classes = dict.fromkeys(type(each) for each in find_all(mod, relax.Operator))
    own = [each for each in classes if each.__module__.partition(".")[0] != "weft"]
    files = []
    for name in dict.fromkeys(each.__module__ for each in own):
        module = sys.modules.get(name)
        if module is None or not getattr(module, "__file__", None):
            continue
        path = Path(str(module.__file__)).absolute()
        if name == "__main__":
            wanted = {each.__name__ for each in own if each.__module__ == name}
            search = f"import sys\nsys.path.insert(0, {str(path.parent)!r})"
            text = _needed_for(wanted, ast.parse(inspect.getsource(module)), search)
            path = available_path(beside.with_name(f"{beside.stem}_operators.py"), _TITLE.encode())
            write_atomically(path, text, private=True)
        files.append(str(path))
    return files


def _needed_for(names: set[str], program: ast.Module, prelude: str) -> str:
    """The statements of `program` that define `names`, register them, or define what those use."""
    kept: set[ast.stmt] = set()
    wanted = set(names)
    while new := [
        each
        for each in program.body
        if each not in kept
        and (
            wanted.intersection(bound_names(each))
            or ("register_operator" in (used := mentioned_names(each)) and used & names)
        )
    ]:
        kept.update(new)
        wanted.update(*map(mentioned_names, new))
    futures = [each for each in program.body if getattr(each, "module", "") == "__future__"]
    statements = [ast.unparse(each) for each in program.body if each in kept]
    return "\n".join([_TITLE, *map(ast.unparse, futures), prelude, *statements, ""])
