"""Files beside an image from which GDAL takes its place, its mask or its overviews."""

import os
from itertools import compress
from posixpath import basename, dirname, splitext

from gpuhist.core.locations import is_remote, suffix
from gpuhist.io.storage.access import each, filesystem

APPENDED = (".aux.xml", ".msk", ".ovr")
_WORLD_FILES = {".png": (".pgw", ".pngw"), ".tif": (".tfw", ".tifw"), ".tiff": (".tfw", ".tiffw")}
_ANY_FORMAT = ".wld"
_JOURNALS = ("-wal", "-shm", "-journal")  # SQLite would play an old file's into a new one


def of(path: str) -> list[str]:
    """The names that a file's sidecars may have."""
    if suffix(path) == ".gpkg":
        return [path + end for end in _JOURNALS]
    own = _WORLD_FILES.get(suffix(path))
    endings = (*own, _ANY_FORMAT) if own else ()
    stem = splitext(path)[0]
    return [path + end for end in APPENDED] + [
        stem + ending for end in endings for ending in (end, end.upper())
    ]


def shared_world_file(location: str) -> str:
    return splitext(location)[0] + _ANY_FORMAT


def present(location: str) -> list[str]:
    """The sidecars that exist, without a world file that may be another image's."""
    names = of(location)
    found = list(compress(names, each(_exists, names)))
    if not any(suffix(name) in (".tfw", _ANY_FORMAT) for name in found):
        return found
    files, path = filesystem(location)
    own = {basename(name) for name in (location, *found)}
    others = {
        suffix(name)
        for name in files.ls(dirname(path), detail=False)
        if splitext(name)[0] == splitext(path)[0] and basename(name) not in own
    }
    if others:
        found = [name for name in found if suffix(name) != _ANY_FORMAT]
    if others & {".tif", ".tiff"}:
        found = [name for name in found if suffix(name) != ".tfw"]
    return found


def _exists(location: str) -> bool:
    if not is_remote(location):
        return os.path.lexists(location)
    files, path = filesystem(location)
    return bool(files.exists(path))
