"""The API reference is complete, and its examples run.

A page of `docs/api/` lists objects in `:::` directives. The examples in their docstrings may use
the names that the page's own Python blocks define.
"""

import doctest
import inspect
import pkgutil
import re
import runpy
import textwrap
from enum import Enum
from functools import cached_property
from unittest import mock

import pytest
import yaml

from support.manual import ROOT, python_blocks
from weft.passes.pipelines import PIPELINES

PAGES = sorted((ROOT / "docs" / "api").glob("*.md"))
DIRECTIVE = re.compile(r"^::: (\S+)\n((?: +.*\n)*)", re.MULTILINE)


def is_selected(name, options):
    """Whether mkdocstrings shows a member, given filters that only exclude."""
    return not any(re.search(each[1:], name) for each in options.get("filters", ["!^_"]))


def members(owner, options):
    if inspect.ismodule(owner):
        own = (n for n, v in vars(owner).items() if inspect.getmodule(v) is owner)
        names = options.get("members") or getattr(owner, "__all__", own)
        return {name: getattr(owner, name) for name in names}
    classes = owner.__mro__ if options.get("inherited_members") else [owner]
    return {name: getattr(owner, name) for each in classes for name in vars(each)}


def documented(path, value, options):
    """Yield the path and the object for each function, class and property under a directive."""
    is_code = inspect.isfunction(value) or inspect.ismethod(value) or inspect.isclass(value)
    if isinstance(value, (property, cached_property)) or (
        is_code and "<" not in value.__qualname__
    ):
        yield path, value
    if inspect.ismodule(value) or inspect.isclass(value):
        for name, member in members(value, options).items():
            if is_selected(name, options) and not inspect.ismodule(member):
                yield from documented(f"{path}.{name}", member, options)


def contents(page):
    for path, settings in DIRECTIVE.findall(page.read_text()):
        options = (yaml.safe_load(textwrap.dedent(settings)) or {}).get("options", {})
        yield from documented(path, pkgutil.resolve_name(path), options)


def undocumented_arguments(value):
    """The public arguments that have no entry, like `name: ...`, in a section of the docstring."""
    try:
        parameters = inspect.signature(value).parameters
    except (TypeError, ValueError):  # a property, or a class with a built-in constructor
        return []
    if inspect.isclass(value) and issubclass(value, (Enum, Exception)):
        return []  # users do not construct these
    described = set(re.findall(r"^    \*{0,2}(\w+): \S", inspect.getdoc(value) or "", re.MULTILINE))
    if inspect.isclass(value) and not described >= set(parameters):
        fields = r"^    (\w+): .*\n    r?\"\"\""  # a field may have a docstring of its own
        described.update(re.findall(fields, inspect.getsource(value), re.MULTILINE))
    return [n for n in parameters if n not in described and n != "self" and not n.startswith("_")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_everything_is_documented_with_its_arguments(page):
    if "::: weft.frontends" in page.read_text():
        pytest.importorskip("torch")
    objects = dict(contents(page))
    assert objects
    gaps = {
        path: undocumented_arguments(value) if inspect.getdoc(value) else "no docstring"
        for path, value in objects.items()
    }
    report = "\n".join(f"{path}: {gap}" for path, gap in gaps.items() if gap)
    assert not report, f"these lack a docstring, or an entry under `Args:`\n{report}"


def test_an_undocumented_argument_is_found():
    def split(loop, factors, *others, exact=False):
        """Split `loop` by `factors`.

        Args:
            loop: The loop.
            *others: More loops.
        """

    assert undocumented_arguments(split) == ["factors", "exact"]


@mock.patch.dict(PIPELINES)  # an example registers one
@pytest.mark.parametrize(
    "page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.stem
)
def test_examples_in_docstrings_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "definitions.py").write_text(python_blocks(page))
    names = runpy.run_path(str(tmp_path / "definitions.py"))
    runner, report = doctest.DocTestRunner(), []
    for path, value in contents(page):
        examples = doctest.DocTestParser().get_doctest(value.__doc__ or "", names, path, None, None)
        runner.run(examples, out=report.append)
    assert runner.tries > 0
    assert runner.failures == 0, "".join(report)
