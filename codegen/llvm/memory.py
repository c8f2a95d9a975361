"""Loads and stores: scalar, contiguous, strided and gathered, with or without a mask.

Only the alignment of one element is assumed, since that is all that users' arrays have.
"""

from __future__ import annotations

from typing import NamedTuple

from ...ir import dtype_info, tir
from ...runtime.cpu import CPU
from ...schedule.primitives.annotate import WIDEST_SHUFFLED_STRIDE
from .arithmetic import from_memory, memory_type, to_memory
from .frame import Frame, any_lane
from .ir_builder import I32, I64, POINTER, VOID, Type, Value
from .loop_survey import Memory

_AVX_BITS = 256
_MAX_BRANCHING_LANES = 64


class Location(NamedTuple):
    """The elements of `buffer` at `offset`: a vector of indices, or the first of `length`."""

    buffer: tir.Buffer
    offset: Value
    length: int = 1
    stride: int = 1


class _Access:
    """A location in terms of scalars, even if the buffer's elements are vectors."""

    def __init__(self, frame: Frame, location: Location, mask: Value | None) -> None:
        buffer, index, count, stride = location
        self.code = frame.code
        self.dtype = dtype_info(buffer.dtype).scalar
        self.element = memory_type(self.dtype)
        self.itemsize = dtype_info(self.dtype).itemsize
        self.align = 4 if self.element == POINTER else self.itemsize
        self.base = frame.values[buffer.data]
        # `inbounds` is a promise about the base too, and a computed one may lie outside its memory.
        self._is_inbounds = mask is None and buffer.data not in frame.derived
        width = dtype_info(buffer.dtype).lanes
        if width > 1:
            if stride != 1:
                index, count, stride = self._spread(index, count, stride), 1, 1
            index, count = index * width, count * width
            if (lanes := index.type.lanes) > 1:
                within = self.code.vector(I64, [*range(width)] * lanes)
                index, count = _repeated(index, lanes * width) + within, 1
        self.index, self.stride = index, stride
        self.type = Type(self.element.scalar, max(count, index.type.lanes))
        self.mask = None if mask is None else _repeated(mask, self.type.lanes)
        self.is_contiguous = stride == 1 and index.type.lanes == 1
        room = frame.stack_bytes.get(buffer.data, 0) // self.itemsize
        self.is_on_stack = index.known is not None and 0 <= index.known <= room - count
        self._survey, pointer = frame.survey, buffer.data
        is_unaliased = pointer in frame.distinct and pointer not in frame.unit.escaping
        slot = self.base.name if pointer in frame.stack_bytes else None
        self._memory = Memory(pointer, is_unaliased, slot, index.known is not None)
        is_ragged = self.is_contiguous and self.type.lanes.bit_count() > 1 and not self.is_on_stack
        if is_ragged and mask is None and self.code.module.cpu.vector_unit.has_mask_registers:
            # LLVM would otherwise move such a vector in several pieces.
            self.mask = self.code.constant(self.type.of("i1"), 1)

    def load(self, type: Type, address: Value) -> Value:
        return self._survey.load(type, address, self.align, self._memory)

    def store(self, value: Value) -> None:
        self._survey.store(value, self.first(), self.align, self._memory)

    def _spread(self, first: Value, count: int, stride: int) -> Value:
        return first.splat(count) + self.code.vector(I64, [lane * stride for lane in range(count)])

    def first(self) -> Value:
        return self.code.element(self.base, self.element, self.index, self._is_inbounds)

    def masked(self, verb: str, stored: Value | None = None) -> Value:
        """One of LLVM's masked intrinsics, which touch only the lanes that are on."""
        code, lanes = self.code, self.type.lanes
        if self.is_contiguous:
            address = self.first()
        else:
            is_spread = self.index.type.lanes > 1
            indices = self.index if is_spread else self._spread(self.index, lanes, self.stride)
            address = code.element(self.base, self.element, indices)
        mask = code.constant(self.type.of("i1"), 1) if self.mask is None else self.mask
        return _masked(verb, self.type, address, self.align, mask, stored)


def _masked(
    verb: str, type: Type, address: Value, align: int, mask: Value, stored: Value | None = None
) -> Value:
    code, name = address.code, f"llvm.masked.{verb}.{type.suffix}.{address.type.suffix}"
    if verb in ("load", "store") and _needs_many_branches(type, code.module.cpu):
        return _masked_in_a_loop(type, address, align, mask, stored)
    if verb == "load" and _is_split_in_avx_registers(type, code.module.cpu):
        mask = _hidden(mask, type.bits)
    arguments = [address, code.constant(I32, align), mask]
    if stored is None:
        return code.call(type, name, [*arguments, code.constant(type, 0)])
    return code.call(VOID, name, [stored, *arguments])


def _needs_many_branches(type: Type, cpu: CPU) -> bool:
    """Whether the processor cannot mask such elements, and there are too many to test one by one.

    LLVM would write a branch for each lane, which takes it seconds for a few hundred.
    """
    can_mask = cpu.vector_unit.has_mask_registers or ("avx" in cpu.features and type.bits >= 32)
    return not can_mask and type.lanes > _MAX_BRANCHING_LANES


def _masked_in_a_loop(
    type: Type, address: Value, align: int, mask: Value, stored: Value | None
) -> Value:
    """Copy the lanes that are on between `address` and a vector on the stack, and return it."""
    code, element, byte = address.code, Type(type.scalar), Type("i8")
    flags, vector = code.stack(type.of("i8")), code.stack(type)
    code.store(mask.convert("zext", "i8"), flags)
    code.store(code.constant(type, 0) if stored is None else stored, vector)
    source, target = (address, vector) if stored is None else (vector, address)
    with code.loop(code.constant(I64, 0), code.constant(I64, type.lanes)) as loop:
        lane = loop.counter
        with code.when(code.load(byte, code.element(flags, byte, lane)).compare("ne", 0)):
            value = code.load(element, code.element(source, element, lane), align)
            code.store(value, code.element(target, element, lane), align)
    return code.load(type, vector)


def _is_split_in_avx_registers(type: Type, cpu: CPU) -> bool:
    has_masked_moves = "avx" in cpu.features and not cpu.vector_unit.has_mask_registers
    return has_masked_moves and type.bits >= 32 and type.bits * type.lanes > _AVX_BITS


def _hidden(mask: Value, bits: int) -> Value:
    """`mask`, such that LLVM knows none of its lanes.

    Where it splits a load and then finds that one register's mask is all false, it loads all of
    that register (seen in LLVM 22).
    """
    lanes, width = mask.type.lanes, _AVX_BITS // bits
    result = mask
    for start in range(0, lanes, width):
        piece = mask.shuffle([min(start + lane, lanes - 1) for lane in range(width)])
        piece = piece.convert("sext", f"i{bits}")
        identity = f'call {piece.type} asm "", "=x,0"({piece}) nounwind memory(none)'
        piece = mask.code.pure(piece.type, identity)
        spread = (piece < 0).shuffle([lane % width for lane in range(lanes)])
        own = [lane + lanes * (start <= lane < start + width) for lane in range(lanes)]
        result = result.shuffle(own, spread)
    return result


def _repeated(vector: Value, lanes: int) -> Value:
    """`vector` with each lane repeated, to make `lanes` in all."""
    if vector.type.lanes == lanes:
        return vector
    return vector.shuffle([lane * vector.type.lanes // lanes for lane in range(lanes)])


def load(frame: Frame, location: Location, mask: Value | None) -> Value:
    """The elements at `location`, with zeros where `mask` is false."""
    access = _Access(frame, location, mask)
    is_stream = (
        access.is_contiguous and access.type.lanes > 1 and access.type.lanes * access.itemsize > 4
    )
    if is_stream and location.buffer.data in frame.unit.parameters:
        frame.prefetcher.on_load(access.first, access.type.lanes * access.itemsize)
    return from_memory(_load(access), access.dtype)


def _load(access: _Access) -> Value:
    code, mask, lanes = access.code, access.mask, access.type.lanes
    if access.stride == 0 or lanes == 1:
        address = access.first()
        if mask is not None:
            address = any_lane(mask).select(
                address, Value(code, POINTER, code.module.data(bytes(8)))
            )
        loaded = access.load(access.element, address).splat(lanes)
    elif access.is_contiguous and (mask is None or access.is_on_stack):
        loaded = access.load(access.type, access.first())
    elif 1 < access.stride <= WIDEST_SHUFFLED_STRIDE and access.index.type.lanes == 1:
        return _load_and_pick(access)
    elif mask is None and access.index.type.lanes == 1:
        steps = range(0, lanes * access.stride, access.stride)
        addresses = [code.element(access.first(), access.element, step) for step in steps]
        loaded = code.gather([access.load(access.element, each) for each in addresses])
    else:
        return access.masked("load" if access.is_contiguous else "gather")
    return loaded if mask is None else mask.select(loaded, 0)


def _load_and_pick(access: _Access) -> Value:
    """Elements that are a small stride apart, from whole vectors that cover them."""
    code, lanes, stride = access.code, access.type.lanes, access.stride
    if access.mask is not None:
        covering = Type(access.type.scalar, lanes * stride)
        spread = [lanes if at % stride else at // stride for at in range(covering.lanes)]
        mask = access.mask.shuffle(spread, access.mask.like(0))
        loaded = _masked("load", covering, access.first(), access.align, mask)
        return loaded.shuffle(range(0, covering.lanes, stride))
    # The last vector starts early, so that it ends at the last element.
    starts = [*range(0, (stride - 1) * lanes, lanes), (stride - 1) * (lanes - 1)]
    picked = None
    for start in starts:
        part = access.load(access.type, code.element(access.first(), access.element, start))
        own = [
            lanes + at - start if 0 <= at - start < lanes else lane
            for lane, at in enumerate(range(0, lanes * stride, stride))
        ]
        picked = (part if picked is None else picked).shuffle(own, part)
    assert picked is not None
    return picked


def store(frame: Frame, location: Location, value: Value, mask: Value | None) -> None:
    """Write `value` to `location`, except where `mask` is false."""
    access = _Access(frame, location, mask)
    code, stored = frame.code, to_memory(value, access.dtype)
    if not access.is_contiguous:
        access.masked("scatter", stored)
    elif access.mask is None:
        access.store(stored)
    elif access.is_on_stack:
        # A blend lets the buffer live in registers, which a masked store would not.
        old = access.load(access.type, access.first())
        access.store(access.mask.select(stored, old))
    elif access.type.lanes > 1:
        access.masked("store", stored)
    else:
        with code.when(access.mask):
            access.store(stored)
