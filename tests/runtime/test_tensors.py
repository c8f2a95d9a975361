import ctypes

import ml_dtypes
import numpy as np
import pytest

from weft import WeftError, runtime
from weft.runtime.builtins import format_values
from weft.runtime.dlpack import _capsule_pointer
from weft.runtime.tensors import as_tensor
from weft.testing import requires_opencl


def test_asarray_shares_memory_and_numpy_copies():
    made = runtime.tensor(np.arange(6, dtype="int16").reshape(2, 3))
    assert (made.shape, made.dtype, str(made.device)) == ((2, 3), "int16", "cpu:0")
    made.numpy()[0, 0] = 7
    np.asarray(made)[1, 2] = 9
    assert made.numpy().tolist() == [[0, 1, 2], [3, 4, 9]]
    assert np.asarray(made).ctypes.data % 64 == 0


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12.0).reshape(3, 4).T,
        np.arange(12.0)[::-2],
        np.broadcast_to(np.float32(3), (2, 2)),
        np.arange(4, dtype=">i4"),
        np.frombuffer(bytes(range(17)), "int32", offset=1),
    ],
)
def test_awkward_layouts_become_plain(array):
    plain = np.asarray(as_tensor(array))
    assert plain.flags.c_contiguous and plain.flags.aligned and plain.dtype.isnative
    np.testing.assert_array_equal(plain, array)


@pytest.mark.parametrize("dtype", ["float32", "bool", "bfloat16", "float8_e4m3fn"])
def test_dlpack_shares_memory_with_pytorch(dtype):
    torch = pytest.importorskip("torch")
    theirs = torch.tensor([0.0, 1.0, 2.0]).to(getattr(torch, dtype))
    ours = runtime.from_dlpack(theirs)
    assert ours.dtype == dtype
    assert np.asarray(ours).ctypes.data == theirs.data_ptr()
    back = torch.from_dlpack(ours)
    assert (back.dtype, back.data_ptr()) == (theirs.dtype, theirs.data_ptr())


def test_a_tensor_of_one_element_is_its_number():
    assert not runtime.tensor(np.array([False]))
    assert (float(runtime.tensor(np.float16(2.5))), int(runtime.tensor([[7]]))) == (2.5, 7)


def test_a_pending_negation_is_not_lost():
    torch = pytest.importorskip("torch")
    negated = torch.tensor([1 + 2j]).conj().imag
    assert runtime.from_dlpack(negated).numpy().tolist() == [-2]


def test_a_producer_from_before_versions_is_writable():
    class Old:
        def __dlpack__(self, stream=None):
            return array.__dlpack__()

    array = np.zeros(3, "float32")
    runtime.from_dlpack(Old()).copyfrom([1, 2, 3])
    assert array.tolist() == [1, 2, 3]


def test_read_only_memory_is_imported_read_only_and_exported_as_a_copy():
    frozen = np.frombuffer(bytes(8), "float32")
    assert not np.asarray(runtime.from_dlpack(frozen)).flags.writeable
    for options in ({}, {"max_version": (1, 0)}):
        exported = runtime.from_dlpack(as_tensor(frozen).__dlpack__(**options))
        assert not np.shares_memory(np.asarray(exported), frozen)


def test_a_capsule_is_consumed_once():
    capsule = runtime.tensor(np.ones(3, ml_dtypes.bfloat16)).__dlpack__()
    assert runtime.from_dlpack(capsule).numpy().tolist() == [1, 1, 1]
    with pytest.raises(WeftError, match="consumed"):
        runtime.from_dlpack(capsule)


def words_of(capsule):
    """A `DLManagedTensorVersioned`: the version is words 0 and 1, the flags 6, the device 10."""
    return (ctypes.c_uint32 * 14).from_address(_capsule_pointer(capsule, b"dltensor_versioned"))


def test_float8_is_exported_under_a_version_that_has_it():
    capsule = runtime.empty((1,), "float8_e5m2").__dlpack__(max_version=(1, 1))
    assert words_of(capsule)[:2] >= [1, 1]


def test_a_capsule_that_is_refused_is_left_as_it_was():
    capsule = runtime.empty((1,), "bfloat16").__dlpack__(max_version=(1, 0))
    words = words_of(capsule)
    words[10] = 2
    before = words[:]
    with pytest.raises(WeftError, match="device"):
        runtime.from_dlpack(capsule)
    assert words[:] == before


@requires_opencl
def test_a_device_tensor_crosses_as_a_copy_that_says_so():
    elements = np.array([1, 2], ml_dtypes.bfloat16)
    there = runtime.tensor(elements, runtime.opencl())
    capsule = there.__dlpack__(max_version=(1, 0), dl_device=(1, 0))
    assert words_of(capsule)[6] & 2
    with pytest.raises(BufferError):
        there.__dlpack__(max_version=(1, 0), dl_device=(1, 0), copy=False)
    with pytest.raises(ValueError, match="only as a copy"):
        np.asarray(there, copy=False)

    class Foreign:
        __dlpack__, __dlpack_device__ = there.__dlpack__, there.__dlpack_device__

    here = np.asarray(runtime.from_dlpack(Foreign()))
    assert here.tolist() == [1, 2] and not here.flags.writeable


@pytest.mark.parametrize("device", ["cpu", pytest.param("opencl", marks=requires_opencl.marks())])
def test_every_device_copies_and_views_alike(device):
    made = runtime.empty((2,), "bfloat16", device)
    made[:] = pytest.importorskip("torch").tensor([1, 2]).bfloat16()
    assert made.view((), byte_offset=2).numpy() == 2
    with pytest.raises(WeftError, match="whole tensor"):
        made[0] = 1
    with pytest.raises(WeftError, match="cannot copy"):
        runtime.empty((1,), "float32", device).copyfrom(["a"])
    with pytest.raises(WeftError, match="integers"):
        made.view((1.5,))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: runtime.empty((-1, -1)), "shape"),
        (lambda: runtime.empty((1 << 60,)), "cannot allocate"),
        (lambda: runtime.tensor(np.array(["a"])), "dtype"),
        (lambda: runtime.empty((2,)).view((3,)), "cannot view"),
        (lambda: runtime.empty((2,)).copyfrom(np.ones(1)), "shape"),
        (lambda: runtime.empty((2.5,)), "integers"),
        (lambda: runtime.empty((1,)).copyfrom(["a"]), "cannot copy"),
        (lambda: bool(runtime.empty((2,))), "not one number"),
        (lambda: runtime.device("tpu"), "no device"),
        (lambda: format_values("{0.__class__}", (1,)), "cannot format"),
        (lambda: format_values("{} {}", (1,)), "cannot format"),
    ],
)
def test_misuse_is_refused(make, message):
    with pytest.raises(WeftError, match=message):
        make()


def test_a_name_is_registered_once():
    runtime.register_func("test.registry.first", len)
    with pytest.raises(WeftError, match="already registered"):
        runtime.register_func("test.registry.first", abs)
    runtime.register_func("test.registry.first", override=True)(abs)
    assert runtime.get_global_func("test.registry.first") is abs
    with pytest.raises(WeftError, match=r"did you mean `test\.registry\.first`"):
        runtime.get_global_func("test.registry.frist")
    runtime.remove_global_func("test.registry.first")
    assert runtime.get_global_func("test.registry.first", allow_missing=True) is None
