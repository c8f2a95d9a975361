"""Collect the remarks on a module's kernels, in the form that an executable keeps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..ir import IRModule, find_all, tir
from ..runtime.errors import Location
from ..runtime.remarks import Remark


def remarks_on(func: tir.PrimFunc) -> tuple[tir.Remark, ...]:
    """The remarks of the default rules, or one that says that they did not see these loops."""
    if func.remarks or not find_all(func.body, tir.For):
        return func.remarks
    message = "its loops are compiled as they are written"
    return (tir.Remark("applied", "own schedule", "", message, span=func.span),)


def kernel_remarks(mod: IRModule, names: Iterable[str]) -> Iterator[Remark]:
    """The remarks on those of the kernels `names` that are in `mod`."""
    for name in names:
        if name in mod and isinstance(func := mod[name], tir.PrimFunc):
            for each in remarks_on(func):
                place = each.span and Location(each.span.source.name, each.span.line, "")
                details = dict(each.details)
                yield Remark(name, each.kind, each.rule, each.block, each.message, details, place)
