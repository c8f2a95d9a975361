"""One offline page that shows what the compiler did to a module, pass by pass.

Start with `recording.py`, which runs the pipeline. `report.py` writes the page.
"""

from .recording import Recording, record
from .report import render_report

__all__ = ["Recording", "record", "render_report"]
