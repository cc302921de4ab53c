"""The steps of a job that work on its map: sieving it on the way out, and measuring its classes."""

import numpy as np

from gpuhist.core.locations import is_remote, suffix
from gpuhist.core.settings import Settings
from gpuhist.engine.labeller import Labeller
from gpuhist.engine.runners.base import Client, Progress, no_progress
from gpuhist.engine.scans.stored import StoredScan
from gpuhist.engine.writing import Mapped, write_map
from gpuhist.io.area import row_areas
from gpuhist.io.read.source import Raster
from gpuhist.io.storage.staging import Stage
from gpuhist.io.write.sink import Legend, MapFormat, Sink
from gpuhist.pipeline.identity import Snapshot
from gpuhist.pipeline.outputs import output


def check_min_area(settings: Settings, raster: Raster) -> None:
    """Refuse before the passes an area that has no size in this image's pixels."""
    if settings.min_area is not None:
        from gpuhist.maps.patches.least_area import least_pixels

        least_pixels(settings.min_area, raster)


def write_sieved_map(
    scan: StoredScan,
    labeller: Labeller,
    sink: Sink,
    target: str,
    settings: Settings,
    client: Client | None,
) -> Mapped:
    """Label into a draft, and send that through the sieve, since patches reach across tasks."""
    from gpuhist.maps.class_map import open_class_map
    from gpuhist.maps.patches.least_area import least_pixels
    from gpuhist.maps.patches.sieving import write_sieved
    from gpuhist.pipeline.patches import patch_runner

    assert settings.min_area is not None
    map_format = MapFormat("labels", scan.raster.shape, scan.raster.georeference)
    with Stage(f"{target}.draft.tif", overwrite=False) as stage:
        draft = str(stage.file)
        with output(draft, map_format, Snapshot(()), overwrite=False) as (draft_sink, _):
            mapped = write_map(scan, labeller, draft_sink)
            draft_sink.finish(Legend({}, {}))
        scan.forget_blocks()
        source = open_class_map(draft).source
        shared = workers_see(target) and not is_remote(target)  # the draft is on a disk
        sieved = write_sieved(
            source,
            sink,
            map_format,
            least_pixels(settings.min_area, scan.raster),
            runner=patch_runner(source.raster, settings, client if shared else None),
            step=scan.preview_step,
            progress=scan.progress,
            scratch=stage.folder,
        )
    counts = np.array([sieved.counts.get(label, 0) for label in range(256)])
    return mapped._replace(counts=counts, thinned=sieved.thinned)


def class_areas(
    location: str,
    raster: Raster,
    counts: dict[int, int],
    settings: Settings,
    client: Client | None,
    progress: Progress | None,
) -> list[float] | None:
    """Square metres of each class of a stored map, which is read only if its rows differ."""
    rows = row_areas(raster.georeference, raster.shape)
    if rows is None:
        return None
    if not np.ptp(rows):
        return [pixels * float(rows[0]) for pixels in counts.values()]
    from gpuhist.maps.census import Census, Operand
    from gpuhist.maps.class_map import open_class_map

    source, selection, *_ = open_class_map(location)
    census = Census(maps=(Operand(source, selection),))
    client = client if workers_see(location) else None
    found = census.take(client, settings.memory, progress or no_progress)
    areas = dict(zip(found.classes(0).tolist(), found.areas.tolist(), strict=True))
    return [areas.get(label, 0.0) for label in counts]


def workers_see(location: str) -> bool:
    """Whether a cluster that has made this map can read it. Single files go through the client."""
    return is_remote(location) or suffix(location) == ".zarr"
