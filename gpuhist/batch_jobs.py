"""Running the jobs of a batch, and what became of each."""

import json
import os
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from gpuhist import files
from gpuhist.blocks import Window
from gpuhist.engine.plan import memory_budget
from gpuhist.engine.processes import PROCESS_BYTES, in_processes
from gpuhist.engine.runners import (
    Advance,
    Channel,
    Part,
    Progress,
    local_threads,
    no_progress,
    runner_for,
)
from gpuhist.errors import GpuhistError, InputError, OutputExistsError
from gpuhist.io import metadata
from gpuhist.io.locations import is_remote, shown
from gpuhist.io.staging import exists, writing
from gpuhist.model import Model

_ONE_IMAGE_BYTES = 200 * 10**6
_SMALL_FILE_BYTES = 4 * 10**6
_PROCESSES_FROM = 300  # fewer images do not repay their start


@dataclass(frozen=True)
class BatchRow:
    """What became of one image. `counts` are the pixels of classes 1 to k."""

    input: str
    output: str
    status: Literal["done", "skipped", "failed"]
    error: str | None = None
    method: str | None = None
    k: int | None = None
    device: str | None = None
    centers: list[Any] | None = None
    thresholds: list[float] | None = None
    counts: list[int] | None = None


@dataclass(frozen=True)
class _EachImage:
    jobs: Sequence[files.Job]

    def __call__(self, part: Part, channel: Channel) -> None:
        def stoppable(title: str, pixels: int) -> Any:
            return lambda done: channel.check()

        channel.check()
        channel.send((part.image, _process(self.jobs[part.image], None, stoppable, threads=1)))
        channel.advance(1)


def run_jobs(jobs: Sequence[files.Job], client: Any, progress: Progress | None) -> list[BatchRow]:
    """Many images run side by side; a few run in turn, each on all workers."""
    if not jobs:
        return []
    runner = runner_for(client, jobs[0].settings.memory, _ONE_IMAGE_BYTES)
    if len(jobs) < 2 * runner.workers:
        return [_process(job, client, progress) for job in jobs]
    advance = (progress or no_progress)("Images", len(jobs))
    if client is None and (count := _useful_processes(jobs)) > 1:
        return _in_processes(jobs, count, advance)
    rows: dict[int, BatchRow] = {}

    def receive(message: tuple[int, BatchRow]) -> None:
        index, row = message
        if client and row.status != "failed" and not exists(jobs[index].target):
            row = failed_row(
                jobs[index],
                "a worker wrote its map where the client cannot see it; use shared storage",
            )
        rows[index] = row

    parts = [Part(index, Window(0, 0, 1, 1)) for index in range(len(jobs))]
    runner.stream(_EachImage(jobs), parts, advance, receive)
    return [rows[index] for index in range(len(jobs))]


def _in_processes(jobs: Sequence[files.Job], count: int, advance: Advance) -> list[BatchRow]:
    work, rows = partial(_process, client=None, progress=None, threads=1), []
    with closing(in_processes(work, jobs, count)) as made:
        for row in made:
            rows.append(row)
            advance(1)
    return rows


def _useful_processes(jobs: Sequence[files.Job]) -> int:
    settings, paths = jobs[0].settings, [Path(job.images[0]) for job in jobs]
    if len(jobs) < _PROCESSES_FROM or settings.device == "cuda" or is_remote(jobs[0].target):
        return 0
    if not all(os.path.isfile(p) and p.stat().st_size <= _SMALL_FILE_BYTES for p in paths):  # noqa: PTH113 (it never raises)
        return 0
    return min(local_threads(), memory_budget(settings.memory) // PROCESS_BYTES - 1)


def _process(
    job: files.Job, client: Any, progress: Progress | None, threads: int | None = None
) -> BatchRow:
    try:
        stored = {}
        if exists(job.target):
            with suppress(InputError):
                stored = metadata.read(job.target)
        if metadata.JOB in stored and stored[metadata.JOB] == job.fingerprint():
            model = Model.from_json(stored[metadata.MODEL])
            return _made(job, "skipped", model, json.loads(stored[metadata.COUNTS]), None)
        if stored and not job.overwrite:
            raise OutputExistsError(
                f"{shown(job.target)} exists, from another input or other settings; "
                "use --overwrite to replace it"
            )
        if not is_remote(job.target):
            with writing(job.target):
                Path(job.target).parent.mkdir(parents=True, exist_ok=True)
        result = job.segment(client, progress, threads, in_batch=True)
    except (GpuhistError, MemoryError) as error:
        return failed_row(job, str(error) or "out of memory")
    return _made(job, "done", result.model, result.counts.tolist(), result.device)


def _made(
    job: files.Job,
    status: Literal["done", "skipped"],
    model: Model,
    counts: list[int],
    device: str | None,
) -> BatchRow:
    thresholds = None if model.thresholds is None else model.thresholds.tolist()
    found = model.method, model.k, device, model.centers.tolist(), thresholds, counts
    return BatchRow(shown(job.images[0]), shown(job.target), status, None, *found)


def failed_row(job: files.Job, message: str) -> BatchRow:
    return BatchRow(shown(job.images[0]), shown(job.target), "failed", message)
