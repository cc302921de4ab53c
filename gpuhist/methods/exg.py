"""`exg`: excess green, `(2 G - R - B) / (R + G + B)`, or 0 where the sum is 0."""

from gpuhist.binning import Scale
from gpuhist.engine.scan import Scan
from gpuhist.methods.base import Method, color_or_data_bands, index_scale, require_bands
from gpuhist.settings import Settings


def calibrate(scan: Scan, settings: Settings) -> Scale:
    require_bands(scan, (3,), "exg needs three bands: red, green and blue")
    return index_scale(scan, settings, ((-1.0, 2.0, -1.0), (1.0, 1.0, 1.0)), low=-1.0, high=2.0)


EXG = Method("exg", color_or_data_bands, calibrate, options=("bins",))
