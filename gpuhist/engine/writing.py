"""The last pass: each task walks down its window, and writes it in stripes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuhist.backends import cpu
from gpuhist.core.blocks import Block, HostArray, Window
from gpuhist.engine import plan
from gpuhist.engine.journal import Journal, Written
from gpuhist.engine.labeller import Content
from gpuhist.engine.preview import Preview, Seen
from gpuhist.engine.reading import Pixels, gathered
from gpuhist.engine.runners.base import Channel, tree
from gpuhist.engine.scans.stored import StoredScan
from gpuhist.engine.scans.stored_pixels import Reading, Task
from gpuhist.engine.steps import render_each
from gpuhist.io.write.sink import Encoder, Sink


class Mapped(NamedTuple):
    """A map that was sent to its sink: its pixels of each value, and the preview's part of it."""

    counts: HostArray
    thinned: HostArray
    preview: Preview
    seen: Seen


@dataclass(frozen=True)
class _Writing:
    reading: Reading
    content: Content
    encoder: Encoder
    tile: int
    preview_step: int

    def __call__(self, window: Window, channel: Channel) -> None:
        step, rest, counts = self.preview_step, window, np.zeros((1, 256), np.int64)
        thinned: list[HostArray] = []

        def write_rest(pixels: Pixels) -> None:
            """If a GPU fails, the CPU goes on from the last stripe that was written."""
            nonlocal rest
            blocks = pixels.render(rest, self.content)
            for stripe in _stripes(blocks, rest, self.tile):
                plane = stripe.pixels[..., 0]
                masks = [stripe.validity().view(np.uint8)] if self.content.masked else []
                write(stripe.window, [plane, *masks])
                cpu.count_levels(Block(stripe.pixels), counts)
                thinned.append(plane[stripe.window.every(step)].copy())
                rest = rest._replace(top=stripe.window.bottom)

        with self.encoder.open(channel.send) as write:
            tried = partial(render_each, self.content)
            _, seen = self.reading.run(Task(0, window), channel, write_rest, tried)
        channel.send(Written(window, counts[0], np.vstack(thinned), seen))


def _stripes(blocks: Iterable[Block], window: Window, rows: int) -> Iterator[Block]:
    """Blocks that come row by row, on the host and as stripes of the window's whole width."""
    begun: dict[Window, Block] = {}
    for block in blocks:
        for whole in block.window.cells(rows, window.right):
            if stripe := gathered(begun, whole & window, block):
                yield stripe


def write_map(
    scan: StoredScan, content: Content, sink: Sink, journal: Journal | None = None
) -> Mapped:
    """Send the whole map to the sink, but for the windows that the journal has."""
    (source,), step = scan.sources, scan.preview_step
    # A journal is of use only where there are several windows to remember.
    workers = max(scan.runner.workers, 8) if journal else scan.runner.workers
    shape = scan.task_shape(source, workers, tile=sink.tile, halo=content.halo + content.radius)
    if journal:
        shape = journal.task_shape(shape, scan.seen)
    windows = plan.task_windows(source, shape, sink.tile)
    sink.expect(windows)
    finished = {written.window: written for written in journal.finished()} if journal else {}

    def receive(message: object) -> None:
        if not isinstance(message, Written):
            sink.receive(message)
            return
        finished[message.window] = message
        if journal:
            journal.record(message)

    if waiting := [window for window in windows if window not in finished]:
        content = content.for_job(scan.pixels)
        work = _Writing(scan.reading(), content, sink.encoder, sink.tile, step)
        advance = scan.progress(content.title, sum(window.size for window in waiting))
        scan.runner.stream(work, waiting, advance, receive)

    counts = sum(written.counts for written in finished.values())
    thinned = np.zeros(source.raster.window.thinned(step).shape, np.uint8)
    for written in finished.values():
        thinned[written.window.thinned(step).slices] = written.thinned
    earlier = journal.seen() if journal else scan.seen
    seen = tree([earlier, *(written.seen for written in finished.values())], Seen.__add__)
    return Mapped(np.asarray(counts), thinned, scan.previews(seen)[0], seen)
