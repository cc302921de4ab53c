"""The ground that pixels cover."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpuhist.core.blocks import HostArray
from gpuhist.io.georeference import Georeference, Transform

_TOLERANCE = 0.01
_IN_PLANE = "Areas are measured in the map's plane."
_ZONE_RADIUS = 500_000  # metres from its meridian, where a zone's scale adds 0.6% to areas


class PixelArea(NamedTuple):
    square_metres: float | None  # None if it is unknown, or varies by more than 1%
    note: str  # how areas are found, or why they are not


def pixel_area(where: Georeference, shape: tuple[int, int]) -> PixelArea:
    areas, note = _measured(where.crs, where.transform, shape)
    if areas is None or not _all_close(areas, areas.mean()):
        return PixelArea(None, note)
    return PixelArea(float(areas.mean() if np.ptp(areas) else areas[0]), note)


def row_areas(where: Georeference, shape: tuple[int, int]) -> HostArray | None:
    """Square metres of a pixel in each row, read-only. `pixel_area` has the note on them."""
    areas, _ = _measured(where.crs, where.transform, shape)
    return None if areas is None else np.broadcast_to(areas, shape[:1])


@lru_cache(maxsize=4)
def _measured(
    wkt: str | None, transform: Transform | None, shape: tuple[int, int]
) -> tuple[HostArray | None, str]:
    """An area for each row, or one for all."""
    if not (wkt and transform):
        return None, "Areas are left out: the image lacks a CRS or a transform."
    a, b, _, d, e, _ = transform
    if _in_plain_zone(wkt, transform, shape):
        return np.array([abs(a * e - b * d)]), _IN_PLANE
    import pyproj

    crs = pyproj.CRS(wkt)
    in_plane = abs(a * e - b * d) * crs.axis_info[0].unit_conversion_factor ** 2
    if crs.geodetic_crs is None:
        return np.array([in_plane]), _IN_PLANE
    globe = _Globe(crs, transform)
    if (areas := globe.between_parallels(shape)) is not None:
        if crs.is_projected and np.allclose(areas, in_plane, rtol=1e-6, atol=0):
            return np.array([in_plane]), _IN_PLANE
        return areas, "Areas are measured on the ellipsoid, row by row."
    areas = globe.here_and_there(shape)
    if crs.is_projected and _all_close(areas, in_plane):
        return np.array([in_plane]), _IN_PLANE
    if _all_close(areas, areas.mean()):
        return np.array([areas.mean()]), "Areas are measured on the ellipsoid, within 1%."
    return None, (
        "Areas are left out: in this CRS a pixel's area varies by more than 1% across the image. "
        "Reproject it to an equal-area CRS."
    )


def _all_close(areas: HostArray, value: float) -> bool:
    return bool(value and np.isfinite(areas).all() and np.abs(areas / value - 1).max() < _TOLERANCE)


def _in_plain_zone(wkt: str, transform: Transform, shape: tuple[int, int]) -> bool:
    """Whether this is in UTM or its like, where the plane is right to 1% without asking PROJ."""
    found = re.search(
        r'PROJECTION\["Transverse_Mercator"\].*"scale_factor",([\d.]+)\],'
        r'PARAMETER\["false_easting",(-?[\d.]+)\],PARAMETER\[[^\]]*\],UNIT\["metre",1[,\]]',
        wkt,
    )
    if not found or abs(float(found[1]) - 1) > 0.001:
        return False
    a, b, c, *_ = transform
    eastings = [a * column + b * row + c for row in (0, shape[0]) for column in (0, shape[1])]
    return all(abs(easting - float(found[2])) <= _ZONE_RADIUS for easting in eastings)


class _Globe:
    """Where an image's pixels lie on the ellipsoid."""

    def __init__(self, crs: Any, transform: Transform) -> None:
        import pyproj

        self._transform, self._ellipsoid = transform, crs.get_geod()
        self._to_angles = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True)
        self._unit = crs.geodetic_crs.axis_info[0].unit_conversion_factor

    def _radians(self, rows: Any, columns: Any) -> HostArray:
        """Longitudes, and latitudes."""
        a, b, c, d, e, f = self._transform
        angles = self._to_angles.transform(a * columns + b * rows + c, d * columns + e * rows + f)
        return np.asarray(np.multiply(angles, self._unit))

    def between_parallels(self, shape: tuple[int, int]) -> HostArray | None:
        """Exact areas, if rows follow parallels and columns are evenly spaced meridians."""
        height, width = shape
        lons, lats = self._radians(*np.mgrid[0:height:3j, 0:width:9j])
        if not np.isfinite([lons, lats]).all():
            return None
        steps = np.diff(np.unwrap(lons))
        if np.ptp(lats, axis=1).max() > 1e-14 or np.ptp(steps) > 1e-14:
            return None
        if np.ptp(np.unwrap(lons, axis=0), axis=0).max() > 1e-14:
            return None
        edges = self._radians(np.arange(height + 1.0), 0)[1]
        sines = np.sin(edges.clip(-np.pi / 2, np.pi / 2))
        # Twice the area from the equator to each edge, for one radian and a polar radius of 1.
        eccentricity = np.sqrt(self._ellipsoid.es)
        stretched = np.arctanh(eccentricity * sines) / eccentricity if eccentricity else sines
        belts = sines / (1 - (eccentricity * sines) ** 2) + stretched
        pixel_width = abs(steps[0].sum()) / width
        return np.asarray(np.abs(np.diff(belts)) * pixel_width * self._ellipsoid.b**2 / 2)

    def here_and_there(self, shape: tuple[int, int]) -> HostArray:
        """A pixel's area at 25 places. Corners some pixels apart keep tiny ones precise."""
        side = min(100, min(shape) / 5)
        rows, columns = np.meshgrid(*(np.linspace(0, size - side, 5) for size in shape))
        rows = rows.reshape(-1, 1) + np.array([0, 0, 1, 1]) * side
        columns = columns.reshape(-1, 1) + np.array([0, 1, 1, 0]) * side
        rings = zip(*np.degrees(self._radians(rows, columns)), strict=True)
        patches = [self._ellipsoid.polygon_area_perimeter(*ring)[0] for ring in rings]
        return np.asarray(np.abs(patches) / side**2)
