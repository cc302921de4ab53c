"""`distance`: each pixel's distance from the mean colour, in 256 levels (Baykan and Saglam)."""

import math

from gpuhist.binning import Scale
from gpuhist.engine.scan import Scan
from gpuhist.errors import InputError
from gpuhist.methods.base import Method, band_limits, data_bands
from gpuhist.rules import Bins, Projection, Rounding, as_matrix
from gpuhist.settings import Settings

_FLAT = 1e-9  # a smaller range, as a share of the greatest distance, is rounding error


def calibrate(scan: Scan, settings: Settings) -> Scale:
    origin, fences = band_limits(scan, settings)
    center = as_matrix(scan.moments(origin, False, fences).mean(origin))
    squares = scan.square_range(center[0], fences)
    low, high = math.sqrt(squares.low), math.sqrt(squares.high)
    if not math.isfinite(high):
        raise InputError(f"the distances in {scan.name} overflow float64; declare its `nodata`")
    flat = high - low <= _FLAT * high
    rounding = Rounding((low,), 1.0, 0.0) if flat else Rounding((low,), high - low)
    return Scale(Projection("norm", center, rounding), Bins(0, 1, 256), fences)


DISTANCE = Method("distance", data_bands, calibrate, measures=True)
