"""Parsing and printing leave the process's settings as they found them, also under threads."""

import gc
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import weft
from weft.runtime.process_state import SharedSetting

TEXT = '@T.prim_func\ndef f(A: T.Buffer((4,), "int32")):\n    "\\d"\n    A[0] = 1\n'


def settings():
    return gc.isenabled(), gc.get_threshold(), sys.getrecursionlimit(), list(warnings.filters)


def test_many_threads_parse_and_print():
    def work(turn):
        with suppress(weft.WeftError):
            return weft.parse(TEXT + "    nope\n" * (turn % 2)).script()

    work(0)
    before, interval = settings(), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            printed = set(pool.map(work, range(400)))
    finally:
        sys.setswitchinterval(interval)
    assert printed == {work(0), None}
    assert settings() == before


def test_a_setting_lasts_until_the_last_thread_leaves():
    events, entered, release = [], threading.Event(), threading.Event()

    @contextmanager
    def change():
        events.append("set")
        yield
        events.append("undone")

    def hold():
        with setting:
            entered.set()
            release.wait()

    setting, other = SharedSetting(change), threading.Thread(target=hold)
    with setting:
        other.start()
        entered.wait()
    during = list(events)
    release.set()
    other.join()
    assert (during, events) == (["set"], ["set", "undone"])


def test_a_scripts_odd_escape_gives_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert weft.parse(TEXT).params[0].name == "A"
