"""Running the jobs of a batch, and what became of each."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from gpuhist import methods
from gpuhist.core.locations import is_remote, shown
from gpuhist.engine.runners import runner_for
from gpuhist.engine.runners.base import Advance, Channel, Client, Progress, no_progress
from gpuhist.engine.runners.machine import cores, memory_budget
from gpuhist.engine.runners.processes import PROCESS_BYTES, ProcessRunner
from gpuhist.errors import GpuhistError, InputError, OutputExistsError
from gpuhist.io import metadata
from gpuhist.io.storage.staging import exists, writing
from gpuhist.methods.base import Method
from gpuhist.pipeline.job import Job
from gpuhist.results.batch import BatchRow
from gpuhist.results.model import Model

_ONE_IMAGE_BYTES = 200 * 10**6
_SMALL_FILE_BYTES = 4 * 10**6
# `python -m benchmarks crossovers` times both sides.
_PROCESSES_FROM = 300  # fewer images do not repay their start


class _Image(NamedTuple):
    number: int
    job: Job
    size: int = 1


def _each_image(added: Sequence[Method], image: _Image, channel: Channel) -> None:
    def stoppable(title: str, pixels: int) -> Advance:
        return lambda done: channel.check()

    channel.check()
    for method in added:
        methods.METHODS[method.name] = method
    channel.send((image.number, _process(image.job, None, stoppable, threads=1)))
    channel.advance(1)


def run_jobs(
    jobs: Sequence[Job], client: Client | None, progress: Progress | None
) -> list[BatchRow]:
    """Many images run side by side; a few run in turn, each on all workers."""
    if not jobs:
        return []
    runner = runner_for(client, jobs[0].settings.memory, _ONE_IMAGE_BYTES)
    if len(jobs) < 2 * runner.workers:
        return [_process(job, client, progress) for job in jobs]
    added = _added_methods(jobs[0])
    # A new process lacks the program's own methods, and whatever state they rely on.
    if client is None and not added and (count := _useful_processes(jobs)) > 1:
        runner = ProcessRunner(count)
    rows: dict[int, BatchRow] = {}

    def receive(message: tuple[int, BatchRow]) -> None:
        number, row = message
        if client and row.status != "failed" and not exists(jobs[number].target):
            unseen = "a worker wrote its map where the client cannot see it; use shared storage"
            row = failed_row(jobs[number], unseen)
        rows[number] = row

    images = [_Image(number, job) for number, job in enumerate(jobs)]
    advance = (progress or no_progress)("Images", len(jobs))
    runner.stream(partial(_each_image, added), images, advance, receive)
    return [rows[number] for number in range(len(jobs))]


def _added_methods(job: Job) -> list[Method]:
    """The job's method, if the program added it to those that gpuhist comes with."""
    name = job.model.method if job.model else job.settings.method
    method = methods.METHODS.get(name)
    built_in = [own for own in vars(methods).values() if isinstance(own, Method)]
    return [] if method is None or method in built_in else [method]


def _useful_processes(jobs: Sequence[Job]) -> int:
    settings, paths = jobs[0].settings, [Path(job.images[0]) for job in jobs]
    if len(jobs) < _PROCESSES_FROM or settings.device == "cuda" or is_remote(jobs[0].target):
        return 0
    if not all(os.path.isfile(p) and p.stat().st_size <= _SMALL_FILE_BYTES for p in paths):  # noqa: PTH113 (it never raises)
        return 0
    return min(cores(), memory_budget(settings.memory) // PROCESS_BYTES)


def stored_tags(target: str) -> dict[str, str]:
    """The tags of an earlier map, if there is one that opens."""
    with suppress(InputError):
        if exists(target):
            return metadata.read(target)
    return {}


def _process(
    job: Job, client: Client | None, progress: Progress | None, threads: int | None = None
) -> BatchRow:
    try:
        stored = stored_tags(job.target)
        if metadata.JOB in stored and stored[metadata.JOB] == job.fingerprint(
            raster := job.raster()
        ):
            counts = json.loads(stored[metadata.COUNTS])
            with suppress(InputError):
                if metadata.labelled_pixels(job.target) == sum(counts):
                    model = Model.from_json(stored[metadata.MODEL])
                    areas = job.areas(raster, model, counts, client, progress)
                    return _made(job, "skipped", model, counts, areas, device=None)
            fault = "is damaged, or was edited"
        else:
            fault = "exists, from another input or other settings"
        if stored and not job.overwrite:
            raise OutputExistsError(
                f"{shown(job.target)} {fault}; use `overwrite=True` to replace it"
            )
        if not is_remote(job.target):
            with writing(job.target):
                Path(job.target).parent.mkdir(parents=True, exist_ok=True)
        result = job.segment(client, progress, threads, in_batch=True)
    except (GpuhistError, MemoryError) as error:
        return failed_row(job, str(error) or "out of memory")
    return _made(job, "done", result.model, result.counts.tolist(), result.areas, result.device)


def _made(
    job: Job,
    status: Literal["done", "skipped"],
    model: Model,
    counts: list[int],
    areas: list[float] | None,
    device: str | None,
) -> BatchRow:
    summary = model._summary()
    found = {key: summary[key] for key in ("method", "k", "centers", "thresholds")}
    return BatchRow(
        input=shown(job.images[0]),
        output=shown(job.target),
        status=status,
        device=device,
        counts=counts,
        areas=areas,
        **found,
    )


def failed_row(job: Job, message: str) -> BatchRow:
    return BatchRow(shown(job.images[0]), shown(job.target), "failed", message)
