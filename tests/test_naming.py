"""Naming, colouring and merging classes with a table."""

import csv
import json

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal

import gpuhist
from gpuhist import InputError
from gpuhist.engine import labeller
from tests import reference
from tests.images import read, scene, write

IMAGE = scene()
PLAIN = "class,name,color\n4,Feld,\n1,Gewässer,#0000FF\n2,Wald,\n3,feld,#ffcc00\n"
NUMBERS = np.uint8([0, 2, 3, 1, 1])


@pytest.fixture
def legend(tmp_path):
    (tmp_path / "legend.csv").write_text(PLAIN, "utf-8")
    return tmp_path / "legend.csv"


@pytest.mark.parametrize("tabulated", [False, True])
@pytest.mark.parametrize("method", ["color", "gray"])
def test_classes_merge_before_smoothing(device, legend, method, tabulated, monkeypatch):
    plain = gpuhist.segment(IMAGE, 4, method=method)
    if tabulated:
        monkeypatch.setattr(labeller, "_TABLE_FROM", 0)
    found = gpuhist.segment(device.put(IMAGE), 4, method=method, classes=legend, smooth=3)
    assert_array_equal(device.get(found), reference.smooth(NUMBERS[plain], 3, majority=True))


def test_names_and_colours_live_in_the_model_and_the_map(legend, tmp_path, cli):
    plain = gpuhist.segment_file(write(tmp_path / "a.tif", IMAGE), tmp_path / "plain.tif", 4)
    wanted = NUMBERS[read(tmp_path / "plain.tif")]
    for source in (["-k", 4], ["--model", "plain.tif"]):
        words = [
            "segment",
            "a.tif",
            "-o",
            "named.tif",
            "--classes",
            "legend.csv",
            "--json",
            "--overwrite",
        ]
        found = json.loads(cli(*words, *source, "--overwrite").stdout)
        assert (found["k"], found["names"]) == (3, ["Feld", "Gewässer", "Wald"])
        assert found["counts"] == np.bincount(wanted.ravel())[1:].tolist()
        with rasterio.open(tmp_path / "named.tif") as file:
            assert_array_equal(file.read(1), wanted)
            assert [file.colormap(1)[n] for n in (1, 2)] == [(255, 204, 0, 255), (0, 0, 255, 255)]
    model = gpuhist.Model.load(tmp_path / "named.tif")
    assert_array_equal(model.predict(IMAGE), wanted)
    assert model.sizes[0] == plain.model.sizes[2:].sum()
    np.testing.assert_allclose(model.centers[0], IMAGE[wanted == 1].mean(axis=0))


def test_an_edited_table_of_statistics_is_a_legend(tmp_path):
    path, table = write(tmp_path / "a.tif", IMAGE), tmp_path / "classes.csv"
    gpuhist.segment_file(path, tmp_path / "plain.tif", 3).save_stats(table)
    rows = list(csv.reader(table.read_text().splitlines()))
    rows[1][1], rows[3][1] = "=wet", "<b>dry</b>"
    with table.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    for _ in range(2):  # the second reads what the first wrote
        result = gpuhist.segment_file(path, tmp_path / "b.tif", 3, classes=table, overwrite=True)
        assert [row.name for row in result.classes] == ["=wet", "class 2", "<b>dry</b>"]
        assert [row.color for row in result.classes] == [row[2] for row in rows[1:]]
        result.save_stats(table)
        assert "'=wet" in table.read_text()
    assert "<b>dry" not in result._repr_html_()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace(",", ";").replace("\n", "\r\n"),
        lambda text: "Land cover, 2026\n\n" + text.replace(",", "\t") + "\t\t\nTotal\n",
        lambda text: text.replace("class,name,color", '"Class", Name ,Colour').replace("\n", "\r"),
        lambda text: "sep=;\n" + text.replace(",", ";").replace("4;", "4,0;").replace("#", ""),
    ],
)
def test_however_a_spreadsheet_saved_it(legend, encoding, saved):
    wanted = gpuhist.fit(IMAGE[:20], 4, method="gray", classes=legend)
    legend.write_bytes(saved(PLAIN).encode(encoding))
    assert gpuhist.fit(IMAGE[:20], 4, method="gray", classes=legend) == wanted


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("class,name\n1,a\n", "no row for class 2"),
        ("class,name\n1,a\n2,b\n7,c\n", "lists class 7"),
        ("class,name\n1,a\n2,b\n1,c\n", "line 4 .* second name"),
        ("class,name\n1,a\ntwo,b\n", "line 3 .*'two'"),
        ("class,name,color\n1,a,greenish\n2,b\n", "line 2 .*'greenish'"),
        ("number,label\n1,a\n2,b\n", "class and name"),
        ("PK\x03\x04", "as CSV"),
    ],
)
def test_a_bad_legend_is_named(legend, text, words):
    legend.write_text(text)
    with pytest.raises(InputError, match=words):
        gpuhist.fit(IMAGE, 2, method="gray", classes=legend)
