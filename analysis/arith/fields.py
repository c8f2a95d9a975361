"""Rebuild a node only if something in it has changed."""

from __future__ import annotations

from typing import Any


def with_fields(node: Any, **fields: Any) -> Any:
    """`node` with `fields`; itself if they are the ones it has."""

    def same(new: Any, old: Any) -> bool:
        if isinstance(new, tuple):
            return all(a is b for a, b in zip(new, old, strict=True))
        return new is old

    unchanged = all(same(value, getattr(node, name)) for name, value in fields.items())
    return node if unchanged else node.replace(**fields)
