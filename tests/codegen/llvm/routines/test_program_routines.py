"""The routines that a compiled program calls, each called directly."""

import ctypes
import itertools
import operator
import struct

import numpy as np
import pytest

from support.routines import address_of, items_of, program_routines, value_at, words
from weft.runtime.dtypes import DTYPE_CODES
from weft.runtime.vm import abi
from weft.runtime.vm.bytecode import MAX_CALL_DEPTH, Kind
from weft.runtime.vm.failures import Reason

SITE = 7
LEAST, GREATEST = -(1 << 63), (1 << 63) - 1
EDGES = (0, 1, -1, 2, -2, 7, -7, 1 << 32, -(1 << 31), GREATEST, LEAST)
FLOAT32 = DTYPE_CODES["float32"]
POINTER_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


@pytest.fixture
def vm():
    return program_routines()


@pytest.fixture
def machine():
    return abi.Machine()


@pytest.fixture
def out():
    return ctypes.c_int64()


def failure(machine):
    assert machine.site == SITE
    return Reason(machine.reason), machine.a, machine.b


def pointer(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def scalar(kind, data, dtype="int64"):
    return abi.Value(references=1, kind=kind, data=data, dtype=DTYPE_CODES[dtype])


def over(array):
    code = DTYPE_CODES[array.dtype.name]
    fields = {"dtype": code, "data": array.ctypes.data, "bytes": array.nbytes}
    return abi.Value(references=1, kind=Kind.TENSOR, **fields)


def watched(vm, finalized):
    """A value of the host, whose handle goes into `finalized` when it is destroyed."""
    value = value_at(vm.new(Kind.OBJECT, 0, 0))
    value.callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(finalized.append)
    value.handle, value.finalizer = 42, pointer(value.callback)
    return value


# Values


def test_a_failure_keeps_its_culprit(vm, machine):
    culprit = scalar(Kind.INTEGER, 0)
    assert vm.check(machine, True, Reason.SIZE, SITE, 1, 2, culprit) and not machine.reason
    assert not vm.check(machine, False, Reason.SIZE, SITE, 1, 2, culprit)
    assert failure(machine) == (Reason.SIZE, 1, 2)
    assert (machine.culprit, culprit.references) == (address_of(culprit), 2)
    assert not vm.fail(machine, Reason.DEPTH, SITE, 0, 0, None) and machine.culprit is None


@pytest.mark.parametrize("extra", [0, 5 << 20])
def test_a_new_value_has_one_reference_and_is_otherwise_clear(vm, extra):
    value = value_at(vm.new(Kind.SHAPE, 3, extra))
    assert bytes(value) == bytes(abi.Value(references=1, kind=Kind.SHAPE, count=3))
    ctypes.memset(address_of(value) + ctypes.sizeof(value), 1, 3 * 8 + extra)
    vm.release(None, value)
    assert vm.new(Kind.SHAPE, 0, 1 << 62) is None


def test_the_last_release_finalizes_and_null_is_ignored(vm):
    value = watched(vm, finalized := [])
    vm.retain(value), vm.retain(None), vm.release(None, None), vm.release(None, value)
    assert (value.references, finalized) == (1, [])
    vm.release_all(None, words(0, value), 2)
    assert finalized == [42]


def test_a_tuple_holds_its_fields_and_a_shape_only_numbers(vm, machine, out):
    field = watched(vm, finalized := [])
    assert vm.make(machine, out, Kind.TUPLE, 2, words(field, field), 0, 0, SITE)
    assert (items_of(value_at(out.value)), field.references) == ([address_of(field)] * 2, 3)
    vm.release(None, field)
    assert not finalized
    vm.destroy(None, out.value)
    assert finalized == [42]
    assert vm.make(machine, out, Kind.SHAPE, 2, words(3, 4), 5, 6, SITE)
    shape = value_at(out.value)
    assert (items_of(shape), shape.dtype, shape.data) == ([3, 4], 5, 6)
    vm.release(None, shape)
    assert not vm.make(machine, out, Kind.SHAPE, 1 << 58, None, 0, 0, SITE)
    assert failure(machine)[0] is Reason.MEMORY


def test_a_view_of_a_view_refers_to_the_first_owner(vm, machine, out):
    owner = watched(vm, finalized := [])
    owner.data, owner.read_only = 1000, 1
    views = [owner]
    for _ in range(2):
        assert vm.view(machine, out, views[-1], 8, 1, words(2), FLOAT32, 8, SITE)
        views.append(value_at(out.value))
    last = views[-1]
    assert (last.data, last.bytes, last.read_only, items_of(last)) == (1016, 8, 1, [2])
    assert last.owner == address_of(owner)
    vm.release_all(None, words(*views[:2]), 2)
    assert not finalized
    vm.release(None, last)
    assert finalized == [42]


# Memory


@pytest.mark.parametrize("sizes", [(), (3,), (2, 1, 5)])
def test_a_tensor_is_aligned_and_lies_after_its_sizes(vm, machine, out, sizes):
    assert vm.alloc_tensor(machine, out, len(sizes), words(*sizes), FLOAT32, 40, SITE)
    tensor = value_at(out.value)
    ctypes.memset(tensor.data, 255, 40)
    assert (tensor.data % 64, tensor.dtype, tensor.bytes) == (0, FLOAT32, 40)
    assert items_of(tensor) == list(sizes)
    vm.release(machine, tensor)
    assert machine.spare_count == 0
    assert not vm.alloc_tensor(machine, out, 0, None, FLOAT32, 1 << 62, SITE)
    assert failure(machine) == (Reason.MEMORY, 1 << 62, 0)


def test_tensors_overlap_if_they_share_a_byte(vm):
    memory = np.zeros(6, "uint8")
    parts = [memory[a:b] for a, b in itertools.combinations_with_replacement(range(6), 2)]
    for a, b in itertools.product(parts, parts):
        assert vm.overlap(over(a), over(b)) == np.shares_memory(a, b)


def test_copy_if_copies_or_shares(vm, machine, out):
    source = over(array := np.arange(4, dtype="float32"))
    assert vm.copy_if(machine, out, False, source, SITE)
    assert (out.value, source.references) == (address_of(source), 2)
    assert vm.copy_if(machine, out, True, source, SITE)
    copy = value_at(out.value)
    assert copy.data != source.data and ctypes.string_at(copy.data, 16) == array.tobytes()
    vm.release(None, copy)


def storage(vm, machine, size):
    out = ctypes.c_int64()
    assert vm.alloc_storage(machine, out, size, SITE)
    block = value_at(out.value)
    assert (block.references, block.bytes, items_of(block)) == (1, size, [size])
    return block


def spares(machine):
    return sorted(value_at(each).capacity for each in machine.spare[: machine.spare_count])


@pytest.mark.parametrize("sizes", list(itertools.permutations([100, 200, 300])))
@pytest.mark.parametrize(
    ("wanted", "capacity", "left"),
    [(1, 100, [200, 300]), (200, 200, [100, 300]), (201, 300, [100, 200]), (301, 301, [100, 200])],
)
def test_storage_takes_the_best_spare_or_replaces_the_largest(
    vm, machine, sizes, wanted, capacity, left
):
    assert vm.take_spare(machine, 1) is None
    vm.release_all(machine, words(*[storage(vm, machine, size) for size in sizes]), 3)
    block = storage(vm, machine, wanted)
    assert (block.capacity, spares(machine)) == (capacity, left)
    vm.release(None, block), vm.trim(machine)
    assert not spares(machine)


def test_a_machine_keeps_only_so_many_spares(vm, machine):
    blocks = [storage(vm, machine, 8) for _ in range(abi.SPARE_BLOCKS + 3)]
    vm.release_all(machine, words(*blocks), len(blocks))
    assert machine.spare_count == abi.SPARE_BLOCKS
    vm.trim(machine)


# Checks


def test_check_type(vm, machine):
    value = abi.Value(references=1, kind=Kind.TENSOR, count=2, dtype=FLOAT32)
    for kind, count, dtype in itertools.product(Kind, (-1, 0, 2), (-1, 0, FLOAT32)):
        fits = kind is Kind.TENSOR and 0 not in (count, dtype)
        assert vm.check_type(machine, value, kind, count, dtype, SITE) == fits
    assert (failure(machine)[0], machine.culprit) == (Reason.TYPE, address_of(value))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64"])
def test_an_integer_is_unboxed_if_its_dtype_holds_it(vm, machine, out, dtype):
    limits = np.iinfo(dtype)
    for number in (*EDGES, 127, 128, -128, -129, 255, 256, 1 << 63, (1 << 64) - 1):
        value = scalar(Kind.INTEGER, number, "uint64" if number > GREATEST else "int64")
        fits = vm.unbox_integer(machine, out, value, limits.min, limits.max, SITE)
        assert fits == (limits.min <= number <= limits.max)
        assert not fits or (out.value - number) % (1 << 64) == 0
    assert not vm.unbox_integer(machine, out, scalar(Kind.FLOAT, 0), -1, 1, SITE)


def test_a_float_is_unboxed_from_a_float_or_an_integer(vm, machine, out):
    (bits,) = struct.unpack("q", struct.pack("d", -3.0))
    for value in (scalar(Kind.FLOAT, bits), scalar(Kind.INTEGER, -3)):
        assert vm.unbox_float(machine, out, value, SITE) and out.value == bits
    assert not vm.unbox_float(machine, out, scalar(Kind.SHAPE, 0), SITE)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint32", "int64"])
def test_an_element_is_read_with_its_sign(vm, machine, out, dtype):
    array = np.array([0, -100, 1]).astype(dtype)
    for position, number in enumerate(array.tolist()):
        assert vm.load_element(machine, out, over(array), position, 3, SITE)
        assert out.value == number
    assert not vm.load_element(machine, out, over(array), 0, 2, SITE)


def test_only_integers_have_elements_to_read(vm, machine, out):
    assert vm.load_element(machine, out, scalar(Kind.INTEGER, -5), 0, 1, SITE) and out.value == -5
    floats = np.ones(1, "float32")
    for value, count in (
        (scalar(Kind.INTEGER, 1), 2),
        (over(floats), 1),
        (scalar(Kind.FLOAT, 0), 1),
    ):
        assert not vm.load_element(machine, out, value, 0, count, SITE)
        assert failure(machine)[0] is Reason.TYPE


# Arithmetic


@pytest.mark.parametrize("name", ["add", "sub", "mul"])
def test_arithmetic_is_exact_or_fails(vm, machine, out, name):
    for a, b in itertools.product(EDGES, EDGES):
        exact = getattr(operator, name)(a, b)
        if getattr(vm, name)(machine, out, a, b, SITE):
            assert out.value == exact
        else:
            assert failure(machine) == (Reason.OVERFLOW, a, b) and not LEAST <= exact <= GREATEST


def test_an_extent_is_a_product_of_sizes(vm, machine, out):
    assert vm.extent(machine, out, 3, 0, SITE) and out.value == 0
    assert not vm.extent(machine, out, -2, -3, SITE) and failure(machine) == (
        Reason.NEGATIVE,
        -3,
        0,
    )
    assert not vm.extent(machine, out, 1 << 32, 1 << 32, SITE)
    assert failure(machine)[0] is Reason.OVERFLOW


@pytest.mark.parametrize("floors", [False, True])
@pytest.mark.parametrize("wants_remainder", [False, True])
def test_division(vm, machine, out, floors, wants_remainder):
    for a, b in itertools.product(EDGES, EDGES):
        succeeded = vm.divide(machine, out, a, b, SITE, floors, wants_remainder)
        if b == 0:
            assert not succeeded and failure(machine)[0] is Reason.DIVISION
            continue
        quotient = a // b if floors else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        exact = a - quotient * b if wants_remainder else quotient
        assert (succeeded and out.value) == (exact if exact <= GREATEST else False)


# Calls


def test_a_frame_starts_clear_and_releases_its_values(vm, machine):
    frame = (ctypes.c_int64 * 3).from_address(vm.enter(machine, 3))
    assert list(frame) == [0, 0, 0]
    result, other = watched(vm, finalized := []), watched(vm, finalized)
    frame[:] = address_of(result), address_of(other), 12345
    assert vm.leave(machine, frame, 2, result) == address_of(result)
    assert (result.references, finalized) == (1, [42])
    vm.release(None, result)
    assert vm.enter(machine, 1 << 59) is None
    assert (machine.reason, machine.site, machine.a) == (Reason.MEMORY, -1, 1 << 62)


def test_the_host_is_polled_only_when_that_is_due(vm, machine):
    assert vm.poll(machine)
    answers = [1, 0]
    callback = ctypes.CFUNCTYPE(ctypes.c_int32)(answers.pop)
    machine.poll = pointer(callback)
    assert vm.poll(machine) and machine.deadline > abi.POLL_NANOSECONDS
    machine.deadline = GREATEST
    assert vm.poll(machine) and answers == [1]
    machine.deadline = 0
    assert not vm.poll(machine) and machine.reason == Reason.HOST


def test_a_kernel_gets_its_slots_and_the_context(vm, machine):
    signature = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
    kernel, machine.context = signature(operator.sub), 100
    assert vm.launch(machine, pointer(kernel), 100, 5, SITE)
    assert not vm.launch(machine, pointer(kernel), 103, 5, SITE)
    assert failure(machine) == (Reason.KERNEL, 5, 3)


def test_a_call_counts_its_depth(vm, machine, out):
    function = POINTER_FUNCTION(lambda _, arguments: arguments and arguments + machine.depth)
    assert vm.call(machine, out, pointer(function), 10, SITE)
    assert (out.value, machine.depth) == (11, 0)
    assert not vm.call(machine, out, pointer(function), None, SITE)
    machine.depth = MAX_CALL_DEPTH - 1
    assert not vm.call(machine, out, pointer(function), 10, SITE)
    assert failure(machine)[0] is Reason.DEPTH


def test_a_closure_adds_what_it_captured_to_its_arguments(vm, machine, out):
    captured, function = scalar(Kind.INTEGER, 0), POINTER_FUNCTION(lambda _, arguments: arguments)
    table, arguments = words(0, 0, pointer(function), 3), words(11, 22, 0)
    assert vm.make(machine, out, Kind.FUNCTION, 1, words(captured), 0, 1, SITE)
    closure = out.value
    assert vm.call_value(machine, out, closure, 2, arguments, table, SITE)
    assert (out.value, list(arguments)) == (address_of(arguments), [11, 22, address_of(captured)])
    assert not vm.call_value(machine, out, closure, 1, arguments, table, SITE)
    assert failure(machine) == (Reason.ARITY, 1, 2)
    vm.release(None, closure)


def test_a_function_of_the_host_gets_a_tuple(vm, machine, out):
    argument, callee = scalar(Kind.INTEGER, 0), scalar(Kind.FUNCTION, abi.HOST_FUNCTION)
    host = ctypes.CFUNCTYPE(*[ctypes.c_void_p] * 4)(
        lambda _, __, packed: sum(items_of(value_at(packed)))
    )
    machine.call_host = pointer(host)
    assert vm.call_value(machine, out, callee, 1, words(argument), None, SITE)
    assert (out.value, argument.references) == (address_of(argument), 1)
    assert not vm.call_host(machine, out, callee, 0, None, SITE)
    assert failure(machine)[0] is Reason.HOST
