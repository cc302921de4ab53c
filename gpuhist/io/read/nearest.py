"""A tile's pixels from an image on another grid: for each, the one that its centre lies in."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuhist.backends.cpu.jit import Lanes, flat_block, inlined, kernel, lanes
from gpuhist.core.blocks import Block, HostArray, Window, ceil_div

Points = Callable[[HostArray, HostArray], HostArray]  # columns and rows, to those of another grid

_STEPS = (32, 4, 1)  # pixels between exact points, until what lies between is near enough
_TOLERANCE = 0.001  # of a pixel
_NUDGE = 1e-6  # a centre that lies on an edge goes to the later pixel, whatever the rounding


class Lattice(NamedTuple):
    """Where every `step`th centre of a tile lies in the image, as `(column or row, y, x)`."""

    tile: Window
    step: int
    points: HostArray

    @classmethod
    def of(cls, tile: Window, in_image: Points) -> "Lattice":
        for step in _STEPS:
            ys, xs = (step * np.arange(ceil_div(size, step) + 2) + 0.5 for size in tile.shape)
            points = in_image(*np.meshgrid(tile.left + xs, tile.top + ys)) + _NUDGE
            bends = (np.abs(np.diff(points, 2, axis)).max() for axis in (1, 2))
            if np.isnan(points).all() or sum(bends) / 8 <= _TOLERANCE:
                break
        return cls(tile, step, points)

    def area(self, image: Window) -> Window:
        """The part of the image that the tile needs."""
        rows, columns = (ceil_div(size - 1, self.step) + 1 for size in self.tile.shape)
        used = self.points[:, :rows, :columns]
        if not (placed := used[:, ~np.isnan(used[0])]).size:
            return Window(0, 0, 0, 0)
        (left, top), (right, bottom) = placed.min(axis=1), placed.max(axis=1)
        return Window(*map(math.floor, (top, left, bottom + 1, right + 1))) & image

    def picked(self, block: Block) -> Block:
        """The tile, from a block of the image. All beyond that is nodata."""
        bands, bits = block.pixels.shape[2], f"u{block.pixels.itemsize}"
        out = np.zeros((*self.tile.shape, bands), block.pixels.dtype)
        found, (pixels, valid) = np.zeros(self.tile.shape, bool), flat_block(block)
        given = pixels.view(bits), valid, block.window[:], lanes(bands)
        _pick(*given, self.points, self.step, out.view(bits), found)
        return Block(out, found).at(self.tile)


@inlined
def _between(first: float, second: float, share: float) -> float:
    return first + share * (second - first) if share else first  # the second may be NaN


@kernel
def _pick(
    pixels: HostArray,
    valid: HostArray | None,
    area: tuple[int, ...],
    few: Lanes,
    points: HostArray,
    step: int,
    out: HostArray,
    found: HostArray,
) -> None:
    (top, left, bottom, right), bands = area, len(few) or out.shape[2]
    line = np.empty((2, points.shape[2]))
    for y in range(len(out)):
        node, share = y // step, y % step / step
        for axis in range(2):
            for x in range(line.shape[1]):
                line[axis, x] = _between(points[axis, node, x], points[axis, node + 1, x], share)
        for node, first in enumerate(range(0, out.shape[1], step)):
            for x in range(first, min(first + step, out.shape[1])):
                share = (x - first) / step
                column = _between(line[0, node], line[0, node + 1], share)
                row = _between(line[1, node], line[1, node + 1], share)
                if left <= column < right and top <= row < bottom:
                    at = np.uintp((int(row) - top) * (right - left) + int(column) - left)
                    found[y, x] = True if valid is None else valid[at]
                    for band in range(bands):
                        out[y, x, band] = pixels[np.uintp(at * np.uintp(bands) + np.uintp(band))]
