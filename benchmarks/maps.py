"""The commands on a finished map, timed as whole processes."""

from benchmarks.files import _beside
from benchmarks.tables import Table
from benchmarks.timing import process

_LEAST = 50  # pixels


def _both(bench, job, source, target, options=(), peer_options=()):
    def afresh():
        target.unlink(missing_ok=True)

    how = {"repeats": bench.repeats, "before": afresh}
    peer = process("benchmarks.patch_peers", job, source, target, *peer_options, **how)
    ours = process("gpuhist", job, source, "-o", target, *options, "--memory", "1GB", "-q", **how)
    return _beside(ours, peer)


def maps(bench):
    rows = []
    classes, sieved = bench.folder / "classes.tif", bench.folder / "sieved.tif"
    for smooth, name in ((1, "unsmoothed"), (5, "smoothed by 5")):
        options = "-k", bench.k, "--smooth", smooth, "--overwrite", "-q"
        source = bench.stored("Deflate tiles")
        process("gpuhist", "segment", source, "-o", classes, *options, repeats=1)
        sieving = _both(bench, "sieve", classes, sieved, ("--min-area", _LEAST), (_LEAST,))
        outlining = _both(bench, "polygons", sieved, bench.folder / "patches.gpkg")
        rows.append({"job": f"sieve, {_LEAST} pixels", "map": name, **sieving})
        rows.append({"job": "polygons", "map": f"{name}, sieved", **outlining})
    return Table("Finished maps", rows)
