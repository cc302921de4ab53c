import numpy as np
import pytest
import rasterio
import shapely
import tifffile

import gpuhist
from gpuhist.io.read import source
from tests.images import TRANSFORM, read, scene, write
from tests.shapes import centres_in, frame

SIZE = (700, 900)
FIELD = shapely.Polygon([(150.2, 140.3), (760.1, 150.4), (160.3, 560.2)]).difference(
    shapely.box(200, 200, 230, 240)
)
CROP = np.s_[140:560, 150:760]
TILES = {"tiled": True, "blockxsize": 64, "blockysize": 64, "compress": "deflate"}


def expected_labels(**options):
    return gpuhist.segment(scene(*SIZE), 4, mask=centres_in(FIELD, SIZE), **options)


@pytest.mark.parametrize(
    ("name", "profile", "output"),
    [("a.tif", TILES, "m.tif"), ("a.tif", {}, "m.zarr"), ("a.png", {"driver": "PNG"}, "m.tif")],
)
def test_only_pixels_inside_are_fitted_and_labelled(tmp_path, name, profile, output):
    image = write(tmp_path / name, scene(*SIZE), **profile)
    frame([FIELD]).to_crs(4326).to_file(tmp_path / "field.gpkg")
    options = {"method": "distance", "smooth": 3}
    gpuhist.segment_file(image, tmp_path / output, 4, within=tmp_path / "field.gpkg", **options)
    assert np.array_equal(read(tmp_path / output), expected_labels(**options)[CROP])
    if output == "m.tif":
        with rasterio.open(tmp_path / output) as file:
            assert file.transform == TRANSFORM @ TRANSFORM.translation(150, 140)


def test_tiles_outside_are_never_decoded(tmp_path):
    image = write(tmp_path / "a.tif", scene(*SIZE), nodata=0, **TILES)
    inside, content = centres_in(FIELD, SIZE), bytearray(image.read_bytes())
    with tifffile.TiffFile(image) as file:
        for index, start in enumerate(file.pages[0].dataoffsets):
            top, left = np.multiply(divmod(index, 15), 64)
            if not inside[top : top + 64, left : left + 64].any():
                content[start : start + 8] = bytes(8)
    image.write_bytes(content)
    with pytest.raises(gpuhist.InputError):
        gpuhist.fit(image, 4, method="gray")
    gpuhist.segment_file(image, tmp_path / "m.tif", 4, method="gray", within=frame([FIELD]))
    assert np.array_equal(read(tmp_path / "m.tif"), expected_labels(method="gray")[CROP])


def test_a_mosaic_of_several_blocks_with_a_mask(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 200_000)
    image, clear = scene(*SIZE), np.tri(*SIZE, k=300, dtype=np.uint8)
    halves = [
        write(tmp_path / f"{x}.tif", image[:, x : x + 450], transform=place, **TILES)
        for x, place in [(0, TRANSFORM), (450, TRANSFORM @ TRANSFORM.translation(450, 0))]
    ]
    options = {"method": "gray", "smooth": 5}
    mask = write(tmp_path / "mask.tif", clear)
    gpuhist.segment_file(halves, tmp_path / "m.tif", 4, within=frame([FIELD]), mask=mask, **options)
    expected = gpuhist.segment(image, 4, mask=centres_in(FIELD, SIZE) & (clear > 0), **options)
    assert np.array_equal(read(tmp_path / "m.tif"), expected[CROP])
    with pytest.raises(gpuhist.InputError, match="nothing in"):
        gpuhist.fit(halves, within=frame([FIELD]).translate(1e4))


@pytest.mark.parametrize("chunks", [None, 256])
def test_a_data_array_keeps_its_shape(tmp_path, chunks):
    rioxarray = pytest.importorskip("rioxarray")
    with rioxarray.open_rasterio(write(tmp_path / "a.tif", scene(*SIZE)), chunks=chunks) as image:
        labels = gpuhist.segment(image, 4, method="gray", within=frame([FIELD]).to_crs(3857))
        assert np.array_equal(labels, expected_labels(method="gray"))
    with pytest.raises(gpuhist.InputError, match="lacks a CRS"):
        gpuhist.segment(scene(), within=frame([FIELD]))


def test_a_rerun_sees_a_change_deep_in_the_shapes(tmp_path):
    image = write(tmp_path / "a.tif", scene())
    plots = [shapely.box(x, 10, x + 1, 90) for x in range(0, 200, 2)]

    def status():
        done = gpuhist.batch([image], tmp_path / "maps", 2, method="gray", within=frame(plots))
        return done.rows[0].status

    assert [status(), status()] == ["done", "skipped"]
    plots[50] = shapely.box(100, 10, 101, 80)
    assert status() != "skipped"
