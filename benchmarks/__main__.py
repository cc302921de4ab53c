"""Time gpuhist through each interface, beside its peers and the codecs' floor."""

import compileall
import tempfile
import warnings
from pathlib import Path

import click
import numpy as np
import rasterio

import gpuhist
from benchmarks import arrays, crossovers, files, maps, scale, zones
from benchmarks.mosaics import Bench
from benchmarks.scenes import Patchwork
from benchmarks.tables import publish
from gpuhist.results.palette import to_display

_ALL = files.files, files.storage, files.small, files.batch, arrays.arrays, arrays.lazy
_ALL += maps.maps, zones.zones, files.remote
_ALL += scale.cluster, scale.memory, scale.huge, crossovers.crossovers, crossovers.predictors
SUITES = {suite.__name__: suite for suite in _ALL}


def _photo(path):
    with warnings.catch_warnings(action="ignore"), rasterio.open(path) as file:
        bands = file.read([1, 2, 3] if file.count >= 3 else [1, 1, 1])
    return to_display(np.ascontiguousarray(bands.transpose(1, 2, 0)))


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--source", type=Path, multiple=True, help="An image to cut from.")
@click.option("--size", type=click.IntRange(256), default=16384, help="The large mosaic's side.")
@click.option("--seed", default=0)
@click.option("--k", default=5)
@click.option("--repeats", default=3)
@click.option("--keep", type=Path, help="A folder to keep the mosaics in.")
@click.option("--json", type=Path, help="Also write the results here.")
def main(suites, source, size, seed, k, repeats, keep, json):
    compileall.compile_dir(Path(gpuhist.__file__).parent, quiet=1)  # as installing it would
    names = [path.stem for path in source] or ["generated"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = (keep or Path(scratch)).resolve() / f"{'+'.join(names)}-{seed}"
        folder.mkdir(parents=True, exist_ok=True)
        bench = Bench(Patchwork(list(map(_photo, source)), seed), folder, size, k, repeats)
        tables = (SUITES[name](bench) for name in suites or SUITES)
        publish(tables, json, source=" ".join(names), size=size, seed=seed, k=k)


if __name__ == "__main__":
    main()
