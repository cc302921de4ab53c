"""Counting levels, bins, buckets and colours."""

import numpy as np

from gpuhist.backends.cpu.jit import Lanes, flat, flat_block, kernel, lanes
from gpuhist.core.blocks import Array, Block, HostArray
from gpuhist.core.colors import COLORS
from gpuhist.core.rules import Bins

_RUN = 2048
# `python -m benchmarks crossovers` times both sides of _PAIRS_FROM, _FEW_LEVELS and _SORT_UP_TO.
_PAIRS_FROM = 1 << 18  # below this many pixels, clearing and folding the table of pairs costs more
_FEW_LEVELS = 16  # up to here, a vectorised comparison for each level beats a table
# Without the padding, colours that differ only in red would compete for one set of the cache.
_RED_STRIDE = (1 << 16) + 80
_SORT_UP_TO = 1 << 21  # up to this many pixels, sorting beats touching the 64 MB table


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


class _SortingCounter:
    def __init__(self) -> None:
        self._codes = [np.empty(0, np.uint32)]

    def add(self, block: Block) -> None:
        codes = np.empty(block.pixels.size // 3, np.uint32)
        encode_colors(flat(block.pixels), 1 << 16, codes)
        self._codes.append(codes if block.valid is None else codes[flat(block.valid)])

    def collect(self) -> tuple[HostArray, HostArray]:
        return _runs(_sorted(np.concatenate(self._codes)))


class _TableCounter:
    def __init__(self) -> None:
        self._table = np.zeros(256 * _RED_STRIDE, np.uint32)

    def add(self, block: Block) -> None:
        _count_colors(*flat_block(block), self._table)

    def collect(self) -> tuple[HostArray, HostArray]:
        return _occupied(self._table)


def color_counter(pixels: int) -> _SortingCounter | _TableCounter:
    return _SortingCounter() if pixels <= _SORT_UP_TO else _TableCounter()


@kernel
def encode_colors(pixels: Array, red_stride: int, codes: Array) -> None:
    for i in range(codes.size):
        at = np.uintp(3 * i)
        red, green, blue = pixels[at], pixels[at + np.uintp(1)], pixels[at + np.uintp(2)]
        codes[i] = red * np.uint32(red_stride) + (np.uint32(green) << 8 | blue)


@kernel
def _sorted(codes: Array) -> Array:
    """A radix sort in place, 12 bits at a time, which takes a fraction of NumPy's time."""
    source, target = codes, np.empty_like(codes)
    for shift in (0, 12):
        places = np.zeros(4097, np.uint32)
        for code in source:
            places[np.uintp((code >> shift & 4095) + 1)] += np.uint32(1)
        for i in range(4096):
            places[i + 1] += places[i]
        for code in source:
            digit = np.uintp(code >> shift & 4095)
            target[places[digit]] = code
            places[digit] += np.uint32(1)
        source, target = target, source
    return codes


@kernel
def _runs(codes: Array) -> tuple[HostArray, HostArray]:
    """The distinct values of sorted codes, and how often each occurs."""
    size = min(codes.size, 1)
    for i in range(1, codes.size):
        size += codes[np.uintp(i)] != codes[np.uintp(i - 1)]
    distinct, counts = np.empty(size, np.uint32), np.empty(size, np.int64)
    run = 0
    for i in range(codes.size):  # each run's end first, which needs no branch
        run += codes[np.uintp(i)] != codes[np.uintp(max(i - 1, 0))]
        distinct[np.uintp(run)], counts[np.uintp(run)] = codes[i], i + 1
    for run in range(size - 1, 0, -1):
        counts[run] -= counts[run - 1]
    return distinct, counts


@kernel
def _count_colors(pixels: Array, valid: Array | None, table: Array) -> None:
    codes = np.empty(_RUN, np.uint32)
    for start in range(0, pixels.size // 3, _RUN):
        run = min(_RUN, pixels.size // 3 - start)
        encode_colors(pixels[3 * start :], _RED_STRIDE, codes[:run])
        for i in range(run):
            table[codes[i]] += np.uint32(1 if valid is None else valid[np.uintp(start + i)])


@kernel
def _occupied(table: Array) -> tuple[HostArray, HostArray]:
    size = 0
    for code in range(table.size):
        size += table[code] != 0
    # One spare slot lets the loop write every entry and keep the occupied ones, with no branch.
    codes, counts = np.empty(size + 1, np.uint32), np.empty(size + 1, np.int64)
    found = 0
    for first in range(0, COLORS, 32):
        start = (first >> 16) * _RED_STRIDE + (first & 0xFFFF)
        occupied = np.uint32(0)
        for i in range(32):
            occupied |= table[np.uintp(start + i)]
        if occupied:
            for i in range(32):
                count = table[np.uintp(start + i)]
                codes[np.uintp(found)], counts[np.uintp(found)] = first + i, count
                found += count != 0
    return codes[:size], counts[:size]


def merge_colors(
    codes: HostArray, counts: HostArray, other_codes: HostArray, other_counts: HostArray
) -> tuple[HostArray, HostArray]:
    """Add two sparse tables of colour counts."""
    return _merge(flat(codes), flat(counts), flat(other_codes), flat(other_counts))


@kernel
def _merge(a: Array, a_counts: Array, b: Array, b_counts: Array) -> tuple[HostArray, HostArray]:
    room = min(a.size + b.size, COLORS)
    codes, counts = np.empty(room, np.uint32), np.empty(room, np.int64)
    i = j = found = 0
    while i < a.size or j < b.size:
        left = np.int64(a[np.uintp(i)]) if i < a.size else np.int64(COLORS)
        right = np.int64(b[np.uintp(j)]) if j < b.size else np.int64(COLORS)
        from_left = a_counts[np.uintp(i)] if i < a.size else 0
        from_right = b_counts[np.uintp(j)] if j < b.size else 0
        codes[np.uintp(found)] = min(left, right)
        counts[np.uintp(found)] = from_left * (left <= right) + from_right * (right <= left)
        i += int(left <= right)
        j += int(right <= left)
        found += 1
    return codes[:found], counts[:found]
