"""The loops that TVM's `LegalizeOps` gives, for the operators whose kernels Weft writes otherwise.

Programs schedule these kernels by the names of their blocks, and compare them with expected ones.
A form is here only if it differs from Weft's own in nothing but rounding. So `max` still starts
from -inf, `take` still checks its indices, and sums of narrow floats are still made in float32.
Start with `table.py`.
"""

from . import elementwise, networks, shapes
from .table import legalizations, lowered

__all__ = ["elementwise", "legalizations", "lowered", "networks", "shapes"]
