"""Georeferencing in Zarr attributes: the conventions of CF, rioxarray, GDAL and GeoZarr."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np
from rasterio import CRS, Affine

from gpuhist.io.georeference import Georeference, Transform


def read(
    attributes: Mapping[str, Any], plane: tuple[str, str], sibling: Callable[[str], Any]
) -> Georeference:
    """From an array's attributes, the names of its y and x, and a look-up of arrays beside it."""
    holder = sibling(attributes.get("grid_mapping", "spatial_ref"))
    mapping = {} if holder is None else dict(holder.attrs)
    declared = None
    if text := mapping.get("GeoTransform"):
        declared = tuple(Affine.from_gdal(*map(float, text.split())))[:6]
    elif listed := attributes.get("spatial:transform") or attributes.get("proj:transform"):
        declared = tuple(map(float, listed))[:6]
    transform = _reconciled(declared, *map(sibling, plane))
    extras = attributes.get("gpuhist_control", {})
    return Georeference(
        _crs(attributes, mapping),
        cast(Transform | None, transform),
        tuple(extras.get("gcps", ())),
        extras.get("gcps_crs"),
        extras.get("rpcs"),
    )


def _crs(attributes: Mapping[str, Any], mapping: Mapping[str, Any]) -> str | None:
    of_gdal = attributes.get("_CRS", {})
    candidates = [
        *map(mapping.get, ("crs_wkt", "spatial_ref")),
        *map(of_gdal.get, ("wkt", "projjson", "url")),
        *map(attributes.get, ("proj:wkt2", "proj:code", "proj:projjson", "proj:epsg", "crs")),
    ]
    found = next(filter(None, candidates), None)
    if found is None and "grid_mapping_name" in mapping:
        import pyproj

        found = pyproj.CRS.from_cf(dict(mapping)).to_wkt()
    return None if found is None else str(CRS.from_user_input(found).to_wkt())


def _reconciled(declared: tuple[float, ...] | None, y: Any, x: Any) -> tuple[float, ...] | None:
    """The declared transform, unless the coordinates disagree: cropping leaves it stale."""
    rotated = declared and (declared[1] or declared[3])
    if rotated or any(
        axis is None or axis.ndim != 1 or axis.dtype.kind not in "iuf" for axis in (y, x)
    ):
        return declared
    found, agrees = [], declared is not None
    for axis, known in ((x, declared and declared[0:3:2]), (y, declared and declared[4:6])):
        stored = axis[:]
        centers, places = stored.astype(np.float64), np.arange(len(stored)) + 0.5
        if len(centers) < 2 and not known:
            return None
        step = (centers[-1] - centers[0]) / (len(centers) - 1) if len(centers) > 1 else known[0]  # type: ignore[index]
        slack = max(abs(step) / 100, 2 * float(np.spacing(np.abs(stored).max())))
        edge = centers[0] - step / 2
        if not step or np.abs(edge + step * places - centers).max() > slack:
            return None  # an irregular grid has no transform
        if known and np.abs(known[1] + known[0] * places - centers).max() > slack:
            agrees = False
        found.append((float(step), float(edge)))
    (width, left), (height, top) = found
    return declared if agrees else (width, 0.0, left, 0.0, height, top)


def write(group: Any, shape: tuple[int, int], where: Georeference) -> dict[str, Any]:
    """Add coordinates and a grid mapping to a group. Returns the attributes for its images."""
    attributes: dict[str, Any] = {"_ARRAY_DIMENSIONS": ["y", "x"]}
    mapping: dict[str, Any] = {"_ARRAY_DIMENSIONS": []}
    if where.crs:
        mapping |= {"crs_wkt": where.crs, "spatial_ref": where.crs}
        modern = CRS.from_wkt(where.crs).to_wkt(version="WKT2_2019")
        attributes |= {"_CRS": {"wkt": where.crs}, "proj:wkt2": modern}
    if where.transform:
        a, b, c, d, e, f = where.transform
        mapping["GeoTransform"] = " ".join(map(repr, (c, a, b, f, d, e)))
        attributes |= {"spatial:transform": [a, b, c, d, e, f], "spatial:dimensions": ["y", "x"]}
        if not (b or d):  # coordinates along two axes cannot express a rotation
            for name, size, step, edge in (("y", shape[0], e, f), ("x", shape[1], a, c)):
                described = {"_ARRAY_DIMENSIONS": [name], "axis": name.upper()}
                centers = edge + step * (np.arange(size) + 0.5)
                group.create_array(name, data=centers, fill_value=None, attributes=described)
    if where.crs or where.transform:
        group.create_array(
            "spatial_ref", shape=(), dtype="int32", fill_value=None, attributes=mapping
        )[...] = 0
        attributes |= {"grid_mapping": "spatial_ref", "coordinates": "spatial_ref"}
    if where.gcps or where.rpcs:
        control = {"gcps": list(where.gcps), "gcps_crs": where.gcps_crs, "rpcs": where.rpcs}
        attributes["gpuhist_control"] = control
    return attributes
