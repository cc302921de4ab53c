"""`pca`: the first principal component, measured from the mean."""

import math

from gpuhist.core.binning import Scale
from gpuhist.core.rules import Projection, as_matrix
from gpuhist.core.settings import Settings
from gpuhist.engine.scans.base import Scan
from gpuhist.methods.base import (
    Method,
    Spread,
    binned,
    data_bands,
    principal_axes,
    without_outliers,
)
from gpuhist.methods.outliers import projected_ranges


def calibrate(scan: Scan, settings: Settings) -> Scale:
    def measure(spread: Spread) -> tuple[Scale, float]:
        axes, weights = principal_axes(scan, spread, 1)
        axis = axes[0] * weights
        projection = Projection("affine", as_matrix(axis), offset=-math.fsum(axis * spread.mean))
        ranges = projected_ranges(scan, projection, spread.fences)
        return binned(projection, ranges, settings), ranges.highs[0] - ranges.lows[0]

    return without_outliers(scan, settings, measure)


PCA = Method("pca", data_bands, calibrate, options=("bins",), measures=True)
