"""A batch: which images it takes, where their maps go, and the model that they share."""

import hashlib
import json
import os
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from gpuhist import backends
from gpuhist.core.locations import is_remote, shown, suffix
from gpuhist.core.settings import Settings
from gpuhist.engine.runners import client_for
from gpuhist.engine.runners.base import Client, Progress
from gpuhist.engine.scans.stored import UnreadableImagesError
from gpuhist.errors import InputError, Notice, OptionError, OutputExistsError, StorageError
from gpuhist.inputs.scans import stored_scan
from gpuhist.io import metadata
from gpuhist.io.read.opening import open_image
from gpuhist.io.read.source import Source
from gpuhist.io.storage.access import each
from gpuhist.io.storage.listing import Inputs, expand, is_zarr, locations
from gpuhist.io.storage.staging import Stage, exists, load_bytes, save_bytes, writing
from gpuhist.pipeline.batch_jobs import failed_row, run_jobs, stored_tags
from gpuhist.pipeline.identity import Snapshot
from gpuhist.pipeline.job import Job, counting, fit_stored
from gpuhist.pipeline.versions import with_members
from gpuhist.results.batch import COLUMNS, SUMMARY, BatchResult, BatchRow, as_csv
from gpuhist.results.model import Model


def run_batch(
    sources: Inputs,
    target: str,
    settings: Settings,
    common: Model | None,
    *,
    shared_model: bool,
    format: str,
    overwrite: bool,
    progress: Progress | None,
) -> BatchResult:
    if target in locations(sources) or is_zarr(target):
        raise OptionError(f"{shown(target)} is an input or a Zarr store; choose another folder")
    images = _images(sources, target)
    outputs = [f"{target}/{name}" for name in _output_names(sources, images, format)]
    summary = f"{target}/{SUMMARY}"
    if exists(summary) and not overwrite and ",".join(COLUMNS).encode() not in load_bytes(summary):
        raise OutputExistsError(
            f"{shown(summary)} is not a batch's; use `overwrite=True` to replace it"
        )

    with client_for(settings.scheduler) as client, ExitStack() as stack:
        if client is None:
            backends.choose(settings.device)
        failures: dict[str, str] = {}
        if settings.train is not None:  # samples lie on the mosaic that the images make
            with counting(images, replace(settings, scheduler=client), None, progress) as scan:
                common = fit_stored(scan, settings)
        elif shared_model:
            common = _fit_on_all(images, settings, client, progress, failures)
        failures |= _clashes(images, outputs)
        if common and not overwrite and (others := _of_other_models(outputs, common)):
            refusal = (
                f"{shown(others[0])} exists, from another model, so class numbers would differ "
                "between maps; use `overwrite=True` to replace them all, or choose another folder"
            )
            failures = dict.fromkeys(images, refusal) | failures
        with writing(target):
            if not is_remote(target):
                Path(target).mkdir(parents=True, exist_ok=True)
        portable, lean = replace(settings, scheduler=None), None
        if common:  # it holds all that samples and a legend gave
            portable = replace(portable, train=None, field=None, classes=None)
            lean = replace(common, histogram=None)
        staged_in = None
        if client is None and format != "zarr":  # batches of other inputs may share the folder
            name = hashlib.sha256(repr(locations(sources)).encode()).hexdigest()[:8]
            staged_in = stack.enter_context(Stage(f"{target}/batch-{name}", False)).folder
        jobs = [
            Job([image], output, portable, lean, overwrite, staged_in=staged_in)
            for image, output in zip(images, outputs, strict=True)
        ]
        made = iter(
            run_jobs([job for job in jobs if job.images[0] not in failures], client, progress)
        )
    rows = [
        failed_row(job, failures[job.images[0]]) if job.images[0] in failures else next(made)
        for job in jobs
    ]
    save_bytes(summary, as_csv(rows, common))
    if common and any(row.status == "done" for row in rows):
        _notice_other_models(target, rows, common)
    return BatchResult(rows, common, shown(summary))


def _images(sources: Inputs, target: str) -> list[str]:
    """The images named, and those in the folders named that are not gpuhist's own maps."""
    named, found = set(locations(sources)), expand(sources)

    def is_image(location: str) -> bool:
        if location in named:
            return True
        if location.startswith(f"{target}/") and metadata.is_stump(location):
            return False
        return not metadata.is_map(location)

    images = [image for image, kept in zip(found, each(is_image, found), strict=True) if kept]
    if not images:
        raise InputError(
            f"{shown(found[0])} and all else found are maps that gpuhist wrote; "
            "to take a map as an image, name it outright"
        )
    return images


def _of_other_models(maps: Sequence[str], model: Model) -> list[str]:
    def classes(text: str) -> object:
        return {**json.loads(text), "colors": None}  # each map adds them, if the model has none

    own = classes(model.to_json())
    stored = (tags.get(metadata.MODEL) for tags in each(stored_tags, maps))
    return [path for path, text in zip(maps, stored, strict=True) if text and classes(text) != own]


def _notice_other_models(target: str, rows: Sequence[BatchRow], model: Model) -> None:
    """Such as the old map of an image that has failed, or is gone."""
    current = {row.output for row in rows if row.status != "failed"}
    with suppress(InputError, StorageError):
        rest = [path for path in expand(target) if path not in current and metadata.is_map(path)]
        if others := _of_other_models(rest, model):
            warnings.warn(
                f"{shown(target)} also holds {len(others)} of another model's maps, such as "
                f"{shown(others[0])}, whose class numbers mean something else",
                Notice,
                stacklevel=3,
            )


def _output_names(sources: Inputs, images: Sequence[str], format: str) -> list[str]:
    """Paths below the inputs' common folder. Images that would share a name keep their suffix."""

    def plain(location: str) -> str:
        return "/" + shown(location).partition("://")[2] if is_remote(location) else location

    listed = set(images)
    roots = [str(Path(plain(n)).parent) if n in listed else plain(n) for n in locations(sources)]
    root = os.path.commonpath(roots)
    paths = [Path(plain(image)).relative_to(root) for image in images]
    stems = Counter(str(path.with_suffix("")).casefold() for path in paths)
    short = (
        p.with_suffix("") if stems[str(p.with_suffix("")).casefold()] == 1 else p for p in paths
    )
    names, seen = [], Counter[str]()
    for name in (path.as_posix() for path in short):
        while seen[name.casefold()]:  # some file systems ignore case
            seen[name.casefold()] += 1
            name += f"~{seen[name.casefold()]}"
        seen[name.casefold()] = 1
        names.append(f"{name}.{format}")
    return names


def _clashes(images: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    def real(location: str) -> str:
        return location if is_remote(location) else os.path.realpath(location)

    members = with_members([image for image in images if suffix(image) == ".vrt"])
    inputs = set(map(real, [*images, *members]))
    pairs = zip(images, outputs, strict=True)
    return {
        i: f"{shown(o)} is an input; choose another folder" for i, o in pairs if real(o) in inputs
    }


def _fit_on_all(
    images: Sequence[str],
    settings: Settings,
    client: Client | None,
    progress: Progress | None,
    failures: dict[str, str],
) -> Model | None:
    """Fit on the images that can be read, and add the others to `failures`."""

    def opened(image: str) -> Source | None:
        try:
            return open_image(image, settings)
        except (InputError, StorageError) as error:
            failures[image] = str(error)
            return None

    pairs = zip(images, each(opened, images), strict=True)
    sources = {image: source for image, source in pairs if source}
    while sources:
        try:
            scan = stored_scan(
                list(sources.values()), settings, None, client=client, progress=progress
            )
            snapshot = Snapshot((), *(source.raster for source in sources.values()))
            with snapshot.unchanged():
                return fit_stored(scan, settings)
        except UnreadableImagesError as error:
            names = list(sources)
            for index, message in error.failures.items():
                failures[names[index]] = message
                del sources[names[index]]
    return None
