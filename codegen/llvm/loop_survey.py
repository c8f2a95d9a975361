"""Hoist loads out of loops, and find out whether a kernel needs LLVM's full pipeline.

The IR builder already hoists arithmetic and reuses values. LLVM's passes therefore gain nothing on
straight loops over vectors, and they take as long as making the machine code does. They do gain
where an innermost loop is scalar, branches repeatedly, decodes narrow types, or updates one element
again and again. This was measured on x86-64, so other processors always get the full pipeline.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ...ir import dtype_info, tir
from ...passes.loop.rewriting import constant_extent, walk_statements
from .ir_builder import SCALAR_LOOP, Function, Type, Value

_MIN_WIDENED_EXTENT = 32
_MIN_PRODUCT_DEPTH = 16
_NARROW = ("i8", "i16")


class Memory(NamedTuple):
    """What a load or a store reaches."""

    pointer: tir.Var
    is_unaliased: bool
    """Whether it is reached only through `pointer`."""
    stack_slot: str | None
    """Its name in LLVM, if it is in the function's own frame."""
    has_constant_index: bool


def _only_checks(stmt: tir.Stmt) -> bool:
    """A loop of such statements may end at any step, so LLVM would not vectorise it."""
    return isinstance(stmt, (tir.AssertStmt, tir.SeqStmt, tir.Bind))


class LoopSurvey:
    """Follows the loops and the accesses of one function while it is emitted."""

    def __init__(self, code: Function) -> None:
        self.has_product_tile = False
        """Whether an innermost loop is long and has several multiply-adds, as in a product."""
        self.has_irregular_loop = False
        """Whether an innermost loop is anything but straight code on vectors."""
        self._code = code
        self._written: set[tir.Var] = set()
        """The pointers that the current loop stores through."""
        self._is_innermost = False
        self._follows_straight_loop = False
        """Whether the last innermost loop was straight vector code."""
        self._multiply_adds = 0
        self._branches = 0
        self._needs_passes = False
        self._updated_on_stack: set[str] = set()
        """Stack memory of which an innermost loop writes one element again and again."""
        self._indexed: set[str] = set()
        """Stack memory with an index that is no constant, which cannot become registers."""

    @property
    def needs_passes(self) -> bool:
        """Whether LLVM may vectorise a loop, simplify its decoding, or move an access out of it."""
        return self._needs_passes or not self._updated_on_stack.isdisjoint(self._indexed)

    @contextmanager
    def inside(self, loop: tir.For) -> Iterator[None]:
        """Surrounds the emission of the body of `loop`."""
        outer, statements = (self._written, self._is_innermost), list(walk_statements(loop.body))
        stores = [each for each in statements if isinstance(each, tir.BufferStore)]
        loops = [each for each in statements if isinstance(each, tir.For)]
        self._written = {store.buffer.data for store in stores}
        self._is_innermost = all(each.kind is tir.ForKind.UNROLLED for each in loops)
        self._multiply_adds = self._branches = 0
        yield
        if not stores and not loops and all(map(_only_checks, statements)):
            self._written, self._is_innermost = outer
            return
        is_scalar = not any(dtype_info(store.value.dtype).is_vector for store in stores)
        extent = constant_extent(loop)
        if self._is_innermost:
            is_product = self._multiply_adds > 1 and not is_scalar
            self.has_product_tile |= is_product and (extent is None or extent >= _MIN_PRODUCT_DEPTH)
            # One branch, as in a padded copy, is well predicted and leaves LLVM nothing to merge.
            is_straight = self._branches <= 1 and not is_scalar
            # A loop that starts where another has stopped runs only the last, partial tile.
            is_remainder = self._follows_straight_loop and not isinstance(loop.min, tir.IntImm)
            self.has_irregular_loop |= not (is_straight or is_remainder)
            self._follows_straight_loop = is_straight
        if is_scalar and not loops and (extent is None or extent >= _MIN_WIDENED_EXTENT):
            self._code.emit(SCALAR_LOOP)
            self._needs_passes = True
        self._written, self._is_innermost = outer

    def leaves_unchanged(self, pointer: tir.Var) -> bool:
        """Whether the current loop is an innermost one, and has no store through `pointer`."""
        return self._is_innermost and pointer not in self._written

    def note_multiply_add(self) -> None:
        self._multiply_adds += 1

    def note_branch(self) -> None:
        self._branches += 1

    def note_while_loop(self) -> None:
        self._needs_passes = True

    def load(self, type: Type, address: Value, align: int, memory: Memory) -> Value:
        """Emit a load, before the current loop if that cannot change its result."""
        self._needs_passes |= self._is_innermost and type.scalar in _NARROW
        is_unchanged = memory.is_unaliased and memory.pointer not in self._written
        if is_unchanged and self._code.is_repeated(address):
            return self._code.load_before_loop(type, address, align)
        self._note_access(address, memory)
        return self._code.load(type, address, align)

    def store(self, value: Value, address: Value, align: int, memory: Memory) -> None:
        if memory.stack_slot and self._is_innermost and self._code.is_invariant(address):
            self._updated_on_stack.add(memory.stack_slot)
        self._note_access(address, memory)
        self._code.store(value, address, align)

    def _note_access(self, address: Value, memory: Memory) -> None:
        if memory.stack_slot is None:
            self._needs_passes |= self._is_innermost and self._code.is_repeated(address)
        elif not memory.has_constant_index:
            self._indexed.add(memory.stack_slot)
