"""The manual's Python examples run. The blocks of one page make one program."""

import re
import subprocess
import sys

import pytest

from support.manual import ROOT, python_blocks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = [page for page in PAGES if page.parent.name != "api" and python_blocks(page)]
"""`test_reference.py` runs those of the API reference."""


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    program = tmp_path / "example.py"
    program.write_text(python_blocks(page))
    done = subprocess.run([sys.executable, program], cwd=tmp_path, capture_output=True, text=True)
    if missing := re.search(r"No module named '(torch|ray|pyopencl)'", done.stderr):
        pytest.importorskip(missing[1])
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [each for each in targets if not (page.parent / each).exists()] == []


def test_the_notebook_is_the_tutorial():
    """After a change, run `jupytext --to notebook docs/tutorial.md`."""
    import jupytext

    page, notebook = (jupytext.read(ROOT / "docs" / f"tutorial.{kind}") for kind in ("md", "ipynb"))
    assert [cell.source for cell in notebook.cells] == [cell.source for cell in page.cells]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_paths_that_a_page_names_exist(page):
    folders = "|".join(re.escape(each.name) for each in ROOT.iterdir() if each.is_dir())
    paths = re.findall(rf"(?:`|python |pytest )((?:{folders})/[\w./-]*)[`\s:]", page.read_text())
    created = re.findall(r"^```py\n# (\S+)", page.read_text(), re.MULTILINE)
    assert [each for each in paths if each not in created and not (ROOT / each).exists()] == []
