"""What the report's pictures show."""

import base64
import io

import numpy as np
from numpy.testing import assert_array_equal
from PIL import Image

import gpuhist
from tests.images import read, scene, write
from tests.test_report import Page


def test_the_class_map_is_the_map_in_its_colours(tmp_path):
    image = scene(900, 1100)
    mask = np.ones(image.shape[:2], bool)
    mask[:200, :300] = False
    path = write(tmp_path / "a.tif", image, mask=mask)
    result = gpuhist.segment_file(path, tmp_path / "b.tif", 4, smooth=3)
    result.report(tmp_path / "report.html")
    photo, classes = (
        np.asarray(Image.open(io.BytesIO(base64.b64decode(link.partition(",")[2]))))
        for link in Page(tmp_path / "report.html").links[:2]
    )

    labels = read(tmp_path / "b.tif")[::2, ::2]
    assert_array_equal(photo[labels > 0, :3], image[::2, ::2][labels > 0])
    assert_array_equal(classes[..., 3] > 0, labels > 0)
    for row in result.classes:
        shown = np.unique(classes[labels == row.label, :3], axis=0)
        assert [f"#{color.tobytes().hex()}" for color in shown] == [row.color]
