"""Joining the pieces of patches across the seams between cells, a row of cells at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuhist.core.blocks import HostArray, Window
from gpuhist.maps.patches.labelling import NODATA, Sides, join

_OUTSIDE = -1  # the last piece of a row: the nodata that lies where there is no cell


class Pieces(NamedTuple):
    """Parts of patches that a cell could not finish by itself."""

    cell: Window
    classes: HostArray
    sides: Sides


class Seam(NamedTuple):
    """Pixel edges that all run across, or all down: where each begins, and what it parts."""

    x: HostArray
    y: HostArray
    before: HostArray  # the patch above it, or to its left
    after: HostArray


class Joined(NamedTuple):
    """The patches that a row's pieces make, with one another and with those left open above."""

    carried: HostArray  # the patch of each one that was left open
    of_cells: list[HostArray]  # the patch of each piece, for each cell
    classes: HostArray
    is_open: HostArray  # whether a patch may go on in the next row
    across: Seam
    down: Seam


class Seams:
    """Holds only the lower edge of the last row. Call `join`, and then `carry`, for each row;
    an empty row closes all patches."""

    def __init__(self) -> None:
        self._classes = np.empty(0, np.int64)
        self._bottoms: dict[tuple[int, int], HostArray] = {}  # by the row and column they start at

    def join(self, row: Sequence[Pieces]) -> Joined:
        classes = np.concatenate([self._classes, *(pieces.classes for pieces in row), [NODATA]])
        firsts = np.cumsum([len(self._classes), *(len(pieces.classes) for pieces in row)])
        above = self._bottoms
        tops, lefts, rights, bottoms = {}, {}, {}, {}
        for (cell, _, sides), first in zip(row, firsts, strict=False):
            tops[cell.top, cell.left] = sides.top + first
            lefts[cell.top, cell.left] = sides.left + first
            rights[cell.top, cell.right] = sides.right + first
            bottoms[cell.bottom, cell.left] = sides.bottom + first
        seams = _seam(above, tops, across=True), _seam(rights, lefts, across=False)

        pairs = np.vstack([np.column_stack([seam.before, seam.after]) for seam in seams])
        before, after = classes[pairs].T
        alike = pairs[(before == after) & (before != NODATA)]
        patches, members = join(len(classes), alike.astype(np.int32))

        self._bottoms = {start: patches[side] for start, side in bottoms.items()}
        is_open = np.zeros(len(members), bool)
        for side in self._bottoms.values():
            is_open[side] = True
        across, down = (Seam(x, y, patches[one], patches[other]) for x, y, one, other in seams)
        carried, *of_cells, _ = np.split(patches, firsts)
        return Joined(carried, of_cells, classes[members], is_open, across, down)

    def carry(self, numbers: HostArray, classes: HostArray) -> None:
        """Take new `numbers` for the last row's patches, and the `classes` of those kept."""
        self._bottoms = {start: numbers[side] for start, side in self._bottoms.items()}
        self._classes = classes


def _seam(
    before: dict[tuple[int, int], HostArray], after: dict[tuple[int, int], HostArray], across: bool
) -> Seam:
    """Pair the sides that start at the same place."""
    parts = [np.empty((4, 0), np.int32)]
    for start, side in sorted((before | after).items()):
        part = np.empty((4, len(side)), np.int32)
        part[1], part[0] = start
        part[0 if across else 1] += np.arange(len(side))
        part[2], part[3] = before.get(start, _OUTSIDE), after.get(start, _OUTSIDE)
        parts.append(part)
    return Seam(*np.hstack(parts))
