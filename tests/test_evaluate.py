import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuhist
from gpuhist import InputError, OptionError
from gpuhist.maps.metrics import scores
from tests.images import TRANSFORM, noise, write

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
    elsewhere = write(tmp_path / "b.tif", ones, transform=TRANSFORM @ TRANSFORM.translation(40, 0))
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
