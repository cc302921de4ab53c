"""Sieving and polygons, against SciPy's labelling, GDAL's polygons and GEOS."""

import json
import resource
import sqlite3
from contextlib import ExitStack, closing
from xml.etree import ElementTree

import numpy as np
import pyogrio
import pyproj
import pytest
import rasterio
import rasterio.features
import shapely
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine
from scipy import ndimage

import gpuhist
from gpuhist.errors import InputError, Notice, OptionError, OutputError
from gpuhist.io import metadata
from gpuhist.maps.patches import cells, layer, outlining, spool
from tests.clusters import Cluster, until
from tests.images import TRANSFORM, read, scene, write


def patches_of(labels, valid):
    """Each pixel's patch from 1, or 0 for nodata."""
    patches = np.zeros(labels.shape, int)
    for kind in np.unique(labels[valid]):
        found = ndimage.label((labels == kind) & valid)[0]
        patches += np.where(found, found + patches.max(), 0)
    return patches


def neighbours(array):
    """The two sides of each edge between pixels, both ways round."""
    one = np.concatenate([array[1:].ravel(), array[:, 1:].ravel()])
    other = np.concatenate([array[:-1].ravel(), array[:, :-1].ravel()])
    return np.append(one, other), np.append(other, one)


def plainly_sieved(labels, valid, least):
    """The rule as the manual states it, one patch at a time."""
    labels = labels.copy()
    while True:
        patches = patches_of(labels, valid)
        (own, other), (own_class, other_class) = neighbours(patches), neighbours(labels)
        sizes = np.bincount(patches.ravel())
        borders = (own != other) & (own > 0) & (other > 0) & (sizes[own] < least)
        if not borders.any():
            return labels
        *_, patch = min(zip(sizes[own[borders]], own_class[borders], own[borders], strict=True))
        kinds, lengths = np.unique(other_class[borders & (own == patch)], return_counts=True)
        labels[patches == patch] = kinds[lengths.argmax()]


def assert_sieved(before, after, valid, least):
    patches = patches_of(before, valid)
    kept = ~valid | (np.bincount(patches.ravel())[patches] >= least)
    assert_array_equal(after[kept], before[kept])
    own, other = neighbours(patches := patches_of(after, valid))
    touching = own[(own != other) & (own > 0) & (other > 0)]
    assert (np.bincount(patches.ravel())[touching] >= least).all()


def features(path):
    _, _, wkb, (classes, names, areas) = pyogrio.raw.read(path, layer=0)
    return shapely.from_wkb(wkb), classes, names, areas


def assert_outlined(path, labels, valid, transform=TRANSFORM):
    shapes, classes, _, areas = features(path)
    assert len(shapes) == patches_of(labels, valid).max()
    assert shapely.is_valid(shapes).all()
    assert all(shape.exterior.is_ccw for shape in shapes)
    assert_allclose(areas, shapely.area(shapes))
    found = rasterio.features.shapes(labels.astype(np.int32), valid, transform=transform)
    theirs = [(kind, shapely.geometry.shape(shape).normalize().wkt) for shape, kind in found]
    ours = [(kind, shape.normalize().wkt) for kind, shape in zip(classes, shapes, strict=True)]
    assert sorted(ours) == sorted(theirs)


def spiral(side):
    labels = np.ones((side, side), np.uint8)
    y, x, (down, across) = 0, 0, (0, 1)
    for length in [side - 1, *np.repeat(np.arange(side - 1, 0, -2), 2)]:
        for _ in range(length):
            labels[y, x] = 2
            y, x = y + down, x + across
        down, across = across, -down
    return labels


def blobs(shape, classes, grain, seed=0):
    noise = ndimage.uniform_filter(np.random.default_rng(seed).random(shape), grain)
    return np.searchsorted(np.quantile(noise, np.arange(1, classes) / classes), noise).astype("u1")


ROWS, COLUMNS = np.indices((33, 41))
FIGURES = {
    "spiral": spiral(37),
    "checkerboard": 1 + (ROWS + COLUMNS) % 2,
    "checkerboard on nodata": (ROWS + COLUMNS) % 2,
    "net": 1 + (ROWS % 2 & COLUMNS % 2),
    "holes that touch": 1 + ((ROWS + COLUMNS) % 2 & (ROWS % 8 > 1) & (COLUMNS % 8 > 1)),
    "rings": 1 + np.maximum(abs(ROWS - 16), abs(COLUMNS - 20)) % 3,
    "comb": 1 + ((ROWS < 32) & (COLUMNS % 2)),
    "one class": 0 * ROWS + 3,
    "no class": 0 * ROWS,
    "one pixel": np.array([[4]]),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("patches")


def sieved_in_cells(folder, labels, least, side):
    """Through the sink for PNG, which takes cells of any size."""
    source = write(folder / "in.tif", labels.astype(np.uint8), nodata=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "SIDE", side)
        patch.setattr(spool, "HELD_BYTES", 2000)
        made = gpuhist.sieve(source, folder / "out.png", least, overwrite=True)
    after = read(folder / "out.png")
    kinds, counts = np.unique(after[after > 0], return_counts=True)
    assert (made["classes"], made["counts"]) == (kinds.tolist(), counts.tolist())
    return after


def outlined_in_cells(folder, labels, side):
    source = write(folder / "in.tif", labels.astype(np.uint8), nodata=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "SIDE", side)
        patch.setattr(spool, "HELD_BYTES", 2000)
        gpuhist.polygons(source, folder / "out.gpkg", overwrite=True)
    return folder / "out.gpkg"


MAPS = st.builds(
    lambda shape, classes, grain, seed, gaps: blobs(shape, classes, grain, seed) + (not gaps),
    st.tuples(st.integers(1, 26), st.integers(1, 26)),
    st.integers(2, 5),
    st.integers(1, 3),
    st.integers(0, 10**6),
    st.booleans(),
)


@given(MAPS, st.sampled_from([2, 3, 5, 12, 40, 10**6]), st.sampled_from([2, 3, 7, 16, 1024]))
def test_sieving_follows_the_rule_in_cells_of_any_size(folder, labels, least, side):
    after = sieved_in_cells(folder, labels, least, side)
    assert_array_equal(after, plainly_sieved(labels, labels > 0, least))
    assert_sieved(labels, after, labels > 0, least)


@given(MAPS, st.sampled_from([2, 3, 7, 16, 1024]))
def test_polygons_are_gdals_in_cells_of_any_size(folder, labels, side):
    assert_outlined(outlined_in_cells(folder, labels, side), labels, labels > 0)


@pytest.mark.parametrize("name", FIGURES)
def test_hard_figures(folder, name):
    labels = FIGURES[name]
    for least in (2, 30, 700):
        whole = sieved_in_cells(folder, labels, least, 1024)
        assert_sieved(labels, whole, labels > 0, least)
        assert_array_equal(sieved_in_cells(folder, labels, least, 6), whole)
    for side in (5, 8, 1024):
        assert_outlined(outlined_in_cells(folder, labels, side), labels, labels > 0)


@pytest.fixture(scope="module")
def mosaic(folder):
    """Several tasks' worth, with a thread of class 9 that crosses them all."""
    labels = np.kron(blobs((70, 270), 4, 3), np.ones((16, 16), np.uint8))[3:, 5:]
    labels[::13, ::17] = 5
    labels[1020], labels[:, 4090] = 9, 9
    return labels, write(folder / "mosaic.tif", labels, nodata=0, tiled=True, compress="deflate")


def test_a_mosaic_is_the_same_however_it_is_stored_and_run(mosaic, tmp_path):
    labels, tiled = mosaic
    least = int((labels == 9).sum())
    gpuhist.sieve(tiled, tmp_path / "clean.tif", least)
    clean = read(tmp_path / "clean.tif")
    assert_sieved(labels, clean, labels > 0, least)
    with rasterio.open(tmp_path / "clean.tif", overview_level=0) as file:
        assert_array_equal(file.read(1), clean[::2, ::2])
    gpuhist.polygons(tmp_path / "clean.tif", tmp_path / "clean.gpkg")
    assert_outlined(tmp_path / "clean.gpkg", clean, clean > 0)

    strips = write(tmp_path / "strips.tif", labels, nodata=0)
    with ExitStack() as stack:
        cluster = Cluster(tmp_path, stack)
        cluster.add_worker("--nthreads", "2")
        until(cluster.client.nthreads)
        ways = [(strips, {"memory": "1MB"}), (tiled, {"scheduler": cluster.client})]
        for source, how in ways:
            gpuhist.sieve(source, tmp_path / "b.zarr", least, overwrite=True, **how)
            assert_array_equal(read(tmp_path / "b.zarr"), clean)
            gpuhist.polygons(tmp_path / "b.zarr", tmp_path / "b.gpkg", overwrite=True, **how)
            both = (features(tmp_path / name)[0] for name in ("b.gpkg", "clean.gpkg"))
            assert_array_equal(*map(shapely.to_wkb, both))


def test_files_far_apart_are_one_map(tmp_path):
    labels = blobs((40, 50), 3, 2) + 1
    places = {"a": (0, 0), "b": (50, 0), "c": (30_000, 20_000)}
    for name, place in places.items():
        moved = TRANSFORM @ Affine.translation(*place)
        write(tmp_path / f"{name}.tif", labels, nodata=0, transform=moved)
    files = [tmp_path / f"{name}.tif" for name in places]
    pair = np.hstack([labels, labels])
    made = gpuhist.polygons(files, tmp_path / "out.gpkg")
    assert sum(made["polygons"]) == sum(patches_of(m, m > 0).max() for m in (pair, labels))
    gpuhist.sieve(files, tmp_path / "out.tif", 3)
    with rasterio.open(tmp_path / "out.tif") as file:
        assert_sieved(pair, file.read(1, window=((0, 40), (0, 100))), pair > 0, 3)
        assert_sieved(
            labels, file.read(1, window=((20_000, 20_040), (30_000, 30_050))), labels > 0, 3
        )


@pytest.mark.parametrize(
    ("dtype", "values", "nodata"),
    [
        ("uint8", [0, 1, 255], None),
        ("uint8", [255, 0, 7], 255),
        ("int16", [-9999, -3, 0], -9999),
        ("uint16", [0, 311, 65535], 0),
        ("int32", [0, 70_000, -70_000], "mask"),
        ("float32", [np.nan, 0, 12], np.nan),
    ],
)
def test_any_class_raster(tmp_path, dtype, values, nodata):
    places = blobs((21, 24), 3, 2)
    labels = np.array(values, dtype)[places]
    valid = (places > 0) | (nodata is None)
    profile = {"mask": valid} if nodata == "mask" else {"nodata": nodata}
    source = write(tmp_path / "in.tif", labels, **profile)
    whole = np.where(valid, labels, 0).astype(np.int32)
    gpuhist.sieve(source, tmp_path / "out.tif", 6)
    with rasterio.open(tmp_path / "out.tif") as file:
        assert_array_equal(file.read_masks(1) > 0, valid)
        assert_array_equal(file.read(1)[valid], plainly_sieved(whole, valid, 6)[valid])
        if dtype != "float32":
            assert (file.dtypes[0], file.nodata) == (dtype, profile.get("nodata"))
    gpuhist.polygons(source, tmp_path / "out.gpkg")
    assert_outlined(tmp_path / "out.gpkg", whole, valid)
    gpuhist.sieve(source, tmp_path / "out.zarr", 1)
    gpuhist.polygons(tmp_path / "out.zarr", tmp_path / "out.gpkg", overwrite=True)
    assert_outlined(tmp_path / "out.gpkg", whole, valid)


@pytest.mark.parametrize(
    "transform", [Affine(2, 0, 5e5, 0, 2, 54e5), Affine(2, 1, 5e5, 1, -2, 54e5)]
)
@pytest.mark.parametrize("ending", [".fgb", ".geojson", ".GPKG"])
def test_other_grids_and_formats(tmp_path, transform, ending):
    labels = blobs((20, 20), 3, 2)
    source = write(tmp_path / "in.tif", labels, nodata=0, transform=transform)
    gpuhist.polygons(source, tmp_path / f"out{ending}")
    assert_outlined(tmp_path / f"out{ending}", labels, labels > 0, transform)
    assert pyogrio.read_info(tmp_path / f"out{ending}", layer=0)["crs"] == "EPSG:32632"


def test_a_map_without_a_place_has_polygons_in_pixels(tmp_path):
    source = write(tmp_path / "in.tif", np.uint8([[1, 1, 2]]), crs=None, transform=None)
    with pytest.warns(Notice, match="Areas are left out"):
        gpuhist.polygons(source, tmp_path / "gpkg.gpkg")
    shapes, _, _, areas = features(tmp_path / "gpkg.gpkg")
    assert shapely.bounds(shapes).tolist() == [[0, 0, 2, 1], [2, 0, 3, 1]]
    assert np.isnan(areas).all()
    with pytest.raises(OptionError, match=r"lacks a CRS.*number of pixels"):
        gpuhist.sieve(source, tmp_path / "out.tif", "2m2")


def test_areas_in_degrees_go_by_rows(tmp_path):
    labels = np.ones((80, 10), np.uint8)
    labels[2:4, 2:4] = labels[76:78, 2:4] = 2
    place = {"crs": "EPSG:4326", "transform": Affine(1, 0, 0, 0, -1, 80)}
    source = write(tmp_path / "in.tif", labels, **place)
    gpuhist.polygons(source, tmp_path / "out.gpkg")
    shapes, _, _, areas = features(tmp_path / "out.gpkg")
    measure = pyproj.Geod(ellps="WGS84").geometry_area_perimeter
    assert_allclose(areas, [measure(shape.segmentize(0.01))[0] for shape in shapes], rtol=1e-4)
    gpuhist.sieve(source, tmp_path / "out.tif", "30000 km2")
    labels[2:4] = 1
    assert_array_equal(read(tmp_path / "out.tif"), labels)


@pytest.mark.parametrize(
    ("least", "stays"),
    [
        *((least, True) for least in (200, "200", "2m2", "2 m²", "2 M^2", ".0002ha", "2e4cm2", 0)),
        *((least, False) for least in (201, 200.5, "201 px", "2.001m2", "0.5ha", "1e300 km2")),
    ],
)
def test_least_areas(tmp_path, least, stays):
    labels = np.ones((40, 40), np.uint8)
    labels[5:15, 5:25] = 2
    source = write(tmp_path / "in.tif", labels, transform=Affine(0.1, 0, 5e5, 0, -0.1, 54e5))
    assert (2 in gpuhist.sieve(source, tmp_path / "out.tif", least)["classes"]) == stays


@pytest.mark.parametrize("least", ["", "2m", "-3", "two", "1e999", np.nan, -1, None, True, [2]])
def test_bad_least_areas(tmp_path, least):
    with pytest.raises(OptionError, match=r"`min_area`.*2m2"):
        gpuhist.sieve("unread.tif", tmp_path / "out.tif", least)


def test_the_commands_keep_what_a_map_says_of_its_classes(tmp_path, cli):
    result = gpuhist.segment_file(write(tmp_path / "in.tif", scene()), tmp_path / "map.tif", k=4)
    made = json.loads(cli("sieve", "map.tif", "-o", "b.tif", "--min-area", "5m2", "--json").stdout)
    before, after = read(tmp_path / "map.tif"), read(tmp_path / "b.tif")
    assert_sieved(before, after, before > 0, 20)
    counts = json.loads(metadata.read(str(tmp_path / "b.tif"))[metadata.COUNTS])
    assert counts == made["counts"] == np.bincount(after.ravel())[1:].tolist()
    assert counts != result.counts.tolist()
    assert gpuhist.Model.load(tmp_path / "b.tif").to_json() == result.model.to_json()

    assert "polygons" in cli("polygons", "b.tif", "-o", "cover.gpkg").stderr
    with closing(sqlite3.connect(tmp_path / "cover.gpkg")) as database:
        query = "SELECT f_table_name, styleQML FROM layer_styles WHERE useAsDefault"
        query += " AND f_table_schema = '' ORDER BY update_time"  # as QGIS asks
        [(table, style)] = database.execute(query)
    assert table == "cover"
    fills = ElementTree.fromstring(style).findall(".//Option[@name='color']")
    with rasterio.open(tmp_path / "map.tif") as file:
        colors = [",".join(map(str, file.colormap(1)[kind])) for kind in (1, 2, 3, 4)]
    assert [fill.get("value") for fill in fills] == colors
    assert "--min-area 2m2" in cli("sieve", "map.tif", "-o", "c.tif", code=2).stderr


def test_names_reach_the_column_and_the_style(tmp_path):
    names = ['Wälder & "<trees>"', "=field"]
    (tmp_path / "legend.csv").write_text(
        'class,name\n1,"Wälder & ""<trees>"""\n2,=field\n', encoding="utf-8"
    )
    gpuhist.segment_file(
        write(tmp_path / "in.tif", scene()), tmp_path / "a.tif", 2, classes=tmp_path / "legend.csv"
    )
    gpuhist.sieve(tmp_path / "a.tif", tmp_path / "b.zarr", 9)
    gpuhist.polygons(tmp_path / "b.zarr", tmp_path / "c.gpkg")
    _, classes, named, _ = features(tmp_path / "c.gpkg")
    assert set(zip(classes, named, strict=True)) == set(enumerate(names, 1))
    [[style]] = pyogrio.raw.read(tmp_path / "c.gpkg", layer="layer_styles", columns=["styleQML"])[3]
    assert [item.get("label") for item in ElementTree.fromstring(style).iter("category")] == names


@pytest.mark.parametrize("ending", [".gpkg", ".fgb", ".geojson"])
def test_a_full_disk_leaves_no_polygons(tmp_path, cli, ending):
    write(tmp_path / "in.tif", blobs((200, 200), 3, 2))
    gpuhist.polygons(tmp_path / "in.tif", tmp_path / f"out{ending}")
    room = (tmp_path / f"out{ending}").stat().st_size - 100
    (tmp_path / f"out{ending}").unlink()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    done = cli("polygons", "in.tif", "-o", f"out{ending}", code=1, preexec_fn=limit)
    assert "cannot write" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.tif"]


def test_the_journal_of_a_replaced_geopackage_goes_with_it(tmp_path):
    target, labels = tmp_path / "out.gpkg", blobs((60, 60), 3, 2)
    gpuhist.polygons(write(tmp_path / "in.tif", labels[:5], nodata=0), target)
    with closing(sqlite3.connect(target)) as viewer:
        viewer.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
        journal = (tmp_path / "out.gpkg-wal").read_bytes()
    (tmp_path / "out.gpkg-wal").write_bytes(journal)
    gpuhist.polygons(write(tmp_path / "in.tif", labels, nodata=0), target, overwrite=True)
    assert not (tmp_path / "out.gpkg-wal").exists()
    assert_outlined(target, labels, labels > 0)


def test_progress_reaches_the_end(mosaic, tmp_path):
    done = {}

    def progress(title, size):
        done[title] = [-size]
        return done[title].append

    gpuhist.sieve(mosaic[1], tmp_path / "out.tif", 2, progress=progress)
    gpuhist.polygons(tmp_path / "out.tif", tmp_path / "out.gpkg", progress=progress)
    assert {title: sum(amounts) for title, amounts in done.items()} == {
        "Sieving": 0,
        "Writing": 0,
        "Outlining": 0,
    }


def test_very_many_polygons_are_foretold(tmp_path, monkeypatch):
    labels = (1 + np.indices((2000, 2000)).sum(axis=0) % 2).astype(np.uint8)
    monkeypatch.setattr(outlining, "trace", None)  # the note comes before any work
    with pytest.raises(Notice, match=r"about 4,000,000 polygons.*sieve"):
        gpuhist.polygons(write(tmp_path / "in.tif", labels), tmp_path / "out.gpkg")


@pytest.mark.parametrize(("call", "name"), [("sieve", "out.tif"), ("polygons", "out.gpkg")])
def test_a_failure_leaves_the_old_output_and_nothing_else(tmp_path, call, name):
    def run(source, target, **options):
        getattr(gpuhist, call)(source, target, *([5] if call == "sieve" else []), **options)

    values = np.ones((1100, 30), np.float32)
    values[-1, -1] = 0.5
    source, target = write(tmp_path / "in.tif", values), tmp_path / name
    target.write_bytes(b"old")
    with pytest.raises(OutputError, match="exists"):
        run(source, target)
    with pytest.raises(InputError, match=r"0\.5, which is no class"):
        run(source, target, overwrite=True)
    with pytest.raises(InputError, match="3 bands"):
        run(write(source, scene()), target, overwrite=True)
    with pytest.raises(OptionError, match="must end in"):
        run(source, tmp_path / "out.txt")
    with pytest.raises(OptionError, match="stored map"):
        run(values, target)
    assert target.read_bytes() == b"old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.tif", name]

    target.unlink()
    target.symlink_to(source)
    with pytest.raises(OutputError, match="the input"):
        run(source, target, overwrite=True)


def test_a_polygon_too_large_to_store_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(layer, "LARGEST_POLYGON", 1000)
    with pytest.raises(InputError, match=r"class 1 .* sieve the map"):
        gpuhist.polygons(
            write(tmp_path / "in.tif", FIGURES["net"].astype("u1")), tmp_path / "a.gpkg"
        )
