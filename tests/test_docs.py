"""The manual's code, the docstrings' and the examples, run as a reader would run them."""

import doctest
import importlib
import os
import pkgutil
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import shapely
import xarray
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import gpuhist
from gpuhist.cli.commands import app
from gpuhist.methods import METHODS
from tests.clusters import Cluster, until
from tests.images import TRANSFORM, read, scene, write
from tests.shapes import frame, write_examples

pytestmark = pytest.mark.xdist_group("docs")
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
IMAGE = scene(256, 256)


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        running = Cluster(tmp_path_factory.mktemp("cluster"), stack)
        running.add_worker("--name", "gpu")
        until(running.client.nthreads)
        yield running


@pytest.fixture
def desk(tmp_path, monkeypatch, cluster):
    """A folder with the files that the manual speaks of."""
    monkeypatch.chdir(tmp_path)
    red, green, blue = IMAGE.transpose(2, 0, 1)
    alpha = np.uint8(np.tri(256, k=150) * 255)
    write("ortho.tif", IMAGE)
    write("drone.tif", np.dstack([IMAGE, alpha]), colors="red green blue alpha")
    write("nir.tif", np.dstack([IMAGE, green]).astype(np.uint16))
    write("dsm.tif", np.float32(red / 7 + blue / 11))
    write("truth.png", IMAGE // 128 * 255, driver="PNG")
    write("clouds.tif", np.uint8(np.tri(128, k=-90) * 9), transform=TRANSFORM @ TRANSFORM.scale(2))
    write_examples()
    squares = [shapely.box(n, n, n + 9, n + 9) for n in (20, 120, 220)]
    frame(squares, cover=["field", "road", "wood"]).to_file("samples.gpkg")
    Path("legend.csv").write_text("class,name\n1,wood\n2,wood\n3,field\n4,field\n5,road\n")
    Path("scene").mkdir()
    for name, band in {"B2": blue, "B3": green, "B4": red, "B8": green[::-1]}.items():
        write(f"scene/S2_{name}.tif", band * np.uint16(20))
    Path("tiles").mkdir()
    for top in (0, 128):
        place = TRANSFORM @ TRANSFORM.translation(0, top)
        write(f"tiles/{top}.tif", IMAGE[top : top + 128], transform=place)
    cube = xarray.Dataset(
        {name: (("time", "y", "x"), [red, blue]) for name in ("reflectance", "qa")}
    )
    cube.to_zarr("cube.zarr", zarr_format=2)
    Path("scheduler.json").write_text(cluster.file.read_text())
    methods = dict(METHODS)
    yield tmp_path
    METHODS.clear()
    METHODS.update(methods)


@pytest.mark.filterwarnings("ignore:Resampled")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page) and page.stem != "recipes"],
    ids=lambda page: page.name,
)
def test_the_manuals_code_runs(page, desk):
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
            continue
        for program, *words in filter(None, (shlex.split(s, True) for s in code.splitlines())):
            done = CliRunner().invoke(app, words, catch_exceptions=False)
            assert (program, done.exit_code) == ("gpuhist", 0), done.output
            assert "-o" not in words or Path(words[words.index("-o") + 1]).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_docstrings_are_right():
    found = pkgutil.walk_packages(gpuhist.__path__, "gpuhist.")
    modules = [importlib.import_module(item.name) for item in found if "__" not in item.name]
    outcomes = [doctest.testmod(module, extraglobs={"np": np}) for module in modules]
    assert sum(outcome.attempted for outcome in outcomes) >= 8
    assert not any(outcome.failed for outcome in outcomes)


def run_example(name, *arguments, **environment):
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *arguments]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=180
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_is_the_local_map(path):
    assert_array_equal(read(path), gpuhist.segment(IMAGE, 5, smooth=3))


def test_a_worker_for_each_gpu(desk):
    probing = {
        "DASK_DISTRIBUTED__WORKER__PRELOAD": '["tests.probe_worker"]',
        "PYTHONPATH": str(ROOT),
        "PROBE_FOLDER": str(desk),
    }
    assert "on cuda" in run_example("worker_per_gpu", "ortho.tif", "map.tif", **probing)
    assert_is_the_local_map("map.tif")


def test_a_cluster_that_already_runs(desk, cluster):
    address = cluster.client.scheduler.address
    assert "on cuda" in run_example("dask_cuda_cluster", address, "ortho.tif", "map.tif")
    assert_is_the_local_map("map.tif")


def test_slurm(desk):
    stand_ins = {
        "sbatch": 'setsid bash -s <"$1" >>jobs.log 2>&1 &\necho $!',
        "scancel": "kill -- -$1",
    }
    for name, script in stand_ins.items():
        Path(name).write_text(f"#!/bin/bash\n{script}\n")
        Path(name).chmod(0o755)
    options = "--interface", "lo", "--jobs", "1", "--cores", "1"
    run_example("slurm", "ortho.tif", "map.zarr", *options, PATH=f"{desk}:{os.environ['PATH']}")
    assert_is_the_local_map("map.zarr")


def test_the_readmes_picture(tmp_path):
    run_example("sample_picture", tmp_path / "sample.png")
    assert read(tmp_path / "sample.png").std() > 20
