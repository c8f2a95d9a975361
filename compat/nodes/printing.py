"""`script()` with TVM's defaults: no wrapped lines, and only the imports that the text needs."""

from __future__ import annotations

import re
from typing import Any

from ...ir import Node
from ..members import extends

_HEADER = re.compile(r"# weft script \d+\n((?:# from .*\n)*)")
_RENAMED_OPTIONS = {"show_all_ty": "show_all_struct_info"}


@extends(Node)
class _Printable:
    def script(self: Any, **options: Any) -> str:
        named = {_RENAMED_OPTIONS.get(key, key): value for key, value in options.items()}
        text = self.script(**{"line_width": None} | named)
        if (header := _HEADER.match(text)) is None:
            return text
        body, imports = text[header.end() :], header[1].splitlines(keepends=True)
        return "".join(line for line in imports if f"{line.split()[-1]}." in body) + body
