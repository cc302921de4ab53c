"""From counts of colours or texture keys to a model."""

from collections.abc import Sequence

import numpy as np

from gpuhist.backends import Backend, cpu
from gpuhist.core.binning import Binning
from gpuhist.core.blocks import HostArray
from gpuhist.core.colors import UNIT, luminance
from gpuhist.core.rules import as_matrix
from gpuhist.core.settings import Settings
from gpuhist.engine.classifiers import ColorClassifier, HighestScore, NearestCenter
from gpuhist.errors import OptionError
from gpuhist.results.histogram import Histogram
from gpuhist.results.model import Model
from gpuhist.solvers import clouds, color, mixture, trained


class _Table:
    """A histogram's entries: as points in a space, and as 8-bit colours."""

    def __init__(self, histogram: Histogram, space: str) -> None:
        values = histogram.values
        self.histogram, self.binning, self.space = histogram, histogram._binning, space
        self.cloud = clouds.Cloud(cpu.embed(values, space), histogram.counts)
        self.colors = histogram._colors_of(values)

    def sizes_and_means(
        self, classes: HostArray, centers: HostArray
    ) -> tuple[HostArray, HostArray]:
        """Each class's pixels and mean colour. An empty one gets the nearest that occurs."""
        sums = np.zeros((len(centers), 4), np.int64)
        color.sum_classes(self.colors, self.cloud.weights, classes, sums)
        sizes, means = sums[:, 3].copy(), sums[:, :3] / np.maximum(sums[:, 3:], 1)
        for empty in np.flatnonzero(sizes == 0):
            offsets = self.cloud.points - centers[empty, :, None].astype(np.int32)
            means[empty] = self.colors[np.square(offsets).sum(axis=0).argmin()]
        return sizes, means

    def by_lightness(self, means: HostArray) -> HostArray:
        return np.argsort(_lightness(means, self.binning), kind="stable")

    def model(
        self,
        classifier: ColorClassifier,
        *,
        solver: str,
        sizes: HostArray,
        means: HostArray,
        error: float,
        history: Sequence[float] | HostArray,
    ) -> Model:
        """`error` and `history` are in the integer coordinates of the space."""
        unit = self.histogram._color_unit(self.space) / UNIT
        # Means over windows do not tell how far single pixels reach.
        extent = None if self.binning.is_texture else color.extent(self.colors).astype(np.float64)
        return Model(
            self.binning,
            classifier,
            centers=_restored(means, self.binning),
            solver=solver,
            history=np.array(history) * unit,
            inertia=error * unit**2,
            sizes=sizes,
            strays=self.histogram.strays,
            histogram=self.histogram,
            _extent=extent,
        )


def solve_colors(histogram: Histogram, k: int, settings: Settings, backend: Backend) -> Model:
    table = _Table(histogram, histogram._color_space(settings.space, plain=settings.iterates))
    if not settings.iterates:
        found, classes = mixture.solve(table.cloud, k)
        return _scored(table, found.rows, found.centers, classes, "mixture", found.history)
    if table.space == "texture":
        return _k_means_of_keys(table, k, settings)
    return _k_means_of_colors(table, k, settings, backend)


def train(histogram: Histogram, samples: Sequence[HostArray], space: str | None = None) -> Model:
    """A class for each of `samples`, in that order. Each holds at least one of its class's pixels
    `(n, 3)`, projected as the histogram's were."""
    table = _Table(histogram, histogram._color_space(space, plain=False))
    points = [cpu.embed(np.ascontiguousarray(own, np.uint8), table.space) for own in samples]
    rows, centers = trained.train(table.cloud, points)
    return _scored(table, rows, centers, mixture.classify(table.cloud, rows), "trained", ())


def _scored(
    table: _Table,
    rows: HostArray,
    centers: HostArray,
    classes: HostArray,
    solver: str,
    history: Sequence[float] | HostArray,
) -> Model:
    """Rows keep their places and get new labels, so that ties fall as they did in the solver."""
    centers = np.rint(centers).astype(np.int64)
    sizes, means = table.sizes_and_means(classes, centers)
    order = np.arange(len(rows)) if solver == "trained" else table.by_lightness(means)
    rows = np.column_stack([1 + np.argsort(order), rows[:, 1:]])
    return table.model(
        HighestScore(table.space, as_matrix(centers[order]), as_matrix(rows)),
        solver=solver,
        sizes=sizes[order],
        means=means[order],
        error=clouds.squared_error(table.cloud, classes, centers),
        history=history,
    )


def _k_means_of_keys(table: _Table, k: int, settings: Settings) -> Model:
    if settings.init is None:
        centers = mixture.plain_centers(table.cloud, k)
    else:  # colours, which start at the image's mean roughness
        roughness = np.full(k, clouds.moments(table.cloud)[0][3])
        centers = np.column_stack([_points_of(settings.init, table.binning, "opponent"), roughness])
    centers, history = mixture.k_means(table.cloud, centers, settings.iteration_limit)
    rows = mixture.nearest_rows(centers)
    return _scored(table, rows, centers, mixture.classify(table.cloud, rows), "lloyd", history)


def _k_means_of_colors(table: _Table, k: int, settings: Settings, backend: Backend) -> Model:
    cloud, space = table.cloud, table.space
    if settings.init is None:
        points = color.starting_centers(cloud, k)
    else:
        points = _points_of(settings.init, table.binning, space)
    lightness = points @ (3, 6, 1) if space == "rgb" else points[:, 0]
    points = points[np.argsort(lightness, kind="stable")]
    points, history = color.refine(cloud, points, settings.iteration_limit, backend)

    classes = color.classify(cloud, points)[0]
    sizes, means = table.sizes_and_means(classes, points)
    order = table.by_lightness(means)
    if (order != np.arange(k)).any():  # which of two equally near centres wins has changed
        points = points[order]
        classes = color.classify(cloud, points)[0]
        sizes, means = table.sizes_and_means(classes, points)
    return table.model(
        NearestCenter(space, as_matrix(points)),
        solver="lloyd",
        sizes=sizes,
        means=means,
        error=clouds.squared_error(cloud, classes, points),
        history=np.array(history) * UNIT,
    )


def _points_of(init: list[list[float]], binning: Binning, space: str) -> HostArray:
    centers, projection = np.array(init), binning.scale.projection
    if centers.shape[1:] != (binning.band_count,):
        raise OptionError(
            f"`init` needs {binning.band_count} values for each centre of {binning.method}"
        )
    if per_pixel := projection and projection.of_one_pixel:
        colors = cpu.project(centers[None], per_pixel)[0]
    else:
        colors = centers.round().clip(0, 255)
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
