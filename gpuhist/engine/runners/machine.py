"""The cores and the memory that this process may use."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import numba

_GB = 10**9
RESERVED_BYTES = 400 * 10**6  # the interpreter, the libraries, GDAL's cache and the solver
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@cache
def cores() -> int:
    """Those that it may run on, or NUMBA_NUM_THREADS; within a container's quota."""
    limits = [int(numba.config.NUMBA_NUM_THREADS)]
    for group in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
                limits += [math.ceil(quota / period)] if quota > 0 else []
    return min(limits)


def memory_budget(asked: int | str | None, limit: int | None = None) -> int:
    """What was asked for or the default, and never most of a container's, job's or worker's."""
    free, limits = _memory(second=int(time.monotonic()))
    # Each core gets room for its task, and the rest keeps tiles. Other jobs may start meanwhile.
    default = min(3.5 * _GB + cores() * _GB / 4, max(free / 4, min(2 * _GB, free / 2)))
    return min([int(asked or default), *(size * 7 // 10 for size in (*limits, limit) if size)])


@lru_cache(maxsize=1)
def _memory(second: int) -> tuple[int, list[int]]:
    """What is free, and the cgroups' limits. A batch asks too often to look each time."""
    import psutil

    limits = []
    for group in _cgroups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((group / name).read_text()))
    return psutil.virtual_memory().available, limits


def tasks_at_once(budget: int, one_task: int, threads: int) -> int:
    return max(1, min(threads, (budget - RESERVED_BYTES) // one_task))


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's and those above it: SLURM limits the job, and runs a step in it."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 lists none
            own = Path(name.lstrip("/"))
            yield from (_CGROUP_ROOT / controllers / group for group in (own, *own.parents))
