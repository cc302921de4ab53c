"""Passes over a NumPy or CuPy array, a block at a time, so that nothing is copied whole."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from math import isqrt

import numpy as np

from gpuhist import backends
from gpuhist.backends import Backend
from gpuhist.core.blocks import Array, Block, Window, ceil_div
from gpuhist.core.rules import Load, Projection
from gpuhist.engine.labeller import Content
from gpuhist.engine.reading import Pixels
from gpuhist.engine.runners.machine import cores
from gpuhist.engine.runners.threads import ThreadRunner
from gpuhist.engine.scans.base import Scan
from gpuhist.engine.steps import Share, Step, render_each
from gpuhist.engine.trial import Trial
from gpuhist.io.meaning.meaning import Meaning
from gpuhist.io.meaning.validity import Selection, to_block

RESIDENT_BLOCK = 1 << 28  # pixels: large enough to fill a GPU, small enough for float64 scratch
# `python -m benchmarks crossovers` times both sides.
_WORK_PER_THREAD = 1 << 20  # bytes; less is done sooner than a thread wakes


@dataclass
class ArrayPixels(Pixels):
    """`stored` is the image as its user holds it: whole, or in rows of chunks."""

    stored: Sequence[Block]
    selection: Selection
    backend: Backend
    block_shape: tuple[int, int]

    def __post_init__(self) -> None:
        self.bounds = Window.around([chunk.window for chunk in self.stored])

    def loads(self, window: Window) -> Iterator[Load]:
        parts = [
            (chunk, part)
            for chunk in self.stored
            if (chunk.window & window).size
            for part in (chunk.window & window).divided(*self.block_shape)
        ]
        for chunk, part in sorted(parts, key=lambda pair: pair[1]):
            yield partial(self.load, chunk.within(part))

    def load(self, stored: Block, projection: Projection | None = None) -> Block:
        if self.backend.name == "cpu":  # a GPU that cannot run kernels can still copy
            stored = backends.moved(stored, self.backend)
        block = to_block(stored.pixels, stored.valid, self.selection).at(stored.window)
        return backends.brought(block, self.backend, projection)


class ArrayScan(Scan):
    """Of a whole array; or of a Dask array's chunk, given as a `window` among its neighbours.

    `home` holds the pixels, and `backend` does whatever is not a pass. Under `auto`, a pass over
    host pixels may find a better one by a trial: its own, or that of the Dask array.
    """

    streamed = False

    def __init__(
        self,
        stored: Sequence[Block],
        meaning: Meaning,
        *,
        name: str = "the image",
        device: str = "cpu",
        threads: int | None = None,
        window: Window | None = None,
        trial: Trial | None = None,
    ) -> None:
        self._stored, self._first = stored, stored[0].pixels
        super().__init__(name, self._first.dtype, meaning)
        self.window, self.device, self._trial = window or stored[0].window, device, trial
        self.home = backends.holding(self._first)
        on_gpu = self.home.name == "cuda"
        with self.home.session(self._first):
            self.backend = backends.choose(device, resident=on_gpu)
        self._pixel_bytes = self.bands * self.dtype.itemsize
        useful = max(1, self.window.size * self._pixel_bytes // _WORK_PER_THREAD)
        self.threads = 1 if on_gpu else min(threads or cores(), useful)

    def block_pixels(self, backend: Backend) -> int:
        if backend is self.home and backend.name == "cuda":
            return RESIDENT_BLOCK
        return max(1, backend.BLOCK_BYTES // self._pixel_bytes)

    def session(self, backend: Backend | None = None) -> AbstractContextManager[None]:
        """On the image's own device and the caller's stream, or else on this thread's stream."""
        if self.home.name == "cuda":
            return self.home.session(self._first)
        return (backend or self.backend).session()

    def empty(self, dtype: np.dtype, bands: int = 1) -> Block:
        """A block for the window, held where the image is."""
        with self.home.session(self._first):
            return Block(self.home.xp.empty((*self.window.shape, bands), dtype)).at(self.window)

    def total[T](self, step: Step[T], title: str = "", halo: int = 0) -> T:
        def task(pixels: ArrayPixels, window: Window) -> T:
            return step(Share(pixels.backend, pixels.read(window, halo), window.size))

        return self.run(task, step)

    def render(self, content: Content) -> Array:
        content, out = content.for_job(self.window.size), self.empty(np.dtype(np.uint8))

        task, halo = partial(self.render_into, out, content), content.radius + content.halo
        self.run(task, partial(render_each, content), halo)
        return out.pixels[..., 0]

    @staticmethod
    def render_into(out: Block, content: Content, pixels: Pixels, window: Window) -> int:
        for block in pixels.render(window, content):
            backends.store(block.pixels, out.within(block.window).pixels)
        return window.size

    def run[T](
        self, task: Callable[[ArrayPixels, Window], T], step: Step[object], halo: int = 0
    ) -> T:
        """Add the results of a window for each thread. `step` runs the same loops, for a trial."""
        height, width = self.window.shape
        if height >= self.threads:
            windows = self.window.divided(ceil_div(height, self.threads), width)
        else:
            windows = self.window.divided(height, ceil_div(width, self.threads))

        def on(backend: Backend) -> T:
            def in_session(window: Window, channel: object) -> T:
                with self.session(backend):
                    return task(self.pixels(backend, halo), window)

            return ThreadRunner(self.threads).total(in_session, windows)

        if self.device != "auto" or self.home.name == "cuda":
            return on(self.backend)
        trial = self._trial or Trial("auto", self.window.size // self.threads, self.threads)
        size = self.block_pixels(self.backend)
        rows = min(height, max(isqrt(size), size // width))
        columns = min(width, size // rows)
        corner = self.window.top + (height - rows) // 2, self.window.left + (width - columns) // 2
        return trial.run(on, step, self._one_block, Window(0, 0, rows, columns).moved(*corner))

    def _one_block(self, window: Window) -> Block:
        pixels = ArrayPixels(self._stored, self.meaning.selection, self.backend, window.shape)
        return next(pixels.loads(window))(None)

    def pixels(self, backend: Backend, halo: int = 0) -> ArrayPixels:
        (height, width), size = self.window.shape, self.block_pixels(backend)
        least_side = max(1, 8 * halo)  # or the halos would outweigh the blocks
        columns = min(width, max(size // min(height, least_side), least_side))
        shape = max(least_side, size // columns), columns
        return ArrayPixels(self._stored, self.meaning.selection, backend, shape)
