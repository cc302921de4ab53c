"""A task's side of reading stored images: its device, its cells, and a sample for previews."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuhist import backends
from gpuhist.blocks import Block, Window
from gpuhist.engine.arrays import projected
from gpuhist.engine.cache import CellCache, Kept
from gpuhist.engine.runners import Channel, Part
from gpuhist.engine.steps import Load
from gpuhist.io.source import Reader, Source
from gpuhist.io.validity import Selection, pack
from gpuhist.rules import Projection


class Sample(NamedTuple):
    """Some pixels of a preview, and their place in it."""

    image: int
    window: Window
    block: Block


@dataclass(frozen=True)
class Reading:
    """What the tasks of one pass share. They take samples if `sample_step` is given."""

    sources: Sequence[Source]
    selections: Sequence[Selection]
    device: str
    work: int  # for each thread, as `backends.choose` counts it
    sample_step: int | None
    cache: CellCache | None = None
    keeps: bool = False

    @contextmanager
    def task(self, part: Part, channel: Channel) -> Iterator["Cells"]:
        backend = backends.choose(self.device, self.work)
        with backend.session(), ExitStack() as stack:
            yield Cells(self, part, channel, backend, stack)


@dataclass
class Cells:
    """One task's access to its image, which is opened only if the cache lacks a cell."""

    _reading: Reading
    _part: Part
    _channel: Channel
    backend: backends.Backend
    _stack: ExitStack
    _reader: Reader | None = None
    samples: list[Sample] = field(default_factory=list)

    def of(self, window: Window) -> Iterator[tuple[Window, Load]]:
        """The window's pieces of cells, row by row, each with a way to load it."""
        source = self._reading.sources[self._part.image]
        for whole in window.cells(*source.raster.cell):
            self._channel.check()
            cell, piece = whole & source.raster.window, whole & window
            yield piece, partial(self._load, cell, piece, [])
            self._channel.advance((piece & self._part.window).size)

    def _load(
        self, cell: Window, piece: Window, decoded: list[Block], projection: Projection | None
    ) -> Block:
        cache, key = self._reading.cache, (self._part.image, cell)
        kept = None if cache is None else cache.get(key)
        if kept and kept.projection in (None, projection):
            parts = (part for part in kept.block.crop(piece.within(cell)) if part is not None)
            block = backends.moved(Block(*map(np.ascontiguousarray, parts)), self.backend)
            if kept.projection:
                return block
        else:
            if not decoded:  # a step may ask for the pixels and then for their projection
                decoded.append(self._decode(piece))
            block = backends.moved(decoded[0], self.backend)

        result = projected(self.backend, block, projection)
        if cache is not None and self._reading.keeps and piece == cell:
            # Levels are all that later passes need, and are smaller. Device memory is not kept.
            if projection and projection.dtype.kind != "f" and self.backend.name == "cpu":
                cache.offer(key, Kept(result, projection))
            elif decoded:
                cache.offer(key, Kept(decoded[0], None))
        return result

    def _decode(self, window: Window) -> Block:
        image, step = self._part.image, self._reading.sample_step
        selection = self._reading.selections[image]
        if self._reader is None:
            wanted = selection if step else selection._replace(shown=())
            self._reader = self._stack.enter_context(self._reading.sources[image].open(wanted))
        block = self._reader(window)
        if step is None:
            return block
        sampled = (part.copy() for part in block.crop(window.every(step)) if part is not None)
        self.samples.append(Sample(image, window.thinned(step), Block(*sampled)))
        return Block(pack(block.pixels, tuple(range(len(selection.bands)))), block.valid)
