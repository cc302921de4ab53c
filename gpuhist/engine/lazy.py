"""Passes over a Dask array, whose chunks may be NumPy or CuPy arrays. Labels stay lazy."""

import operator
from functools import partial
from typing import Any

import dask
import dask.array
import numpy as np

from gpuhist import backends
from gpuhist.blocks import Array
from gpuhist.engine.arrays import ArrayScan
from gpuhist.engine.labeller import Labeller
from gpuhist.engine.runners import client_for
from gpuhist.engine.scan import Scan
from gpuhist.engine.steps import Step, T
from gpuhist.errors import InputError
from gpuhist.io.arrays import beside
from gpuhist.io.validity import Selection
from gpuhist.rules import Projection
from gpuhist.settings import Settings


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
        self._scan = partial(_chunk_scan, selection=selection, device=settings.device)
        self._scheduler = settings.scheduler

    def total(self, step: Step[T], title: str) -> T:
        chunks = self._raw.to_delayed().ravel()
        masks = [None] * len(chunks) if self._mask is None else self._mask.to_delayed().ravel()
        run, add = dask.delayed(partial(_run_step, self._scan, step)), dask.delayed(operator.add)
        parts = list(map(run, chunks, masks))
        while len(parts) > 1:
            parts = [*map(add, parts[::2], parts[1::2]), *parts[len(parts) // 2 * 2 :]]
        with client_for(self._scheduler, or_current=False) as client:
            total: T = parts[0].compute(**({"scheduler": client} if client else {}))
        return total

    def label(self, labeller: Labeller) -> Any:
        plain = Labeller(labeller.projection, labeller.thresholds, labeller.space, labeller.points)
        labels = self._map(partial(_label, self._scan, plain.for_job(self._raw.size // 3)))
        if labeller.window > 1:
            # The rim is taken from the labels, which are smaller than pixels and made once.
            depth = {axis: min(labeller.window // 2, n) for axis, n in enumerate(labels.shape)}
            smooth = partial(_smooth, labeller.window, labeller.majority)
            labels = labels.map_overlap(smooth, depth, boundary="none", meta=labels._meta)
        return labels.rechunk(self._chunks)

    def level_map(self, projection: Projection) -> Any:
        return self._map(partial(_level_map, self._scan, projection)).rechunk(self._chunks)

    def _map(self, function: Any) -> Any:
        meta = backends.holding(self._raw._meta).xp.empty((0, 0), np.uint8)
        mask = (None, None) if self._mask is None else (self._mask, "yx")
        return dask.array.blockwise(
            function, "yx", self._raw, "yxb", *mask, concatenate=True, meta=meta, token="gpuhist"
        )


def _chunk_scan(raw: Array, mask: Array | None, selection: Selection, device: str) -> ArrayScan:
    return ArrayScan(raw, None if mask is None else beside(mask, raw), selection, device, threads=1)


def _run_step(scan: Any, step: Step[T], raw: Array, mask: Array | None) -> T:
    result: T = scan(raw, mask).total(step)
    return result


def _label(scan: Any, labeller: Labeller, raw: Array, mask: Array | None) -> Array:
    return scan(raw, mask).label(labeller)


def _level_map(scan: Any, projection: Projection, raw: Array, mask: Array | None) -> Array:
    return scan(raw, mask).level_map(projection)


def _smooth(window: int, majority: bool, labels: Array) -> Array:
    backend = backends.holding(labels)
    with backend.session(labels):
        out = backend.xp.empty(labels.shape, np.uint8)
        backend.smooth(backend.xp.ascontiguousarray(labels), window, majority, 0, out)
    return out
