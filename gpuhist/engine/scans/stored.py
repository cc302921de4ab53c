"""Passes over stored images, by windows, on local threads or on a cluster."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic

from gpuhist import backends
from gpuhist.backends.tallies import Counts
from gpuhist.core.settings import Settings
from gpuhist.engine import plan
from gpuhist.engine.cache import BlockCache
from gpuhist.engine.preview import Preview, sample_step
from gpuhist.engine.reading import Reading, Sample
from gpuhist.engine.runners.base import (
    Channel,
    LocalRunner,
    Part,
    Progress,
    local_threads,
    runner_for,
)
from gpuhist.engine.scans.base import Scan
from gpuhist.engine.steps import Share, Step, T
from gpuhist.engine.trial import Trial
from gpuhist.errors import InputError, StorageError
from gpuhist.io.meaning.inference import Finding
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read.source import Source

_FEW_PIXELS = 1 << 22  # these stay decoded, and passes over them cost less than a table of colours


class UnreadableImagesError(InputError):
    """Some of several separate images failed; `failures` has the message for each, by position."""

    def __init__(self, failures: Mapping[int, str]) -> None:
        super().__init__(failures[min(failures)])
        self.failures = failures


@dataclass(frozen=True)
class _Outcome(Generic[T]):
    value: T | None = None
    samples: list[Sample] = field(default_factory=list)
    devices: frozenset[str] = frozenset()
    findings: frozenset[Finding] = frozenset()
    failures: dict[int, str] = field(default_factory=dict)

    def __add__(self, other: "_Outcome[Any]") -> "_Outcome[T]":
        failures = self.failures | other.failures
        value = None if failures else self.value + other.value  # type: ignore[operator]
        return _Outcome(
            value,
            self.samples + other.samples,
            self.devices | other.devices,
            self.findings | other.findings,
            failures,
        )


def _run_step(reading: Reading, step: Step[T], part: Part, channel: Channel) -> _Outcome[T]:
    try:
        with reading.task(part, channel) as cells:

            def task() -> T:
                loads = (load for _, load in cells.of(part.window))
                return step(Share(cells.backend, loads, part.window.size))

            value = cells.run(task, step)
    except (InputError, StorageError) as error:
        if len(reading.sources) == 1:
            raise
        return _Outcome(failures={part.image: str(error)})
    if reading.cache is not None and isinstance(value, Counts):
        # Merging holds several tables at once, and a noisy image's are large.
        reading.cache.make_room(value.counts.nbytes * (6 + channel.threads))
    return _Outcome(value, cells.samples, frozenset([cells.backend.name]), cells.findings)


class StoredScan(Scan):
    """While `keeps` is true, local threads hold on to decoded cells for the next pass.

    A scan that is given only some `threads` takes only their share of the memory.
    """

    keeps = True

    def __init__(
        self,
        sources: Sequence[Source],
        selections: Sequence[Selection],
        settings: Settings,
        client: Any,
        progress: Progress,
        threads: int | None = None,
    ) -> None:
        self.sources, self._selections, self.progress = sources, selections, progress
        self.raster = first = sources[0].raster
        self.name = first.name if len(sources) == 1 else "the input"
        self.dtype, self.bands = selections[0].working_dtype(first.dtype), len(selections[0].bands)
        self._devices: set[str] = set()
        self._device = settings.device
        rasters = [source.raster for source in sources]
        self.pixels = sum(raster.window.size for raster in rasters)

        self._step = sample_step(rasters, self.bands)
        self.previews = [
            Preview(*pair, self._step) for pair in zip(rasters, selections, strict=True)
        ]
        self._sampled = False

        one_task = max(map(plan.task_bytes, rasters))
        self.runner = runner_for(client, settings.memory, one_task, threads)
        self._cache = None
        if client is None:
            backends.choose(settings.device)  # fail before any work if there is no such device
            spare = plan.memory_budget(settings.memory) - plan.RESERVED_BYTES
            share = spare * threads // local_threads() if threads else spare
            room = share - self.runner.workers * one_task
            # Keeping a sliver of a huge mosaic saves little, and spends the budget's margin.
            self._cache = BlockCache(room if 4 * room >= self.pixels else 0)

    @property
    def streamed(self) -> bool:  # type: ignore[override]
        return self._cache is None or not self.keeps or self.pixels > _FEW_PIXELS

    @property
    def device(self) -> str:
        """The devices that the passes so far have run on."""
        return "+".join(sorted(self._devices))

    def total(self, step: Step[T], title: str) -> T:
        workers = max(1, self.runner.workers // len(self.sources))
        parts = [
            Part(image, window)
            for image, source in enumerate(self.sources)
            for window in plan.task_windows(source, self.task_shape(image, workers))
        ]
        advance = self.progress(title, sum(part.window.size for part in parts))
        outcome = self.runner.total(
            partial(_run_step, self.reading(self.keeps), step), parts, advance
        )
        if outcome.failures:
            raise UnreadableImagesError(outcome.failures)
        self.absorb(outcome.samples, outcome.devices, outcome.findings)
        self._sampled = True
        assert outcome.value is not None
        return outcome.value

    def task_shape(
        self,
        image: int,
        workers: int,
        tile: int = 1,
        halo: int = 0,
        largest: int = plan.LARGEST_TASK,
    ) -> tuple[int, int]:
        raster = self.sources[image].raster
        if raster.sequential and isinstance(self.runner, LocalRunner):
            workers, largest = 1, sys.maxsize  # each further task would decode from the top
        rows, columns = raster.block_shape
        cells = -(-raster.shape[0] // rows) * -(-raster.shape[1] // columns)
        if self._cache is not None and len(self._cache) == cells:
            halo = 0  # it is decoded already
        return plan.task_shape(raster, workers, tile, halo, largest)

    def reading(self, keeps: bool) -> Reading:
        workers = self.runner.workers
        trial = Trial(self._device, self.pixels // workers, workers)
        step = None if self._sampled else self._step
        return Reading(self.sources, self._selections, trial, step, self._cache, keeps)

    def absorb(
        self, samples: Sequence[Sample], devices: frozenset[str], findings: frozenset[Finding]
    ) -> None:
        if (known := self._selections[0].findings) is not None:
            known.update(findings)
        self._devices |= devices
        for image, window, block in samples:
            self.previews[image].paste(window, block)
