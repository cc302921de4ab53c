"""More workers, more pixels, and the same memory."""

import pickle
import time

import dask.array
import distributed
import numpy as np
import rasterio

import gpuhist
from benchmarks.files import segment
from benchmarks.tables import Table
from benchmarks.timing import call_seconds
from gpuhist.engine import plan
from gpuhist.engine.runners.cluster import _Ticket
from gpuhist.engine.runners.graph import add_up
from gpuhist.io.read.source import Raster

_NO_ROOM_TO_KEEP = "700MB"  # two tasks fit, and no decoded tiles: two decodes, as on a cluster


def cluster(bench):
    source, rows, busy = bench.stored("Deflate tiles"), [], []

    def seconds(target, **options):
        def job():
            path, start = bench.folder / target, time.thread_time()
            gpuhist.segment_file(source, path, bench.k, smooth=3, overwrite=True, **options)
            busy.append(time.thread_time() - start)

        job()
        return call_seconds(job, bench.repeats)

    def workers(count, target):
        place = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with distributed.LocalCluster(n_workers=count, threads_per_worker=1, **place) as pool:
            return seconds(target, scheduler=pool)

    for ending in ("tif", "zarr"):
        local = seconds(f"local.{ending}", memory=_NO_ROOM_TO_KEEP)
        one, two = (workers(count, f"cluster.{ending}") for count in (1, 2))
        times = {"local threads, s": local, "1 worker, s": one, "2 workers, s": two}
        ratios = {"2 over 1": one / two, "over local": two / local}
        rows.append({"output": ending, **times, **ratios, "client's CPU, s": busy[-1]})
    with (
        rasterio.open(bench.folder / "local.tif") as a,
        rasterio.open(bench.folder / "cluster.tif") as b,
    ):
        np.testing.assert_array_equal(a.read(), b.read())
    return Table("Workers of one thread each", rows)


def memory(bench):
    rows = []
    for form in ("Deflate tiles", "LZW strips"):
        sides = bench.size, round(bench.size * 10**0.5)
        runs = [segment(bench, bench.stored(form, side), "--memory", "1GB") for side in sides]
        row = {"input": form}
        for side, run in zip(sides, runs, strict=True):
            row |= {f"{side}², s": run.seconds, f"{side}², MB": run.megabytes}
        rows.append(row | {"time grows": runs[1].seconds / runs[0].seconds})
    return Table("Ten times the pixels in --memory 1GB", rows)


def huge(bench):
    start = time.perf_counter()
    raster = Raster("", (10**6, 10**6), np.dtype("uint8"), ("red", "green", "blue"), (512, 512))
    counting = raster.window.split(*plan.task_shape(raster, 256))
    graph = {task.key: task for task in map(_Ticket("job", {}).task, range(len(counting)))}
    graph |= add_up(list(graph))[0]
    tasks = len(graph) + len(raster.window.split(*plan.task_shape(raster, 256, 512, 1)))
    seconds, size = time.perf_counter() - start, len(pickle.dumps(graph))
    rows = [{"job": "plan 1,000,000²", "s": seconds, "tasks": tasks, "graph, MB": size / 1e6}]

    # One chunk over and over, so the right counts are known. All but a corner is one colour.
    chunk, across = np.full((bench.size // 4, bench.size // 4, 3), 77, np.uint8), 17
    corner = bench.scene.image(bench.size // 32)
    chunk[: len(corner), : len(corner)] = corner
    chunks = (len(chunk),) * across, (len(chunk),) * across, (3,)
    image = dask.array.map_blocks(chunk.copy, chunks=chunks, dtype=np.uint8)
    start = time.perf_counter()
    model = gpuhist.fit(image, bench.k)
    sizes = gpuhist.histogram(model.predict(image)).counts[1 : bench.k + 1]
    seconds = time.perf_counter() - start
    counts = np.unique(chunk.reshape(-1, 3) @ (65536, 256, 1), return_counts=True)[1]
    np.testing.assert_array_equal(model.histogram.counts, counts * across**2)
    np.testing.assert_array_equal(sizes, np.bincount(model.predict(chunk).ravel())[1:] * across**2)
    rows.append({"job": f"fit and label {sizes.sum():,} lazy pixels", "s": seconds})
    return Table("Very large mosaics", rows)
