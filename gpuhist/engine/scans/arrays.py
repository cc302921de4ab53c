"""Passes over a NumPy or CuPy array, a cell at a time, so that nothing is copied whole."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from math import isqrt
from typing import Any

import numpy as np

from gpuhist import backends
from gpuhist.backends import Backend
from gpuhist.core.blocks import Array, Block, HostArray, Window
from gpuhist.core.rules import Projection
from gpuhist.engine.labeller import Labeller
from gpuhist.engine.runners.threads import cores, in_parallel
from gpuhist.engine.scans.base import Scan
from gpuhist.engine.steps import Share, Step, T
from gpuhist.engine.trial import Trial
from gpuhist.io.meaning.validity import Selection, to_block

RESIDENT_BLOCK = 1 << 28  # pixels: large enough to fill a GPU, small enough for float64 scratch
_WORK_PER_THREAD = 1 << 20  # bytes; less is done sooner than a thread wakes


class ArrayScan(Scan):
    """`backend` does whatever is not a pass. Under `auto`, a pass over host pixels may find a
    better one by a trial: its own, or the one given, if the array is a chunk of a larger pass."""

    streamed = False

    def __init__(
        self,
        raw: Array,
        mask: Array | None,
        selection: Selection,
        device: str = "cpu",
        threads: int | None = None,
        name: str = "the image",
        trial: Trial | None = None,
    ) -> None:
        self._raw, self._mask, self._selection = raw, mask, selection
        self.name, self.dtype, self.bands = (
            name,
            selection.working_dtype(raw.dtype),
            len(selection.bands),
        )
        self.window = Window(0, 0, *raw.shape[:2])
        self.home = backends.holding(raw)
        on_gpu = self.home.name == "cuda"
        with self.home.session(raw):
            self.backend = backends.choose(device, resident=on_gpu)
        self._device, self._trial = device, trial
        self._pixel_bytes = self.bands * self.dtype.itemsize
        useful = max(1, self.window.size * self._pixel_bytes // _WORK_PER_THREAD)
        self._threads = 1 if on_gpu else min(threads or cores(), useful)
        self.block_pixels = self._block_pixels(self.backend)

    def _block_pixels(self, backend: Backend) -> int:
        if backend is self.home and backend.name == "cuda":
            return RESIDENT_BLOCK
        return max(1, backend.BLOCK_BYTES // self._pixel_bytes)

    @property
    def is_one_block(self) -> bool:
        """Whether to take the image whole. A GPU does where that copies nothing."""
        if self.home.name == "cpu":
            return self._threads == 1 and self.window.size <= self.block_pixels
        packed = self._raw.flags.c_contiguous and self._raw.shape[2] == self.bands
        return packed or self.window.size <= self.block_pixels

    def session(self) -> AbstractContextManager[None]:
        """On the image's own device and the caller's stream, or else on this thread's stream."""
        return self._session(self.backend)

    def _session(self, backend: Backend) -> AbstractContextManager[None]:
        return self.home.session(self._raw) if self.home.name == "cuda" else backend.session()

    def block(self, window: Window, projection: Projection | None = None) -> Block:
        return self._load(self.backend, window, projection)

    def _load(self, backend: Backend, window: Window, projection: Projection | None) -> Block:
        return backends.brought(self._read(window), backend, projection)

    def _read(self, window: Window) -> Block:
        piece = Block(self._raw, self._mask).crop(window.slices)
        if self.backend.name == "cpu":  # a GPU that cannot run kernels can still copy
            piece = backends.moved(piece, self.backend)
        return to_block(piece.pixels, piece.valid, self._selection)

    def total(self, step: Step[T], title: str = "") -> T:
        def run(backend: Backend, cells: Sequence[Window]) -> T:
            loads = (partial(self._load, backend, cell) for cell in cells)
            return step(Share(backend, loads, sum(cell.size for cell in cells)))

        first, *others = self._pass(run, step)
        return sum(others, first)  # type: ignore[call-overload, no-any-return]

    def label(self, labeller: Labeller) -> Array:
        labeller, radius = labeller.for_job(self.window.size), labeller.window // 2
        labels = self._empty(np.dtype(np.uint8))

        def run(backend: Backend, cells: Sequence[Window]) -> None:
            rule = labeller.rule(backend)
            for cell in cells:
                around = cell.grown(radius) & self.window
                in_place = backend is self.home and cell.shape[1] == self.window.right
                shape = cell.shape[0], around.shape[1]
                out = labels[cell.slices] if in_place else backend.xp.empty(shape, np.uint8)
                block, top = self._load(backend, around, labeller.projection), cell.top - around.top
                backend.label(block, rule, labeller.window, labeller.majority, top, out)
                if not in_place:
                    self.store(out[:, cell.within(around)[1]], labels[cell.slices])

        self._pass(run, partial(_labels_of_cells, labeller), radius)
        return labels

    def of_levels(self, projection: Projection) -> "ArrayScan":
        levels, valid = self._levels(projection)
        return ArrayScan(levels, valid, Selection((0,)), self._device, self._threads, self.name)

    def _levels(self, projection: Projection) -> Block:
        """The whole image projected to one output, where the image is held."""
        values = self._empty(projection.dtype)[..., None]
        masks: dict[Window, Array] = {}

        def run(backend: Backend, cells: Sequence[Window]) -> None:
            for cell in cells:
                block, out = self._load(backend, cell, None), values[cell.slices]
                if backend is self.home and out.flags.c_contiguous:
                    backend.project(block.pixels, projection, out)
                else:
                    self.store(backend.project(block.pixels, projection), out)
                if block.valid is not None:
                    masks[cell] = backends.moved(Block(block.valid), self.home).pixels

        self._pass(run, partial(_levels_of_cells, projection))
        if not masks:
            return Block(values)
        with self.home.session(self._raw):
            valid = self.home.xp.ones(self.window.shape, bool)
            for cell, mask in masks.items():
                valid[cell.slices] = mask
        return Block(values, valid)

    def level_map(self, projection: Projection) -> Array:
        """The projected image as one plane, with 0 for nodata."""
        levels, valid = self._levels(projection)
        with self.home.session(self._raw):
            return levels[..., 0] if valid is None else levels[..., 0] * valid

    def _empty(self, dtype: np.dtype) -> Array:
        with self.home.session(self._raw):
            return self.home.xp.empty(self.window.shape, dtype)

    def store(self, result: Array, out: Array) -> None:
        if self.home.name == "cpu":
            backends.holding(result).download(result, out)
        else:
            out[...] = self.home.upload(result)

    def _pass(
        self, run: Callable[[Backend, Sequence[Window]], T], step: Step[Any], radius: int = 0
    ) -> list[T]:
        """Run on each thread's cells. `step` runs the same loops, for a trial."""
        task = partial(self._each_share, run, radius)
        if self._device != "auto" or self.home.name == "cuda":
            return task(self.backend)
        trial = self._trial or Trial("auto", self.window.size // self._threads, self._threads)
        height, width = self.window.shape
        rows = min(height, max(isqrt(self.block_pixels), self.block_pixels // width))
        columns = min(width, self.block_pixels // rows)
        middle = Window(0, 0, rows, columns).moved((height - rows) // 2, (width - columns) // 2)
        return trial.run(task, step, self._read, middle)

    def _each_share(
        self, run: Callable[[Backend, Sequence[Window]], T], radius: int, backend: Backend
    ) -> list[T]:
        (height, width), block_pixels = self.window.shape, self._block_pixels(backend)
        least_rows = max(1, 8 * radius)  # or the halos would outweigh the cells
        columns = min(width, max(block_pixels // min(height, least_rows), least_rows))
        rows = max(least_rows, min(block_pixels // columns, -(-height // self._threads)))

        def in_session(cells: Sequence[Window]) -> T:
            with self._session(backend):
                return run(backend, cells)

        return in_parallel(in_session, self.window.split(rows, columns), self._threads)


def _labels_of_cells(labeller: Labeller, share: Share) -> list[HostArray]:
    backend, found = share.backend, []
    for load in share.cells:
        block = load(labeller.projection)
        out = backend.xp.empty(block.pixels.shape[:2], np.uint8)
        backend.label(block, labeller.rule(backend), labeller.window, labeller.majority, 0, out)
        found.append(backend.download(out))
    return found


def _levels_of_cells(projection: Projection, share: Share) -> list[HostArray]:
    return [share.backend.download(load(projection).pixels) for load in share.cells]
