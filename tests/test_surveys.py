"""Tiles that share a header are described once, and just as GDAL would describe each."""

import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal

import gpuhist
from gpuhist.core.settings import Settings
from gpuhist.io.read import gdal
from tests.images import TRANSFORM, read, scene, write

IMAGE = scene(64, 80)
MOVED = TRANSFORM @ TRANSFORM.translation(80.1, -7)


def settled(folder):
    os.utime(folder, (0, 1e9 + len(list(folder.iterdir()))))


def as_point(path):
    with rasterio.open(path, "r+") as file:
        file.update_tags(AREA_OR_POINT="Point")


def with_sidecar(path):
    band = '<PAMRasterBand band="1"><NoDataValue>7</NoDataValue></PAMRasterBand>'
    Path(f"{path}.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")


@pytest.mark.parametrize(
    ("both", "second", "edit", "is_shared"),
    [
        ({}, {}, None, True),
        ({}, {"transform": MOVED}, None, True),
        ({"crs": None, "transform": None}, {}, None, True),
        ({"nodata": 3, "tiled": True, "compress": "deflate"}, {"transform": MOVED}, None, True),
        ({}, {"transform": MOVED @ MOVED.scale(2)}, None, False),
        ({}, {"transform": MOVED @ MOVED.rotation(3)}, None, False),
        ({}, {"crs": "EPSG:32633"}, None, False),
        ({}, {"nodata": 3}, None, False),
        ({}, {"mask": IMAGE[..., 0] > 99}, None, False),
        ({}, {}, with_sidecar, False),
        ({}, {"transform": MOVED}, as_point, False),
    ],
)
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_second_tile(tmp_path, monkeypatch, both, second, edit, is_shared):
    monkeypatch.setattr(gdal, "_described", {})
    first = write(tmp_path / "first.tif", IMAGE, **both)
    other = write(tmp_path / "other.tif", IMAGE[::-1], **both | second)
    for path in {as_point: (first, other), with_sidecar: (other,), None: ()}[edit]:
        edit(path)
    alone = gdal.GdalSource(str(other), Settings()).raster
    settled(tmp_path)
    gdal.GdalSource(str(first), Settings())
    opened, usual = [], rasterio.open
    monkeypatch.setattr(rasterio, "open", lambda *a, **k: opened.append(a) or usual(*a, **k))
    assert gdal.GdalSource(str(other), Settings()).raster == alone
    assert (not opened) == is_shared


def test_each_tile_keeps_its_pixels_and_its_faults(tmp_path):
    (folder := tmp_path / "tiles").mkdir()
    tiles = [np.roll(IMAGE, 9 * n, axis=0) // (n + 1) for n in range(3)]
    for n, tile in enumerate(tiles):
        write(folder / f"{n}.tif", tile, transform=MOVED @ MOVED.translation(n, 0))
    os.truncate(folder / "2.tif", 5000)
    settled(folder)
    done = gpuhist.batch(folder, tmp_path / "maps", 3)
    assert [row.status for row in done.rows] == ["done", "done", "failed"]
    assert "truncated" in done.rows[2].error
    assert_array_equal(read(tmp_path / "maps/1.tif"), gpuhist.segment(tiles[1], 3))
    with rasterio.open(tmp_path / "maps/1.tif") as made:
        assert made.transform == MOVED @ MOVED.translation(1, 0)
