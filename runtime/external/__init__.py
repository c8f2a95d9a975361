"""Run the parts of a program that were handed to another library.

Start with `modules.py`, which defines an external module, and `graph.py`, its JSON form. Each
library then has a file of its own name.
"""

from .graph import Graph
from .modules import ExternalError, ExternalModule, modules_in, register_runtime

__all__ = ["ExternalError", "ExternalModule", "Graph", "modules_in", "register_runtime"]
