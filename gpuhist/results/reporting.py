"""The report of a map, made from what the passes already gathered."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import PurePath

import numpy as np

from gpuhist.core.blocks import Block, HostArray
from gpuhist.core.locations import shown
from gpuhist.engine.preview import Preview
from gpuhist.engine.scans.array_paths import WholeArrayScan
from gpuhist.io.read.source import Raster
from gpuhist.report import pictures
from gpuhist.report.page import render
from gpuhist.results import classes
from gpuhist.results.histogram import Histogram
from gpuhist.results.model import Model

# A folder's name may hold spaces. A file's suffix ends the path, as does that of a store.
_FOLDER = r"(?![^/\\]*\.\w{2,4}[,;:)]?\s|[^/\\]*\.(?:zarr|nc)/)[^/\\]*[^/\\\s][/\\]+"
_FOLDERS = re.compile(rf"(?<![^\s(\"'`])(?:\w+://|[A-Za-z]:\\|\\\\|/+)(?=\S)(?:{_FOLDER})*")


def page(
    model: Model,
    rows: Sequence[classes.ClassRow],
    preview: Preview,
    labels: HostArray,
    *,
    source: Raster,
    **facts: object,
) -> str:
    """`labels` are those of the preview's pixels, and `facts` go to the page as they are."""
    histogram = model.histogram or _counted(preview, model)
    order = np.argsort(preview.bands)  # that of the file
    places = [preview.bands[place] for place in order]
    bands = tuple(source.bands[place]._replace(role=source.roles[place]) for place in places)
    pixels = preview.pixels[..., order]
    is_photo = pixels.dtype == np.uint8 and sum(role != "alpha" for role in source.roles) == 3
    compares_k = histogram is not None and model.solver != "trained"
    return render(
        model=model,
        rows=rows,
        headings=classes.headings(rows),
        source=source,
        unplaced=partial(_without_folders, files=source.files),
        preview=preview,
        band_numbers=[place + 1 for place in places],
        band_names=[band.label for band in bands],
        composite=pictures.composite(pixels, preview.valid, bands, is_photo),
        signatures=_signatures(pixels, labels, model.labels),
        labels=labels,
        draw_model=model._draw,
        histogram=histogram,
        origin=_origin(model),
        curve=model._curve(histogram, min(model.k, 32)) if histogram and compares_k else None,
        **facts,
    )


def _counted(preview: Preview, model: Model) -> Histogram | None:
    """For a model that was loaded. Thinned pixels have lost their texture."""
    projection = model._binning.scale.projection
    if projection and projection.halo:
        return None
    scan = WholeArrayScan.of(Block(preview.used, preview.valid))
    histogram = Histogram._of(scan, model._binning)
    return histogram if histogram.total else None


def _signatures(pixels: HostArray, labels: HostArray, numbers: Sequence[int]) -> HostArray:
    """Each class's mean in each band, `(class, band)`. NaN where the preview has none of it."""
    means = np.full((len(numbers), pixels.shape[2]), np.nan)
    for row, number in enumerate(numbers):
        own = np.ma.masked_invalid(pixels[labels == number].astype(np.float64))
        if own.size:
            means[row] = own.mean(axis=0).filled(np.nan)
    return means


def _origin(model: Model) -> str:
    """Its solver, unless its classes are no longer those that the solver found."""
    if model._numbering and len(model._numbering) > model.k and model.solver != "trained":
        return "merged"
    if model.thresholds is None or model.solver not in ("exact", "lloyd"):
        return model.solver
    centers = model.centers[[model.labels.index(n) for n in model._numbering or model.labels]]
    gaps = np.diff(centers)
    misses = np.abs(model.thresholds - (centers[:-1] + centers[1:]) / 2)
    return model.solver if (misses <= 1e-9 * np.abs(gaps)).all() else "edited"


def _without_folders(text: str, files: Iterable[str]) -> str:
    """Reports are passed on, and folders tell of their users and projects."""
    above = {folder for file in files for folder in PurePath(shown(file)).parents if folder.name}
    for folder in sorted(map(str, above), key=len, reverse=True):
        if folder in text and not re.search(r"\.(zarr|nc)\b", folder):
            text = re.sub(rf"(?<![^\s(]){re.escape(folder)}(?=[/\\])", "", text)
    return _FOLDERS.sub("", text)
