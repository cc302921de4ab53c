"""How an image's pixels become bins. A histogram and the models fitted to it share this."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuhist.core.rules import (
    Bins,
    Bounds,
    Fences,
    Matrix,
    Projection,
    Rounding,
    as_matrix,
    has_levels,
    texture_of,
)
from gpuhist.core.settings import MAX_BANDS, MAX_BINS
from gpuhist.errors import InputError


@dataclass(frozen=True)
class Scale:
    """A method's answer. Without `bins`, the projection makes 8-bit colours and those are counted;
    `restore` then takes `(red, green, blue, 1)` back to the input's bands."""

    projection: Projection | None
    bins: Bins | None
    fences: Fences | None = None
    restore: Matrix | None = None


@dataclass(frozen=True)
class Binning:
    """`dtype` is None for counts that came without an image. `bands` count from 1, and are None for
    the method's default; `names` has each band's, or ""; `literal` is as in Settings."""

    method: str
    dtype: str | None
    band_count: int
    bands: tuple[int, ...] | None
    scale: Scale
    names: tuple[str, ...] = ()
    literal: bool = False

    @property
    def is_texture(self) -> bool:
        return self.method == "texture"

    @property
    def input(self) -> str:
        return describe(self.band_count, self.dtype)

    def check_input(self, what: str, name: str, bands: int, dtype: np.dtype) -> None:
        if bands != self.band_count or not (self.dtype is None or _alike(self.dtype, dtype)):
            raise InputError(
                f"the {what} is of {self.input}, but {name} gives {describe(bands, dtype.name)}; "
                f"choose `bands`, or give `scale`, to match, or make a new {what}"
            )

    def adds_to(self, other: "Binning") -> bool:
        alike = not (self.dtype and other.dtype) or _alike(self.dtype, np.dtype(other.dtype))
        mine, theirs = ((b.method, b.band_count, b.scale) for b in (self, other))
        return alike and mine == theirs

    def to_dict(self) -> dict[str, Any]:
        stored = _plain(self)
        scale = stored.pop("scale")
        return {**stored, **scale}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Binning":
        """Kernels trust these values, so every shape is checked here."""
        count = int(stored["band_count"])
        require(0 < count <= MAX_BANDS, "band_count")
        projection = (
            None if stored["projection"] is None else _projection(stored["projection"], count)
        )
        is_texture = projection is not None and projection.kind == "texture"
        require(is_texture == (stored["method"] == "texture"), "method")
        per_pixel = projection and projection.of_one_pixel
        outputs = per_pixel.outputs if per_pixel else count
        bins, fences, restore = (stored[key] or None for key in ("bins", "fences", "restore"))
        if bins:
            bins = Bins(_finite(bins["low"]), _finite(bins["width"]), int(bins["size"]))
            require(bins.width > 0 and 0 < bins.size <= MAX_BINS and outputs == 1, "bins")
            require(not is_texture, "bins")
        else:
            levels = per_pixel.dtype.name if per_pixel else stored["dtype"]
            require(outputs == 3 and levels == "uint8", "colour table")
        if fences:
            lows, highs = as_matrix(numbers([fences["lows"], fences["highs"]], "fences", 2, None))
            fences = Fences(lows, highs, bool(fences["projected"]))
            require(len(fences.lows) == (outputs if fences.projected else count), "fences")
        restore = restore and as_matrix(numbers(restore, "restore", 4, count))
        bands = tuple(map(int, stored["bands"])) if stored["bands"] else None
        require(not bands or (len(bands) == count and min(bands) > 0), "bands")
        dtype = None if stored["dtype"] is None else np.dtype(stored["dtype"]).name
        require(dtype is None or np.dtype(dtype).kind in "biuf", "dtype")
        names = tuple(map(str, stored["names"]))
        require(len(names) in (0, count), "names")
        scale = Scale(projection, bins, fences, restore)
        return cls(
            str(stored["method"]), dtype, count, bands, scale, names, bool(stored["literal"])
        )


def _plain(record: Any) -> Any:
    """Dataclasses and named tuples as dicts, all the way down."""
    fields = getattr(record, "__dataclass_fields__", None) or getattr(record, "_fields", None)
    return {name: _plain(getattr(record, name)) for name in fields} if fields else record


def describe(bands: int, dtype: str | None) -> str:
    counted = "1 band" if bands == 1 else f"{bands} bands"
    if dtype is None:
        return counted
    return f"{counted} of {dtype} ({8 * np.dtype(dtype).itemsize}-bit{' RGB' * (bands == 3)})"


def _alike(name: str, dtype: np.dtype) -> bool:
    """8- and 16-bit types each imply a scale; wider ones differ only in precision."""
    mine = np.dtype(name)
    if has_levels(mine) or has_levels(dtype):
        return mine == dtype
    return (mine.kind == "f") == (dtype.kind == "f")


def require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"`{what}` is not valid")


def numbers(values: Any, what: str, *shape: int | None) -> Any:
    """Stored values as a finite float array, of a shape in which None is any length."""
    array = np.array(values, np.float64)
    fits = array.ndim == len(shape) and all(
        n in (None, m) for n, m in zip(shape, array.shape, strict=True)
    )
    require(fits and np.isfinite(array).all(), what)
    return array


def _finite(value: Any) -> float:
    number = float(numbers(value, "a number"))
    return value if isinstance(value, int) else number


def _projection(stored: Mapping[str, Any], bands: int) -> Projection:
    if stored["kind"] == "texture":
        colors = _projection({**stored, "kind": "affine"}, bands) if stored["weights"] else None
        return texture_of(colors)
    rows = {"affine": None, "norm": 1, "ratio": 2}[stored["kind"]]
    weights = as_matrix(numbers(stored["weights"], "weights", rows, bands))
    rounding = stored["rounding"]
    if rounding:
        lows = numbers(rounding["lows"], "lows", 1 if rows else len(weights))
        span, steps = _finite(rounding["span"]), _finite(rounding["steps"])
        rounding = Rounding(as_matrix(lows)[0], span, steps, rounding["dtype"])
        require(
            span > 0 and (rounding.dtype == "float64" or has_levels(np.dtype(rounding.dtype))),
            "rounding",
        )
    bounds = stored["bounds"] and Bounds(
        *(_finite(stored["bounds"][key]) for key in Bounds._fields)
    )
    offset = _finite(stored["offset"])
    return Projection(stored["kind"], weights, rounding or None, offset, bounds or None)
