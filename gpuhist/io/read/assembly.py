"""Filling a window from images whose own blocks cut across it."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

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
    with closing(_PartBlocks(parts, of_part or (lambda _: selection))) as blocks:

        def assemble(window: Window, places: Iterable[tuple[int, Window]]) -> Block:
            placed = (
                block.at(own.moved(place.top, place.left))
                for index, place in places
                for own, block in blocks.covering(index, window.moved(-place.top, -place.left))
            )
            return pasted(window, placed, selection, dtype)

        yield assemble


class _PartBlocks:
    """Keeps blocks for the next windows, and only a few files open."""

    def __init__(self, parts: Sequence[Source], selection: Callable[[int], Selection]) -> None:
        self._parts, self._selection = parts, selection
        self._readers: OrderedDict[int, tuple[Reader, ExitStack]] = OrderedDict()
        self._kept: OrderedDict[tuple[int, Window], Block] = OrderedDict()

    def covering(self, index: int, wanted: Window) -> Iterator[tuple[Window, Block]]:
        raster = self._parts[index].raster
        if not (inside := wanted & raster.window).size:
            return
        if inside.size <= SMALL_WINDOW and not self._kept:  # a look, and no part of a pass
            chunks = inside.snapped(*raster.chunk) & raster.window
            if chunks.size * 4 <= raster.block_shape[0] * raster.block_shape[1]:
                yield chunks, self._reader(index)(chunks)
                return
        for whole in inside.cells(*raster.block_shape):
            own = whole & raster.window
            block = self._kept.pop((index, own), None) or self._reader(index)(own)
            if own.bottom > wanted.bottom or own.right > wanted.right:
                self._kept[index, own] = block
                while sum(kept.nbytes for kept in self._kept.values()) > KEPT_BYTES:
                    self._kept.popitem(last=False)
            yield own, block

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
