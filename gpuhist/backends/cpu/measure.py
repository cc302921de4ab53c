"""Ranges and moments."""

from collections.abc import Sequence

import numpy as np

from gpuhist.backends.cpu.jit import Lanes, flat, flat_block, inlined, kernel, lanes
from gpuhist.backends.cpu.project import squared_distance
from gpuhist.core.blocks import Array, Block, HostArray
from gpuhist.core.rules import has_levels

_RUN = 2048  # floats are summed in runs of this length, so it decides their last bits
_VALUES_IN_CACHE = 4096  # integers sum alike in any order, so their runs fit the first-level cache
_PADDING = 16  # or the planes would compete for one set of that cache
_SHUFFLED_BANDS = 6  # the compiler parts up to this many by shuffles, and more very slowly


def value_range(block: Block) -> tuple[HostArray, HostArray]:
    bands = block.pixels.shape[2]
    ends = np.repeat([[np.inf], [-np.inf]], bands, axis=1)
    bits = flat(block.pixels).view(np.int64)
    _value_range(bits, flat(block.valid), lanes(bands), ends.view(np.int64))
    return ends[0], ends[1]


@kernel
def _value_range(bits: Array, valid: Array | None, few: Lanes, ends: Array) -> None:
    def sortable(value: int) -> int:  # and back again; only a minimum of integers vectorises
        return value ^ (value >> 63 & 0x7FFFFFFFFFFFFFFF)

    bands = len(few) or ends.shape[1]
    for band in range(bands):
        least, greatest = no_least, no_greatest = sortable(ends[0, band]), sortable(ends[1, band])
        for i in range(bits.size // bands):
            key = sortable(bits[np.uintp(i * bands + band)])
            counted = True if valid is None else valid[i]
            least = min(least, key if counted else no_least)
            greatest = max(greatest, key if counted else no_greatest)
        ends[0, band], ends[1, band] = sortable(least), sortable(greatest)


def square_range(block: Block, center: Sequence[float]) -> tuple[float, float]:
    ends = np.array([np.inf, 0.0])
    _square_range(*flat_block(block), lanes(len(center)), np.array([center]), ends.view(np.int64))
    return float(ends[0]), float(ends[1])


@kernel
def _square_range(
    pixels: Array, valid: Array | None, few: Lanes, center: Array, ends: Array
) -> None:
    # Squares sort as their bits do, and only a minimum of integers vectorises.
    bands = len(few) or center.shape[1]
    least, greatest = ends[0], ends[1]
    infinity = least
    for i in range(pixels.size // bands):
        bits = np.float64(squared_distance(pixels, i * bands, bands, center)).view(np.int64)
        counted = True if valid is None else valid[i]
        least = min(least, bits if counted else infinity)
        greatest = max(greatest, bits if counted else 0)
    ends[0], ends[1] = least, greatest


def moments(block: Block, origin: HostArray, products: bool) -> tuple[int, HostArray, HostArray]:
    bands, exact = len(origin), has_levels(block.pixels.dtype)
    even = bands + bands % 2
    sums = np.zeros(bands, np.int64 if exact else np.float64)
    crossed = np.zeros((even, even), sums.dtype)
    run = max(64, _VALUES_IN_CACHE // bands // 64 * 64) if exact else _RUN
    planes = np.zeros((even, run + _PADDING), np.int32 if exact else np.float64)
    start = origin.astype(planes.dtype)
    _moments(*flat_block(block), lanes(bands), start, planes, sums, crossed if products else None)
    count = block.pixels.size // bands if block.valid is None else np.count_nonzero(block.valid)
    lower = crossed[:bands, :bands]
    return int(count), sums, np.where(np.tri(bands, dtype=bool), lower, lower.T)


@inlined
def _offset(pixels: Array, valid: Array | None, pixel: int, at: int, origin: float) -> float:
    value: float = pixels[np.uintp(at)] - origin
    return value if (True if valid is None else valid[np.uintp(pixel)]) else 0


@kernel
def _moments(
    pixels: Array,
    valid: Array | None,
    few: Lanes,
    origin: Array,
    planes: Array,
    sums: Array,
    products: Array | None,
) -> None:
    bands, length = len(few) or origin.size, planes.shape[1] - _PADDING
    size = pixels.size // bands
    for start in range(0, size, length):
        run = min(length, size - start)
        if bands <= _SHUFFLED_BANDS:
            for i in range(run):
                for band in range(bands):
                    at = (start + i) * bands + band
                    planes[band, i] = _offset(pixels, valid, start + i, at, origin[band])
        else:
            for band in range(bands):
                own, plane, zero = pixels[start * bands + band :], planes[band], origin[band]
                for i in range(run):
                    plane[i] = _offset(own, valid, start + i, i * bands, zero)
        for band in range(bands):
            total = sums.dtype.type(0)
            for i in range(run):
                total += planes[band, i]
            sums[band] += total
        if products is not None:
            _add_products(planes, run, products)


@inlined
def _add_products(planes: Array, run: int, products: Array) -> None:
    """Two planes by two, which share their loads; and no sum of floats waits for another."""
    for row in range(0, len(planes), 2):
        for column in range(0, row + 1, 2):
            a, b, c, d = planes[row], planes[row + 1], planes[column], planes[column + 1]
            ac = ad = bc = bd = products.dtype.type(0)
            for i in range(run):
                ac += a[i] * c[i]
                ad += a[i] * d[i]
                bc += b[i] * c[i]
                bd += b[i] * d[i]
            products[row, column] += ac
            products[row, column + 1] += ad
            products[row + 1, column] += bc
            products[row + 1, column + 1] += bd


def class_sums(pixels: Array, labels: Array, classes: int) -> tuple[HostArray, HostArray]:
    bands, counts = pixels.shape[2], np.zeros(classes + 1, np.int64)
    sums = np.zeros((classes + 1, bands), np.int64 if has_levels(pixels.dtype) else np.float64)
    _class_sums(flat(pixels), flat(labels), lanes(bands), counts, sums)
    return counts[1:], sums[1:]


@kernel
def _class_sums(pixels: Array, labels: Array, few: Lanes, counts: Array, sums: Array) -> None:
    bands = len(few) or sums.shape[1]
    for i in range(labels.size):
        counts[labels[i]] += 1
        for band in range(bands):
            sums[labels[i], band] += pixels[np.uintp(i * bands + band)]
