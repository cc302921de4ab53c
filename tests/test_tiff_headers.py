"""TIFF headers that are odd, or that claim more than the file holds."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import gpuhist
from gpuhist.core.settings import Settings
from gpuhist.errors import InputError
from gpuhist.io.read.gdal import GdalSource
from tests.images import read, scene, write


@pytest.mark.parametrize("compression", [None, "packbits", "tiff_adobe_deflate"])
@pytest.mark.parametrize(("dtype", "predictor"), [("uint8", 2), ("float32", 3)])
def test_a_predictor_counts_only_where_gdal_applies_it(tmp_path, compression, dtype, predictor):
    image = scene()[..., 1].astype(dtype)
    path = tmp_path / "a.tif"
    Image.fromarray(image).save(path, compression=compression, tiffinfo={317: predictor})
    assert_array_equal(read(path), image)
    gpuhist.segment_file(path, tmp_path / "b.tif", 4)
    assert_array_equal(read(tmp_path / "b.tif"), gpuhist.segment(image, 4))


@pytest.mark.parametrize("compress", ["none", "lzw", "deflate", "zstd", "packbits", "lerc", "jpeg"])
@pytest.mark.parametrize(
    ("tiled", "tag", "value"), [(False, "ImageWidth", 9_000_000), (True, "TileWidth", 1 << 20)]
)
def test_a_damaged_size_is_refused_before_gdal_reads(tmp_path, compress, tiled, tag, value):
    image = scene(40, 48)[..., 1].astype("uint8" if compress == "jpeg" else "float32")
    path = write(tmp_path / "a.tif", image, compress=compress, tiled=tiled)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        tiff.pages.first.tags[tag].overwrite(value, dtype=4)
    with pytest.raises(InputError, match=r"damaged|truncated"):
        GdalSource(str(path), Settings())


@pytest.mark.parametrize("compress", ["lzw", "zstd", "lerc"])
def test_a_huge_strip_that_compresses_well_is_sound(tmp_path, compress):
    image = np.zeros((2100, 4100), "float32")
    path = write(tmp_path / "a.tif", image, compress=compress, blockysize=len(image))
    assert GdalSource(str(path), Settings()).raster.shape == image.shape


@pytest.mark.parametrize(("dtype", "predictor"), [("u2", 1), ("i2", 2), ("f4", 1), ("f4", 3)])
def test_big_endian_tiles_whole_and_cut_short(tmp_path, dtype, predictor):
    image, path = scene().astype(dtype) * 100, tmp_path / "a.tif"
    layout = {"byteorder": ">", "tile": (64, 64), "compression": "zlib", "predictor": predictor}
    tifffile.imwrite(path, image, photometric="rgb", **layout)
    gpuhist.segment_file(path, tmp_path / "b.tif", 3, bands=1)
    assert_array_equal(read(tmp_path / "b.tif"), gpuhist.segment(image[..., 0], 3))
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        tiff.pages.first.tags["TileLength"].overwrite(128)
    with pytest.raises(InputError, match="damaged"):
        gpuhist.fit(path, 3)
