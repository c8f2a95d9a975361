"""Import the text form of Relay, TVM's earlier graph language.

Start at `importer.py`, which defines `from_relay`. `syntax.py` parses the text, `translator.py`
turns the syntax tree into Relax, and the files named `*_operators.py` hold the converters.
"""

from .importer import from_relay
from .syntax import RelayError

__all__ = ["RelayError", "from_relay"]
