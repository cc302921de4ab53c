"""Classes from sample points, polygons and rasters."""

import json
from contextlib import contextmanager

import dask.array
import numpy as np
import pytest
import rasterio
import shapely
from numpy.testing import assert_array_equal

import gpuhist
from gpuhist import InputError, Notice, OptionError, OutputError
from gpuhist.io.read.gdal import GdalSource
from tests.images import TRANSFORM, read, write
from tests.shapes import frame

NAMES = ["water", "grass", "roof"]
COLORS = np.array([(40, 70, 110), (70, 120, 60), (170, 90, 70)])
TRUTH = np.add.outer(np.arange(120) // 40, np.arange(180) // 60) % 3
NOISE = np.random.default_rng(0).normal(0, 5, (*TRUTH.shape, 3))
IMAGE = (COLORS[TRUTH] + NOISE).round().astype(np.uint8)
BY_NAME = np.uint8([3, 1, 2])[TRUTH]
BOXES = [shapely.box(60 * n + 20, 10, 60 * n + 29, 19) for n in range(3)]


def marked(numbers):
    samples = np.zeros(TRUTH.shape, np.uint8)
    for n, number in enumerate(numbers):
        samples[10:19, 60 * n + 20 : 60 * n + 29] = number
    return samples


@pytest.fixture
def ortho(tmp_path):
    return write(tmp_path / "ortho.tif", IMAGE)


def test_named_polygons_in_another_crs_give_a_named_map(ortho, tmp_path, cli):
    frame(BOXES, cover=NAMES, note=list("abc")).to_crs(4326).to_file(tmp_path / "samples.gpkg")
    words = "segment ortho.tif -o map.tif --train samples.gpkg --json"
    assert "its fields are cover, note" in cli(*words.split(), code=2).stderr
    found = json.loads(cli(*words.split(), "--field", "cover").stdout)
    assert found["names"] == sorted(NAMES)
    assert_array_equal(read(tmp_path / "map.tif"), BY_NAME)
    assert_array_equal(gpuhist.Model.load(tmp_path / "map.tif").predict(IMAGE), BY_NAME)


def test_points_are_enough(ortho, tmp_path):
    places = [(60 * n + 5 + 9 * i, 4 + 7 * i) for n in range(3) for i in range(5)]
    points = frame(shapely.points(places), cover=np.repeat(NAMES, 5))
    gpuhist.segment_file(ortho, tmp_path / "map.zarr", train=points)
    assert_array_equal(read(tmp_path / "map.zarr"), BY_NAME)


@pytest.mark.parametrize("method", ["color", "texture"])
def test_every_form_of_samples_gives_one_model(method, device, ortho, tmp_path):
    numbers, wanted = [200, 7, 31], np.uint8([200, 7, 31])[TRUTH]
    samples = marked(numbers)
    labels = device.get(gpuhist.segment(device.put(IMAGE), method=method, train=samples))
    assert (labels == wanted).mean() > (0.9 if method == "texture" else 0.9999)
    finer = samples[5:25].repeat(2, 0).repeat(2, 1)
    place = TRANSFORM @ TRANSFORM.translation(0, 5) @ TRANSFORM.scale(0.5)
    forms = samples, frame(BOXES, n=numbers), write(tmp_path / "fine.tif", finer, transform=place)
    for form in forms:
        made = gpuhist.segment_file(
            ortho, tmp_path / "map.tif", method=method, train=form, overwrite=True
        )
        assert_array_equal(read(tmp_path / "map.tif"), labels)
        assert [(row.label, row.pixels) for row in made.classes] == [
            (number, (labels == number).sum()) for number in (7, 31, 200)
        ]
    lazy = dask.array.from_array(IMAGE, (17, 25, 3))
    assert_array_equal(gpuhist.segment(lazy, method=method, train=samples).compute(), labels)


@pytest.mark.parametrize("method", ["color", "texture"])
def test_many_wide_bands_are_trained_and_coloured(method, tmp_path):
    bands = np.dstack([IMAGE, IMAGE[..., ::-1]]).astype(np.uint16) * 40
    source = write(tmp_path / "a.tif", bands, colors="red green blue" + " undefined" * 3)
    made = gpuhist.segment_file(source, tmp_path / "b.tif", method=method, train=marked([1, 2, 3]))
    assert (read(tmp_path / "b.tif") == TRUTH + 1).mean() > 0.9
    assert made.model.colors.argmax(axis=1).tolist() == [2, 1, 0]


def test_only_the_chunks_under_samples_are_read_again(tmp_path, monkeypatch):
    source = write(tmp_path / "a.tif", np.tile(IMAGE, (10, 8, 1)), tiled=True, compress="deflate")
    pixels, usual = [], GdalSource.open

    @contextmanager
    def counted(*given):
        with usual(*given) as reader:
            yield lambda window: (pixels.append(window.size), reader(window))[1]

    monkeypatch.setattr(GdalSource, "open", counted)
    gpuhist.fit(source, 3)
    plain = sum(pixels)
    gpuhist.fit(source, train=frame(BOXES, cover=NAMES))
    assert 0 < sum(pixels) - 2 * plain < plain / 10


def test_faults_name_the_classes(ortho, tmp_path):
    far, dot = shapely.box(900, 900, 910, 910), shapely.Point(5, 100)
    with pytest.warns(Notice, match="off the image are left out: 1 of 2 of roof"):
        gpuhist.fit(ortho, train=frame([*BOXES, far], cover=[*NAMES, "roof"]))
    with pytest.raises(InputError, match="but road has 1, sand has 0; add samples"):
        gpuhist.fit(ortho, train=frame([*BOXES, dot, far], cover=[*NAMES, "road", "sand"]))
    with pytest.raises(InputError, match="class 2 has 0"):
        gpuhist.fit(IMAGE, train=marked([1, 2, 3]), mask=marked([1, 2, 3]) != 2)
    with pytest.raises(InputError, match="1 of the 2 or more classes"):
        gpuhist.fit(IMAGE, train=marked([1, 1, 1]))
    with pytest.raises(InputError, match="classes 1 to 255"):
        gpuhist.fit(IMAGE, train=marked([1, 2, 3]) * 100.0)
    for options in ({"k": 3}, {"method": "gray"}, {"solver": "lloyd"}):
        with pytest.raises(OptionError, match="train"):
            gpuhist.fit(IMAGE, train=marked([1, 2, 3]), **options)


def test_samples_are_never_overwritten(ortho, tmp_path, cli):
    samples = write(tmp_path / "samples.tif", marked([1, 2, 3]))
    with pytest.raises(OutputError, match="input"):
        gpuhist.segment_file(ortho, samples, train=samples, overwrite=True)
    frame(BOXES, cover=NAMES).to_file(tmp_path / "samples.gpkg")
    before = (tmp_path / "samples.gpkg").read_bytes()
    for option in ("--train", "--within", "--zones"):
        words = f"segment ortho.tif -o a.tif {option} samples.gpkg --stats a.csv --overwrite"
        assert "input" in cli(*words.split(), "--polygons", "samples.gpkg", code=1).stderr
    assert (tmp_path / "samples.gpkg").read_bytes() == before


def test_a_batch_is_trained_once_on_its_mosaic(tmp_path):
    (tmp_path / "tiles").mkdir()
    for left in (0, 90):
        place = TRANSFORM @ TRANSFORM.translation(left, 0)
        write(tmp_path / f"tiles/{left}.tif", IMAGE[:, left : left + 90], transform=place)
    (tmp_path / "legend.csv").write_text("class,name\n3,wet\n1,dry\n2,dry\n")
    options = {"train": frame(BOXES, cover=NAMES), "classes": tmp_path / "legend.csv"}
    for status in ("done", "skipped"):
        done = gpuhist.batch(tmp_path / "tiles", tmp_path / "maps", **options)
        assert [row.status for row in done.rows] == [status] * 2
        pixel = abs(TRANSFORM.determinant)
        assert [(row.name, row.area / pixel) for row in done.classes] == [
            ("wet", pytest.approx(7200)),
            ("dry", pytest.approx(14400)),
        ]
    whole = np.hstack([read(tmp_path / f"maps/{left}.tif") for left in (0, 90)])
    assert_array_equal(whole, 1 + (TRUTH > 0))
    with rasterio.open(tmp_path / "maps/0.tif") as a, rasterio.open(tmp_path / "maps/90.tif") as b:
        assert a.colormap(1) == b.colormap(1)
