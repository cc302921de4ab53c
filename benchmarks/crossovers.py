"""Both sides of each choice between two algorithms, and gpuhist's predictor loops."""

import importlib
import pkgutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import imagecodecs
import numpy as np
import tifffile

import gpuhist
from benchmarks.tables import Table
from benchmarks.timing import call_seconds
from gpuhist import backends
from gpuhist.core.blocks import Window

_FULL_SIZE = 16384  # with a smaller --size, the amounts of work shrink in proportion
_NEVER = sys.maxsize


def _image(bench, pixels):
    side = max(16, round(pixels**0.5))
    return np.concatenate([stripe for _, stripe in bench.scene.stripes(side)])


def _count_bytes(bench, pixels):
    return partial(gpuhist.histogram, _image(bench, pixels)[..., 1].copy(), device="cpu")


def _count_colors(bench, pixels):
    return partial(gpuhist.histogram, _image(bench, pixels), device="cpu")


def _count_classes(bench, levels):
    classes = _image(bench, bench.size**2 / 64)[..., 1] % np.uint8(levels)
    return partial(gpuhist.histogram, classes, device="cpu")


def _label_levels(bench, cuts, device="cpu", smooth=None):
    band = _image(bench, bench.size**2 / 64)[..., 1].copy()
    model = gpuhist.fit(band, thresholds=np.linspace(1, 254, cuts))
    return partial(model.predict, band, smooth, device=device)


def _label_colors(bench, pixels):
    """With a new model each time, since a table is kept once it is made."""
    image, random = _image(bench, pixels), np.random.default_rng(pixels)

    def label():
        colors = random.integers(256, size=(8, 8, 3), dtype=np.uint8)
        gpuhist.fit(colors, bench.k, nodata="none").predict(image, device="cpu")

    return label


def _cluster_colors(bench, count):
    colors = np.random.default_rng(0).integers(256, size=(1, max(count, 64), 3), dtype=np.uint8)
    return partial(gpuhist.fit, gpuhist.histogram(colors), bench.k, max_iter=20, device="cpu")


def _fit_file(bench, pixels):
    path = bench.stored("Deflate tiles", max(16, round(pixels**0.5)))
    return partial(gpuhist.fit, path, bench.k, method="distance", device="cpu")


def _batch(bench, images):
    folder, image = Path(tempfile.mkdtemp(dir=bench.folder)), _image(bench, 256**2)
    paths = [folder / f"{index}.tif" for index in range(max(images, 2))]
    for path in paths:
        tifffile.imwrite(path, image, compression="zlib")
    return lambda: gpuhist.batch(paths, tempfile.mkdtemp(dir=folder), bench.k, method="gray")


def _measure_bands(bench, bands):
    cube = _image(bench, bench.size**2 / 1024)[..., np.arange(bands) % 3]
    return partial(gpuhist.histogram, cube, method="pca", device="cuda")


class Crossover(NamedTuple):
    """`job(bench, amount)` gives a call, which is timed with the constant at each extreme."""

    unit: str
    job: Callable
    below: object = _NEVER  # this value forces the algorithm for amounts below the constant
    above: object = 0
    steps: tuple = (0.25, 1, 4)  # the amounts, as multiples of the constant
    switch: str | None = None  # what to replace, where the constant is compiled in
    shrinks: bool = True
    needs_gpu: bool = False


CROSSOVERS = {
    "_PAIRS_FROM": Crossover("pixels", _count_bytes),
    "_SORT_UP_TO": Crossover("pixels", _count_colors),
    "_FEW_LEVELS": Crossover(
        "levels",
        _count_classes,
        below=None,
        above=lambda levels, counts: False,
        steps=(0.25, 0.5, 1),
        switch="_count_few",
        shrinks=False,
    ),
    "_COMPARE_UP_TO": Crossover("cuts", _label_levels, shrinks=False),
    "_TABLE_FROM": Crossover("pixels", _label_colors),
    "_FEW_PIXELS": Crossover("pixels", _fit_file),
    "_WORK_PER_THREAD": Crossover("bytes", _count_bytes, above=1, steps=(0.5, 2, 8)),
    "_POINTS_PER_THREAD": Crossover("colours", _cluster_colors, above=1, steps=(0.5, 2, 8)),
    "_PROCESSES_FROM": Crossover("images", _batch),
    "_WIDE_FROM": Crossover("bands", _measure_bands, steps=(0.5, 1, 2), needs_gpu=True),
    "_UNARY_CLASSES": Crossover(
        "classes",
        lambda bench, k: _label_levels(bench, max(k - 1, 1), "cuda", smooth=3),
        steps=(0.5, 1),  # more classes do not fit the unary code
        needs_gpu=True,
    ),
}


def _home(name, with_cuda):
    """The module that defines a constant."""
    for found in pkgutil.walk_packages(gpuhist.__path__, "gpuhist."):
        if "__" not in found.name and (with_cuda or ".cuda" not in found.name):
            module = importlib.import_module(found.name)
            if name in vars(module):
                return module
    raise LookupError(f"gpuhist has no {name}")


def crossovers(bench):
    rows, has_gpu = [], backends.why_no_cuda() is None
    for name, crossover in CROSSOVERS.items():
        if crossover.needs_gpu and not has_gpu:
            continue
        module, switch = _home(name, crossover.needs_gpu), crossover.switch or name
        share = min(1, bench.size / _FULL_SIZE) ** 2
        for step in crossover.steps:
            amount = round(getattr(module, name) * step * (share if crossover.shrinks else 1))
            call = crossover.job(bench, max(amount, 2))
            row = {
                "constant": name,
                "is": getattr(module, name),
                "at": f"{amount:,} {crossover.unit}",
            }
            for side in ("below", "above"):
                forced = getattr(crossover, side)
                with mock.patch.object(
                    module, switch, getattr(module, switch) if forced is None else forced
                ):
                    call()
                    row[f"ms as {side}"] = 1000 * call_seconds(call, bench.repeats, 0.3 * share)
            rows.append(row)
    return Table("Crossovers: the algorithm for amounts below each constant, and for above", rows)


def _place_by_imagecodecs(chunks, corners, predictor, window, out):
    decode = imagecodecs.delta_decode if predictor == 2 else imagecodecs.floatpred_decode
    for steps, (plane, top, left) in zip(chunks, corners, strict=True):
        chunk = Window(0, 0, *steps.shape[:2]).moved(top, left)
        values = decode(steps, axis=1, out=steps if predictor == 2 else None)
        out[plane][(chunk & window).within(window)] = values[(chunk & window).within(chunk)]


def _cpu_seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def predictors(bench):
    rows = []
    for form in ("Deflate tiles", "Zstd tiles", "8-bit band Deflate", "float32 band Deflate"):
        source, target = bench.stored(form), bench.folder / "predictors.tif"
        job = partial(gpuhist.segment_file, source, target, bench.k, overwrite=True, device="cpu")
        counts, own, library = job().counts, [], []
        for _ in range(bench.repeats):
            own.append(_cpu_seconds(job))
            with mock.patch("gpuhist.io.read.tiff_decoder.place", _place_by_imagecodecs):
                library.append(_cpu_seconds(job))
        with mock.patch("gpuhist.io.read.tiff_decoder.place", _place_by_imagecodecs):
            assert (job().counts == counts).all()
        times = {"gpuhist's loops": min(own), "imagecodecs": min(library)}
        rows.append({"input": form, **times, "loss": f"{min(library) / min(own) - 1:+.1%}"})
    return Table("Undoing TIFF predictors: CPU seconds of a whole job", rows)
