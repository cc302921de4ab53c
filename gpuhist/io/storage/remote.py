"""Remote files for tifffile and GDAL, through fsspec: one set of credentials and retries."""

import io
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import compress
from posixpath import normpath, splitext
from typing import Any

from rasterio.abc import FileContainer

from gpuhist.core.locations import is_http, scrubbed, shown, split, suffix
from gpuhist.errors import GpuhistError, InputError, OddAnswerError, StorageError
from gpuhist.io.storage.access import each, filesystem

_READ_AHEAD = 1 << 16
_ABSENT = (FileNotFoundError, PermissionError, OddAnswerError)  # a signed URL grants one file only
# What GDAL asks for beside any image, one after another. At the first, all are asked for at once.
_GUESSED_APPENDED = ".aux.xml .aux .AUX .msk .MSK"
_GUESSED = """.hdr .aux .AUX .xml .XML .IMD .imd .RPB .rpb .PVL .pvl .TXT .txt .RPC .rpc .pass .PASS
    _rpc.txt _RPC.TXT _metadata.txt _METADATA.txt _MTL.txt _MTL.TXT _metadata.xml _METADATA.XML"""
_NETCDF = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")
_OTHER_HDF = (".h5", ".hdf5", ".kea", ".bag")


@contextmanager
def requesting(location: str) -> Iterator[None]:
    """Report what a storage library raises once its own retries are spent."""
    try:
        yield
    except (GpuhistError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        cause = scrubbed(str(error))
        if type(error).__name__ == "NoCredentialsError":
            cause += "; give them in AWS_* variables, or for a public bucket set "
            cause += "AWS_NO_SIGN_REQUEST=YES"
        raise StorageError(f"cannot reach {shown(location)}: {cause}") from None


def zarr_documents(location: str, names: Sequence[str]) -> list[str]:
    """Those of the metadata files named that a store has."""
    files, path = filesystem(location)

    def is_there(name: str) -> bool:
        with suppress(FileNotFoundError), requesting(location):
            return files.cat_file(f"{path.rstrip('/')}/{name}") is not None
        return False

    return list(compress(names, each(is_there, names, remote=True)))


def zarr_document_infos(location: str, names: Sequence[str]) -> list[dict[str, Any]]:
    """What the server says of each of `zarr_documents`, in the same round of requests."""
    files, path = filesystem(location)
    with ThreadPoolExecutor(len(names)) as pool:
        infos = {name: pool.submit(files.info, f"{path.rstrip('/')}/{name}") for name in names}
        return [infos[name].result() for name in zarr_documents(location, names)]


class RemoteFile(io.RawIOBase):
    """A seekable file in which every read is one ranged request, unless its `head` is at hand."""

    def __init__(self, files: Any, path: str, size: int, head: bytes = b"") -> None:
        self._files, self._path, self._size, self._head, self._position = files, path, size, head, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        if end <= self._position:
            return 0
        if not (data := self._head[self._position : end]):
            with requesting(self._path):
                data = self._files.cat_file(self._path, start=self._position, end=end)
        memoryview(buffer)[: len(data)] = data
        self._position += len(data)
        return len(data)


def open_remote(location: str, size: int | None = None, head: bytes = b"") -> io.BufferedReader:
    files, path = filesystem(location)
    with requesting(location):
        raw = RemoteFile(files, path, files.size(path) if size is None else size, head)
    return io.BufferedReader(raw, _READ_AHEAD)


class GdalView(FileContainer):  # type: ignore[misc]
    """A remote file and its sidecars, as GDAL's virtual file system.

    GDAL would take a failed request for a missing mask or world file, and go on. So failures
    are kept here, and `check` raises them.
    """

    def __init__(self, location: str, found: dict[str, Any]) -> None:
        self._location, self._found = location, found
        self._files, path = filesystem(location)
        scheme, separator, rest = path.rpartition("://")
        self._prefix, self.path = scheme + separator, rest
        self.head = b""  # a web server can send it with its first answer
        if self.path not in found:
            asked = {"head": _READ_AHEAD} if is_http(location) else {}
            with requesting(location):
                found[self.path] = self._files.info(path, **asked)
            self.head = found[self.path].pop("head", b"")
        if not self._found[self.path].get("ranges", True):
            raise StorageError(
                f"the server of {shown(location)} does not serve byte ranges; download the file"
            )
        self._failures: list[Exception] = []

    def location(self, path: str) -> str:
        """The URL of a file in this view."""
        on_server = self._stored(path).removeprefix(self._prefix).partition("/")[2]
        return str(split(self._location)._replace(path=f"/{on_server}"))

    def sidecars(self) -> list[str]:
        """Those that can change values or validity, in far fewer requests than GDAL makes."""
        names = [self.path + ending for ending in (".aux.xml", ".msk", ".MSK")]
        names.append(splitext(self.path)[0] + ".hdr")
        self._ask(names)
        found = [self.location(name) for name in names if self.isfile(name)]
        self.check()
        return found

    def check(self) -> None:
        if self._failures:
            raise self._failures[0]

    def _belongs(self, path: str) -> bool:
        """GDAL also guesses names such as summary.txt, and rasterio asks for one called test."""
        if suffix(self._location) == ".vrt":
            return path.startswith(self.path.partition("/")[0] + "/")
        return path.startswith(splitext(self.path)[0])

    def _stored(self, path: str) -> str:
        return self._prefix + (normpath(path) if "/../" in path else path)

    def size(self, path: str) -> int:
        if path not in self._found and self._belongs(path):
            stem = splitext(self.path)[0]
            guesses = [self.path + ending for ending in _GUESSED_APPENDED.split()]
            guesses += [stem + ending for ending in _GUESSED.split()]
            self._ask(guesses if path in guesses else [path])
        return int(self._found.get(path, {"size": 0})["size"])

    def _ask(self, paths: Iterable[str]) -> None:
        def ask(path: str) -> None:
            try:
                found = {"size": 0}
                with suppress(*_ABSENT), requesting(self._stored(path)):
                    found = self._files.info(self._stored(path))
                self._found[path] = found
            except StorageError as error:
                self._failures.append(error)

        if not self._failures:
            each(ask, [path for path in paths if path not in self._found], remote=True)

    def isfile(self, path: str) -> bool:
        return self.size(path) > 0

    def open(self, path: str, mode: str = "rb", **_: Any) -> io.BufferedIOBase:
        if not self.isfile(path):
            raise FileNotFoundError(path)
        stored, failures = self._stored(path), self._failures
        if not self._found[path].get("ranges", True):  # some servers send small files only whole
            try:
                return io.BytesIO(self._files.cat_file(stored))
            except OSError as error:
                failures.append(error)
                return io.BytesIO()

        class Recorded(RemoteFile):
            def readinto(self, buffer: Any) -> int:
                try:
                    at_start = not self.tell()
                    count = 0 if failures else super().readinto(buffer)
                    if at_start and count:
                        _refuse_netcdf(stored, bytes(buffer[:4]))
                except (OSError, InputError) as error:
                    failures.append(error)
                    return 0
                return count

        head = self.head if path == self.path else b""
        return io.BufferedReader(Recorded(self._files, stored, self.size(path), head), _READ_AHEAD)

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return []

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)


def _refuse_netcdf(path: str, start: bytes) -> None:
    """GDAL would read it on a thread of its own, which waits for Python for ever."""
    if start in _NETCDF and suffix(path) not in _OTHER_HDF:
        raise InputError(f"{path} is NetCDF, which is read from disk only; download the file")
