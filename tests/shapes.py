"""Test shapes, their files, and the pixels that GEOS finds in them."""

import geopandas
import numpy as np
import shapely

from tests.images import CRS, TRANSFORM


def on_ground(shapes, transform=TRANSFORM):
    """From columns and rows."""
    return shapely.transform(shapes, lambda points: np.column_stack(transform @ tuple(points.T)))


def frame(shapes, transform=TRANSFORM, crs=CRS, **columns):
    return geopandas.GeoDataFrame(columns, geometry=on_ground(shapes, transform), crs=crs)


def centres_in(shape, size):
    rows, columns = np.indices(size) + 0.5
    inside = np.zeros(size, bool)
    for part in shapely.get_parts(shape):  # parts may overlap
        inside |= shapely.contains_xy(shapely.make_valid(part), columns, rows)
    return inside


def odd_shapes(seed, size, count=12):
    """Overlapping stars, rings, bow ties and pairs, of which some reach off the image."""
    random = np.random.default_rng(seed)

    def star(corners):
        angles = np.sort(random.uniform(0, 2 * np.pi, corners))
        radii = random.uniform(0.5, 1, corners) * random.uniform(2, max(size) / 2)
        centre = random.uniform(-0.1, 1.1, 2) * size[::-1]
        return shapely.Polygon(centre + (radii * [np.cos(angles), np.sin(angles)]).T)

    def ring():
        disc = shapely.Point(random.uniform(0, 1, 2) * size[::-1]).buffer(max(size) / 3, 40)
        return disc.difference(disc.buffer(-7.3))

    makers = [
        lambda: star(7),
        lambda: star(300),
        ring,
        lambda: shapely.Polygon(random.uniform(0, 1, (5, 2)) * size[::-1]),
        lambda: shapely.MultiPolygon([star(6), star(9)]),
    ]
    return [makers[index % len(makers)]() for index in range(count)]


def write_examples():
    """The vectors that the manual speaks of, for an image of 256 pixels a side."""
    frame([shapely.Point(120, 130).buffer(110)]).to_crs(4326).to_file("field.geojson")
    plots = [shapely.box(x, 100, x + 40, 160) for x in (50, 100, 150)]
    frame(plots, plot=["A", "B", "C"]).to_file("plots.gpkg")
    places = shapely.points(np.random.default_rng(0).uniform(0, 256, (60, 2)))
    frame(places, cover=["grass", "roof", "wood"] * 20).to_file("points.gpkg")
