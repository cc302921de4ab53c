"""The ground that one pixel covers."""

from typing import NamedTuple

import numpy as np

from gpuhist.io.georeference import Georeference

_TOLERANCE = 0.01


class PixelArea(NamedTuple):
    square_metres: float | None
    note: str  # how it was found, or why it was not


def pixel_area(where: Georeference, shape: tuple[int, int]) -> PixelArea:
    if not (where.crs and where.transform):
        return PixelArea(None, "Areas are left out: the image lacks a CRS or a transform.")
    import pyproj

    crs, (a, b, c, d, e, f) = pyproj.CRS(where.crs), where.transform
    unit = crs.axis_info[0].unit_conversion_factor
    on_map = PixelArea(abs(a * e - b * d) * unit**2, "Areas are measured in the map's plane.")
    if crs.geodetic_crs is None:
        return on_map

    # A pixel on the ellipsoid at nine places. Corners 100 pixels apart keep tiny ones precise.
    side = min(100, *shape)
    rows, columns = np.meshgrid(*(np.linspace(0, size - side, 3) for size in shape))
    rows = rows.reshape(-1, 1) + np.array([0, 0, 1, 1]) * side
    columns = columns.reshape(-1, 1) + np.array([0, 1, 1, 0]) * side
    to_angles = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True)
    angles = to_angles.transform(a * columns + b * rows + c, d * columns + e * rows + f)
    lons, lats = np.degrees(
        np.multiply(angles, crs.geodetic_crs.axis_info[0].unit_conversion_factor)
    )
    ellipsoid = crs.get_geod()
    assert ellipsoid
    patches = (ellipsoid.polygon_area_perimeter(*ring)[0] for ring in zip(lons, lats, strict=True))
    areas = np.abs(list(patches)) / side**2

    def close_to(value: float | None) -> bool:
        return bool(
            value and np.isfinite(areas).all() and np.abs(areas / value - 1).max() < _TOLERANCE
        )

    if crs.is_projected and close_to(on_map.square_metres):
        return on_map
    if close_to(areas.mean()) and np.ptp(lats) < 5:
        return PixelArea(float(areas.mean()), "Areas are measured on the ellipsoid, within 1%.")
    return PixelArea(
        None,
        "Areas are left out: in this CRS a pixel's area varies by more than 1% across the image. "
        "Reproject it to an equal-area CRS.",
    )
