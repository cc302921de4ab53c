"""Knowing the tiles of one survey by their headers, so that GDAL describes only the first."""

import os
import time
from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from gpuhist.io.georeference import Transform

_TIE_POINT, _DOUBLE = 33922, 12
_OF_CHUNKS = {273, 279, 324, 325}  # the tags of their offsets and lengths
_MOST_CHUNKS, _LONGEST_TAG = 4096, 1 << 16
_TIFFS = (".tif", ".tiff")
_SETTLED_NS = 2 * 10**9  # a folder's time may be this coarse


class Header(NamedTuple):
    """All that GDAL would read of a file."""

    shared: Hashable
    tie_point: tuple[float, ...]

    def placed_like(self, other: "Header", transform: Transform) -> Transform | None:
        """This file's transform, if the other's plainly follows from its tie point."""
        a, b, c, d, e, f = transform
        if e >= 0 or other.tie_point != (0, 0, 0, c, f, 0):
            return None
        match self.tie_point:
            case (0, 0, 0, x, y, 0):
                return a, b, x, d, e, y
        return None


def stands_alone(path: str) -> bool:
    """Whether this is a TIFF with nothing beside it that could be a sidecar."""
    folder, name = os.path.split(path)
    stem, _, ending = name.lower().rpartition(".")
    if f".{ending}" not in _TIFFS or Path(path).is_symlink():
        return False
    changed = Path(folder).stat().st_mtime_ns
    return time.time_ns() - changed > _SETTLED_NS and stem not in _other_files(folder, changed)


@lru_cache(maxsize=16)
def _other_files(folder: str, changed: int) -> str:
    names = map(str.lower, os.listdir(folder))  # noqa: PTH208 (faster)
    return "/".join(name for name in names if not name.endswith(_TIFFS))


def header_of(file: IO[bytes], page: Any) -> Header | None:
    """Of a TIFF with one small page, which tifffile has listed."""
    if len(page.dataoffsets) > _MOST_CHUNKS or not page.is_only:
        return None
    values = {}
    for tag in page.tags:
        file.seek(tag.valueoffset)
        values[tag.code, tag.dtype] = file.read(min(tag.valuebytecount, _LONGEST_TAG))
        if tag.valuebytecount > _LONGEST_TAG:
            return None
    order = page.parent.byteorder
    tie_point = np.frombuffer(values.pop((_TIE_POINT, _DOUBLE), b""), f"{order}f8")
    shared = (item for item in values.items() if item[0][0] not in _OF_CHUNKS)
    return Header((order, *shared), tuple(tie_point.tolist()))
