import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from gpuhist import backends
from gpuhist.engine import trial
from tests import emulation

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
HAS_GPU = backends.why_no_cuda() is None
if not HAS_GPU:
    if os.environ.get("GPUHIST_REQUIRE_GPU"):
        pytest.exit(f"no GPU: {backends.why_no_cuda()}", returncode=1)
    emulation.install()
    assert backends.why_no_cuda() is None
    trial.LEAST_BLOCKS = sys.maxsize  # emulation would lose each trial, and slowly

SANITIZING = HAS_GPU and bool(os.environ.get("GPUHIST_SANITIZE"))
if SANITIZING:
    import cupy

    cupy.cuda.set_allocator(None)  # the pool would hide overruns from compute-sanitizer

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=3 if SANITIZING else 40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_report_header():
    return f"cuda: {'a real GPU' if HAS_GPU else 'emulated on the CPU'}"


class Device:
    """Puts arrays on one backend and takes results off it, checking that they stayed there."""

    def __init__(self, name):
        self.name, self.backend = name, backends.load(name)

    def put(self, array):
        return None if array is None else self.backend.upload(array)

    def get(self, array):
        assert backends.holding(array) is self.backend
        return np.array(self.backend.download(array))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return Device(request.param)


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the folder of real imagery is not beside this checkout")
    return SHARED


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in a process of its own, in `tmp_path`."""

    def run(*arguments, code=0, **options):
        command = [sys.executable, "-m", "gpuhist", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=180, **options
        )
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
