"""From what the user names to the locations of images: files, folders, stores and URLs."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gpuhist.core.locations import ZARR_MARKS, PathLike, absolute, is_http, is_remote, shown, suffix
from gpuhist.errors import InputError, OddAnswerError, OptionError
from gpuhist.io.storage.access import filesystem, reading

Inputs = PathLike | Iterable[PathLike]

# What a folder is searched for. A file that is named outright may be called anything.
IMAGE_SUFFIXES = {".tif", ".tiff", ".gtiff", ".btf", ".jp2", ".j2k", ".png", ".jpg", ".jpeg"}
IMAGE_SUFFIXES |= {".webp", ".bmp", ".img", ".zarr"}


def names_files(value: object) -> bool:
    items = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(item, str | os.PathLike) for item in items)


def locations(inputs: Inputs) -> list[str]:
    listed = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not names_files(listed):
        raise OptionError("give one or more paths or URLs; for an array, use gpuhist.segment")
    return [absolute(item) for item in listed]


def is_zarr(location: str) -> bool:
    if not is_remote(location):
        return any(os.path.isfile(f"{location}/{mark}") for mark in ZARR_MARKS)  # noqa: PTH113 (it never raises)
    if suffix(location) in IMAGE_SUFFIXES | {".vrt"}:
        return suffix(location) == ".zarr"
    if is_http(location) and re.search(r"\.zarr/", shown(location), re.IGNORECASE):
        return True
    from gpuhist.io.storage.remote import zarr_documents

    return not _is_remote_file(location) and any(zarr_documents(location, ZARR_MARKS))


def _is_remote_file(location: str) -> bool:
    from gpuhist.io.storage.remote import requesting

    files, path = filesystem(location)
    with suppress(FileNotFoundError, PermissionError, OddAnswerError), requesting(location):
        found = files.info(path)
        # A web server may answer for a folder with a page.
        served = found.get("ranges", True) and not found.get("page")
        return bool(found["type"] == "file" and found["size"] and served)
    return False


def expand(inputs: Inputs) -> list[str]:
    """The images named, in order; a folder's in order of path."""
    found: dict[str, None] = {}
    for location in locations(inputs):
        with reading(shown(location)):
            search = _search_bucket if is_remote(location) else _search_disk
            images = sorted(search(location))
        if not images:
            kinds = " ".join(sorted(IMAGE_SUFFIXES))
            raise InputError(f"the folder {shown(location)} holds no images ({kinds})")
        found |= dict.fromkeys(images)
    return list(found)


def _search_disk(location: str) -> Iterator[str]:
    """Each folder is searched once, under its own name rather than that of a link to it."""
    if not os.path.isdir(location):  # noqa: PTH112 (it never raises)
        yield location
        return
    seen = set(Path(location).resolve().parents)
    waiting = deque([Path(location)])
    while waiting:
        folder = waiting.popleft()
        if folder.resolve() in seen:
            continue
        seen.add(folder.resolve())
        if is_zarr(str(folder)):
            yield str(folder)
            continue
        for entry in sorted(folder.iterdir()):
            if entry.name.startswith("."):
                continue
            if not entry.is_dir():
                if entry.suffix.lower() in IMAGE_SUFFIXES:
                    yield str(entry)
            elif entry.is_symlink():
                waiting.append(entry)
            else:
                waiting.appendleft(entry)


def _search_bucket(location: str) -> Iterator[str]:
    from gpuhist.io.storage.remote import requesting

    files, path = filesystem(location)
    listed = []
    if not is_http(location) and not _is_remote_file(location):
        # A store may be open to reading and not to listing.
        refused = (PermissionError,) if is_zarr(location) else ()
        with suppress(FileNotFoundError, *refused), requesting(location):
            listed = files.ls(path, detail=True)
    # A key that ends in a slash only marks its folder.
    entries = {entry["name"].rpartition("/")[2]: entry["type"] for entry in listed}
    if not entries or any(mark in entries for mark in ZARR_MARKS):
        yield location
        return
    for name, kind in entries.items():
        if not name or name.startswith("."):
            continue
        if kind == "directory":
            yield from _search_bucket(f"{location}/{name}")
        elif suffix(name) in IMAGE_SUFFIXES:
            yield f"{location}/{name}"
