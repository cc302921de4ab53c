"""The last pass: each task walks down its window, and writes it in stripes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuhist.blocks import Array, Block, HostArray, Window
from gpuhist.engine.labeller import Labeller
from gpuhist.engine.reading import Cells, Reading, Sample
from gpuhist.engine.runners import Channel, Part
from gpuhist.engine.steps import Load
from gpuhist.engine.stored import StoredScan
from gpuhist.io.sink import Encoder, Sink
from gpuhist.rules import Projection


class Written(NamedTuple):
    """A task's last message: its window is stored. `counts` has the pixels of each value."""

    window: Window
    counts: HostArray
    thinned: HostArray
    samples: list[Sample]
    devices: frozenset[str]


class Log(Protocol):
    """Remembers finished windows, so that an interrupted job can go on."""

    def task_shape(self, proposed: tuple[int, int]) -> tuple[int, int]: ...

    def finished(self) -> Iterator[Written]: ...

    def record(self, written: Written) -> None: ...


@dataclass(frozen=True)
class LevelMap:
    """Asks for a projection's levels in place of labels, and for their mask if `masked`."""

    projection: Projection
    masked: bool
    window: int = 1


@dataclass(frozen=True)
class _Writing:
    reading: Reading
    content: Labeller | LevelMap
    encoder: Encoder
    tile: int
    preview_step: int

    def __call__(self, part: Part, channel: Channel) -> None:
        step, thinned = self.preview_step, []
        with self.reading.task(part, channel) as cells, self.encoder.open(channel.send) as write:
            backend = cells.backend
            counts = backend.xp.zeros((1, 256), np.int64)
            for stripe, planes in self._stripes(cells, part.window):
                backend.count_levels(Block(planes[0][..., None]), counts)
                planes = [backend.download(plane) for plane in planes]
                thinned.append(planes[0][stripe.every(step)].copy())
                write(stripe, planes)
            counted = backend.download(counts[0])
        devices = frozenset([backend.name])
        channel.send(Written(part.window, counted, np.vstack(thinned), cells.samples, devices))

    def _stripes(self, cells: Cells, window: Window) -> Iterator[tuple[Window, list[Array]]]:
        """Finished stripes, from a rolling band of rows that reaches into the rim."""
        xp, reach = cells.backend.xp, self.content.window // 2
        raster = self.reading.sources[0].raster
        around = window.grown(reach) & raster.window
        planes = 1 + (isinstance(self.content, LevelMap) and self.content.masked)
        room = min(self.tile + 2 * reach + raster.cell[0], around.shape[0])
        band = xp.empty((planes, room, around.shape[1]), np.uint8)
        held = around._replace(bottom=around.top)
        pieces = cells.of(around)
        for top in range(window.top, window.bottom, self.tile):
            stripe = window._replace(top=top, bottom=min(top + self.tile, window.bottom))
            needed = stripe.grown(reach) & around
            band[:, : held.bottom - needed.top] = band[:, needed.top - held.top : held.shape[0]]
            held = held._replace(top=needed.top)
            while held.bottom < needed.bottom:
                piece, load = next(pieces)
                for plane, values in zip(band, self._render(cells, load), strict=True):
                    plane[piece.within(held)] = values
                if piece.right == around.right:
                    held = held._replace(bottom=piece.bottom)
            rows, columns = stripe.within(held)
            finished = band[:, rows]
            if isinstance(self.content, Labeller) and reach:
                finished = xp.empty(finished.shape, np.uint8)
                voters, side = band[0, : needed.shape[0]], self.content.window
                cells.backend.smooth(voters, side, self.content.majority, rows.start, finished[0])
            yield stripe, [plane[:, columns].copy() for plane in finished]
        next(pieces, None)  # reports the last cell's progress

    def _render(self, cells: Cells, load: Load) -> Sequence[Array]:
        if isinstance(self.content, Labeller):
            return [self.content.labels(cells.backend, load)]
        levels, valid = load(self.content.projection)
        plane = levels[..., 0] if valid is None else levels[..., 0] * valid
        return [plane, 1 if valid is None else valid][: 1 + self.content.masked]


def write_map(
    scan: StoredScan, content: Labeller | LevelMap, sink: Sink, log: Log | None = None
) -> HostArray:
    """Send the whole map to the sink. Returns the number of pixels of each value."""
    preview, counts = scan.previews[0], np.zeros(256, np.int64)
    workers = scan.runner.workers
    # A log is of use only where there are several windows to remember.
    shape = scan.task_shape(0, max(workers, 8) if log else workers, sink.tile, content.window // 2)
    windows = dict.fromkeys(scan.raster.window.split(*(log.task_shape(shape) if log else shape)))

    def absorb(written: Written) -> None:
        del windows[written.window]
        counts[:] += written.counts
        preview.labels[written.window.thinned(preview.step).slices] = written.thinned
        scan.absorb(written.samples, written.devices)

    def receive(message: Any) -> None:
        if not isinstance(message, Written):
            sink.receive(message)
            return
        absorb(message)
        if log:
            place = message.window.thinned(preview.step)
            seen = Block(preview.pixels, preview.valid).crop(place.slices)
            log.record(message._replace(samples=[Sample(0, place, seen)]))

    for written in log.finished() if log else ():
        absorb(written)
    if parts := [Part(0, window) for window in windows]:
        if isinstance(content, Labeller):
            content = content.for_job(scan.pixels)
        work = _Writing(scan.reading(False), content, sink.encoder, sink.tile, preview.step)
        title = "Labelling" if isinstance(content, Labeller) else "Writing"
        advance = scan.progress(title, sum(window.size for window in windows))
        scan.runner.stream(work, parts, advance, receive)
    return counts
