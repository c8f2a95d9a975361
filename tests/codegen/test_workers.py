import sys
from contextlib import closing

import pytest

from weft.codegen import workers
from weft.codegen.llvm import CodegenError
from weft.codegen.llvm.jobs import compile_request, submit_ir
from weft.codegen.llvm.target_machine import object_code
from weft.runtime.cpu import host_cpu

TEXTS = [f"define i32 @f{n}() {{\n  ret i32 {n}\n}}\n" for n in range(4)]


def compiled(texts, wait=True):
    """The objects, and how many of them a worker made."""
    with closing(workers.Workers(compile_request, 1)) as pool:
        for text in texts:
            submit_ir(pool, text, host_cpu())
        made = sum(job.result() is not None for _, job in pool._tasks if job and wait)
        return pool.results(), made


def expected():
    return [object_code(text, host_cpu()) for text in TEXTS]


def test_a_worker_makes_the_objects_that_this_process_would():
    assert compiled(TEXTS) == (expected(), len(TEXTS))


def test_what_no_worker_has_begun_is_compiled_here_and_keeps_its_place():
    assert compiled(TEXTS, wait=False)[0] == expected()


@pytest.mark.parametrize(
    "start", ["pass", "import sys; sys.stdout.buffer.write(bytes([99] + [0] * 12))"]
)
def test_a_worker_that_dies_or_stops_halfway_loses_nothing(monkeypatch, start):
    monkeypatch.setattr(workers, "_START", start)
    assert compiled(TEXTS) == (expected(), 0)


@pytest.mark.parametrize("executable", ["", "/nowhere/python3", "/bin/false"])
def test_without_a_python_to_start_there_are_no_workers(monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    assert compiled(TEXTS) == (expected(), 0)


def test_an_error_that_a_worker_meets_is_raised_here():
    with pytest.raises(CodegenError, match="cannot read"):
        compiled([TEXTS[0], "no IR", TEXTS[1]])
