"""Rearranging and rescaling bands, which these loops do in vectors and in one pass."""

import numpy as np

from gpuhist.backends.cpu.jit import Lanes, flat, kernel, lanes
from gpuhist.core import buffers
from gpuhist.core.blocks import HostArray

_SQUARE = 64


def pick(raw: HostArray, bands: tuple[int, ...]) -> HostArray:
    """A few bands of `(y, x, band)`, contiguous."""
    bits, few = raw.view(f"u{raw.itemsize}"), lanes(raw.shape[2])
    out = buffers.empty((*raw.shape[:2], len(bands)), bits.dtype)
    if raw[..., 0].flags.c_contiguous:
        planes = tuple(flat(bits[..., band]) for band in bands)
        interleave(planes, raw.shape[1], out.reshape(len(out), -1))
    elif few and raw.flags.c_contiguous:
        _pick(flat(bits), few, bands, out.reshape(-1))
    else:
        bits.flags.writeable = False  # Numba would compile a writable one separately
        _pick_anywhere(bits, bands, out)
    return out.view(raw.dtype)


def rescaled(
    stored: HostArray, scales: HostArray, offsets: HostArray, dtype: np.dtype
) -> HostArray:
    """`stored * scales + offsets` in float64, as floats of `dtype`. Each has a row's shape."""
    out = buffers.empty(stored.shape, dtype)
    _rescale(flat(stored), flat(scales), flat(offsets), out.reshape(len(out), -1))
    return out


@kernel
def _rescale(stored: HostArray, scales: HostArray, offsets: HostArray, out: HostArray) -> None:
    for y in range(len(out)):
        row, values = out[y], stored[y * scales.size :]
        for i in range(row.size):
            row[i] = values[i] * scales[i] + offsets[i]


@kernel
def interleave(planes: tuple[HostArray, ...], stride: int, out: HostArray) -> None:
    """Fill each row of `out` from the flat planes in turn, whose rows lie `stride` apart."""
    for y in range(len(out)):
        row = out[y]
        for x in range(row.size // len(planes)):
            for place in range(len(planes)):
                row[np.uintp(x * len(planes) + place)] = planes[place][np.uintp(y * stride + x)]


@kernel
def _pick(pixels: HostArray, few: Lanes, bands: tuple[int, ...], out: HostArray) -> None:
    for i in range(out.size // len(bands)):
        for place in range(len(bands)):
            out[np.uintp(i * len(bands) + place)] = pixels[np.uintp(i * len(few) + bands[place])]


@kernel
def _pick_anywhere(raw: HostArray, bands: tuple[int, ...], out: HostArray) -> None:
    """In squares, since the rows of a transposed image lie across its memory."""
    height, width, _ = out.shape
    for top in range(0, height, _SQUARE):
        for left in range(0, width, _SQUARE):
            for y in range(top, min(top + _SQUARE, height)):
                for x in range(left, min(left + _SQUARE, width)):
                    at = np.uintp(y), np.uintp(x)
                    for place in range(len(bands)):
                        out[at[0], at[1], place] = raw[at[0], at[1], np.uintp(bands[place])]
