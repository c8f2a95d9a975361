"""Import ONNX models.

Start at `importer.py`, which defines `from_onnx`. It reads the file with `loading.py` and
`splitting.py`, and visits the nodes with `graph.py`. `operators.py` finds each node's converter in
`converters/`, and the converter emits Relax calls through `node.py` and `emitter.py`.
"""

from ...runtime.extras import import_extra

import_extra("onnx", "onnx")

from .errors import ONNXError  # noqa: E402
from .importer import from_onnx  # noqa: E402

__all__ = ["ONNXError", "from_onnx"]
