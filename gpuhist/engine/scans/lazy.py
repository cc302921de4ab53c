"""Passes over a Dask array, whose chunks may be NumPy or CuPy arrays. Labels stay lazy."""

import operator
import os
import socket
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, product
from typing import Any

import dask
import dask.array
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from gpuhist import backends
from gpuhist.core.blocks import Array, Block, Window
from gpuhist.core.settings import Settings
from gpuhist.engine.labeller import Content
from gpuhist.engine.runners import client_for
from gpuhist.engine.runners.graph import add_up
from gpuhist.engine.runners.machine import cores
from gpuhist.engine.scans.arrays import ArrayScan
from gpuhist.engine.scans.base import Scan
from gpuhist.engine.steps import Step
from gpuhist.engine.trial import Trial
from gpuhist.io.meaning.meaning import Meaning
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read.arrays import beside


class LazyScan(Scan):
    streamed = True

    def __init__(self, raw: Any, mask: Any, meaning: Meaning, settings: Settings) -> None:
        super().__init__("the image", raw.dtype, meaning)
        self._chunks, self._settings = raw.chunks[:2], settings
        plane = tuple(tuple(filter(None, sizes)) for sizes in self._chunks)
        self._arrays = [raw.rechunk((*plane, -1))]
        if mask is not None:
            self._arrays.append(dask.array.asarray(mask).rechunk(plane)[..., None])
        self._window = Window(0, 0, *raw.shape[:2])
        # Dask's threads cannot see the caller's stream, where the chunks may be under way.
        if backends.current_gpu() is not None:
            with suppress(RuntimeError):  # a GPU that has failed must not stop work on the host
                backends.load("cuda").synchronize()
        _settled(raw._meta)

    def total[T](self, step: Step[T], title: str, halo: int = 0) -> T:
        name, tasks = self._tasks(partial(ArrayScan.total, step=step, halo=halo), halo)
        merges, root = add_up([key for key in tasks if key[0] == name])
        graph = HighLevelGraph.from_collections(name, tasks | merges, self._arrays)
        with client_for(self._settings.scheduler, or_current=False) as client:
            total: T = Delayed(root, graph, layer=name).compute(scheduler=client)
        return total

    def render(self, content: Content) -> Any:
        work = partial(ArrayScan.render, content=content.for_job(self._window.size))
        name, tasks = self._tasks(work, content.halo + content.radius)
        graph, raw = HighLevelGraph.from_collections(name, tasks, self._arrays), self._arrays[0]
        meta = backends.holding(raw._meta).xp.empty((0, 0), np.uint8)
        plane = dask.array.Array(graph, name, raw.chunks[:2], meta=meta).rechunk(self._chunks)
        if backends.current_gpu() is None:
            return plane
        return _SettlingArray(plane.dask, plane.name, plane.chunks, meta=meta)

    def _tasks(self, work: Callable[[ArrayScan], object], halo: int) -> tuple[str, dict[Any, Task]]:
        """A task for each chunk, which also gets the edges of its neighbours.

        Not `map_overlap`: it copies each chunk, on a GPU and stream that may not be the chunk's.
        """
        selection, device = self.meaning.selection, self._settings.device
        name = f"gpuhist-{dask.base.tokenize(self._arrays, work, selection, device)}"
        run = _ChunkWork(work, selection, Trial(device, self._window.size // cores(), cores()))
        tops, lefts = ([0, *accumulate(sizes)] for sizes in self._arrays[0].chunks[:2])

        def chunks_in(window: Window) -> dict[tuple[int, int], Window]:
            rows = range(bisect_right(tops, window.top) - 1, bisect_left(tops, window.bottom))
            columns = range(bisect_right(lefts, window.left) - 1, bisect_left(lefts, window.right))
            places = product(rows, columns)
            return {(i, j): Window(tops[i], lefts[j], tops[i + 1], lefts[j + 1]) for i, j in places}

        tasks: dict[Hashable, Task] = {}
        for place, own in chunks_in(self._window).items():
            around, windows, inputs = own.grown(halo) & self._window, [], []
            for other, chunk in chunks_in(around).items():
                windows.append(chunk & around)
                for array in self._arrays:
                    key: Hashable = array.name, *other, 0
                    if other != place:
                        edge, slices = (f"halo-{name}", len(tasks)), windows[-1].within(chunk)
                        key, tasks[edge] = edge, Task(edge, operator.getitem, TaskRef(key), slices)
                    inputs.append(TaskRef(key))
            tasks[name, *place] = Task((name, *place), partial(run, own, windows), *inputs)
        return name, tasks


class _SettlingArray(dask.array.Array):  # type: ignore[misc]
    """`compute` joins chunks in one of Dask's threads. This does so on their GPU, and waits."""

    def __dask_postcompute__(self) -> tuple[Any, tuple[()]]:
        return _joined, ()


def _joined(chunks: Any) -> Array:
    first = next(dask.core.flatten(chunks))
    with backends.holding(first).session(first):
        return _settled(dask.array.core.finalize(chunks))


def _this_process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


@dataclass(frozen=True)
class _ChunkWork:
    """One pass's task. In the caller's process it uses the caller's GPU; a worker has its own."""

    work: Callable[[ArrayScan], object]
    selection: Selection
    trial: Trial
    caller: tuple[str, int] = field(default_factory=_this_process)
    gpu: int | None = field(default_factory=backends.current_gpu)

    def __call__(self, own: Window, windows: list[Window], *arrays: Array) -> object:
        """`arrays` has the pixels of each window, each followed by its mask if there is one."""
        each = len(arrays) // len(windows)
        moves = self.gpu and self.caller == _this_process()
        with backends.load("cuda").xp.cuda.Device(self.gpu) if moves else nullcontext():
            stored = []
            for index, window in enumerate(windows):
                raw, *mask = arrays[index * each : (index + 1) * each]
                stored.append(Block(raw, beside(mask[0][..., 0], raw) if mask else None).at(window))
            meaning, trial = Meaning(self.selection), self.trial
            scan = ArrayScan(
                stored, meaning, device=trial.device, threads=1, window=own, trial=trial
            )
            return _settled(self.work(scan))


def _settled(result: Any) -> Any:
    """A result that any stream may read."""
    home = backends.holding(result)
    with home.session(result):
        home.synchronize()
    return result
