"""The least area of a patch: from the user's words to pixels."""

import math
import re
from typing import NamedTuple

import numpy as np

from gpuhist.core.blocks import HostArray
from gpuhist.errors import OptionError
from gpuhist.io import area
from gpuhist.io.read.source import Raster

_SQUARE_METRES = {"cm2": 1e-4, "m2": 1.0, "ha": 1e4, "km2": 1e6, "ft2": 0.3048**2}
_SQUARE_METRES |= dict.fromkeys(("ac", "acre", "acres"), 43_560 * _SQUARE_METRES["ft2"])
_PIXELS = ("", "px", "pixel", "pixels")
_FORM = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(.*)")
_ROUNDING = 1e-9  # 2 m² are 200 pixels of 0.1 m, though the quotient is a little more
_LARGEST_WEIGHT = 1 << 20


class Area(NamedTuple):
    amount: float
    in_pixels: bool  # or else in square metres


class Least(NamedTuple):
    """A patch's least size. Its pixels count 1 each, or their rows' weights if there are any."""

    size: int
    row_weights: HostArray | None = None


def parse_area(min_area: float | str) -> Area:
    match = _FORM.fullmatch(str(min_area).strip().lower().replace("²", "2").replace("^", ""))
    if match and math.isfinite(number := float(match[1])):
        if match[2] in _PIXELS:
            return Area(number, in_pixels=True)
        if match[2] in _SQUARE_METRES:
            return Area(number * _SQUARE_METRES[match[2]], in_pixels=False)
    raise OptionError(
        "`min_area` takes a number of pixels, or an area in cm2, m2, ha, km2, ft2 or ac, "
        f"as in 50, 2m2 or 0.5ha, not {min_area!r}"
    )


def least_pixels(min_area: float | str, raster: Raster) -> Least:
    amount, in_pixels = parse_area(min_area)
    beyond_all = raster.window.size + 1
    if in_pixels:
        return Least(_whole(amount, beyond_all))
    where = raster.georeference
    rows = area.row_areas(where, raster.shape)
    if rows is None:
        cause = "lacks a CRS or a transform"
        if where.crs and where.transform:
            cause = "is in a CRS in which its pixels differ in area"
        raise OptionError(
            f"`min_area` is {min_area}, but {raster.name} {cause}; give a number of pixels"
        )
    largest = float(rows.max())
    if rows.min() == largest:
        return Least(_whole(amount / largest, beyond_all))
    weights = np.rint(rows / largest * _LARGEST_WEIGHT).astype(np.int64).clip(min=1)
    return Least(_whole(amount / largest * _LARGEST_WEIGHT, beyond_all * _LARGEST_WEIGHT), weights)


def _whole(size: float, most: int) -> int:
    return max(1, math.ceil(min(size * (1 - _ROUNDING), most)))
