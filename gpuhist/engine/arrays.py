"""Passes over a NumPy or CuPy array, a cell at a time, so that nothing is copied whole."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

import numpy as np

from gpuhist import backends
from gpuhist.backends import Backend
from gpuhist.blocks import Array, Block, Window
from gpuhist.engine.labeller import Labeller
from gpuhist.engine.scan import Scan
from gpuhist.engine.steps import Share, Step, T
from gpuhist.engine.threads import cores, in_parallel
from gpuhist.io.validity import Selection, to_block
from gpuhist.rules import Projection

RESIDENT_CELL = 1 << 28  # pixels: large enough to fill a GPU, small enough for float64 scratch
_WORK_PER_THREAD = 1 << 20  # bytes; less is done sooner than a thread wakes


def projected(backend: Backend, block: Block, projection: Projection | None) -> Block:
    if projection is None:
        return block
    return Block(backend.project(block.pixels, projection), block.valid)


class ArrayScan(Scan):
    streamed = False

    def __init__(
        self,
        raw: Array,
        mask: Array | None,
        selection: Selection,
        device: str = "cpu",
        threads: int | None = None,
        name: str = "the image",
    ) -> None:
        self._raw, self._mask, self._selection = raw, mask, selection
        self.name, self.dtype, self.bands = (
            name,
            selection.working_dtype(raw.dtype),
            len(selection.bands),
        )
        self.window = Window(0, 0, *raw.shape[:2])
        self.holder = backends.holding(raw)
        on_gpu = self.holder.name == "cuda"
        work = self.window.size * self.bands * (self.bands > 1)
        self.backend = backends.choose(device, work // (threads or cores()), resident=on_gpu)
        pixel_bytes = self.bands * self.dtype.itemsize
        useful = max(1, self.window.size * pixel_bytes // _WORK_PER_THREAD)
        self._threads = 1 if on_gpu else min(threads or cores(), useful)
        self.cell_pixels = RESIDENT_CELL if on_gpu else self.backend.CELL_BYTES // pixel_bytes

    @property
    def is_one_block(self) -> bool:
        """Whether to take the image whole. A GPU does where that copies nothing."""
        if self.holder.name == "cpu":
            return self._threads == 1 and self.window.size <= self.cell_pixels
        packed = self._raw.flags.c_contiguous and self._raw.shape[2] == self.bands
        return packed or self.window.size <= self.cell_pixels

    def session(self) -> AbstractContextManager[None]:
        """On the image's own device and the caller's stream, or else on this thread's stream."""
        return (
            self.holder.session(self._raw) if self.holder.name == "cuda" else self.backend.session()
        )

    def block(self, window: Window, projection: Projection | None = None) -> Block:
        mask = None if self._mask is None else self._mask[window.slices]
        block = to_block(self._raw[window.slices], mask, self._selection)
        return projected(self.backend, backends.moved(block, self.backend), projection)

    def total(self, step: Step[T], title: str = "") -> T:
        def run(cells: Sequence[Window]) -> T:
            loads = (partial(self.block, cell) for cell in cells)
            return step(Share(self.backend, loads, sum(cell.size for cell in cells)))

        first, *others = self._each_share(run)
        return sum(others, first)  # type: ignore[call-overload, no-any-return]

    def label(self, labeller: Labeller) -> Array:
        labeller, reach = labeller.for_job(self.window.size), labeller.window // 2
        labels, backend = self._empty(np.dtype(np.uint8)), self.backend

        def run(cells: Sequence[Window]) -> None:
            rule = labeller.rule(backend)
            for cell in cells:
                around = cell.grown(reach) & self.window
                in_place = backend is self.holder and cell.shape[1] == self.window.right
                shape = cell.shape[0], around.shape[1]
                out = labels[cell.slices] if in_place else backend.xp.empty(shape, np.uint8)
                block, top = self.block(around, labeller.projection), cell.top - around.top
                backend.label(block, rule, labeller.window, labeller.majority, top, out)
                if not in_place:
                    self.store(out[:, cell.within(around)[1]], labels[cell.slices])

        self._each_share(run, reach)
        return labels

    def of_levels(self, projection: Projection) -> "ArrayScan":
        levels, valid = self._levels(projection)
        return ArrayScan(
            levels, valid, Selection((0,)), self.backend.name, self._threads, self.name
        )

    def _levels(self, projection: Projection) -> Block:
        """The whole image projected to one output, where the image is held."""
        values = self._empty(projection.dtype)[..., None]
        masks: list[tuple[Window, Array]] = []

        def run(cells: Sequence[Window]) -> None:
            for cell in cells:
                block, out = self.block(cell), values[cell.slices]
                if self.backend is self.holder and out.flags.c_contiguous:
                    self.backend.project(block.pixels, projection, out)
                else:
                    self.store(self.backend.project(block.pixels, projection), out)
                if block.valid is not None:
                    masks.append((cell, backends.moved(Block(block.valid), self.holder).pixels))

        self._each_share(run)
        if not masks:
            return Block(values)
        with self.holder.session(self._raw):
            valid = self.holder.xp.ones(self.window.shape, bool)
            for cell, mask in masks:
                valid[cell.slices] = mask
        return Block(values, valid)

    def level_map(self, projection: Projection) -> Array:
        """The projected image as one plane, with 0 for nodata."""
        levels, valid = self._levels(projection)
        with self.holder.session(self._raw):
            return levels[..., 0] if valid is None else levels[..., 0] * valid

    def _empty(self, dtype: np.dtype) -> Array:
        with self.holder.session(self._raw):
            return self.holder.xp.empty(self.window.shape, dtype)

    def store(self, result: Array, out: Array) -> None:
        if self.holder.name == "cpu":
            self.backend.download(result, out)
        else:
            out[...] = self.holder.upload(result)

    def _each_share(self, run: Callable[[Sequence[Window]], T], reach: int = 0) -> list[T]:
        height, width = self.window.shape
        least_rows = max(1, 8 * reach)  # or the rims would outweigh the cells
        columns = min(width, max(self.cell_pixels // min(height, least_rows), least_rows))
        rows = max(least_rows, min(self.cell_pixels // columns, -(-height // self._threads)))

        def in_session(cells: Sequence[Window]) -> T:
            with self.session():
                return run(cells)

        return in_parallel(in_session, self.window.split(rows, columns), self._threads)
