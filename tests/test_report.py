import csv
import html.parser
import json
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from rasterio import Affine

import gpuhist
from gpuhist.results.classes import spreadsheet
from gpuhist.results.reporting import _without_folders
from tests.images import scene, write


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("bands", "dtype", "options", "pictures"),
    [
        (3, "u1", {"solver": "lloyd"}, 6),
        (3, "u2", {"method": "exg", "k": 1}, 5),
        (1, "f4", {"solver": "lloyd"}, 5),
        (2, "u1", {}, 6),
        (3, "u1", {"method": "distance", "k": 24}, 5),
    ],
)
def test_one_page_that_needs_nothing_else(tmp_path, bands, dtype, options, pictures):
    name = "<script>alert(1)<b> & $x^$.tif"
    path = write(tmp_path / name, scene()[..., :bands].astype(dtype))
    result = gpuhist.segment_file(path, tmp_path / "<i>.tif", **options)
    applied = gpuhist.segment_file(path, tmp_path / "again.tif", model=tmp_path / "<i>.tif")
    path.unlink()  # so that a further pass would fail
    for made in (result, applied):
        made.report(tmp_path / "report.html")
        page = Page(tmp_path / "report.html")
        assert {link[:22] for link in page.links} == {"data:image/png;base64,"}
        assert len(page.links) == pictures + result.model.k
        assert name in page.text
        assert tmp_path.name not in page.text
        assert not {"script", "i"} & set(page.tags)
        assert all(f"{count:,}" in page.text for count in result.counts)
    assert "<i>" not in result._repr_html_()
    assert result.model._repr_html_().count("<tr>") == result.model.k + 1


@pytest.mark.parametrize(
    ("crs", "transform", "area"),
    [
        ("EPSG:32632", Affine(0.5, 0, 5e5, 0, -0.5, 54e5), 0.25),
        ("EPSG:32632", Affine(2, 0, 5e5, 0, -2, 54e5) @ Affine.rotation(30), 4),
        ("EPSG:2263", Affine(10, 0, 1e6, 0, -10, 2e5), (12000 / 3937) ** 2),  # US survey feet
        ("EPSG:4326", Affine(1e-5, 0, 10, 0, -1e-5, 60), 1.11412 * 0.55800),  # metres a degree
        ("EPSG:3857", Affine(1, 0, 0, 0, -1, 8399738), 0.25084),  # at 60 degrees north
        ("EPSG:4326", Affine(0.2, 0, 10, 0, -0.2, 60) @ Affine.rotation(10), None),
        (None, Affine(0.5, 0, 5e5, 0, -0.5, 54e5), None),
    ],
)
def test_ground_area_or_the_reason_for_none(tmp_path, cli, crs, transform, area):
    write(tmp_path / "a.tif", scene(), crs=crs, transform=transform)
    done = cli("segment", "a.tif", "-o", "b.tif", "-k", 3, "--stats", "classes.csv")
    with (tmp_path / "classes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert sum(float(row["share"]) for row in rows) == pytest.approx(1)
    assert ("Areas are left out" in done.stderr) == (area is None)
    for row in rows:
        assert (
            float(row["area_m2"]) == pytest.approx(int(row["pixels"]) * area, rel=1e-3)
            if area
            else not row["area_m2"]
        )


def reported(result, folder):
    result.report(folder / "report.html")
    return Page(folder / "report.html")


def test_only_the_exact_solvers_own_cuts_are_called_the_best(tmp_path):
    fitted = gpuhist.fit(scene(), 3, method="gray")
    edited = json.loads(fitted.to_json())
    edited["thresholds"][0] += 0.25
    merged = replace(fitted, centers=fitted.centers[:2], sizes=fitted.sizes[:2])
    for model, said in [
        (fitted, "least squared error"),
        (gpuhist.Model.from_json(json.dumps(edited)), "were edited"),
        (replace(merged, _numbering=(1, 2, 1)), "merged"),
    ]:
        result = gpuhist.segment_file(scene(), tmp_path / "a.tif", model=model, overwrite=True)
        text = reported(result, tmp_path).text
        assert said in text
        assert ("least squared error" in text) == (model is fitted)


def test_names_stay_text_and_notes_name_no_folders(tmp_path):
    (folder := tmp_path / "my client, v1.2 ").mkdir()
    names = ("<script>$x^$", "森林", "ماء")
    model = replace(gpuhist.fit(scene(), 3), names=names, _numbering=(10, 20, 255))
    result = gpuhist.segment_file(write(folder / "a.tif", scene()), folder / "b.tif", model=model)
    page = reported(replace(result, notes=(f"See {folder}/a.tif and /my client/c.gpkg",)), folder)
    assert all(
        f"{label} {name}" in page.text for label, name in zip((10, 20, 255), names, strict=True)
    )
    assert "script" not in page.tags
    assert "See a.tif and c.gpkg" in page.text
    assert "client" not in page.text


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("the stack of /a/b c/d.tif and 2 more", "the stack of d.tif and 2 more"),
        ("/a/b.zarr/0/rgb", "b.zarr/0/rgb"),
        ("/vsizip//a/b.zip/c.tif has 3 m/px, and 1 / 2", "c.tif has 3 m/px, and 1 / 2"),
        (r"C:\Users\A B\c.tif (s3://d/e/f.tif)", "c.tif (f.tif)"),
    ],
)
def test_paths_become_names(text, wanted):
    assert _without_folders(text, ["/a/b.zarr/0/rgb"]) == wanted


def test_text_stays_text_in_spreadsheets():
    assert spreadsheet([["=1+1", "@a", "-b", -1.5, "plain"]]) == b"'=1+1,'@a,'-b,-1.5,plain\r\n"
    assert spreadsheet([["Köln"]]).decode("utf-8") == "\ufeffKöln\r\n"


def test_plot_draws_on_the_given_axis():
    model, ax = gpuhist.fit(scene(), 4, method="gray"), Figure().add_subplot()
    assert model.plot(ax) is ax
    assert [line.get_xdata()[0] for line in ax.lines] == model.thresholds.tolist()
    assert np.sum([bar.get_height() for bar in ax.patches]) == 150 * 203
    loaded = gpuhist.Model.from_json(gpuhist.fit(scene(), 4).to_json())
    assert [text.get_text() for text in loaded.plot(Figure().add_subplot()).texts] == list("1234")
