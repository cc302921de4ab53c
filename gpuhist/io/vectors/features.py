"""One layer of a vector file, or a GeoDataFrame: its shapes, its columns and its CRS."""

import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpuhist.core.blocks import HostArray
from gpuhist.core.locations import absolute, is_remote, is_virtual, scrubbed, shown, split
from gpuhist.errors import InputError, MissingInputError, OddAnswerError, OptionError, require_extra
from gpuhist.io.storage.access import filesystem

_FORMATS = "gpkg|shp|geojson|geojsonl|json|fgb|gml|kml|kmz|gpx|sqlite|gdb|zip|tab|mif|dxf|csv"
_FILE_AND_LAYER = re.compile(rf"(.+\.(?:{_FORMATS}))(?:/([^/]+))?", re.IGNORECASE)
_COMPANIONS = {
    ".shp": (".shx", ".dbf", ".prj", ".cpg"),
    ".tab": (".dat", ".map", ".id"),
    ".mif": (".mid",),
    ".csv": (".prj", ".csvt"),
}
_ROW_NUMBERS = ("", "fid", "ogc_fid", "objectid")  # what formats call a key that is not the user's
_CSV_OPTIONS = {"X_POSSIBLE_NAMES": "x,lon*,easting", "Y_POSSIBLE_NAMES": "y,lat*,northing"}


@dataclass(frozen=True)
class Features:
    name: str  # fit to show: no credentials
    shapes: HostArray  # of shapely geometries, with None for a missing one
    columns: Any  # a pyarrow Table, with a row for each shape
    crs: str | None
    files: tuple[str, ...] = ()


def is_frame(given: object) -> bool:
    """Whether this is a GeoDataFrame or a GeoSeries, without importing geopandas."""
    return hasattr(type(given), "geometry") and hasattr(type(given), "to_crs")


def is_vector(given: object) -> bool:
    """Whether this is a GeoDataFrame, or is named as vector files usually are."""
    if not isinstance(given, str | os.PathLike):
        return is_frame(given)
    found = _FILE_AND_LAYER.fullmatch(shown(absolute(given)))
    return found is not None and not re.search(r"\.(tiff?|png|jp2|vrt|zarr)$", found[2] or "", re.I)


def read_features(given: Any, role: str) -> Features:
    """`role` is the option that gave it, for messages."""
    require_extra("vector", f"`{role}`", "pyogrio", "shapely", "pyarrow")
    if is_frame(given):
        return _of_frame(given, f"the GeoDataFrame in `{role}`")
    if not isinstance(given, str | os.PathLike):
        raise OptionError(
            f"`{role}` takes a vector file or a GeoDataFrame, not a {type(given).__name__}"
        )
    location, layer = _file_and_layer(absolute(given))
    with _on_disk(location) as (path, files), _reading(shown(location)):
        layer = _chosen_layer(path, layer, shown(location))
        return Features(shown(absolute(given)), *_read_layer(path, layer), files)


def _file_and_layer(location: str) -> tuple[str, str | None]:
    if is_remote(location) or is_virtual(location):
        found = _FILE_AND_LAYER.fullmatch(shown(location))
        if not (found and found[2]):
            return location, None
        if is_virtual(location):
            return found[1], found[2]
        url = split(location)
        return str(url._replace(path=url.path.removesuffix(f"/{found[2]}"))), found[2]
    path = Path(location)
    if path.exists():
        return location, None
    for above in path.parents:
        if above.is_file() or (above.is_dir() and above.suffix.lower() == ".gdb"):
            return str(above), path.relative_to(above).as_posix()
    raise MissingInputError(f"{location} does not exist; check the path")


@contextmanager
def _on_disk(location: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """A path for GDAL, and the files behind it. Remote ones come as rasters do, through fsspec."""
    path = Path(shown(location))
    endings = _COMPANIONS.get(path.suffix.lower(), ())
    if path.suffix.isupper():
        endings = tuple(ending.upper() for ending in endings)
    if not is_remote(location):
        companions = [path.with_suffix(ending) for ending in endings]
        yield location, (location, *(str(file) for file in companions if file.exists()))
        return
    from gpuhist.io.storage.staging import load_bytes

    with tempfile.TemporaryDirectory() as folder:
        copy, url, files = Path(folder, path.name), split(location), [location]
        copy.write_bytes(load_bytes(location))
        for ending in endings:
            companion = str(url._replace(path=url.path.removesuffix(path.suffix) + ending))
            storage, key = filesystem(companion)
            with suppress(OddAnswerError, PermissionError):
                if storage.exists(key):
                    copy.with_suffix(ending).write_bytes(load_bytes(companion))
                    files.append(companion)
        yield str(copy), tuple(files)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    from pyogrio.errors import DataLayerError, DataSourceError
    from shapely.errors import ShapelyError

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pyogrio")  # heights dropped, rings closed
            yield
    except (DataLayerError, DataSourceError, ShapelyError, OSError, UnicodeError) as error:
        cause = scrubbed(str(error)).partition(";")[0].rstrip(".")
        raise InputError(
            f"cannot read {name}: {cause}. It may be truncated, damaged or not a vector file"
        ) from None


def _chosen_layer(path: str, layer: str | None, name: str) -> str:
    import pyogrio

    # A table without geometry, such as QGIS's styles, is no choice.
    layers = [str(own) for own, geometry in pyogrio.list_layers(path) if geometry]
    if path.lower().endswith(".csv"):
        layers = [Path(path).stem]
    if not layers:
        raise InputError(f"{name} holds no layer of points or polygons")
    if layer in layers or (layer is None and len(layers) == 1):
        return layer or layers[0]
    cause = "has several layers" if layer is None else f"has no layer {layer!r}"
    raise InputError(f"{name} {cause}; choose one of {', '.join(layers)}, as in {name}/{layers[0]}")


def _read_layer(path: str, layer: str) -> tuple[HostArray, Any, str | None]:
    import pyarrow as pa
    import shapely
    from pyogrio import raw

    options = _CSV_OPTIONS if path.lower().endswith(".csv") else {}
    # Only the plain reader straightens curves, and only Arrow's keeps gaps in whole numbers.
    about, _, geometries, _ = raw.read(path, layer=layer, columns=[], force_2d=True, **options)
    if geometries is None:
        raise OSError("it has no coordinates")
    keyed, columns = raw.read_arrow(
        path, layer=layer, read_geometry=False, return_fids=True, **options
    )
    key, *fields = columns.column_names
    if fields and (key in fields or keyed["fid_column"].lower() in _ROW_NUMBERS):
        columns = columns.remove_column(0)
    columns = pa.table(list(map(_as_unicode, columns.columns)), columns.column_names)
    return shapely.from_wkb(geometries, on_invalid="fix"), columns, about["crs"]


def _as_unicode(column: Any) -> Any:
    """Text that declares no encoding and is not UTF-8 is Western, as old shapefiles are."""
    import pyarrow as pa

    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        stored = column.cast(pa.binary()).to_pylist()
        return pa.array([None if s is None else s.decode("cp1252", "replace") for s in stored])
    return column


def _of_frame(frame: Any, name: str) -> Features:
    import pyarrow as pa

    try:
        geometry = frame.geometry
    except AttributeError:
        raise InputError(f"{name} has no geometry; choose its column with set_geometry") from None
    own = {level: frame.index.get_level_values(level) for level in frame.index.names if level}
    if frame.ndim == 2:
        own |= {key: column for key, column in frame.items() if column.dtype.name != "geometry"}
    columns = {}
    for key, column in (own or {"index": frame.index}).items():
        try:
            values = pa.array(column, from_pandas=True)
        except pa.ArrowException:  # values of several types
            values = pa.array(column.astype("string"), from_pandas=True)
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        columns[str(key)] = values
    crs = geometry.crs.to_wkt() if geometry.crs else None
    return Features(name, np.array(geometry, object), pa.table(columns), crs)
