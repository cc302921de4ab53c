"""Texture keys, a row at a time from running sums of columns.

Two sums share each 32-bit word, so a window's number of valid pixels costs nothing to keep.
"""

import numpy as np

from gpuhist.backends.cpu.colors import color_at
from gpuhist.backends.cpu.jit import flat_block, inlined, kernel
from gpuhist.core import buffers
from gpuhist.core.blocks import Array, Block
from gpuhist.core.texture import (
    BRIGHTNESS,
    COLOR_RADIUS,
    HALO,
    LEVELS,
    PARTS,
    REDNESS,
    ROUGHNESS,
    ROUGHNESS_RADIUS,
    YELLOWNESS,
    Ladder,
)

_COLOR_SIDE, _ROUGHNESS_SIDE = 2 * COLOR_RADIUS + 1, 2 * ROUGHNESS_RADIUS + 1
_STEP_BITS = 21  # hold a window's summed steps; the 11 above them hold their number
_NODATA = -1  # as a brightness
_STRIP = 2048  # columns whose running sums stay in the cache


def texture_keys(block: Block) -> Array:
    keys = buffers.empty(block.pixels.shape, np.uint8)
    height, width, _ = keys.shape
    for left in range(0, width, _STRIP):
        right = min(width, left + _STRIP)
        _strip(*flat_block(block), height, width, left, right, keys.reshape(-1))
    return keys


@kernel
def _strip(
    pixels: Array,
    valid: Array | None,
    height: int,
    width: int,
    left: int,
    right: int,
    keys: Array,
) -> None:
    """Rows of scratch start a halo before column `left`, wherever the image does."""
    size, first, end = right - left, max(0, left - HALO), min(width, right + HALO)
    padded, inset = size + 2 * HALO, first - (left - HALO)
    brightness = np.full((3, padded), _NODATA, np.int32)
    above, middle, below = brightness[0], brightness[1], brightness[2]
    past_steps, steps = np.zeros((_ROUGHNESS_SIDE, padded), np.uint32), np.zeros(padded, np.uint32)
    past_colors = np.zeros((HALO + COLOR_RADIUS + 2, 2, padded), np.uint32)
    colors = np.zeros((2, padded), np.uint32)
    red_green, blue_count = colors[0, HALO - COLOR_RADIUS :], colors[1, HALO - COLOR_RADIUS :]
    fours, codes = np.empty(padded, np.uint32), np.empty(size, np.uint32)
    for y in range(-HALO, height):
        above, middle, below = middle, below, above
        newest = past_colors[(y + HALO) % len(past_colors)]
        if y + HALO < height:
            start = (y + HALO) * width + first
            _read_row(pixels, valid, start, end - first, below[inset:], newest, inset)
        else:
            below[:] = _NODATA
            newest[:] = 0
        _slide_steps(above, middle, below, past_steps[y % _ROUGHNESS_SIDE], steps)
        entering = past_colors[(y + COLOR_RADIUS) % len(past_colors)]
        leaving = past_colors[(y - COLOR_RADIUS - 1) % len(past_colors)]
        for word in range(2):
            for x in range(padded):
                colors[word, x] += entering[word, x] - leaving[word, x]
        if y >= 0:
            _start_codes(red_green, blue_count, codes)
            _finish_keys(steps, fours, codes, keys[3 * (y * width + left) :])


@kernel
def _read_row(
    pixels: Array,
    valid: Array | None,
    start: int,
    size: int,
    brightness: Array,
    colors: Array,
    inset: int,
) -> None:
    """`colors` gets two words for each pixel: red with green, and blue with a count of one."""
    red_green, blue_count = colors[0, inset:], colors[1, inset:]
    for x in range(size):
        red, green, blue = color_at(pixels, start + x)
        counts = True if valid is None else valid[np.uintp(start + x)]
        brightness[x] = red + 2 * green + blue if counts else _NODATA
        red_green[x] = red | green << 16 if counts else 0
        blue_count[x] = blue | 1 << 16 if counts else 0


@inlined
def _step(own: np.int32, other: np.int32) -> np.int32:
    step = np.int32(np.int32(max(own, other) - min(own, other)) | 1 << _STEP_BITS)
    return step if min(own, other) != _NODATA else np.int32(0)


@kernel
def _slide_steps(above: Array, row: Array, below: Array, leaving: Array, columns: Array) -> None:
    """Take a row's steps to its four neighbours into the columns' sums. They replace `leaving`."""
    for left in range(row.size - 2):
        x, right = np.uintp(left + 1), np.uintp(left + 2)
        across = _step(row[x], row[left]) + _step(row[x], row[right])
        steps = np.uint32(across + _step(row[x], above[x]) + _step(row[x], below[x]))
        columns[left] += steps - leaving[left]
        leaving[left] = steps


@inlined
def _level(eighths: np.int32, ladder: Ladder) -> np.int32:
    bits = np.float32(np.int32(eighths + ladder.knee)).view(np.int32)
    octaves = np.int32(bits - np.float32(ladder.knee).view(np.int32))
    return np.int32(np.int32(octaves * ladder.per_octave) >> 23)


@inlined
def _tint_level(eighths: np.int32, ladder: Ladder) -> np.int32:
    negative = np.int32(eighths >> 31)  # all ones, which mirror what they are xored with
    return np.int32(LEVELS // 2 + (_level(np.int32(eighths ^ negative), ladder) ^ negative))


@inlined
def _eighths(total: np.int32, share: np.float32) -> np.int32:
    """An integer division, in a form that vectorises. The addend outweighs all rounding errors,
    and is less than the gap from a quotient to the next integer."""
    return np.int32(np.floor(np.float32(total) * share + np.float32(1 / 64)))


@kernel
def _start_codes(red_green: Array, blue_count: Array, codes: Array) -> None:
    """The three levels of colour, from the columns' sums."""
    for x in range(codes.size):
        first = second = np.uint32(0)
        for offset in range(_COLOR_SIDE):
            first = np.uint32(first + red_green[np.uintp(x + offset)])
            second = np.uint32(second + blue_count[np.uintp(x + offset)])
        red, green = np.int32(first & 0xFFFF), np.int32(first >> 16)
        blue, count = np.int32(second & 0xFFFF), np.int32(second >> 16)
        share = np.float32(PARTS) / np.float32(max(count, np.int32(1)))
        brightness = _level(_eighths(np.int32(red + 2 * green + blue), share), BRIGHTNESS)
        redness = _tint_level(_eighths(np.int32(red - green), share), REDNESS)
        yellowness = _tint_level(_eighths(np.int32(red + green - 2 * blue), share), YELLOWNESS)
        codes[x] = brightness << 18 | redness << 12 | yellowness << 6


@kernel
def _finish_keys(steps: Array, fours: Array, codes: Array, keys: Array) -> None:
    """Add the level of roughness. A window is one column, and then fours of them."""
    for x in range(codes.size + _ROUGHNESS_SIDE - 4):
        four = np.uint32(0)
        for offset in range(4):
            four = np.uint32(four + steps[np.uintp(x + offset)])
        fours[x] = four
    for x in range(codes.size):
        window = steps[x]
        for offset in range(1, _ROUGHNESS_SIDE, 4):
            window = np.uint32(window + fours[np.uintp(x + offset)])
        total, count = np.int32(window % (1 << _STEP_BITS) * PARTS), np.int32(window >> _STEP_BITS)
        # Below 2**24, a quotient in float32 rounds down as the true one does.
        eighths = np.int32(np.float32(total) / np.float32(max(count, np.int32(1))))
        codes[x] |= min(_level(eighths, ROUGHNESS), np.int32(LEVELS - 1))
    for x in range(codes.size):
        code = codes[x]
        for byte in range(3):
            keys[np.uintp(3 * x + byte)] = code >> (16 - 8 * byte)
