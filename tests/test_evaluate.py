import csv
import itertools
import json

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import gpuhist
from gpuhist import InputError, Notice, OptionError
from gpuhist.maps.metrics import scores
from tests.images import TRANSFORM, noise, write
from tests.shapes import centres_in, frame

COLORS = np.uint8([(0, 0, 0), (60, 16, 152), (132, 41, 246), (155, 155, 155), (254, 221, 58)])


@given(st.integers(0, 999), st.integers(1, 5), st.integers(1, 5))
def test_scores_match_scikit_learn_and_brute_force(seed, ours, theirs):
    metrics = pytest.importorskip("sklearn.metrics")
    truth = noise((30, 40), "uint16", seed) % theirs
    labels = (
        np.where(noise((30, 40), "uint8", seed) < 150, truth, noise((30, 40), "uint8", seed + 1))
        % ours
        + 1
    )
    labels[0] = 0
    found = gpuhist.evaluate(labels, truth)
    labels, truth = labels[1:].ravel(), truth[1:].ravel()
    assert found.ari == pytest.approx(metrics.adjusted_rand_score(truth, labels))
    assert found.nmi == pytest.approx(metrics.normalized_mutual_info_score(truth, labels))
    assert found.psnr == pytest.approx(
        10 * np.log10(255**2 / ((labels - truth.astype(float)) ** 2).mean())
    )
    matchings = (
        np.array(order)[labels - 1] for order in itertools.permutations(range(max(ours, theirs)))
    )
    best = max(matchings, key=lambda renamed: (renamed == truth).sum())
    assert found.accuracy == pytest.approx((best == truth).mean())
    if ours == theirs:
        assert found.mean_iou == pytest.approx(metrics.jaccard_score(truth, best, average="macro"))


def test_a_terapixel_table_does_not_overflow():
    table = np.array([[9, 1], [1, 9]]) * 10**11
    assert scores(table, np.arange(2), np.arange(2)).ari == pytest.approx(0.64)


def test_color_coded_truth_from_arrays_files_and_the_command(tmp_path, cli):
    classes = noise((1300, 1100), "uint8") % 5
    labels = np.where(classes == 4, 1, noise(classes.shape, "uint8", 1) % 2 + classes).astype(
        np.uint8
    )
    expected = gpuhist.evaluate(labels, classes, ignore=[0, 3])
    write(tmp_path / "labels.tif", labels, nodata=0, tiled=True)
    write(tmp_path / "truth.png", COLORS[classes], "PNG")
    found = gpuhist.evaluate(
        tmp_path / "labels.tif", COLORS[classes], ignore=[(0, 0, 0), "#9B9B9B"]
    )
    assert found.table.tolist() == expected.table.tolist()
    printed = json.loads(
        cli("evaluate", "labels.tif", "truth.png", "--ignore", "#000000,#9b9b9b", "--json").stdout
    )
    assert (printed["ari"], printed["pixels"]) == (expected.ari, expected.pixels)


def test_a_palette_map_is_its_numbers_and_a_perfect_score_is_valid_json(tmp_path, cli):
    gpuhist.segment_file(
        write(tmp_path / "a.tif", noise((40, 40, 3), "uint8")), tmp_path / "map.tif", 3
    )
    assert gpuhist.evaluate(tmp_path / "map.tif", tmp_path / "map.tif").truths.tolist() == [1, 2, 3]
    printed = json.loads(cli("evaluate", "map.tif", "map.tif", "--json").stdout)
    assert (printed["psnr"], printed["mean_iou"]) == (None, 1)


def test_dask_arrays_are_streamed():
    da = pytest.importorskip("dask.array")
    labels = noise((50, 60), "uint8") % 3 + 1
    assert gpuhist.evaluate(da.from_array(labels, 17), labels % 3).ari == 1


def test_refusals(tmp_path):
    ones = np.ones((80, 80), np.uint8)
    elsewhere = write(tmp_path / "b.tif", ones, transform=TRANSFORM @ TRANSFORM.translation(400, 0))
    with pytest.raises(InputError, match="different places"):
        gpuhist.evaluate(write(tmp_path / "a.tif", ones), elsewhere)
    with pytest.raises(InputError, match=r"\(80, 80\).*\(79, 80\)"):
        gpuhist.evaluate(ones, ones[1:])
    with pytest.raises(InputError, match="no valid pixels"):
        gpuhist.evaluate(ones, ones, ignore=1)
    with pytest.raises(InputError, match="lossy"):
        gpuhist.evaluate(ones, noise((80, 80, 3), "uint8"))
    with pytest.raises(OptionError, match="class numbers"):
        gpuhist.evaluate(ones, ones, ignore="#000000")


@given(st.integers(0, 999), st.integers(2, 6), st.sampled_from(["none", "one", "many"]))
def test_each_matching_agrees_with_scikit_learn(seed, classes, match):
    metrics = pytest.importorskip("sklearn.metrics")
    truth = noise((20, 30), "uint16", seed) % 4 * 100 + 1
    labels = np.where(noise(truth.shape, "uint8", seed + 1) < 99, truth, truth.T.reshape(20, 30))
    labels = np.minimum(labels + noise(truth.shape, "uint8", seed + 2) // 230, classes * 100)
    found = gpuhist.evaluate(labels, truth, match=match)
    truth, labels = truth.ravel(), labels.ravel().tolist()
    renamed = [found.matched.get(label, 1000 + label) for label in labels]
    if match == "none":
        assert renamed == labels
    if match == "many":
        assert renamed == [np.bincount(truth[np.equal(labels, n)]).argmax() for n in labels]
    assert found.matrix.tolist() == metrics.confusion_matrix(truth, renamed).tolist()
    assert found.accuracy == pytest.approx(metrics.accuracy_score(truth, renamed))
    assert found.kappa == pytest.approx(metrics.cohen_kappa_score(truth, renamed))
    users, producers, *_ = metrics.precision_recall_fscore_support(
        truth, renamed, average=None, zero_division=np.nan
    )
    np.testing.assert_allclose([found.users_accuracy, found.producers_accuracy], [users, producers])


def test_points_and_polygons_in_another_crs(tmp_path):
    metrics = pytest.importorskip("sklearn.metrics")
    labels = noise((300, 200), "uint8") % 4
    path = write(tmp_path / "map.tif", labels, nodata=0, tiled=True, blockxsize=64, blockysize=64)
    places = np.random.default_rng(0).uniform(0, [30, 330], (900, 2))  # some share a pixel
    truth = np.arange(900) % 3
    frame(shapely.points(places), cover=truth).to_crs(4326).to_file(tmp_path / "points.gpkg")
    under = np.pad(labels, 30)[*(places.astype(int) + 30).T[::-1]]
    with pytest.warns(Notice, match=f"{(under == 0).sum()} of the samples"):
        found = gpuhist.evaluate(path, tmp_path / "points.gpkg", field="cover", match="none")
    expected = metrics.confusion_matrix(truth[under > 0], under[under > 0])
    assert (found.matrix.tolist(), found.areas_m2) == (expected.tolist(), None)

    shapes = [shapely.Point(60, 70).buffer(50), shapely.Point(120, 220).buffer(70)]
    found = gpuhist.evaluate(path, frame(shapes, cover=["wood", "grass"]).to_crs(3857))
    inside = [np.bincount(labels[centres_in(shape, labels.shape)])[1:] for shape in shapes]
    assert found.table.T.tolist() == [inside[1].tolist(), inside[0].tolist()]
    assert found.classes[:2] == ["grass", "wood"]
    assert gpuhist.evaluate(path, frame(shapes, c=["a", "b"]), ignore="b").pixels == inside[0].sum()


def test_names_are_matched_by_name():
    table, numbers = np.array([[0, 9], [7, 1], [2, 0]]), np.arange(1, 4)
    ours = {1: "Wood", 2: "grass", 3: "road"}
    found = scores(table, numbers, numbers[:2], "none", ours, {1: "grass", 2: "wood"})
    assert found.classes == ["grass", "wood", "road"]
    assert found.matrix.tolist() == [[7, 0, 2], [1, 9, 0], [0, 0, 0]]
    with pytest.raises(OptionError, match="share no name"):
        scores(table, numbers, numbers[:2], "none", ours, {1: "Gras", 2: "Wald"})


def test_a_coarser_truth_that_covers_part_of_the_map(tmp_path):
    labels, truth = noise((90, 120), "uint8") % 3 + 1, noise((20, 70), "uint8", 1) % 3
    place = TRANSFORM @ TRANSFORM.translation(10, 20) @ TRANSFORM.scale(2)
    found = gpuhist.evaluate(
        write(tmp_path / "map.tif", labels), write(tmp_path / "truth.tif", truth, transform=place)
    )
    expected = gpuhist.evaluate(labels[20:60, 10:], truth.repeat(2, 0).repeat(2, 1)[:, :110])
    assert found.table.tolist() == expected.table.tolist()


def test_the_command_tells_of_matching_and_tabulates_change_by_zone(tmp_path, cli):
    old = np.tile(np.uint8([1, 1, 1, 2]), (4, 1))
    write(tmp_path / "old.tif", old)
    write(tmp_path / "new.tif", 3 - old)
    shown = cli("evaluate", "new.tif", "old.tif").stdout
    assert all(text in shown for text in ("accuracy  1.0000", "re-matched", "1 -> 2", "user's"))

    plots = frame([shapely.box(0, 0, 2, 4), shapely.box(1, 0, 4, 1)], plot=["a", "b"])
    plots.to_file(tmp_path / "plots.gpkg")
    flags = "--match", "none", "--zones", "plots.gpkg", "-o", "change.csv", "--json"
    printed = json.loads(cli("evaluate", "new.tif", "old.tif", *flags).stdout)
    assert (printed["match"], printed["accuracy"]) == ("none", 0)
    assert (printed["matrix"], printed["areas_m2"]) == ([[0, 12], [4, 0]], [[0, 3], [1, 0]])
    with (tmp_path / "change.csv").open() as file:
        rows = [(r["plot"], r["truth"], r["class"], r["area_m2"]) for r in csv.DictReader(file)]
    assert rows == [("a", "1", "2", "2.0"), ("b", "1", "2", "0.5"), ("b", "2", "1", "0.25")]


def test_a_named_map_is_not_rematched(tmp_path):
    image = write(tmp_path / "a.tif", np.uint8([[10, 10, 200, 200]]))
    (tmp_path / "legend.csv").write_text("class,name\n1,water\n2,sand\n")
    path = tmp_path / "map.tif"
    gpuhist.segment_file(image, path, 2, classes=tmp_path / "legend.csv")
    assert gpuhist.stats(path)["name"] == ["water", "sand"]
    places = shapely.points([(0.5, 0.5), (3.5, 0.5)])
    right, wrong = (frame(places, cover=names) for names in (["water", "sand"], ["sand", "water"]))
    assert gpuhist.evaluate(path, right).accuracy == 1
    found = gpuhist.evaluate(path, wrong)
    assert (found.match, found.accuracy, found.classes) == ("none", 0, ["sand", "water"])
    assert gpuhist.evaluate(path, wrong, match="one").accuracy == 1
