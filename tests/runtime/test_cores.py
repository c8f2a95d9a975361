"""Python and the C library count the usable cores alike, on made-up `/proc` and `/sys` trees."""

import os
import subprocess
from pathlib import Path

import pytest

import weft
from weft.runtime.cores import usable_cores

PROCESSORS = {0, 1, 2, 3, 8, 9}
COUNTER = """
#define _GNU_SOURCE
#include <sched.h>
#define sched_getaffinity(pid, size, set) (memset(set, 0, size), *(long *)set = 0x30f, 0)
#include "cores.h"
int main(int count, char **words) { return usable_cores(words[1]); }
"""
V1 = "5:cpuset:/other\n4:cpu,cpuacct:/a/b\n0::/\n"
CASES = {
    "affinity alone": ("", {}, 6),
    "no quota": ("0::/a\n", {"a/cpu.max": "max 100000"}, 6),
    "version 2": ("0::/\n", {"cpu.max": "250000 100000"}, 3),
    "a large quota": ("0::/\n", {"cpu.max": "900000 100000"}, 6),
    "a parent's quota": ("0::/a/b\n", {"a/cpu.max": "200 100", "a/b/cpu.max": "400 100"}, 2),
    "a sibling's quota": ("0::/a\n", {"b/cpu.max": "100 100"}, 6),
    "version 1": (V1, {"cpu/a/b/cpu.cfs_quota_us": "50", "cpu/a/b/cpu.cfs_period_us": "100"}, 1),
    "in a container": (V1, {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"}, 4),
    "no quota in 1": (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 6),
    "two threads to a core": (
        "",
        {
            f"../../devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 8},{n % 8 + 8}"
            for n in PROCESSORS
        },
        4,
    ),
}


@pytest.fixture(params=CASES)
def expected(request, tmp_path):
    groups, files, count = CASES[request.param]
    for name, text in {"../../../proc/self/cgroup": groups, **files}.items():
        path = Path(os.path.normpath(tmp_path / "sys/fs/cgroup" / name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    return count


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    program = tmp_path_factory.mktemp("cores") / "count"
    folder = Path(weft.runtime.__file__).parent / "export"
    command = ["cc", "-xc", "-", "-I", folder, "-o", program]
    subprocess.run(command, input=COUNTER, text=True, check=True)
    return program


def test_python_counts_the_cores(expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: PROCESSORS)
    assert usable_cores(tmp_path) == expected


@weft.testing.requires_c_compiler
def test_the_c_library_counts_the_cores(expected, tmp_path, counter):
    assert subprocess.run([counter, tmp_path]).returncode == expected
