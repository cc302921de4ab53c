"""`ndvi`: the normalised difference of vegetation, `(nir - red) / (nir + red)`."""

from gpuhist.core.binning import Scale
from gpuhist.core.settings import Settings
from gpuhist.engine.scans.base import Scan
from gpuhist.methods.base import Method, bands_with_roles, index_scale, require_bands


def calibrate(scan: Scan, settings: Settings) -> Scale:
    require_bands(scan, (2,), "ndvi needs two bands, near infrared and red as in `bands=(4, 1)`")
    return index_scale(scan, settings, ((1.0, -1.0), (1.0, 1.0)), low=-1.0, high=1.0)


NDVI = Method("ndvi", bands_with_roles("nir", "red"), calibrate, options=("bins",))
