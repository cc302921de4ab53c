"""Outputs are built out of sight, and take their name only when they are complete."""

import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gpuhist.core.locations import (
    ZARR_DOCUMENTS,
    PathLike,
    absolute,
    container,
    is_http,
    is_remote,
    is_virtual,
    scrubbed,
    shown,
    suffix,
)
from gpuhist.errors import GpuhistError, OutputError, OutputExistsError
from gpuhist.io.storage import sidecars
from gpuhist.io.storage.access import each, filesystem, reading

_MAP_ARRAYS = ("labels", "distance")
# All that a map's store may hold, with what GDAL and file managers leave in it.
_MAP_MEMBERS = {*_MAP_ARRAYS, "mask", "x", "y", "spatial_ref", *ZARR_DOCUMENTS}
_MAP_MEMBERS |= {"pam.aux.xml", ".DS_Store", ""}


@contextmanager
def writing(target: str) -> Iterator[None]:
    try:
        yield
    except GpuhistError:
        raise
    except Exception as error:
        from_gdal = type(error).__module__.startswith("rasterio")
        if not (isinstance(error, OSError) or from_gdal or is_remote(target)):
            raise
        cause = getattr(error, "strerror", None) or scrubbed(str(error))
        raise OutputError(
            f"cannot write {shown(target)}: {cause}; check its folder, access and free space"
        ) from None


def exists(target: str) -> bool:
    if not is_remote(target):
        return os.path.lexists(target)
    files, path = filesystem(target)
    with writing(target):
        return bool(files.exists(path))


def remove_tree(location: str) -> None:
    """Delete a folder or prefix by its exact name. fsspec's `rm` would read that as a pattern."""
    if not is_remote(location):
        with suppress(FileNotFoundError):
            shutil.rmtree(location)
        return
    files, path = filesystem(location)
    for keys in reversed(_keys_in_order(location)):  # what an interruption leaves must not open
        each(lambda key: files.rm_file(path + key), keys, remote=True)


def _keys_in_order(store: str) -> tuple[list[str], list[str], list[str]]:
    """The keys below a remote prefix: chunks, the metadata of arrays, and that of the whole."""
    files, path = filesystem(store)
    keys = [key.removeprefix(path) for key in files.find(path)]
    chunks = [key for key in keys if "/." not in key]
    arrays = [key for key in keys if "/." in key and not key.startswith("/.")]
    return chunks, arrays, [key for key in keys if key.startswith("/.")]


def check_target(target: str, inputs: Sequence[str], overwrite: bool) -> None:
    """Refuse an output that would destroy something, or has nowhere to go."""
    name = shown(target)
    if is_http(target) or is_virtual(target):
        raise OutputError(f"cannot write {name}: it is read-only; use a path or an s3:// URL")
    if not is_remote(target) and not Path(target).parent.is_dir():
        raise OutputError(f"cannot write {name}: its folder does not exist; create it first")
    lost = [target + ending for ending in sidecars.APPENDED if target + ending in inputs]
    if lost and target not in inputs:
        raise OutputError(
            f"{shown(lost[0])} is an input, and would be removed as a sidecar of {name}; "
            "choose another output"
        )
    if not exists(target):
        return
    mine = _identity(target)
    for location in inputs:
        theirs = _identity(location)
        if theirs == mine or theirs.startswith(mine + "/") or mine.startswith(theirs + "/"):
            raise OutputError(f"{name} is, holds or is part of the input; choose another output")
    with writing(target):
        if (members := _members(target)) is not None:
            like_a_map = suffix(target) == ".zarr" and members <= _MAP_MEMBERS
            if like_a_map and ".zgroup" not in members and exists(f"{_beside(target)}/copying"):
                return  # what an interrupted copy left
            if not (like_a_map and is_map_store(target)):
                raise OutputError(
                    f"{name} is a folder and not just a map that gpuhist wrote, so it is not "
                    "replaced; choose another output"
                )
    if not overwrite:
        raise OutputExistsError(f"{name} exists; use `overwrite=True` to replace it")


def _members(location: str) -> set[str] | None:
    """The names in a folder. None for a file."""
    if not is_remote(location):
        folder = Path(location)
        return {entry.name for entry in folder.iterdir()} if folder.is_dir() else None
    files, path = filesystem(location)
    if not files.isdir(path):
        return None
    return {entry.rpartition("/")[2] for entry in files.ls(path, detail=False)}


def is_map_store(location: str) -> bool:
    """Whether gpuhist wrote this Zarr store."""
    files, path = filesystem(location)
    for array in _MAP_ARRAYS:
        with suppress(FileNotFoundError, NotADirectoryError):
            attributes = files.cat_file(f"{path}/{array}/.zattrs")
            if b'"gpuhist_' in attributes or b'"class_colors"' in attributes:
                return True
    return False


def _beside(target: str) -> str:
    folder, _, name = target.replace(os.sep, "/").rpartition("/")
    return f"{folder}/.{name}.partial"


def _identity(location: str) -> str:
    """The same for two names of one file, and a prefix of that of anything inside it."""
    if is_remote(location):
        return shown(location)
    path = Path(os.path.realpath(container(location) or location))
    stats = [part.stat() for part in (*reversed(path.parents), path) if part.exists()]
    return "/".join(f"{stat.st_dev}:{stat.st_ino}" for stat in stats) + "?" * (not path.exists())


class Stage:
    """A locked, hidden folder for one output. What a killed run left there goes with it."""

    def __init__(self, target: str, overwrite: bool) -> None:
        self.target, self._overwrite = target, overwrite
        self.checks: list[Callable[[], None]] = []  # each may stop the publishing, by raising
        self.keep = False
        self.beside = _beside(target)
        self.folder = Path(self.beside)
        if is_remote(target):
            digest = hashlib.sha256(target.encode()).hexdigest()[:16]
            self.folder = Path(tempfile.gettempdir(), f"gpuhist-{digest}.partial")
        # Where files cannot be locked, two runs at least never write to one file.
        self.file = self.folder / f"new-{uuid.uuid4().hex[:8]}{suffix(target)}"
        self._lock: Any = None

    def __enter__(self) -> "Stage":
        import locket

        with writing(self.target):
            self.folder.mkdir(exist_ok=True)
            lock = locket.lock_file(self.folder / "lock", timeout=0)
            try:
                lock.acquire()
            except locket.LockError:
                raise OutputError(f"another run is writing {shown(self.target)}") from None
            except OSError:
                pass  # Lustre and NFS may offer no locks
            else:
                self._lock = lock
                for leftover in self.folder.glob("new*"):
                    leftover.unlink()
            self._restore()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._restore()
            if not self.keep:
                shutil.rmtree(self.folder, ignore_errors=True)
        if self._lock:
            self._lock.release()

    def _restore(self) -> None:
        """Put the old store back, if a run stopped between its two renames."""
        if (self.folder / "old").exists() and not exists(self.target):
            (self.folder / "old").rename(self.target)

    def publish_file(self) -> None:
        """Move `file`, and any sidecar that was written for it, into place."""
        staged, remote = str(self.file), is_remote(self.target)
        moves, present = {self.target: staged}, set(map(str, self.folder.iterdir()))
        for new, final in zip(sidecars.of(staged), sidecars.of(self.target), strict=True):
            if new in present:
                moves[final] = new
        if not remote:
            for new in moves.values():
                _flush(new)
        self._check()
        # An earlier file's would override the new one's place, mask or overviews.
        replaced = {final.lower() for final in moves}  # some file systems ignore case
        stale = [old for old in sidecars.present(self.target) if old.lower() not in replaced]
        for final, new in moves.items():
            if remote:
                files, path = filesystem(final)
                files.put_file(new, path)
            else:
                Path(new).replace(final)
        for old in stale:
            files, path = filesystem(old)
            with suppress(FileNotFoundError):
                files.rm_file(path)

    def publish_folder(self, built: str) -> None:
        if is_remote(self.target):
            self._copy(built)
            return
        with ThreadPoolExecutor(16) as pool:  # so that the disk can gather them
            list(pool.map(_flush, filesystem(built)[0].find(built)))
        self._check()
        shutil.rmtree(self.folder / "old", ignore_errors=True)
        if exists(self.target):
            Path(self.target).rename(self.folder / "old")
        Path(built).rename(self.target)

    def _copy(self, built: str) -> None:
        """Object stores cannot rename. Copying the metadata last keeps a half copy from opening."""
        (files, source), (_, path) = filesystem(built), filesystem(self.target)
        self._check()
        note = filesystem(f"{self.beside}/copying")[1]
        files.pipe_file(note, b"")
        remove_tree(self.target)
        for keys in _keys_in_order(built):
            each(lambda key: files.cp_file(source + key, path + key), keys, remote=True)
        with suppress(PermissionError):
            files.rm_file(note)

    def _check(self) -> None:
        for check in self.checks:
            check()
        check_target(self.target, (), self._overwrite)


class SharedStage(Stage):
    """For a single file, in the folder of a stage that is held already. Making a folder and a lock
    takes longer than a small map."""

    def __init__(self, target: str, overwrite: bool, folder: Path) -> None:
        super().__init__(target, overwrite)
        self.folder, self.file = folder, folder / f"new-{uuid.uuid4().hex}{suffix(target)}"

    def __enter__(self) -> "Stage":
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self.file.unlink()


def _flush(path: str) -> None:
    """Otherwise a crash could leave the new name on an empty file, and the old content gone."""
    with Path(path).open("r+b", buffering=0) as file:
        os.fsync(file.fileno())


def save_bytes(path: PathLike, content: bytes, overwrite: bool = True) -> None:
    """Write a small file, whole or not at all."""
    target = absolute(path)
    check_target(target, (), overwrite)
    with Stage(target, overwrite) as stage, writing(target):
        stage.file.write_bytes(content)
        stage.publish_file()


def load_bytes(path: PathLike, limit: int | None = None) -> bytes:
    """A file's content, or its first `limit` bytes."""
    location = absolute(path)
    with reading(shown(location)):
        if not is_remote(location):
            with Path(location).open("rb") as file:
                # Room for all that is asked for is set aside at once.
                return file.read(limit and min(limit, os.fstat(file.fileno()).st_size or limit))
        from gpuhist.io.storage.remote import requesting

        files, key = filesystem(location)
        with requesting(location):
            return bytes(files.cat_file(key, end=limit))
