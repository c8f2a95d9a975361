"""Mark the integer arithmetic that may wrap, before any pass rearranges it."""

from __future__ import annotations

from ...analysis.arith import check_or_mark_wrapping
from ..manager import Pass
from .rewriting import body_pass


def MarkWrapping() -> Pass:
    """Hide arithmetic that may wrap from the later passes, which reason about exact integers.

    It goes inside a cast to unsigned and back. Index arithmetic that overflows only for huge
    sizes stays as it is, and the kernel checks those sizes at its entry.
    """
    return body_pass("MarkWrapping", lambda func: check_or_mark_wrapping(func).body)
