import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, threading, time, numpy as np, weft
from weft.passes import module_pass
from weft.runtime import forking

def model(n):
    return weft.parse(f'''@R.function
def main(x: R.Tensor(({n}, 8), "float32")):
    return R.nn.softmax(x)''')

def fork_and_compile():
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(int(weft.compile(small)(np.zeros((1, 8), "float32")).numpy()[0, 0] != 1 / 8))
    assert os.waitpid(child, 0)[1] == 0

small, started, finished = model(1), threading.Event(), threading.Event()
"""
WHILE_COMPILING = """
def compile_on():
    while not finished.is_set():
        started.set()
        weft.compile(large)

large = model(100)
threading.Thread(target=compile_on, daemon=True).start()
started.wait()
for pause in (0.01, 0.05, 0.1):
    time.sleep(pause)
    fork_and_compile()
finished.set()
os._exit(0)
"""
WHILE_A_PASS_WAITS_FOR_THE_FORK = """
forking.PATIENCE_SECONDS = 0.1
waits = module_pass(lambda mod, _: (started.set(), finished.wait(), mod)[-1])
threading.Thread(target=lambda: weft.compile(small, pipeline=waits)).start()
started.wait()
fork_and_compile()
finished.set()
"""
INSIDE_A_PASS = """
weft.compile(small, pipeline=module_pass(lambda mod, _: fork_and_compile() or mod))
"""


@pytest.mark.parametrize(
    "scenario",
    [WHILE_COMPILING, WHILE_A_PASS_WAITS_FOR_THE_FORK, INSIDE_A_PASS],
    ids=["compiling", "waiting", "inside"],
)
def test_a_forked_child_compiles(scenario, monkeypatch):
    monkeypatch.setenv("WEFT_CACHE_DIR", "")
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM + scenario], capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
