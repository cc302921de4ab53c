"""Passes over a Dask array, whose chunks may be NumPy or CuPy arrays. Labels stay lazy."""

import operator
import os
import socket
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any

import dask
import dask.array
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from gpuhist import backends
from gpuhist.core.blocks import Array
from gpuhist.core.rules import Projection
from gpuhist.core.settings import Settings
from gpuhist.engine.labeller import Labeller
from gpuhist.engine.runners.base import client_for
from gpuhist.engine.runners.threads import cores
from gpuhist.engine.scans.arrays import ArrayScan
from gpuhist.engine.scans.base import Scan
from gpuhist.engine.steps import Step, T
from gpuhist.engine.trial import Trial
from gpuhist.errors import InputError
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read.arrays import beside


class LazyScan(Scan):
    streamed = True
    name = "the image"

    def __init__(self, raw: Any, mask: Any, selection: Selection, settings: Settings) -> None:
        if np.isnan(raw.shape).any():
            raise InputError("the Dask array's shape is unknown; call compute_chunk_sizes() first")
        self.dtype, self.bands = selection.working_dtype(raw.dtype), len(selection.bands)
        self._chunks = raw.chunks[:2]
        plane = tuple(tuple(filter(None, sizes)) for sizes in self._chunks)
        self._raw = raw.rechunk((*plane, -1))
        self._mask = None if mask is None else dask.array.asarray(mask).rechunk(plane)
        self._selection, self._settings = selection, settings
        # Dask's threads cannot see the caller's stream, where the chunks may be under way.
        if backends.current_gpu() is not None:
            with suppress(RuntimeError):  # a GPU that has failed must not stop work on the host
                backends.load("cuda").synchronize()
        _settled(raw._meta)

    def _for_chunks(self, work: Callable[[ArrayScan], Any]) -> "_ChunkWork":
        pixels = self._raw.shape[0] * self._raw.shape[1]
        trial = Trial(self._settings.device, pixels // cores(), cores())
        return _ChunkWork(work, self._selection, trial)

    def total(self, step: Step[T], title: str) -> T:
        chunks = self._raw.to_delayed().ravel()
        masks = [None] * len(chunks) if self._mask is None else self._mask.to_delayed().ravel()
        run = dask.delayed(partial(self._for_chunks(partial(ArrayScan.total, step=step))))
        add = dask.delayed(operator.add)
        parts = list(map(run, chunks, masks))
        while len(parts) > 1:
            parts = [*map(add, parts[::2], parts[1::2]), *parts[len(parts) // 2 * 2 :]]
        with client_for(self._settings.scheduler, or_current=False) as client:
            total: T = parts[0].compute(**({"scheduler": client} if client else {}))
        return total

    def label(self, labeller: Labeller) -> Any:
        plain = Labeller(labeller.projection, labeller.thresholds, labeller.space, labeller.points)
        labels = self._map(partial(ArrayScan.label, labeller=plain.for_job(self._raw.size // 3)))
        if labeller.window > 1:
            labels = _smoothed(labels, labeller)
        return self._finished(labels)

    def level_map(self, projection: Projection) -> Any:
        return self._finished(self._map(partial(ArrayScan.level_map, projection=projection)))

    def _finished(self, plane: Any) -> Any:
        plane = plane.rechunk(self._chunks)
        if backends.current_gpu() is None:
            return plane
        return _SettlingArray(plane.dask, plane.name, plane.chunks, meta=plane._meta)

    def _map(self, work: Callable[[ArrayScan], Array]) -> Any:
        meta = backends.holding(self._raw._meta).xp.empty((0, 0), np.uint8)
        mask = (None, None) if self._mask is None else (self._mask, "yx")
        run = partial(_on_only_chunk, self._for_chunks(work))
        return dask.array.blockwise(
            run, "yx", self._raw, "yxb", *mask, concatenate=False, meta=meta, token="gpuhist"
        )


def _on_only_chunk(work: "_ChunkWork", along_bands: list[Array], mask: Array | None) -> Any:
    """Dask would copy the one chunk that holds all bands, and on whatever GPU its thread has."""
    return work(along_bands[0], mask)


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

    work: Callable[[ArrayScan], Any]
    selection: Selection
    trial: Trial
    caller: tuple[str, int] = field(default_factory=_this_process)
    gpu: int | None = field(default_factory=backends.current_gpu)

    def __dask_tokenize__(self) -> Any:
        return dask.base.tokenize(self.work, self.selection, self.trial.device)

    def __call__(self, raw: Array, mask: Array | None) -> Any:
        moves = self.gpu and self.caller == _this_process()
        with backends.load("cuda").xp.cuda.Device(self.gpu) if moves else nullcontext():
            mask = None if mask is None else beside(mask, raw)
            device, trial = self.trial.device, self.trial
            scan = ArrayScan(raw, mask, self.selection, device, threads=1, trial=trial)
            return _settled(self.work(scan))


def _settled(result: Any) -> Any:
    """A result that any stream may read."""
    home = backends.holding(result)
    with home.session(result):
        home.synchronize()
    return result


def _smoothed(labels: Any, labeller: Labeller) -> Any:
    """The halos are taken from the labels, which are smaller than pixels and made once.

    Not `map_overlap`: it would join chunks on its thread's GPU and stream, which may not be theirs.
    """
    name = f"gpuhist-smooth-{dask.base.tokenize(labels, labeller)}"
    down, across = (list(_neighbours(sizes, labeller.window // 2)) for sizes in labels.chunks)
    tasks: dict[Any, Any] = {}
    for (i, (rows, beside_y)), (j, (columns, beside_x)) in product(
        enumerate(down), enumerate(across)
    ):
        pieces = []
        for (y, their_rows), (x, their_columns) in product(beside_y, beside_x):
            key, chunk = (f"halo-{name}", i, j, y, x), TaskRef((labels.name, y, x))
            tasks[key] = Task(key, operator.getitem, chunk, (their_rows, their_columns))
            pieces.append(TaskRef(key))
        smooth = partial(_smooth, labeller, (rows, columns), len(beside_x))
        tasks[name, i, j] = Task((name, i, j), smooth, *pieces)
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[labels])
    return dask.array.Array(graph, name, labels.chunks, meta=labels._meta)


def _neighbours(
    sizes: tuple[int, ...], radius: int
) -> Iterator[tuple[slice, list[tuple[int, slice]]]]:
    """Along one axis, for each chunk: its place among the pixels within `radius` of it, and the
    number and the part of each chunk that holds those."""
    edges = [0, *accumulate(sizes)]
    for start, stop in pairwise(edges):
        low, high = max(0, start - radius), min(edges[-1], stop + radius)
        chunks = range(bisect_right(edges, low) - 1, bisect_left(edges, high))
        parts = [(n, slice(max(0, low - edges[n]), high - edges[n])) for n in chunks]
        yield slice(start - low, stop - low), parts


def _smooth(labeller: Labeller, place: tuple[slice, slice], across: int, *pieces: Array) -> Array:
    """One chunk, given its `place` among the pieces, which come in rows of `across`."""
    backend, (rows, columns) = backends.holding(pieces[0]), place
    xp = backend.xp
    with backend.session(pieces[0]):
        starts = range(0, len(pieces), across)
        voters = xp.concatenate([xp.concatenate(pieces[at : at + across], axis=1) for at in starts])
        out = xp.empty(voters[rows].shape, np.uint8)
        backend.smooth(
            voters, labeller.window, labeller.majority, rows.start, out, classes=labeller.k
        )
        return _settled(xp.ascontiguousarray(out[:, columns]))
