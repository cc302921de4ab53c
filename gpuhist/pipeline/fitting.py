"""The flow that every interface shares: calibrate, count, solve."""

import warnings
from dataclasses import replace

import numpy as np

from gpuhist import backends, methods
from gpuhist.backends import Backend, cpu
from gpuhist.backends.tallies import Counts
from gpuhist.core.binning import Binning
from gpuhist.core.blocks import HostArray
from gpuhist.core.colors import UNIT, luminance
from gpuhist.core.rules import Bins, has_levels
from gpuhist.core.settings import ReadOptions, Settings
from gpuhist.engine.scans.base import Scan, no_valid_pixels
from gpuhist.engine.scans.table import TableScan
from gpuhist.errors import Notice, OptionError
from gpuhist.io.meaning.meaning import Meaning
from gpuhist.io.meaning.validity import Selection
from gpuhist.methods.outliers import without_far_levels
from gpuhist.results.histogram import Histogram
from gpuhist.results.model import Model
from gpuhist.solvers import color
from gpuhist.solvers.choose_k import LARGEST_K
from gpuhist.solvers.levels import solve_levels, too_few_values


def has_table(scan: Scan) -> bool:
    """Whether counts of its colours or levels hold all there is to know about an image."""
    return scan.is_rgb8 or (scan.bands == 1 and has_levels(scan.dtype))


def calibrate(scan: Scan, settings: Settings) -> tuple[Binning, Scan]:
    """Choose the bins. Also returns the scan to count, which may be a table of the pixels."""
    method = methods.for_bands(settings, scan.bands)
    methods.check_options(method, settings)
    meaning = scan.meaning
    if scan.streamed and method.measures and has_table(scan):
        table = scan.count(None, None if scan.is_rgb8 else Bins.of_levels(scan.dtype))
        scan = TableScan(table, scan.dtype, scan.name)
        scan.meaning = meaning
    scale = method.calibrate(scan, settings)
    bands = meaning.numbers if meaning.chosen else None
    described = scan.dtype.name, scan.bands, bands, scale, meaning.names, meaning.literal
    return Binning(method.name, *described), scan


def count(scan: Scan, binning: Binning) -> Histogram:
    scale = binning.scale
    return Histogram(binning, scan.count(scale.projection, scale.bins, scale.fences))


def outliers_note(name: str, strays: int) -> str:
    return (
        f"{name} has {strays:,} stray pixels, far from all the rest. They get labels, "
        "but are left out of the fit; clip=False (--no-clip) keeps them in"
    )


def tell(scan: Scan, strays: int = 0) -> None:
    """Give the user the notes on an image that has been read."""
    if strays:
        scan.meaning.notes.append(outliers_note(scan.name, strays))
    scan.meaning.tell()


def clips_levels(binning: Binning, settings: Settings) -> bool:
    """Whether the counts are of plain 16-bit levels, whose strays are found without a pass."""
    scale = binning.scale
    plain = binning.method == "gray" and binning.dtype in ("uint16", "int16")
    return plain and settings.clip and not (binning.literal or scale.fences or settings.thresholds)


def fit_scan(scan: Scan, settings: Settings, backend: Backend | None = None) -> Model:
    binning, counted = calibrate(scan, settings)
    return fit_calibrated(counted, binning, settings, backend or backends.load("cpu"))


def fit_calibrated(scan: Scan, binning: Binning, settings: Settings, backend: Backend) -> Model:
    model = solve(count(scan, binning), settings, backend, scan.name)
    tell(scan, model.strays)
    if model.space and scan.bands > 3:  # three components do not tell every band's mean
        classes = scan.class_moments(model.labeller(), binning.scale.fences)
        pairs = zip(classes, model.centers, strict=True)
        means = [found.mean(np.zeros(scan.bands)) if found.count else old for found, old in pairs]
        return replace(model, centers=np.array(means))
    return model


def fit_histogram(histogram: Histogram, settings: Settings) -> Model:
    """Counts of plain colours or levels serve any method; others, only their own."""
    binning, backend = histogram.binning, backends.choose(settings.device)
    of_images = sorted(ReadOptions.__optional_keys__ - {"device", "memory"})
    if unused := settings.given(*of_images):
        raise OptionError(f"`{unused[0]}` applies to an image, not to a histogram")
    if settings.method in ("auto", binning.method):
        if settings.bins:
            raise OptionError("`bins` applies to an image; a histogram has its own")
        methods.check_options(methods.named(binning.method), settings)
        model = solve(histogram, settings, backend, "the histogram")
        if model.strays > histogram.strays:
            warnings.warn(outliers_note("the histogram", model.strays), Notice, stacklevel=3)
        return model
    dtype = np.dtype(binning.dtype or ("uint8" if len(histogram.counts) == 256 else "uint16"))
    if (
        binning.scale.projection
        or not has_levels(dtype)
        or binning.scale.bins not in (None, Bins.of_levels(dtype))
    ):
        raise OptionError(
            f"this histogram was counted for {binning.method}, and does not tell enough for "
            f"{settings.method}; count with method={settings.method!r}"
        )
    scan = TableScan(histogram.table, dtype, "the histogram")
    places = tuple(band - 1 for band in binning.bands or range(1, scan.bands + 1))
    scan.meaning = Meaning(
        Selection(places), binning.names, bool(binning.bands), binning.literal, scan.sample
    )
    return fit_scan(scan, settings, backend)


def solve(histogram: Histogram, settings: Settings, backend: Backend, name: str) -> Model:
    distinct, k = int(np.count_nonzero(histogram.counts)), settings.classes
    if not distinct:
        raise no_valid_pixels(name)
    if clips_levels(histogram.binning, settings):
        kept = without_far_levels(histogram.counts[None], 1 if k == "auto" else k, np)[0]
        strays = histogram.strays + histogram.total - int(kept.sum())
        histogram = Histogram(histogram.binning, Counts(kept, strays=strays))
    if k == "auto":
        k = histogram.partitions(LARGEST_K, settings.space).best_k()
    if distinct < k and not settings.thresholds:
        raise too_few_values(name, distinct, k)
    bins = histogram.binning.scale.bins
    if bins is None:
        return _solve_colors(histogram, k, settings, backend)

    values, counts = bins.values, histogram.counts
    if settings.thresholds:
        solver, thresholds, history = "fixed", np.array(settings.thresholds), np.zeros(0)
        centers = _means_between(thresholds, values, counts)
    else:
        found = solve_levels(backend.upload(counts[None]), bins, k, settings, backend)
        centers, history, iterations = (backend.download(part)[0] for part in found)
        solver, history = "lloyd" if settings.iterates else "exact", history[:iterations].copy()
        thresholds = backend.download(found.thresholds)[0]
    classes = np.searchsorted(thresholds, values)
    sizes = np.zeros(k, np.int64)
    np.add.at(sizes, classes, counts)
    return Model(
        histogram.binning,
        solver,
        centers,
        thresholds,
        history,
        float((counts * (values - centers[classes]) ** 2).sum()),
        sizes,
        histogram.strays,
        extent=values[np.flatnonzero(counts)[[0, -1]]][:, None],
        histogram=histogram,
    )


def _means_between(thresholds: HostArray, values: HostArray, counts: HostArray) -> HostArray:
    """An empty class has the middle of its thresholds."""
    classes, k = np.searchsorted(thresholds, values), len(thresholds) + 1
    sizes, sums = np.bincount(classes, counts, k), np.bincount(classes, counts * values, k)
    ends = np.pad(thresholds, 1, mode="edge")
    return np.where(sizes > 0, sums / np.maximum(sizes, 1), (ends[:-1] + ends[1:]) / 2)


def _solve_colors(histogram: Histogram, k: int, settings: Settings, backend: Backend) -> Model:
    binning, colors, space = (
        histogram.binning,
        histogram.values,
        histogram.color_space(settings.space),
    )
    cloud = color.Cloud(cpu.embed(colors, space), histogram.counts)
    if settings.init is None:
        points = color.starting_centers(cloud, k)
    else:
        points = _points_of(settings.init, binning, space)
    points = points[
        np.argsort(points[:, 0] if space == "lab" else points @ (3, 6, 1), kind="stable")
    ]
    points, history = color.refine(cloud, points, settings.iteration_limit, backend)

    sizes, means, error = color.summary(cloud, colors, points)
    order = np.argsort(_lightness(means, binning), kind="stable")
    if (order != np.arange(k)).any():  # which of two equally near centres wins has changed
        points = points[order]
        sizes, means, error = color.summary(cloud, colors, points)
    unit = histogram.color_unit(space)
    return Model(
        binning,
        "lloyd",
        _restored(means, binning),
        None,
        np.array(history) * unit,
        error * (unit / UNIT) ** 2,
        sizes,
        histogram.strays,
        space,
        points,
        extent=np.array([[plane.min(), plane.max()] for plane in colors.T], np.float64).T,
        histogram=histogram,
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
