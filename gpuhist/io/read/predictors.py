"""Copying part of a decompressed TIFF tile into place, and undoing its predictor on the way.

With imagecodecs' own functions, a whole job takes about 5% longer on integers and 50% on floats:
`python -m benchmarks predictors`.
"""

import sys

import imagecodecs
import numpy as np

from gpuhist.backends.cpu.jit import Lanes, flat, kernel, lanes
from gpuhist.backends.cpu.pack import interleave
from gpuhist.core.blocks import HostArray, Window

_HORIZONTAL, _FLOATING_POINT = 2, 3


def place(tile: HostArray, source: Window, predictor: int, out: HostArray, target: Window) -> None:
    """Both arrays are contiguous `(y, x, sample)`."""
    if predictor == _HORIZONTAL:
        _place_sums(tile, source, out, target)
    else:
        values = _floats(tile) if predictor == _FLOATING_POINT else tile
        out[target.slices] = values[source.slices]


def _floats(tile: HostArray) -> HostArray:
    """A row holds all highest bytes, then all the next, and so on, as differences."""
    (rows, _, samples), size = tile.shape, tile.itemsize
    steps = tile.view(np.uint8).reshape(rows, -1, samples)
    summed, values = np.empty_like(steps), np.empty_like(tile)
    whole = Window(0, 0, *steps.shape[:2])
    _place_sums(steps, whole, summed, whole)
    order = range(size)[:: -1 if sys.byteorder == "little" else 1]
    planes = tuple(flat(summed)[byte * tile[0].size :] for byte in order)
    interleave(planes, summed[0].size, values.view(np.uint8).reshape(rows, -1))
    return values


def _place_sums(tile: HostArray, source: Window, out: HostArray, target: Window) -> None:
    if tile.dtype.kind != "u":
        tile, out = tile.view(f"u{tile.itemsize}"), out.view(f"u{tile.itemsize}")
    (top, left, bottom, right), bands = source, tile.shape[2]
    if left or bands > 4:
        out[target.slices] = imagecodecs.delta_decode(tile[top:bottom], axis=1)[:, left:right]
    else:
        _accumulate(tile, top, bottom, right, lanes(bands), out, target.top, target.left)


@kernel
def _accumulate(
    tile: HostArray,
    first: int,
    end: int,
    columns: int,
    few: Lanes,
    out: HostArray,
    top: int,
    left: int,
) -> None:
    """Sum along each row while copying, with each band's sum in a register."""
    bands = len(few)
    for y in range(end - first):
        steps, row = tile[first + y].ravel(), out[top + y].ravel()[left * bands :]
        a = b = c = d = np.uint64(0)
        for x in range(columns):
            at = x * bands
            a += steps[np.uintp(at)]
            row[np.uintp(at)] = a
            if bands > 1:
                b += steps[np.uintp(at + 1)]
                row[np.uintp(at + 1)] = b
            if bands > 2:
                c += steps[np.uintp(at + 2)]
                row[np.uintp(at + 2)] = c
            if bands > 3:
                d += steps[np.uintp(at + 3)]
                row[np.uintp(at + 3)] = d
