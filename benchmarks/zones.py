"""`stats` by zone, beside exactextract. As a program, this is that peer: MAP ZONES OUTPUT."""

import sys

import geopandas
import numpy as np
import rasterio
import shapely

_PIXELS_A_ZONE = 12_500


def parcels(path, source):
    """Voronoi cells that cover the map."""
    with rasterio.open(source) as file:
        bounds, crs, count = file.bounds, file.crs, file.width * file.height // _PIXELS_A_ZONE
    seeds = shapely.multipoints(
        np.random.default_rng(0).uniform(bounds[:2], bounds[2:], (count, 2))
    )
    cells = shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=shapely.box(*bounds)))
    shapes = shapely.clip_by_rect(cells, *bounds)
    geopandas.GeoDataFrame({"parcel": range(count)}, geometry=shapes, crs=crs).to_file(path)
    return count


def zones(bench):
    # Imported here, so that the peer's process does not load gpuhist.
    from benchmarks.files import _beside, segment
    from benchmarks.tables import Table
    from benchmarks.timing import process

    source, shapes = bench.folder / "zoned.tif", bench.folder / "parcels.gpkg"
    segment(bench, bench.stored("JPEG tiles"), target=source.name, repeats=1)
    count, output = parcels(shapes, source), bench.folder / "zones.csv"
    options = "--zones", shapes, "-o", output, "--memory", "1GB", "--overwrite", "--quiet"
    ours = process("gpuhist", "stats", source, *options, repeats=bench.repeats)
    peer = process(__name__, source, shapes, output, repeats=bench.repeats)
    return Table(
        "Classes by zone", [{"zones": count, "peer": "exactextract", **_beside(ours, peer)}]
    )


def _peer(source, zone_file, output):
    from exactextract import exact_extract

    shapes, wanted = geopandas.read_file(zone_file), ["unique", "frac", "count"]
    found = exact_extract(source, shapes, wanted, strategy="raster-sequential", output="pandas")
    found.to_csv(output)


if __name__ == "__main__":
    _peer(*sys.argv[1:])
