"""Reaching a location, and saying why that failed."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from gpuhist.core.locations import is_http, is_remote, scrubbed, shown, split
from gpuhist.errors import GpuhistError, InputError, OptionError, require_extra

_REQUESTS_AT_ONCE = 32


def each[Answer](
    ask: Callable[[str], Answer], locations: Sequence[str], remote: bool = False
) -> list[Answer]:
    """An answer for each location. Servers are asked side by side."""
    if len(locations) < 2 or not (remote or any(map(is_remote, locations))):
        return [ask(location) for location in locations]
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(ask, locations))


def filesystem(location: str) -> tuple[Any, str]:
    """The fsspec file system that holds a location, and its path there, free of secrets."""
    import fsspec

    if not is_remote(location):
        return fsspec.filesystem("file", auto_mkdir=True), location
    url = split(location)
    if is_http(location):
        require_extra("remote", "reading over HTTP", "aiohttp")
        from gpuhist.io.storage.http import HttpFiles

        return HttpFiles(url.user + url.host, url.query[1:]), shown(location)
    if url.scheme == "s3":
        require_extra("remote", "S3", "s3fs")
        if url.user or url.query:
            raise OptionError(f"give credentials for {shown(location)} in AWS_* variables")
        from gpuhist.io.storage.s3 import connect

        return connect(), url.host + url.path
    try:
        return tuple(fsspec.core.url_to_fs(location, use_listings_cache=False))
    except (ImportError, ValueError) as error:
        raise OptionError(f"cannot use {shown(location)}: {scrubbed(str(error))}") from None


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Report whatever a decoder raises as one message that names the file."""
    try:
        yield
    except (GpuhistError, MemoryError):
        raise
    except (FileNotFoundError, PermissionError) as error:
        cause = error.strerror or type(error).__name__
        raise InputError(f"cannot open {name}: {cause}; check the path and its access") from None
    except Exception as error:
        cause = scrubbed(str(error.__cause__ or error)).rstrip(".") or type(error).__name__
        raise InputError(
            f"cannot read {name}: {cause}. It may be truncated, damaged or not a raster"
        ) from None
