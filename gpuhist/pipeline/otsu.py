"""Multilevel Otsu thresholds, of an image or of its counts."""

from typing import Any

import numpy as np

from gpuhist.backends import holding
from gpuhist.core.blocks import HostArray
from gpuhist.core.rules import Bins, has_levels
from gpuhist.core.settings import MAX_BINS, Settings
from gpuhist.errors import InputError
from gpuhist.inputs.scans import array_scan, hold
from gpuhist.io.read.arrays import bare, beside
from gpuhist.methods.outliers import find_ranges
from gpuhist.solvers.exact import exact_cuts
from gpuhist.solvers.levels import too_few_values


def thresholds(image: Any, hist: Any, *, classes: int, nbins: int) -> Any:
    counts, values = _of_image(bare(image), nbins) if hist is None else _of_histogram(hist)
    if (distinct := int(np.count_nonzero(counts))) < classes:
        raise too_few_values("the image", distinct, classes)
    thresholds = values[exact_cuts(counts[None], classes)[0, :-1]]
    return beside(thresholds, image)


def _of_image(data: Any, nbins: int) -> tuple[HostArray, HostArray]:
    settings = Settings(literal=True)
    with holding(data).session(data):
        plane = data if data.ndim == 2 else data.reshape(len(data) if data.ndim else 1, -1)
    scan = array_scan(hold(plane.T if data.ndim == 1 else plane, settings), settings)
    if has_levels(scan.dtype):
        bins = Bins.of_levels(scan.dtype)
    else:
        (low,), (high,), *_ = find_ranges(scan, None, clip=False)
        if scan.dtype.kind != "f" and high - low < MAX_BINS:
            bins = Bins(low, 1, int(high - low) + 1)
        else:
            size = nbins if scan.dtype.kind == "f" else MAX_BINS
            width = (high - low) / size or 1.0
            bins = Bins(low + width / 2, width, size)
    values = bins.values.astype(scan.dtype if scan.dtype.kind == "f" else np.int64)
    return scan.count(None, bins).counts, values


def _of_histogram(hist: Any) -> tuple[HostArray, HostArray]:
    parts = (
        hist if isinstance(hist, tuple | list) and np.ndim(hist[0]) else (hist, range(len(hist)))
    )
    counts, values = (np.asarray(beside(part, None)) for part in parts)
    if counts.ndim != 1 or counts.shape != values.shape or not (counts >= 0).all():
        raise InputError("`hist` must be counts, none negative, or those and as many bin centres")
    if (counts % 1).any():  # shares
        counts = np.ceil(counts / counts.sum() * 2.0**40)
    return counts.astype(np.int64), values
