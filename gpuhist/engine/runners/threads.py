"""Threads for arrays in memory, which need no scheduler."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import numba

from gpuhist.backends import on_current_gpu

Item = TypeVar("Item")
Result = TypeVar("Result")
_NAME = "gpuhist-array"


def cores() -> int:
    """The cores that this process may use, or NUMBA_NUM_THREADS."""
    return int(numba.config.NUMBA_NUM_THREADS)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """By process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(cores(), thread_name_prefix=_NAME)


def in_parallel(
    work: Callable[[Sequence[Item]], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """Deal the items out to threads, of which the caller's is one."""
    # A thread of the pool must not wait for the pool.
    nested = threading.current_thread().name.startswith(_NAME)
    threads = 1 if nested else min(threads, len(items))
    if threads == 1:
        return [work(items)]
    elsewhere = on_current_gpu(work)
    others = [_pool(os.getpid()).submit(elsewhere, items[i::threads]) for i in range(1, threads)]
    try:
        return [work(items[::threads]), *(future.result() for future in others)]
    finally:
        wait(others)  # after a failure, none may go on writing to what the caller holds
