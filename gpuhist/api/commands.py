"""The calls of the commands that write more than a public call does."""

import warnings
from collections.abc import Sequence
from typing import Any

import gpuhist
from gpuhist.core.locations import absolute, shown, suffix
from gpuhist.core.settings import FitOptions, ReadOptions, Settings, check
from gpuhist.engine.runners.base import Progress
from gpuhist.errors import Notice, OptionError, OutputError
from gpuhist.io.metadata import MAP_SUFFIXES
from gpuhist.io.read.kinds import saved_histogram
from gpuhist.io.read.opening import open_mosaic, open_to_count
from gpuhist.io.storage import sidecars
from gpuhist.io.storage.listing import expand
from gpuhist.io.storage.staging import check_target, exists
from gpuhist.pipeline import calls, modelling
from gpuhist.pipeline.finishing import workers_see
from gpuhist.pipeline.versions import with_members
from gpuhist.results.batch import SUMMARY
from gpuhist.results.result import Result


def segment_with_extras(
    inputs: Sequence[str],
    output: str,
    *,
    stats: str | None,
    polygons: str | None,
    zones: str | None = None,
    progress: Progress | None,
    **options: Any,
) -> Result:
    """The map, and then its table and polygons. `check_extras` has seen that they can be made."""
    result = gpuhist.segment_file(inputs, output, progress=progress, **options)
    further = {name: options[name] for name in options.keys() & {"overwrite", "memory"}}
    if workers_see(absolute(output)):
        further["scheduler"] = options.get("scheduler")
    if stats and (zones or suffix(stats) == ".gpkg"):
        gpuhist.stats(output, stats, zones=zones, progress=progress, **further)
    elif stats:
        result.save_stats(stats)
        if result.areas is None:
            warnings.warn(result._pixel_area.note, Notice, stacklevel=2)
    if polygons:
        gpuhist.polygons(output, polygons, progress=progress, **further)
    return result


def check_extras(
    inputs: Sequence[str], stats: str | None, polygons: str | None, options: dict[str, Any]
) -> None:
    """Faults in what follows a map should not wait for it."""
    zones, overwrite = options.get("zones"), options.get("overwrite", False)
    read: Sequence[str] = ()
    if zones and not stats:
        raise OptionError("`zones` needs --stats, for the file that their table goes to")
    if zones:
        from gpuhist.maps.zones import read_zones

        with warnings.catch_warnings(action="ignore", category=Notice):
            read = read_zones(zones, open_mosaic(inputs, _reading(options)).raster).features.files
    if stats and (zones or suffix(stats) == ".gpkg"):
        from gpuhist.maps.tables import check_table

        check_table(absolute(stats), read, overwrite)
    if polygons:
        from gpuhist.pipeline.patches import check_polygons_output

        check_polygons_output(absolute(polygons), read, overwrite)


def fit_to_file(
    inputs: Sequence[str], output: str, *, progress: Progress | None, **options: Any
) -> calls.Fitted:
    if suffix(output) in MAP_SUFFIXES:
        raise OptionError("fit writes a model, such as model.json; for a map, use segment")
    keywords = {name: options[name] for name in options.keys() - {"k", "overwrite"}}
    settings = check(keywords, FitOptions, k=options.get("k"))
    check_side_outputs([output], inputs, options)
    fitted = calls.fit(inputs, settings, progress)
    fitted.model.save(output)
    return fitted


def check_side_outputs(
    paths: Sequence[str | None],
    inputs: Sequence[str],
    options: dict[str, Any],
    main: str | None = None,
) -> None:
    """Refuse before the work what could not be written after it, or is read by it."""
    targets = [absolute(path) for path in paths if path]
    if len({*targets, main and absolute(main)}) <= len(targets):
        raise OptionError("two outputs have the same path; give each its own")
    if not targets:
        return
    named = ("mask", "grid", "model")
    read = expand([*inputs, *(options[name] for name in named if name in options)])
    if "model" in options:  # a PNG map keeps its model in a sidecar
        read += [absolute(options["model"]) + ending for ending in sidecars.APPENDED]
    # Only a file that exists can be a member or a sidecar, so a first run opens nothing twice.
    if any(map(exists, targets)):
        read += _files_behind(inputs, options)
    for target in targets:
        check_target(target, read, options.get("overwrite", False))


def _reading(options: dict[str, Any]) -> Settings:
    known = options.keys() & {*ReadOptions.__optional_keys__, "train", "classes"}
    return check({name: options[name] for name in known}, FitOptions)


def _files_behind(inputs: Sequence[str], options: dict[str, Any]) -> list[str]:
    settings = _reading(options)
    with warnings.catch_warnings(action="ignore", category=Notice):
        sources = [] if not inputs or saved_histogram(inputs) else open_to_count(inputs, settings)
    files = [file for source in sources for file in source.raster.files]
    return with_members([*files, *modelling.files_of(settings)])


def check_batch_totals(
    path: str, folder: str, inputs: Sequence[str], options: dict[str, Any]
) -> None:
    if not any(options.get(name) for name in ("model", "shared_model", "train")):
        raise OptionError(
            "--stats adds up the classes of one model; give `model`, `shared_model` or `train`"
        )
    if absolute(path) in expand(inputs):
        raise OutputError(f"{shown(path)} is an input; choose another output")
    if exists(absolute(path)) or absolute(path).rpartition("/")[0] != absolute(folder):
        check_side_outputs([path], (), options, main=f"{folder}/{SUMMARY}")
