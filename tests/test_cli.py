import json
import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuhist
from tests import reference
from tests.conftest import HAS_GPU
from tests.images import read, scene, write


@pytest.fixture(autouse=True)
def image(tmp_path):
    return write(tmp_path / "a.tif", scene())


def test_json_alone_is_on_standard_output(cli, tmp_path):
    printed = json.loads(
        cli("segment", "a.tif", "-o", "b.tif", "-k", 3, "--smooth", 3, "--json").stdout
    )
    assert (printed["method"], printed["k"], printed["device"], printed["thresholds"]) == (
        "color",
        3,
        "cpu",
        None,
    )
    assert printed["centers"] == gpuhist.fit(scene(), 3).centers.tolist()
    assert printed["counts"] == np.bincount(read(tmp_path / "b.tif").ravel())[1:].tolist()
    shown = cli("segment", "a.tif", "-o", "c.tif", "-k", "auto")
    assert not shown.stdout
    assert all(word in shown.stderr for word in ("Share", "c.tif", "on cpu"))
    assert cli("segment", "a.tif", "-o", "d.tif", "--quiet").stderr == ""


def test_fit_then_segment_and_distance(cli, tmp_path):
    options = ["--bands", "2", "--solver", "lloyd", "--init", "50,120,200", "--max-iter", "2"]
    printed = json.loads(cli("fit", "a.tif", "-o", "m.json", *options, "--json").stdout)
    assert (
        printed["centers"]
        == reference.lloyd(scene()[..., 1].ravel(), [50, 120, 200], 2)[0].tolist()
    )
    cli("fit", "a.tif", "-o", "m.json", code=1)
    cli("segment", "a.tif", "-o", "b.tif", "--model", "m.json", "--memory", "1GB")
    assert_array_equal(
        read(tmp_path / "b.tif"), reference.cut(scene()[..., 1], printed["thresholds"])
    )
    cli("distance", "a.tif", "-o", "d.tif")
    assert_array_equal(read(tmp_path / "d.tif"), reference.distance_levels(scene()))


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("a.tif -o b.tif -k five", 2, "-k takes"),
        ("a.tif -o b.tif -k 0", 2, "1 to 255"),
        ("a.tif -o b.tif --memory lots", 2, "2GB"),
        ("a.tif -o b.tif --bins 9", 2, "applies to gray"),
        ("a.tif -o b.tif --model m.json -k 3", 2, "nothing is fitted"),
        ("a.tif -o b.tif --resume", 2, ".zarr"),
        ("a.tif -o b.tif --stats b.tif", 2, "same path"),
        ("a.tif -o b.jpg", 2, ".tif, .zarr or .png"),
        ("a.tif", 2, "--output"),
        ("a.tif -o b.tif --stats a.tif --overwrite", 1, "input"),
        ("[bold]x.tif -o b.tif", 1, "[bold]x.tif does not exist"),
        ("a.tif -o b.tif --model a.tif", 1, "not a whole gpuhist model"),
    ],
)
def test_failures(cli, tmp_path, arguments, code, words):
    failed = cli("segment", *arguments.split(), code=code)
    assert words in failed.stderr
    assert (failed.stdout, [path.name for path in tmp_path.iterdir()]) == ("", ["a.tif"])


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_an_error_that_doctor_explains(cli):
    reason = json.loads(cli("doctor", "--json").stdout)["cuda"].removeprefix("not in use: ")
    assert reason.startswith("CuPy")
    assert reason in cli("segment", "a.tif", "-o", "b.tif", "--device", "cuda", code=1).stderr


def test_doctor_tries_a_kernel():
    from gpuhist.cli.installation import findings

    assert findings()["cuda"].startswith("in use")


def test_help_and_version_import_nothing_heavy(cli):
    assert cli("--version").stdout.split() == ["gpuhist", gpuhist.__version__]
    shown = cli("segment", "--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert "gpuhist segment ortho.tif" in shown.stdout
    assert "click" in shown.stderr
    assert "numpy" not in shown.stderr


@pytest.mark.parametrize("quiet", [[], ["--quiet"]])
def test_progress_shows_on_a_terminal(tmp_path, quiet):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "gpuhist", "segment", "a.tif", "-o", "b.tif", *quiet]
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=theirs, env={**os.environ, "TERM": "xterm"}
    ):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while text := os.read(ours, 1 << 16):
                shown += text
    os.close(ours)
    assert read(tmp_path / "b.tif").all()
    assert (
        shown == b""
        if quiet
        else all(w in shown for w in (b"Counting", b"Labelling", b"100%", b"Mpx/s"))
    )


def test_the_first_run_announces_compiling_and_later_ones_do_not(cli, tmp_path):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    arguments = ["fit", "a.tif", "-o", "m.json", "--bands", 1, "--overwrite"]
    assert ["Compiling" in cli(*arguments, env=environment).stderr for _ in range(2)] == [
        True,
        False,
    ]


@pytest.mark.parametrize("has_home", [True, False])
def test_a_read_only_install(cli, tmp_path, has_home):
    """A file in the place of each cache folder stops even root from writing there."""
    ignored = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(Path(gpuhist.__file__).parent, tmp_path / "gpuhist", ignore=ignored)
    for module in list(copy.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    home = tmp_path / ("home" if has_home else "a.tif")
    arguments = "segment", "a.tif", "-o", "b.tif", "--method", "gray", "--overwrite"
    runs = [cli(*arguments, env={"HOME": str(home)}).stderr for _ in range(2)]
    assert ["Compiling" in run for run in runs] == [True, not has_home]


def test_the_table_shows_thresholds(cli, tmp_path):
    write(tmp_path / "heights.tif", np.float32([[1, 1, 4, 4]]))
    assert "2.5" in cli("segment", "heights.tif", "-o", "b.tif", "-k", 2).stderr.split()
