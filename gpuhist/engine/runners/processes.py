"""Processes for many small tasks, whose time goes to Python and so cannot be shared by threads."""

import gc
import operator
import signal
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from gpuhist.engine.runners.base import Advance, Channel, Sized, Work, tree
from gpuhist.errors import GpuhistError

PROCESS_BYTES = 400 * 10**6
_ONE_THREAD = {"NUMBA_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_AT_A_TIME, _QUEUED = 4, 3  # items in a group, and groups for each process
_IDLE_SECONDS = 5  # so that none outlives a killed parent

_Outcome = tuple[list[object], list[Warning | str]]


class ProcessRunner:
    def __init__(self, workers: int) -> None:
        self.workers = workers

    def total[Item: Sized, T](
        self, work: Work[Item, T], items: Sequence[Item], advance: Advance
    ) -> T:
        results: list[T] = []
        self.stream(
            lambda item, channel: channel.send(work(item, channel)), items, advance, results.append
        )
        return tree(results, operator.add)

    def stream[Item: Sized](
        self,
        work: Work[Item, None],
        items: Sequence[Item],
        advance: Advance,
        receive: Callable[[Any], None],
    ) -> None:
        """In order, with the tasks' warnings. This process is one of the workers."""
        from loky import ProcessPoolExecutor  # unlike the standard one, it does not rerun __main__

        others = self.workers - 1
        pool = ProcessPoolExecutor(
            others, timeout=_IDLE_SECONDS, initializer=_start, env=_ONE_THREAD
        )
        begun: deque[tuple[Future[_Outcome], Sequence[Item]]] = deque()

        def hand_over(wait: bool) -> None:
            while begun and (wait or begun[0][0].done()):
                messages, caught = begun[0][0].result()
                for warning in caught:
                    warnings.warn(warning, stacklevel=2)
                for message in messages:
                    receive(message)
                advance(sum(item.size for item in begun.popleft()[1]))

        sent: list[Future[_Outcome]] = []
        try:
            for start in range(0, len(items), _AT_A_TIME):
                group = items[start : start + _AT_A_TIME]
                sent = [future for future in sent if not future.done()]
                if len(sent) < _QUEUED * others:
                    sent.append(future := pool.submit(_run, work, group))
                else:
                    (future := Future[_Outcome]()).set_result(_run(work, group))
                begun.append((future, group))
                hand_over(wait=False)
            hand_over(wait=True)
        except BrokenExecutor:
            raise GpuhistError(
                "a process died, perhaps for lack of memory; run again to go on"
            ) from None
        finally:
            for future in sent:
                future.cancel()
            pool.shutdown(kill_workers=all(future.done() for future in sent))  # exits are slow


def _start() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops them, between items
    gc.set_threshold(200_000)


def _run[Item: Sized](work: Work[Item, None], items: Sequence[Item]) -> _Outcome:
    messages: list[object] = []
    with warnings.catch_warnings(record=True) as caught:
        for item in items:
            work(item, Channel(messages.append))
    return messages, [warning.message for warning in caught]
