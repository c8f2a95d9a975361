"""A folder imports only from the folders before it, and files import each other in no circle."""

import ast
import subprocess
import sys
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    *[
        [name]
        for name in ("runtime", "ir", "analysis", "printer", "builder", "ops", "parser", "dsl")
    ],
    *[[name] for name in ("interpreter", "schedule", "passes", "codegen")],
    ["frontends", "nn", "training", "tune"],
    *[[name] for name in ("testing", "compat", "editor", "cli")],
]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names}

# The only imports that close a circle, as (importing file, imported file).
BACKWARD_IMPORTS = {
    # `a + b` on tensor expressions calls `compute`, which makes a tensor.
    ("builder/te/tensor.py", "builder/te/broadcast.py"),
    # `T.Buffer` accepts a size as a string, which may itself call functions of `T`.
    ("dsl/shared.py", "dsl/tir/__init__.py"),
    # The rest are annotations of classes that refer to each other.
    # A schedule records a trace, which replays on a schedule.
    ("schedule/trace.py", "schedule/schedule.py"),
    # A pattern extends a match, whose keys are patterns, and records its uses in the open context.
    ("passes/patterns/match.py", "passes/patterns/language.py"),
    ("passes/patterns/uses.py", "passes/patterns/language.py"),
    ("passes/patterns/uses.py", "passes/patterns/graph.py"),
    # The grammar of the IR is mutually recursive, so the types of its fields are too.
    ("ir/relax/expr.py", "ir/relax/operator.py"),
    ("ir/relax/struct_info.py", "ir/relax/expr.py"),
    ("ir/tir/expr.py", "ir/relax/expr.py"),
}


def imported_folders(path):
    """The top-level names of Weft that a source file imports, with their lines."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level > len(package):
            names = [node.module] if node.module else [alias.name for alias in node.names]
            yield from ((name.partition(".")[0], node.lineno) for name in names)
        elif isinstance(node, (ast.Import, ast.ImportFrom)) and not getattr(node, "level", 0):
            names = (
                [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
            )
            yield from (
                (name, node.lineno) for name in names if name.split(".")[0] in ("weft", "tvm")
            )


def test_every_source_folder_has_a_rank():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} <= set(RANKS)


@pytest.mark.parametrize("folder", RANKS)
def test_imports_point_downwards(folder):
    upward = [
        f"{path.relative_to(ROOT)}:{line} imports {name}"
        for path in (ROOT / folder).rglob("*.py")
        for name, line in imported_folders(path)
        if name not in (folder, "__version__") and RANKS.get(name, len(LAYERS)) >= RANKS[folder]
    ]
    assert not upward


def resolve(parts):
    """The file of a module. A stub wins, as it does for type checkers."""
    path = ROOT.joinpath(*parts)
    files = [path.with_suffix(".pyi"), path.with_suffix(".py")] if parts else []
    return next((each for each in [*files, path / "__init__.py"] if each.is_file()), None)


def imported_files(path):
    """The files of Weft that a file imports, also inside functions and for type checkers."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            parts = path.relative_to(ROOT).parts[: -node.level]
            parts += tuple(node.module.split(".")) if node.module else ()
            for alias in node.names:
                found = resolve((*parts, alias.name)) or resolve(parts)
                assert found, f"{path}:{node.lineno} imports a module that does not exist"
                if found != path:
                    yield found.relative_to(ROOT).as_posix()


@cache
def import_graph():
    return {
        path.relative_to(ROOT).as_posix(): set(imported_files(path))
        for folder in RANKS
        for path in (ROOT / folder).rglob("*.py")
    }


def find_circle(exceptions):
    graph = {
        path: {each for each in imported if (path, each) not in exceptions}
        for path, imported in import_graph().items()
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return " imports ".join(reversed(error.args[1]))
    return None


def test_files_import_each_other_in_no_circle():
    assert find_circle(BACKWARD_IMPORTS) is None


@pytest.mark.parametrize("exception", sorted(BACKWARD_IMPORTS), ids=" imports ".join)
def test_each_listed_exception_is_needed(exception):
    assert find_circle(BACKWARD_IMPORTS - {exception}) is not None


def test_the_language_loads_no_heavy_library():
    program = (
        "import sys, weft.dsl; print(*{'llvmlite', 'lark', 'pygments', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
