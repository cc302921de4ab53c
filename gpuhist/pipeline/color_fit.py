"""From counts of colours to a model."""

import numpy as np

from gpuhist.backends import Backend, cpu
from gpuhist.core.binning import Binning
from gpuhist.core.blocks import HostArray
from gpuhist.core.colors import UNIT, luminance
from gpuhist.core.rules import as_matrix
from gpuhist.core.settings import Settings
from gpuhist.engine.classifiers import NearestCenter
from gpuhist.errors import OptionError
from gpuhist.results.histogram import Histogram
from gpuhist.results.model import Model
from gpuhist.solvers import color


def solve_colors(histogram: Histogram, k: int, settings: Settings, backend: Backend) -> Model:
    binning, colors = histogram._binning, histogram.values
    space = histogram._color_space(settings.space)
    cloud = color.Cloud(cpu.embed(colors, space), histogram.counts)
    if settings.init is None:
        points = color.starting_centers(cloud, k)
    else:
        points = _points_of(settings.init, binning, space)
    lightness = points[:, 0] if space == "lab" else points @ (3, 6, 1)
    points = points[np.argsort(lightness, kind="stable")]
    points, history = color.refine(cloud, points, settings.iteration_limit, backend)

    sizes, means, error = color.summary(cloud, colors, points)
    order = np.argsort(_lightness(means, binning), kind="stable")
    if (order != np.arange(k)).any():  # which of two equally near centres wins has changed
        points = points[order]
        sizes, means, error = color.summary(cloud, colors, points)
    unit = histogram._color_unit(space)
    return Model(
        binning,
        NearestCenter(space, as_matrix(points)),
        centers=_restored(means, binning),
        solver="lloyd",
        history=np.array(history) * unit,
        inertia=error * (unit / UNIT) ** 2,
        sizes=sizes,
        strays=histogram.strays,
        histogram=histogram,
        _extent=np.array([[plane.min(), plane.max()] for plane in colors.T], np.float64).T,
    )


def _points_of(init: list[list[float]], binning: Binning, space: str) -> HostArray:
    centers, projection = np.array(init), binning.scale.projection
    if centers.shape[1:] != (binning.band_count,):
        raise OptionError(f"`init` needs {binning.band_count} values for each centre of color")
    colors = (
        cpu.project(centers[None], projection)[0] if projection else centers.round().clip(0, 255)
    )
    return np.ascontiguousarray(cpu.embed(colors.astype(np.uint8), space).T, np.int32)


def _restored(colors: HostArray, binning: Binning) -> HostArray:
    if binning.scale.restore is None:
        return colors
    restore = np.array(binning.scale.restore)
    return np.asarray((colors[:, :, None] * restore[:3]).sum(axis=1) + restore[3])


def _lightness(colors: HostArray, binning: Binning) -> HostArray:
    if binning.band_count != 3:
        return np.asarray(_restored(colors, binning).sum(axis=1))
    return luminance(colors)
