"""Opening rasterio datasets from any thread."""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import rasterio

from gpuhist.core.locations import is_remote, is_virtual, suffix

CACHE_BYTES = 64 << 20  # GDAL's own default is a share of the machine, whatever the budget

_lock = threading.Lock()
_shared = ExitStack()
_users = 0


@contextmanager
def gdal_settings() -> Iterator[None]:
    """Bound GDAL's cache, and accept plain pictures quietly, while any thread is inside."""
    global _users
    with _lock:
        if not _users:
            _shared.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            before = rasterio.env.get_gdal_config("GDAL_CACHEMAX")
            _shared.callback(rasterio.env.set_gdal_config, "GDAL_CACHEMAX", before)
            rasterio.env.set_gdal_config("GDAL_CACHEMAX", CACHE_BYTES)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _shared.close()


# By default, GDAL fills the rest of a truncated JPEG or PNG and goes on.
STRICT = {"GDAL_ERROR_ON_LIBJPEG_WARNING": True, "GDAL_PNG_WHOLE_IMAGE_OPTIM": False}


class Dataset:
    """A rasterio dataset, opened on first use. Handles do not pickle, so each task has its own.

    With `variable`, it is that variable of a NetCDF file. `known` gathers what a server has said
    of its files, so that the next dataset need not ask. Unless it must be `placed`, a TIFF's own
    CRS is not read, which takes PROJ longer than a small tile takes to decode.
    """

    def __init__(
        self,
        location: str,
        variable: str | None = None,
        known: dict[str, Any] | None = None,
        placed: bool = True,
    ) -> None:
        self._location, self._variable = location, variable
        self._known = {} if known is None else known
        skips = not placed and suffix(location) in (".tif", ".tiff")
        self._options = {"GEOREF_SOURCES": "PAM"} if skips else {}  # PAM is the .aux.xml
        self._handle: Any = None
        self._view: Any = None
        self._open = ExitStack()

    @contextmanager
    def use(self) -> Iterator[Any]:
        # Listing a folder of thousands of files for each of them is slower than asking by name.
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=True, **STRICT):
            try:
                if self._handle is None:
                    self._open.enter_context(gdal_settings())
                    self._handle = self._connect()
                    self._open.callback(self._handle.close)
                yield self._handle
            finally:
                if self._view is not None:
                    self._view.check()

    def close(self) -> None:
        self._open.close()

    @property
    def remote(self) -> tuple[int | None, bytes]:
        """The size of a remote file, and any first bytes that have come already."""
        view = self._view
        return (None, b"") if view is None else (int(view.size(view.path)), view.head)

    def sidecars(self) -> list[str]:
        """Of an open dataset. On disk, they include a VRT's members."""
        return list(self._handle.files[1:] if self._view is None else self._view.sidecars())

    def files(self) -> list[str]:
        """The locations of the file, its sidecars and its members."""
        with self.use() as file:
            names: list[str] = file.files
        if self._view is None:
            return names
        viewed = (re.fullmatch(r"/vsiriopener_\w+/(.*)", name) for name in names)
        return [
            self._view.location(inside[1]) if inside else name
            for name, inside in zip(names, viewed, strict=True)
        ]

    def _connect(self) -> Any:
        path = self._location
        if is_remote(path):
            from gpuhist.io.storage.remote import GdalView

            self._view = GdalView(path, self._known)
            return rasterio.open(self._view.path, opener=self._view, **self._options)
        if not is_virtual(path):
            Path(path).open("rb").close()  # the system says best what is wrong
        return rasterio.open(
            path if self._variable is None else f'NETCDF:"{path}":{self._variable}', **self._options
        )
