"""Fitting and labelling arrays in one go, without the steps that only a Model needs."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuhist import backends, methods
from gpuhist.core.binning import Binning
from gpuhist.core.blocks import Array, Block
from gpuhist.core.rules import Bins, Cuts, has_levels
from gpuhist.core.settings import Settings
from gpuhist.engine.runners.machine import cores
from gpuhist.engine.runners.threads import ThreadRunner
from gpuhist.engine.scans.array_paths import WholeArrayScan
from gpuhist.engine.scans.base import no_valid_pixels
from gpuhist.errors import InputError
from gpuhist.inputs.scans import array_scan, hold
from gpuhist.io.read.arrays import bare, is_lazy
from gpuhist.methods.outliers import without_far_levels
from gpuhist.pipeline import fitting
from gpuhist.results.histogram import Histogram
from gpuhist.solvers.levels import solve_levels, too_few_values

if TYPE_CHECKING:
    from gpuhist.engine.scans.lazy import LazyScan

_LEVELS_AT_ONCE = 1 << 22  # each takes about 60 bytes of counts and running sums


def segment_scan(scan: "WholeArrayScan | LazyScan", settings: Settings) -> Array:
    with scan.session():
        binning, counted = fitting.calibrate(scan, settings)
        projection, fences = binning.scale.projection, binning.scale.fences
        whole = scan if isinstance(scan, WholeArrayScan) and scan.backend is scan.home else None
        plain = not (fences or settings.thresholds or binning.is_texture)
        if whole and plain and has_levels(projection.dtype if projection else scan.dtype):
            return _segment_whole(whole, binning, settings)
        model = fitting.fit_calibrated(counted, binning, settings, scan.backend)
        fitting.tell(scan, model.strays)
        return scan.render(model._labeller(settings.smooth))


def _segment_whole(scan: WholeArrayScan, binning: Binning, settings: Settings) -> Array:
    """Project to levels or 8-bit colours once, for counting and for labelling."""
    projection, bins = binning.scale.projection, binning.scale.bins
    levels = scan.of_levels(projection) if projection else scan
    if bins and levels.is_one_block and settings.k != "auto":
        labels = scan.backend.xp.empty(scan.window.shape, np.uint8)
        _segment_levels(scan, levels.whole(), binning, [scan.name], settings, labels)
        return labels
    histogram = Histogram(binning, levels.count(None, bins))
    model = fitting.solve(histogram, settings, scan.backend, scan.name)
    fitting.tell(scan, model.strays)
    return levels.render(replace(model._labeller(settings.smooth), projection=None))


def segment_stack(stack: Array, settings: Settings) -> Array:
    masks = None if settings.mask is None else bare(settings.mask)
    if is_lazy(stack) or stack.ndim not in (3, 4) or not stack.size:
        raise InputError(
            "a stack is a NumPy or CuPy array (image, y, x) or (image, y, x, band), "
            f"not a {type(stack).__name__} of shape {stack.shape}"
        )
    if masks is not None and (masks.ndim != 3 or len(masks) != len(stack)):
        raise InputError(f"`mask` has shape {masks.shape}, but must be (image, y, x)")

    def scan_of(index: int) -> Any:
        own = replace(settings, mask=None if masks is None else masks[index])
        held = hold(stack[index], own, f"image {index} of the stack")
        return array_scan(held, own, threads=1 if len(stack) >= cores() else None)

    first, home = scan_of(0), backends.holding(stack)
    (height, width), method = first.window.shape, methods.for_bands(settings, first.bands)
    with home.session(stack):
        labels = home.xp.empty((len(stack), height, width), np.uint8)
    levels = 256**first.dtype.itemsize
    at_once = min(
        first.block_pixels(first.backend) // max(first.window.size, levels),
        _LEVELS_AT_ONCE // levels,
    )
    together = method.name == "gray" and has_levels(first.dtype) and settings.k != "auto"
    together = together and at_once > 1 and not settings.given("channel_axis", "thresholds")

    def run(start: int, channel: object) -> None:
        with first.session():
            if together:
                group = slice(start, start + at_once)
                valid = None if masks is None else masks[group].reshape(-1, masks.shape[2])
                pixels = stack[group].reshape(-1, *stack.shape[2:])
                _segment_group(pixels, valid, start, settings, labels[group])
            else:
                labels[start] = segment_scan(scan_of(start), settings)

    threads = cores() if home.name == "cpu" and len(stack) >= cores() else 1
    ThreadRunner(threads).stream(run, range(0, len(stack), at_once if together else 1))
    return labels


def _segment_group(
    pixels: Array, mask: Array | None, start: int, settings: Settings, out: Array
) -> None:
    """Images from number `start` of a stack, given as the rows of one tall image."""
    tall = replace(settings, mask=mask, channel_axis=-1 if pixels.ndim == 3 else None)
    scan = array_scan(hold(pixels, tall, "the stack"), tall)
    assert isinstance(scan, WholeArrayScan)
    binning, _ = fitting.calibrate(scan, settings)
    levels = scan.whole(binning.scale.projection)
    names = [f"image {start + index} of the stack" for index in range(len(out))]
    rows = out.reshape(scan.window.shape)
    labels = rows if scan.backend is scan.home else scan.backend.xp.empty(rows.shape, np.uint8)
    _segment_levels(scan, levels, binning, names, settings, labels)
    if labels is not rows:
        backends.store(labels, rows)


def _segment_levels(
    scan: WholeArrayScan,
    levels: Block,
    binning: Binning,
    names: list[str],
    settings: Settings,
    out: Array,
) -> None:
    """Count, solve and label once for all images, whose rows follow one another.

    On a GPU, with the solver lloyd, nothing waits for the device until the labels are under way.
    """
    backend, bins, k = scan.backend, Bins.of_levels(levels.pixels.dtype), settings.class_count
    assert isinstance(k, int)
    counts = backend.xp.zeros((len(names), bins.size), np.int64)
    backend.count_levels(levels, counts)
    kept = counts
    if fitting.clips_levels(binning, settings):
        kept = without_far_levels(counts, k, backend.xp)
    found = solve_levels(kept, bins, k, settings, backend)
    backend.label(
        levels, Cuts(found.thresholds), window=settings.smooth, majority=False, top=0, out=out
    )
    for image in np.flatnonzero(backend.download(found.iterations) == 0):
        distinct = int(np.count_nonzero(backend.download(counts[int(image)])))
        raise (
            too_few_values(names[image], distinct, k) if distinct else no_valid_pixels(names[image])
        )
    fitting.tell(scan, 0 if kept is counts else int((counts - kept).sum()))
