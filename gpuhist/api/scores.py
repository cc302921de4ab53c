"""Scoring a map."""

from __future__ import annotations

from typing import Any

from gpuhist.core.images import ImageOrFiles
from gpuhist.core.locations import PathLike
from gpuhist.core.options import checked, documented
from gpuhist.core.settings import ReadOptions, check
from gpuhist.core.values import IGNORED, PATH, SOURCE
from gpuhist.engine.runners.base import Progress
from gpuhist.io.vectors.features import is_frame
from gpuhist.maps.evaluation import Comparison, Ignored
from gpuhist.maps.metrics import Scores
from gpuhist.pipeline.census import take


@documented()
def evaluate(
    labels: ImageOrFiles,
    truth: ImageOrFiles,
    output: PathLike | None = None,
    *,
    field: str | None = None,
    match: str | None = None,
    ignore: Ignored = None,
    zones: Any = None,
    within: Any = None,
    memory: int | str | None = None,
    scheduler: Any = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Scores:
    """Score a class map against the truth, or an earlier map. Label 0 and nodata are left out.

    Parameters
    ----------
    labels : array, path, URL or a list of paths and URLs
        The class map.
    truth : array, GeoDataFrame, path, URL or a list of paths and URLs
        Points and polygons, or a raster on any grid. That holds class numbers, or colours, which
        count from 1 in the order of their hex codes.
    output : path or URL, optional
        A .csv or .gpkg for `Scores.pairs`.
    ignore : number, name, "#rrggbb", (r, g, b) or a list of them, optional
        True values to leave out.
    {options}

    Returns
    -------
    Scores
        The confusion `matrix`, `accuracy`, `kappa` and more, and how classes were matched.

    {raises OptionError InputError OutputError}

    Examples
    --------
    >>> scores = evaluate(np.uint8([[1, 1, 2, 2]]), np.uint8([[7, 7, 4, 9]]), ignore=9)
    >>> scores.accuracy, scores.matched
    (1.0, {1: 7, 2: 4})
    """
    settings = check(
        {"within": within, "memory": memory, "scheduler": scheduler},
        ReadOptions,
        field=field,
        zones=zones,
        overwrite=overwrite,
        progress=progress,
    )
    match = None if match is None else checked("match", match)
    target = None if output is None else checked("output", output, PATH)
    job = Comparison(
        checked("labels", labels, SOURCE),
        truth if is_frame(truth) else checked("truth", truth, SOURCE),
        field=field,
        ignore=None if ignore is None else checked("ignore", ignore, IGNORED),
        zones=zones,
        within=settings.within,
    )
    counts = take(
        job.census, job.zones, settings, target=target, overwrite=overwrite, progress=progress
    )
    scores = job.scores(counts, match)
    if target and scores.pairs is not None:
        scores.pairs.save(target, overwrite)
    return scores
