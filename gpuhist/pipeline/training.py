"""Classes from samples: reading the pixels under them, beside the usual count."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpuhist import backends, methods
from gpuhist.core.blocks import HostArray, Window
from gpuhist.core.rules import Projection
from gpuhist.core.settings import MAX_CLASSES, Settings
from gpuhist.engine.scans.base import Scan, no_valid_pixels
from gpuhist.errors import InputError, OptionError
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read.arrays import Held
from gpuhist.io.read.opening import CLASS_MAP, open_mosaic
from gpuhist.io.read.source import Raster, Source
from gpuhist.io.vectors.features import is_vector
from gpuhist.pipeline import color_fit, fitting
from gpuhist.results.histogram import Histogram
from gpuhist.results.model import Model

LEAST_PIXELS = 3
_MOST_PIXELS = 1 << 21  # of a class; beyond that, an even part of them tells as much
_SIDE = 512  # of the windows that are read

Marked = Iterator[tuple[Window, HostArray]]  # windows of class numbers, with 0 for unknown


def train(scan: Scan, images: Sequence[tuple[Source, Selection]], settings: Settings) -> Model:
    if len(images) > 1:
        raise InputError("`train` needs one image or mosaic, and these inputs make none")
    ((source, selection),), method = images, methods.for_bands(settings, scan.bands)
    if settings.method == "auto":
        settings = replace(settings, method="color")
    elif method.name not in ("color", "texture"):
        raise OptionError(f"`train` applies to color and texture, not to {method.name}")
    notes: list[str] = []
    classes, names, marked = _samples(source, settings, notes)

    with scan.session():
        binning, counted = fitting.calibrate(scan, settings)
    pixels = _pixels_under(marked, source, selection._replace(shown=()), binning.scale.projection)
    numbers = sorted({*classes, *pixels})
    called = dict(zip(numbers, names or [f"class {number}" for number in numbers], strict=True))
    sizes = {number: len(pixels.get(number, ())) for number in numbers}
    if few := [f"{called[n]} has {size}" for n, size in sizes.items() if size < LEAST_PIXELS]:
        raise InputError(
            f"each class needs samples on {LEAST_PIXELS} or more valid pixels of {scan.name}, but "
            f"{', '.join(few)}; add samples, and check that they lie on the image"
        )
    if len(numbers) < 2:
        raise InputError(f"`train` has {len(numbers)} of the 2 or more classes that a map needs")
    with scan.session():
        histogram = Histogram._of(counted, binning)
        if not histogram.total:
            raise no_valid_pixels(scan.name)
        model = color_fit.train(histogram, [pixels[n] for n in numbers], settings.space)
        model = fitting.with_class_means(model, counted)
    scan.meaning.notes += notes
    fitting.tell(scan, model.strays)
    return replace(model, names=names, _numbering=tuple(numbers))


def _samples(
    source: Source, settings: Settings, notes: list[str]
) -> tuple[Sequence[int], tuple[str, ...] | None, Marked]:
    """The classes that are known beforehand, their names if they have any, and where they are."""
    if not is_vector(settings.train):
        if settings.field:
            raise OptionError("`field` applies to points and polygons, and `train` is a raster")
        return (), None, _marked_in_raster(settings.train, source)
    from gpuhist.io.vectors.samples import read_samples

    samples = read_samples(settings.train, settings.field, _placed(source), role="train")
    called = samples.names or [f"class {number}" for number in samples.numbers]
    counts = zip(called, samples.off_image, samples.totals, strict=True)
    if off := [f"{missed} of {total} of {name}" for name, missed, total in counts if missed]:
        notes.append(f"Samples that lie off the image are left out: {', '.join(off)}")
    marked = ((window, samples.read(window)) for window in samples.windows(_SIDE, _SIDE))
    return samples.numbers, samples.names, marked


def _placed(source: Source) -> Raster:
    return source.georeferenced().raster if isinstance(source, Held) else source.raster


def _marked_in_raster(given: object, image: Source) -> Marked:
    samples: Source
    if isinstance(given, str):
        from gpuhist.io.read.layers import on_pixels_of

        stored = open_mosaic(given, CLASS_MAP, as_colors=False)
        samples = on_pixels_of(_placed(image), stored, "the raster of samples")
    else:
        samples = Held(given, CLASS_MAP, "`train`")
    raster, selection = samples.raster, Selection.of_data(samples.raster.roles)
    if raster.shape != image.raster.shape or len(selection.bands) != 1:
        raise InputError(
            f"{raster.name} must be one band of class numbers, like the image in shape"
        )
    with samples.open(selection) as read:
        for stripe in filter(samples.overlaps, raster.window.split(_SIDE, 16 * _SIDE)):
            block = read(stripe).at(stripe)
            for window in stripe.split(_SIDE, _SIDE):
                part = block.within(window)
                numbers = np.where(part.validity(), part.pixels[..., 0], 0)
                if not numbers.any():
                    continue
                if numbers.min() < 0 or numbers.max() > MAX_CLASSES or (numbers % 1).any():
                    raise InputError(f"{raster.name} must hold classes 1 to {MAX_CLASSES}, and 0")
                yield window, numbers.astype(np.uint8)


def _pixels_under(
    marked: Marked, source: Source, selection: Selection, projection: Projection | None
) -> dict[int, HostArray]:
    """Each class's valid pixels, projected. Only the chunks around the samples are read."""
    found: dict[int, list[HostArray]] = defaultdict(list)
    steps: dict[int, int] = defaultdict(lambda: 1)
    sizes = Counter[int]()
    halo, cpu = projection.halo if projection else 0, backends.load("cpu")
    with source.open(selection) as read:
        for window, numbers in marked:
            rows, columns = (np.flatnonzero(numbers.any(axis=axis)) for axis in (1, 0))
            if not len(rows):
                continue
            edges = int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1
            numbers, own = numbers[Window(*edges).slices], Window(*edges).moved(*window[:2])
            around = own.grown(halo) & source.raster.window
            block = backends.brought(read(around).at(around), cpu, projection).within(own)
            for number in np.unique(numbers[numbers > 0]).tolist():
                found[number].append(
                    block.pixels[block.validity() & (numbers == number)][:: steps[number]]
                )
                sizes[number] += len(found[number][-1])
                if sizes[number] > _MOST_PIXELS:
                    found[number] = [np.concatenate(found[number])[::2]]
                    steps[number], sizes[number] = 2 * steps[number], len(found[number][0])
    return {number: np.concatenate(parts) for number, parts in found.items()}
