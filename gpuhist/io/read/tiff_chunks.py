"""Copying decompressed TIFF chunks into a window, and undoing their predictor on the way.

With imagecodecs' own functions, a job on RGB takes up to a quarter longer, and one on floats half:
`python -m benchmarks predictors`.
"""

import sys
from collections.abc import Sequence

import numpy as np

from gpuhist.backends.cpu.jit import flat, inlined, kernel
from gpuhist.backends.cpu.pack import interleave
from gpuhist.core.blocks import HostArray, Window

_HORIZONTAL, _FLOATING_POINT = 2, 3
_REACH = 64  # pixels, which three sums of four cover


Corner = tuple[int, int, int]  # a chunk's plane, top and left


def place(
    chunks: HostArray, corners: Sequence[Corner], predictor: int, window: Window, out: HostArray
) -> None:
    """From `(chunk, y, x, sample)` to `(plane, y, x, sample)`, both contiguous and native."""
    if predictor == _FLOATING_POINT:
        _restore_floats(chunks)
    bits, lag = f"u{out.itemsize}", out.shape[3] * (predictor == _HORIZONTAL)
    starts, values = np.arange(0, chunks.size, chunks[0].size), flat(chunks.view(bits))
    _place(values, starts, np.array(corners), chunks.shape[1:3], lag, window[:], out.view(bits))


def place_stored(
    stored: HostArray,
    starts: Sequence[int],
    corners: Sequence[Corner],
    shape: tuple[int, int],
    window: Window,
    out: HostArray,
) -> None:
    """Uncompressed chunks of this shape, from wherever they start in some bytes of their file."""
    places = np.array(starts), np.array(corners)
    _place(flat(stored), *places, shape, 0, window[:], out.view(np.uint8))


def _restore_floats(chunks: HostArray) -> None:
    """A row holds all highest bytes, then all the next, and so on, as differences."""
    (_, rows, columns, samples), size = chunks.shape, chunks.itemsize
    summed = np.empty((1, rows, columns * size, samples), np.uint8)
    order = range(size)[:: -1 if sys.byteorder == "little" else 1]
    planes = tuple(flat(summed)[byte * columns * samples :] for byte in order)
    whole = Window(0, 0, rows, columns * size)
    for steps in chunks.view(np.uint8).reshape(-1, *summed.shape):
        place(steps, [(0, 0, 0)], _HORIZONTAL, whole, summed)
        interleave(planes, summed[0, 0].size, steps.reshape(rows, -1))


@inlined
def _sum_fours(values: HostArray, first: int, end: int, lag: int, sums: HostArray) -> None:
    for i in range(first, end):
        near = values[np.uintp(i)] + values[np.uintp(i - lag)]
        sums[np.uintp(i)] = near + values[np.uintp(i - 2 * lag)] + values[np.uintp(i - 3 * lag)]


@inlined
def _copy(source: HostArray, start: int, size: int, target: HostArray, at: int) -> None:
    for i in range(size):
        target[np.uintp(at + i)] = source[np.uintp(start + i)]


@kernel
def _place(
    values: HostArray,
    starts: HostArray,
    corners: HostArray,
    shape: tuple[int, ...],
    lag: int,
    window: tuple[int, ...],
    out: HostArray,
) -> None:
    """With a `lag`, values that far apart are summed along each row.

    A running sum waits for each addition. Sums of 4, 16 and then 64 neighbours vectorise.
    """
    (rows, columns), (_, height, width, samples) = shape, out.shape
    (top, left, bottom, right), pixels, margin = window, out.reshape(-1), _REACH * lag
    one = np.zeros(margin + columns * samples, values.dtype)
    other = np.zeros(one.size, values.dtype)
    for chunk in range(len(starts)):
        start, plane, y0, x0 = (
            starts[chunk],
            corners[chunk, 0],
            corners[chunk, 1],
            corners[chunk, 2],
        )
        skipped, reached = max(0, left - x0) * samples, min(columns, right - x0) * samples
        for y in range(max(top, y0), min(bottom, y0 + rows)):
            row, end = start + (y - y0) * columns * samples, margin + reached
            at = ((plane * height + y - top) * width + max(0, x0 - left)) * samples
            if not lag:
                _copy(values, row + skipped, reached - skipped, pixels, at)
                continue
            _copy(values, row, reached, one, margin)
            _sum_fours(one, margin, end, lag, other)
            _sum_fours(other, margin, end, 4 * lag, one)
            _sum_fours(one, margin, end, 16 * lag, other)
            for run in range(2 * margin, end, margin):
                for i in range(min(margin, end - run)):
                    other[np.uintp(run + i)] += other[np.uintp(run + i - margin)]
            _copy(other, margin + skipped, reached - skipped, pixels, at)
