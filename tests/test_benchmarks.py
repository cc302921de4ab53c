"""The benchmarks run, at a tiny size. Nothing here asserts a time."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

import gpuhist
from benchmarks import gpu, peers, quality
from benchmarks.plain_cupy import Toolkit
from benchmarks.timing import call_seconds
from gpuhist import sample_image
from tests.conftest import HAS_GPU
from tests.images import read, scene, write

ROOT = Path(__file__).parents[1]


def run(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize(
    "suites",
    [
        "files small batch",
        "storage",
        "maps zones remote",
        "arrays lazy cluster memory huge",
        "crossovers predictors",
    ],
)
def test_each_suite_gives_a_table(tmp_path, suites):
    source = write(tmp_path / "photo.tif", scene(300, 400))
    options = "--size", 256, "--repeats", 1, "--k", 4, "--source", source
    done = run("benchmarks", *suites.split(), *options, "--json", tmp_path / "out.json")
    assert done.returncode == 0, done.stderr
    tables = json.loads((tmp_path / "out.json").read_text())["tables"]
    assert [bool(rows) for rows in tables.values()] == [True] * len(suites.split())
    assert all(title in done.stdout for title in tables)


@pytest.mark.parametrize(
    ("peer", "method"),
    [("script", "gray"), ("script", "distance"), ("dask", "distance"), ("vips", "gray")],
)
def test_the_peers_do_the_same_job(tmp_path, peer, method):
    source = write(tmp_path / "in.tif", scene(600, 700), tiled=True)
    done = run(peers.__name__, peer, method, 3, source, tmp_path / "out.tif")
    assert done.returncode == 0, done.stderr
    ours = gpuhist.segment(scene(600, 700), 3, method=method, smooth=3)
    assert (read(tmp_path / "out.tif") == ours).mean() > 0.97


def test_the_gpu_benchmark_with_numpy_in_cupys_place():
    kit = Toolkit("cpu", np, ndimage, lambda f: f, np.asarray, lambda f: call_seconds(f, 1, 0))
    resident, end_to_end, stack, *_ = gpu.tables(kit, [0.01], 2, 128)
    assert [len(table.rows) for table in (resident, stack, end_to_end)] == [6, 2, 8]
    assert all("noise over photo" in row for row in resident.rows)


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_gpu_checks_fail_without_a_gpu():
    assert "No GPU" in run("benchmarks.gpu").stderr
    assert subprocess.run([ROOT / "ci" / "gpu-check"], capture_output=True).returncode == 1


def test_quality_of_a_scene_whose_truth_is_its_colours(tmp_path):
    # The classes' numbers follow neither their lightness nor their distance from the mean.
    colors = np.uint8([[200, 200, 190], [20, 90, 20], [150, 90, 60]])
    truth = np.repeat(np.uint8([1, 2, 3]), [20, 30, 40])[:, None].repeat(50, axis=1)
    image = colors[truth - 1] + np.random.default_rng(0).integers(3, size=(90, 50, 3), dtype="u1")
    for folder, pixels in (("top", image), ("gts", truth)):
        (tmp_path / folder).mkdir()
        write(tmp_path / folder / "area1.tif", pixels)
    write(tmp_path / "top" / "area2.tif", sample_image(64))

    paired = quality.pairs(tmp_path, "top/*.tif", "gts/*.tif")
    methods = quality.METHODS | {"ndvi": {"method": "ndvi", "bands": (1, 2)}}
    for name in quality.BASELINE, "gray", "distance", "pca", "ndvi":
        assert_array_equal(quality.seeded(image, truth, methods[name]), truth)
    psnr, scores, trained = quality.measure(paired, (), methods)
    assert [row["image"] for row in psnr.rows] == ["area1", "mean"]
    assert psnr.rows[0]["constant"] == pytest.approx(10 * np.log10(255**2 / (60 / 90)))
    # Two of the colours are not green, and so are one to exg.
    assert [row["method"] for row in scores.rows if row["ari"] != 1] == ["exg"]
    assert [row["method"] for row in scores.rows if row["worse in ari"]] == ["exg"]
    color, texture, forest = (row["mean_iou"] for row in trained.rows)
    assert color == forest == 1
    assert texture > 0.9  # its windows blur the borders
