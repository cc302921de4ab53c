"""Paths and URLs: telling them apart, and showing them without their secrets."""

import os
import re
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from gpuhist.errors import OptionError, require_extra

PathLike: TypeAlias = str | os.PathLike[str]


def is_remote(location: str) -> bool:
    return re.match(r"[a-zA-Z][a-zA-Z0-9+]+://", location) is not None


def absolute(location: PathLike) -> str:
    """A location that means the same in any process."""
    text = os.fspath(location).removeprefix("file://")
    if is_remote(text):
        return text.rstrip("/")
    return os.path.abspath(Path(text).expanduser())  # noqa: PTH100 (resolve follows links)


def shown(location: str) -> str:
    """A location without its user, password and query."""
    if not is_remote(location):
        return location
    parts = urlsplit(location)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def scrubbed(message: str) -> str:
    """A library's message, with every URL in it as `shown`."""
    return re.sub(r"[a-zA-Z][a-zA-Z0-9+]+://[^\s'\"]+", lambda url: shown(url[0]), message)


def suffix(location: str) -> str:
    return Path(shown(location)).suffix.lower()


def filesystem(location: str) -> tuple[Any, str]:
    """The fsspec file system that holds a location, and its path there, free of secrets."""
    import fsspec

    if not is_remote(location):
        return fsspec.filesystem("file", auto_mkdir=True), location
    parts = urlsplit(location)
    if parts.scheme in ("http", "https"):
        require_extra("remote", "reading over HTTP", "aiohttp")
        from gpuhist.io.http import HttpFiles

        return HttpFiles(parts.netloc, parts.query), shown(location)
    if parts.scheme == "s3":
        require_extra("remote", "S3", "s3fs")
        if "@" in parts.netloc or parts.query:
            raise OptionError(f"give credentials for {shown(location)} in AWS_* variables")
    try:
        return tuple(fsspec.core.url_to_fs(location, use_listings_cache=False))
    except (ImportError, ValueError) as error:
        raise OptionError(f"cannot use {shown(location)}: {scrubbed(str(error))}") from None


def stamp(location: str) -> str:
    """Text that changes when a file, or any file in a folder, does."""
    if is_remote(location):
        files, path = filesystem(location)
        entries = files.find(path, detail=True).values()
        keys = ("name", "size", "ETag", "LastModified")
        return repr(sorted(tuple(str(entry.get(key)) for key in keys) for entry in entries))
    root = Path(location)
    paths = sorted(filter(Path.is_file, root.rglob("*"))) if root.is_dir() else [root]
    stats = ((path.relative_to(root).as_posix(), path.stat()) for path in paths)
    return repr([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats])
