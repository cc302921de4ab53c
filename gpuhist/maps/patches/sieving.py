"""Sieving a map in two passes.

In the first, each cell settles what it can and makes a draft, while the patches that wait on seams
are settled a row of cells at a time. In the second, the drafts are filled in and written.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuhist.backends.cpu.jit import kernel
from gpuhist.core.blocks import Block, HostArray, Window
from gpuhist.engine.runners.base import Channel, Progress, Runner, no_progress
from gpuhist.io.read.source import Source
from gpuhist.io.write.sink import Encoder, MapFormat, Sink
from gpuhist.maps.patches.cells import Cells
from gpuhist.maps.patches.labelling import NODATA, label
from gpuhist.maps.patches.least_area import Least
from gpuhist.maps.patches.merging import Graph, settle
from gpuhist.maps.patches.seams import Pieces, Seams
from gpuhist.maps.patches.spool import Spool

_STROKE = 32  # pixels that are painted at once


class Sieved(NamedTuple):
    counts: dict[int, int]  # the pixels of each class
    thinned: HostArray  # every `step`th row and column


class _Draft(NamedTuple):
    """A sieved cell, as runs of the patches in its `_Unsettled`."""

    lengths: HostArray
    patches: HostArray


class _Unsettled(NamedTuple):
    pieces: Pieces
    graph: Graph


class _Written(NamedTuple):
    stripe: Window
    counts: Counter[int]
    thinned: HostArray


def write_sieved(
    source: Source,
    sink: Sink,
    map_format: MapFormat,
    least: Least,
    *,
    runner: Runner,
    step: int | None = None,
    progress: Progress = no_progress,
    scratch: Path | None = None,
) -> Sieved:
    """Send the sieved map to a sink of this format, which is left to be finished.

    What does not fit in memory waits in nameless files in the folder `scratch`.
    """
    cells, raster = Cells.of(source), source.raster
    tasks, step = cells.tasks(), step or max(raster.shape)
    pixels = sum(task.size for task in tasks)
    counts: Counter[int] = Counter()
    thinned = np.full(raster.window.thinned(step).shape, map_format.nodata or 0, map_format.dtype)

    def receive(message: Any) -> None:
        if isinstance(message, _Written):
            counts.update(message.counts)
            thinned[message.stripe.thinned(step).slices] = message.thinned
        else:
            sink.receive(message)

    with closing(Spool(scratch)) as drafts, closing(Spool(scratch)) as early:
        drafting, settling = _Drafting(least, drafts), _Settling(least.size)
        advance = progress("Sieving", pixels)
        cells.by_rows(drafting, settling.add, runner=runner, advance=advance, spool=early)
        sink.expect(tasks)
        writing = _Writing(cells, drafting, settling.finish(), sink.encoder, map_format, step)
        if tasks:
            runner.stream(writing, tasks, progress("Writing", pixels), receive)
    return Sieved({kind: n for kind, n in sorted(counts.items()) if n}, thinned)


@dataclass(frozen=True)
class _Drafting:
    least: Least
    drafts: Spool | None  # on a cluster, the second pass makes them again

    def __call__(self, cell: Window, block: Block) -> _Unsettled:
        draft, unsettled = self.sieve(cell, block)
        if self.drafts is not None:
            self.drafts.put(cell, draft)
        return unsettled

    def sieve(self, cell: Window, block: Block) -> tuple[_Draft, _Unsettled]:
        found, (least, row_weights) = label(block), self.least
        weights = np.ones(cell.shape[0], np.int64)
        if row_weights is not None:
            weights[:] = row_weights[cell.top : cell.bottom]
        runs = found.starts, found.patches, cell.shape[1]
        sizes = _sizes(*runs, weights, len(found.classes))
        borders = _borders(*runs, found.contacts, found.classes, sizes < least)
        numbers, graph = settle(Graph(found.classes, sizes, borders), found.reaches_a_side(), least)
        lengths, patches = _merged_runs(*runs, numbers)
        draft = _Draft(
            lengths.copy(), patches.astype(np.min_scalar_type(max(len(graph.classes), 256)))
        )
        pieces = Pieces(cell, graph.classes, found.sides.renumbered(numbers))
        return draft, _Unsettled(pieces, graph)


class _Settling:
    """Settles what the cells could not, and remembers where each such patch went."""

    def __init__(self, least: int) -> None:
        self._least, self._seams = least, Seams()
        none = np.empty(0, np.int64)
        self._left = Graph(classes=none, sizes=none, borders=np.empty((0, 3), np.int32))
        self._moves: list[tuple[HostArray, dict[Window, HostArray]]] = []  # for each row

    def add(self, cells: Iterable[_Unsettled]) -> None:
        row = list(cells)
        joined = self._seams.join([unsettled.pieces for unsettled in row])
        classes, sizes, borders = joined.classes, np.zeros(len(joined.classes), np.int64), []
        graphs = [self._left, *(unsettled.graph for unsettled in row)]
        for graph, patches in zip(graphs, [joined.carried, *joined.of_cells], strict=True):
            np.add.at(sizes, patches, graph.sizes.view(np.int64))  # the fast path needs this dtype
            borders.append(np.column_stack([patches[graph.borders[:, :2]], graph.borders[:, 2]]))
        for _, _, before, after in (joined.across, joined.down):
            parts = (before != after) & (classes[before] != NODATA) & (classes[after] != NODATA)
            borders.append(np.column_stack([before, after, np.ones_like(before)])[parts])

        graph = Graph(classes, sizes, np.ascontiguousarray(np.vstack(borders)))
        numbers, self._left = settle(graph, joined.is_open, self._least)
        self._seams.carry(numbers, self._left.classes)
        of_cells = zip(row, joined.of_cells, strict=True)
        moved = {unsettled.pieces.cell: numbers[patches] for unsettled, patches in of_cells}
        self._moves.append((numbers[joined.carried], moved))

    def finish(self) -> "_Verdicts":
        self.add([])
        places = np.arange(len(self._left.classes), dtype=np.min_scalar_type(len(self._left.sizes)))
        verdicts = {}
        while self._moves:
            carried, moved = self._moves.pop()
            verdicts.update({cell: places[patches] for cell, patches in moved.items()})
            places = places[carried]
        return _Verdicts(self._left.classes, verdicts)


class _Verdicts(NamedTuple):
    classes: HostArray
    places: dict[Window, HostArray]  # in `classes`, of each patch in a cell's draft


@dataclass(frozen=True)
class _Writing:
    cells: Cells
    drafting: _Drafting
    verdicts: _Verdicts
    encoder: Encoder
    map_format: MapFormat
    step: int

    def __call__(self, task: Window, channel: Channel) -> None:
        with self.encoder.open(channel.send) as write:
            for _, row in groupby(self._drafts(task), key=lambda pair: pair[0].top):
                channel.check()
                counts: Counter[int] = Counter()
                painted = {cell: self._planes(cell, draft, counts) for cell, draft in row}
                stripe = Window.around(list(painted))
                planes = [np.hstack(parts) for parts in zip(*painted.values(), strict=True)]
                write(stripe, planes)
                channel.send(_Written(stripe, counts, planes[0][stripe.every(self.step)].copy()))
                channel.advance(stripe.size)

    def _planes(self, cell: Window, draft: _Draft, counts: Counter[int]) -> list[HostArray]:
        """The cell's values, and its mask if the format has one. Adds its pixels to `counts`."""
        used, places = np.unique(self.verdicts.places[cell], return_inverse=True)
        classes = self.verdicts.classes[used]
        valid = classes != NODATA
        values = np.where(valid, classes, self.map_format.nodata or 0).astype(self.map_format.dtype)
        plane, sizes = _painted(*draft, values[places], cell.shape)
        totals = np.bincount(places, sizes).astype(np.int64)
        counts.update(dict(zip(classes[valid].tolist(), totals[valid].tolist(), strict=True)))
        if not self.map_format.masked:
            return [plane]
        return [plane, _painted(*draft, valid.astype(np.uint8)[places], cell.shape)[0]]

    def _drafts(self, task: Window) -> Iterator[tuple[Window, _Draft]]:
        if (kept := self.drafting.drafts) is not None:
            return ((cell, kept.take(cell)) for cell in self.cells.within(task))
        return (
            (cell, self.drafting.sieve(cell, block)[0]) for cell, block in self.cells.read(task)
        )


@kernel
def _sizes(
    starts: HostArray, patches: HostArray, width: int, weights: HostArray, count: int
) -> HostArray:
    sizes, row = np.zeros(count, np.int64), np.uint32(0)
    for run in range(len(patches)):
        sizes[np.uint32(patches[run])] += (starts[run + 1] - starts[run]) * weights[row]
        row = np.uint32(row + (starts[run + 1] == (row + 1) * width))
    return sizes


@kernel
def _borders(
    starts: HostArray,
    patches: HostArray,
    width: int,
    contacts: HostArray,
    classes: HostArray,
    is_small: HostArray,
) -> HostArray:
    """Where two classes meet, and one of the patches is small."""
    # The sum of two patches' weights is positive for just those borders.
    weights = np.empty(len(classes), np.int8)
    for patch in range(len(classes)):
        weights[patch] = -1 if classes[patch] == NODATA else is_small[patch]
    borders, count = np.empty((len(contacts) + len(patches), 3), np.int32), np.uint32(0)
    for contact in range(len(contacts)):
        upper = np.uint32(patches[np.uint32(contacts[contact, 0])])
        lower = np.uint32(patches[np.uint32(contacts[contact, 1])])
        borders[count, 0], borders[count, 1], borders[count, 2] = upper, lower, contacts[contact, 2]
        count = np.uint32(count + (weights[upper] + weights[lower] > 0))
    row_end = width
    for run in range(len(patches) - 1):
        left, right = np.uint32(patches[run]), np.uint32(patches[run + 1])
        borders[count, 0], borders[count, 1], borders[count, 2] = left, right, 1
        in_one_row = starts[run + 1] != row_end
        count = np.uint32(count + (in_one_row & (weights[left] + weights[right] > 0)))
        row_end += 0 if in_one_row else width
    return borders[:count]


@kernel
def _merged_runs(
    starts: HostArray, patches: HostArray, width: int, numbers: HostArray
) -> tuple[HostArray, HostArray]:
    """The lengths and patches of the runs in a row, once the patches have these numbers."""
    lengths, merged = np.empty(len(patches), np.uint16), np.empty(len(patches), np.int32)
    count, begun, row_end = np.uint32(0), 0, width
    for run in range(len(patches)):
        number, end = numbers[np.uint32(patches[run])], starts[run + 1]
        lengths[count], merged[count] = end - begun, number
        following = numbers[np.uint32(patches[min(run + 1, len(patches) - 1)])]
        ends = (end == row_end) | (following != number)
        count, begun = np.uint32(count + ends), end if ends else begun
        row_end += width if end == row_end else 0
    return lengths[:count], merged[:count]


@kernel
def _painted(
    lengths: HostArray, patches: HostArray, values: HostArray, shape: tuple[int, int]
) -> tuple[HostArray, HostArray]:
    """The cell with each patch's value, and each patch's number of pixels."""
    size = shape[0] * shape[1]
    pixels, sizes = np.empty(size + _STROKE, values.dtype), np.zeros(len(values), np.int64)
    start = 0
    for run in range(len(lengths)):
        value, end = values[patches[run]], start + lengths[run]
        sizes[patches[run]] += lengths[run]
        while start < end:  # whole strokes are single stores; the next run covers the excess
            for offset in range(_STROKE):
                pixels[np.uint64(start + offset)] = value
            start += _STROKE
        start = end
    return pixels[:size].reshape(shape), sizes
