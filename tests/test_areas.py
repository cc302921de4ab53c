import subprocess
import sys

import numpy as np
import pyproj
import pytest
from rasterio import CRS

from gpuhist.io.area import pixel_area, row_areas
from gpuhist.io.georeference import Georeference


def place(code, transform):
    return Georeference(CRS.from_user_input(code).to_wkt(), transform)


def geodesic_area(where, row, column):
    crs, (a, _, c, _, e, f) = pyproj.CRS(where.crs), where.transform
    along = np.linspace(0, 1, 200)
    x = c + a * (column + np.concatenate([along, along[::-1]]))
    y = f + e * (row + np.repeat([0, 1], 200))
    lons, lats = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(x, y)
    return abs(pyproj.Geod(ellps="WGS84").polygon_area_perimeter(lons, lats)[0])


@pytest.mark.parametrize(
    ("code", "transform", "tolerance"),
    [
        ("EPSG:4326", (1, 0, -180, 0, -1, 90), 1e-6),
        ("EPSG:4326", (0.5, 0, 170, 0, 0.25, -60), 1e-6),
        ("EPSG:4326", (1e-5, 0, 9, 0, -1e-5, 48), 1e-3),  # the reference rounds
        ("EPSG:3857", (5e4, 0, 0, 0, -5e4, 1e7), 1e-6),
        ("EPSG:3857", (30, 0, 1e6, 0, -30, 2000), 1e-5),
        ("EPSG:3395", (30, 0, 1e6, 0, -30, 6e6), 1e-5),
        ("EPSG:6933", (5e4, 0, 0, 0, -5e4, 6e6), 1e-6),
        ("EPSG:3035", (100, 0, 4e6, 0, -100, 3e6), 1e-5),
        ("EPSG:32632", (30, 0, 9.9e5, 0, -30, 1e6), 0.01),
        ("EPSG:2263", (30, 0, 1e6, 0, -30, 2e5), 0.01),
        ("EPSG:3413", (30, 0, 0, 0, -30, 0), 0.01),
    ],
)
def test_rows_have_their_geodesic_areas(code, transform, tolerance):
    where = place(code, transform)
    areas = row_areas(where, (180, 360))
    for row, column in [(0, 0), (1, 359), (90, 100), (179, 7)]:
        assert areas[row] == pytest.approx(geodesic_area(where, row, column), rel=tolerance)


def test_one_area_is_given_only_where_it_holds():
    assert pixel_area(place("EPSG:32632", (0.5, 0, 5e5, 0, -0.5, 5e6)), (9, 9))[0] == 0.25
    globe = pixel_area(place("EPSG:4326", (1, 0, -180, 0, -1, 90)), (180, 360))
    assert globe == (None, "Areas are measured on the ellipsoid, row by row.")
    far_from_its_zone = place("EPSG:32632", (1e4, 0, 5e5, 0, -1e4, 5e6))
    assert row_areas(far_from_its_zone, (200, 200)) is None
    assert row_areas(Georeference(), (9, 9)) is None


def test_utm_does_not_load_pyproj():
    where = place("EPSG:25832", (0.5, 0, 5e5, 0, -0.5, 5e6))
    code = "import sys; from gpuhist.io.area import *; "
    code += f"assert row_areas({where!r}, (2, 2))[1] == 0.25 and 'pyproj' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
