"""Optimisation remarks, which record how the compiler scheduled a kernel."""

from __future__ import annotations

from typing import Literal

from ..attrs import NO_ATTRS, Attrs, as_attrs
from ..node import Node, Role, field, node


@node
class Remark(Node):
    """What one rule did to a kernel, or why it did not. Its span is the user's line.

    A rule that "declined" left the work to another one. A "fallback" is a product or a window
    that no rule made fast.
    """

    kind: Literal["applied", "declined", "fallback"] = field(Role.DATA)
    rule: str = field(Role.DATA)
    block: str = field(Role.DATA)
    """The name of the block that it is about, or "" for the whole kernel."""
    message: str = field(Role.DATA)
    details: Attrs = field(default=NO_ATTRS, converter=as_attrs)
    """The numbers in the message, by name, such as "rows", "columns", "lanes" and "parallel"."""
