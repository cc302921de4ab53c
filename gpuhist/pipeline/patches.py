"""Jobs on a stored map: sieving it, and writing its polygons."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from gpuhist.core.locations import is_remote, shown, suffix
from gpuhist.core.settings import Settings
from gpuhist.engine.runners import runner_for
from gpuhist.engine.runners.base import Client, Progress, Runner, no_progress
from gpuhist.errors import Notice, OptionError, require_extra
from gpuhist.io import area, metadata
from gpuhist.io.read.source import Raster
from gpuhist.io.storage.staging import Stage, check_target, writing
from gpuhist.io.write.sink import Legend, MapFormat
from gpuhist.maps.class_map import ClassMap, open_class_map
from gpuhist.maps.patches import cells
from gpuhist.maps.patches.layer import DRIVERS, Layer
from gpuhist.maps.patches.least_area import least_pixels, parse_area
from gpuhist.maps.patches.outlining import outline, warn_of_many
from gpuhist.maps.patches.sieving import write_sieved
from gpuhist.pipeline.identity import Snapshot
from gpuhist.pipeline.outputs import check_output, output
from gpuhist.results.model import Model


def sieve_map(
    images: Sequence[str],
    target: str,
    settings: Settings,
    *,
    overwrite: bool,
    client: Client | None,
    progress: Progress | None,
) -> dict[str, Any]:
    assert settings.min_area is not None
    parse_area(settings.min_area)
    check_output(target, images, overwrite, resume=False)
    class_map = open_class_map(images)
    raster, map_format = class_map.source.raster, _format_of(class_map, target)
    least = least_pixels(settings.min_area, raster)
    with output(target, map_format, Snapshot(images, raster), overwrite=overwrite) as (sink, _):
        sieved = write_sieved(
            class_map.source,
            sink,
            map_format,
            least,
            runner=patch_runner(raster, settings, client),
            progress=progress or no_progress,
            scratch=scratch_for(target),
        )
        sink.finish(_recounted(class_map.legend, sieved.counts))
    classes, counts = list(sieved.counts), list(sieved.counts.values())
    return {"output": shown(target), "classes": classes, "counts": counts}


def patch_runner(raster: Raster, settings: Settings, client: Client | None) -> Runner:
    return runner_for(client, settings.memory, cells.task_bytes(raster))


def scratch_for(target: str) -> Path | None:
    """Beside the output, since the system's temporary folder is often held in memory."""
    return None if is_remote(target) else Path(target).parent


def _format_of(class_map: ClassMap, target: str) -> MapFormat:
    """The map's own type and nodata. Whole numbers that are stored as floats become integers."""
    raster, selection = class_map.source.raster, class_map.selection
    dtype = selection.working_dtype(raster.dtype)
    declared = raster.bands[selection.bands[0]].nodata
    if dtype.kind == "f":
        dtype, declared = np.dtype(np.int32), (*declared, np.iinfo(np.int32).min)
    plain = MapFormat("labels", raster.shape, raster.georeference, dtype=dtype, nodata=None)
    for nodata in declared:
        if (marked := replace(plain, nodata=nodata)).nodata is not None:  # the type can hold it
            return marked
    masked = raster.masked or selection.alpha is not None
    if masked and suffix(target) == ".zarr":  # whose readers know only a fill value
        wider = np.dtype(f"i{min(2 * dtype.itemsize, 8)}")
        return replace(plain, dtype=wider, nodata=np.iinfo(wider).min)
    return replace(plain, masked=masked)


def _recounted(legend: Legend, counts: dict[int, int]) -> Legend:
    tags = {key: text for key, text in legend.tags.items() if key != metadata.JOB}
    if metadata.MODEL in tags:
        labels = Model.from_json(tags[metadata.MODEL]).labels
        tags[metadata.COUNTS] = json.dumps([counts.get(label, 0) for label in labels])
    return replace(legend, tags=tags)


def check_polygons_output(target: str, inputs: Sequence[str], overwrite: bool) -> None:
    if suffix(target) not in DRIVERS:
        raise OptionError(f"{shown(target)} must end in .gpkg, .fgb or .geojson")
    require_extra("vector", "writing polygons", "pyogrio", "pyarrow")
    check_target(target, inputs, overwrite)


def write_polygons(
    images: Sequence[str],
    target: str,
    settings: Settings,
    *,
    overwrite: bool,
    client: Client | None,
    progress: Progress | None,
) -> dict[str, Any]:
    check_polygons_output(target, images, overwrite)
    class_map = open_class_map(images)
    source, raster = class_map.source, class_map.source.raster
    snapshot = Snapshot(images, raster)
    check_target(target, snapshot.files, overwrite)
    where = raster.georeference
    with snapshot.explaining(), Stage(target, overwrite) as stage, writing(target):
        stage.checks.append(snapshot.check)
        if area.row_areas(where, raster.shape) is None:
            warnings.warn(area.pixel_area(where, raster.shape).note, Notice, stacklevel=3)
        warn_of_many(source)
        crs = where.crs if where.transform else None
        layer = Layer(stage.file, _layer_name(target), crs, class_map.legend)
        with layer.open() as emit:
            runner = patch_runner(raster, settings, client)
            outline(
                source, emit, runner=runner, progress=progress or no_progress, scratch=stage.folder
            )
        stage.publish_file()
    classes = sorted(layer.counts)
    counts = [layer.counts[kind] for kind in classes]
    return {"output": shown(target), "classes": classes, "polygons": counts}


def _layer_name(target: str) -> str:
    """The file's, unless a GeoPackage keeps that for tables of its own."""
    name = PurePosixPath(shown(target).replace("\\", "/")).stem
    reserved = name.lower().startswith(("gpkg", "sqlite_", "rtree_", "layer_styles"))
    return name if name[:1].isalnum() and name.isprintable() and not reserved else "patches"
