"""Convert the annotations that a script writes to struct info."""

from __future__ import annotations

from typing import Any

from ...ir import Diagnostic, IRError, relax, tir
from .core import UNNAMED
from .function import with_own_symbols
from .types import ScalarType


def as_struct_info(written: Any) -> relax.StructInfo:
    """Convert struct info, a bare `R.Tensor` or a scalar type such as `T.int64` to struct info."""
    if isinstance(written, relax.StructInfo):
        return written
    if getattr(written, "is_struct_info_maker", False):
        return written()
    if isinstance(written, ScalarType) or (
        isinstance(written, tir.Var) and written.name == UNNAMED
    ):
        return relax.PrimStructInfo(written.dtype)
    if written is None:
        return relax.TupleStructInfo(())
    if isinstance(written, (tuple, list)):
        return relax.TupleStructInfo([as_struct_info(each) for each in written])
    raise IRError(
        Diagnostic(
            f"expected struct info, not a value of type {type(written).__name__}",
            help='such as R.Tensor((16,), "float32"), R.Shape, R.Tuple(...) or R.Object',
        )
    )


def as_own_struct_info(written: Any) -> relax.StructInfo:
    """Like `as_struct_info`, for an annotation that may have been made outside this function."""
    return with_own_symbols(as_struct_info(written))
