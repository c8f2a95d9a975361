"""Search for faster schedules by measuring them, and keep the results in a database.

Start with `integration.py`, the entry points, and `tuner.py`, the main loop. `tasks.py` finds the
kernels, `spaces.py` and `search.py` propose schedules, `executors.py` measures them, and
`database.py` stores the results. `design/` composes spaces of your own from rules.
"""

from typing import TYPE_CHECKING

from ..runtime.lazy_imports import lazy_imports

if TYPE_CHECKING:
    from .database import Database, Record
    from .errors import TuningError
    from .executors import LocalExecutor
    from .integration import compile_relax, compile_tir, tune_relax, tune_tir
    from .knobs import Choice, Knob, Trace, evaluate_traces, generate_candidates, tune_passes
    from .ray_executor import RayExecutor
    from .tasks import Task, extract_tasks
    from .transforms import (
        MetaScheduleApplyDatabase,
        MetaScheduleTuneIRMod,
        MetaScheduleTuneTIR,
        static_shape_tuning_pipeline,
    )
    from .tuner import tune_tasks

__all__ = [
    "Choice",
    "Database",
    "Knob",
    "LocalExecutor",
    "MetaScheduleApplyDatabase",
    "MetaScheduleTuneIRMod",
    "MetaScheduleTuneTIR",
    "RayExecutor",
    "Record",
    "Task",
    "Trace",
    "TuningError",
    "compile_relax",
    "compile_tir",
    "evaluate_traces",
    "extract_tasks",
    "generate_candidates",
    "static_shape_tuning_pipeline",
    "tune_passes",
    "tune_relax",
    "tune_tasks",
    "tune_tir",
]

_EXPORTS = {
    ".database": "Database Record",
    ".errors": "TuningError",
    ".executors": "LocalExecutor",
    ".integration": "compile_relax compile_tir tune_relax tune_tir",
    ".knobs": "Choice Knob Trace evaluate_traces generate_candidates tune_passes",
    ".ray_executor": "RayExecutor",
    ".tasks": "Task extract_tasks",
    ".transforms": """MetaScheduleApplyDatabase MetaScheduleTuneIRMod MetaScheduleTuneTIR
        static_shape_tuning_pipeline""",
    ".tuner": "tune_tasks",
}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)
