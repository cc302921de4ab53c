"""The calls that go from files to files."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Unpack

from gpuhist.core.images import Image, ImageOrFiles
from gpuhist.core.locations import PathLike
from gpuhist.core.options import checked, documented
from gpuhist.core.settings import Classes, FitOptions, ReadOptions, check
from gpuhist.core.values import PATH, SOURCE
from gpuhist.engine.runners import client_for
from gpuhist.engine.runners.base import Progress
from gpuhist.io.read import labelled
from gpuhist.io.storage.listing import locations
from gpuhist.pipeline.job import Job
from gpuhist.pipeline.modelling import given_model
from gpuhist.results.model import Model
from gpuhist.results.result import Result


@documented(FitOptions)
def segment_file(
    source: ImageOrFiles,
    output: PathLike,
    k: Classes = None,
    *,
    smooth: int | None = None,
    min_area: float | str | None = None,
    model: Model | PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: Progress | None = None,
    **options: Unpack[FitOptions],
) -> Result:
    """Write the class map of a mosaic of any size.

    Parameters
    ----------
    source : array, path, URL or a list of paths and URLs
        An array, or the files, folders and Zarr stores of one mosaic.
    output : path or URL
        Ends in .tif, .zarr or .png, and appears only when it is complete.
    {options}

    Returns
    -------
    Result
        The model, the pixels of each class, and what was inferred about the input.

    {raises OptionError InputError OutputError}

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result = segment_file(np.uint8([[10, 12, 90]]), f"{folder}/classes.tif", k=2)
    >>> result.counts.tolist()
    [2, 1]
    """
    settings = check(
        options,
        FitOptions,
        k=k,
        smooth=smooth,
        min_area=min_area,
        model=model,
        overwrite=overwrite,
        resume=resume,
        progress=progress,
    )
    job = Job(
        _images(source),
        checked("output", output, PATH),
        settings,
        given_model(model, settings),
        overwrite,
        resume,
    )
    with client_for(settings.scheduler) as client:
        return job.segment(client, progress)


@documented(ReadOptions)
def distance_file(
    source: ImageOrFiles,
    output: PathLike,
    *,
    clip: bool = True,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Unpack[ReadOptions],
) -> dict[str, Any]:
    """Write each pixel's distance from the mean colour, as levels from 0 to 255.

    Level 0 is a value, so nodata is written as a mask.

    Parameters
    ----------
    source : array, path, URL or a list of paths and URLs
        An array, or the files, folders and Zarr stores of one mosaic.
    output : path or URL
        Ends in .tif, .zarr or .png, and appears only when it is complete.
    {options}

    Returns
    -------
    dict
        The `mean` colour, the distances at levels 0 and 255 as `range`, `method`, `device`
        and `output`.

    {raises OptionError InputError OutputError}

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     made = distance_file(np.uint8([[10, 20, 60]]), f"{folder}/distance.tif")
    >>> made["mean"], made["range"]
    ([30.0], [10.0, 30.0])
    """
    settings = check(options, ReadOptions, clip=clip, overwrite=overwrite, progress=progress)
    settings = replace(settings, method="distance")
    job = Job(_images(source), checked("output", output, PATH), settings, None, overwrite)
    with client_for(settings.scheduler) as client:
        return job.distance(client, progress)


def _images(source: ImageOrFiles) -> list[str] | Image:
    given = checked("source", source, SOURCE)
    is_array = hasattr(given, "dtype") or labelled.is_dataset(given)
    return given if is_array else locations(given)
