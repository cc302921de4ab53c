"""The flow that every interface shares: calibrate, count, solve."""

import warnings
from dataclasses import replace

import numpy as np

from gpuhist import backends, methods
from gpuhist.backends import Backend
from gpuhist.backends.tallies import Counts
from gpuhist.core.binning import Binning
from gpuhist.core.blocks import HostArray
from gpuhist.core.rules import Bins, has_levels
from gpuhist.core.settings import ReadOptions, Settings
from gpuhist.engine.classifiers import Thresholds
from gpuhist.engine.scans.base import Scan, no_valid_pixels
from gpuhist.engine.scans.table import TableScan
from gpuhist.errors import Notice, OptionError
from gpuhist.methods.outliers import without_far_levels
from gpuhist.pipeline.color_fit import solve_colors
from gpuhist.results.histogram import Histogram
from gpuhist.results.model import Model
from gpuhist.solvers.choose_k import LARGEST_K
from gpuhist.solvers.levels import solve_levels, too_few_values


def calibrate(scan: Scan, settings: Settings) -> tuple[Binning, Scan]:
    """Choose the bins. Also returns the scan to count, which may be a table of the pixels."""
    method = methods.for_bands(settings, scan.bands)
    methods.check_options(method, settings)
    meaning = scan.meaning
    if scan.streamed and method.measures and scan.has_table:
        table = scan.count(None, None if scan.is_rgb8 else Bins.of_levels(scan.dtype))
        scan = TableScan(table, scan.dtype, scan.name)
    scale = method.calibrate(scan, settings)
    bands = meaning.numbers if meaning.chosen else None
    described = scan.dtype.name, scan.bands, bands, scale, meaning.names, meaning.literal
    return Binning(method.name, *described), scan


def outliers_note(name: str, strays: int) -> str:
    return (
        f"{name} has {strays:,} stray pixels, far from all the rest. They get labels, "
        "but are left out of the fit; `clip=False` keeps them in"
    )


def tell(scan: Scan, strays: int = 0) -> None:
    """Give the user the notes on an image that has been read."""
    if strays:
        scan.meaning.notes.append(outliers_note(scan.name, strays))
    scan.meaning.tell(scan.seen.findings)


def clips_levels(binning: Binning, settings: Settings) -> bool:
    """Whether the counts are of plain 16-bit levels, whose outliers are found without a pass."""
    scale = binning.scale
    plain = binning.method == "gray" and binning.dtype in ("uint16", "int16")
    return plain and settings.clip and not (binning.literal or scale.fences or settings.thresholds)


def fit_scan(scan: Scan, settings: Settings) -> Model:
    with scan.session():
        binning, counted = calibrate(scan, settings)
        model = with_class_means(fit_calibrated(counted, binning, settings, scan.backend), counted)
    tell(scan, model.strays)
    return model


def fit_calibrated(scan: Scan, binning: Binning, settings: Settings, backend: Backend) -> Model:
    return solve(Histogram._of(scan, binning), settings, backend, scan.name)


def with_class_means(model: Model, scan: Scan) -> Model:
    binning = model._binning
    if not binning.scale.bins and scan.bands > 3:  # three components do not tell every band's mean
        classes = scan.class_moments(model._labeller(), binning.scale.fences)
        pairs = zip(classes, model.centers, strict=True)
        means = [found.mean(np.zeros(scan.bands)) if found.count else old for found, old in pairs]
        return replace(model, centers=np.array(means))
    return model


def fit_histogram(histogram: Histogram, settings: Settings) -> Model:
    """Counts of plain colours or levels serve any method; others, only their own."""
    binning, backend = histogram._binning, backends.choose(settings.device)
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
            f"{settings.method}; count with `method={settings.method!r}`"
        )
    scan = TableScan(histogram._table, dtype, "the histogram")
    found = replace(
        calibrate(scan, settings)[0],
        bands=binning.bands,
        names=binning.names,
        literal=binning.literal,
    )
    return fit_calibrated(scan, found, settings, backend)


def solve(histogram: Histogram, settings: Settings, backend: Backend, name: str) -> Model:
    distinct, k = int(np.count_nonzero(histogram.counts)), settings.class_count
    if not distinct:
        raise no_valid_pixels(name)
    if clips_levels(histogram._binning, settings):
        kept = without_far_levels(histogram.counts[None], 1 if k == "auto" else k, np)[0]
        strays = histogram.strays + histogram.total - int(kept.sum())
        histogram = Histogram(histogram._binning, Counts(kept, strays=strays))
    if k == "auto":
        k = histogram._partitions(LARGEST_K, settings.space, plain=settings.iterates).best_k()
    if distinct < k and not settings.thresholds:
        raise too_few_values(name, distinct, k)
    bins = histogram._binning.scale.bins
    if bins is None:
        return solve_colors(histogram, k, settings, backend)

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
        histogram._binning,
        Thresholds(tuple(thresholds.tolist())),
        centers=centers,
        solver=solver,
        history=history,
        inertia=float((counts * (values - centers[classes]) ** 2).sum()),
        sizes=sizes,
        strays=histogram.strays,
        histogram=histogram,
        _extent=values[np.flatnonzero(counts)[[0, -1]]][:, None],
    )


def _means_between(thresholds: HostArray, values: HostArray, counts: HostArray) -> HostArray:
    """An empty class has the middle of its thresholds."""
    classes, k = np.searchsorted(thresholds, values), len(thresholds) + 1
    sizes, sums = np.bincount(classes, counts, k), np.bincount(classes, counts * values, k)
    ends = np.pad(thresholds, 1, mode="edge")
    return np.where(sizes > 0, sums / np.maximum(sizes, 1), (ends[:-1] + ends[1:]) / 2)
