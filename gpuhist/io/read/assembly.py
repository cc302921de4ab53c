"""Filling a window from images whose own blocks cut across it."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import numpy as np

from gpuhist.core import buffers
from gpuhist.core.blocks import Block, Window
from gpuhist.io.meaning.sampling import SMALL_WINDOW
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read.source import Reader, Source

KEPT_BYTES = 96 << 20
_OPEN_FILES = 8

Assemble = Callable[[Window, Iterable[tuple[int, Window]]], Block]


def pasted(window: Window, blocks: Iterable[Block], selection: Selection, dtype: np.dtype) -> Block:
    """Gaps are nodata. A valid pixel beats nodata, and of two valid pixels the later wins."""
    bands = len(selection.bands + selection.shown)
    pixels = buffers.zeros((*window.shape, bands), selection.working_dtype(dtype))
    valid = buffers.zeros(window.shape, bool)
    for block in blocks:
        if block.window == window and not valid.any():
            pixels, valid = block.pixels, block.validity().copy()
            continue
        part = block.within(block.window & window)
        target = part.window.within(window)
        if part.valid is None or not valid[target].any():
            pixels[target] = part.pixels
        else:
            np.copyto(pixels[target], part.pixels, where=part.valid[..., None])
        valid[target] = True if part.valid is None else valid[target] | part.valid
    return Block(pixels, None if valid.all() else valid).at(window)


@contextmanager
def assembled(
    parts: Sequence[Source],
    selection: Selection,
    dtype: np.dtype,
    of_part: Callable[[int], Selection] | None = None,
) -> Iterator[Assemble]:
    """A function that fills a window from some of the parts, given by number and place."""
    kept = _Kept(shared=selection.shared is not None)
    if selection.shared is not None:
        asked = selection._replace(findings=None, shared=None)
        kept = selection.shared.setdefault((*map(id, parts[:1]), len(parts), asked), kept)
    with closing(_PartBlocks(parts, of_part or (lambda _: selection), kept)) as blocks:

        def assemble(window: Window, places: Iterable[tuple[int, Window]]) -> Block:
            placed = (
                block.at(own.moved(place.top, place.left))
                for index, place in places
                for own, block in blocks.covering(index, window.moved(-place.top, -place.left))
            )
            return pasted(window, placed, selection, dtype)

        yield assemble


class _Kept:
    """Parts' blocks that later windows need. Readers that are `shared` read each only once."""

    def __init__(self, shared: bool) -> None:
        self._shared, self._lock = shared, threading.Lock()
        self._blocks: OrderedDict[Hashable, tuple[Future[Block], int]] = OrderedDict()
        self.bytes = 0

    def take(self, key: Hashable, size: int, read: Callable[[], Block], last: bool) -> Block:
        """After its `last` window, a block is of use only to a reader that lags."""
        with self._lock:
            is_new = key not in self._blocks
            future, _ = self._blocks.setdefault(key, (Future(), size))
            self.bytes += size * is_new
            self._blocks.move_to_end(key, last=not last)
            while self.bytes > KEPT_BYTES or (last and not self._shared and key in self._blocks):
                self.bytes -= self._blocks.popitem(last=False)[1][1]
        if is_new:
            try:
                future.set_result(read())
            except BaseException as error:
                future.set_exception(error)
        return future.result()


class _PartBlocks:
    """Reads whole blocks of the parts, with only a few files open."""

    def __init__(
        self, parts: Sequence[Source], selection: Callable[[int], Selection], kept: _Kept
    ) -> None:
        self._parts, self._selection, self._kept = parts, selection, kept
        self._readers: OrderedDict[int, tuple[Reader, ExitStack]] = OrderedDict()

    def covering(self, index: int, wanted: Window) -> Iterator[tuple[Window, Block]]:
        raster = self._parts[index].raster
        if not (inside := wanted & raster.window).size:
            return
        if inside.size <= SMALL_WINDOW and not self._kept.bytes:  # a look, and no part of a pass
            chunks = inside.snapped(*raster.chunk) & raster.window
            if chunks.size * 4 <= raster.block_shape[0] * raster.block_shape[1]:
                yield chunks, self._reader(index)(chunks)
                return
        for whole in inside.cells(*raster.block_shape):
            own = whole & raster.window
            read = partial(self._read, index, own)
            if (own & wanted) == own:
                yield own, read()
                continue
            last = own.bottom <= wanted.bottom and own.right <= wanted.right
            yield own, self._kept.take((index, own), own.size * self._bytes(index), read, last)

    def _bytes(self, index: int) -> int:
        """Of a pixel, as it is read."""
        selection, raster = self._selection(index), self._parts[index].raster
        values = len(selection.bands + selection.shown)
        itemsize = 8 if selection.by_band else selection.working_dtype(raster.dtype).itemsize
        return values * itemsize + raster.masked

    def _read(self, index: int, window: Window) -> Block:
        return self._reader(index)(window)

    def _reader(self, index: int) -> Reader:
        if index not in self._readers:
            if len(self._readers) == _OPEN_FILES:
                self._readers.popitem(last=False)[1][1].close()
            stack = ExitStack()
            reader = stack.enter_context(self._parts[index].open(self._selection(index)))
            self._readers[index] = reader, stack
        self._readers.move_to_end(index)
        return self._readers[index][0]

    def close(self) -> None:
        for _, stack in self._readers.values():
            stack.close()
