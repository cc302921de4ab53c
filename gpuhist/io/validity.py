"""Which bands are used and which pixels count. Written once, for NumPy and CuPy alike."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from gpuhist.backends import holding, on_gpu
from gpuhist.backends.cpu.pack import pick
from gpuhist.blocks import Array, Block
from gpuhist.rules import Fences

Roles = tuple[str, ...]  # of each band: "red", "green", "blue", "alpha", "nir", or "" if unnamed
RGB = ("red", "green", "blue")


class Selection(NamedTuple):
    """The bands in use, from 0. `shown` bands follow them in a block, for previews only."""

    bands: tuple[int, ...]
    alpha: int | None = None
    nodata: float | None = None  # replaces what the image declares
    shown: tuple[int, ...] = ()

    def working_dtype(self, stored: np.dtype) -> np.dtype:
        return working_dtype(stored)


def named_roles(names: Sequence[object]) -> Roles:
    """The roles that band names give. Three unnamed bands are RGB."""
    lowered = (str(name).lower() for name in names)
    roles = tuple(name if name in (*RGB, "alpha", "nir") else "" for name in lowered)
    if [role for role in roles if role != "alpha"] == ["", "", ""]:
        colors = iter(RGB)
        return tuple(role or next(colors) for role in roles)
    return roles


def array_roles(bands: int, dtype: np.dtype, names: Sequence[object] = ()) -> Roles:
    if any(roles := named_roles(names)):
        return roles
    return (*RGB, "alpha") if bands == 4 and dtype == np.uint8 else named_roles([""] * bands)


def color_bands(roles: Roles) -> tuple[int, ...] | None:
    return tuple(map(roles.index, RGB)) if set(RGB) <= set(roles) else None


def working_dtype(dtype: np.dtype) -> np.dtype:
    """The type in which backends see pixels."""
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    size = min(max(4, dtype.itemsize), 8) if dtype.kind == "f" else dtype.itemsize
    return np.dtype(f"{dtype.kind}{size}")


def to_block(
    raw: Array, mask: Array | None, selection: Selection, declared: Sequence[float | None] = ()
) -> Block:
    """Pack the selected bands of `(y, x, band)` pixels, and find the valid ones.

    `mask` is true where valid, and `declared` holds each band's nodata value, if it has one.
    """
    xp = holding(raw).xp
    tests = [] if mask is None else [mask]
    if isinstance(raw, np.ma.MaskedArray):
        if raw.mask is not np.ma.nomask:
            tests += [~np.ma.getmaskarray(raw)[..., band] for band in selection.bands]
        raw = raw.data
    if selection.alpha is not None:
        tests.append(_plane(raw, selection.alpha) != 0)
    pixels = pack(raw, selection.bands + selection.shown)
    has_nodata = selection.nodata is not None or bool(declared)
    judged = range(len(selection.bands) if has_nodata or raw.dtype.kind == "f" else 0)
    planes = [_plane(pixels, place) for place in judged]
    if raw.dtype.kind == "f":
        tests += map(xp.isfinite, planes)

    if has_nodata:
        own = selection.nodata
        values = [declared[band] if own is None else own for band in selection.bands]
        stored = [_as_stored(value, raw.dtype) for value in values]
        differs = [p != value for p, value in zip(planes, stored, strict=True) if value is not None]
        if raw.dtype.itemsize > 1 and any(stored):
            tests += differs
        elif len(differs) == len(planes):
            tests.append(reduce(operator.or_, differs))
    return Block(pixels, _all_of(tests))


def pack(raw: Array, bands: tuple[int, ...]) -> Array:
    """Some bands, contiguous and in their working type; a view where they already are."""
    xp, dtype = holding(raw).xp, working_dtype(raw.dtype)
    if bands == tuple(range(raw.shape[2])) and (raw.strides[2] == raw.itemsize or len(bands) == 1):
        return xp.ascontiguousarray(raw, dtype=dtype)
    if not on_gpu(raw) and raw.dtype == dtype and (picked := pick(raw, bands)) is not None:
        return picked
    pixels = xp.empty((*raw.shape[:2], len(bands)), dtype)
    for place, band in enumerate(bands):  # a band at a time: short inner loops are slow in NumPy
        pixels[..., place] = raw[..., band]
    return pixels


def _plane(pixels: Array, band: int) -> Array:
    """NumPy compares a packed copy much sooner than a strided view."""
    return pixels[..., band] if on_gpu(pixels) else pack(pixels, (band,))[..., 0]


def inside(block: Block, fences: Fences | None) -> Array | None:
    """The valid pixels that are not strays."""
    if fences is None:
        return block.valid
    tests = [] if block.valid is None else [block.valid]
    for band, (low, high) in enumerate(zip(fences.lows, fences.highs, strict=True)):
        plane = block.pixels[..., band].astype(np.float64, copy=False)
        tests += [plane >= low, plane <= high]
    return _all_of(tests)


def _all_of(tests: list[Array]) -> Array | None:
    if not tests:
        return None
    backend = holding(tests[0])
    valid = backend.xp.ascontiguousarray(reduce(operator.and_, tests))
    # On a GPU, asking would synchronise.
    return None if backend.name == "cpu" and valid.all() else valid


def _as_stored(value: float | None, dtype: np.dtype) -> float | None:
    """A nodata value as pixels of this type would hold it, or None if none can."""
    if value is None or not np.isfinite(float(value)):
        return None
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return float(dtype.type(value))
    limits = np.iinfo(working_dtype(dtype))
    if value == float(limits.max):  # a double cannot hold the greatest 64-bit integers
        return limits.max
    return int(value) if value == int(value) and limits.min <= value <= limits.max else None
