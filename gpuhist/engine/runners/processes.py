"""Processes for many small jobs, whose time goes to Python and so cannot be shared by threads."""

import gc
import signal
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor

from gpuhist.engine.runners.threads import Item, Result
from gpuhist.errors import GpuhistError

PROCESS_BYTES = 400 * 10**6
_ONE_THREAD = {"NUMBA_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_AT_A_TIME = 8
_IDLE_SECONDS = 5  # so that none outlives a killed parent


def in_processes(
    work: Callable[[Item], Result], items: Sequence[Item], count: int
) -> Generator[Result, None, None]:
    """Results in order, with their warnings. The first is made here, while the processes start."""
    from loky import ProcessPoolExecutor  # unlike the standard one, it does not rerun __main__

    pool = ProcessPoolExecutor(count, timeout=_IDLE_SECONDS, initializer=_start, env=_ONE_THREAD)
    futures = []
    try:
        for start in range(1, len(items), _AT_A_TIME):
            futures.append(pool.submit(_with_warnings, work, items[start : start + _AT_A_TIME]))
        yield work(items[0])
        for future in futures:
            results, caught = future.result()
            for warning in caught:
                warnings.warn(warning, stacklevel=2)
            yield from results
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


def _with_warnings(
    work: Callable[[Item], Result], items: Sequence[Item]
) -> tuple[list[Result], list[Warning | str]]:
    with warnings.catch_warnings(record=True) as caught:
        return [work(item) for item in items], [warning.message for warning in caught]
