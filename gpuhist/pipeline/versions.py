"""Which files lie behind an image, and text that changes when one of them does."""

import hashlib
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from stat import S_ISDIR
from typing import NamedTuple

from gpuhist.core.locations import (
    ZARR_DOCUMENTS,
    absolute,
    container,
    is_http,
    is_remote,
    is_virtual,
    shown,
    suffix,
)
from gpuhist.errors import GpuhistError, InputError
from gpuhist.io.storage.access import each, filesystem, reading
from gpuhist.io.storage.listing import is_zarr

_SAMPLES, _SAMPLE_BYTES = 4, 1 << 18


class Version(NamedTuple):
    text: str
    lasting: bool = True  # whether any change would show, so that a later run can rely on it
    changes: int = 0  # how often this process has seen a server switch versions


def with_members(files: Sequence[str]) -> list[str]:
    """Add what GDAL leaves out of its list: members of members, and their sidecars."""
    found, asked = dict.fromkeys(files), set[str]()
    waiting = [file for file in found if suffix(file) == ".vrt"]
    while waiting:
        asked.update(waiting)
        members: list[str] = []
        for file, listed in zip(waiting, each(_read_with, waiting), strict=True):
            found |= dict.fromkeys(listed)
            if suffix(file) == ".vrt":
                members += listed
        waiting = [member for member in dict.fromkeys(members) if member not in asked]
    return list(found)


def _read_with(location: str) -> list[str]:
    from gpuhist.io.datasets import Dataset

    # A sidecar does not open alone, and a bad member is reported when it is read.
    with suppress(InputError), reading(shown(location)):
        if is_remote(location) and suffix(location) != ".vrt":
            from gpuhist.io.storage.remote import GdalView

            return [] if is_zarr(location) else GdalView(location, {}).sidecars()
        if container(location):
            with closing(Dataset(location)) as dataset:
                return dataset.files()
    return []


def versions(files: Sequence[str]) -> list[Version]:
    return each(_version, files)


def _version(location: str) -> Version:
    if is_virtual(location) and is_remote(url := absolute(location)):
        # A VRT's member, which GDAL fetches itself, perhaps with rights that gpuhist lacks.
        with suppress(GpuhistError):
            return _version(url)
    elif stored := container(location):
        with reading(shown(location)), suppress(FileNotFoundError):
            return _remote_version(stored) if is_remote(stored) else _local_version(stored)
    return Version("unknown", lasting=False)


def _local_version(location: str) -> Version:
    from isal.isal_zlib import crc32

    path = os.path.realpath(location)
    stat = os.stat(path)  # noqa: PTH116 (faster)
    if S_ISDIR(stat.st_mode):
        return _digest(sorted(_chunk_stamps(path)))
    # Copying can keep a file's size and time, so its content has a say: all of a small one's.
    step = max(_SAMPLE_BYTES, (stat.st_size - _SAMPLE_BYTES) // (_SAMPLES - 1))
    checksum = 0
    with io.FileIO(path) as file:
        for offset in range(0, stat.st_size, step):
            file.seek(offset)
            checksum = crc32(file.read(_SAMPLE_BYTES), checksum)
    return _digest([path, stat.st_size, stat.st_mtime_ns, checksum])


def _chunk_stamps(store: str) -> Iterator[tuple[str, int, int, int]]:
    """There are too many to read. Their time of change, unlike the other, cannot be copied."""
    for folder, subfolders, names in os.walk(store):
        subfolders[:] = [name for name in subfolders if not name.endswith(".partial")]
        for name in names:
            if name in ZARR_DOCUMENTS or not name.startswith("."):
                stat = os.stat(f"{folder}/{name}")  # noqa: PTH116 (faster)
                yield f"{folder}/{name}", stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _digest(facts: object) -> Version:
    return Version(hashlib.sha256(repr(facts).encode()).hexdigest())


def _remote_version(location: str) -> Version:
    from gpuhist.io.storage.remote import requesting, zarr_document_infos

    files, path = filesystem(location)
    with requesting(location):
        entries = []
        if not is_zarr(location):
            entries = [files.info(path)]
        elif not is_http(location):
            with suppress(PermissionError):
                entries = list(files.find(path, detail=True).values())
        if not entries:  # the chunks cannot be listed
            entries = zarr_document_infos(location, ("zarr.json", ".zarray", ".zattrs"))
    keys = ("name", "size", "ETag", "LastModified")
    described = sorted([str(entry.get(key)) for key in keys] for entry in entries)
    dated = [entry.get("ETag") or entry.get("LastModified") for entry in entries]
    return _digest(described)._replace(
        lasting=bool(dated) and all(dated),
        changes=sum(entry.get("changes", 0) for entry in entries),
    )
