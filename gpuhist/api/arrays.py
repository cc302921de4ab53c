"""The calls that take arrays; `histogram` and `fit` also take files."""

from typing import Any, Unpack

from gpuhist.core.locations import PathLike
from gpuhist.core.settings import Classes, CountOptions, FitOptions, ReadOptions, check
from gpuhist.engine.runners.base import Progress
from gpuhist.io.read.arrays import bare
from gpuhist.pipeline import calls, segmenting
from gpuhist.results.histogram import Histogram
from gpuhist.results.model import Model


def histogram(
    source: Any,
    *,
    like: Histogram | Model | None = None,
    progress: Progress | None = None,
    **options: Unpack[CountOptions],
) -> Histogram:
    """Count the valid pixels of an array, or of files. With `like`, share its method and bins.

    >>> histogram(np.uint8([[0, 2, 2]])).counts[:3].tolist()
    [1, 0, 2]
    """
    return calls.histogram(source, check(options, CountOptions), like, progress)


def fit(
    source: Any,
    k: Classes = None,
    *,
    progress: Progress | None = None,
    **options: Unpack[FitOptions],
) -> Model:
    """Fit k classes (5 by default) to every valid pixel of an array, files or a Histogram.

    Raises InputError if there are no valid pixels, or fewer distinct values than k.

    >>> fit(np.uint8([[10, 12, 20, 22]]), k=2).thresholds.tolist()
    [16.0]
    """
    settings = check(options, FitOptions, k=k)
    return calls.fit(source, settings, progress).model


def segment(
    image: Any,
    k: Classes = None,
    *,
    smooth: int | None = None,
    model: Model | PathLike | None = None,
    **options: Unpack[FitOptions],
) -> Any:
    """Fit and label an array `(y, x)` or `(y, x, band)`: NumPy, CuPy, Dask or xarray.

    With `model`, nothing is fitted.
    Returns uint8 `(y, x)` of the same kind, with classes 1 to k and 0 for nodata.

    >>> segment(np.uint8([[10, 10, 100, 100, 200, 200]]), k=3).tolist()
    [[1, 1, 2, 2, 3, 3]]
    """
    settings = check(options, FitOptions, k=k, smooth=smooth)
    return calls.segment(image, settings, model)


def segment_stack(
    images: Any,
    k: Classes = None,
    *,
    smooth: int | None = None,
    **options: Unpack[FitOptions],
) -> Any:
    """`segment` each image of `(image, y, x)` or `(image, y, x, band)`, with a model each.

    `gray` on 8 or 16 bits takes many images in each launch. `channel_axis` counts within an
    image, and `mask` is `(image, y, x)`.

    >>> segment_stack(np.uint8([[[0, 1, 9]], [[50, 90, 91]]]), k=2).tolist()
    [[[1, 1, 2]], [[1, 2, 2]]]
    """
    settings = check(options, FitOptions, k=k, smooth=smooth)
    return segmenting.segment_stack(bare(images), settings)


def distance_map(image: Any, *, clip: bool = True, **options: Unpack[ReadOptions]) -> Any:
    """Each pixel's distance from the mean, as uint8 levels from 0 to 255. Nodata gives 0.

    >>> distance_map(np.uint8([[[0, 0, 0], [30, 30, 30], [90, 90, 90]]])).tolist()
    [[191, 0, 255]]
    """
    settings = check(options, ReadOptions, method="distance", clip=clip)
    return calls.distance_map(image, settings)
