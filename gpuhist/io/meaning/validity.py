"""From stored pixels to blocks of values and their validity, for NumPy and CuPy alike."""

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from gpuhist.backends import holding, on_gpu
from gpuhist.backends.cpu.jit import lanes
from gpuhist.backends.cpu.pack import pick, rescaled
from gpuhist.core.blocks import Array, Block, HostArray
from gpuhist.core.rules import Fences
from gpuhist.io.meaning.bands import Band, Bands, Roles
from gpuhist.io.meaning.inference import FILLS, Finding, is_customary

_SAME_FLOAT = 2.0**-21  # GDAL's tolerance for nodata, whose tag is often rounded


class Selection(NamedTuple):
    """How to read an image.

    bands      those in use, from 0
    shown      further ones, which follow them in a block, for previews only
    dtype      of the blocks, if it is not the stored one
    by_band    asks for floats in which each band's own nodata is NaN, and for no mask
    findings   collects the nodata that reading infers; with None, nothing is inferred
    shared     where readers that run side by side keep what they all need

    The image's source fills in the rest:

    declared   what is known of each of its bands
    ordinary   gives each band's range of values that are no fill, which takes a look at the image
    """

    bands: tuple[int, ...]
    alpha: int | None = None
    shown: tuple[int, ...] = ()
    dtype: np.dtype | None = None
    by_band: bool = False
    findings: set[Finding] | None = None
    shared: dict[Hashable, Any] | None = None
    declared: Bands = ()
    ordinary: Callable[[], HostArray] | None = None
    image: str = ""

    @classmethod
    def of_data(cls, roles: Roles) -> "Selection":
        """Every band but alpha, which masks them."""
        bands = tuple(place for place, role in enumerate(roles) if role != "alpha")
        return (
            cls(bands, roles.index("alpha") if "alpha" in roles else None) if bands else cls((0,))
        )

    def working_dtype(self, stored: np.dtype) -> np.dtype:
        return working_dtype(stored) if self.dtype is None else self.dtype


def working_dtype(dtype: np.dtype) -> np.dtype:
    """The type in which backends see pixels."""
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    size = min(max(4, dtype.itemsize), 8) if dtype.kind == "f" else dtype.itemsize
    return np.dtype(f"{dtype.kind}{size}")


def to_block(raw: Array, mask: Array | None, selection: Selection) -> Block:
    """Pack the selected bands of `(y, x, band)` pixels, and find the valid ones.

    `mask` is true where valid.
    """
    if selection.by_band:
        each = (selection._replace(bands=(band,), by_band=False) for band in selection.bands)
        blocks = (to_block(raw, mask, one) for one in each)
        return Block(np.dstack([np.where(b.validity(), b.pixels[..., 0], np.nan) for b in blocks]))
    xp, read = holding(raw).xp, selection.bands + selection.shown
    declared = [selection.declared[band] if selection.declared else Band() for band in read]
    used = declared[: len(selection.bands)]
    tests = [] if mask is None else [mask]
    if isinstance(raw, np.ma.MaskedArray):
        if raw.mask is not np.ma.nomask:
            tests += [~np.ma.getmaskarray(raw)[..., band] for band in selection.bands]
        raw = raw.data
    if selection.alpha is not None:
        tests.append(_differs(_plane(raw, selection.alpha), 0, tolerance=0))
    stored = pack(raw, read)
    if raw.dtype.kind == "f" or any(band.nodata for band in used):
        planes = [_plane(stored, place) for place in range(len(used))]
        if raw.dtype.kind == "f":
            tests += map(xp.isfinite, planes)
        tolerance = 0 if selection.findings is None else _SAME_FLOAT
        tests += _not_nodata(planes, used, raw.dtype, tolerance)
    valid = all_of(tests)
    if selection.ordinary and (not_fill := _not_fill(stored, valid, selection)):
        valid = all_of(not_fill if valid is None else [valid, *not_fill])
    return Block(_values(stored, declared, selection.working_dtype(raw.dtype)), valid)


def _not_nodata(
    planes: list[Array], bands: Sequence[Band], dtype: np.dtype, tolerance: float
) -> list[Array]:
    """0, and any 8-bit value, is data unless all bands hold it. Other values are never data."""
    tests = []
    for turn in range(max(len(band.nodata) for band in bands)):
        values = [_as_stored(b.nodata[turn], dtype) if b.nodata[turn:] else None for b in bands]
        differs = [
            _differs(plane, value, tolerance)
            for plane, value in zip(planes, values, strict=True)
            if value is not None
        ]
        if dtype.itemsize > 1 and any(values):
            tests += differs
        elif len(differs) == len(planes):
            tests.append(reduce(operator.or_, differs))
    return tests


def _differs(plane: Array, value: float, tolerance: float) -> Array:
    if plane.dtype.kind != "f":
        return plane != value
    # By their bits, since CuPy takes a subnormal number for 0.
    integers = np.dtype(f"i{plane.itemsize}")
    bits = plane.view(integers)
    if value == 0:
        return (bits != 0) & (bits != int(np.iinfo(integers).min))
    with np.errstate(over="ignore"):
        ends = np.array([value * (1 - tolerance), value * (1 + tolerance)]).astype(plane.dtype)
    first, last = ends.view(integers).tolist()
    return ~((bits >= first) & (bits <= last))


@cache
def _nearest_fills(dtype: np.dtype) -> tuple[float, float]:
    """No fill value of this type lies strictly between these."""
    if dtype == np.uint16:
        return -1, 65535
    return max(fill for fill in FILLS if fill < 0), min(fill for fill in FILLS if fill > 0)


def _not_fill(stored: Array, valid: Array | None, selection: Selection) -> list[Array]:
    """Clean pixels cost a minimum and a maximum; only a suspect value has the image looked at."""
    assert selection.ordinary
    assert selection.findings is not None
    backend, (below, above) = holding(stored), _nearest_fills(stored.dtype)
    least = 0.0 if stored.dtype.kind == "u" else float(backend.download(stored.min()))
    greatest = float(backend.download(stored.max()))
    if below < least and greatest < above:  # NaN goes on
        return []
    tests = []
    for place, band in enumerate(selection.bands):
        plane = _plane(stored, place)
        if not _beyond(plane, valid, below, above).any():
            continue
        low, high = selection.ordinary()[band].tolist()
        far = _beyond(plane, valid, min(low, below), max(high, above))
        if not far.any():
            continue
        suspects = backend.download(plane[far])
        if len(fills := suspects[is_customary(suspects)]):
            far[far.copy()] = backend.upload(is_customary(suspects))
            tests.append(~far)
            for fill in {fills.min().item(), fills.max().item()}:
                selection.findings.add(Finding("fill", fill, selection.image))
    return tests


def _beyond(plane: Array, valid: Array | None, low: float, high: float) -> Array:
    """Whether values are at most `low` or at least `high`, compared in their own type."""
    limits = np.finfo(plane.dtype) if plane.dtype.kind == "f" else np.iinfo(plane.dtype)
    tests = []
    if low >= float(limits.min):
        tests.append(plane <= plane.dtype.type(low))
    if high <= float(limits.max):
        tests.append(plane >= plane.dtype.type(high))
    outside = reduce(operator.or_, tests) if tests else holding(plane).xp.zeros(plane.shape, bool)
    return outside if valid is None else outside & valid


def _values(stored: Array, bands: Sequence[Band], dtype: np.dtype) -> Array:
    """In the declared units, and in the type that the job works in."""
    backend, values = holding(stored), stored
    if any(band.packed for band in bands):
        # Whole rows at a time: NumPy is slow over a short last axis.
        scales, offsets = (
            backend.upload(np.tile(np.array(numbers, np.float64), (stored.shape[1], 1)))
            for numbers in zip(*((band.scale, band.offset) for band in bands), strict=True)
        )
        if backend.name == "cpu" and dtype.kind == "f" and stored.size:
            return rescaled(stored, scales, offsets, dtype)
        values = stored * scales
        values += offsets
    if values.dtype.kind == "f" and dtype.kind != "f":
        xp, limits = backend.xp, np.iinfo(dtype)
        values = xp.clip(xp.rint(xp.where(xp.isfinite(values), values, 0)), limits.min, limits.max)
    if values.dtype == dtype:
        return values
    with np.errstate(over="ignore"):  # in pixels that are nodata
        return values.astype(dtype)


def pack(raw: Array, bands: tuple[int, ...]) -> Array:
    """Some bands, contiguous and in their working type; a view where they already are."""
    xp, dtype = holding(raw).xp, working_dtype(raw.dtype)
    whole_pixels = raw.strides[1:] == (len(bands) * raw.itemsize, raw.itemsize)
    if bands == tuple(range(raw.shape[2])) and (whole_pixels or len(bands) == 1):
        return xp.ascontiguousarray(raw, dtype=dtype)
    if not on_gpu(raw) and raw.dtype == dtype and lanes(len(bands)):
        return pick(raw, bands)
    pixels = xp.empty((*raw.shape[:2], len(bands)), dtype)
    for place, band in enumerate(bands):  # a band at a time: short inner loops are slow in NumPy
        pixels[..., place] = raw[..., band]
    return pixels


def _plane(pixels: Array, band: int) -> Array:
    """NumPy compares a packed copy much sooner than a strided view."""
    return pixels[..., band] if on_gpu(pixels) else pack(pixels, (band,))[..., 0]


def inside(block: Block, fences: Fences | None) -> Array | None:
    """The valid pixels that are not outliers."""
    if fences is None:
        return block.valid
    tests = [] if block.valid is None else [block.valid]
    for band, (low, high) in enumerate(zip(fences.lows, fences.highs, strict=True)):
        plane = block.pixels[..., band].astype(np.float64, copy=False)
        tests += [plane >= low, plane <= high]
    return all_of(tests)


def all_of(tests: list[Array]) -> Array | None:
    if not tests:
        return None
    backend = holding(tests[0])
    valid = backend.xp.ascontiguousarray(reduce(operator.and_, tests))
    # On a GPU, asking would synchronise.
    return None if backend.name == "cpu" and valid.all() else valid


def _as_stored(value: float, dtype: np.dtype) -> float | None:
    """A nodata value as pixels of this type would hold it, or None if none can."""
    if not np.isfinite(float(value)):
        return None
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            stored = float(dtype.type(value))
        return stored if np.isfinite(stored) else None
    limits = np.iinfo(working_dtype(dtype))
    if value == float(limits.max):  # a double cannot hold the greatest 64-bit integers
        return limits.max
    return int(value) if value == int(value) and limits.min <= value <= limits.max else None
