"""A class map as a fixed grid of cells, each small enough to be worked on whole."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from gpuhist.core.blocks import Block, Window
from gpuhist.engine.runners.base import Advance, Channel, Runner
from gpuhist.errors import InputError
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read.source import Raster, Source
from gpuhist.maps.patches.spool import Spool

SIDE = 1024  # a multiple of every sink's tile
_CELLS_ACROSS = 4  # in one read
_BYTES_A_PIXEL = 200  # of work on a cell in which every pixel is a patch


def task_bytes(raster: Raster) -> int:
    """A bound on one task's memory, whatever the map shows."""
    one_read = (Window(0, 0, *_read_shape(raster)) & raster.window).size
    return one_read * (3 * raster.pixel_bytes + 2) + raster.reader_bytes + SIDE**2 * _BYTES_A_PIXEL


def _read_shape(raster: Raster) -> tuple[int, int]:
    """Whole cells, and at least a chunk."""
    rows, columns = map(min, raster.chunk, raster.shape)
    return Window(0, 0, rows, max(columns, _CELLS_ACROSS * SIDE)).snapped(SIDE, SIDE).shape


@dataclass(frozen=True)
class Cells:
    source: Source
    side: int
    read_shape: tuple[int, int]

    @classmethod
    def of(cls, source: Source) -> "Cells":
        return cls(source, SIDE, _read_shape(source.raster))

    @property
    def selection(self) -> Selection:
        return Selection.of_data(self.source.raster.roles)

    def tasks(self) -> list[Window]:
        """Windows that hold all of the map's pixels."""
        raster = self.source.raster
        if raster.sequential:
            return [raster.window]
        return list(filter(self.source.overlaps, raster.window.split(*self.read_shape)))

    def within(self, window: Window) -> list[Window]:
        return window.split(self.side, self.side)

    def read(self, task: Window) -> Iterator[tuple[Window, Block]]:
        with self.source.open(self.selection) as read:
            for window in task.split(*self.read_shape):
                block = read(window).at(window)
                for cell in self.within(window):
                    yield cell, as_classes(block.within(cell), self.source.raster)

    def by_rows(
        self,
        work: Callable[[Window, Block], Any],
        take_row: Callable[[Iterator[Any]], None],
        *,
        runner: Runner,
        advance: Advance,
        spool: Spool,
    ) -> None:
        """Do `work` on each cell, and hand over the results a row of cells at a time, from the
        top. Those that come early wait in the spool."""
        tasks = self.tasks()
        rows = deque(_rows(cell for task in tasks for cell in self.within(task)))

        def receive(message: tuple[Window, Any]) -> None:
            spool.put(*message)
            while rows and all(cell in spool for cell in reversed(rows[0])):
                take_row(map(spool.take, rows.popleft()))

        if tasks:
            runner.stream(_EachCell(self, work), tasks, advance, receive)


def as_classes(block: Block, raster: Raster) -> Block:
    """Floats may stand for classes, if they are whole."""
    if block.pixels.dtype.kind != "f":
        return block
    values = np.where(block.validity()[..., None], block.pixels, 0)
    with np.errstate(invalid="ignore"):
        classes = values.astype(np.int32)
    if (odd := values[classes != values]).size:
        raise InputError(
            f"{raster.name} holds {odd[0]:g}, which is no class number; make a map with segment, "
            "or declare that value as nodata"
        )
    return replace(block, pixels=classes)


def _rows(cells: Iterable[Window]) -> list[list[Window]]:
    return [list(row) for _, row in groupby(sorted(cells), key=lambda cell: cell.top)]


@dataclass(frozen=True)
class _EachCell:
    cells: Cells
    work: Callable[[Window, Block], Any]

    def __call__(self, task: Window, channel: Channel) -> None:
        for cell, block in self.cells.read(task):
            channel.check()
            channel.send((cell, self.work(cell, block)))
            channel.advance(cell.size)
