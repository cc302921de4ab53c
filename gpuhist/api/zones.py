"""The classes of a finished map, by zone."""

from __future__ import annotations

from typing import Any

from gpuhist.core.images import ImageOrFiles
from gpuhist.core.locations import PathLike
from gpuhist.core.options import checked, documented
from gpuhist.core.settings import ReadOptions, check
from gpuhist.core.values import PATH, SOURCE
from gpuhist.engine.runners.base import Progress
from gpuhist.maps.tables import Table
from gpuhist.maps.zones import ZoneStats
from gpuhist.pipeline.census import take


@documented()
def stats(
    source: ImageOrFiles,
    output: PathLike | None = None,
    *,
    zones: Any = None,
    within: Any = None,
    memory: int | str | None = None,
    scheduler: Any = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Table:
    """Count each class's pixels and ground area, in a whole map or in each zone.

    Parameters
    ----------
    source : array, path, URL or a list of paths and URLs
        One band of classes. In an array, 0 is nodata.
    output : path or URL, optional
        Ends in .csv or .gpkg, and appears only when it is complete.
    {options}

    Returns
    -------
    Table
        A row for each zone and class in it: the zone's own columns, then `class`, `name`,
        `pixels`, `share` and `area_m2`.

    {raises OptionError InputError OutputError}

    Examples
    --------
    >>> stats(np.uint8([[1, 2, 2, 2, 0]]))["share"]
    [0.25, 0.75]
    """
    settings = check(
        {"within": within, "memory": memory, "scheduler": scheduler},
        ReadOptions,
        zones=zones,
        overwrite=overwrite,
        progress=progress,
    )
    target = None if output is None else checked("output", output, PATH)
    job = ZoneStats(checked("source", source, SOURCE), zones, settings.within)
    table = job.table(
        take(job.census, job.zones, settings, target=target, overwrite=overwrite, progress=progress)
    )
    if target:
        table.save(target, overwrite)
    return table
