"""What the report's pictures show."""

import base64
import io

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal
from PIL import Image

import gpuhist
from tests.images import read, scene, write
from tests.test_report import Page, reported


def pictures(page):
    files = (io.BytesIO(base64.b64decode(link.partition(",")[2])) for link in page.links)
    return [np.asarray(Image.open(file).convert("RGBA")) for file in files]


def test_the_class_map_is_the_map_in_its_colours(tmp_path):
    image = scene(900, 1100)
    mask = np.ones(image.shape[:2], bool)
    mask[:200, :300] = False
    path = write(tmp_path / "a.tif", image, mask=mask)
    result = gpuhist.segment_file(path, tmp_path / "b.tif", 4, smooth=3)
    result.report(tmp_path / "report.html")
    photo, classes, *veils = pictures(Page(tmp_path / "report.html"))[:6]

    labels = read(tmp_path / "b.tif")[::2, ::2]
    assert_array_equal(photo[labels > 0, :3], image[::2, ::2][labels > 0])
    assert_array_equal(classes[..., 3] > 0, labels > 0)
    for row, veil in zip(result.classes, veils, strict=True):
        assert_array_equal(veil[..., 3] == 0, labels == row.label)
        shown = np.unique(classes[labels == row.label, :3], axis=0)
        assert [f"#{color.tobytes().hex()}" for color in shown] == [row.color]


@pytest.mark.parametrize(
    ("names", "places", "kind"),
    [
        (["blue", "green", "red", "nir"], [2, 1, 0], "true colour"),
        (["green", "red", "rededge", "nir"], [3, 1, 0], "colour infrared"),
        (["B02", "B03", "B04", "B8A"], [2, 1, 0], "true colour"),
        (["0.48 um", "560 nm", "600 nm", "655.5 Nanometers"], [3, 1, 0], "true colour"),
        (["a", "b", "c", "d", "e", "f"], [5, 3, 1], "false colour"),
    ],
)
def test_a_stretched_composite_and_signatures(tmp_path, names, places, kind):
    image = np.random.default_rng(0).integers(9000, 9500, (40, 50, len(names)), np.uint16)
    with rasterio.open(write(tmp_path / "a.tif", image), "r+") as file:
        file.descriptions = names
    backwards = list(range(len(names), 0, -1))
    result = gpuhist.segment_file(file.name, tmp_path / "b.tif", 2, method="pca", bands=backwards)
    page = reported(result, tmp_path)
    listed = ", ".join(f"{place + 1} ({names[place]})" for place in places)
    assert f"in {kind}: bands {listed}" in " ".join(page.text.split())
    low, high = np.quantile(image, [0.02, 0.98], axis=(0, 1))
    wanted = ((image - low) / (high - low)).clip(0, 1)[..., places] * 255
    assert np.abs(pictures(page)[0][..., :3] - wanted).max() < 2
    means = image[read(tmp_path / "b.tif") == 2].mean(axis=0)
    assert "".join(f"{mean:.5g}" for mean in means) in page.text


def test_the_page_stays_small_with_many_classes_and_bands(tmp_path):
    image = np.random.default_rng(0).integers(0, 9000, (60, 60, 300), np.uint16)
    result = gpuhist.segment_file(image, tmp_path / "a.tif", 255, method="pca", channel_axis=-1)
    assert len(reported(result, tmp_path).links) > 255
    assert (tmp_path / "report.html").stat().st_size < 1_500_000
