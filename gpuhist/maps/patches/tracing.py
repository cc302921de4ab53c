"""The outlines of patches, as chains of pixel corners.

A chain has its patch on its left, as seen with rows going down. Where a patch touches itself at a
corner, its outline crosses over and stays with the pixel that is not its own. So no ring touches
itself, which GEOS would hold invalid: a hole touches the shell, or another hole.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuhist.backends.cpu.jit import kernel
from gpuhist.core.blocks import HostArray, Window
from gpuhist.maps.patches.labelling import NODATA, Labelled
from gpuhist.maps.patches.seams import Seam

# Down, right, up and left: each is a left turn from the last.
_X_STEPS, _Y_STEPS = (0, 1, 0, -1), (1, 0, -1, 0)


class Chains(NamedTuple):
    """Whole rings, which end where they begin, and parts of rings."""

    patches: HostArray
    lengths: HostArray  # in points
    points: HostArray  # x and y, chain after chain

    @classmethod
    def of_all(cls, parts: Sequence["Chains"]) -> "Chains":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def where(self, wanted: HostArray) -> "Chains":
        points = np.empty((self.lengths[wanted].sum(), 2), np.int32)
        _pick(self.points, self.lengths, wanted, points)
        return Chains(self.patches[wanted], self.lengths[wanted], points)

    def renumbered(self, numbers: HostArray) -> "Chains":
        return self._replace(patches=numbers[self.patches])


def trace(found: Labelled, cell: Window) -> Chains:
    """The outlines in a cell, but for what runs along its sides."""
    height, width = found.shape
    patches, reaches = found.patches, found.reaches_a_side()
    image = _framed(found.starts, patches, height, width)
    return Chains(*_trace(image, found.starts, found.classes, reaches, cell.top, cell.left))


def along(seam: Seam, classes: HostArray, across: bool) -> list[Chains]:
    """The outlines on a seam: those of the patches before it, and of those after it."""
    starts = np.column_stack([seam.x, seam.y])
    step = np.array([1, 0] if across else [0, 1], np.int32)
    chains = []
    for patches, forwards in ((seam.before, across), (seam.after, not across)):
        edges = (seam.before != seam.after) & (classes[patches] != NODATA)
        owners, begins, ends = patches[edges], starts[edges], starts[edges] + step
        is_first = np.ones(len(owners), bool)
        is_first[1:] = (owners[1:] != owners[:-1]) | (begins[1:] != ends[:-1]).any(axis=1)
        points = begins[is_first], ends[np.roll(is_first, -1)]
        joined = np.hstack(points if forwards else points[::-1]).reshape(-1, 2)
        chains.append(Chains(owners[is_first], np.full(is_first.sum(), 2, np.int32), joined))
    return chains


@kernel
def _pick(points: HostArray, lengths: HostArray, wanted: HostArray, picked: HostArray) -> None:
    start, count = 0, 0
    for chain in range(len(lengths)):
        if wanted[chain]:
            for point in range(start, start + lengths[chain]):
                picked[count, 0], picked[count, 1] = points[point, 0], points[point, 1]
                count += 1
        start += lengths[chain]


@kernel
def _framed(starts: HostArray, patches: HostArray, height: int, width: int) -> HostArray:
    """Each pixel's patch, within a frame of -1."""
    image, run = np.full((height + 2, width + 2), -1, np.int32), 0
    for row in range(height):
        pixels, before = image[row + 1, 1:], row * width
        while starts[run] < before + width:
            pixels[starts[run] - before : starts[run + 1] - before] = patches[run]
            run += 1
    return image


@kernel
def _trace(
    image: HostArray, starts: HostArray, classes: HostArray, reaches: HostArray, top: int, left: int
) -> tuple[HostArray, HostArray, HostArray]:
    """Walk round each ring from the start of a run. Chains end at the cell's sides, and at corners
    where two pieces meet that may prove to be one patch."""
    height, width, stride = image.shape[0] - 2, image.shape[1] - 2, image.shape[1]
    pixels, walked = image.ravel(), np.zeros(image.size, np.bool_)
    # From the pixel that lies up and left of a corner: the next corner, and the pixels ahead.
    moves, ahead_left = (stride, 1, -stride, -1), (stride + 1, 1, 0, stride)
    most = 4 * len(starts)  # straight lines; only the pages that are used take memory
    patches, lengths = np.empty(most, np.int32), np.empty(most, np.int32)
    points, chains, count = np.empty((2 * most, 2), np.int32), 0, 0

    row = 0
    for start in starts[:-1]:
        row += int(start == (row + 1) * width)
        home = start + 2 * row
        patch = pixels[home + stride + 1]
        if walked[home] or classes[patch] == NODATA:
            continue
        at, x, y, heading, drawing = home, start - row * width, row, 0, False
        while True:
            on_a_side = y in (0, height) if heading & 1 else x in (0, width)
            if not (drawing or on_a_side):
                points[count, 0], points[count, 1] = left + x, top + y
                patches[chains], lengths[chains] = patch, 1
                chains, count = chains + 1, count + 1

            move, to_left, to_right = (
                moves[heading],
                ahead_left[heading],
                ahead_left[heading - 1 & 3],
            )
            steps = 0
            while True:
                walked[np.uint64(at)] |= heading == 0
                at, steps = at + move, steps + 1
                on_right = pixels[np.uint64(at + to_right)]
                if (on_right == patch) | (pixels[np.uint64(at + to_left)] != patch):
                    break
            x, y = x + steps * _X_STEPS[heading], y + steps * _Y_STEPS[heading]
            heading = heading + (3 if on_right == patch else 1) & 3

            drawing = not on_a_side
            if drawing:
                points[count, 0], points[count, 1] = left + x, top + y
                lengths[chains - 1] += 1
                count += 1
                if reaches[patch] and on_right >= 0:
                    alike = (on_right != patch) & (classes[on_right] == classes[patch])
                    drawing = not (alike & reaches[on_right])
            if at == home and heading == 0:
                break
    return patches[:chains], lengths[:chains], points[:count]
