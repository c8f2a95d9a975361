"""Default schedules, chosen from a loop nest's structure and the machine's sizes."""

from .choices import Choices
from .cpu import Scheduled, schedule_for_cpu
from .gpu import schedule_for_gpu

__all__ = ["Choices", "Scheduled", "schedule_for_cpu", "schedule_for_gpu"]
