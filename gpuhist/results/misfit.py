"""Whether an image's values lie where those that a model was fitted to did."""

from dataclasses import replace

import numpy as np

from gpuhist.backends import cpu
from gpuhist.core.binning import Scale
from gpuhist.core.blocks import HostArray

_LEAST_JUDGED, _JUDGED_PIXELS = 100, 2048


def share_beyond(
    extent: HostArray, scale: Scale, pixels: HostArray, valid: HostArray | None
) -> float:
    """Of these pixels `(..., band)`, or 0 if they do not tell."""
    pixels, projection = pixels.reshape(-1, pixels.shape[-1]), scale.projection
    places = np.arange(len(pixels)) if valid is None else np.flatnonzero(valid)
    values = pixels[places[:: len(places) // _JUDGED_PIXELS + 1]]
    if len(values) < _LEAST_JUDGED or (projection and projection.halo):  # these have no neighbours
        return 0.0
    if projection:
        rounding = projection.rounding and projection.rounding._replace(dtype="float64")
        values = cpu.project(values[None], replace(projection, rounding=rounding))[0]
    slack = scale.bins.width if scale.bins else 0
    return float(((values < extent[0] - slack) | (values > extent[1] + slack)).any(axis=1).mean())
