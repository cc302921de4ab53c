"""A task's side of a pass over stored images: its device, its blocks, and what it sees."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from gpuhist import backends
from gpuhist.core import buffers
from gpuhist.core.blocks import Block, Window
from gpuhist.core.rules import Load, Projection
from gpuhist.engine.cache import BlockCache, Keep, Kept
from gpuhist.engine.preview import Seen
from gpuhist.engine.reading import Pixels, gathered
from gpuhist.engine.runners.base import Channel
from gpuhist.engine.steps import Step
from gpuhist.engine.trial import Trial
from gpuhist.io.meaning.validity import Selection, pack
from gpuhist.io.read.source import Reader, Source


class Task(NamedTuple):
    """A window of one of the job's images."""

    image: int
    window: Window

    @property
    def size(self) -> int:
        return self.window.size


@dataclass(frozen=True)
class Reading:
    """What the tasks of one pass share. They take samples if `sample_step` is given."""

    sources: Sequence[Source]
    selections: Sequence[Selection]
    trial: Trial
    sample_step: int | None
    cache: BlockCache | None = None
    keeps: Keep = Keep.NOTHING

    def run[T](
        self, task: Task, channel: Channel, work: Callable[[Pixels], T], step: Step[object]
    ) -> tuple[T, Seen]:
        """Run `work` on the pass's device; `step` runs the same loops, for a trial."""
        source, selection, window = (
            self.sources[task.image],
            self.selections[task.image],
            task.window,
        )
        devices: set[str] = set()

        def on(backend: backends.Backend) -> T:
            pixels.backend = backend
            devices.add(backend.name)
            with backend.session():
                return work(pixels)

        def read_apart(window: Window) -> Block:
            """With a reader of its own, so that the task's still starts from the top."""
            return next(source.blocks([window], selection._replace(shown=())))

        if not source.raster.sequential:  # edges are often empty
            window = window.moved(window.shape[0] // 2, window.shape[1] // 2)
        tried = next(window.cells(*source.raster.block_shape)) & source.raster.window
        # Some files allow only one task.
        trial = replace(
            self.trial, pixels=max(self.trial.pixels, task.size), threads=channel.threads
        )
        with ExitStack() as stack:
            if task.size > 2 * tried.size:
                stack.enter_context(buffers.reusing())
            pixels = StoredPixels(self, task, channel, stack)
            value = trial.run(on, step, read_apart, tried)
        samples = tuple((task.image, block) for block in pixels.samples)
        return value, Seen(samples, frozenset(devices), frozenset(selection.findings or ()))


class StoredPixels(Pixels):
    """The image is opened only if the cache lacks a block."""

    def __init__(self, reading: Reading, task: Task, channel: Channel, stack: ExitStack) -> None:
        self._reading, self._task, self._channel, self._stack = reading, task, channel, stack
        self._source, self._selection = reading.sources[task.image], reading.selections[task.image]
        self._wanted = (
            self._selection if reading.sample_step else self._selection._replace(shown=())
        )
        self._reader: Reader | None = None
        self._expected: deque[Window] = deque()
        self._coming: Iterator[Block] = iter(())
        self._keeps = reading.keeps
        self.bounds = self._source.raster.window
        self.samples: list[Block] = []

    def loads(self, window: Window) -> Iterator[Load]:
        cells = self._cells(window)
        if self._source.raster.reads_ahead:
            self._read_ahead(
                [whole & window for whole in cells if not self._kept(whole & self.bounds)]
            )
        for whole in cells:
            self._channel.check()
            yield partial(self._load, whole & self.bounds, whole & window, [])
            self._channel.advance((whole & self._task.window).size)

    def _cells(self, window: Window) -> list[Window]:
        """Those of the cache's grid. If it plays no part, a halo's columns join their neighbours,
        since a thin block takes as much Python as a whole one."""
        cells, own = list(window.cells(*self._source.raster.block_shape)), self._task.window
        if self._keeps or any(self._kept(whole & self.bounds) for whole in cells):
            return cells
        return [
            whole._replace(
                left=whole.left if whole.left > own.left else window.left,
                right=whole.right if whole.right < own.right else window.right,
            )
            for whole in cells
            if whole.left < own.right and whole.right > own.left
        ]

    def read(self, window: Window, halo: int = 0) -> Iterator[Load]:
        """Texture's keys take longer to make than most tiles to decode, so they are kept."""
        cells = window.cells(*self._source.raster.block_shape)
        kept = (self._kept(whole & self.bounds) for whole in cells)
        if not halo or all(own and own.projection and own.projection.halo for own in kept):
            return self.loads(window)
        loads = super().read(window, halo)
        if not (Keep.KEYS in self._keeps and self.backend.name == "cpu"):
            return loads
        self._keeps &= ~Keep.PIXELS
        begun: dict[Window, Block] = {}
        return (partial(self._keeping, load, begun) for load in loads)

    def _keeping(
        self, load: Load, begun: dict[Window, Block], projection: Projection | None
    ) -> Block:
        """Blocks lag the cells by their halo, so each adds to up to four."""
        block, cache = load(projection), self._reading.cache
        if cache is not None and projection and projection.halo:
            for whole in block.window.cells(*self._source.raster.block_shape):
                if keys := gathered(begun, whole & self.bounds, block):
                    cache.offer((self._task.image, keys.window), Kept(None, keys, projection))
        return block

    def _kept(self, whole: Window) -> Kept | None:
        cache = self._reading.cache
        return None if cache is None else cache.get((self._task.image, whole))

    def _read_ahead(self, windows: list[Window]) -> None:
        self._expected = deque(windows)
        self._coming = self._stack.enter_context(
            closing(self._source.blocks(windows, self._wanted))
        )

    def _read(self, window: Window) -> Block:
        if window in self._expected:
            while self._expected.popleft() != window:  # another task has kept it meanwhile
                next(self._coming)
            return next(self._coming)
        if self._reader is None:
            self._reader = self._stack.enter_context(self._source.open(self._wanted))
        return self._reader(window)

    def _load(
        self, whole: Window, window: Window, decoded: list[Block], projection: Projection | None
    ) -> Block:
        cache, key = self._reading.cache, (self._task.image, whole)
        kept = self._kept(whole)
        if kept and kept.levels and kept.projection == projection:
            return backends.moved(backends.packed(kept.levels.within(window)), self.backend)
        if kept and kept.pixels:
            block = backends.packed(kept.pixels.within(window))
        else:
            if not decoded:  # a step may ask for the pixels and then for their projection
                decoded.append(self._decode(window))
            block = decoded[0]

        assert not (projection and projection.halo), "this block has no halo"
        result = backends.brought(block, self.backend, projection)
        if cache is not None and window == whole:
            # Floats would be larger than the pixels. Device memory is not kept.
            is_levels = projection and projection.dtype.kind != "f" and self.backend.name == "cpu"
            if is_levels and Keep.LEVELS in self._keeps:
                beside = block if Keep.BOTH in self._keeps else None
                cache.offer(key, Kept(beside, result, projection))
            elif decoded and Keep.PIXELS in self._keeps:
                cache.offer(key, Kept(block))
        return result

    def _decode(self, window: Window) -> Block:
        selection, step = self._selection, self._reading.sample_step
        block = self._read(window)
        if step:
            sample = block.crop(
                window.every(step)
            ).copy()  # even an empty view would hold the block
            self.samples.append(sample.at(window.thinned(step)))
            block = Block(pack(block.pixels, tuple(range(len(selection.bands)))), block.valid)
        return block.at(window)
