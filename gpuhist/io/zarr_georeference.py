"""Georeferencing in Zarr attributes: the conventions of CF, rioxarray, GDAL and GeoZarr."""

import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from rasterio import CRS

from gpuhist.core.blocks import HostArray
from gpuhist.io.georeference import Georeference, Transform

Attributes = Mapping[str, Any]

_METRES = {
    **dict.fromkeys(("m", "meter", "metre"), 1.0),
    **dict.fromkeys(("km", "kilometer", "kilometre"), 1000.0),
    **dict.fromkeys(("ft", "foot", "feet", "international_foot"), 0.3048),
    **dict.fromkeys(("us_survey_foot", "us_survey_feet"), 1200 / 3937),
}
# Not zarr's default, Blosc, which some builds of GDAL lack.
_STORAGE = {"fill_value": None, "compressors": {"id": "zstd", "level": 1}}
_CONVENTIONS = {
    "proj": "f17cb550-5864-4468-aeb7-f3180cfb622f",
    "spatial": "689b58e2-cf7b-45e0-9fff-9cfc0883d6b4",
}


class _Axis(NamedTuple):
    """The coordinates along rows or columns, and how far rounding may have moved them."""

    values: HostArray
    slack: float

    def times(self, factor: float) -> "_Axis":
        return _Axis(self.values * factor, self.slack * factor)

    def fits(self, step: float, edge: float) -> bool:
        """Whether these are the centres of the pixels that begin at `edge`."""
        centers = edge + step * (np.arange(len(self.values)) + 0.5)
        return bool(np.abs(centers - self.values).max() <= max(abs(step) / 100, self.slack))

    def on_corners(self, step: float, edge: float) -> bool:
        """Whether these are corners of neighbouring pixels of that grid, in either order."""
        places = (self.values - edge) / step
        whole = np.round(places)
        slack = max(0.01, self.slack / abs(step))
        adjacent = (np.abs(np.diff(whole)) == 1).all()
        return bool(adjacent and np.abs(places - whole).max() <= slack < 0.25)


def read(
    attributes: Attributes, plane: tuple[str, str], sibling: Callable[[str], Any]
) -> Georeference:
    """From an array's attributes, the names of its y and x, and a look-up of arrays beside it."""
    holder = sibling(_grid_mapping(attributes.get("grid_mapping", "spatial_ref"), plane))
    mapping = {} if holder is None else dict(holder.attrs)
    y, x = map(sibling, plane)
    unit = None if x is None else _metres(x.attrs, mapping)
    crs = _crs(attributes, mapping, unit)

    transform = of_attributes = declared_transform(attributes) or _of_bounds(attributes)
    if text := mapping.get("GeoTransform"):
        c, a, b, f, d, e = map(float, text.split() if isinstance(text, str) else text)
        transform = a, b, c, d, e, f
    rotated = transform and (transform[1] or transform[3])
    if not rotated and _is_axis(x) and _is_axis(y):
        across, down = _unpacked(x), _unpacked(y)
        # GDAL writes "m" beside coordinates in feet, too.
        if unit and crs and crs.is_projected and not (unit == 1 and _fit(transform, across, down)):
            own_unit = crs.linear_units_factor[1]
            across = across.times(unit / own_unit)
            down = down.times((_metres(y.attrs, mapping) or unit) / own_unit)
        if of_attributes and not _fit(transform, across, down):
            across, down = _centered(of_attributes, across, down)
        # Cropping leaves a declared transform stale, so coordinates have the last word.
        if not _fit(transform, across, down):
            transform = _of_centers(across, down, transform)

    extras = attributes.get("gpuhist_control", {})
    return Georeference(
        crs.to_wkt() if crs else None,
        transform,
        tuple(extras.get("gcps", ())),
        extras.get("gcps_crs"),
        extras.get("rpcs"),
    )


def _grid_mapping(text: str, plane: tuple[str, str]) -> str:
    """The mapping's name. CF's long form, "utm: x y wgs84: lat lon", gives each its coordinates."""
    _, *listed = re.split(r"(\S+?)\s*:", text)
    for name, coordinates in zip(listed[::2], listed[1::2], strict=True):
        if set(plane) <= set(coordinates.split()):
            return str(name)
    return listed[0] if listed else text.strip()


def _crs(attributes: Attributes, mapping: Attributes, unit: float | None) -> Any:
    of_gdal = attributes.get("_CRS", {})
    candidates = [
        *map(mapping.get, ("crs_wkt", "spatial_ref")),
        *map(of_gdal.get, ("wkt", "projjson", "url")),
        *map(attributes.get, ("proj:wkt2", "proj:code", "proj:projjson", "proj:epsg", "crs")),
    ]
    found = next(filter(None, candidates), None)
    if found is None and "grid_mapping_name" in mapping:
        import pyproj

        # CF gives these in the unit of the coordinates, and pyproj takes them for metres.
        origin = mapping.keys() & {"false_easting", "false_northing"}
        in_metres = {key: mapping[key] * (unit or 1) for key in origin}
        found = pyproj.CRS.from_cf({**mapping, **in_metres}).to_wkt()
    return None if found is None else CRS.from_user_input(found)


def declared_transform(attributes: Attributes) -> Transform | None:
    """The transform among the attributes, from the corner of the first pixel."""
    for key in ("spatial:transform", "proj:transform", "transform"):
        with suppress(KeyError, TypeError, ValueError):  # `transform` may mean anything
            a, b, c, d, e, f, *last_row = map(float, attributes[key])
            if last_row not in ([], [0, 0, 1]) or a * e == b * d:
                continue
            if key == "spatial:transform" and attributes.get("spatial:registration") == "node":
                c, f = c - (a + b) / 2, f - (d + e) / 2
            return a, b, c, d, e, f
    return None


def _of_bounds(attributes: Attributes) -> Transform | None:
    """A north-up transform from GeoZarr's bounding box."""
    bounds, shape = attributes.get("spatial:bbox", ()), attributes.get("spatial:shape", ())
    nodes = attributes.get("spatial:registration") == "node"
    if len(bounds) != 4 or len(shape) != 2 or min(shape) <= nodes:
        return None
    left, bottom, right, top = map(float, bounds)
    width, height = (right - left) / (shape[1] - nodes), (top - bottom) / (shape[0] - nodes)
    if nodes:
        left, top = left - width / 2, top + height / 2
    return (width, 0.0, left, 0.0, -height, top) if width > 0 and height > 0 else None


def _is_axis(array: Any) -> bool:
    return array is not None and array.ndim == 1 and array.dtype.kind in "iuf"


def _unpacked(array: Any) -> _Axis:
    stored = np.asarray(array[:])
    scale = float(array.attrs.get("scale_factor", 1))
    values = stored.astype(np.float64) * scale + float(array.attrs.get("add_offset", 0))
    if stored.dtype.kind == "f":
        return _Axis(values, 2 * float(np.spacing(np.abs(stored).max())) * abs(scale))
    # Whole numbers with uneven steps were rounded, if they are packed.
    rounded = "scale_factor" in array.attrs and np.diff(stored.astype(np.int64), 2).any()
    return _Axis(values, abs(scale) if rounded else 0.0)


def _metres(attributes: Attributes, mapping: Attributes) -> float | None:
    """The length of a coordinate's unit, which may be a multiple: "0.3048 metre"."""
    units = str(attributes.get("units", "")).strip().lower()
    if units.startswith("rad"):  # a geostationary satellite's scan angle
        return float(mapping.get("perspective_point_height", 0)) or None
    found = re.fullmatch(r"(\d+\.?\d*)? *(\D+?)s?", units)
    metres = _METRES.get(found[2].replace(" ", "_")) if found else None
    return metres * float(found[1] or 1) if found and metres else None


def _fit(transform: Transform | None, across: _Axis, down: _Axis) -> bool:
    if transform is None:
        return False
    width, _, left, _, height, top = transform
    return across.fits(width, left) and down.fits(height, top)


def _centered(transform: Transform, across: _Axis, down: _Axis) -> tuple[_Axis, _Axis]:
    """Move coordinates to the centres if they are the transform's corners, as stackstac's are."""
    width, _, left, _, height, top = transform
    if width and height and across.on_corners(width, left) and down.on_corners(height, top):
        across = across._replace(values=across.values + width / 2)
        down = down._replace(values=down.values + height / 2)
    return across, down


def _of_centers(across: _Axis, down: _Axis, declared: Transform | None) -> Transform | None:
    """None for an irregular grid. Only a declared transform has the size of a lone pixel."""
    steps = [declared[0], declared[4]] if declared else [0.0, 0.0]
    for index, (values, _) in enumerate((across, down)):
        if len(values) > 1:
            steps[index] = float(values[-1] - values[0]) / (len(values) - 1)
    width, height = steps
    left, top = float(across.values[0]) - width / 2, float(down.values[0]) - height / 2
    transform = width, 0.0, left, 0.0, height, top
    return transform if width and height and _fit(transform, across, down) else None


def write(group: Any, shape: tuple[int, int], where: Georeference) -> dict[str, Any]:
    """Add coordinates and a grid mapping to a group. Returns the attributes for its images."""
    attributes: dict[str, Any] = {"_ARRAY_DIMENSIONS": ["y", "x"]}
    mapping: dict[str, Any] = {"_ARRAY_DIMENSIONS": []}
    axes: dict[str, Any] = {}
    conventions = []
    if where.crs:
        projection, axes = _as_cf(where.crs)
        mapping |= {**projection, "crs_wkt": where.crs, "spatial_ref": where.crs}
        modern = CRS.from_wkt(where.crs).to_wkt(version="WKT2_2019")
        attributes |= {"_CRS": {"wkt": where.crs}, "proj:wkt2": modern}
        conventions.append(_convention("proj"))
    if where.transform:
        a, b, c, d, e, f = where.transform
        mapping["GeoTransform"] = " ".join(map(repr, (c, a, b, f, d, e)))
        attributes |= {
            "spatial:transform": [a, b, c, d, e, f],
            "spatial:dimensions": ["y", "x"],
            "spatial:shape": list(shape),
            "spatial:registration": "pixel",
        }
        conventions.append(_convention("spatial"))
        if not (b or d):  # coordinates along two axes cannot express a rotation
            for name, size, step, edge in (("y", shape[0], e, f), ("x", shape[1], a, c)):
                described = {"_ARRAY_DIMENSIONS": [name], "axis": name.upper()}
                described |= axes.get(name.upper(), {})
                centers = edge + step * (np.arange(size) + 0.5)
                group.create_array(name, data=centers, attributes=described, **_STORAGE)
    if conventions:
        group.create_array("spatial_ref", shape=(), dtype="int32", attributes=mapping, **_STORAGE)[
            ...
        ] = 0
        attributes |= {"grid_mapping": "spatial_ref", "coordinates": "spatial_ref"}
        attributes["zarr_conventions"] = conventions
    if where.gcps or where.rpcs:
        control = {"gcps": list(where.gcps), "gcps_crs": where.gcps_crs, "rpcs": where.rpcs}
        attributes["gpuhist_control"] = control
    group.attrs["Conventions"] = "CF-1.10"
    return attributes


def _as_cf(wkt: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The attributes of the grid mapping, and those of the coordinates by their `axis`."""
    import pyproj

    crs = pyproj.CRS.from_wkt(wkt)
    axes = {axis["axis"]: axis for axis in crs.cs_to_cf()}
    # CF has no terms for some projections; `crs_wkt` then says it all.
    with suppress(KeyError), warnings.catch_warnings(action="ignore", category=UserWarning):
        return crs.to_cf(), axes
    return {}, axes


def _convention(name: str) -> dict[str, str]:
    repository = f"zarr-conventions/{name}"
    return {
        "name": name,
        "uuid": _CONVENTIONS[name],
        "schema_url": f"https://raw.githubusercontent.com/{repository}/refs/tags/v0.1/schema.json",
        "spec_url": f"https://github.com/{repository}/blob/v0.1/README.md",
    }
