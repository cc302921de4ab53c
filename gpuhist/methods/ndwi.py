"""`ndwi`: the normalised difference of water, `(green - nir) / (green + nir)`."""

from gpuhist.core.binning import Scale
from gpuhist.core.settings import Settings
from gpuhist.engine.scans.base import Scan
from gpuhist.methods.base import Method, bands_with_roles, index_scale, require_bands


def calibrate(scan: Scan, settings: Settings) -> Scale:
    require_bands(scan, (2,), "ndwi needs two bands, green and near infrared as in `bands=(2, 4)`")
    return index_scale(scan, settings, ((1.0, -1.0), (1.0, 1.0)), low=-1.0, high=1.0)


NDWI = Method("ndwi", bands_with_roles("green", "nir"), calibrate, options=("bins",))
