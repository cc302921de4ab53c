"""The calls that take arrays; `histogram` and `fit` also take files."""

from __future__ import annotations

from dataclasses import replace
from typing import Unpack

from gpuhist.core.blocks import Array
from gpuhist.core.images import Image, ImageOrFiles
from gpuhist.core.locations import PathLike
from gpuhist.core.options import checked, documented
from gpuhist.core.settings import Classes, CountOptions, FitOptions, ReadOptions, check
from gpuhist.core.values import IMAGE, SOURCE
from gpuhist.engine.runners.base import Progress
from gpuhist.errors import OptionError
from gpuhist.io.read.arrays import bare
from gpuhist.pipeline import calls, segmenting
from gpuhist.results.histogram import Histogram
from gpuhist.results.model import Model


@documented(CountOptions)
def histogram(
    source: ImageOrFiles,
    *,
    like: Histogram | Model | None = None,
    progress: Progress | None = None,
    **options: Unpack[CountOptions],
) -> Histogram:
    """Count every valid pixel of an array, or of files.

    Parameters
    ----------
    source : array, path, URL or a list of paths and URLs
        An array, or the files, folders and Zarr stores of one mosaic.
    {options}

    Returns
    -------
    Histogram
        Exact counts, to add to others, save, or give to `fit`.

    {raises OptionError InputError}

    Examples
    --------
    >>> histogram(np.uint8([[0, 2, 2]])).counts[:3].tolist()
    [1, 0, 2]
    """
    settings = check(options, CountOptions, like=like, progress=progress)
    return calls.histogram(checked("source", source, SOURCE), settings, like, progress)


@documented(FitOptions)
def fit(
    source: ImageOrFiles | Histogram,
    k: Classes = None,
    *,
    progress: Progress | None = None,
    **options: Unpack[FitOptions],
) -> Model:
    """Fit classes to every valid pixel, without labelling any.

    Parameters
    ----------
    source : array, Histogram, path, URL or a list of paths and URLs
        An array; files, folders and Zarr stores; or a histogram, which may be saved.
    {options}

    Returns
    -------
    Model
        The classes, which label any image of the same kind.

    {raises OptionError InputError}

    Examples
    --------
    >>> fit(np.uint8([[10, 12, 20, 22]]), k=2).thresholds.tolist()
    [16.0]
    """
    settings = check(options, FitOptions, k=k, progress=progress)
    return calls.fit(checked("source", source, SOURCE), settings, progress).model


@documented(FitOptions)
def segment(
    image: Image,
    k: Classes = None,
    *,
    smooth: int | None = None,
    model: Model | PathLike | None = None,
    **options: Unpack[FitOptions],
) -> Array:
    """Fit classes to an array, and label it.

    Parameters
    ----------
    image : array
        `(y, x)` or `(y, x, band)`: NumPy, masked, CuPy, Dask or xarray.
    {options}

    Returns
    -------
    array
        uint8 `(y, x)`, of the image's kind: classes 1 to k, and 0 for nodata.

    {raises OptionError InputError}

    Examples
    --------
    >>> segment(np.uint8([[10, 10, 100, 100, 200, 200]]), k=3).tolist()
    [[1, 1, 2, 2, 3, 3]]
    """
    settings = check(options, FitOptions, k=k, smooth=smooth, model=model)
    return calls.segment(checked("image", image, IMAGE), settings, model)


@documented(FitOptions)
def segment_stack(
    images: Image,
    k: Classes = None,
    *,
    smooth: int | None = None,
    **options: Unpack[FitOptions],
) -> Array:
    """`segment` each image of a stack, with a model for each.

    `gray` on 8 or 16 bits takes many images in each launch.

    Parameters
    ----------
    images : array
        `(image, y, x)` or `(image, y, x, band)`. `channel_axis` counts within an image, and
        `mask` is `(image, y, x)`.
    {options}

    Returns
    -------
    array
        uint8 `(image, y, x)`: classes 1 to k, and 0 for nodata.

    {raises OptionError InputError}

    Examples
    --------
    >>> segment_stack(np.uint8([[[0, 1, 9]], [[50, 90, 91]]]), k=2).tolist()
    [[[1, 1, 2]], [[1, 2, 2]]]
    """
    settings = check(options, FitOptions, k=k, smooth=smooth)
    if unused := settings.given("train", "classes"):
        raise OptionError(
            f"`{unused[0]}` applies to one model, and each image of a stack has its own"
        )
    return segmenting.segment_stack(bare(checked("images", images, IMAGE)), settings)


@documented(ReadOptions)
def distance_map(image: Image, *, clip: bool = True, **options: Unpack[ReadOptions]) -> Array:
    """Measure each pixel's distance from the mean colour.

    Parameters
    ----------
    image : array
        `(y, x)` or `(y, x, band)`: NumPy, masked, CuPy, Dask or xarray.
    {options}

    Returns
    -------
    array
        uint8 `(y, x)`, of the image's kind: levels from 0 to 255. Nodata gives 0.

    {raises OptionError InputError}

    Examples
    --------
    >>> distance_map(np.uint8([[[0, 0, 0], [30, 30, 30], [90, 90, 90]]])).tolist()
    [[191, 0, 255]]
    """
    settings = replace(check(options, ReadOptions, clip=clip), method="distance")
    return calls.distance_map(checked("image", image, IMAGE), settings)
