"""A mosaic that is nearly all gap."""

import numpy as np
import pytest
import rasterio
import zarr
from numpy.testing import assert_array_equal
from rasterio import Affine

import gpuhist
from tests.images import scene, write

CORNERS = [(0, 0), (61_400, 20_400), (99_000, 120_000)]


@pytest.mark.parametrize("output", ["map.tif", "map.zarr"])
def test_the_space_between_far_tiles_is_skipped(tmp_path, output):
    images = [scene(seed=seed) for seed in range(3)]
    paths = [
        write(tmp_path / f"{top}.tif", image, transform=Affine(1, 0, left, 0, -1, 1e6 - top))
        for image, (top, left) in zip(images, CORNERS, strict=True)
    ]
    passes = []

    def progress(title, pixels):
        passes.append(pixels)
        return lambda done: None

    result = gpuhist.segment_file(paths, tmp_path / output, 3, smooth=3, progress=progress)
    assert max(passes) < 30 * 10**6  # of 12,000 million
    assert result.counts.sum() == result.model.sizes.sum() == 3 * 150 * 203

    def window(top, left, bottom, right):
        if output == "map.zarr":
            return zarr.open_array(tmp_path / "map.zarr/labels")[top:bottom, left:right]
        with rasterio.open(tmp_path / output) as file:
            return file.read(1, window=((top, bottom), (left, right)))

    for image, (top, left) in zip(images, CORNERS, strict=True):
        assert_array_equal(window(top, left, top + 150, left + 203), result.model.predict(image, 3))
    assert not np.any(window(50_000, 50_000, 50_600, 50_600))
