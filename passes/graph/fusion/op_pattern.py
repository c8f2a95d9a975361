"""Classify kernels by how their outputs depend on their inputs, which decides what fuses."""

from __future__ import annotations

from collections.abc import Sequence

from ....ir import tir, walk
from ....ir.relax import Fusion
from ...loop.schedule_status import is_check
from ...manager import Pass, prim_func_pass


def AnnotateTIROpPattern() -> Pass:
    """Classify each prim_func for fusion, as elementwise, a reduction and so on.

    The class is stored in the attribute "op_pattern", unless the function has one already.

    Examples:
        >>> mod = passes.AnnotateTIROpPattern()(passes.LegalizeOps()(Layer))
        >>> "op_pattern" in mod["relu"].attrs
        True
    """

    def annotate(func: tir.PrimFunc, *_: object) -> tir.PrimFunc:
        if "op_pattern" in func.attrs:
            return func
        return func.with_attr("op_pattern", int(classify_kernel(func)))

    return prim_func_pass(annotate, 0, "AnnotateTIROpPattern")


def classify_kernel(func: tir.PrimFunc) -> Fusion:
    """Return the fusion pattern of the kernel's most complex block, ignoring argument checks."""
    if func.attrs.get("tir.is_scheduled"):
        return Fusion.OPAQUE
    patterns = [
        _classify_nest(stmt)
        for stmt in tir.statements(func.body)
        if not isinstance(stmt, tir.AllocBuffer) and not is_check(stmt)
    ]
    return max((each for each in patterns if each is not None), default=Fusion.OPAQUE)


def _classify_nest(stmt: tir.Stmt) -> Fusion | None:
    while isinstance(stmt, tir.For) and stmt.kind is tir.ForKind.SERIAL:
        stmt = stmt.body
    if isinstance(stmt, tir.SeqStmt):
        return max(_classify_nest(each) or Fusion.ELEMENTWISE for each in stmt.seq)
    if not isinstance(stmt, tir.Block) or not stmt.iter_vars or stmt.match_buffers:
        return Fusion.OPAQUE
    body = [each for each in tir.statements(stmt.body) if not isinstance(each, tir.Bind)]
    if all(isinstance(each, tir.AssertStmt) for each in body):
        return None
    stores = [each for each in body if isinstance(each, tir.BufferStore)]
    kinds = {axis.kind for axis in stmt.iter_vars}
    if len(stores) < len(body) or not kinds <= {tir.IterKind.SPATIAL, tir.IterKind.REDUCE}:
        return Fusion.OPAQUE
    axes = {axis.var for axis in stmt.iter_vars}
    outputs = {store.buffer for store in stores}
    loads = [each for each in _expressions(stmt.body) if isinstance(each, tir.BufferLoad)]
    inputs = [load for load in loads if load.buffer not in outputs]
    if stmt.is_reduction:
        is_contraction = len(stores) == 1 and _reuses_operands(stores[0], inputs, axes)
        return Fusion.OUT_ELEMENTWISE_FUSABLE if is_contraction else Fusion.REDUCTION
    if len(inputs) < len(loads) or any(_is_data_dependent(store.indices) for store in stores):
        return Fusion.OPAQUE
    found = {_classify_load(load, store, axes) for load in inputs for store in stores}
    # A broadcast bias next to a full-size operand is as cheap to fuse as the operand alone.
    if found <= {Fusion.ELEMENTWISE, Fusion.BROADCAST} and found != {Fusion.BROADCAST}:
        return Fusion.ELEMENTWISE
    return max(found)


def _expressions(root: object) -> list[tir.PrimExpr]:
    nodes = walk(root, lambda each: not isinstance(each, tir.Buffer))
    return [each for each in nodes if isinstance(each, tir.PrimExpr)]


def _is_data_dependent(indices: Sequence[tir.PrimExpr]) -> bool:
    return any(isinstance(each, tir.BufferLoad) for each in _expressions(indices))


def _classify_load(load: tir.BufferLoad, store: tir.BufferStore, axes: set[tir.Var]) -> Fusion:
    def positions(access: tir.BufferLoad | tir.BufferStore) -> list[int]:
        sized = zip(access.indices, access.buffer.shape, strict=True)
        return [id(index) for index, size in sized if not tir.is_const(size, 1)]

    read, written = positions(load), positions(store)
    if not set(written) <= set(map(id, axes)):
        return Fusion.INJECTIVE
    if read == written:
        return Fusion.ELEMENTWISE
    remaining = iter(written)
    return Fusion.BROADCAST if all(index in remaining for index in read) else Fusion.INJECTIVE


def _reuses_operands(
    store: tir.BufferStore, inputs: Sequence[tir.BufferLoad], axes: set[tir.Var]
) -> bool:
    """Whether a reduction reuses its operands, as matmul, convolution and pooling do.

    These multiply two operands or slide a window, so each output costs much more than its store.
    """
    indices = [index for load in inputs for index in load.indices]
    if any(len(axes.intersection(_expressions(index))) > 1 for index in indices):
        return True
    for each in _expressions(store.value):
        if isinstance(each, tir.Mul):
            left, right = _loaded_buffers(each.a), _loaded_buffers(each.b)
            if left and right and left != right:
                return True
    return False


def _loaded_buffers(value: tir.PrimExpr) -> set[tir.Buffer]:
    return {each.buffer for each in _expressions(value) if isinstance(each, tir.BufferLoad)}
