"""Sound files that are no raster, named for what they are."""

import zipfile
from pathlib import Path

from gpuhist.core.locations import is_remote, shown, suffix
from gpuhist.errors import InputError
from gpuhist.io.storage.listing import locations, names_files

_VECTORS = {".shp", ".gpkg", ".geojson", ".kml", ".kmz", ".gml", ".fgb", ".dxf", ".parquet"}
_BY_START = {
    b"LASF": "a point cloud; make a raster of it first",
    b"%PDF": "a PDF; export its image as a TIFF",
    b"\x93NUMPY": "a NumPy array; load it, and call gpuhist.segment",
    b"\x89HDF": "an HDF5 file whose arrays GDAL does not take for an image; make a VRT of one",
    b"\x1f\x8b": "a compressed archive; unpack it first",
    b"7z\xbc\xaf": "a compressed archive; unpack it first",
}


def refuse_other_kinds(location: str) -> None:
    if kind := _kind(location):
        raise InputError(f"{shown(location)} is {kind}") from None


def saved_histogram(inputs: object) -> str | None:
    """The location of a histogram, if that is the one input."""
    named = locations(inputs) if names_files(inputs) else []  # type: ignore[arg-type]
    return named[0] if len(named) == 1 and _is_histogram(named[0]) else None


def _is_histogram(location: str) -> bool:
    return {"header.npy", "counts.npy"} <= set(_members(location))


def _members(location: str) -> list[str]:
    try:
        with zipfile.ZipFile(location) as archive:
            return [Path(name).name for name in archive.namelist()]
    except (OSError, zipfile.BadZipFile):
        return []


def _kind(location: str) -> str | None:
    vector = "a vector file, not a raster; give the imagery"
    if suffix(location) in _VECTORS:
        return vector
    if is_remote(location) or not Path(location).is_file():
        return None
    if _is_histogram(location):
        return "a saved histogram, which has no pixels to label; give it to fit"
    if members := _members(location):
        zarr = {".zarray", ".zgroup", "zarr.json"} & set(members)
        return f"a {'zipped Zarr store' if zarr else 'zip archive'}; unpack it first"
    try:
        with Path(location).open("rb") as file:
            start = file.read(1024)
    except OSError:
        return None
    if b'"gpuhist-model"' in start:
        return "a gpuhist model; give it with `model`"
    if start.lstrip().startswith(b"{") and b'"Feature' in start:
        return vector
    if start[257:262] == b"ustar":
        return "a tar archive; unpack it first"
    return next((kind for mark, kind in _BY_START.items() if start.startswith(mark)), None)
