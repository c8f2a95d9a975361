"""Find where a kernel defines its variables and uses its buffers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from ..ir import Diagnostic, DiagnosticError, Variable, find_all, rewrite, tir, walk
from .dependence import Accesses
from .dependence.collect import OUTSIDE_WORLD
from .purity import is_pure_function
from .regions import infer_block_regions


def renew_defs(func: tir.PrimFunc) -> tir.PrimFunc:
    """Copy a kernel, with fresh variables and buffers."""
    return rewrite(func, after=lambda node: node.replace() if isinstance(node, Variable) else node)


def verify_ssa(func: tir.PrimFunc) -> bool:
    """Whether each variable of a kernel is defined in one place only."""
    defined = Counter[Variable](func.params)
    lets: dict[tir.Var, tir.PrimExpr] = {}
    for node in walk(func.body):
        match node:
            case tir.For():
                defined[node.loop_var] += 1
            case tir.Bind() | tir.LaunchThread():
                defined[node.var] += 1
            case tir.Let():
                # An expression that is used twice repeats its definitions, with the same values.
                defined[node.var] += lets.get(node.var) is not node.value
                lets[node.var] = node.value
            case tir.AllocBuffer():
                defined[node.buffer.data] += 1
            case tir.Allocate() | tir.AllocateConst():
                defined[node.buffer_var] += 1
            case tir.Block():
                defined.update(node.bindings.keys())
    return max(defined.values(), default=1) == 1


def assert_pure_function(func: tir.PrimFunc) -> bool:
    """Return True if `is_pure_function(func)` holds, and raise `DiagnosticError` if not."""
    if not is_pure_function(func):
        message = "the kernel writes memory that is not its own, asserts, or calls with effects"
        raise ImpureKernel(Diagnostic(message, func.span))
    return True


class ImpureKernel(DiagnosticError, AssertionError):
    """A kernel that was asserted to be pure is not."""


def detect_buffer_access_lca(func: tir.PrimFunc) -> dict[tir.Buffer, tir.For | tir.Block | None]:
    """Find the innermost loop or block that holds all the accesses to each buffer.

    Args:
        func: The kernel. An access to a matched buffer counts as one to its source.

    Returns:
        The loop or block for each buffer that is accessed; None stands for the whole kernel.
    """
    paths: dict[tir.Buffer, list[tir.For | tir.Block]] = {}
    for access in Accesses(func).all:
        around = [stmt for stmt in access.path if isinstance(stmt, (tir.For, tir.Block))]
        known = paths.setdefault(access.buffer, around)
        paths[access.buffer] = [a for a, b in zip(known, around, strict=False) if a is b]
    paths.pop(OUTSIDE_WORLD, None)
    return {buffer: path[-1] if path else None for buffer, path in paths.items()}


def get_block_read_write_region(
    block: tir.Block, buffer_var_map: Mapping[tir.Var, tir.Buffer]
) -> list[list[tir.BufferRegion]]:
    """Infer what one instance of a block reads and writes.

    Args:
        block: The block.
        buffer_var_map: The buffers of interest, by their pointers. One whose pointer the block
            passes on counts as wholly read and written.

    Returns:
        The regions that are read, and those that are written.
    """
    buffers = list(buffer_var_map.values())
    return [_among(regions, buffers) for regions in infer_block_regions(block, buffers)]


def get_block_access_region(
    block: tir.Block, buffer_var_map: Mapping[tir.Var, tir.Buffer]
) -> list[list[tir.BufferRegion]]:
    """Like `get_block_read_write_region`, with accesses through pointers listed apart.

    Returns:
        The regions that loads read, those that stores write, and the buffers whose pointers the
        block passes on.
    """
    buffers = list(buffer_var_map.values())
    code = walk(block, lambda node: not isinstance(node, tir.Buffer))
    pointers = dict.fromkeys(each for each in code if isinstance(each, tir.Var))
    sources = {m.buffer.data: m.source for m in find_all(block, tir.MatchBufferRegion)}
    opaque = [
        sources[data] if data in sources else buffer_var_map[data].full_region()
        for data in pointers
        if data in sources or data in buffer_var_map
    ]
    return [_among(each, buffers) for each in (*infer_block_regions(block), opaque)]


def _among(
    regions: Iterable[tir.BufferRegion], buffers: list[tir.Buffer]
) -> list[tir.BufferRegion]:
    return [region for region in regions if region.buffer in buffers]
