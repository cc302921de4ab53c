"""ci/gpu-check with no network, where python3 is a virtual environment: this one."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "ci" / "gpu-check"


@pytest.fixture
def check(tmp_path):
    """Runs it with one wheel, which announces itself, and stand-ins for NVIDIA's programs."""
    (tmp_path / "wheels").mkdir()
    with zipfile.ZipFile(tmp_path / "wheels" / "carried-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("sitecustomize.py", "print('the wheel is on the path')")
        wheel.writestr("carried-1.dist-info/METADATA", "Name: carried\nVersion: 1\n")
        wheel.writestr("carried-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("carried-1.dist-info/RECORD", "")

    def run(sanitizer, **settings):
        for name, body in {"nvidia-smi": "true", "compute-sanitizer": sanitizer}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        path = f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        environment = os.environ | settings | {"PATH": path, "OUT": "out"}
        done = subprocess.run([SCRIPT, "wheels"], cwd=tmp_path, env=environment, timeout=120)
        return done.returncode, (tmp_path / "out" / "summary.txt").read_text().splitlines()

    return run


def test_steps_see_both_the_wheels_and_the_environment(check, tmp_path):
    assert check("true", STEPS="versions") == (0, ["versions: passed"])
    shown = (tmp_path / "out" / "versions.txt").read_text()
    assert "the wheel is on the path" in shown
    assert "numba" in shown


def test_a_failure_does_not_stop_later_steps(check):
    found = check('test "$2" = racecheck', STEPS="memcheck racecheck")
    assert found == (1, ["memcheck: failed", "racecheck: passed"])


def test_a_step_that_runs_out_of_time_can_still_report(check, tmp_path):
    endless = "trap 'echo what it had seen; exit 2' INT; sleep 100"
    found = check(endless, STEPS="memcheck racecheck", TIME_LIMIT="2")
    assert found == (1, ["memcheck: ran out of time", "racecheck: no time left"])
    assert (tmp_path / "out" / "memcheck.txt").read_text() == "what it had seen\n"
