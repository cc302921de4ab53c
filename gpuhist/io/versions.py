"""Which files lie behind an image, and text that changes when one of them does."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from gpuhist.errors import InputError
from gpuhist.io.inputs import ZARR_MARKS, is_zarr
from gpuhist.io.locations import container, each, filesystem, is_http, is_remote, shown, suffix
from gpuhist.io.source import reading


class Version(NamedTuple):
    text: str
    lasting: bool = True  # whether any change would show, so that a later run can rely on it
    changes: int = 0  # how often this process has seen a server switch versions


def with_members(files: Sequence[str]) -> list[str]:
    """Add what GDAL leaves out of its list: members of members, and their sidecars."""
    found = dict.fromkeys(files)
    unopened = [file for file in found if suffix(file) == ".vrt" or is_remote(file)]
    while unopened:
        new: list[str] = []
        for file, listed in zip(unopened, each(_listed_by_gdal, unopened), strict=True):
            if suffix(file) == ".vrt":
                new += (member for member in listed if member not in found)
            found |= dict.fromkeys(listed)
        unopened = new
    return list(found)


def _listed_by_gdal(location: str) -> list[str]:
    from gpuhist.io.datasets import Dataset

    # A sidecar does not open alone, and a bad member is reported when it is read.
    with suppress(InputError), reading(shown(location)), closing(Dataset(location)) as dataset:
        if not is_zarr(location):
            return dataset.files()
    return []


def versions(files: Sequence[str]) -> list[Version]:
    return each(_version, files)


def _version(location: str) -> Version:
    stored = container(location)
    if stored is None:
        return Version(shown(location), lasting=False)
    with reading(shown(location)):
        try:
            return _remote_version(stored) if is_remote(stored) else _local_version(stored)
        except FileNotFoundError:
            return Version("absent", lasting=False)


def _local_version(location: str) -> Version:
    digest = hashlib.sha256()
    for path in sorted(_files_in(os.path.realpath(location))):
        stat = os.stat(path)  # noqa: PTH116 (a store may have a million)
        # Copying can keep the time of modification, but not that of change.
        digest.update(repr((path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return Version(digest.hexdigest())


def _files_in(root: str) -> Iterator[str]:
    if not Path(root).is_dir():
        yield root
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if not name.endswith(".partial")]
        yield from (f"{folder}/{name}" for name in names)


def _remote_version(location: str) -> Version:
    from gpuhist.io.remote import requesting

    files, path = filesystem(location)
    with requesting(location):
        if not is_zarr(location):
            entries = [files.info(path)]
        elif is_http(location):  # which cannot list the chunks
            documents = (f"{path}/{name}" for name in (*ZARR_MARKS, ".zattrs"))
            entries = [files.info(url) for url in documents if files.isfile(url)]
        else:
            entries = list(files.find(path, detail=True).values())
    keys = ("name", "size", "ETag", "LastModified")
    described = sorted([str(entry.get(key)) for key in keys] for entry in entries)
    dated = [entry.get("ETag") or entry.get("LastModified") for entry in entries]
    return Version(
        hashlib.sha256(repr(described).encode()).hexdigest(),
        lasting=bool(dated) and all(dated),
        changes=sum(entry.get("changes", 0) for entry in entries),
    )
