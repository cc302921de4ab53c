"""Sieving and polygons without gpuhist: GDAL, through rasterio, on the whole map in memory.

python -m benchmarks.patch_peers sieve MAP OUTPUT PIXELS
python -m benchmarks.patch_peers polygons MAP OUTPUT
"""

import sys

import numpy as np
import rasterio
from rasterio import features

from benchmarks.peers import CORES, OUTPUT


def _load(source):
    with rasterio.open(source, num_threads=CORES) as file:
        return file.read(1), file.meta


def sieve(source, target, least):
    classes, meta = _load(source)
    features.sieve(classes, int(least), out=classes, mask=classes != 0)
    with rasterio.open(target, "w", num_threads=CORES, **meta, **OUTPUT) as file:
        file.write(classes, 1)
        halvings = ((max(classes.shape) - 1) // OUTPUT["blockxsize"]).bit_length()
        file.build_overviews([2 << level for level in range(halvings)])


def polygons(source, target):
    import pyogrio.raw
    import shapely.geometry

    classes, meta = _load(source)
    outlines, numbers = [], []
    for outline, number in features.shapes(classes, classes != 0, transform=meta["transform"]):
        outlines.append(shapely.geometry.shape(outline).wkb)
        numbers.append(number)
    pyogrio.raw.write(
        target,
        np.array(outlines, object),
        field_data=[np.array(numbers, int)],
        fields=["class"],
        geometry_type="Polygon",
        crs=meta["crs"].to_wkt(),
    )


if __name__ == "__main__":
    {"sieve": sieve, "polygons": polygons}[sys.argv[1]](*sys.argv[2:])
