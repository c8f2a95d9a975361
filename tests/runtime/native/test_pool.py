import ctypes
import gc
import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import weft
from support.kernels import KernelFailure, native
from weft import WeftError
from weft.runtime.native import code, num_threads, set_num_threads

COUNT = """
@T.prim_func
def main(a: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n,), "int64")
    for i in T.parallel(n):
        assert A[i] >= 0, "negative"
        A[i] += 1
"""
WHO = """
@T.prim_func
def main(A: T.Buffer((12,), "uint64")):
    for i in T.parallel(12):
        T.call_extern("int32", "usleep", 10000)
        A[i] = T.call_extern("uint64", "pthread_self")
"""


@pytest.fixture(autouse=True)
def three_threads():
    set_num_threads(3)
    yield
    set_num_threads(None)


def threads_used(who):
    names = np.zeros(12, "uint64")
    who(names)
    return len(set(names))


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_every_iteration_runs_once(threads):
    set_num_threads(threads)
    count = native(COUNT)
    for size in [*range(20), 1001, 100_003]:
        counts = np.zeros(size, "int64")
        for _ in range(5):
            count(counts)
        assert (counts == 5).all()


def test_workers_wake_after_sleeping_and_follow_the_count():
    who = native(WHO)
    assert 1 < threads_used(who) <= 3
    time.sleep(0.2)
    assert 1 < threads_used(who) <= 3
    set_num_threads(1)
    assert threads_used(who) == 1


def test_a_failure_in_any_share_is_reported_and_the_pool_goes_on():
    count = native(COUNT)
    for position in (0, 50_000, 99_999):
        counts = np.zeros(100_000, "int64")
        counts[position] = -1
        with pytest.raises(KernelFailure, match="negative"):
            count(counts)
    counts[:] = 0
    count(counts)
    assert counts.all()


def test_the_pools_code_outlives_the_last_reference_to_it():
    """Python drops that reference as it exits, while the workers may still be spinning."""
    pool = code._Pool(weft.compile(weft.parse(COUNT)).machine_code.support)
    image = weakref.ref(pool.image)
    del pool
    gc.collect()
    assert image() is not None


def test_several_threads_call_at_once():
    count = native(COUNT)

    def work(size):
        counts = np.zeros(size, "int64")
        for _ in range(200):
            count(counts)
        return set(counts)

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(work, [7, 5000, 300, 20_000])) == [{200}] * 4


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_loop_gets_its_own_workers():
    who = native(WHO)
    busy = threading.Thread(target=threads_used, args=(who,))
    busy.start()
    time.sleep(0.01)
    if (child := os.fork()) == 0:
        ctypes.CDLL(None).alarm(20)
        os._exit(threads_used(who))
    busy.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (2, 3)


@pytest.mark.parametrize("text", ["0", "many", "-1", "257", "9" * 5000])
def test_a_bad_thread_count_is_refused(monkeypatch, text):
    set_num_threads(None)
    with monkeypatch.context() as patched, pytest.raises(WeftError, match="WEFT_NUM_THREADS"):
        patched.setenv("WEFT_NUM_THREADS", text)
        num_threads()
