"""Outputs fed by hand: gaps between windows, very wide images, and tasks that send at once."""

import itertools
import threading

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from numpy.testing import assert_array_equal
from rio_cogeo import cog_validate

from gpuhist.core.blocks import Window
from gpuhist.engine.runners.threads import ThreadRunner
from gpuhist.errors import OptionError
from gpuhist.io.georeference import Georeference
from gpuhist.io.write.sink import Legend, MapFormat
from gpuhist.pipeline.identity import Snapshot
from gpuhist.pipeline.outputs import output
from tests.images import TRANSFORM, read

WHERE = Georeference(transform=TRANSFORM[:6])


def written(path, image, windows, expected=None, masked=False, nodata=0, legend=None):
    name = "distance" if masked else "labels"
    map_format = MapFormat(name, image.shape, WHERE, masked, image.dtype, nodata)
    with output(str(path), map_format, Snapshot([]), overwrite=False) as (sink, _):
        sink.expect(expected or windows)
        for window in windows:
            with sink.encoder.open(sink.receive) as write:
                for stripe in window.split(sink.tile, image.shape[1]):
                    pixels = image[stripe.slices].copy()
                    write(stripe, [pixels, np.uint8(pixels > 0)] if masked else [pixels])
        sink.finish(legend or Legend({}, {}))
    return path


def with_gaps():
    image = np.zeros((5000, 4500), np.uint8)
    windows = [Window(0, 3072, 1024, 4500), Window(1024, 3072, 2048, 4096)]
    windows.append(Window(4096, 0, 5000, 1024))
    for window in windows:
        image[window.slices] = np.random.default_rng(0).integers(1, 4, window.shape, np.uint8)
    return image, windows


@pytest.mark.parametrize("masked", [False, True])
def test_gaps_in_a_geotiff_are_sparse_at_every_level(tmp_path, masked):
    image, windows = with_gaps()
    path = written(tmp_path / "a.tif", image, windows, masked=masked)
    for level in range(5):
        with rasterio.open(path, **{"overview_level": level - 1} if level else {}) as file:
            wanted = image[:: 2**level, :: 2**level]
            assert_array_equal(file.read(1), wanted)
            assert_array_equal(file.read_masks(1) > 0, wanted > 0)
    with tifffile.TiffFile(path) as tiff:
        assert np.count_nonzero(tiff.pages.first.databytecounts) == 6 + 4 + 4
    assert cog_validate(path, quiet=True)[:2] == (True, [])


def test_gaps_in_zarr_have_no_chunks(tmp_path):
    image, windows = with_gaps()
    assert_array_equal(read(written(tmp_path / "a.zarr", image, windows)), image)
    assert len(list(tmp_path.glob("a.zarr/labels/*/*"))) == 4
    mask = zarr.open_array(written(tmp_path / "b.zarr", image, windows, masked=True) / "mask")
    assert mask.fill_value == 0
    assert_array_equal(mask[:], image > 0)


@pytest.mark.parametrize("suffix", [".tif", ".zarr", ".png"])
@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [("u1", 255), ("u1", None), ("i1", -1), ("u2", 65535), (">i2", -9999), ("u4", 7), ("i8", -1)],
)
def test_any_integers_and_any_nodata(tmp_path, suffix, dtype, nodata):
    limits, windows = np.iinfo(dtype), [Window(0, 0, 600, 1024), Window(0, 2048, 600, 2101)]
    image = np.full((600, 2101), nodata or 0, dtype)
    values = np.array([0, 1, limits.min, limits.max - 1], dtype)
    for window in windows:
        image[window.slices] = np.random.default_rng(0).choice(values, window.shape)
    path, legend = tmp_path / f"a{suffix}", Legend({0: (9, 8, 7), 1: (1, 2, 3)}, {})
    if suffix == ".png" and dtype not in ("u1", "u2"):
        with pytest.raises(OptionError, match="PNG holds uint8 or uint16"):
            written(path, image, windows, nodata=nodata)
        return
    written(path, image, windows, nodata=nodata, legend=legend)
    with rasterio.open(f'ZARR:"{path}":/labels' if suffix == ".zarr" else path) as file:
        assert (file.dtypes[0], file.nodata) == (image.dtype.name, nodata)
        assert_array_equal(file.read(1), image)
        if dtype == "u1" and suffix != ".zarr":
            assert file.colormap(1)[0] == (9, 8, 7, 255)
    for level in range(3 if suffix == ".tif" else 0):
        with rasterio.open(path, overview_level=level) as file:
            assert_array_equal(file.read(1), image[:: 2 << level, :: 2 << level])


def test_a_window_that_was_expected_must_arrive(tmp_path):
    image, windows = with_gaps()
    with pytest.raises(RuntimeError, match="never arrived"):
        written(tmp_path / "a.tif", image, windows[1:], expected=windows)
    assert not list(tmp_path.iterdir())


def test_overviews_of_an_image_wider_than_a_tile_of_tiles(tmp_path):
    """From level 10, a window may begin between two of the pixels that are kept."""
    image = np.random.default_rng(0).integers(1, 255, (2, 2 * 512 * 512 + 700), np.uint8)
    edges = [0, 512, 171 * 512, 174 * 512, 514 * 512, image.shape[1]]
    windows = [Window(0, left, 2, right) for left, right in itertools.pairwise(edges)]
    path = written(tmp_path / "a.tif", image, windows)
    with tifffile.TiffFile(path) as tiff:
        assert len(tiff.pages) == 12
        for level in (9, 10, 11):
            assert_array_equal(tiff.pages[level].asarray(), image[:1, :: 2**level])


def test_a_sink_receives_one_message_at_a_time():
    ready, inside, met = threading.Barrier(2), threading.Barrier(2), []

    def work(part, channel):
        ready.wait(30)
        channel.send(part)

    def receive(part):
        try:
            inside.wait(0.3)  # which succeeds only if the other task is in here too
            met.append(True)
        except threading.BrokenBarrierError:
            met.append(False)

    parts = [Window(0, 0, 1, 1) for image in range(2)]
    ThreadRunner(2).stream(work, parts, lambda pixels: None, receive)
    assert met == [False, False]
