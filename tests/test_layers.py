"""A folder imports only from the folders before it."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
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


@pytest.mark.parametrize("folder", ["parser", "editor"])
def test_a_folders_files_import_each_other_in_no_circle(folder):
    """Imports inside functions, and those for type checkers, count too."""
    graph = {
        path.stem: {
            name
            for node in ast.walk(ast.parse(path.read_text("utf-8")))
            if isinstance(node, ast.ImportFrom) and node.level == 1
            for name in ([node.module] if node.module else [each.name for each in node.names])
        }
        for path in (ROOT / folder).glob("*.py")
    }
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


def test_the_language_loads_no_heavy_library():
    program = (
        "import sys, weft.dsl; print(*{'llvmlite', 'lark', 'pygments', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
