"""More workers, more pixels, and the same memory."""

import pickle
import time
from collections import defaultdict

import dask.array
import distributed
import numpy as np
import rasterio

import gpuhist
from benchmarks.files import segment
from benchmarks.tables import Table
from benchmarks.timing import call_seconds, process
from benchmarks.zones import parcels
from gpuhist.engine import plan
from gpuhist.engine.runners.cluster import _Ticket
from gpuhist.engine.runners.graph import add_up
from gpuhist.io.read.source import Raster

_ONE_GB = "--memory", "1GB"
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
    sides, runs = (bench.size, round(bench.size * 10**0.5)), defaultdict(list)
    for side in sides:
        for form in ("LZW strips", "Deflate tiles"):
            runs[f"segment, {form}"].append(segment(bench, bench.stored(form, side), *_ONE_GB))
        classes, sieved, zones = (bench.folder / n for n in ("map.tif", "sieved.tif", "zones.gpkg"))
        parcels(zones, classes)
        for job, *arguments in (
            ("sieve", classes, "--min-area", 50, "-o", sieved),
            ("polygons", sieved, "-o", bench.folder / "patches.gpkg"),
            ("stats", classes, "--zones", zones, "-o", bench.folder / "zones.csv"),
        ):
            command = "gpuhist", job, *arguments, *_ONE_GB, "--overwrite", "--quiet"
            runs[job].append(process(*command, repeats=bench.repeats))
    rows = []
    for job, (small, large) in runs.items():
        row = {"job": job}
        for side, run in zip(sides, (small, large), strict=True):
            row |= {f"{side}², s": run.seconds, f"{side}², MB": run.megabytes}
        rows.append(row | {"time grows": large.seconds / small.seconds})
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
