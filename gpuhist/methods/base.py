"""What a method is, and the parts that several share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuhist.binning import Scale
from gpuhist.blocks import HostArray
from gpuhist.engine.scan import Scan
from gpuhist.errors import OptionError
from gpuhist.io.validity import Roles, color_bands
from gpuhist.methods.strays import Ranges, find_ranges
from gpuhist.rules import Bins, Fences, Matrix, Projection, has_levels
from gpuhist.settings import Settings

DEFAULT_BINS = 1 << 16


@dataclass(frozen=True)
class Method:
    name: str
    default_bands: Callable[[Roles], tuple[int, ...]]
    calibrate: Callable[[Scan, Settings], Scale]
    options: tuple[str, ...] = ()
    measures: bool = False  # whether it makes passes of its own over 8-bit input


def data_bands(roles: Roles) -> tuple[int, ...]:
    """Every band but alpha, with plain colour in the order red, green, blue."""
    bands = tuple(band for band, role in enumerate(roles) if role != "alpha") or (0,)
    return (color_bands(roles) if len(bands) == 3 else None) or bands


def color_or_data_bands(roles: Roles) -> tuple[int, ...]:
    return color_bands(roles) or data_bands(roles)


def require_bands(scan: Scan, counts: tuple[int, ...], need: str) -> None:
    if scan.bands not in counts:
        raise OptionError(f"{need}, but {scan.name} gives {scan.bands}; choose them with `bands`")


def band_limits(scan: Scan, settings: Settings) -> tuple[HostArray, Fences | None]:
    """A point near the pixels, from which their sums stay precise; and the strays' fences."""
    if has_levels(scan.dtype):
        return np.zeros(scan.bands), None
    ranges = find_ranges(scan, None, settings.clip)
    return np.array(ranges.lows), ranges.fences


def principal_axes(
    scan: Scan, settings: Settings, count: int
) -> tuple[HostArray, HostArray, Fences | None]:
    """The mean, the first axes as rows with their largest loadings positive, and the fences."""
    origin, fences = band_limits(scan, settings)
    moments = scan.moments(origin, True, fences)
    axes = np.linalg.eigh(moments.covariance())[1].T[::-1][:count]
    largest = axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)]
    return moments.mean(origin), axes * np.sign(largest)[:, None], fences


def binned(
    projection: Projection | None, ranges: Ranges, settings: Settings, integers: bool = False
) -> Scale:
    """Bins over a measured range; integers get a bin each if there are enough."""
    (low,), (high,), size = ranges.lows, ranges.highs, settings.bins or DEFAULT_BINS
    whole = integers and high - low < size
    bins = Bins(low, 1, size) if whole else Bins.between(low, high, size)
    return Scale(projection, bins, ranges.fences)


def index_scale(scan: Scan, settings: Settings, weights: Matrix, low: float, high: float) -> Scale:
    """A ratio lies from `low` to `high` unless bands can be negative, when it has no bound."""
    projection = Projection("ratio", weights)
    if scan.dtype.kind == "u":
        return binned(projection, Ranges((low,), (high,)), settings)
    return binned(projection, find_ranges(scan, projection, settings.clip), settings)
