"""The allocator and the thread pool, each routine called directly.

`tests/runtime/native/test_pool.py` runs the pool under compiled kernels, forks included.
"""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from support.routines import load, routines_of
from weft.codegen.llvm.routines import allocator, context, pool

TASK = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, *[ctypes.c_int64] * 2, ctypes.c_void_p)
CLOSURE, CONTEXT = 11, 22


@pytest.fixture
def code():
    """A copy of its own for each test, so that each starts from the state after loading."""
    return load(routines_of(allocator, pool, context))


class Recorder:
    """A task that notes the iterations that it is given, and fails at one."""

    def __init__(self, failing=None):
        self.ranges, self.failing, self.task = [], failing, TASK(self.run)
        self.address = ctypes.cast(self.task, ctypes.c_void_p).value

    def run(self, closure, begin, end, context):
        self.ranges.append(range(begin, end))
        return 9 * (self.failing in self.ranges[-1]) + ((closure, context) != (CLOSURE, CONTEXT))

    @property
    def iterations(self):
        return [i for each in self.ranges for i in each]


@pytest.mark.parametrize("size", [0, 1, 65536, 65537, 1 << 28, (1 << 28) + 1])
def test_a_block_is_aligned_and_only_a_large_one_is_kept(code, size):
    block = code.allocate(size)
    assert block % allocator.ALIGNMENT == 0
    ctypes.memset(block + max(size - 1, 0), 1, min(size, 1))
    has_shelf = ctypes.c_void_p.from_address(block - 16).value is not None
    assert has_shelf == (65536 < size <= 1 << 28)
    code.release(block), code.release(None)


def test_a_kept_block_serves_its_whole_class_and_no_other(code):
    code.release(first := code.allocate(70_000))
    larger, same = code.allocate(131_073), code.allocate(131_072)
    assert larger != first == same
    ctypes.memset(same, 1, 131_072)
    assert code.allocate(131_072) != same


def test_a_shelf_holds_each_block_once_and_overflows_to_the_system(code):
    blocks = [code.allocate(70_000) for _ in range(allocator.SLOTS + 2)]
    for block in blocks:
        code.release(block)
    assert [code.allocate(70_000) for _ in range(allocator.SLOTS)] == blocks[: allocator.SLOTS]


def test_too_much_memory_gives_null(code):
    assert (code.allocate(1 << 62), code.allocate(-1), code.new_block(-1, None)) == (None,) * 3


def test_the_context_lists_the_services_in_order(code):
    services = code.parallel_for, code.allocate, code.release, code.refuse_packed_call
    table = (ctypes.c_void_p * 4).from_address(code.context())
    assert list(table) == [each.address for each in services]
    assert code.refuse_packed_call(None, None, None) != 0


@pytest.mark.parametrize(("text", "count"), [("3", 3), ("1000", 256), ("0", None), ("many", None)])
def test_the_thread_count_comes_from_the_environment_until_it_is_set(
    code, monkeypatch, text, count
):
    monkeypatch.setenv("WEFT_NUM_THREADS", text)
    assert code.thread_count() == (count or min(ctypes.CDLL(None).get_nprocs(), 256))
    code.set_num_threads(5)
    assert code.thread_count() == 5


def test_shares_are_even_and_cover_the_loop(code):
    for extent in (0, 1, 7, 100, (1 << 63) - 1):
        for threads in (1, 3, 8, 256):
            starts = [code.share_start(thread, extent, threads) for thread in range(threads + 1)]
            lengths = {b - a for a, b in pairwise(starts)}
            assert (starts[0], starts[-1]) == (0, extent) and max(lengths) - min(lengths) <= 1


def test_a_thread_does_its_own_share_first_and_then_the_others(code):
    recorder = Recorder()
    code.publish(CONTEXT, recorder.address, CLOSURE, 100, 3)
    code.work(1), code.work(0), code.close()
    assert recorder.iterations == [*range(34, 100), *range(34)]
    assert max(map(len, recorder.ranges)) == 100 // (3 * 8)


def test_a_waiting_thread_wakes_at_the_next_loop(code):
    assert code.ensure_workers(1, 1) == 1
    assert [code.spin(spins) for spins in (0, 255)] == [1, 256]
    waiter = threading.Thread(target=code.await_loop, args=(0,))
    waiter.start()
    waiter.join(0.05)
    assert waiter.is_alive()
    code.publish(CONTEXT, None, CLOSURE, 0, 1)
    waiter.join(60)
    assert not waiter.is_alive()


def test_a_worker_of_an_earlier_crew_exits_without_working(code):
    recorder = Recorder()
    code.ensure_workers(1, 1)
    code.publish(CONTEXT, recorder.address, CLOSURE, 10, 2)
    assert code.worker(1) is None and not recorder.ranges
    code.close()


@pytest.mark.parametrize("threads", [1, 4])
def test_a_loop_runs_each_iteration_once_and_reports_a_failure(code, threads):
    code.set_num_threads(threads)

    def run(extent):
        recorder = Recorder()
        assert code.parallel_for(CONTEXT, recorder.address, CLOSURE, extent) == 0
        assert sorted(recorder.iterations) == list(range(extent))

    with ThreadPoolExecutor(3) as callers:
        list(callers.map(run, [-1, 0, 1, 2, 3, 1000] * 3))
    failing = Recorder(failing=777)
    assert code.parallel_for(CONTEXT, failing.address, CLOSURE, 1000) == 9
    assert code.run_alone(CONTEXT, failing.address, CLOSURE, 1000) == 9
    run(50)
