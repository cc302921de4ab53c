"""TIFF headers that are odd, or that claim more than the file holds."""

from contextlib import closing

import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import gpuhist
from gpuhist.core.blocks import Window
from gpuhist.core.settings import Settings
from gpuhist.errors import InputError
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read import tiff_decoder
from gpuhist.io.read.gdal import GdalSource
from gpuhist.io.read.opening import open_file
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


@pytest.mark.parametrize("seed", range(40))
def test_any_window_of_any_layout_is_what_gdal_wrote(tmp_path, monkeypatch, seed):
    random = np.random.default_rng(seed)
    dtype = random.choice(["uint8", "int16", "uint32", "float32", "float64"])
    shape, compress = (*random.integers(1, 400, 2), random.integers(1, 7)), seed % 4 > 0
    image = random.integers(0, 250, shape).astype(dtype)
    image[: shape[0] // 2] = 3 if seed % 5 == 0 else image[: shape[0] // 2]
    profile = {
        "compress": random.choice(["deflate", "zstd", "lzw"]) if compress else "none",
        "predictor": random.integers(1, 4 if "float" in dtype else 3) if compress else 1,
        "interleave": random.choice(["band", "pixel"]),
        "blockysize": 16 * random.integers(1, 5),
        **({"tiled": True, "blockxsize": 16 * random.integers(1, 20)} if seed % 3 else {}),
    }
    path = write(tmp_path / "a.tif", image, nodata=3, sparse_ok=True, **profile)
    monkeypatch.setattr(tiff_decoder, "_DECODED_BYTES", random.choice([1, 50_000, 1 << 24]))
    tiles = open_file(str(path), Settings())._tiles
    assert tiles.decodable
    with closing(tiff_decoder.Decoder(tiles)) as decoder:
        for _ in range(8):
            (top, bottom), (left, right) = (
                np.sort(random.choice(n + 1, 2, False)) for n in shape[:2]
            )
            window = Window(*map(int, (top, left, bottom, right)))
            assert_array_equal(decoder.read(window), image[window.slices])


@pytest.mark.parametrize(
    ("profile", "internal", "own"),
    [
        ({"compress": "jpeg", "tiled": True, "blockxsize": 48, "blockysize": 32}, True, True),
        ({"compress": "deflate", "predictor": 2, "interleave": "band"}, True, True),
        ({"tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": True}, True, True),
        ({"driver": "COG", "compress": "zstd", "blocksize": 128}, True, True),
        ({"compress": "packbits"}, True, False),
        ({"compress": "deflate"}, False, False),
    ],
)
def test_a_mask_is_what_gdal_reads_in_any_window(tmp_path, profile, internal, own):
    random = np.random.default_rng(0)
    valid = random.random((150, 203)) > 0.5
    valid[:64, :100], valid[70:, 60:] = False, True
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        path = write(tmp_path / "a.tif", scene(), mask=valid, **profile)
    source = open_file(str(path), Settings())
    assert bool(source._mask_tiles) == own
    with source.open(Selection((0, 1, 2))) as read_block:
        for _ in range(60):
            (top, bottom), (left, right) = (np.sort(random.choice(n, 2, False)) for n in (151, 204))
            window = Window(*map(int, (top, left, bottom, right)))
            assert_array_equal(read_block(window).validity(), valid[window.slices])
