"""The page of recipes, run on scenes whose truth is known."""

import csv
import json
import re
import shlex
from collections import Counter
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from scipy import ndimage

import gpuhist
from gpuhist.cli.commands import app
from tests.images import TRANSFORM, read, write
from tests.shapes import centres_in, frame

PAGE = Path(__file__).parents[1] / "docs/recipes.md"
PIXEL = abs(TRANSFORM.determinant)
NAMES = np.array(["grass", "roof", "water"])
TRUTH = np.add.outer(np.arange(200) // 50, np.arange(300) // 75) % 3
THIRDS = [shapely.box(100 * n, 0, 100 * n + 100, 200) for n in range(3)]


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def follow(heading, *more):
    section = PAGE.read_text().split(f"## {heading}")[1].split("\n## ")[0].replace("\\\n", "")
    for line in re.findall(r"^gpuhist (.*)", section, re.MULTILINE):
        done = CliRunner().invoke(app, [*shlex.split(line), *more], catch_exceptions=False)
        assert done.exit_code == 0, done.output
    return done.stdout


def table(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def painted(classes, colors, seed=0):
    noise = np.random.default_rng(seed).normal(0, 3, (*classes.shape, len(colors[0])))
    return (np.array(colors)[classes] + noise).round()


def points(seed, count):
    rows, columns = np.random.default_rng(seed).integers(0, TRUTH.shape, (count, 2)).T
    shapes = shapely.points(columns + 0.5, rows + 0.5)
    return frame(shapes, cover=NAMES[TRUTH[rows, columns]], by="model"), (rows, columns)


def test_named_land_cover_and_its_accuracy():
    speckled = np.where(np.random.default_rng(1).random(TRUTH.shape) < 0.002, 1, TRUTH)
    colors = [(70, 120, 60), (170, 90, 70), (40, 70, 110)]
    write("ortho.tif", np.uint8(painted(speckled, colors)))
    points(2, 60)[0].to_file("samples.gpkg")
    frame(THIRDS, owner=["=A", "B", "C"]).to_crs(4326).to_file("parcels.gpkg")
    found = json.loads(follow("Named land cover", "--json"))

    cover = read("cover.tif")
    assert (cover == TRUTH + 1).mean() > 0.9
    assert found["areas"] == (np.bincount(cover.ravel())[1:] * PIXEL).tolist()
    sizes = [np.bincount(ndimage.label(cover == n)[0].ravel())[1:] * PIXEL for n in (1, 2, 3)]
    assert min(map(min, sizes)) >= 2
    polygons = geopandas.read_file("cover.gpkg", layer="cover")
    assert sorted(zip(polygons["name"], polygons.area, strict=True)) == sorted(
        (name, size) for name, own in zip(NAMES, sizes, strict=True) for size in own
    )
    areas = {(row["owner"], row["name"]): float(row["area_m2"]) for row in table("parcels.csv")}
    assert areas == {
        (owner, NAMES[label - 1]): pixels * PIXEL
        for owner, part in zip(["'=A", "B", "C"], np.hsplit(cover, 3), strict=True)
        for label, pixels in Counter(part.ravel().tolist()).items()
    }

    reference, places = points(3, 200)
    reference.to_file("reference.gpkg")
    scores = json.loads(follow("Accuracy", "--json"))
    matrix = np.zeros((3, 3), int)
    np.add.at(matrix, (TRUTH[places], cover[places] - 1), 1)
    assert (scores["match"], scores["matrix"]) == ("none", matrix.tolist())
    assert sum(int(row["pixels"]) for row in table("accuracy.csv")) == 200


def test_canopy_cover_and_its_change():
    green = {"may": TRUTH == 0, "july": TRUTH < 2}
    for date, where in green.items():
        write(f"{date}.tif", np.uint8(painted(where * 1, [(130, 105, 85), (60, 130, 50)])))
    field = shapely.Polygon([(20.13, 10), (280, 30.07), (260.19, 190), (10, 170.03)])
    frame([field]).to_file("field.gpkg")
    frame(THIRDS, plot=[1, 2, 3]).to_file("plots.gpkg")
    follow("Canopy cover")
    insides = [centres_in(field & plot, TRUTH.shape) for plot in THIRDS]
    shares = [float(row["share"]) for row in table("canopy.csv") if row["class"] == "2"]
    assert shares == pytest.approx([green["july"][inside].mean() for inside in insides])
    grown = [row for row in table("change.csv") if (row["truth"], row["class"]) == ("1", "2")]
    assert [float(row["area_m2"]) for row in grown] == [
        (TRUTH[inside] == 1).sum() * PIXEL for inside in insides
    ]


@pytest.mark.filterwarnings("ignore:Resampled")
def test_classes_and_water_of_a_scene():
    kinds = np.where(np.arange(300) < 30, 3, TRUTH)
    spectra = [(300, 600, 350, 3500), (1500, 1600, 1900, 2200), (500, 600, 300, 150), (3000,) * 4]
    bands = np.uint16(painted(kinds, spectra) + np.array([0, 0, 0, 50]))
    Path("scene").mkdir()
    for place, name in enumerate(["B2", "B3", "B4", "B8"]):
        write(f"scene/S2_{name}.tif", bands[..., place])
    clouds = np.uint8(np.tri(100, 150, k=-70) * 5 + 4)
    write("clouds.tif", clouds, transform=TRANSFORM @ TRANSFORM.scale(2))
    follow("Classes and water")
    clear = clouds.repeat(2, 0).repeat(2, 1) == 4
    assert_array_equal(read("water.tif"), (1 + (kinds == 2)) * clear)
    assert_array_equal(read("classes.tif") > 0, clear)
    assert gpuhist.evaluate(read("classes.tif"), kinds).ari == 1
