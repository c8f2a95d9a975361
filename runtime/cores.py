"""Count the processor cores that this process may use. `export/cores.h` does the same in C."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """The physical cores in this process's affinity mask, limited by its cgroups' CPU quotas.

    Args:
        root: The folder that holds `proc` and `sys`.
    """
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    folder = root / "sys/devices/system/cpu"
    cores = {
        read_setting(folder / f"cpu{index}/topology/thread_siblings_list") or index
        for index in os.sched_getaffinity(0)
    }
    return min([len(cores), *_quotas(root)])


def read_setting(path: Path) -> str:
    """The text of one of the kernel's files; empty if this system does not have it."""
    try:
        return path.read_text("utf-8", errors="replace").strip()
    except OSError:
        return ""


def _quotas(root: Path) -> Iterator[int]:
    """The quota, in cores, of each cgroup of this process and of each of their ancestors.

    A container may have its own cgroup mounted at the top, which the last ancestor then finds.
    """
    for line in read_setting(root / "proc/self/cgroup").splitlines():
        controllers, _, name = line.partition(":")[2].partition(":")
        group = PurePosixPath(name.lstrip("/"))
        if not controllers:
            mount, files = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        for ancestor in (group, *group.parents):
            text = " ".join(read_setting(root / mount / ancestor / file) for file in files)
            quota, _, period = text.partition(" ")
            if quota.isdecimal() and period.isdecimal() and int(quota) and int(period):
                yield math.ceil(int(quota) / int(period))
