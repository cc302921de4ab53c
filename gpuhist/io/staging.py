"""Outputs are built out of sight, and take their name only when they are complete."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuhist.errors import GpuhistError, OutputError, OutputExistsError
from gpuhist.io.inputs import ZARR_MARKS, is_zarr
from gpuhist.io.locations import PathLike, absolute, filesystem, is_remote, scrubbed, shown, suffix
from gpuhist.io.source import reading

# An earlier file's would override the new file's georeferencing, mask or overviews.
_SIDECARS = (".aux.xml", ".msk", ".ovr")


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
        return Path(target).exists() or Path(target).is_symlink()
    files, path = filesystem(target)
    with writing(target):
        return bool(files.exists(path))


def check_target(target: str, inputs: Iterable[str], overwrite: bool) -> None:
    """Refuse an output that would destroy something, or has nowhere to go."""
    name, remote = shown(target), is_remote(target)
    if target.startswith(("http://", "https://")):
        raise OutputError(f"cannot write {name}: HTTP is read-only; use a path or an s3:// URL")
    if not remote and not Path(target).parent.is_dir():
        raise OutputError(f"cannot write {name}: its folder does not exist; create it first")
    if not exists(target):
        return
    mine = _identity(target)
    for location in inputs:
        theirs = _identity(location)
        if theirs == mine or theirs.startswith(mine + "/") or mine.startswith(theirs + "/"):
            raise OutputError(f"{name} is, holds or is part of the input; choose another output")
    if remote:
        files, path = filesystem(target)
        folder = files.isdir(path)
        store = any(files.exists(f"{path}/{mark}") for mark in ZARR_MARKS)
    else:
        folder, store = Path(target).is_dir(), is_zarr(target)
    if folder and not (store and suffix(target) == ".zarr"):
        raise OutputError(f"{name} is a folder and not a Zarr store; choose another output")
    if not overwrite:
        raise OutputExistsError(f"{name} exists; use --overwrite to replace it")


def _identity(location: str) -> str:
    """The same for two names of one file, and a prefix of that of anything inside it."""
    if is_remote(location):
        return location
    path = Path(location).resolve()
    stats = [part.stat() for part in (*reversed(path.parents), path) if part.exists()]
    return "/".join(f"{stat.st_dev}:{stat.st_ino}" for stat in stats) + "?" * (not path.exists())


class Stage:
    """A locked, hidden folder for one output. What a killed run left there goes with it."""

    def __init__(
        self, target: str, overwrite: bool, before_publishing: Callable[[], None] = lambda: None
    ) -> None:
        self.target, self._overwrite = target, overwrite
        self._before_publishing = before_publishing
        self.keep = False
        parent, _, name = target.rpartition("/") if is_remote(target) else ("", "", "")
        if parent:
            self.beside = f"{parent}/.{name}.partial"
            digest = hashlib.sha256(target.encode()).hexdigest()[:16]
            self.folder = Path(tempfile.gettempdir(), f"gpuhist-{digest}.partial")
        else:
            self.folder = Path(target).with_name(f".{Path(target).name}.partial")
            self.beside = str(self.folder)
        self.file = self.folder / f"new{suffix(target)}"

    def __enter__(self) -> "Stage":
        import locket

        with writing(self.target):
            self.folder.mkdir(exist_ok=True)
            self._lock = locket.lock_file(self.folder / "lock", timeout=0)
            try:
                self._lock.acquire()
            except locket.LockError:
                raise OutputError(f"another run is writing {shown(self.target)}") from None
            if (self.folder / "old").exists() and not exists(self.target):
                (self.folder / "old").rename(self.target)  # a run died between its two renames
            for leftover in self.folder.glob("new*"):
                leftover.unlink()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.keep:
            shutil.rmtree(self.folder, ignore_errors=True)
        self._lock.release()

    def publish_file(self) -> None:
        """Move `file`, and any sidecar that GDAL wrote for it, into place."""
        self._before_publishing()
        check_target(self.target, (), self._overwrite)
        endings = [end for end in ("", *_SIDECARS) if Path(f"{self.file}{end}").exists()]
        stale = [end for end in _SIDECARS if end not in endings]
        if is_remote(self.target):
            files, path = filesystem(self.target)
            for ending in endings:
                files.put_file(f"{self.file}{ending}", path + ending)
            for ending in stale:
                with suppress(FileNotFoundError):
                    files.rm_file(path + ending)
            return
        for ending in endings:
            Path(f"{self.file}{ending}").replace(self.target + ending)
        for ending in stale:
            Path(self.target + ending).unlink(missing_ok=True)

    def publish_folder(self, built: str) -> None:
        self._before_publishing()
        check_target(self.target, (), self._overwrite)
        if not is_remote(self.target):
            shutil.rmtree(self.folder / "old", ignore_errors=True)
            if exists(self.target):
                Path(self.target).rename(self.folder / "old")
            Path(built).rename(self.target)
            return
        # Object stores cannot rename. Copying the metadata last keeps a half copy from opening.
        (files, source), (_, path) = filesystem(built), filesystem(self.target)
        keys = [key.removeprefix(source) for key in files.find(source)]
        if files.exists(path):
            files.rm(path, recursive=True)
        for is_metadata in (False, True):
            group = [key for key in keys if ("/." in key) == is_metadata]
            files.copy([source + key for key in group], [path + key for key in group])


def save_bytes(path: PathLike, content: bytes, overwrite: bool = True) -> None:
    """Write a small file, whole or not at all."""
    target = absolute(path)
    check_target(target, (), overwrite)
    with Stage(target, overwrite) as stage, writing(target):
        stage.file.write_bytes(content)
        stage.publish_file()


def load_bytes(path: PathLike) -> bytes:
    location = absolute(path)
    with reading(shown(location)):
        if not is_remote(location):
            return Path(location).read_bytes()
        files, key = filesystem(location)
        return bytes(files.cat_file(key))
