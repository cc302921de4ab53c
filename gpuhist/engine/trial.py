"""The device `auto` for host data: a long pass tries one of its blocks on both devices."""

import logging
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from functools import cache, lru_cache, partial
from importlib.util import find_spec
from statistics import fmean
from time import perf_counter
from typing import Any

import numpy as np

from gpuhist import backends
from gpuhist.backends import Backend
from gpuhist.core.blocks import Block, Window
from gpuhist.core.rules import Load, has_levels
from gpuhist.engine import steps
from gpuhist.engine.steps import Share, Step
from gpuhist.errors import DeviceError

# These say only when a trial is worth holding. Its own clock says which device wins.
START_SECONDS = 1.0  # allowed for importing CuPy and starting CUDA
TRIAL_SECONDS = 0.2  # a shorter pass cannot repay a trial
LEAST_BLOCKS = 20  # for each thread: timing the CPU takes two


@dataclass
class _Process:
    cpu_seconds: float = 0.0  # what its long passes would take, so far
    gpu_failed: bool = False


_process = _Process()
_one_at_a_time = threading.Lock()  # also holds a pass's other tasks still while it is timed


@dataclass(frozen=True)
class Trial:
    """Finds the backend for one pass. Each process that runs its tasks decides once."""

    device: str
    pixels: int  # for each thread
    threads: int  # of this process
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def run[T](
        self,
        task: Callable[[Backend], T],
        step: Step[object],
        read: Callable[[Window], Block],
        tried: Window,
    ) -> T:
        """Run `task` on the better device, and again on the CPU if `auto`'s GPU fails it.

        `step` runs the same loops as the task, and is tried on the host block `read(tried)`.
        """
        if self.device != "auto":
            return task(backends.choose(self.device))
        if self.pixels >= LEAST_BLOCKS * tried.size and self._gpu_wins(step, partial(read, tried)):
            try:
                return task(backends.load("cuda"))
            except DeviceError as error:
                with _one_at_a_time:
                    _give_up(str(error.__cause__ or error))
        return task(backends.load("cpu"))

    def _gpu_wins(self, step: Step[object], read: Callable[[], Block]) -> bool:
        if not _has_cupy():
            return False
        with _one_at_a_time:
            if _process.gpu_failed:
                return False
            verdict = _verdict(self.token)
            if not verdict:
                block = read()
                if block.valid is not None and not block.valid.any():
                    return False  # it would prove nothing; a later task's block may
                verdict.append(self._is_worth_holding(step, block) and self._hold(step, block))
            return verdict[0]

    def _is_worth_holding(self, step: Step[object], block: Block) -> bool:
        sums = getattr(step, "func", None) in (steps.moments, steps.class_moments)
        if sums and not has_levels(block.pixels.dtype):
            return False  # rounded sums depend on their order, and the map must not on a clock
        blocks = self.pixels / int(block.pixels[..., 0].size)
        seconds = _cpu_seconds(step, block, self.pixels) * blocks
        if seconds < TRIAL_SECONDS:
            return False
        _process.cpu_seconds += seconds
        return _process.cpu_seconds >= START_SECONDS

    def _hold(self, step: Step[object], block: Block) -> bool:
        if reason := backends.why_no_cuda():
            return _give_up(reason)
        (expected, *_), cpu_seconds = self._race(backends.load("cpu"), step, block)
        try:
            results, gpu_seconds = self._race(backends.load("cuda"), step, block)
        except Exception as error:  # the CPU has just done the same work, so the GPU is at fault
            return _give_up(f"a trial failed ({error.__cause__ or error})")
        if not all(_same(result, expected) for result in results):
            return _give_up("in a trial, its results differed from the CPU's")
        logging.getLogger("gpuhist").debug(
            "A block takes %.3g s on the CPU and %.3g s on the GPU.", cpu_seconds, gpu_seconds
        )
        return gpu_seconds < cpu_seconds

    def _race[T](self, backend: Backend, step: Step[T], block: Block) -> tuple[list[T], float]:
        """Each thread's result, and the time for a block. All run at once, as they share a GPU."""

        def run(thread: int) -> tuple[T, float]:
            clock: list[float] = []
            with backend.session():
                result = step(Share(backend, _repeated(backend, block, 3, clock), self.pixels))
            return result, (clock[2] - clock[0]) / 2

        with ThreadPoolExecutor(self.threads) as pool:
            runs = list(pool.map(backends.on_current_gpu(run), range(self.threads)))
        return [result for result, _ in runs], fmean(seconds for _, seconds in runs)


@cache
def _has_cupy() -> bool:
    return find_spec("cupy") is not None


@lru_cache(maxsize=256)
def _verdict(token: str) -> list[bool]:
    """A place for whether the GPU won. Tasks may hold copies of their trial, so it is kept here."""
    return []


def _give_up(reason: str) -> bool:
    if not _process.gpu_failed:
        _process.gpu_failed = True
        backends.note_cpu(reason)
    return False


def _repeated(backend: Backend, block: Block, times: int, clock: list[float]) -> Iterator[Load]:
    """One block as a share's blocks. The clock starts after the first, which may compile."""
    for _ in range(times):
        yield partial(backends.brought, block, backend)
        backend.synchronize()
        clock.append(perf_counter())


class _Timed(Exception):
    """Ends a step whose result is not wanted."""


def _cpu_seconds(step: Step[object], block: Block, pixels: int) -> float:
    cpu = backends.load("cpu")
    clock: list[float] = []

    def blocks() -> Iterator[Load]:
        yield from _repeated(cpu, block, 2, clock)
        raise _Timed

    with suppress(_Timed):
        step(Share(cpu, blocks(), pixels))
    return clock[1] - clock[0]


def _same(one: Any, other: Any) -> bool:
    if is_dataclass(one):
        return _same(tuple(vars(one).values()), tuple(vars(other).values()))
    if isinstance(one, tuple | list):
        return len(one) == len(other) and all(map(_same, one, other))
    return np.array_equal(one, other)
