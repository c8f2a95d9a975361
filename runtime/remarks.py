"""The optimisation remarks that an executable keeps about its kernels' schedules."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from .errors import Location


class Remark(NamedTuple):
    """A record of what one scheduling rule did to one kernel, or of why it declined.

    `str(remark)` gives it as one line.

    Attributes:
        kernel: The kernel's name.
        rule: The rule's name.
        message: What happened, in words.
        location: The line of the user's source that the kernel came from, if that is known.
    """

    kernel: str
    kind: str
    """One of "applied"; "declined", where a rule left the work to another; and "fallback", for a
    product or a window that no rule made fast."""
    rule: str
    block: str
    """The name of the block that it is about, or "" for the whole kernel."""
    message: str
    details: dict[str, Any]
    """The facts in the message by name, such as "rows", "columns", "lanes" and "parallel"."""
    location: Location | None

    def __str__(self) -> str:
        place = f"{self.location.file}:{self.location.line}: " if self.location else ""
        block = f", block `{self.block}`" if self.block else ""
        line = f"{place}{self.kernel}{block}: {self.rule} {self.kind}: {self.message}"
        return "".join(each if each.isprintable() else "\ufffd" for each in line)


def summarize(remarks: Iterable[Remark]) -> str:
    """A few words on one kernel's schedule: its rules, with their tiles and any fall-back."""

    def label(remark: Remark) -> str:
        if remark.kind == "fallback":
            return "FALLBACK"
        if "rows" in remark.details:
            return f"{remark.rule} {remark.details['rows']}x{remark.details['columns']}"
        return remark.rule

    return ", ".join(dict.fromkeys(label(each) for each in remarks if each.kind != "declined"))
