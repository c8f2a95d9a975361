"""Dependence analysis: which elements a kernel accesses, and which loop orders are legal.

Start with `access.py`, which describes one memory access. `collect.py` lists a kernel's accesses,
and `queries.py` answers questions about them.
"""

from .access import Access, Loop, Place
from .collect import collect_accesses, place_of
from .queries import Accesses, Dependence, decided_loops, dependence_among, union_bounds
from .reduction import Reduction, as_reduction

__all__ = [
    "Access",
    "Accesses",
    "Dependence",
    "Loop",
    "Place",
    "Reduction",
    "as_reduction",
    "collect_accesses",
    "decided_loops",
    "dependence_among",
    "place_of",
    "union_bounds",
]
