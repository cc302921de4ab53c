"""Passes over stored images, by windows, on local threads or on a cluster."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from gpuhist import backends
from gpuhist.backends.tallies import Counts, Moments
from gpuhist.core.blocks import Block
from gpuhist.core.rules import Fences
from gpuhist.core.settings import Settings
from gpuhist.engine import plan
from gpuhist.engine.cache import BlockCache, Keep
from gpuhist.engine.labeller import Labeller
from gpuhist.engine.preview import Preview, Seen, sample_step
from gpuhist.engine.reading import Pixels
from gpuhist.engine.runners import runner_for
from gpuhist.engine.runners.base import Channel, Client, Progress
from gpuhist.engine.runners.machine import RESERVED_BYTES, cores, memory_budget
from gpuhist.engine.scans.base import Scan
from gpuhist.engine.scans.stored_pixels import Reading, Task
from gpuhist.engine.steps import Share, Step
from gpuhist.engine.trial import Trial
from gpuhist.errors import InputError, StorageError
from gpuhist.io.meaning.meaning import Meaning
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read.source import FileSource, Source

# `python -m benchmarks crossovers` times both sides.
_FEW_PIXELS = 1 << 22  # these stay decoded, and passes over them cost less than a table of colours
_COLOR_BYTES = 4  # of a colour or key, with its validity
_TABLES_BYTES = 300 * 10**6  # about what merging counts takes from the cache


class UnreadableImagesError(InputError):
    """Some of several separate images failed; `failures` has the message for each, by position."""

    def __init__(self, failures: Mapping[int, str]) -> None:
        super().__init__(failures[min(failures)])
        self.failures = failures


@dataclass(frozen=True)
class _Outcome[T]:
    value: T | None = None
    seen: Seen = field(default_factory=Seen)
    failures: dict[int, str] = field(default_factory=dict)

    def __add__(self, other: "_Outcome[T]") -> "_Outcome[T]":
        failures = self.failures | other.failures
        value = None if failures else self.value + other.value  # type: ignore[operator]
        return _Outcome(value, self.seen + other.seen, failures)


def _run_step[T](
    reading: Reading, step: Step[T], halo: int, task: Task, channel: Channel
) -> _Outcome[T]:
    def work(pixels: Pixels) -> T:
        return step(Share(pixels.backend, pixels.read(task.window, halo), task.size))

    try:
        value, seen = reading.run(task, channel, work, step)
    except (InputError, StorageError) as error:
        if len(reading.sources) == 1:
            raise
        return _Outcome(failures={task.image: str(error)})
    if reading.cache is not None and isinstance(value, Counts):
        # Merging holds several tables at once, and a noisy image's are large.
        reading.cache.make_room(value.counts.nbytes * (6 + channel.threads))
    return _Outcome(value, seen)


class StoredScan(Scan):
    """Local threads keep decoded blocks for any later pass, such as that which `writes` a map.

    A scan that is given only some `threads` takes only their share of the memory.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        selections: Sequence[Selection],
        meaning: Meaning,
        settings: Settings,
        *,
        client: Client | None,
        progress: Progress,
        writes: bool,
        threads: int | None = None,
    ) -> None:
        self.sources, self.selections, self.progress = sources, selections, progress
        self.raster = first = sources[0].raster
        super().__init__(first.name if len(sources) == 1 else "the input", first.dtype, meaning)
        rasters = [source.raster for source in sources]
        self.pixels = sum(raster.window.size for raster in rasters)
        self.preview_step = sample_step(rasters, self.bands)
        self._device, self._writes = settings.device, writes
        self._reads_again = writes or not self.has_table

        one_task = max(map(plan.task_bytes, rasters))
        self.runner = runner_for(client, settings.memory, one_task, threads)
        self._cache = None
        if client is None:
            backends.choose(settings.device)  # fail before any work if there is no such device
            spare = memory_budget(settings.memory) - RESERVED_BYTES
            share = spare * threads // cores() if threads else spare
            if self.pixels > _FEW_PIXELS and isinstance(sources[0], FileSource) and not sources[1:]:
                sources[0].raster = plan.with_large_blocks(first, self.runner.workers, share)
                one_task = plan.task_bytes(sources[0].raster)
            room = share - self.runner.workers * one_task
            # Keeping a sliver of a huge mosaic saves little, and spends the budget's margin.
            self._cache = BlockCache(room if 4 * room >= self.pixels else 0)
        self.streamed = self._cache is None or not self._reads_again or self.pixels > _FEW_PIXELS

    def total[T](self, step: Step[T], title: str, halo: int = 0) -> T:
        workers = max(1, self.runner.workers // len(self.sources))
        tasks = [
            Task(image, window)
            for image, source in enumerate(self.sources)
            for window in plan.task_windows(source, self.task_shape(source, workers, halo=halo))
        ]
        work = partial(_run_step, self.reading(self._worth_keeping()), step, halo)
        outcome = self.runner.total(work, tasks, self.progress(title, sum(t.size for t in tasks)))
        if outcome.failures:
            raise UnreadableImagesError(outcome.failures)
        self.seen += outcome.seen
        assert outcome.value is not None
        return outcome.value

    def task_shape(
        self, source: Source, workers: int, *, tile: int = 1, halo: int = 0
    ) -> tuple[int, int]:
        raster, largest = source.raster, plan.LARGEST_TASK
        if self._cache is not None:
            if raster.sequential:
                workers, largest = 1, sys.maxsize  # each further task would decode from the top
            if self._cache.pixels >= self.pixels:
                halo = 0  # it is decoded already
        return plan.task_shape(raster, workers, tile, halo, largest)

    def reading(self, keeps: Keep = Keep.NOTHING) -> Reading:
        workers = self.runner.workers
        trial = Trial(self._device, self.pixels // workers, workers)
        step = None if self.seen.samples else self.preview_step
        return Reading(self.sources, self.selections, trial, step, self._cache, keeps)

    def _worth_keeping(self) -> Keep:
        if self._cache is None or not self._reads_again:
            return Keep.NOTHING
        keeps, room = Keep.LEVELS, (self._cache.budget - _TABLES_BYTES) / self.pixels
        # The system keeps a file's bytes already. Reading them once more costs no more than a copy.
        if not (self.streamed and self.has_table and all(s.uncompressed for s in self.sources)):
            keeps |= Keep.PIXELS
        # With more than three bands, the pixels are needed again for the classes' means.
        if self.bands > 3 and room > self.bands * self.dtype.itemsize + _COLOR_BYTES:
            keeps |= Keep.BOTH
        elif self.bands <= 3 and self._writes and room > _COLOR_BYTES:
            keeps |= Keep.KEYS
        return keeps

    def class_moments(self, labeller: Labeller, fences: Fences | None) -> Sequence[Moments]:
        return super().class_moments(labeller.for_job(self.pixels), fences)

    def forget_blocks(self) -> None:
        """Leave their memory to what follows the last pass."""
        if self._cache is not None:
            self._cache.make_room(sys.maxsize)

    def previews(self, seen: Seen) -> list[Preview]:
        samples: dict[int, list[Block]] = defaultdict(list)
        for image, block in seen.samples:
            samples[image].append(block)
        return [
            Preview(source.raster, self.selections[image], self.preview_step, samples[image])
            for image, source in enumerate(self.sources)
        ]
