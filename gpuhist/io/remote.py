"""Remote files for tifffile and GDAL, through fsspec: one set of credentials and retries."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rasterio.abc import FileContainer

from gpuhist.errors import GpuhistError, StorageError
from gpuhist.io.locations import absolute, filesystem, scrubbed, shown, split

_READ_AHEAD = 1 << 16


@contextmanager
def requesting(location: str) -> Iterator[None]:
    """Report what a storage library raises once its own retries are spent."""
    try:
        yield
    except (GpuhistError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise StorageError(f"cannot reach {shown(location)}: {scrubbed(str(error))}") from None


class RemoteFile(io.RawIOBase):
    """A seekable file in which every read is one ranged request."""

    def __init__(self, files: Any, path: str, size: int) -> None:
        self._files, self._path, self._size, self._position = files, path, size, 0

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
        with requesting(self._path):
            data = self._files.cat_file(self._path, start=self._position, end=end)
        memoryview(buffer)[: len(data)] = data
        self._position += len(data)
        return len(data)


def open_remote(location: str, size: int | None = None) -> io.BufferedReader:
    files, path = filesystem(location)
    with requesting(location):
        raw = RemoteFile(files, path, files.size(path) if size is None else size)
    return io.BufferedReader(raw, _READ_AHEAD)


class GdalView(FileContainer):  # type: ignore[misc]
    """A remote file and its sidecars, as GDAL's virtual file system.

    GDAL would take a failed request for a missing mask or world file, and go on. So failures
    are kept here, and `check` raises them.
    """

    def __init__(self, location: str) -> None:
        self._location = location
        self._files, path = filesystem(location)
        scheme, separator, rest = path.rpartition("://")
        self._prefix, self.path = scheme + separator, rest
        with requesting(location):
            self._sizes: dict[str, int | None] = {rest: self._files.size(path)}
        self._failures: list[OSError] = []

    def location(self, name: str) -> str:
        """Where a file lies, from the name that GDAL lists it by."""
        if not name.startswith("/vsiriopener"):
            return absolute(name)
        path = name.split("/", 2)[2]
        return str(split(self._location)._replace(path="/" + path.partition("/")[2]))

    def check(self) -> None:
        if self._failures:
            raise self._failures[0]

    def size(self, path: str) -> int:
        if path not in self._sizes:
            self._sizes[path] = None
            try:
                with requesting(self._prefix + path):
                    self._sizes[path] = self._files.size(self._prefix + path)
            except StorageError as error:
                self._failures.append(error)
            except (FileNotFoundError, PermissionError):  # a signed URL grants one file only
                pass
        return self._sizes[path] or 0

    def isfile(self, path: str) -> bool:
        return path.startswith(self.path.partition("/")[0] + "/") and self.size(path) > 0

    def open(self, path: str, mode: str = "rb", **_: Any) -> io.BufferedReader:
        if not self.isfile(path):
            raise FileNotFoundError(path)
        failures = self._failures

        class Recorded(RemoteFile):
            def readinto(self, buffer: Any) -> int:
                try:
                    return 0 if failures else super().readinto(buffer)
                except OSError as error:
                    failures.append(error)
                    return 0

        raw = Recorded(self._files, self._prefix + path, self.size(path))
        return io.BufferedReader(raw, _READ_AHEAD)

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return []

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)
