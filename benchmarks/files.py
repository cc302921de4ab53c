"""The command, timed as a whole process."""

import os
import shutil
import subprocess
import sys
import tempfile

import rasterio

from benchmarks.floor import floor_seconds
from benchmarks.mosaics import FORMS
from benchmarks.tables import Table
from benchmarks.timing import process

_RECIPES = ("gray", "distance", "color")
_LATENCY = 0.05  # seconds


def segment(bench, source, *options, target="map.tif", repeats=None, **how):
    options = "-k", bench.k, "--smooth", 3, "--overwrite", "--quiet", *options
    command = "gpuhist", "segment", source, "-o", bench.folder / target, *options
    return process(*command, repeats=repeats or bench.repeats, **how)


def _peer(bench, name, method, source, target="peer.tif", **how):
    command = "benchmarks.peers", name, method, bench.k, source, bench.folder / target
    slow = name in ("dask", "grass")
    return process(*command, repeats=1 if slow else bench.repeats, **how)


def _beside(ours, peer):
    return {
        "gpuhist, s": ours.seconds,
        "peer, s": peer.seconds,
        "times faster": peer.seconds / ours.seconds,
        "gpuhist, MB": ours.megabytes,
        "peer, MB": peer.megabytes,
    }


def files(bench):
    methods = *_RECIPES, "texture"
    jobs = [(form, m, "script") for form in ("Deflate tiles", "JPEG tiles") for m in methods]
    jobs += [("LZW strips", "color", "script"), ("Deflate tiles", "gray", "vips")]
    if bench.k <= 5:  # scikit-image tries every partition
        jobs += [("Deflate tiles", "distance", "dask")]
    if shutil.which("grass"):
        jobs += [("Deflate tiles", "color", "grass")]
    rows, peers = [], {}
    for form, method, peer in jobs:
        source, theirs = bench.stored(form), "color" if method == "texture" else method
        if (form, theirs, peer) not in peers:
            peers[form, theirs, peer] = _peer(bench, peer, theirs, source)
        runs = segment(bench, source, "--method", method), peers[form, theirs, peer]
        rows.append({"input": form, "method": method, "peer": peer, **_beside(*runs)})
    return Table("File to file", rows)


def storage(bench):
    jobs = [(form, "auto") for form in FORMS]
    jobs += [("Deflate tiles", method) for method in ("gray", "pca", "ndvi")]
    rows = []
    for form, method in jobs:
        options = ["--method", method] + ["--bands", "2,1"] * (method == "ndvi")
        start = segment(bench, bench.stored(form, 64), *options)
        ours = segment(bench, bench.stored(form), *options)
        floor = floor_seconds(bench.stored(form), bench.folder / "map.tif", bench.repeats)
        times = {"gpuhist, s": ours.seconds, "floor, s": floor, "start-up, s": start.seconds}
        excess = {"over their sum": ours.seconds / (floor + start.seconds), "MB": ours.megabytes}
        rows.append({"input": form, "method": method, **times, **excess})
    return Table("Against the floor", rows)


def small(bench):
    side = min(1024, bench.size)
    source = bench.stored("Deflate tiles", side)
    helping = process("gpuhist", "--help", repeats=bench.repeats)
    rows = [{"job": "--help", "gpuhist, s": helping.seconds}]
    for method in _RECIPES:
        runs = segment(bench, source, "--method", method), _peer(bench, "script", method, source)
        rows.append({"job": f"{side} x {side} file, {method}", **_beside(*runs)})
    with tempfile.TemporaryDirectory() as empty:
        cold = segment(
            bench, source, repeats=1, environment=os.environ | {"NUMBA_CACHE_DIR": empty}
        )
    rows.append({"job": "first run, which compiles", "gpuhist, s": cold.seconds})
    return Table("Small jobs", rows)


def batch(bench):
    folder, maps = bench.folder / f"images-{bench.size}", bench.folder / "maps"
    count = max(4, round(1000 * (bench.size / 16384) ** 2))
    folder.mkdir(exist_ok=True)
    profile = {"width": 512, "height": 512, "count": 3, "dtype": "uint8", "crs": "EPSG:25832"}
    for index in range(count):
        place = rasterio.Affine(0.125, 0, 4e5 + 64 * index, 0, -0.125, 56e5)
        options = {"transform": place, "compress": "deflate", "predictor": 2, **profile}
        with rasterio.open(folder / f"{index}.tif", "w", **options) as file:
            file.write(bench.scene.patch(0, index).transpose(2, 0, 1))
    os.sync()  # or the first job's flushes would wait for these

    def afresh():
        """Not deleted, since ext4 is slow to make files where it has just removed some."""
        if maps.exists():
            maps.rename(tempfile.mkdtemp(dir=bench.folder))

    def ours(*options, before=afresh):
        command = "gpuhist", "batch", folder, "-o", maps, "-k", bench.k, "--smooth", 3, *options
        return process(*command, repeats=bench.repeats, before=before)

    rows = []
    for method in _RECIPES:
        runs = ours("--method", method), _peer(bench, "batch", method, folder, maps, before=afresh)
        rows.append({"job": f"{method}, a model each", **_beside(*runs)})
    rows.append({"job": "color, one model", "gpuhist, s": ours("--shared-model").seconds})
    rows.append(
        {"job": "the same again", "gpuhist, s": ours("--shared-model", before=None).seconds}
    )
    return Table(f"A batch of {count:,} files of 512 x 512", rows)


def remote(bench):
    rows = []
    serving = [sys.executable, "-m", "benchmarks.server", bench.folder, str(_LATENCY)]
    environment = os.environ | {"NO_PROXY": "127.0.0.1"}
    with subprocess.Popen(serving, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            address = f"http://127.0.0.1:{int(server.stdout.readline())}"
            for form in ("JPEG tiles", "Deflate tiles", "Zarr Zstd"):
                source = bench.stored(form)
                near = segment(bench, source).seconds
                far = segment(bench, f"{address}/{source.name}", environment=environment).seconds
                rows.append({"input": form, "local, s": near, "HTTP, s": far, "ratio": far / near})
        finally:
            server.kill()
    return Table(f"Over HTTP, {_LATENCY * 1000:.0f} ms a request", rows)
