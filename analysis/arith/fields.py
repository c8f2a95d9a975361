"""Rebuild a node only if something in it has changed."""

from __future__ import annotations

from typing import Any


def with_fields(node: Any, **fields: Any) -> Any:
    """Replace the `fields` of `node`, or return `node` itself if they are unchanged."""

    def same(new: Any, old: Any) -> bool:
        if isinstance(new, tuple):
            return all(a is b for a, b in zip(new, old, strict=True))
        return new is old

    unchanged = all(same(value, getattr(node, name)) for name, value in fields.items())
    return node if unchanged else node.replace(**fields)
