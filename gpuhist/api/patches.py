"""The calls on the patches of a stored map."""

from __future__ import annotations

from typing import Any

from gpuhist.core.locations import PathLike
from gpuhist.core.options import checked, documented
from gpuhist.core.settings import ReadOptions, check
from gpuhist.core.values import PATH, SOURCE
from gpuhist.engine.runners import client_for
from gpuhist.engine.runners.base import Progress
from gpuhist.errors import OptionError
from gpuhist.io.storage.listing import Inputs, locations, names_files
from gpuhist.pipeline.patches import sieve_map, write_polygons


@documented()
def sieve(
    map: Inputs,
    output: PathLike,
    min_area: float | str,
    *,
    overwrite: bool = False,
    memory: int | str | None = None,
    scheduler: Any = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Write a class map without its small patches.

    A patch is a 4-connected area of one class. From the smallest up, each that is under the least
    area takes the class with which it shares the longest border. Nodata does not change.

    Parameters
    ----------
    map : path, URL or a list of them
        One band of class numbers, or the files of one such mosaic.
    output : path or URL
        Ends in .tif, .zarr or .png, and appears only when it is complete.
    {options}

    Returns
    -------
    dict
        The `classes` that are left, their pixels as `counts`, and the `output`.

    {raises OptionError InputError OutputError}

    Examples
    --------
    >>> import gpuhist, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = gpuhist.segment_file(np.uint8([[9, 9, 80, 9, 80, 80]]), f"{folder}/a.tif", k=2)
    ...     sieve(f"{folder}/a.tif", f"{folder}/b.tif", min_area=2)["counts"]
    [2, 4]
    """
    options = {"min_area": checked("min_area", min_area), "memory": memory, "scheduler": scheduler}
    settings = check({}, ReadOptions, overwrite=overwrite, progress=progress, **options)
    images, target = _files(map), checked("output", output, PATH)
    with client_for(settings.scheduler) as client:
        return sieve_map(
            images, target, settings, overwrite=overwrite, client=client, progress=progress
        )


@documented()
def polygons(
    map: Inputs,
    output: PathLike,
    *,
    overwrite: bool = False,
    memory: int | str | None = None,
    scheduler: Any = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Write each patch of a class map as a polygon, with its class, name and area_m2.

    A patch is a 4-connected area of one class. This needs the extra `vector`.

    Parameters
    ----------
    map : path, URL or a list of them
        One band of class numbers, or the files of one such mosaic.
    output : path or URL
        Ends in .gpkg, which also holds a style for QGIS, or in .fgb or .geojson. It appears only
        when it is complete.
    {options}

    Returns
    -------
    dict
        The `classes`, the number of `polygons` of each, and the `output`.

    {raises OptionError InputError OutputError}

    Examples
    --------
    >>> import gpuhist, tempfile, warnings
    >>> with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
    ...     _ = gpuhist.segment_file(np.uint8([[9, 80, 9]]), f"{folder}/a.tif", k=2)
    ...     polygons(f"{folder}/a.tif", f"{folder}/a.gpkg")["polygons"]
    [2, 1]
    """
    options = {"memory": memory, "scheduler": scheduler}
    settings = check({}, ReadOptions, overwrite=overwrite, progress=progress, **options)
    images, target = _files(map), checked("output", output, PATH)
    with client_for(settings.scheduler) as client:
        return write_polygons(
            images, target, settings, overwrite=overwrite, client=client, progress=progress
        )


def _files(map: Inputs) -> list[str]:
    if not names_files(map):
        raise OptionError(f"`map` must be the path or URL of a stored map, not {map!r:.80}")
    return locations(checked("map", map, SOURCE))
