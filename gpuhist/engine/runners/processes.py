"""Processes for many small tasks, whose time goes to Python and so cannot be shared by threads."""

import gc
import operator
import signal
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any

from gpuhist.engine.runners.base import Advance, Channel, Item, T, Work, tree
from gpuhist.errors import GpuhistError

PROCESS_BYTES = 400 * 10**6
_ONE_THREAD = {"NUMBA_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_AT_A_TIME = 8
_IDLE_SECONDS = 5  # so that none outlives a killed parent


class ProcessRunner:
    def __init__(self, workers: int) -> None:
        self.workers = workers

    def total(self, work: Work[Item, T], items: Sequence[Item], advance: Advance) -> T:
        results: list[T] = []
        self.stream(
            lambda item, channel: channel.send(work(item, channel)), items, advance, results.append
        )
        return tree(results, operator.add)

    def stream(
        self,
        work: Work[Item, None],
        items: Sequence[Item],
        advance: Advance,
        receive: Callable[[Any], None],
    ) -> None:
        """In order, with the tasks' warnings. The first runs here, while the processes start."""
        from loky import ProcessPoolExecutor  # unlike the standard one, it does not rerun __main__

        pool = ProcessPoolExecutor(
            self.workers, timeout=_IDLE_SECONDS, initializer=_start, env=_ONE_THREAD
        )
        groups = [items[start : start + _AT_A_TIME] for start in range(1, len(items), _AT_A_TIME)]
        futures = []
        try:
            futures = [pool.submit(_run, work, group) for group in groups]
            work(items[0], Channel(receive, advance))
            for future, group in zip(futures, groups, strict=True):
                messages, caught = future.result()
                for warning in caught:
                    warnings.warn(warning, stacklevel=2)
                for message in messages:
                    receive(message)
                advance(sum(item.size for item in group))
        except BrokenExecutor:
            raise GpuhistError(
                "a process died, perhaps for lack of memory; run again to go on"
            ) from None
        finally:
            for future in futures:
                future.cancel()
            pool.shutdown()


def _start() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops them, between items
    gc.set_threshold(200_000)


def _run(work: Work[Item, None], items: Sequence[Item]) -> tuple[list[object], list[Warning | str]]:
    messages: list[object] = []
    with warnings.catch_warnings(record=True) as caught:
        for item in items:
            work(item, Channel(messages.append))
    return messages, [warning.message for warning in caught]
