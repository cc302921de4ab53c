import functools
import http.server
import shutil
import threading

import numpy as np
import pytest
import rasterio.features
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio import Affine

from gpuhist import InputError, Notice, OptionError
from gpuhist.core.blocks import Window
from gpuhist.io.read.opening import CLASS_MAP, open_mosaic
from gpuhist.io.vectors.features import is_vector, read_features
from gpuhist.io.vectors.placing import areas_on
from gpuhist.io.vectors.samples import read_samples
from tests.images import write
from tests.shapes import centres_in, frame, odd_shapes

SIZE = (90, 120)
WHOLE = Window(0, 0, *SIZE)


def grid(folder, **profile):
    path = write(folder / "grid.tif", np.ones(SIZE, np.uint8), **profile)
    return open_mosaic(path, CLASS_MAP).raster


@pytest.fixture(scope="module")
def raster(tmp_path_factory):
    return grid(tmp_path_factory.mktemp("grid"))


def placed(given, raster):
    return areas_on(read_features(given, "zones"), raster)


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(20, 120), st.integers(20, 120), st.sampled_from([2, 99]))
def test_each_shape_gets_the_pixels_that_geos_finds_in_any_tiling(raster, seed, rows, cols, most):
    shapes = odd_shapes(seed, SIZE)
    outlines = placed(frame(shapes), raster)
    found = np.zeros((len(shapes), *SIZE), int)
    for window in WHOLE.split(rows, cols):
        for layer in outlines.layers(window, most):
            owners = layer.owners[layer.places]
            found[:, *layer.window.slices] += owners == np.arange(len(shapes))[:, None, None]
        assert outlines.touch(window) or not found[:, *window.slices].any()
    assert np.array_equal(found, [centres_in(shape, SIZE) for shape in shapes])
    assert np.array_equal(outlines.inside(WHOLE), rasterio.features.rasterize(shapes, SIZE))


def test_centres_on_a_shared_edge_go_to_one_side(raster):
    squares = [shapely.box(x, y, x + 10, y + 10) for x in (0.5, 10.5) for y in (0.5, 10.5)]
    (layer,) = placed(frame(squares), raster).layers(WHOLE)
    assert np.bincount(layer.owners[layer.places].ravel()).tolist() == [100] * 4


@pytest.mark.parametrize(
    ("name", "crs"),
    [("a.gpkg", 3857), ("a.shp", 4326), ("a.geojson", 4326), ("a.fgb", 25833), ("a.shp.zip", 2154)],
)
def test_any_format_in_any_crs(tmp_path, raster, name, crs):
    shapes = odd_shapes(1, SIZE, 4)
    frame(shapes, plot=list("abcd")).to_crs(crs).to_file(tmp_path / name)
    assert is_vector(tmp_path / name)
    assert sorted(read_features(tmp_path / name, "zones").columns["plot"].to_pylist()) == [*"abcd"]
    expected = np.any([centres_in(shape, SIZE) for shape in shapes], axis=0)
    assert np.array_equal(placed(tmp_path / name, raster).inside(WHOLE), expected)


def test_old_text_keys_and_curves(tmp_path):
    plots = frame([shapely.box(1, 2, 5, 9)], id=[7], town=["Köln"])
    plots.to_file(tmp_path / "a.shp", encoding="latin1")
    (tmp_path / "a.cpg").unlink()
    plots.to_file(tmp_path / "a.geojson")
    plots.to_file(tmp_path / "a.gpkg", FID="id")
    for name in ("a.shp", "a.geojson", "a.gpkg"):
        columns = read_features(tmp_path / name, "zones").columns
        assert (columns.column_names, columns["town"].to_pylist()) == (["id", "town"], ["Köln"])
    (tmp_path / "b.csv").write_text('WKT,n\n"CURVEPOLYGON(CIRCULARSTRING(9 20,29 20,9 20))",1\n')
    inside = placed(tmp_path / "b.csv", grid(tmp_path, crs=None, transform=None)).inside(WHOLE)
    assert inside.sum() == pytest.approx(100 * np.pi, rel=0.01)


def test_a_shape_far_larger_than_the_crs_and_longitudes_to_360(tmp_path, raster):
    world = frame([shapely.box(-179, -80, 179, 80)], Affine.identity(), 4326)
    assert placed(world, raster).inside(WHOLE).all()
    pacific = grid(tmp_path, crs="EPSG:4326", transform=Affine(1, 0, 120, 0, -1, 45))
    west = frame([shapely.box(-170, 0, -160, 5)], Affine.identity(), 4326)
    assert placed(west, pacific).window == (40, 70, 45, 80)


def test_a_shapefile_on_a_server(tmp_path, raster):
    frame([shapely.box(1, 2, 5, 9)], plot=["a"]).to_file(tmp_path / "a.shp")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/a.shp"
            assert placed(url, raster).window == (2, 1, 9, 5)
        finally:
            server.shutdown()


def test_what_is_missing_or_ambiguous_lists_the_choices(tmp_path, raster):
    path, plots = tmp_path / "a.gpkg", frame([shapely.box(1, 2, 5, 9)], crop=["rye"], year=[2020])
    plots.to_file(path, layer="plots")
    plots.to_file(path, layer="fields")
    assert placed(path / "fields", raster).window == (2, 1, 9, 5)
    for wrong in (path, path / "roads"):
        with pytest.raises(InputError, match=r"plots, fields.*a\.gpkg/plots"):
            placed(wrong, raster)
    for field in (None, "kind"):
        with pytest.raises(OptionError, match="crop, year"):
            read_samples(plots, field, raster, "train")
    with pytest.raises(InputError, match=r"no CRS.*EPSG:32632.*EPSG:4326"):
        placed(plots.set_crs(None, allow_override=True), raster)
    with pytest.raises(InputError, match="lacks a CRS"):
        placed(plots, grid(tmp_path, crs=None))
    with pytest.raises(InputError, match="nothing in"):
        placed(plots.translate(1e4), raster)
    with pytest.raises(InputError, match="only points"):
        placed(plots.centroid, raster)
    with pytest.raises(InputError, match="does not exist"):
        placed(tmp_path / "b.gpkg", raster)
    with pytest.raises(InputError, match="not a vector file"):
        placed(shutil.copy(raster.files[0], tmp_path / "c.gpkg"), raster)


def test_samples_are_numbered_and_those_that_disagree_are_unknown(raster):
    shapes = [shapely.box(0, 0, 4, 2), shapely.box(3, 0, 6, 2), shapely.box(0, 0, 2, 2)]
    shapes += [*shapely.points([(100.5, 70.5), (0.5, 0.5), (900, 9), (1, 1)])]
    kinds = ["wood", "grass", "wood", "water", "grass", "ice", None]
    with pytest.warns(Notice, match="1 of the samples"):
        samples = read_samples(frame(shapes, kind=kinds).to_crs(4326), "KIND", raster, "train")
    assert samples.names == ("grass", "ice", "water", "wood")
    assert (samples.totals, samples.off_image) == ((2, 1, 1, 2), (0, 1, 0, 0))
    assert samples.windows(64, 64) == [(0, 0, 2, 6), (70, 100, 71, 101)]
    assert samples.read(Window(0, 0, 2, 7)).tolist() == [
        [0, 4, 4, 0, 1, 1, 0],
        [4, 4, 4, 0, 1, 1, 0],
    ]
    assert samples.read(Window(70, 99, 71, 101)).tolist() == [[0, 3]]

    assert read_samples(frame(shapes[:2], n=[40.0, 7.0]), None, raster, "train").numbers == (7, 40)
    with pytest.raises(InputError, match="1 to 255"):
        read_samples(frame(shapes[:2], n=[311, 7]), "n", raster, "train")
    with pytest.raises(InputError, match="whole numbers or names"):
        read_samples(frame(shapes[:2], n=[1.5, 7]), "n", raster, "train")
