"""`gray`: one band's values, or the luma of RGB."""

from gpuhist.core.binning import Scale
from gpuhist.core.rules import Bins, Projection, Rounding, has_levels
from gpuhist.core.settings import Settings
from gpuhist.engine.scans.base import Scan
from gpuhist.errors import OptionError
from gpuhist.methods.base import Method, binned, color_or_data_bands, require_bands
from gpuhist.methods.outliers import find_ranges


def calibrate(scan: Scan, settings: Settings) -> Scale:
    require_bands(scan, (1, 3), "gray needs one band, or red, green and blue")
    integers, luma = scan.dtype.kind != "f", None
    if scan.bands == 3 and integers:
        dtype = scan.dtype.name if has_levels(scan.dtype) else "float64"
        luma = Projection("affine", ((299.0, 587.0, 114.0),), Rounding((0.0,), 1000.0, 1.0, dtype))
    elif scan.bands == 3:
        luma = Projection("affine", ((0.299, 0.587, 0.114),))
    if not has_levels(scan.dtype):
        return binned(luma, find_ranges(scan, luma, settings.clip), settings, integers)
    if settings.bins:
        raise OptionError(
            f"`bins` does not apply to gray on {scan.dtype}, which has a bin for each value; "
            "it applies to gray on wider types, and to pca, ndvi and exg"
        )
    return Scale(luma, Bins.of_levels(scan.dtype))


GRAY = Method("gray", color_or_data_bands, calibrate, options=("bins",))
