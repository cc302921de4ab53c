"""`texture`: classes of each pixel's local colour and roughness."""

from dataclasses import replace
from functools import partial

import numpy as np

from gpuhist.core.binning import Scale
from gpuhist.core.rules import texture_of
from gpuhist.core.settings import Settings
from gpuhist.engine.scans.base import Scan
from gpuhist.methods import color
from gpuhist.methods.base import Method, color_or_data_bands, without_outliers

# Roughness is that of brightness, so the first principal component becomes brightness.
_HUES = np.array([[1, 1, 1], [1, -1, 0], [1, 1, -2]]) / np.sqrt([[3], [2], [6]])


def calibrate(scan: Scan, settings: Settings) -> Scale:
    if scan.bands == 3:
        colors = color.calibrate(scan, settings)
    else:
        colors = without_outliers(scan, settings, partial(color.components, scan, hues=_HUES))
    return replace(colors, projection=texture_of(colors.projection))


TEXTURE = Method("texture", color_or_data_bands, calibrate)
