"""A map for each of many images."""

from __future__ import annotations

from typing import Unpack

from gpuhist import methods
from gpuhist.core.locations import PathLike
from gpuhist.core.options import checked, documented
from gpuhist.core.settings import Classes, FitOptions, check
from gpuhist.core.values import PATH, PATHS
from gpuhist.engine.runners.base import Progress
from gpuhist.errors import OptionError
from gpuhist.io.storage.listing import Inputs
from gpuhist.pipeline.batch import run_batch
from gpuhist.pipeline.modelling import given_model
from gpuhist.results.batch import BatchResult
from gpuhist.results.model import Model


@documented(FitOptions)
def batch(
    sources: Inputs,
    folder: PathLike,
    k: Classes = None,
    *,
    smooth: int | None = None,
    min_area: float | str | None = None,
    model: Model | PathLike | None = None,
    shared_model: bool = False,
    format: str = "tif",
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Unpack[FitOptions],
) -> BatchResult:
    """Write a map of each image, and summary.csv with a row for each.

    Each image gets its own model, unless `model`, `shared_model` or `train` is given. A bad
    image is listed and does not stop the rest. Maps that the same settings made from the same
    inputs are skipped.

    Parameters
    ----------
    sources : path, URL or a list of them
        Images, and folders to search for them.
    folder : path or URL
        Where the maps and the summary go.
    {options}

    Returns
    -------
    BatchResult
        A row for each image: done, skipped, or failed and why.

    {raises OptionError InputError OutputError}

    Examples
    --------
    >>> import tempfile, tifffile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tifffile.imwrite(f"{folder}/a.tif", np.uint8([[10, 12, 90]]))
    ...     done = batch(f"{folder}/a.tif", f"{folder}/maps", k=2)
    >>> [(row.status, row.counts) for row in done.rows]
    [('done', [2, 1])]
    """
    settings = check(
        options,
        FitOptions,
        k=k,
        smooth=smooth,
        min_area=min_area,
        model=model,
        shared_model=shared_model,
        format=format,
        overwrite=overwrite,
        progress=progress,
    )
    if model is not None and shared_model:
        raise OptionError("give either `model` or `shared_model`")
    if settings.method != "auto":
        methods.check_options(methods.named(settings.method), settings)
    return run_batch(
        checked("sources", sources, PATHS),
        checked("folder", folder, PATH),
        settings,
        given_model(model, settings),
        shared_model=shared_model,
        format=checked("format", format),
        overwrite=overwrite,
        progress=progress,
    )
