"""TVM's reading of the annotation on a graph function's result.

TVM replaces an annotation with the deduced struct info if that says more, and never checks it. So
programs for it hold loose annotations and wrong ones, and expect neither to matter.
"""

from __future__ import annotations

import warnings

from ...analysis.struct_info import find_conflict, is_base_of
from ...builder.frames.graph import GraphFunctionFrame
from ...ir import relax
from ..members import extends

_finish = GraphFunctionFrame.finish


def result_struct_info(annotation: relax.StructInfo, deduced: relax.StructInfo) -> relax.StructInfo:
    """The struct info of a result: `deduced`, unless the annotation may hold and says more."""
    if deduced is relax.UNDEDUCED:
        return annotation
    if annotation is relax.UNDEDUCED or is_base_of(annotation, deduced):
        return deduced
    if not find_conflict(annotation, deduced):
        return annotation
    place = annotation.span
    warnings.warn_explicit(
        f"the result is {deduced!r}, so its annotation {annotation!r} is ignored",
        UserWarning,
        place.source.name if place else "<program>",
        place.line if place else 0,
    )
    return deduced


@extends(GraphFunctionFrame, everywhere=True)
class _FunctionFrame:
    def finish(self: GraphFunctionFrame, body: relax.SeqExpr) -> None:  # pyright: ignore[reportGeneralTypeIssues]
        if self.ret_struct_info is not None:
            self.ret_struct_info = result_struct_info(self.ret_struct_info, body.struct_info)
        _finish(self, body)
