"""A persistent thread pool for 64-bit POSIX systems.

One loop runs on the pool at a time. A caller that finds it taken runs its loop alone, which makes
the pool re-entrant. Each thread has a share of the iterations, the same from loop to loop so that
data stays in its cache, and takes from the others' shares when its own is done. The caller waits
only for the workers that have joined, never for one that is asleep or descheduled. Workers spin
between loops, and sleep after about a millisecond.
"""

from __future__ import annotations

import ctypes

from ....runtime.native.code import MAX_THREADS
from ..ir_builder import I32, I64, POINTER, Value
from . import externals as c
from .language import (
    Array,
    Cell,
    Int32,
    Int64,
    Pointer,
    Signature,
    Static,
    Struct,
    as_integer,
    as_pointer,
    for_range,
    if_,
    is_null,
    loop,
    noinline_routine,
    return_,
    return_if,
    routine,
    string,
    target,
    variable,
)

TASK = Signature(I32, POINTER, I64, I64, POINTER)
"""`status = task(closure, begin, end, context)` runs some iterations. Zero means success."""

_CHUNKS_PER_THREAD = 8
_SPINS_BEFORE_YIELDING = 256
_SPINS_BEFORE_SLEEPING = 30_000
_WORDS_PER_CURSOR = 16
"""Each cursor has a cache line of its own."""

_ONE_LOOP, _OPEN = 1 << 32, 1 << 31
_state = Cell(Static("state"), I64)
"""The latest loop's number times `_ONE_LOOP`, plus `_OPEN` if workers may still join it, plus the
number of those that have."""


class _JobFields(ctypes.Structure):
    _fields_ = (
        ("task", ctypes.c_void_p),
        ("closure", ctypes.c_void_p),
        ("context", ctypes.c_void_p),
        ("extent", ctypes.c_int64),
        ("chunk", ctypes.c_int64),
        ("threads", ctypes.c_int64),
        ("status", ctypes.c_int32),
    )


class _Job(Struct):
    layout = _JobFields


_job = _Job(Static("job", ctypes.sizeof(_JobFields)))
_cursors = Array(Static("cursors", MAX_THREADS * _WORDS_PER_CURSOR * 8), I64)
"""The next iteration of each thread's share."""
_owner = Cell(Static("owner"), I32)
"""The process whose thread is using the pool, or 0. After a fork, a parent's number is stale."""
_workers_process = Cell(Static("workers_process"), I32)
_wanted_threads = Cell(Static("wanted_threads"), I32)
_planned_threads = Cell(Static("planned_threads"), I32)
_started_threads = Cell(Static("started_threads"), I64)
_generation = Cell(Static("generation"), I32)
"""The number of the current set of workers. Those of an earlier one exit when they notice."""
_sleepers = Cell(Static("sleepers"), I32)
_mutex, _wakeup = Static("mutex", 128), Static("wakeup", 128)


# The caller's side


@routine
def set_num_threads(count: Int32) -> None:
    _wanted_threads.store(count, "monotonic")


@routine
def thread_count() -> Int32:
    """The count that was set; else WEFT_NUM_THREADS; else the number of processors."""
    count = variable(I32, _wanted_threads.load("monotonic"))
    with if_(count.value <= 0):
        text = c.getenv(string("WEFT_NUM_THREADS"))
        with if_(~is_null(text)):
            count.value = c.atoi(text)
        with if_(count.value <= 0):
            count.value = c.get_nprocs()
        set_num_threads(count.value)
    return count.value.intrinsic("smin", MAX_THREADS)


@routine
def run_alone(context: Pointer, task: Pointer, closure: Pointer, extent: Int64) -> Int32:
    """Run all the iterations on this thread."""
    return TASK.call(task, closure, 0, extent.intrinsic("smax", 0), context)


@routine
def parallel_for(context: Pointer, task: Pointer, closure: Pointer, extent: Int64) -> Int32:
    """Run `task` over `range(extent)`, and return the status of a failure, or zero."""
    wanted = thread_count()
    with if_((wanted > 1) & (extent > 1)):
        process, owner = c.getpid(), _owner.load("monotonic")
        with if_(~owner.equals(process)), if_(_owner.replace(owner, process, "acquire")):
            publish(context, task, closure, extent, ensure_workers(process, wanted))
            work(0)
            close()
            status = _job.status
            _owner.store(0, "release")
            return_(status)
    return run_alone(context, task, closure, extent)


@routine
def ensure_workers(process: Int32, wanted: Int32) -> Int64:
    """Start new workers after a fork or a change of the count. Returns their number plus one."""
    is_same_process = _workers_process.value.equals(process)
    return_if(is_same_process & _planned_threads.value.equals(wanted), _started_threads.value)
    with if_(~is_same_process):
        _workers_process.value, _state.value, _sleepers.value = process, 0, 0
        c.pthread_mutex_init(_mutex, None)
        c.pthread_cond_init(_wakeup, None)
    _planned_threads.value, _started_threads.value = wanted, 1
    generation, handle = _generation.update("add", 1, "seq_cst") + 1, variable(I64, 0)
    with for_range(wanted.resize("i64"), start=1) as index:
        error = c.pthread_create(handle, None, worker, as_pointer(_worker_id(generation, index)))
        return_if(~error.equals(0), index)
        c.pthread_detach(handle.value)
        _started_threads.value = index + 1
    return _started_threads.value


def _worker_id(generation: Value, index: Value) -> Value:
    """A worker's argument: its generation and its index, as one number."""
    return generation.resize("i64", signed=False) * MAX_THREADS + index


@routine
def share_start(thread: Int64, extent: Int64, threads: Int64) -> Int64:
    """The first iteration of a thread's share. Earlier threads take the remainder."""
    each, spare = extent.apply("udiv", threads), extent.apply("urem", threads)
    return each * thread + thread.intrinsic("umin", spare)


@routine
def publish(
    context: Pointer, task: Pointer, closure: Pointer, extent: Int64, threads: Int64
) -> None:
    """Describe a loop, open it to the workers, and wake those that sleep."""
    _job.task, _job.closure, _job.context = task, closure, context
    _job.extent, _job.threads, _job.status = extent, threads, 0
    _job.chunk = extent.apply("udiv", threads * _CHUNKS_PER_THREAD).intrinsic("smax", 1)
    with for_range(threads) as thread:
        _cursors[thread * _WORDS_PER_CURSOR] = share_start(thread, extent, threads)
    _state.update("add", _ONE_LOOP + _OPEN, "seq_cst")
    with if_(~_sleepers.load("seq_cst").equals(0)):
        # A worker that holds the mutex has not yet begun to wait, and would miss the broadcast.
        c.pthread_mutex_lock(_mutex)
        c.pthread_mutex_unlock(_mutex)
        c.pthread_cond_broadcast(_wakeup)


@noinline_routine
def work(own: Int64) -> None:
    """Run chunks of this thread's share, then of each other's, until none is left or one fails."""
    task, closure, context = _job.task, _job.closure, _job.context
    extent, chunk, threads = _job.extent, _job.chunk, _job.threads
    with for_range(threads) as step:
        owner = (own + step < threads).select(own + step, own + step - threads)
        cursor = _cursors.cell(owner * _WORDS_PER_CURSOR)
        stop = share_start(owner + 1, extent, threads)
        with loop() as break_if:
            # A load is cheaper than an update, which takes the cache line from its owner.
            break_if(~cursor.load("monotonic").below(stop))
            begin = cursor.update("add", chunk, "monotonic")
            break_if(~begin.below(stop))
            end = (begin + chunk).intrinsic("umin", stop)
            status = TASK.call(task, closure, begin, end, context)
            with if_(~status.equals(0)):
                _job.cell("status").replace(0, status, "monotonic")
                return_()


@routine
def close() -> None:
    """Let no more workers join the loop, and wait for those that have."""
    _state.update("and", ~_OPEN, "seq_cst")
    spins = variable(I32, 0)
    with loop() as break_if:
        break_if(_state.load("acquire").resize("i32").equals(0))
        spins.value = spin(spins.value)


@routine
def spin(spins: Int32) -> Int32:
    """Wait one step, and count it. Now and then give way, in case threads outnumber processors."""
    c.x86_pause() if target().architecture == "x86_64" else c.arm_instruction_barrier(15)
    with if_(((spins + 1) & (_SPINS_BEFORE_YIELDING - 1)).equals(0)):
        c.sched_yield()
    return spins + 1


# A worker's side


@routine
def worker(argument: Pointer) -> Pointer:
    """A thread that helps with each loop, until a new generation of workers replaces it."""
    worker_id = as_integer(argument)
    index = worker_id.apply("urem", MAX_THREADS)
    with loop() as break_if:
        state = _state.update("add", 1, "seq_cst")
        is_current = worker_id.equals(_worker_id(_generation.load("monotonic"), index))
        with if_(is_current & ~(state & _OPEN).equals(0)):
            work(index)
        _state.update("sub", 1, "seq_cst")
        break_if(~is_current)
        await_loop(_loop_number(state))
    return as_pointer(worker_id.like(0))


def _loop_number(state: Value) -> Value:
    return state.apply("udiv", _ONE_LOOP)


@routine
def await_loop(seen: Int64) -> None:
    """Return once a loop other than the one numbered `seen` has been published."""

    def is_new() -> Value:
        return ~_loop_number(_state.load("seq_cst")).equals(seen)

    spins = variable(I32, 0)
    with loop() as break_if:
        return_if(is_new())
        spins.value = spin(spins.value)
        break_if(spins.value >= _SPINS_BEFORE_SLEEPING)
    c.pthread_mutex_lock(_mutex)
    _sleepers.update("add", 1, "seq_cst")
    with loop() as break_if:
        break_if(is_new())
        c.pthread_cond_wait(_wakeup, _mutex)
    _sleepers.update("sub", 1, "seq_cst")
    c.pthread_mutex_unlock(_mutex)
