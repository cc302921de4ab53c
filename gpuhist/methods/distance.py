"""`distance`: each pixel's distance from the mean colour, in 256 levels (Baykan and Saglam)."""

import math
from functools import partial

from gpuhist.core.binning import Scale
from gpuhist.core.rules import Bins, Projection, Rounding, as_matrix
from gpuhist.core.settings import Settings
from gpuhist.engine.scans.base import Scan
from gpuhist.errors import InputError
from gpuhist.methods.base import Method, Spread, data_bands, without_outliers

_FLAT = 1e-9  # a smaller range, as a share of the greatest distance, is rounding error


def calibrate(scan: Scan, settings: Settings) -> Scale:
    return without_outliers(scan, settings, partial(_measure, scan), products=False)


def _measure(scan: Scan, spread: Spread) -> tuple[Scale, float]:
    center, fences = as_matrix(spread.mean), spread.fences
    squares = scan.square_range(center[0], fences)
    low, high = math.sqrt(squares.low), math.sqrt(squares.high)
    if not math.isfinite(high):
        raise InputError(f"the distances in {scan.name} overflow float64; declare its `nodata`")
    flat = high - low <= _FLAT * high
    rounding = Rounding((low,), 1.0, 0.0) if flat else Rounding((low,), high - low)
    return Scale(Projection("norm", center, rounding), Bins(0, 1, 256), fences), high


DISTANCE = Method("distance", data_bands, calibrate, measures=True)
