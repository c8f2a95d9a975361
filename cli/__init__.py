"""The `weft` command.

Start with `application.py`, which dispatches to one module of `commands/` for each subcommand. The
other files here are shared by the commands: `loading.py` reads programs, and `output.py` writes
results and errors. `explorer/` and `migration/` do the work of `weft explore` and `weft migrate`.
"""

from .application import main

__all__ = ["main"]
