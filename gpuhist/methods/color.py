"""`color`: k-means of the colours. Whatever is not 8-bit RGB is first projected into its table."""

import numpy as np

from gpuhist.binning import Scale
from gpuhist.blocks import HostArray
from gpuhist.engine.scan import Scan, no_valid_pixels
from gpuhist.methods.base import Method, color_or_data_bands, principal_axes
from gpuhist.methods.strays import Ranges, find_ranges, ranges_of
from gpuhist.rules import Bins, Fences, Projection, Rounding, as_matrix, has_levels
from gpuhist.settings import Settings
from gpuhist.tallies import Buckets


def calibrate(scan: Scan, settings: Settings) -> Scale:
    if scan.is_rgb8:
        return Scale(None, None)
    return (_scaled_rgb if scan.bands == 3 else _components)(scan, settings)


def _scaled_rgb(scan: Scan, settings: Settings) -> Scale:
    """One scale for all three bands, which keeps hues."""
    ranges = _pooled_range(scan, settings) if has_levels(scan.dtype) else None
    ranges = ranges or find_ranges(scan, None, settings.clip)
    low, high = min(ranges.lows), max(ranges.highs)
    if ranges.integers and low >= 0 and high <= 255:
        low, high = 0.0, 255.0
    elif 0 < low <= high / 2:
        low = 0.0  # black stays black, unless that would waste half of the levels
    return _into_table(np.eye(3), np.full(3, low), high - low, np.zeros(3), ranges.fences)


def _pooled_range(scan: Scan, settings: Settings) -> Ranges:
    """A few hot pixels do not set the scale. They still count, as the brightest colour."""
    bins = Bins.of_levels(scan.dtype)
    counts = scan.count(None, bins).counts
    levels = np.flatnonzero(counts)
    if not len(levels):
        raise no_valid_pixels(scan.name)
    values = bins.values[levels]
    ranges = ranges_of([Buckets(levels, counts[levels], values, values)], settings.clip)
    return ranges._replace(fences=None)


def _components(scan: Scan, settings: Settings) -> Scale:
    """One scale for all components, which keeps distances."""
    mean, found, fences = principal_axes(scan, settings, 3)
    axes = np.zeros((3, scan.bands))
    axes[: len(found)] = found
    ranges = find_ranges(scan, Projection("affine", as_matrix(axes)), False, fences)
    lows = np.array(ranges.lows)
    return _into_table(axes, lows, float((ranges.highs - lows).max()), mean, fences)


def _into_table(
    axes: HostArray, lows: HostArray, span: float, mean: HostArray, fences: Fences | None
) -> Scale:
    rounding = Rounding(as_matrix(lows)[0], span or 1.0)
    black = mean + (lows - axes @ mean) @ axes
    restore = as_matrix(np.vstack([axes * rounding.span / 255, black]))
    return Scale(Projection("affine", as_matrix(axes), rounding), None, fences, restore)


COLOR = Method("color", color_or_data_bands, calibrate, options=("space",))
