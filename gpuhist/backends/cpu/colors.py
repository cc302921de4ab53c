"""Counting 8-bit colours: by sorting a few pixels, or in a table of them all."""

import numpy as np

from gpuhist.backends.cpu.jit import flat, flat_block, inlined, kernel
from gpuhist.core import buffers
from gpuhist.core.blocks import Array, Block, HostArray
from gpuhist.core.colors import COLORS

_RUN = 2048
_CARRY = 255  # a byte that is full starts again at 1, so that 0 still means that there were none
# `python -m benchmarks crossovers` times both sides.
_SORT_UP_TO = 1 << 21  # up to this many pixels, sorting beats touching the 21 MB table
# Without the padding, neighbouring colours would compete for one set of the cache.
_ROW = 256 + 64
_PLANE = 256 * _ROW + 320


class _SortingCounter:
    def __init__(self) -> None:
        self._codes = [np.empty(0, np.uint32)]

    def add(self, block: Block) -> None:
        codes = np.empty(block.pixels.size // 3, np.uint32)
        encode_colors(flat(block.pixels), codes)
        self._codes.append(codes if block.valid is None else codes[flat(block.valid)])

    def collect(self) -> tuple[HostArray, HostArray]:
        return _runs(_sorted(np.concatenate(self._codes)))


class _TableCounter:
    """A byte for each colour, so that many stay in the cache, and a list of those that wrapped.

    Near pixels differ in brightness more than in hue. With a `shear` of all ones, the table's axes
    are red less green, green less blue, and blue, so such pixels share a line of the cache.
    """

    def __init__(self, shear: int) -> None:
        self._table, self._shear = buffers.table(256 * _PLANE, np.uint8), np.uint8(shear)
        self._wrapped = [np.empty(0, np.uint32)]
        self._held = 0  # no less than the table's sum

    def add(self, block: Block) -> None:
        self._held += block.pixels.size // 3
        wrapped = np.empty(self._held // _CARRY, np.uint32)
        found = _count(*flat_block(block), self._shear, self._table, wrapped)
        self._wrapped.append(wrapped[:found].copy())
        self._held -= _CARRY * found

    def collect(self) -> tuple[HostArray, HostArray]:
        codes = buffers.table(COLORS + 1, np.uint32)  # pages that are not used cost nothing
        codes = codes[: _occupied(self._table, self._shear, codes)]
        codes = _sorted(codes) if self._shear else codes
        counts = buffers.table(len(codes), np.int64)
        _total(codes, self._shear, self._table, _sorted(np.concatenate(self._wrapped)), counts)
        return codes, counts


def color_counter(pixels: int, correlated: bool) -> _SortingCounter | _TableCounter:
    return _SortingCounter() if pixels <= _SORT_UP_TO else _TableCounter(255 * correlated)


@kernel
def encode_colors(pixels: Array, codes: Array) -> None:
    for i in range(codes.size):
        red, green, blue = color_at(pixels, i)
        codes[i] = color_code(red, green, blue)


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


@inlined
def _place(red: np.uint8, green: np.uint8, blue: np.uint8, shear: np.uint8) -> np.uint32:
    plane, row = np.uint8(red - (green & shear)), np.uint8(green - (blue & shear))
    return np.uint32(np.uint32(plane * np.uint32(_PLANE)) + np.uint32(row * np.uint32(_ROW)) + blue)


@inlined
def color_at(pixels: Array, i: int) -> tuple[np.uint8, np.uint8, np.uint8]:
    at = np.uintp(3 * i)
    return pixels[at], pixels[at + np.uintp(1)], pixels[at + np.uintp(2)]


@inlined
def color_code(red: np.uint8, green: np.uint8, blue: np.uint8) -> np.uint32:
    return np.uint32(np.uint32(red) << 16 | np.uint32(green) << 8 | blue)


@kernel
def _count(
    pixels: Array, valid: Array | None, shear: np.uint8, table: Array, wrapped: Array
) -> int:
    places, found = np.empty(_RUN, np.uint32), 0
    for start in range(0, pixels.size // 3, _RUN):
        run, own = min(_RUN, pixels.size // 3 - start), pixels[3 * start :]
        least, greatest = np.uint32(256 * _PLANE), np.uint32(0)
        for i in range(run):
            red, green, blue = color_at(own, i)
            place = places[i] = _place(red, green, blue, shear)
            least, greatest = min(least, place), max(greatest, place)
        if least == greatest:  # in a flat run, each addition would wait for the last
            total = table[least] + (run if valid is None else valid[start : start + run].sum())
            wraps = max(0, total - 1) // _CARRY
            table[least] = total - _CARRY * wraps
            wrapped[found : found + wraps] = color_code(own[0], own[1], own[2])
            found += wraps
            continue
        for i in range(run):
            place = places[i]
            if not (True if valid is None else valid[np.uintp(start + i)]):
                continue
            table[place] += np.uint8(1)
            if table[place] == 0:
                table[place] = 1
                red, green, blue = color_at(own, i)
                wrapped[found] = color_code(red, green, blue)
                found += 1
    return found


@kernel
def _occupied(table: Array, shear: np.uint8, codes: Array) -> int:
    """List the colours found, in the table's order, and give their number."""
    # One spare slot lets the loop write every entry and keep the occupied ones, with no branch.
    found = 0
    for first in range(0, COLORS, 32):
        plane, row = first >> 16, first >> 8 & 255
        start, occupied = plane * _PLANE + row * _ROW + (first & 255), np.uint8(0)
        for i in range(32):
            occupied = np.uint8(occupied | table[np.uintp(start + i)])
        for i in range(32 if occupied else 0):
            blue = (first & 255) + i
            green = (row + (blue & shear)) & 255
            codes[np.uintp(found)] = ((plane + (green & shear)) & 255) << 16 | green << 8 | blue
            found += table[np.uintp(start + i)] != 0
    return found


@kernel
def _total(codes: Array, shear: np.uint8, table: Array, wrapped: Array, counts: Array) -> None:
    """Both lists of codes rise."""
    for i, code in enumerate(codes):
        counts[i] = table[_place(np.uint8(code >> 16), np.uint8(code >> 8), np.uint8(code), shear)]
    i = 0
    for code in wrapped:
        while codes[i] < code:
            i += 1
        counts[i] += _CARRY


def merge_colors(
    codes: HostArray, counts: HostArray, other_codes: HostArray, other_counts: HostArray
) -> tuple[HostArray, HostArray]:
    """Add two sparse tables of colour counts."""
    room = min(len(codes) + len(other_codes), COLORS)
    merged, totals = buffers.table(room, np.uint32), buffers.table(room, np.int64)
    found = _merge(flat(codes), flat(counts), flat(other_codes), flat(other_counts), merged, totals)
    return merged[:found], totals[:found]


@kernel
def _merge(
    a: Array, a_counts: Array, b: Array, b_counts: Array, codes: Array, counts: Array
) -> int:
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
    return found
