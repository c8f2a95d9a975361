"""Read the manual's pages, for the tests that run and check them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
_PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def python_blocks(page):
    """The Python examples of a page, joined into one program."""
    return "\n\n".join(_PYTHON_BLOCK.findall(page.read_text()))
