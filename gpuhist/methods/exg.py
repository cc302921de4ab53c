"""`exg`: excess green, `(2 G - R - B) / (R + G + B)`."""

from gpuhist.core.binning import Scale
from gpuhist.core.settings import Settings
from gpuhist.engine.scans.base import Scan
from gpuhist.methods.base import Method, color_or_data_bands, index_scale, require_bands


def calibrate(scan: Scan, settings: Settings) -> Scale:
    require_bands(scan, (3,), "exg needs three bands: red, green and blue")
    # How red or blue a surface is says nothing of plants, and would take classes.
    weights = (-1.0, 2.0, -1.0), (1.0, 1.0, 1.0)
    return index_scale(scan, settings, weights, low=0.0, high=2.0, dark=1 / 8)


EXG = Method("exg", color_or_data_bands, calibrate, options=("bins",))
