"""What a method is, and the parts that several share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuhist.backends.tallies import Moments
from gpuhist.core.binning import Scale
from gpuhist.core.blocks import HostArray
from gpuhist.core.rules import Bins, Bounds, Fences, Matrix, Projection, has_levels
from gpuhist.core.settings import Settings
from gpuhist.engine.scans.base import Scan
from gpuhist.errors import OptionError
from gpuhist.io.meaning.bands import Roles, color_bands
from gpuhist.methods.outliers import Ranges, find_ranges

DEFAULT_BINS = 1 << 16
_FAR = 16  # standard deviations: nearer than this, no pixel is an outlier
_FEW_BANDS = 16
_OTHER_UNITS = 10  # times the size of the other bands' values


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


def bands_with_roles(*wanted: str) -> Callable[[Roles], tuple[int, ...]]:
    """These, where the image has them all."""

    def default_bands(roles: Roles) -> tuple[int, ...]:
        return tuple(map(roles.index, wanted)) if set(wanted) <= set(roles) else data_bands(roles)

    return default_bands


def require_bands(scan: Scan, counts: tuple[int, ...], need: str) -> None:
    if scan.bands not in counts:
        raise OptionError(f"{need}, but {scan.name} gives {scan.bands}; choose them with `bands`")


class Spread(NamedTuple):
    """The pixels within `fences`, measured from an `origin` near them so that sums stay precise."""

    moments: Moments
    origin: HostArray
    fences: Fences | None

    @property
    def mean(self) -> HostArray:
        return self.moments.mean(self.origin)


def without_outliers(
    scan: Scan,
    settings: Settings,
    measure: Callable[[Spread], tuple[Scale, float]],
    products: bool = True,
) -> Scale:
    """`measure` gives a scale, and the range of values that it covers in the input's units.

    16-bit pixels are searched for outliers only if that range is suspect, which spares a pass.
    """
    origin, suspect = np.zeros(scan.bands), scan.dtype.itemsize > 1 and settings.clip
    if not has_levels(scan.dtype) or (suspect and scan.bands > _FEW_BANDS and not products):
        ranges = find_ranges(scan, None, settings.clip)
        origin = origin if has_levels(scan.dtype) else np.array(ranges.lows)
        return measure(
            Spread(scan.moments(origin, products, ranges.fences), origin, ranges.fences)
        )[0]
    moments = scan.moments(origin, products or suspect, None)
    scale, covered = measure(Spread(moments, origin, None))
    if suspect and covered**2 > _FAR**2 * moments.covariance().diagonal().mean():
        fences = find_ranges(scan, None, clip=True).fences
        if fences:
            return measure(Spread(scan.moments(origin, products, fences), origin, fences))[0]
    return scale


def band_weights(means: HostArray, deviations: HostArray) -> HostArray:
    """1, except for the few bands whose values are so much larger that they must be in other
    units. Those are given the others' typical spread."""
    sizes, weights = np.hypot(means, deviations), np.ones(len(means))
    order = np.argsort(sizes, kind="stable")
    for count in range((len(order) + 1) // 2, len(order)):
        usual, others = order[:count], order[count:]
        typical = np.median(deviations[usual])
        if typical and sizes[others[0]] > _OTHER_UNITS * sizes[usual[-1]]:
            weights[others] = typical / np.maximum(deviations[others], typical)
            break
    return weights


def principal_axes(scan: Scan, spread: Spread, count: int) -> tuple[HostArray, HostArray]:
    """The first axes of the weighted bands, as rows with their largest loadings positive; and the
    weights."""
    covariance, weights = spread.moments.covariance(), np.ones(scan.bands)
    if scan.dtype.itemsize > 1:
        weights = band_weights(spread.mean, np.sqrt(covariance.diagonal().clip(0)))
    axes = np.linalg.eigh(covariance * np.outer(weights, weights))[1].T[::-1][:count]
    largest = axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)]
    return axes * np.sign(largest)[:, None], weights


def binned(
    projection: Projection | None, ranges: Ranges, settings: Settings, integers: bool = False
) -> Scale:
    """Bins over a measured range; integers get a bin each if there are enough."""
    (low,), (high,), size = ranges.lows, ranges.highs, settings.bins or DEFAULT_BINS
    whole = integers and high - low < size
    bins = Bins(low, 1, size) if whole else Bins.between(low, high, size)
    return Scale(projection, bins, ranges.fences)


def index_scale(
    scan: Scan, settings: Settings, weights: Matrix, low: float, high: float, dark: float = 1 / 16
) -> Scale:
    """A ratio, clamped from `low` to `high`. So that noise does not swing it in the dark, its
    denominator is at least the share `dark` of a bright pixel's."""
    bounds = Bounds(dark * _bright(scan, np.array(weights[1])), low, high)
    return binned(Projection("ratio", weights, bounds=bounds), Ranges((low,), (high,)), settings)


def _bright(scan: Scan, weights: HostArray) -> float:
    """The weighted sum of white in 8 bits; in other units, of a pixel that a tenth outshine."""
    pixels = np.zeros((0, 1)) if scan.dtype.itemsize == 1 else scan.meaning.sample()
    if not pixels.size or (pixels.min() >= 0 and pixels.max() <= 255 and not (pixels % 1).any()):
        return 256 * float(weights.sum())
    return abs(float(np.quantile((pixels * weights).sum(axis=1), 0.9, method="nearest")))
