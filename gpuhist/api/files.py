"""The calls that go from files to files."""

from typing import Any, Unpack

from gpuhist.core.locations import PathLike, absolute
from gpuhist.core.settings import Classes, FitOptions, ReadOptions, check
from gpuhist.engine.runners.base import Progress, client_for
from gpuhist.io.read import labelled
from gpuhist.io.storage.listing import locations
from gpuhist.pipeline.job import Job, given_model
from gpuhist.results.model import Model
from gpuhist.results.result import Result


def segment_file(
    source: Any,
    output: PathLike,
    k: Classes = None,
    *,
    smooth: int | None = None,
    model: Model | PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: Progress | None = None,
    **options: Unpack[FitOptions],
) -> Result:
    """Write the class map of a mosaic: a file, a Zarr store, several files, a folder or an array.

    `output` ends in .tif, .zarr or .png, and appears only when it is complete. With `model`,
    nothing is fitted. `resume` continues an interrupted job whose output is Zarr.
    """
    settings = check(options, FitOptions, k=k, smooth=smooth)
    job = Job(
        _images(source), absolute(output), settings, given_model(model, settings), overwrite, resume
    )
    with client_for(settings.scheduler) as client:
        return job.segment(client, progress)


def distance_file(
    source: Any,
    output: PathLike,
    *,
    clip: bool = True,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Unpack[ReadOptions],
) -> dict[str, Any]:
    """Write a mosaic's distance map. Returns the `mean` colour, and the distances that
    are levels 0 and 255 as `range`. Level 0 is a value, so nodata is written as a mask."""
    settings = check(options, ReadOptions, method="distance", clip=clip)
    job = Job(_images(source), absolute(output), settings, None, overwrite)
    with client_for(settings.scheduler) as client:
        return job.distance(client, progress)


def _images(source: Any) -> list[str] | Any:
    is_array = hasattr(source, "dtype") or labelled.is_dataset(source)
    return source if is_array else locations(source)
