"""Flatten every buffer access to one int64 index, and simplify the result."""

from __future__ import annotations

from typing import Any

from ...analysis.arith import analyzer_for, check_or_mark_wrapping, simplify, simplify_stmt
from ...ir import rewrite, tir
from ..manager import Pass, pass_factory
from .buffer_layout import flat_index, flat_size, is_flat
from .rewriting import body_pass


def FlattenBuffer() -> Pass:
    """Access memory through one-dimensional buffers. Parameters keep their shapes.

    Examples:
        >>> grep(loop.FlattenBuffer()(Kernel), "B_1 =")
        B_1 = T.decl_buffer((T.int64(16),), "float32", data=B.data)
    """
    return body_pass("FlattenBuffer", _flatten)


@pass_factory
def Simplify(wrapping_is_marked: bool = False) -> Pass:
    """Simplify integer arithmetic, and drop the tests whose outcome is known.

    Args:
        wrapping_is_marked: Whether `tir.MarkWrapping` has run, so that this pass need not do that.

    Examples:
        >>> grep(loop.Simplify()(Kernel), "] = ")
        B[i, j] = A[i, j]
    """

    def simplified(func: tir.PrimFunc) -> tir.Stmt:
        body = (func if wrapping_is_marked else check_or_mark_wrapping(func)).body
        return simplify_stmt(body, analyzer_for(func))

    return body_pass("Simplify", simplified)


def _flatten(func: tir.PrimFunc) -> tir.Stmt:
    views: dict[tir.Buffer, tir.Buffer] = {}

    def view(buffer: tir.Buffer) -> tir.Buffer:
        if is_flat(buffer):
            return buffer
        if buffer not in views:
            views[buffer] = buffer.replace(
                shape=[simplify(flat_size(buffer))],
                strides=(),
                elem_offset=None,
                offset_factor=1,
                buffer_type="default",
                axis_separators=(),
            )
        return views[buffer]

    def visit(node: Any) -> Any:
        match node:
            case tir.BufferLoad() | tir.BufferStore():
                if is_flat(node.buffer) and node.indices[0].dtype.startswith("int64"):
                    return node
                index = flat_index(node.buffer, node.indices)
                return node.replace(buffer=view(node.buffer), indices=[index])
            case tir.AllocBuffer() | tir.DeclBuffer() if not is_flat(node.buffer):
                return node.replace(buffer=view(node.buffer))
            case _:
                return node

    body = rewrite(
        func.body,
        before=lambda n: n if isinstance(n, tir.Buffer) else None,
        after=visit,
        toward=[tir.Buffer],
    )
    declared = [
        tir.DeclBuffer(views[each], span=each.span) for each in func.buffers if each in views
    ]
    return tir.seq([*declared, body]) if declared else body
