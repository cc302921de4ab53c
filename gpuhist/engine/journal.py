"""The record of a Zarr job under way, from which an interrupted one resumes."""

import io
import json
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gpuhist.core.blocks import Block, HostArray, Window
from gpuhist.core.locations import shown
from gpuhist.engine.preview import Seen
from gpuhist.errors import InputError, OutputError
from gpuhist.io.meaning.inference import Finding
from gpuhist.io.storage.access import filesystem
from gpuhist.io.storage.staging import Stage, remove_tree


class Written(NamedTuple):
    """A task's last message: its window is stored. `counts` has the pixels of each value."""

    window: Window
    counts: HostArray
    thinned: HostArray
    seen: Seen


class Journal:
    """Holds the model, the window shape and a note of each finished window.

    Each job has a folder of its own, so that a task that outlives its job spoils no other.
    """

    def __init__(self, stage: Stage, fingerprint: str | None, resume: bool) -> None:
        self._stage, self._taken_over = stage, False
        self._files, self._root = filesystem(stage.beside)
        self._job: dict[str, Any] = {}
        with suppress(FileNotFoundError, ValueError):
            self._job = json.loads(self._files.cat_file(f"{self._root}/job.json")) if resume else {}
        if self._job and fingerprint is None:
            stage.keep = True
            raise OutputError(
                f"cannot resume {shown(stage.target)}: the input has no version by which to tell "
                "that it is unchanged. Start again without `resume`"
            )
        if self._job and self._job["fingerprint"] != fingerprint:
            stage.keep = True
            raise OutputError(
                f"cannot resume {shown(stage.target)}: the input or the settings have changed "
                "since that job began. Restore them, or start again without `resume`"
            )
        if not self._job:
            self._discard()
            self._job = {"fingerprint": fingerprint, "folder": uuid.uuid4().hex}
        self.store = f"{stage.beside}/jobs/{self._job['folder']}/map.zarr"
        self._notes = f"{self._root}/jobs/{self._job['folder']}/finished"
        self._claim = f"{self._root}/jobs/{self._job['folder']}/claim"
        self._files.pipe_file(self._claim, b"")
        stage.checks.append(self._check_claim)

    def __enter__(self) -> "Journal":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Keep the work of a job that was cut short, unless its own input was at fault."""
        cut_short = self._begun and error is not None and not isinstance(error, InputError)
        self._stage.keep = cut_short or self._taken_over
        if not self._stage.keep:
            with suppress(OSError):
                self._discard()

    @property
    def model(self) -> str | None:
        return self._job.get("model")

    @property
    def _begun(self) -> bool:
        return "shape" in self._job

    def keep_model(self, text: str) -> None:
        self._job["model"] = text

    def task_shape(self, proposed: tuple[int, int], seen: Seen) -> tuple[int, int]:
        """That of the job as it began, which is now if it had not."""
        if not self._begun:
            self._save(f"{self._notes}.npz", seen)
            self._job["shape"] = proposed
            self._files.pipe_file(f"{self._root}/job.json", json.dumps(self._job).encode())
        rows, columns = self._job["shape"]
        return rows, columns

    def seen(self) -> Seen:
        """By the passes before the map's."""
        return self._load(f"{self._notes}.npz")[0]

    def finished(self) -> Iterator[Written]:
        for path in self._files.find(self._notes):
            with suppress(zipfile.BadZipFile, EOFError, ValueError):  # cut short: do it again
                seen, note = self._load(path)
                window = Window(*note["window"].tolist())
                yield Written(window, note["counts"], note["thinned"], seen)

    def record(self, written: Written) -> None:
        window, counts, thinned, seen = written
        path = f"{self._notes}/{window.top}-{window.left}.npz"
        self._save(path, seen, window=window, counts=counts, thinned=thinned)

    def _save(self, path: str, seen: Seen, **arrays: Any) -> None:
        blocks, note = [block for _, block in seen.samples], io.BytesIO()
        for index, block in enumerate(blocks):
            arrays |= {f"pixels{index}": block.pixels, f"valid{index}": block.validity()}
        corners = [(block.top, block.left) for block in blocks]
        np.savez(note, seen=json.dumps([corners, [*seen.devices], [*seen.findings]]), **arrays)
        self._files.pipe_file(path, note.getvalue())

    def _load(self, path: str) -> tuple[Seen, Any]:
        note = np.load(io.BytesIO(self._files.cat_file(path)))
        corners, devices, findings = json.loads(str(note["seen"]))
        blocks = (Block(note[f"pixels{i}"], note[f"valid{i}"], *at) for i, at in enumerate(corners))
        samples = tuple((0, block) for block in blocks)
        return Seen(samples, frozenset(devices), frozenset(Finding(*f) for f in findings)), note

    def _check_claim(self) -> None:
        """Where no lock keeps it out, a second run discards the chunks of the first."""
        if not self._files.exists(self._claim):
            self._taken_over = True
            raise OutputError(f"another run has begun to write {shown(self._stage.target)}")

    def _discard(self) -> None:
        with suppress(PermissionError):  # what stays is hidden, and no other job uses it
            with suppress(FileNotFoundError):
                self._files.rm_file(f"{self._root}/job.json")
            remove_tree(f"{self._stage.beside}/jobs")
