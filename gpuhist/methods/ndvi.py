"""`ndvi`: the normalised difference `(a - b) / (a + b)` of two bands, or 0 where `a + b` is 0."""

from gpuhist.binning import Scale
from gpuhist.engine.scan import Scan
from gpuhist.io.validity import Roles
from gpuhist.methods.base import Method, data_bands, index_scale, require_bands
from gpuhist.settings import Settings


def default_bands(roles: Roles) -> tuple[int, ...]:
    if "nir" in roles and "red" in roles:
        return roles.index("nir"), roles.index("red")
    return data_bands(roles)


def calibrate(scan: Scan, settings: Settings) -> Scale:
    require_bands(scan, (2,), "ndvi needs two bands, near infrared and red (--bands 4,1)")
    return index_scale(scan, settings, ((1.0, -1.0), (1.0, 1.0)), low=-1.0, high=1.0)


NDVI = Method("ndvi", default_bands, calibrate, options=("bins",))
