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
from ..text import I32, I64, POINTER, Value
from . import externals as c
from .language import (
    Cell,
    Int32,
    Int64,
    Pointer,
    Row,
    Signature,
    Static,
    Struct,
    as_integer,
    as_pointer,
    counting,
    give,
    give_if,
    is_null,
    repeating,
    routine,
    shared_routine,
    string,
    target,
    variable,
    when,
)

TASK = Signature(I32, POINTER, I64, I64, POINTER)
"""`status = task(closure, begin, end, context)` runs some iterations, and gives zero on success."""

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
_cursors = Row(Static("cursors", MAX_THREADS * _WORDS_PER_CURSOR * 8), I64)
"""The next iteration of each thread's share."""
_user = Cell(Static("user"), I32)
"""The process whose thread is using the pool, or 0. After a fork, a parent's number is stale."""
_workers_process = Cell(Static("workers_process"), I32)
_wanted_threads = Cell(Static("wanted_threads"), I32)
_planned_threads = Cell(Static("planned_threads"), I32)
_started_threads = Cell(Static("started_threads"), I64)
_crew = Cell(Static("crew"), I32)
"""The number of the current set of workers. Those of an earlier crew exit when they notice."""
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
    with when(count.value <= 0):
        text = c.getenv(string("WEFT_NUM_THREADS"))
        with when(~is_null(text)):
            count.value = c.atoi(text)
        with when(count.value <= 0):
            count.value = c.get_nprocs()
        set_num_threads(count.value)
    return count.value.intrinsic("smin", MAX_THREADS)


@routine
def run_alone(context: Pointer, task: Pointer, closure: Pointer, extent: Int64) -> Int32:
    """Run all the iterations on this thread."""
    return TASK.call(task, closure, 0, extent.intrinsic("smax", 0), context)


@routine
def parallel_for(context: Pointer, task: Pointer, closure: Pointer, extent: Int64) -> Int32:
    """Run `task` over `range(extent)`, and give the status of a failure, or zero."""
    wanted = thread_count()
    with when((wanted > 1) & (extent > 1)):
        process, user = c.getpid(), _user.load("monotonic")
        with when(~user.equals(process)), when(_user.replace(user, process, "acquire")):
            publish(context, task, closure, extent, ensure_workers(process, wanted))
            work(0)
            close()
            status = _job.status
            _user.store(0, "release")
            give(status)
    return run_alone(context, task, closure, extent)


@routine
def ensure_workers(process: Int32, wanted: Int32) -> Int64:
    """Start a new crew after a fork or a change of the count. Gives its size, with the caller."""
    is_same_process = _workers_process.value.equals(process)
    give_if(is_same_process & _planned_threads.value.equals(wanted), _started_threads.value)
    with when(~is_same_process):
        _workers_process.value, _state.value, _sleepers.value = process, 0, 0
        c.pthread_mutex_init(_mutex, None)
        c.pthread_cond_init(_wakeup, None)
    _planned_threads.value, _started_threads.value = wanted, 1
    crew, handle = _crew.update("add", 1, "seq_cst") + 1, variable(I64, 0)
    with counting(wanted.resize("i64"), start=1) as index:
        error = c.pthread_create(handle, None, worker, as_pointer(_badge(crew, index)))
        give_if(~error.equals(0), index)
        c.pthread_detach(handle.value)
        _started_threads.value = index + 1
    return _started_threads.value


def _badge(crew: Value, index: Value) -> Value:
    """What a worker is told when it starts: its crew and its index, as one number."""
    return crew.resize("i64", signed=False) * MAX_THREADS + index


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
    with counting(threads) as thread:
        _cursors[thread * _WORDS_PER_CURSOR] = share_start(thread, extent, threads)
    _state.update("add", _ONE_LOOP + _OPEN, "seq_cst")
    with when(~_sleepers.load("seq_cst").equals(0)):
        # A worker that holds the mutex has not yet begun to wait, and would miss the broadcast.
        c.pthread_mutex_lock(_mutex)
        c.pthread_mutex_unlock(_mutex)
        c.pthread_cond_broadcast(_wakeup)


@shared_routine
def work(own: Int64) -> None:
    """Run chunks of this thread's share, then of each other's, until none is left or one fails."""
    task, closure, context = _job.task, _job.closure, _job.context
    extent, chunk, threads = _job.extent, _job.chunk, _job.threads
    with counting(threads) as step:
        owner = (own + step < threads).select(own + step, own + step - threads)
        cursor = _cursors.cell(owner * _WORDS_PER_CURSOR)
        stop = share_start(owner + 1, extent, threads)
        with repeating() as stop_if:
            # A look is cheaper than a claim, which takes the cache line from its owner.
            stop_if(~cursor.load("monotonic").below(stop))
            begin = cursor.update("add", chunk, "monotonic")
            stop_if(~begin.below(stop))
            end = (begin + chunk).intrinsic("umin", stop)
            status = TASK.call(task, closure, begin, end, context)
            with when(~status.equals(0)):
                _job.cell("status").replace(0, status, "monotonic")
                give()


@routine
def close() -> None:
    """Let no more workers join the loop, and wait for those that have."""
    _state.update("and", ~_OPEN, "seq_cst")
    spins = variable(I32, 0)
    with repeating() as stop_if:
        stop_if(_state.load("acquire").resize("i32").equals(0))
        spins.value = spin(spins.value)


@routine
def spin(spins: Int32) -> Int32:
    """Wait one step, and count it. Now and then give way, in case threads outnumber processors."""
    c.x86_pause() if target().architecture == "x86_64" else c.arm_instruction_barrier(15)
    with when(((spins + 1) & (_SPINS_BEFORE_YIELDING - 1)).equals(0)):
        c.sched_yield()
    return spins + 1


# A worker's side


@routine
def worker(argument: Pointer) -> Pointer:
    """A thread that helps with each loop, until a new crew replaces its own."""
    badge = as_integer(argument)
    index = badge.apply("urem", MAX_THREADS)
    with repeating() as stop_if:
        state = _state.update("add", 1, "seq_cst")
        is_employed = badge.equals(_badge(_crew.load("monotonic"), index))
        with when(is_employed & ~(state & _OPEN).equals(0)):
            work(index)
        _state.update("sub", 1, "seq_cst")
        stop_if(~is_employed)
        await_loop(_loop_number(state))
    return as_pointer(badge.like(0))


def _loop_number(state: Value) -> Value:
    return state.apply("udiv", _ONE_LOOP)


@routine
def await_loop(seen: Int64) -> None:
    """Return once a loop other than the one numbered `seen` has been published."""

    def is_new() -> Value:
        return ~_loop_number(_state.load("seq_cst")).equals(seen)

    spins = variable(I32, 0)
    with repeating() as stop_if:
        give_if(is_new())
        spins.value = spin(spins.value)
        stop_if(spins.value >= _SPINS_BEFORE_SLEEPING)
    c.pthread_mutex_lock(_mutex)
    _sleepers.update("add", 1, "seq_cst")
    with repeating() as stop_if:
        stop_if(is_new())
        c.pthread_cond_wait(_wakeup, _mutex)
    _sleepers.update("sub", 1, "seq_cst")
    c.pthread_mutex_unlock(_mutex)
