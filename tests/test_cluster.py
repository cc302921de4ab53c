"""Real schedulers and worker processes on loopback, and what goes wrong with them."""

import json
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import dask.array
import distributed
import pytest
from numpy.testing import assert_array_equal

import gpuhist
from gpuhist.errors import ClusterError
from tests.clusters import Cluster, until
from tests.images import read, scene, write

pytestmark = pytest.mark.xdist_group("cluster")
IMAGE = scene(4200, 4300)
OPTIONS = {"k": 5, "method": "distance", "smooth": 3}
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
FLAGS = ["-k", "5", "--method", "distance", "--smooth", "3"]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


@pytest.fixture
def cluster(running):
    running.reset(2)
    return running


@pytest.fixture(scope="module")
def mosaic(tmp_path_factory):
    return write(tmp_path_factory.mktemp("input") / "mosaic.tif", IMAGE, tiled=True)


@pytest.fixture(scope="module")
def expected():
    return gpuhist.segment(IMAGE, **OPTIONS)


@pytest.fixture
def client_process(tmp_path):
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "gpuhist", "segment", *arguments, *FLAGS]
            reset = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
            process = subprocess.Popen(
                command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, **reset
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.mark.parametrize("output", ["map.tif", "map.zarr"])
@pytest.mark.parametrize("method", ["distance", "color"])
def test_the_clusters_map_is_the_local_one(cluster, mosaic, tmp_path, output, method):
    options = {**OPTIONS, "method": method}
    result = gpuhist.segment_file(
        mosaic, tmp_path / output, scheduler=cluster.client.scheduler.address, **options
    )
    local = gpuhist.segment_file(mosaic, tmp_path / f"local-{output}", **options)
    assert_array_equal(read(tmp_path / output), read(local.output))
    assert result.model == local.model
    assert (
        set(cluster.reads("count"))
        == set(cluster.reads("label"))
        == {w.pid for w in cluster.workers}
    )
    until(cluster.is_idle)


def test_a_scheduler_file_and_a_batch(cluster, mosaic, expected, tmp_path, cli):
    cli("segment", mosaic, "-o", "map.tif", *FLAGS, "--scheduler", cluster.file)
    assert_array_equal(read(tmp_path / "map.tif"), expected)

    images = [write(tmp_path / f"{seed}.tif", scene(seed=seed)) for seed in range(5)]
    (cluster.folder / "reads").write_text("")
    rows = gpuhist.batch(images, tmp_path / "maps", 3, scheduler=cluster.client).rows
    assert_array_equal(read(rows[4].output), gpuhist.segment(scene(seed=4), 3))
    assert len(cluster.reads("count")) == 5


def test_the_current_client_is_used(mosaic, expected, tmp_path, monkeypatch):
    monkeypatch.delattr(
        "gpuhist.engine.scans.stored_pixels.StoredPixels._decode"
    )  # so the client cannot read pixels
    local = distributed.LocalCluster(n_workers=1, threads_per_worker=2, **LOOPBACK)
    with local, distributed.Client(local):
        gpuhist.segment_file(mosaic, tmp_path / "map.tif", **OPTIONS)
    assert_array_equal(read(tmp_path / "map.tif"), expected)


def test_a_cluster_object_with_tls_maps_files_and_dask_arrays(tmp_path):
    path, wanted = write(tmp_path / "a.tif", scene()), gpuhist.segment(scene(), 3, smooth=3)
    secure = {"protocol": "tls://", "security": True, "processes": False}
    with distributed.LocalCluster(n_workers=1, **secure, **LOOPBACK) as pool:
        gpuhist.segment_file(path, tmp_path / "map.tif", 3, smooth=3, scheduler=pool)
        assert_array_equal(read(tmp_path / "map.tif"), wanted)
        with pytest.raises(ClusterError, match="certificates"):
            gpuhist.fit(path, 3, scheduler=pool.scheduler_address)
        with distributed.Client(pool, set_as_default=False) as client:
            image = dask.array.from_array(scene(), 64)
            labels = gpuhist.segment(image, 3, smooth=3, scheduler=client)
            assert_array_equal(client.compute(labels).result(), wanted)


def test_a_worker_without_gpuhist_gets_one_message(cluster, mosaic):
    cluster.reset(1)
    bare = cluster.start("worker", "--no-nanny", "--nthreads", "1", has_gpuhist=False)
    cluster.workers.append(bare)
    cluster.client.wait_for_workers(2, timeout=60)
    with pytest.raises(ClusterError, match=r"install this version of gpuhist.*on each worker"):
        gpuhist.fit(mosaic, 3, scheduler=cluster.client)
    until(cluster.is_idle)
    assert bare.poll() is None
    cluster.reset(1)


def test_a_worker_lost_as_a_pass_begins(cluster, mosaic, expected, tmp_path):
    lost = cluster.workers[0]
    lost.send_signal(signal.SIGSTOP)  # the scheduler still counts on it
    with ThreadPoolExecutor() as pool:
        job = pool.submit(
            gpuhist.segment_file, mosaic, tmp_path / "map.tif", scheduler=cluster.client, **OPTIONS
        )
        try:
            until(lambda: any(cluster.client.processing().values()))
        finally:
            lost.kill()
        job.result(120)
    assert_array_equal(read(tmp_path / "map.tif"), expected)


def test_cpu_and_gpu_workers_mix(cluster, mosaic, expected, tmp_path):
    cluster.reset(1)
    cluster.add_worker("--name", "gpu")
    cluster.client.wait_for_workers(2, timeout=60)
    result = gpuhist.segment_file(mosaic, tmp_path / "map.tif", scheduler=cluster.client, **OPTIONS)
    cluster.reset(1)
    assert result.device == "cpu+cuda"
    assert_array_equal(read(tmp_path / "map.tif"), expected)


@pytest.mark.parametrize(
    ("phase", "output"), [("count", "map.tif"), ("label", "map.tif"), ("label", "map.zarr")]
)
def test_a_killed_worker_changes_nothing(cluster, mosaic, expected, tmp_path, phase, output):
    (cluster.folder / f"slow-{phase}").touch()
    with ThreadPoolExecutor() as pool:
        job = pool.submit(
            gpuhist.segment_file, mosaic, tmp_path / output, scheduler=cluster.client, **OPTIONS
        )
        victim = cluster.workers[0]
        until(lambda: cluster.reads(phase).count(victim.pid) >= 2)
        victim.kill()
        victim.wait()
        (cluster.folder / f"slow-{phase}").unlink()
        result = job.result(120)
    assert_array_equal(read(tmp_path / output), expected)
    assert result.model.sizes.sum() == result.counts.sum() == expected.size


@pytest.mark.parametrize("phase", ["count", "label"])
def test_ctrl_c_cancels_the_clusters_tasks(cluster, mosaic, tmp_path, client_process, phase):
    (cluster.folder / f"slow-{phase}").touch()
    process = client_process(mosaic, "-o", "map.tif", "--scheduler", cluster.file)
    until(lambda: cluster.reads(phase))
    process.send_signal(signal.SIGINT)
    messages = process.communicate(timeout=30)[1]
    assert "Traceback" not in messages, messages
    until(cluster.is_idle)
    assert (process.returncode, list(tmp_path.iterdir())) == (130, [])
    assert len(cluster.reads(phase)) < 12  # of at least 18 cells
    assert "AssertionError" not in (cluster.folder / "log").read_text()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_local_run_that_is_stopped_keeps_the_old_map(
    mosaic, expected, tmp_path, client_process, how
):
    (tmp_path / "map.tif").write_text("old")
    process = client_process(mosaic, "-o", "map.tif", "--overwrite")
    until((tmp_path / ".map.tif.partial/lock").exists)
    process.send_signal(how)
    messages = process.communicate(timeout=30)[1]
    assert "Traceback" not in messages, messages
    assert (tmp_path / "map.tif").read_text() == "old"
    assert client_process(mosaic, "-o", "map.tif", "--overwrite").wait(120) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"map.tif", "map.tif.aux.xml"}
    assert_array_equal(read(tmp_path / "map.tif"), expected)


def test_resume_after_a_killed_client(cluster, mosaic, expected, tmp_path, client_process, cli):
    shutil.copy(mosaic, tmp_path / "a.tif")
    (cluster.folder / "slow-label").touch()
    process = client_process("a.tif", "-o", "map.zarr", "--scheduler", cluster.file)
    until(lambda: len(list(tmp_path.rglob("finished/*"))) >= 2)
    process.kill()
    process.wait()
    until(cluster.is_idle)
    assert not (tmp_path / "map.zarr").exists()
    plugins = cluster.client.run_on_scheduler(
        lambda dask_scheduler: [*dask_scheduler.worker_plugins]
    )
    assert not [name for name in plugins if "gpuhist" in name]
    stored = {path.parts[-2:]: path.stat().st_mtime_ns for path in tmp_path.rglob("labels/*/*")}
    finished = [
        tuple(str(int(n) // 1024) for n in note.stem.split("-"))
        for note in tmp_path.rglob("finished/*")
    ]

    resume = ["segment", "a.tif", "-o", "map.zarr", "--resume", "--scheduler", cluster.file]
    assert "settings have changed" in cli(*resume, *FLAGS, "--nodata", 0, code=1).stderr

    cluster.reset(2)
    printed = json.loads(cli(*resume, *FLAGS, "--json").stdout)
    assert_array_equal(read(tmp_path / "map.zarr"), expected)
    assert printed["counts"] == [(expected == label).sum() for label in range(1, 6)]
    assert not cluster.reads("count")
    for chunk in finished[:1]:
        assert tmp_path.joinpath("map.zarr/labels", *chunk).stat().st_mtime_ns == stored[chunk]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tif", "map.zarr"]


def test_resume_refuses_an_input_that_has_changed(tmp_path):
    def interrupting(title, pixels):
        if title == "Labelling":
            raise KeyboardInterrupt
        return lambda done: None

    path = write(tmp_path / "a.tif", scene())
    with pytest.raises(KeyboardInterrupt):
        gpuhist.segment_file(path, tmp_path / "map.zarr", 3, resume=True, progress=interrupting)
    write(path, scene(seed=1))
    with pytest.raises(gpuhist.GpuhistError, match="have changed"):
        gpuhist.segment_file(path, tmp_path / "map.zarr", 3, resume=True)


@pytest.mark.skipif(
    not Path("/proc/self/cwd").exists(), reason="needs a path that differs by process"
)
def test_a_worker_that_cannot_see_the_input_or_the_output(cluster, mosaic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.tif", scene())
    with pytest.raises(gpuhist.InputError, match=r"worker tcp://127.*cannot open .*a\.tif"):
        gpuhist.segment_file("/proc/self/cwd/a.tif", tmp_path / "map.tif", scheduler=cluster.client)
    with pytest.raises(gpuhist.OutputError, match=r"worker tcp://127.*not visible"):
        gpuhist.segment_file(mosaic, "/proc/self/cwd/map.zarr", scheduler=cluster.client)
    assert not list(tmp_path.glob("map*"))


def test_an_unreachable_scheduler(mosaic, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ClusterError, match="cannot reach"):
            gpuhist.segment_file(
                mosaic, tmp_path / "map.tif", scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}"
            )
    with pytest.raises(ClusterError, match="scheduler file"):
        gpuhist.segment_file(mosaic, tmp_path / "map.tif", scheduler=tmp_path / "absent.json")
    assert not list(tmp_path.iterdir())
