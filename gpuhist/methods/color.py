"""`color`: classes of the colours. Whatever is not 8-bit RGB is first projected into its table."""

from functools import partial

import numpy as np

from gpuhist.backends.tallies import Buckets
from gpuhist.core.binning import Scale
from gpuhist.core.blocks import HostArray
from gpuhist.core.rules import Bins, Fences, Projection, Rounding, as_matrix, has_levels
from gpuhist.core.settings import Settings
from gpuhist.engine.scans.base import Scan, no_valid_pixels
from gpuhist.methods.base import (
    Method,
    Spread,
    band_weights,
    color_or_data_bands,
    principal_axes,
    without_outliers,
)
from gpuhist.methods.outliers import bucket_bands, exposed, projected_ranges, ranges_of


def calibrate(scan: Scan, settings: Settings) -> Scale:
    if scan.is_rgb8:
        return Scale(None, None)
    if scan.bands == 3:
        return _scaled_rgb(scan, settings)
    return without_outliers(scan, settings, partial(components, scan))


def _scaled_rgb(scan: Scan, settings: Settings) -> Scale:
    """One scale for all three bands, which keeps hues. What lies beyond it is black or white."""
    weights, fences = np.ones(3), None
    if has_levels(scan.dtype):
        found = [_pooled_levels(scan)]
    else:
        found = bucket_bands(scan, None, settings.clip)
        fences = ranges_of(found, settings.clip).fences
    ranges = ranges_of([exposed(buckets) if settings.clip else buckets for buckets in found], False)
    lows, highs = np.array(ranges.lows), np.array(ranges.highs)
    if len(found) == 3:
        weights = band_weights(lows / 2 + highs / 2, highs / 2 - lows / 2)
    if (weights != 1).any():
        span = float(((highs - lows) * weights).max())
        return _into_table(np.eye(3), weights, lows * weights, span, np.zeros(3), fences)
    low, high = float(lows.min()), float(highs.max())
    if ranges.integers and low >= 0 and high <= 255:
        low, high = 0.0, 255.0
    elif 0 < low <= high / 2:
        low = 0.0  # black stays black, unless that would waste half of the levels
    return _into_table(np.eye(3), weights, np.full(3, low), high - low, np.zeros(3), fences)


def _pooled_levels(scan: Scan) -> Buckets:
    bins = Bins.of_levels(scan.dtype)
    counts = scan.count(None, bins).counts
    levels = np.flatnonzero(counts)
    if not len(levels):
        raise no_valid_pixels(scan.name)
    values = bins.values[levels]
    return Buckets(levels, counts[levels], values, values)


def components(scan: Scan, spread: Spread, hues: HostArray | None = None) -> tuple[Scale, float]:
    """One scale for all components, which keeps distances. They are the table's three axes; or,
    with the orthonormal rows `hues`, they run along those, and the mean is gray."""
    found, weights = principal_axes(scan, spread, 3)
    axes = np.zeros((3, scan.bands))
    axes[: len(found)] = found
    if hues is not None:
        axes = (hues[:, :, None] * axes[:, None]).sum(axis=0)
    projection = Projection("affine", as_matrix(axes * weights))
    ranges = projected_ranges(scan, projection, spread.fences)
    lows = np.array(ranges.lows)
    if hues is not None:
        mean = (axes * weights * spread.mean).sum(axis=1)
        lows = mean + (lows - mean).min()
    span = float((ranges.highs - lows).max())
    return _into_table(axes, weights, lows, span, spread.mean, spread.fences), span


def _into_table(
    axes: HostArray,
    weights: HostArray,
    lows: HostArray,
    span: float,
    mean: HostArray,
    fences: Fences | None,
) -> Scale:
    rounding = Rounding(as_matrix(lows)[0], span or 1.0)
    forth, back = axes * weights, axes / weights
    black = mean + (lows - forth @ mean) @ back
    restore = as_matrix(np.vstack([back * rounding.span / 255, black]))
    return Scale(Projection("affine", as_matrix(forth), rounding), None, fences, restore)


COLOR = Method("color", color_or_data_bands, calibrate, options=("space",))
