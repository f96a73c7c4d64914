"""The CPUs and memory that this process may use, which in a container are less than the machine's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def count_usable_cpus() -> int:
    """Return the smaller of the CPU affinity's size and the cgroup's CPU quota, rounded up."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for file_names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        counts += [math.ceil(quota / period) for quota, period in _read_limits("cpu", file_names)]
    return min(counts)


def find_memory_limit_bytes() -> int | None:
    """Return the cgroup's memory limit, or None if it has none below the machine's memory."""
    machine_bytes = psutil.virtual_memory().total
    file_names = ("memory.max", "memory.limit_in_bytes")
    sizes = [size for name in file_names for (size,) in _read_limits("memory", [name])]
    return min((size for size in sizes if size < machine_bytes), default=None)


def _read_limits(controller: str, file_names: list[str]) -> Iterator[list[int]]:
    """Yield the numbers in `file_names` for each cgroup that has a limit. No limit reads "max" or -1."""
    for directory in _list_cgroup_directories(controller):
        with suppress(OSError):
            words = [word for name in file_names for word in (directory / name).read_text().split()]
            if all(word.isdigit() for word in words):
                yield list(map(int, words))


def _list_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and its ancestors, in version 2 and in version 1 of the hierarchy."""
    for line in _MEMBERSHIP_FILE.read_text().splitlines() if _MEMBERSHIP_FILE.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            # A container may have its own cgroup mounted as the root, where only the last path exists.
            path = Path(name.lstrip("/"))
            mount_point = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT
            yield from (mount_point / ancestor for ancestor in (path, *path.parents))
