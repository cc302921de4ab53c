import csv
import json
import subprocess
import sys
import warnings
from contextlib import ExitStack

import geopandas
import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio import Affine

import gpuhist
from gpuhist import InputError, Notice, OptionError, OutputError
from gpuhist.io.read import source
from tests.clusters import Cluster, until
from tests.images import noise, read, scene, write
from tests.shapes import centres_in, frame, odd_shapes

SIZE = (150, 203)
LABELS = noise(SIZE, "uint8") % 4
TILES = {"tiled": True, "blockxsize": 32, "blockysize": 48}


def expected_rows(labels, valid, shapes):
    rows = []
    for zone, shape in enumerate(shapes):
        found = np.unique(labels[valid & centres_in(shape, labels.shape)], return_counts=True)
        rows += [(zone, c, None, n, n / found[1].sum(), n / 4) for c, n in zip(*found, strict=True)]
    return rows


@settings(max_examples=12)
@given(
    st.integers(0, 999),
    st.sampled_from([("uint8", 1, 0), ("int16", 700, -1), ("float32", 1, np.nan), ("int32", 2, 9)]),
    st.sampled_from([TILES, {}]),
)
def test_rows_are_those_of_each_zone_alone(tmp_path_factory, seed, kind, layout):
    dtype, step, nodata = kind
    valid = noise(SIZE, "uint8", seed) > 30
    labels = np.where(valid, LABELS.astype(dtype) * step, nodata).astype(dtype)
    path = write(tmp_path_factory.mktemp("map") / "map.tif", labels, nodata=nodata, **layout)
    shapes = odd_shapes(seed, SIZE)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(source, "BLOCK_BYTES", 20_000)
        table = gpuhist.stats(path, zones=frame(shapes, plot=range(12)))
    assert list(table.rows()) == expected_rows(labels, valid & (labels != nodata), shapes)


def test_areas_in_degrees_are_geodesic(tmp_path):
    place = Affine(1, 0, -180, 0, -1, 90)
    labels = np.ones((180, 360), np.uint8)
    labels[:30] = 2
    path = write(tmp_path / "map.tif", labels, crs="EPSG:4326", transform=place)
    assert sum(gpuhist.stats(path)["area_m2"]) == pytest.approx(5.10065621724e14, rel=1e-9)
    zone = frame([shapely.box(190, 10, 200, 70)], place, 4326)
    parts = shapely.segmentize([shapely.box(10, 20, 20, 60), shapely.box(10, 60, 20, 80)], 0.01)
    areas = [pyproj.Geod(ellps="WGS84").geometry_area_perimeter(part)[0] for part in parts]
    assert gpuhist.stats(path, zones=zone)["area_m2"] == pytest.approx(areas, rel=1e-6)
    assert gpuhist.stats(path, within=zone)["area_m2"] == pytest.approx(areas, rel=1e-6)
    with pytest.warns(Notice, match="Areas are left out"):
        assert gpuhist.stats(write(tmp_path / "b.tif", labels, crs=None))["area_m2"] == [None] * 2


def test_the_zones_own_columns_come_through(tmp_path, cli):
    write(tmp_path / "map.tif", np.full(SIZE, 7, np.uint8))
    pair = shapely.MultiPolygon([shapely.box(0, 0, 2, 2), shapely.box(4, 0, 6, 2)])
    zones = frame(
        [pair, None, shapely.Polygon(), shapely.box(900, 0, 950, 9), shapely.box(0, 0, 1, 4)],
        Name=["=SUM(A1)", "b", "c", "d", "Köln"],
        zone_name=list("vwxyz"),
        code=geopandas.pd.array([2**60 + 1, 1, 2, 3, None], "Int64"),
        sown=geopandas.pd.to_datetime(["2026-04-01"] * 5),
    ).to_crs(4326)
    zones.to_file(tmp_path / "zones.gpkg")
    done = cli("stats", "map.tif", "--zones", "zones.gpkg", "-o", "out.csv", "--json")
    assert "3 of the 5 zones" in done.stderr
    assert [row["pixels"] for row in json.loads(done.stdout)["rows"]] == [8, 4]
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        header, first, second = csv.reader(file)
    assert header[:4] == ["zone_zone_Name", "zone_name", "code", "sown"]
    assert header[4:] == ["class", "name", "pixels", "share", "area_m2"]
    assert (first[:3], second[:3]) == (["'=SUM(A1)", "v", str(2**60 + 1)], ["Köln", "z", ""])

    zones = zones.iloc[[0, 4]].assign(fid=[5, 5], geom=[[1], [2]], gap=None)
    gpuhist.stats(tmp_path / "map.tif", tmp_path / "out.gpkg", zones=zones)
    stored = geopandas.read_file(tmp_path / "out.gpkg")
    assert stored[["fid", "pixels", "area_m2"]].to_numpy().tolist() == [[5, 8, 2], [5, 4, 1]]
    assert stored.crs == zones.crs
    assert shapely.equals(stored.geometry.array, zones.geometry.array).all()
    gpuhist.stats(tmp_path / "map.tif", tmp_path / "whole.gpkg")
    assert geopandas.read_file(tmp_path / "whole.gpkg")["pixels"].tolist() == [LABELS.size]


def test_no_input_is_replaced_and_a_failure_leaves_nothing(tmp_path):
    path, zones = write(tmp_path / "map.tif", LABELS), tmp_path / "zones.gpkg"
    frame([shapely.box(0, 0, 9, 9)], n=[1]).to_file(zones, layer="plots")
    for options in ({"zones": zones / "plots"}, {"within": zones}):
        with pytest.raises(OutputError, match="input"):
            gpuhist.stats(path, zones, overwrite=True, **options)
    with pytest.raises(OutputError, match="input"):
        gpuhist.evaluate(path, zones, zones, overwrite=True)
    with pytest.raises(OutputError, match="exists"):
        gpuhist.stats(path, zones)
    with pytest.raises(OptionError, match=r"\.csv or \.gpkg"):
        gpuhist.stats(path, tmp_path / "out.xlsx")
    with pytest.raises(InputError, match="no class map"):
        gpuhist.stats(write(path, noise(SIZE, "float32")), tmp_path / "out.csv")
    assert {file.name for file in tmp_path.iterdir()} == {"map.tif", "zones.gpkg"}


def test_a_cluster_gives_what_threads_give(tmp_path):
    image, shapes = write(tmp_path / "a.tif", scene()), odd_shapes(3, SIZE, 3)
    zones, done = frame(shapes, plot=range(3)), []
    with ExitStack() as stack:
        cluster = Cluster(tmp_path, stack)
        cluster.add_worker()
        until(cluster.client.nthreads)
        found = []
        for name, client in [("here.zarr", None), ("there.zarr", cluster.client)]:
            path, options = tmp_path / name, {"scheduler": client, "within": zones}
            made = gpuhist.segment_file(image, path, 3, method="gray", **options)
            assert gpuhist.stats(path, **options)["pixels"] == made.counts.tolist()
            table = gpuhist.stats(path, zones=zones, progress=lambda *_: done.append, **options)
            scores = gpuhist.evaluate(path, zones, field="plot", **options)
            found.append((table.to_dict(), scores.to_dict()))
            assert sum(done) == read(path).size * len(found)
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("absent", "told"), [("geopandas pandas", "Wrote"), ("pyogrio shapely pyarrow", "extra")]
)
def test_only_the_extra_is_needed(tmp_path, absent, told):
    write(tmp_path / "map.tif", LABELS)
    frame([shapely.box(0, 0, 9, 9)], plot=["a"]).to_file(tmp_path / "zones.shp")
    code = "from importlib.machinery import PathFinder as P; find = P.find_spec; "
    code += f"P.find_spec = lambda name, *a: None if name in {absent.split()} else find(name, *a); "
    code += "from gpuhist.cli import main; main()"
    command = [
        sys.executable,
        "-c",
        code,
        "stats",
        "map.tif",
        "--zones",
        "zones.shp",
        "-o",
        "a.gpkg",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert told in done.stderr
    assert "Traceback" not in done.stderr
