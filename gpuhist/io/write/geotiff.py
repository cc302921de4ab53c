"""Georeferencing as TIFF tags."""

import tempfile
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
import tifffile

from gpuhist.io.datasets import gdal_settings
from gpuhist.io.georeference import Georeference, Transform
from gpuhist.io.write.tiff_header import Tags

_PIXEL_SCALE, _TIE_POINTS, _MATRIX, _RPCS = 33550, 33922, 34264, 50844
_KEYS, _KEY_NUMBERS, _KEY_TEXT = 34735, 34736, 34737
_NUMBERS = {_KEYS: "<u2"} | dict.fromkeys(
    (_PIXEL_SCALE, _TIE_POINTS, _MATRIX, _KEY_NUMBERS, _RPCS), "<f8"
)


class Encoded(NamedTuple):
    tags: Tags
    sidecar: bytes  # what TIFF cannot hold, if anything


def encoded(georeference: Georeference) -> Encoded:
    if georeference.gcps or georeference.rpcs:
        return _by_gdal(georeference)
    tags, sidecar = _of_crs(georeference.crs) if georeference.crs else Encoded({}, b"")
    if georeference.transform:
        tags = {**tags, **_of_transform(georeference.transform)}
    return Encoded(tags, sidecar)


def _of_transform(transform: Transform) -> Tags:
    a, b, c, d, e, f = transform
    if b == d == 0 and e < 0:
        return {
            _PIXEL_SCALE: np.array([a, -e, 0], "<f8"),
            _TIE_POINTS: np.array([0, 0, 0, c, f, 0], "<f8"),
        }
    return {_MATRIX: np.array([[a, b, 0, c], [d, e, 0, f], [0, 0, 0, 0], [0, 0, 0, 1]], "<f8")}


@lru_cache(maxsize=128)
def _of_crs(crs: str) -> Encoded:
    """The tiles of a survey share this, and it takes GDAL longer than a tile takes to decode."""
    return _by_gdal(Georeference(crs=crs))


def _by_gdal(georeference: Georeference) -> Encoded:
    """What GDAL writes for a file of one pixel."""
    profile = {"driver": "GTiff", "width": 1, "height": 1, "count": 1, "dtype": "uint8"}
    with tempfile.TemporaryDirectory() as folder:
        path, sidecar = Path(folder, "probe.tif"), Path(folder, "probe.tif.aux.xml")
        with gdal_settings(), rasterio.open(path, "w", **profile) as probe:
            georeference.apply_to(probe)
        with tifffile.TiffFile(path) as tiff:
            stored = {tag.code: tag.astuple()[3] for tag in tiff.pages.first.tags}
        tags = {
            code: value.rstrip(b"\0") if code == _KEY_TEXT else np.frombuffer(value, _NUMBERS[code])
            for code, value in stored.items()
            if code in (*_NUMBERS, _KEY_TEXT)
        }
        return Encoded(tags, sidecar.read_bytes() if sidecar.exists() else b"")
