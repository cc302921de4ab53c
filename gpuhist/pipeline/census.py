"""Counting a finished map, with its inputs and its output guarded."""

from dataclasses import replace

from gpuhist.core.settings import Settings
from gpuhist.engine.runners import client_for
from gpuhist.engine.runners.base import Progress, no_progress
from gpuhist.maps.census import Census
from gpuhist.maps.counts import Counts
from gpuhist.maps.tables import check_table
from gpuhist.maps.zones import Zones
from gpuhist.pipeline.identity import Snapshot


def take(
    census: Census,
    zones: Zones | None,
    settings: Settings,
    *,
    target: str | None,
    overwrite: bool,
    progress: Progress | None,
) -> Counts:
    """`target` is where a table of the counts will go."""
    files = [file for own in census.maps for file in own.source.raster.files]
    files += census.samples.files if census.samples else ()
    files += zones.features.files if zones else ()
    snapshot = Snapshot((), replace(census.raster, files=tuple(files)))
    if target:
        check_table(target, snapshot.files, overwrite)
    with client_for(settings.scheduler, or_current=bool(files)) as client, snapshot.unchanged():
        return census.take(client, settings.memory, progress or no_progress)
