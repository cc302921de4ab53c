"""Threads for arrays in memory, which need no scheduler."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numba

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
    others = [_pool(os.getpid()).submit(work, items[i::threads]) for i in range(1, threads)]
    return [work(items[::threads]), *(future.result() for future in others)]
