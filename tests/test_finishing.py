"""A least area and ground areas within a job."""

import csv
import json

import numpy as np
import pyproj
import pytest
import rasterio
from numpy.testing import assert_array_equal

import gpuhist
from gpuhist import OptionError
from tests.images import read, scene, write

IMAGE = scene(1100, 1300)


@pytest.mark.parametrize("ending", ["tif", "zarr", "png"])
def test_min_area_is_the_sieve_of_the_plain_map(ending, tmp_path):
    source = write(tmp_path / "a.tif", IMAGE, tiled=True)
    plain = gpuhist.segment_file(source, tmp_path / "plain.tif", 4)
    gpuhist.sieve(plain.output, tmp_path / "sieved.tif", "5m2")
    wanted = read(tmp_path / "sieved.tif")
    assert (wanted != read(plain.output)).any()
    made = gpuhist.segment_file(source, tmp_path / f"b.{ending}", 4, min_area="5m2")
    assert_array_equal(read(made.output), wanted)
    assert_array_equal(made.counts, np.bincount(wanted.ravel())[1:])
    step = made._mapped.preview.step
    assert_array_equal(made._mapped.thinned, wanted[::step, ::step])
    assert gpuhist.Model.load(made.output) == plain.model
    assert not list(tmp_path.glob(".*"))


def test_an_area_without_a_size_is_refused_before_the_passes(tmp_path):
    passes = []
    with pytest.raises(OptionError, match="give a number of pixels"):
        gpuhist.segment_file(IMAGE, tmp_path / "a.tif", min_area="2m2", progress=passes.append)
    assert not passes


def test_areas_in_degrees_are_by_rows_in_every_interface(tmp_path, cli):
    (tmp_path / "in").mkdir()
    image = np.uint8(np.tri(60, 40) * 100)
    for name, north in [("a", 70), ("b", 10)]:
        place = rasterio.Affine(0.5, 0, 0, 0, -0.5, north)
        write(tmp_path / f"in/{name}.tif", image, crs="EPSG:4326", transform=place)

    def areas(north):
        equal = pyproj.Transformer.from_crs(4326, 6933, always_xy=True)
        xs, ys = equal.transform(np.full(61, 0.5), north - np.arange(61) / 2)
        return [float(-np.diff(ys) @ (image == value).sum(axis=1) * xs[0]) for value in (0, 100)]

    done = cli("segment", "in/a.tif", "-o", "a.tif", "-k", 2, "--json")
    assert json.loads(done.stdout)["areas"] == pytest.approx(areas(70), rel=1e-8)
    totals = np.add(areas(70), areas(10))
    for status in ("done", "skipped"):
        words = "batch in -o out --model a.tif --stats out/totals.csv --overwrite"
        shown = cli(*words.split()).stderr
        assert f"2 {status}" in shown
        assert f"{totals[0] / 1e6:,.2f} km²" in shown
        for name, columns, wanted in [
            ("summary", ["area_m2_1", "area_m2_2"], [*areas(70), *areas(10)]),
            ("totals", ["area_m2"], totals),
        ]:
            rows = csv.DictReader((tmp_path / f"out/{name}.csv").read_text().splitlines())
            found = [float(row[column]) for row in rows for column in columns]
            assert found == pytest.approx(wanted, rel=1e-8)
    assert "one model" in cli("batch", "in", "-o", "c", "--stats", "c.csv", code=2).stderr
