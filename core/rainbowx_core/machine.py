"""What this process may use: cores and memory."""

import ctypes
import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")
# In each version of cgroups: the limit, the use, the statistics, and what begins the names of those for all children.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "memory.stat", ""),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat", "total_"),
)


def _cgroup_numbers(*files: str) -> list[int]:
    """The numbers in this container's control files. Empty where they do not exist, or say 'max'."""
    with suppress(OSError, ValueError):
        return [int(word) for file in files for word in (CGROUP / file).read_text().split()]
    return []


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _cgroup_numbers("cpu.max") or _cgroup_numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(count, math.ceil(quota[0] / quota[1])) if quota and quota[0] > 0 else count


def available_memory() -> int:
    """Bytes. In a container, its limit less what it uses, not counting cached files, which the kernel gives back."""
    available = psutil.virtual_memory().available
    for limit, used, statistics, prefix in _MEMORY_FILES:
        if numbers := _cgroup_numbers(limit, used):
            lines = dict(line.split() for line in (CGROUP / statistics).read_text().splitlines())
            cached = sum(int(lines.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
            return max(1, min(available, numbers[0] - numbers[1] + cached))
    return available


def keep_freed_memory() -> None:
    """Stop glibc from returning large buffers to the kernel, only to fault them in again at the next update."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:
        trim_threshold, mmap_threshold = -1, -3
        mallopt(trim_threshold, 2**30)
        mallopt(mmap_threshold, 2**25)
