"""Turn a module's constants into the tensors of a program."""

from __future__ import annotations

import numpy as np

from ..ir import ArrayData
from ..runtime.tensors import ALIGNMENT, Tensor, tensor


def constant_tensor(data: ArrayData, is_written: bool = False) -> Tensor:
    """Weights share the module's memory, unless they need aligning or may be written."""
    array = data.numpy()
    if is_written or array.ctypes.data % ALIGNMENT:
        array = np.asarray(tensor(array))
        array.flags.writeable = False
    return Tensor(array)
