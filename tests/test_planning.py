"""The memory budget, the cache within it, and the windows of a mosaic with gaps."""

import numpy as np
import pytest
from rasterio import Affine

import gpuhist
from gpuhist.core.blocks import Block, Window
from gpuhist.core.settings import ReadOptions, check
from gpuhist.engine import plan
from gpuhist.engine.cache import BlockCache, Kept
from gpuhist.engine.runners import machine
from gpuhist.io.read.opening import open_mosaic
from tests.images import noise, scene, write

GB = 10**9
STEP = "slurm/job_7/step_0"


@pytest.mark.parametrize(
    ("own", "limits"),
    [
        (f"0::/{STEP}", {f"{STEP}/memory.max": "max", "slurm/job_7/memory.max": GB}),
        (
            f"5:cpu,cpuacct:/other\n4:memory:/{STEP}",
            {f"memory/{STEP}/memory.limit_in_bytes": GB, "memory/other/memory.limit_in_bytes": 1},
        ),
        ("0::/", {"memory.max": GB, "slurm/job_8/memory.max": 1}),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": GB}),  # mounted as the root
    ],
)
def test_the_budget_is_within_the_limit_of_the_own_cgroup(tmp_path, monkeypatch, own, limits):
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "_memory", machine._memory.__wrapped__)
    assert machine.memory_budget(8 * GB) == 8 * GB
    (tmp_path / "own").write_text(own + "\n")
    for name, limit in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    assert machine.memory_budget(8 * GB) == 700 * 10**6
    assert machine.memory_budget(500 * 10**6) == 500 * 10**6


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        (
            "3:cpu,cpuacct:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_the_cores_are_within_a_containers_quota(tmp_path, monkeypatch, own, files, expected):
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine.numba.config, "NUMBA_NUM_THREADS", 64)
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine.cores.__wrapped__() == expected


def test_the_cache_makes_room_and_leaves_it():
    cache, cell = BlockCache(1000), Kept(Block(np.zeros((10, 10, 1), np.uint8)))
    for key in range(12):
        cache.offer(key, cell)
    assert cache.pixels == 10 * 100
    cache.make_room(350)
    cache.make_room(100)
    cache.offer("late", cell)
    assert [key for key in [*range(12), "late"] if cache.get(key)] == [0, 1, 2, 3, 4, 5]


def test_a_large_table_of_colours_gets_room_from_the_cache(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(BlockCache, "make_room", lambda self, size: asked.append(size))
    path = write(tmp_path / "a.tif", noise((300, 300, 3), "uint8"))
    counts = gpuhist.histogram(path).counts
    assert max(asked) > 2 * counts.nbytes


@pytest.mark.parametrize("tile", [1, 512, 1024])
def test_windows_cover_far_tiles_and_little_else(tmp_path, tile):
    corners = [(0, 0), (70_001, 30_000), (70_101, 30_050), (199_000, 180_000), (4000, 16_300)]
    paths = [
        str(write(tmp_path / f"{top}.tif", scene(), transform=Affine(1, 0, left, 0, -1, 1e6 - top)))
        for top, left in corners
    ]
    source = open_mosaic(paths, check({}, ReadOptions))
    windows = plan.task_windows(source, plan.task_shape(source.raster, 2, tile), tile)
    for corner in corners:
        image = Window(0, 0, 150, 203).moved(*corner)
        assert sum((window & image).size for window in windows) == image.size
    assert not any(window.top % tile or window.left % tile for window in windows)
    assert sum(window.size for window in windows) < source.raster.window.size / 500


@pytest.mark.parametrize(
    ("cores", "free", "budget"), [(2, 20, 4), (64, 500, 19.5), (64, 40, 10), (8, 6, 2), (8, 1, 0.5)]
)
def test_the_default_budget_follows_cores_and_free_memory(monkeypatch, cores, free, budget):
    monkeypatch.setattr(machine, "cores", lambda: cores)
    monkeypatch.setattr(machine, "_memory", lambda second: (free * GB, []))
    assert machine.memory_budget(None) == budget * GB
