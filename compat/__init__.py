"""Run programs that were written for TVM: `install()` makes `import tvm` resolve to Weft.

`python -m weft.compat script.py` and `pytest --weft-compat` do the same. Nothing else does.

Start with `importer.py`, the import hook, and `paths.py`, the table that it serves. `nodes/` gives
Weft's IR nodes the constructors and attributes of TVM's.
"""

from .importer import NotInWeft, install, is_installed, uninstall

__all__ = ["NotInWeft", "install", "is_installed", "uninstall"]
