"""A task's side of reading stored images: its device, its cells, and a sample for previews."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuhist import backends
from gpuhist.core.blocks import Block, Window
from gpuhist.core.rules import Projection
from gpuhist.engine.cache import BlockCache, Kept
from gpuhist.engine.runners.base import Channel, Part
from gpuhist.engine.steps import Load, Step, T
from gpuhist.engine.trial import Trial
from gpuhist.io.meaning.inference import Finding
from gpuhist.io.meaning.validity import Selection, pack
from gpuhist.io.read.source import Reader, Source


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
    trial: Trial
    sample_step: int | None
    cache: BlockCache | None = None
    keeps: bool = False

    @contextmanager
    def task(self, part: Part, channel: Channel) -> Iterator["Cells"]:
        with ExitStack() as stack:
            yield Cells(self, part, channel, stack)


@dataclass
class Cells:
    """One task's access to its image, which is opened only if the cache lacks a cell."""

    _reading: Reading
    _part: Part
    _channel: Channel
    _stack: ExitStack
    _reader: Reader | None = None
    samples: list[Sample] = field(default_factory=list)

    backend: backends.Backend = field(init=False)  # while `run` runs

    def run(self, task: Callable[[], T], step: Step[Any]) -> T:
        """Run `task` on the pass's device; `step` runs the same loops, for a trial."""

        def on(backend: backends.Backend) -> T:
            self.backend = backend
            with backend.session():
                return task()

        raster, window = self._reading.sources[self._part.image].raster, self._part.window
        if not raster.sequential:  # edges are often empty
            window = window.moved(window.shape[0] // 2, window.shape[1] // 2)
        cell = next(window.cells(*raster.block_shape)) & raster.window
        pixels = max(self._reading.trial.pixels, window.size)  # some files allow only one task
        trial = replace(self._reading.trial, pixels=pixels, threads=self._channel.threads)
        return trial.run(on, step, self._decode_apart, cell)

    @property
    def findings(self) -> frozenset[Finding]:
        return frozenset(self._reading.selections[self._part.image].findings or ())

    def of(self, window: Window) -> Iterator[tuple[Window, Load]]:
        """The window's pieces of cells, row by row, each with a way to load it."""
        source = self._reading.sources[self._part.image]
        for whole in window.cells(*source.raster.block_shape):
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

        result = backends.brought(block, self.backend, projection)
        if cache is not None and self._reading.keeps and piece == cell:
            # Levels are all that later passes need, and are smaller. Device memory is not kept.
            if projection and projection.dtype.kind != "f" and self.backend.name == "cpu":
                cache.offer(key, Kept(result, projection))
            elif decoded:
                cache.offer(key, Kept(decoded[0], None))
        return result

    def _decode_apart(self, window: Window) -> Block:
        """With a reader of its own, so that the task's still starts from the top."""
        image = self._part.image
        selection = self._reading.selections[image]._replace(shown=())
        with self._reading.sources[image].open(selection) as read:
            return read(window)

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
