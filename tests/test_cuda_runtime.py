"""What surrounds the kernels: devices, streams, transfers, failures, and the device `auto`."""

import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import cupy
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuhist
from gpuhist import backends
from gpuhist.backends import cpu, cuda
from gpuhist.backends.cuda import device as gpu
from gpuhist.backends.cuda import transfers
from gpuhist.cli import installation
from gpuhist.engine import trial
from gpuhist.engine.runners import machine
from gpuhist.engine.scans import arrays
from gpuhist.errors import DeviceError, Notice
from tests import emulation, reference
from tests.clusters import until
from tests.conftest import HAS_GPU
from tests.images import noise, read, scene, write

IMAGE = scene(96, 128)
OPTIONS = {"k": 3, "method": "distance", "smooth": 3}
EXPECTED = reference.segment(IMAGE, 3, "distance", 3)
TALL = np.tile(scene(110, 40)[..., 1], (10, 1))  # its map has several stripes

two_gpus = pytest.mark.skipif(cupy.cuda.runtime.getDeviceCount() < 2, reason="needs two GPUs")
emulated = pytest.mark.skipif(HAS_GPU, reason="only the emulation records this")


@pytest.fixture(autouse=True)
def small_cells(monkeypatch):
    monkeypatch.setattr(arrays, "_WORK_PER_THREAD", 8192)
    monkeypatch.setattr(cpu, "BLOCK_BYTES", 8192)
    monkeypatch.setattr(cuda, "BLOCK_BYTES", 16384)
    backends.note_cpu.cache_clear()


@pytest.fixture
def rigged(monkeypatch):
    emulation.rig_trials(monkeypatch.setattr)


@pytest.fixture
def launches(monkeypatch):
    """The GPU of each launch."""
    seen, launch = [], gpu.Kernel._launch

    def noted(*arguments):
        seen.append(cupy.cuda.Device().id)
        launch(*arguments)

    monkeypatch.setattr(gpu.Kernel, "_launch", noted)
    return seen


@pytest.fixture(params=["array", "dask", "file"])
def job(request, tmp_path):
    """Segments IMAGE from the host, on several threads."""

    def run(**options):
        if request.param == "array":
            return gpuhist.segment(IMAGE, **OPTIONS, **options)
        if request.param == "dask":
            return gpuhist.segment(da.from_array(IMAGE, 64), **OPTIONS, **options).compute()
        source = write(tmp_path / "a.tif", IMAGE)
        gpuhist.segment_file(source, tmp_path / "map.tif", overwrite=True, **OPTIONS, **options)
        return read(tmp_path / "map.tif")

    return run


@two_gpus
@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_threads_work_on_the_callers_gpu(job, launches, rigged, device):
    with cupy.cuda.Device(1):
        assert_array_equal(job(device=device), EXPECTED)
    assert set(launches) == {1}


@two_gpus
def test_the_jobs_of_a_batch_work_on_the_callers_gpu(tmp_path, launches):
    sources = [write(tmp_path / f"{n}.tif", TALL[:40]) for n in range(2 * machine.cores())]
    with cupy.cuda.Device(1):
        gpuhist.batch(sources, tmp_path / "maps", k=3, device="cuda")
    assert set(launches) == {1}


@pytest.mark.parametrize("number", [0, pytest.param(1, marks=two_gpus)])
@pytest.mark.parametrize("fits", [True, False])
def test_dask_chunks_keep_to_their_gpu_and_the_callers_stream(number, fits):
    model = gpuhist.fit(IMAGE, 3, method="distance")
    with cupy.cuda.Device(number), cupy.cuda.Stream(non_blocking=True):
        lazy = da.from_array(cupy.asarray(IMAGE) + 0, (50, 70, 3), asarray=False, name=False)
        labels = gpuhist.segment(lazy, **OPTIONS) if fits else model.predict(lazy, smooth=3)
        found = labels.compute()
        assert found.device.id == number
        assert_array_equal(found.get(), EXPECTED)


@pytest.mark.parametrize("dtype", ["u1", ">u2", "f8"])
def test_copies_in_pieces_arrive_whole(dtype):
    host = noise((25_000, 400), "uint8", 0).astype(dtype)[:, ::2]
    out = np.zeros((25_000, 300), host.dtype)
    with cuda.session():
        copy = cuda.upload(host)
        assert_array_equal(cuda.download(copy), host)
        cuda.download(copy[:, 1:], out[:, :199])
    assert_array_equal(out[:, :199], host[:, 1:])


@emulated
def test_pinned_memory_has_a_bound_and_results_hold_none():
    bound, block = transfers.BUFFERS * transfers.BUFFER_BYTES, noise((3000, 3001), "uint8", 0)
    emulation.arrays.pinned.clear()
    with cuda.session():
        for _ in range(2 * bound // block.nbytes):
            copy = cuda.upload(block)
        large, small = cuda.download(copy), cuda.download(copy[0, :9])
    assert sum(emulation.arrays.pinned) <= bound
    assert_array_equal(large, block)
    emulation.arrays.pinned.clear()
    assert_array_equal(cuda.download(cuda.upload(block)[0, :9]), small)
    assert not emulation.arrays.pinned
    assert large.base is small.base is None


def test_the_first_compile_is_alone(monkeypatch):
    order, together = [], threading.Barrier(4)

    def compile_slowly(source):
        time.sleep(0.05)
        order.append("compiled")

    def start(_):
        together.wait()
        with cuda.session():
            order.append("working")

    monkeypatch.setattr(gpu, "_usable", set())
    monkeypatch.setattr(cupy.cuda.compiler, "compile_using_nvrtc", compile_slowly)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start, range(4)))
    assert order == ["compiled", *["working"] * 4]


@pytest.fixture(
    params=[
        RuntimeError("failed to load libnvrtc.so.13"),
        emulation.CompileException("nvrtc: error: invalid value for --gpu-architecture"),
    ],
    ids=["no compiler", "old card"],
)
def unusable(request, monkeypatch):
    def fail(source):
        raise request.param

    monkeypatch.setattr(gpu, "_usable", set())
    monkeypatch.setattr(cupy.cuda.compiler, "compile_using_nvrtc", fail)
    return str(request.param)


def the_one_note(run, expected=EXPECTED):
    """Runs a job twice, and checks its map."""
    with warnings.catch_warnings(record=True, action="always", category=Notice) as caught:
        for _ in range(2):
            assert_array_equal(run(), expected)
    (note,) = (str(warning.message) for warning in caught if warning.category is Notice)
    return note


def test_an_unusable_gpu_is_an_error_for_cuda_and_a_note_for_auto(job, rigged, unusable):
    with pytest.raises(DeviceError, match="cuda12") as raised:
        job(device="cuda")
    assert unusable in str(raised.value)
    assert unusable in the_one_note(job)


def test_an_array_on_an_unusable_gpu_is_labelled_on_the_cpu(unusable, launches):
    assert unusable in the_one_note(lambda: gpuhist.segment(cupy.asarray(IMAGE), **OPTIONS).get())
    assert not launches
    with pytest.raises(DeviceError, match="cuda12"):
        gpuhist.segment(cupy.asarray(IMAGE), device="cuda")


def test_a_workers_note_reaches_the_client():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
        warnings.catch_warnings(record=True, action="always", category=Notice) as caught,
    ):
        client.submit(backends.note_cpu, "it is too old").result()
        until(lambda: any("too old" in str(warning.message) for warning in caught))


def test_doctor_names_an_unusable_gpu_and_its_fault(unusable):
    found = installation.findings()
    assert found["gpus"]
    assert found["cuda"].startswith("not in use")
    assert unusable in found["cuda"]


@pytest.mark.parametrize("slower", ["cpu", "cuda"])
def test_auto_takes_the_device_that_is_faster_by_the_clock(monkeypatch, tmp_path, slower):
    """The clock is a made-up one, which each device advances by its time for a block."""
    clock = threading.local()

    def advancing(seconds):
        return lambda: setattr(clock, "now", getattr(clock, "now", 0) + seconds)

    monkeypatch.setattr(trial, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(trial, "LEAST_BLOCKS", 0)
    monkeypatch.setattr(trial, "_process", trial._Process())
    for backend in (cpu, cuda):
        monkeypatch.setattr(backend, "synchronize", advancing(9 if backend.name == slower else 8))
    result = gpuhist.segment_file(write(tmp_path / "a.tif", IMAGE), tmp_path / "b.tif", **OPTIONS)
    assert {result.device, slower} == {"cpu", "cuda"}
    assert_array_equal(read(tmp_path / "b.tif"), EXPECTED)


@pytest.mark.parametrize("limit", ["LEAST_BLOCKS", "TRIAL_SECONDS", "START_SECONDS"])
def test_a_short_job_does_not_start_cuda(job, rigged, monkeypatch, limit):
    monkeypatch.setattr(trial, limit, sys.maxsize)
    monkeypatch.delattr(backends, "why_no_cuda")
    assert_array_equal(job(), EXPECTED)


def test_rounded_sums_stay_on_the_cpu(rigged, launches, monkeypatch):
    monkeypatch.delattr(cuda, "moments")
    image = IMAGE.astype("f4") / 7
    expected = gpuhist.segment(image, **OPTIONS, device="cpu")
    assert_array_equal(gpuhist.segment(image, **OPTIONS), expected)
    assert launches


def test_a_gpu_that_gives_one_wrong_label_is_not_used(job, rigged, monkeypatch):
    label = cuda.label

    def wrongly(block, rule, window, majority, top, out):
        label(block, rule, window, majority, top, out)
        out[:2, :3] = 0

    monkeypatch.setattr(cuda, "label", wrongly)
    assert "differed" in the_one_note(job)


def full(*arguments, **options):
    raise cupy.cuda.memory.OutOfMemoryError(1, 1)


def test_a_gpu_that_fails_its_trial_is_not_used(job, rigged, monkeypatch):
    monkeypatch.setattr(cuda, "upload", full)
    assert "a trial failed" in the_one_note(job)
    with pytest.raises(DeviceError, match="memory is full"):
        job(device="cuda")


def test_the_cpu_takes_over_a_pass_that_fails_after_its_trial(job, rigged, monkeypatch):
    monkeypatch.setattr(trial.Trial, "_hold", lambda *arguments: True)
    monkeypatch.setattr(cuda, "label", full)
    assert "running on the CPU" in the_one_note(job)


def test_the_cpu_finishes_a_map_that_a_gpu_began(rigged, monkeypatch, tmp_path):
    model, smooth, calls = gpuhist.fit(TALL, 3, device="cpu"), cuda.smooth, []

    def fails_later(*arguments, **options):
        calls.append(None)
        (smooth if len(calls) == 1 else full)(*arguments, **options)

    monkeypatch.setattr(trial.Trial, "_hold", lambda *arguments: True)
    monkeypatch.setattr("gpuhist.io.read.source.BLOCK_BYTES", 700 * 40 * 3)
    monkeypatch.setattr(cuda, "smooth", fails_later)
    source, target = write(tmp_path / "a.tif", TALL), tmp_path / "b.tif"
    with pytest.warns(Notice, match="running on the CPU"):
        result = gpuhist.segment_file(source, target, model=model, smooth=3)
    expected = reference.segment(TALL, 3, "gray", 3)
    assert result.device == "cpu+cuda"
    assert_array_equal(read(target), expected)
    assert_array_equal(result.counts, np.bincount(expected.ravel())[1:])


@emulated
def test_the_emulation_objects_to_the_wrong_device_or_stream():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array = cupy.zeros(3)
    with pytest.raises(AssertionError, match="another stream"):
        array + 1
    stream.synchronize()
    assert (array + 1).get().tolist() == [1, 1, 1]
    with cupy.cuda.Device(1), pytest.raises(ValueError, match="device 0"):
        array + 1
    with pytest.raises(AssertionError, match="overlapping"):
        array[:2] = array[1:]
