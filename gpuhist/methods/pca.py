"""`pca`: the first principal component, measured from the mean."""

import math

from gpuhist.binning import Scale
from gpuhist.engine.scan import Scan
from gpuhist.methods.base import Method, binned, data_bands, principal_axes
from gpuhist.methods.strays import find_ranges
from gpuhist.rules import Projection, as_matrix
from gpuhist.settings import Settings


def calibrate(scan: Scan, settings: Settings) -> Scale:
    mean, axes, fences = principal_axes(scan, settings, 1)
    projection = Projection("affine", as_matrix(axes), offset=-math.fsum(axes[0] * mean))
    return binned(projection, find_ranges(scan, projection, False, fences), settings)


PCA = Method("pca", data_bands, calibrate, options=("bins",), measures=True)
