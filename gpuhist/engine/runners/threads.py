"""Running tasks on this process's threads, of which the caller's is one."""

import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import numpy as np

from gpuhist.backends import on_current_gpu
from gpuhist.engine.runners.base import Advance, Channel, ignore, tree


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """By process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(1024, thread_name_prefix="gpuhist")  # it starts those that are used


# Once glibc has freed a buffer of this size, it keeps smaller ones for reuse. Otherwise it returns
# each block's memory to the system, which clears every page again for the next.
np.empty(30 << 20, np.uint8)


class ThreadRunner:
    def __init__(self, workers: int) -> None:
        self.workers = workers

    def total[Item, T](
        self, work: Callable[[Item, Channel], T], items: Sequence[Item], advance: Advance = ignore
    ) -> T:
        total = _Sum[T](len(items))
        self._run(lambda at, channel: total.add(at, work(items[at], channel)), len(items), advance)
        return total.result()

    def stream[Item](
        self,
        work: Callable[[Item, Channel], None],
        items: Sequence[Item],
        advance: Advance = ignore,
        receive: Callable[[Any], None] = ignore,
    ) -> None:
        lock = threading.Lock()

        def send(message: object) -> None:
            with lock:
                receive(message)

        self._run(lambda at, channel: work(items[at], channel), len(items), advance, send)

    def _run(
        self,
        task: Callable[[int, Channel], None],
        count: int,
        advance: Advance,
        send: Callable[[Any], None] = ignore,
    ) -> None:
        channel = Channel(send, advance, threads=min(self.workers, count))
        waiting, errors = iter(range(count)), []

        def take_tasks() -> None:
            try:
                for number in waiting:
                    channel.check()
                    task(number, channel)
            except BaseException as error:
                errors.append(error)
                channel.stop.set()

        if channel.threads < 2:
            for number in waiting:
                task(number, channel)
            return
        pool, elsewhere = _pool(os.getpid()), on_current_gpu(take_tasks)
        others: list[Future[None]] = []
        try:
            others += (pool.submit(elsewhere) for _ in range(1, channel.threads))
            take_tasks()
            wait(others)
        except KeyboardInterrupt:
            if len(others) + 1 < channel.threads:  # at exit, it would not end a thread just begun
                _pool.cache_clear()
                pool.shutdown(wait=False)
            raise
        finally:
            channel.stop.set()
            wait(others)  # after Ctrl-C too, none may go on writing to what the caller holds
        if errors:
            raise errors[0]


class _Sum[T]:
    """Adds results as they come, in the order of the tree, so that timing changes no sum."""

    def __init__(self, count: int) -> None:
        self._above: dict[int, tuple[int, int, int]] = {}  # a node's parent, and both its children
        self._waiting: dict[int, Any] = {}
        self._lock, nodes = threading.Lock(), itertools.count(count)

        def join(first: int, second: int) -> int:
            self._above[first] = self._above[second] = next(nodes), first, second
            return self._above[first][0]

        self._root = tree(range(count), join)

    def add(self, node: int, value: T) -> None:
        while True:
            with self._lock:
                self._waiting[node] = value
                if node == self._root or not self._waiting.keys() >= set(self._above[node][1:]):
                    return
                node, *children = self._above[node]
                first, second = map(self._waiting.pop, children)
            value = first + second
            del first, second

    def result(self) -> T:
        total: T = self._waiting[self._root]
        return total
