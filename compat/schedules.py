"""The arguments that TVM's `Schedule` takes, and the members of what `get_sref` gives."""

from __future__ import annotations

from typing import Any

from ..schedule import Schedule
from ..schedule.loop_tree import Site
from .members import extends


@extends(Schedule)
class _Schedule:
    def __init__(
        self: Any,
        mod: Any,
        *,
        error_render_level: str = "detail",
        enable_check: bool = True,
        **options: Any,
    ) -> None:
        """Accept TVM's options, which have no effect: every primitive is always checked."""
        Schedule.__init__(self, mod, **options)


@extends(Site)
class _Reference:
    def same_as(self: Any, other: object) -> bool:
        return isinstance(other, Site) and self.outline is other.outline and self.stmt is other.stmt
