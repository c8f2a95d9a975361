"""Rebuild a node only if something in it has changed."""

from __future__ import annotations

from operator import is_
from typing import Any


def with_fields(node: Any, **fields: Any) -> Any:
    """Replace the `fields` of `node`, or return `node` itself if they are unchanged."""
    for name, new in fields.items():
        old = getattr(node, name)
        if new is not old and not (
            isinstance(new, tuple) and len(new) == len(old) and all(map(is_, new, old))
        ):
            return node.replace(**fields)
    return node
