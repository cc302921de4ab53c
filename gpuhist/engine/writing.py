"""The last pass: each task walks down its window, and writes it in stripes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuhist.backends import Backend
from gpuhist.core.blocks import Array, Block, HostArray, Window
from gpuhist.core.rules import Projection
from gpuhist.engine import plan
from gpuhist.engine.labeller import Labeller
from gpuhist.engine.reading import Cells, Reading, Sample
from gpuhist.engine.runners.base import Channel, Part
from gpuhist.engine.scans.stored import StoredScan
from gpuhist.engine.steps import Load, Share
from gpuhist.io.meaning.inference import Finding
from gpuhist.io.write.sink import Encoder, Sink


class Written(NamedTuple):
    """A task's last message: its window is stored. `counts` has the pixels of each value."""

    window: Window
    counts: HostArray
    thinned: HostArray
    samples: list[Sample]
    devices: frozenset[str]
    findings: frozenset[Finding] = frozenset()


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
        step, rest, counts = self.preview_step, part.window, np.zeros(256, np.int64)
        thinned: list[HostArray] = []
        devices: set[str] = set()

        def write_rest() -> None:
            """If a GPU fails, the CPU goes on from the last stripe that was written."""
            nonlocal rest
            for stripe, planes in self._stripes(cells, rest):
                planes, counted = _fetched(cells.backend, planes)
                thinned.append(planes[0][stripe.every(step)].copy())
                write(stripe, planes)
                counts[:] += counted
                devices.add(cells.backend.name)
                rest = rest._replace(top=stripe.bottom)

        with self.reading.task(part, channel) as cells, self.encoder.open(channel.send) as write:
            cells.run(write_rest, self._maps_of_cells)
        labels = np.vstack(thinned)
        channel.send(
            Written(part.window, counts, labels, cells.samples, frozenset(devices), cells.findings)
        )

    def _maps_of_cells(self, share: Share) -> list[tuple[list[HostArray], HostArray]]:
        """The loops of `_stripes`, with each cell as an image of its own."""
        backend, found = share.backend, []
        for load in share.cells:
            plane = self._render(backend, load)[0]
            plane = self._smoothed(backend, plane, slice(0, len(plane)))
            found.append(_fetched(backend, [plane]))
        return found

    def _stripes(self, cells: Cells, window: Window) -> Iterator[tuple[Window, list[Array]]]:
        """Finished stripes, from a rolling band of rows that reaches into the halo."""
        xp, radius = cells.backend.xp, self.content.window // 2
        raster = self.reading.sources[0].raster
        around = window.grown(radius) & raster.window
        planes = 1 + (isinstance(self.content, LevelMap) and self.content.masked)
        room = min(self.tile + 2 * radius + raster.block_shape[0], around.shape[0])
        band = xp.empty((planes, room, around.shape[1]), np.uint8)
        held = around._replace(bottom=around.top)
        pieces = cells.of(around)
        for top in range(window.top, window.bottom, self.tile):
            stripe = window._replace(top=top, bottom=min(top + self.tile, window.bottom))
            needed = stripe.grown(radius) & around
            kept = band[:, needed.top - held.top : held.shape[0]]
            band[:, : kept.shape[1]] = kept.copy()  # on a GPU, an overlapping copy is undefined
            held = held._replace(top=needed.top)
            while held.bottom < needed.bottom:
                piece, load = next(pieces)
                for plane, values in zip(band, self._render(cells.backend, load), strict=True):
                    plane[piece.within(held)] = values
                if piece.right == around.right:
                    held = held._replace(bottom=piece.bottom)
            rows, columns = stripe.within(held)
            first, *others = band[:, : needed.shape[0]]
            finished = [self._smoothed(cells.backend, first, rows), *(p[rows] for p in others)]
            yield stripe, [plane[:, columns].copy() for plane in finished]
        next(pieces, None)  # reports the last cell's progress

    def _render(self, backend: Backend, load: Load) -> Sequence[Array]:
        if isinstance(self.content, Labeller):
            return [self.content.labels(backend, load)]
        levels, valid = load(self.content.projection)
        plane = levels[..., 0] if valid is None else levels[..., 0] * valid
        return [plane, 1 if valid is None else valid] if self.content.masked else [plane]

    def _smoothed(self, backend: Backend, plane: Array, rows: slice) -> Array:
        """Some rows of a plane, whose other rows only vote."""
        content = self.content
        if isinstance(content, LevelMap) or content.window == 1:
            return plane[rows]
        out = backend.xp.empty(plane[rows].shape, np.uint8)
        backend.smooth(plane, content.window, content.majority, rows.start, out, classes=content.k)
        return out


def _fetched(backend: Backend, planes: list[Array]) -> tuple[list[HostArray], HostArray]:
    """Planes on the host, and the first's pixels of each value."""
    counts = backend.xp.zeros((1, 256), np.int64)
    backend.count_levels(Block(backend.xp.ascontiguousarray(planes[0])[..., None]), counts)
    return [backend.download(plane) for plane in planes], backend.download(counts[0])


def write_map(
    scan: StoredScan, content: Labeller | LevelMap, sink: Sink, log: Log | None = None
) -> HostArray:
    """Send the whole map to the sink. Returns the number of pixels of each value."""
    preview, counts = scan.previews[0], np.zeros(256, np.int64)
    workers = scan.runner.workers
    # A log is of use only where there are several windows to remember.
    shape = scan.task_shape(0, max(workers, 8) if log else workers, sink.tile, content.window // 2)
    shape = log.task_shape(shape) if log else shape
    windows = dict.fromkeys(plan.task_windows(scan.sources[0], shape, sink.tile))
    sink.expect(list(windows))
    counts[0] = scan.pixels - sum(window.size for window in windows)

    def absorb(written: Written) -> None:
        del windows[written.window]
        counts[:] += written.counts
        preview.labels[written.window.thinned(preview.step).slices] = written.thinned
        scan.absorb(written.samples, written.devices, written.findings)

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
