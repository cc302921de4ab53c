"""Which axes of an array are rows, columns and bands."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpuhist.errors import InputError, OptionError

FEW_BANDS = 16
_Y = {"y", "lat", "latitude", "northing", "row", "rows", "height"}
_X = {"x", "lon", "longitude", "easting", "col", "column", "columns", "width"}
_BAND = {"band", "bands", "c", "channel", "channels", "rgb", "rgba", "color", "wavelength"}
_NOT_BANDS = {"t", "time", "z", "depth", "level"}


class Axes(NamedTuple):
    """`fixed` maps each further axis to the position that is read."""

    y: int
    x: int
    band: int | None
    fixed: Mapping[int, int]

    def key(self, rows: slice = slice(None), columns: slice = slice(None)) -> tuple[Any, ...]:
        chosen = {self.y: rows, self.x: columns, **self.fixed}
        count = len(chosen) + (self.band is not None)
        return tuple(chosen.get(axis, slice(None)) for axis in range(count))

    def arranged(self, indexed: Any) -> Any:
        """What indexing by `key` gave, as `(y, x, band)`."""
        kept = [self.y, self.x] if self.band is None else [self.y, self.x, self.band]
        moved = indexed.transpose(tuple(map(sorted(kept).index, kept)))
        return moved[..., None] if self.band is None else moved


def find_axes(
    name: str,
    shape: Sequence[int],
    dimensions: Sequence[object] | None,
    channel_axis: int | None,
    select: Mapping[str, int] | None,
    stored: bool,
) -> Axes:
    """Go by `channel_axis`, then names, then lengths. Only `stored` arrays may lead with bands."""
    if len(shape) < 2 or (len(shape) > 3 and not (dimensions or stored)):
        raise InputError(f"{name} has shape {tuple(shape)}, but an image is (y, x) or (y, x, band)")
    names = [str(d) for d in dimensions] if dimensions else [str(i) for i in range(len(shape))]
    fixed = {}
    for dimension, position in (select or {}).items():
        if dimension not in names or not 0 <= position < shape[names.index(dimension)]:
            sizes = ", ".join(f"{n} ({size})" for n, size in zip(names, shape, strict=True))
            raise OptionError(f"cannot select {dimension}={position} in {name}, which has {sizes}")
        fixed[names.index(dimension)] = position
    free = [axis for axis in range(len(shape)) if axis not in fixed]

    def called(words: set[str]) -> int | None:
        return next((axis for axis in free if names[axis].lower() in words), None)

    y, x, band = called(_Y), called(_X), called(_BAND)
    if channel_axis is not None:
        band = channel_axis % len(shape)
        if band not in free or len(free) < 3:
            raise OptionError(f"`channel_axis` names no band axis of {name}, of shape {shape}")
    if y is None or x is None or band in (y, x):
        if band is None and len(free) == 3 and not any(n.lower() in _NOT_BANDS for n in names):
            band = _band_axis(name, free, shape, stored)
        plane = [axis for axis in free if axis != band]
        if len(plane) < 2:
            raise OptionError(f"`select` must leave the rows and columns of {name}")
        y, x = plane[-2:]

    further = [axis for axis in free if axis not in (y, x, band)]
    long = [axis for axis in further if shape[axis] > 1]
    if band is None and len(long) == 1 and names[long[0]].lower() not in _NOT_BANDS:
        band = long.pop()
    if long:
        sizes = ", ".join(f"{names[axis]} ({shape[axis]})" for axis in long)
        raise InputError(
            f"{name} has further dimensions: {sizes}. Choose a position, as in "
            f"`select={{{names[long[0]]!r}: 0}}`, or read one as bands with `channel_axis`"
        )
    return Axes(y, x, band, fixed | {axis: 0 for axis in further if axis != band})


def _band_axis(name: str, axes: list[int], shape: Sequence[int], stored: bool) -> int:
    first, last = shape[axes[0]], shape[axes[2]]
    leads = first <= FEW_BANDS < last
    if leads and stored:
        return axes[0]
    if not leads and (not stored or last <= FEW_BANDS < first or last <= 4 < first):
        return axes[2]
    raise InputError(
        f"{name} has shape {tuple(shape)}, so its bands may come first or last; "
        "say which with `channel_axis` (0 or -1)"
    )
