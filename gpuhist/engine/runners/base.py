"""Where the tasks of a pass run: on local threads, or on a cluster."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from gpuhist.backends import on_current_gpu
from gpuhist.core.blocks import Window
from gpuhist.engine.plan import memory_budget, tasks_at_once
from gpuhist.engine.runners.threads import cores
from gpuhist.errors import require_extra

T = TypeVar("T")
Advance = Callable[[int], None]
Progress = Callable[[str, int], Advance]  # starts a pass, given its title and number of pixels


def no_progress(title: str, pixels: int) -> Advance:
    return lambda pixels: None


class Part(NamedTuple):
    """One task's place: a window of one of the job's images."""

    image: int
    window: Window


@dataclass(frozen=True)
class Channel:
    """A running task's link to its job."""

    send: Callable[[Any], None]
    advance: Advance
    stop: threading.Event
    threads: int  # how many tasks this process runs at once

    def check(self) -> None:
        if self.stop.is_set():
            raise CancelledError


Work = Callable[[Part, Channel], T]


class Runner(Protocol):
    @property
    def workers(self) -> int: ...

    def total(self, work: Work[T], parts: Sequence[Part], advance: Advance) -> T:
        """Add the results of all parts."""

    def stream(
        self,
        work: Work[None],
        parts: Sequence[Part],
        advance: Advance,
        receive: Callable[[Any], None],
    ) -> None:
        """Pass what the tasks send to `receive`, one message at a time and each part once."""


class LocalRunner:
    def __init__(self, workers: int) -> None:
        self.workers = workers

    def total(self, work: Work[T], parts: Sequence[Part], advance: Advance) -> T:
        result: T = self._run(work, parts, advance, lambda message: None)
        return result

    def stream(
        self,
        work: Work[None],
        parts: Sequence[Part],
        advance: Advance,
        receive: Callable[[Any], None],
    ) -> None:
        lock = threading.Lock()

        def send(message: Any) -> None:
            with lock:
                receive(message)

        def run(part: Part, channel: Channel) -> int:
            work(part, channel)
            return 1

        self._run(run, parts, advance, send)

    def _run(
        self, work: Work[Any], parts: Sequence[Part], advance: Advance, send: Callable[[Any], None]
    ) -> Any:
        channel = Channel(send, advance, threading.Event(), min(self.workers, len(parts)))
        if len(parts) == 1:
            return work(parts[0], channel)
        import dask.threaded

        from gpuhist.engine.runners.graph import summing_graph

        task = on_current_gpu(lambda part: work(part, channel))
        graph = summing_graph(task, [(part,) for part in parts])
        with ThreadPoolExecutor(self.workers, thread_name_prefix="gpuhist") as pool:
            try:
                return dask.threaded.get(graph.tasks, graph.root, pool=pool)
            finally:
                channel.stop.set()


def local_threads() -> int:
    """The cores that this process may use, within a container's quota."""
    from dask.system import CPU_COUNT

    return min(cores(), int(CPU_COUNT))


def runner_for(
    client: Any, memory: int | str | None, one_task: int, threads: int | None = None
) -> Runner:
    """On the client's cluster or else on local threads, as many at once as `memory` allows."""
    if client is None:
        return LocalRunner(
            tasks_at_once(memory_budget(memory), one_task, threads or local_threads())
        )
    from gpuhist.engine.runners.cluster import ClusterRunner

    return ClusterRunner(client, memory, one_task)


@contextmanager
def client_for(scheduler: Any, or_current: bool = True) -> Iterator[Any]:
    """The Dask client that `scheduler` names, else the current one, else None."""
    if scheduler is None and not (or_current and "distributed" in sys.modules):
        yield None
        return
    require_extra("cluster", "a cluster", "distributed")
    from gpuhist.engine.runners.cluster import connected

    with connected(scheduler) as client:
        yield client
