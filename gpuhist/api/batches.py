"""A map for each of many images."""

from typing import Unpack

from gpuhist import methods
from gpuhist.core.locations import PathLike, absolute
from gpuhist.core.settings import Classes, FitOptions, check
from gpuhist.engine.runners.base import Progress
from gpuhist.errors import OptionError
from gpuhist.io import metadata
from gpuhist.io.storage.listing import Inputs
from gpuhist.pipeline.batch import run_batch
from gpuhist.pipeline.job import given_model
from gpuhist.results.batch import BatchResult
from gpuhist.results.model import Model


def batch(
    sources: Inputs,
    folder: PathLike,
    k: Classes = None,
    *,
    smooth: int | None = None,
    model: Model | PathLike | None = None,
    shared_model: bool = False,
    format: str = "tif",
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Unpack[FitOptions],
) -> BatchResult:
    """Write a map of each image into `folder`, and summary.csv with a row for each.

    Each image gets its own model, unless `model` is given or `shared_model` fits one on all.
    A bad image is listed and does not stop the rest. Maps that the same settings made from
    the same inputs are skipped; `overwrite` replaces others.
    """
    settings, target = check(options, FitOptions, k=k, smooth=smooth), absolute(folder)
    if f".{format}" not in metadata.MAP_SUFFIXES:
        raise OptionError(f"`format` must be tif, zarr or png, not {format!r}")
    if model is not None and shared_model:
        raise OptionError("give either `model` or `shared_model`")
    if settings.method != "auto":
        methods.check_options(methods.named(settings.method), settings)
    return run_batch(
        sources,
        target,
        settings,
        given_model(model, settings),
        shared_model=shared_model,
        format=format,
        overwrite=overwrite,
        progress=progress,
    )
