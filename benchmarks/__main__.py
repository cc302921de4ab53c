"""Time gpuhist through each interface, beside its peers and the codecs' floor."""

import compileall
import tempfile
import warnings
from pathlib import Path
from typing import Annotated

import numpy as np
import rasterio
import typer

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


def main(
    suites: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(SUITES)}.")] = None,
    source: Annotated[list[Path] | None, typer.Option(help="An image to cut from.")] = None,
    size: Annotated[int, typer.Option(min=256, help="The large mosaic's side.")] = 16384,
    seed: int = 0,
    k: int = 5,
    repeats: int = 3,
    keep: Annotated[Path | None, typer.Option(help="A folder to keep the mosaics in.")] = None,
    json: Annotated[Path | None, typer.Option(help="Also write the results here.")] = None,
):
    if unknown := set(suites or ()) - SUITES.keys():
        raise typer.BadParameter(f"there is no suite {unknown.pop()}")
    compileall.compile_dir(Path(gpuhist.__file__).parent, quiet=1)  # as installing it would
    names = [path.stem for path in source or ()] or ["generated"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = (keep or Path(scratch)).resolve() / f"{'+'.join(names)}-{seed}"
        folder.mkdir(parents=True, exist_ok=True)
        bench = Bench(Patchwork(list(map(_photo, source or ())), seed), folder, size, k, repeats)
        tables = (SUITES[name](bench) for name in suites or SUITES)
        publish(tables, json, source=" ".join(names), size=size, seed=seed, k=k)


if __name__ == "__main__":
    typer.run(main)
