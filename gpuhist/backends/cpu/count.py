"""Counting levels, bins and buckets."""

import numpy as np

from gpuhist.backends.cpu.jit import Lanes, flat_block, kernel, lanes
from gpuhist.core.blocks import Array, Block
from gpuhist.core.rules import Bins

_RUN = 2048
# `python -m benchmarks crossovers` times both sides of _PAIRS_FROM and _FEW_LEVELS.
_PAIRS_FROM = 1 << 18  # below this many pixels, clearing and folding the table of pairs costs more
_FEW_LEVELS = 16  # up to here, a vectorised comparison for each level beats a table


def count_levels(block: Block, counts: Array) -> None:
    images, size = counts.shape
    levels, valid = flat_block(block)
    # Flipping the top bit of a signed level gives its distance from the type's least value.
    flip = size // 2 if levels.dtype.kind == "i" else 0
    levels = levels.view(f"u{levels.itemsize}")
    pixels = levels.size // images
    for image in range(images):
        part = slice(image * pixels, (image + 1) * pixels)
        plain_bytes = size == 256 and valid is None
        if plain_bytes and not flip and _count_few(levels[part], counts[image]):
            continue
        if plain_bytes and pixels >= _PAIRS_FROM:
            even = pixels - pixels % 2
            _count_pairs(levels[part][:even].view(np.uint16), flip, counts[image])
            part = slice(part.start + even, part.stop)
        _count(levels[part], None if valid is None else valid[part], flip, counts[image])


@kernel
def _count(levels: Array, valid: Array | None, flip: int, counts: Array) -> None:
    for i in range(levels.size):
        counts[np.uintp(levels[i] ^ flip)] += 1 if valid is None else valid[i]


@kernel
def _count_few(levels: Array, counts: Array) -> bool:
    """Count a class map. Gives up, having counted nothing, at the first high level."""
    found = np.zeros(_FEW_LEVELS, np.int64)
    for start in range(0, levels.size, 4 * _RUN):
        run, highest = levels[start : start + 4 * _RUN], np.uint8(0)
        for i in range(run.size):
            highest = max(highest, run[i])
        if highest >= _FEW_LEVELS:
            return False
        for level in range(highest + 1):
            equal = np.uint16(0)
            for i in range(run.size):
                equal = np.uint16(equal + np.uint16(run[i] == np.uint8(level)))
            found[level] += equal
    for level in range(_FEW_LEVELS):
        counts[level] += found[level]
    return True


@kernel
def _count_pairs(pairs: Array, flip: int, counts: Array) -> None:
    table = np.zeros(1 << 16, np.uint32)
    for i in range(pairs.size):
        table[pairs[i]] += np.uint32(1)
    columns = np.zeros(256, np.uint32)
    for high in range(256):
        row = np.uint32(0)
        for low in range(256):
            count = table[np.uintp(high * 256 + low)]
            row = np.uint32(row + count)
            columns[low] += count
        counts[high ^ flip] += row
    for low in range(256):
        counts[low ^ flip] += columns[low]


def count_bands(block: Block, counts: Array) -> None:
    _count_bands(*flat_block(block), lanes(len(counts)), np.iinfo(block.pixels.dtype).min, counts)


@kernel
def _count_bands(pixels: Array, valid: Array | None, few: Lanes, least: int, counts: Array) -> None:
    bands = len(few) or len(counts)
    for i in range(pixels.size // bands):
        if True if valid is None else valid[i]:
            for band in range(bands):
                counts[band, np.uintp(pixels[np.uintp(i * bands + band)] - least)] += 1


def count_bins(block: Block, bins: Bins, counts: Array) -> None:
    _count_bins(*flat_block(block), float(bins.low), float(bins.width), counts)


@kernel
def _count_bins(
    values: Array, valid: Array | None, low: float, width: float, counts: Array
) -> None:
    places = np.empty(_RUN, np.uint32)
    last = float(counts.size - 1)
    for start in range(0, values.size, _RUN):
        run = min(_RUN, values.size - start)
        for i in range(run):
            place: float = (np.float64(values[np.uintp(start + i)]) - low) / width + 0.5
            place = place if place > 0 else 0.0
            places[i] = np.int32(place if place < last else last)
        for i in range(run):
            counts[places[i]] += 1 if valid is None else valid[np.uintp(start + i)]


def count_buckets(block: Block, band: int, keys: tuple[int, int, int], table: Array) -> None:
    first, last, shift = map(np.uint64, keys)
    _count_buckets(*flat_block(block), band, block.pixels.shape[2], first, last, shift, table)


@kernel
def _count_buckets(
    pixels: Array,
    valid: Array | None,
    band: int,
    bands: int,
    first: np.uint64,
    last: np.uint64,
    shift: np.uint64,
    table: Array,
) -> None:
    for i in range(pixels.size // bands):
        bits = np.float64(np.float64(pixels[np.uintp(i * bands + band)]) + 0.0).view(np.int64)
        key = np.uint64(bits ^ (bits >> 63)) ^ np.uint64(~bits >> 63 << 63)
        if first <= key <= last and (True if valid is None else valid[i]):
            bucket = (key - first) >> shift
            table[bucket, 0] += np.uint64(1)
            if ~key > table[bucket, 1]:
                table[bucket, 1] = ~key
            if key > table[bucket, 2]:
                table[bucket, 2] = key
