"""`CompareBeforeAfter`, with the comparison that programs for TVM get."""

from __future__ import annotations

from ... import testing
from ..nodes.structural_equal import assert_structural_equal


class CompareBeforeAfter(testing.CompareBeforeAfter):
    """The base of a test class that has `before`, `transform` and `expected`."""

    _assert_equal = staticmethod(assert_structural_equal)
