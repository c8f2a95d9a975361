"""Rewrite the TVMScript inside a file from one dialect to the other.

Spellings are changed in place, so comments, layout and meta-programming stay. A definition that
needs more than that is parsed and printed again, with its comments carried over. Whatever can be
parsed without running the file is checked to be structurally equal afterwards. Start with
`migrate.py`; `documents.py` carries its work back into notebooks and Markdown.
"""

from .documents import lacking_names, migrate_file
from .migrate import Migration, migrate

__all__ = ["Migration", "lacking_names", "migrate", "migrate_file"]
