"""Paths and URLs: telling them apart, and showing them without their secrets."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from gpuhist.errors import OptionError

type PathLike = str | os.PathLike[str]

ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
ZARR_DOCUMENTS = (*ZARR_MARKS, ".zattrs", ".zmetadata")

_SCHEME = r"[a-zA-Z][a-zA-Z0-9+]+://"
_ARCHIVE = r"/vsi(?:zip|tar|gzip|7z|rar)/"
_VIRTUAL = (
    r"/vsi(?:zip|tar|gzip|7z|rar|mem|subfile|sparse|cached|crypt"
    r"|curl|s3|gs|az|adls|oss|swift|hdfs|webhdfs)(?:_streaming)?[/?]"
)


class Url(NamedTuple):
    """The parts of a URL as they were typed. `user` and `query` keep their @ and ?."""

    scheme: str
    user: str
    host: str
    path: str
    query: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.user}{self.host}{self.path}{self.query}"


def split(url: str) -> Url:
    """Unlike urlsplit, this knows that a password may hold a slash, and an object's key a #."""
    scheme, _, rest = url.partition("://")
    web = is_http(url)
    not_a_port = r"(?!\d*(?:[/?#]|$))" if web else ""
    found = re.match(rf"[^/:\[]*:{not_a_port}.*?@(?![^/]*@)|[^/?#]*@", rest)
    user = found[0] if found else ""
    rest = rest.removeprefix(user)
    if web:
        rest, mark, query = rest.partition("#")[0].partition("?")
        query = mark + query
    else:
        found = re.search(r"\?[\w.-]+=(?!.*\.\w{2,5}$).*", rest)  # parameters, and no file's name
        query = found[0] if found else ""
        rest = rest.removesuffix(query)
    host, slash, path = rest.partition("/")
    return Url(scheme.lower(), user, host, slash + path, query)


def is_remote(location: str) -> bool:
    return "://" in location and re.match(_SCHEME, location) is not None


def is_http(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def is_virtual(location: str) -> bool:
    """Whether only GDAL can open it, as with /vsizip/tiles.zip/a.tif."""
    return location.startswith("/vsi") and re.match(_VIRTUAL, location) is not None


def absolute(location: PathLike) -> str:
    """A location that means the same in any process."""
    if not isinstance(location, str | os.PathLike):
        raise OptionError(f"give a path or URL, not {location!r:.80}")
    text = os.fspath(location)
    if uri := re.match(r"file:(?://localhost(?=/)|//|(?=/))(.*)", text, re.IGNORECASE):
        text = uri[1] if os.path.lexists(uri[1]) else unquote(uri[1])
    text = re.sub(r"^/vsicurl(?:_streaming)?/(https?:)/+", r"\1//", text)
    text = re.sub(r"^/vsis3(?:_streaming)?/", "s3://", text)
    if is_remote(text):
        url = split(text)
        return str(url if url.query else url._replace(path=url.path.rstrip("/")))
    if relative := re.match(rf"({_ARCHIVE})(?![/{{]|vsi)(.*)", text):
        return relative[1] + absolute(relative[2])
    if is_virtual(text):
        return text
    return os.path.abspath(os.path.expanduser(text))  # noqa: PTH100, PTH111 (resolve follows links)


def container(location: str) -> str | None:
    """The file, folder or URL that holds a location, such as an archive. None if unknown."""
    if is_remote(location):
        return location
    path = location
    if is_virtual(location):
        path = re.sub(rf"^(?:{_ARCHIVE}\{{?)+", "", location).replace("}", "")
    if os.path.exists(path):  # noqa: PTH110 (it never raises)
        return path
    return next((str(above) for above in Path(path).parents if os.path.isfile(above)), None)  # noqa: PTH113


def shown(location: str) -> str:
    """A location without its user, password and query."""
    if is_virtual(location):
        return scrubbed(location).partition("?")[0]
    if not is_remote(location):
        return location
    return str(split(location)._replace(user="", query=""))


def scrubbed(message: str) -> str:
    """A library's message, with every URL in it as `shown`."""
    return re.sub(rf"{_SCHEME}[^\s'\"]+", lambda url: shown(url[0]), message)


@lru_cache(maxsize=64)
def suffix(location: str) -> str:
    return Path(shown(location)).suffix.lower()
