"""Each package's table of lazy exports says what its imports for type checkers say."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FILES = [
    path
    for pattern in ("__init__.py", "*/__init__.py", "*/*/__init__.py")
    for path in sorted(ROOT.glob(pattern))
    if "lazy_imports(" in path.read_text("utf-8")
]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_the_table_agrees_with_the_imports_and_with_all(path):
    package = import_module(".".join(["weft", *path.parent.relative_to(ROOT).parts]))
    table = {(module, name) for module, row in package._EXPORTS.items() for name in row.split()}
    imported = {
        ("." * line.level + (line.module or ""), alias.name)
        for guard in ast.parse(path.read_text("utf-8")).body
        if isinstance(guard, ast.If)
        for line in guard.body
        for alias in line.names
    }
    assert table == imported
    lazy = {name for _, name in table}
    assert lazy <= set(package.__all__) <= lazy | vars(package).keys()


def test_an_unknown_name_is_an_attribute_error():
    assert ROOT / "__init__.py" in FILES
    with pytest.raises(AttributeError, match="'weft' has no attribute 'compiler'"):
        _ = import_module("weft").compiler
