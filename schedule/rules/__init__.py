"""Default schedules, chosen from a loop nest's structure and the machine's sizes.

Start with `cpu.py` or `gpu.py`, which apply the other rules in order. `stage.py` has the view of a
block that the rules work on, and `inlining.py` is a short rule.
"""

from typing import TYPE_CHECKING

from ...runtime.lazy_imports import lazy_imports

if TYPE_CHECKING:
    from .choices import Choices
    from .cpu import Scheduled, schedule_for_cpu
    from .gpu import schedule_for_gpu

__all__ = ["Choices", "Scheduled", "schedule_for_cpu", "schedule_for_gpu"]

_EXPORTS = {".choices": "Choices", ".cpu": "Scheduled schedule_for_cpu", ".gpu": "schedule_for_gpu"}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)
