"""From what the user names to the locations of images: files, folders, stores and URLs."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuhist.errors import InputError, OptionError
from gpuhist.io.locations import PathLike, absolute, filesystem, is_remote, shown, suffix
from gpuhist.io.source import reading

Inputs = PathLike | Iterable[PathLike]

# What a folder is searched for. A file that is named outright may be called anything.
IMAGE_SUFFIXES = {".tif", ".tiff", ".gtiff", ".btf", ".jp2", ".j2k", ".png", ".jpg", ".jpeg"}
IMAGE_SUFFIXES |= {".webp", ".bmp", ".img", ".zarr"}
ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")


def names_files(value: object) -> bool:
    items = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(item, str | os.PathLike) for item in items)


def locations(inputs: Inputs) -> list[str]:
    listed = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not names_files(listed):
        raise OptionError("give one or more paths or URLs; for an array, use gpuhist.segment")
    return [absolute(item) for item in listed]


def is_zarr(location: str) -> bool:
    if is_remote(location):
        return re.search(r"\.zarr(/|$)", shown(location), re.IGNORECASE) is not None
    return any(Path(location, mark).is_file() for mark in ZARR_MARKS)


def expand(inputs: Inputs, skip: str | None = None) -> list[str]:
    """The images named, in order; a folder's in order of path, without the folder `skip`."""
    found: dict[str, None] = {}
    for location in locations(inputs):
        images = [location]
        if not is_zarr(location) and (not is_remote(location) or not suffix(location)):
            with reading(shown(location)):
                images = sorted(_search(location, skip))
        if not images:
            kinds = " ".join(sorted(IMAGE_SUFFIXES))
            raise InputError(f"the folder {shown(location)} holds no images ({kinds})")
        found |= dict.fromkeys(images)
    return list(found)


def _search(location: str, skip: str | None) -> Iterator[str]:
    if is_remote(location):
        from gpuhist.io.remote import requesting

        files, path = filesystem(location)
        with requesting(location):
            listed = [] if location.startswith("http") else files.ls(path, detail=True)
        entries = {
            files.unstrip_protocol(entry["name"]).rstrip("/"): entry["type"] == "directory"
            for entry in listed
        }
        if not entries or location in entries or any(e.endswith(ZARR_MARKS) for e in entries):
            yield location
            return
    elif Path(location).is_dir():
        entries = {str(entry): entry.is_dir() for entry in Path(location).iterdir()}
    else:
        yield location
        return
    for entry, is_folder in entries.items():
        if Path(entry).name.startswith(".") or entry == skip:
            continue
        if is_folder and not is_zarr(entry):
            yield from _search(entry, skip)
        elif is_folder or suffix(entry) in IMAGE_SUFFIXES:
            yield entry
