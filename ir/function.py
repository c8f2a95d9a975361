"""The base class of the functions of both levels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from typing_extensions import Self

from . import lazy
from .attrs import Attrs, canonical_key
from .node import Node


class BaseFunc(Node):
    """A function that a module can hold. It is public if it has a "global_symbol" attribute."""

    __slots__ = ("_digest",)

    if TYPE_CHECKING:
        attrs: Attrs

    @property
    def is_private(self) -> bool:
        return "global_symbol" not in self.attrs

    def _repr_html_(self) -> str:
        return lazy.to_html(self)

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> Self:
        """A copy with one attribute set, or with all those of a dictionary."""
        return self.with_attrs({key: value} if isinstance(key, str) else key)

    def with_attrs(self, entries: Mapping[str, Any]) -> Self:
        return self.replace(attrs=self.attrs | entries)

    def without_attr(self, key: str) -> Self:
        key = canonical_key(key)
        return self.replace(attrs=self.attrs.without(key)) if key in self.attrs else self
