"""The calls that go from files to files."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Unpack

from gpuhist import fitting, palette
from gpuhist.binning import Binning
from gpuhist.engine.journal import Journal
from gpuhist.engine.runners import Progress, client_for
from gpuhist.engine.scan import no_valid_pixels
from gpuhist.engine.stored import StoredScan
from gpuhist.engine.writing import LevelMap, write_map
from gpuhist.errors import Notice, OptionError
from gpuhist.identity import Snapshot
from gpuhist.io import metadata
from gpuhist.io.inputs import Inputs, expand
from gpuhist.io.locations import PathLike, absolute, shown
from gpuhist.io.opening import open_mosaic, open_to_count
from gpuhist.io.sink import Legend, MapFormat, Sink
from gpuhist.io.source import Source
from gpuhist.model import Model
from gpuhist.outputs import check_output, output
from gpuhist.result import Result
from gpuhist.scans import stored_scan
from gpuhist.settings import Classes, FitOptions, ReadOptions, Settings, check

_FIT_OPTIONS = ("k", "method", "solver", "init", "max_iter", "bins", "space", "clip")


def segment_file(
    source: Inputs,
    output: PathLike,
    k: Classes = None,
    *,
    smooth: int | None = None,
    model: Model | PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: Progress | None = None,
    **options: Unpack[FitOptions],
) -> Result:
    """Write the class map of a mosaic: a file, a Zarr store, several files or a folder.

    `output` ends in .tif, .zarr or .png, and appears only when it is complete. With `model`,
    nothing is fitted. `resume` continues an interrupted job whose output is Zarr.
    """
    settings = check(options, FitOptions, k=k, smooth=smooth)
    job = Job(
        expand(source), absolute(output), settings, given_model(model, settings), overwrite, resume
    )
    with client_for(settings.scheduler) as client:
        return job.segment(client, progress)


def distance_file(
    source: Inputs,
    output: PathLike,
    *,
    clip: bool = True,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Unpack[ReadOptions],
) -> dict[str, Any]:
    """Write a mosaic's distance map. Returns the `mean` colour, and the distances that
    are levels 0 and 255 as `range`. Level 0 is a value, so nodata is written as a mask."""
    settings = check(options, ReadOptions, method="distance", clip=clip)
    job = Job(expand(source), absolute(output), settings, None, overwrite)
    with client_for(settings.scheduler) as client:
        return job.distance(client, progress)


def given_model(model: Model | PathLike | None, settings: Settings) -> Model | None:
    if model is not None and (unused := settings.given(*_FIT_OPTIONS)):
        raise OptionError(f"`{unused[0]}` applies to fitting; with `model`, nothing is fitted")
    return model if model is None or isinstance(model, Model) else Model.load(model)


@contextmanager
def counting(
    inputs: Inputs, settings: Settings, like: Binning | None, progress: Progress | None
) -> Iterator[StoredScan]:
    """A scan of files that will be counted, and not labelled."""
    with client_for(settings.scheduler) as client:
        sources = open_to_count(inputs, settings)
        snapshot = Snapshot((), *(source.raster for source in sources))
        scan = stored_scan(sources, settings, like, client, progress)
        scan.keeps = like is None and not fitting.has_table(scan)  # else one pass is all
        with snapshot.unchanged():
            yield scan


def fit_stored(scan: StoredScan, settings: Settings) -> Model:
    model = fitting.fit_scan(scan, settings)
    _notice_collar(scan)
    return replace(model, colors=palette.mean_colors(model, scan.previews))


def _notice_collar(scan: StoredScan) -> None:
    for source, preview in zip(scan.sources, scan.previews, strict=True):
        if (value := preview.collar()) is not None:
            warnings.warn(
                f"{source.raster.name} has a {'white' if value else 'black'} border that it does "
                f"not declare as nodata, so it counts as data; --nodata {value} leaves it out",
                Notice,
                stacklevel=2,
            )
            return


@dataclass(frozen=True)
class Job:
    """One output, from the files of one mosaic."""

    images: Sequence[str]
    target: str
    settings: Settings
    model: Model | None
    overwrite: bool
    resume: bool = False

    def fingerprint(self) -> str | None:
        source = open_mosaic(list(self.images), self.settings)
        return Snapshot(self.images, source.raster).fingerprint(self.settings, self.model)

    def segment(
        self,
        client: Any,
        progress: Progress | None,
        threads: int | None = None,
        in_batch: bool = False,
    ) -> Result:
        source, snapshot = self._open()
        model, settings = self.model, self.settings
        like = model.binning if model else None
        scan = stored_scan([source], settings, like, client, progress, threads)
        if model:
            model.binning.check_input("model", scan.name, scan.bands, scan.dtype)
        raster, preview = source.raster, scan.previews[0]
        with self._output(snapshot, MapFormat("labels", raster.shape, raster.georeference)) as (
            sink,
            journal,
        ):
            if journal and journal.model:
                model = Model.from_json(journal.model)
            model = model or fit_stored(scan, settings)
            if journal:
                journal.keep_model(model.to_json())
            counts = write_map(scan, model.labeller(settings.smooth), sink, journal)[
                1 : model.k + 1
            ]
            if self.model:
                if not counts.any():
                    raise no_valid_pixels(scan.name)
                _notice_collar(scan)
            if model.colors is None:
                model = replace(model, colors=palette.mean_colors(model, [preview]))
            tags = {metadata.MODEL: model.to_json(), metadata.COUNTS: json.dumps(counts.tolist())}
            if in_batch and (fingerprint := snapshot.fingerprint(settings, self.model)):
                tags[metadata.JOB] = fingerprint
            sink.finish(Legend(palette.own_colors(model).tolist(), tags))
        return Result(
            model, counts, shown(self.target), scan.device, settings.smooth, raster, preview
        )

    def distance(self, client: Any, progress: Progress | None) -> dict[str, Any]:
        source, snapshot = self._open()
        scan, raster = stored_scan([source], self.settings, None, client, progress), source.raster
        declared = raster.masked or raster.nodata or self.settings.nodata is not None
        masked = bool(declared or "alpha" in raster.roles or raster.dtype.kind == "f")
        with self._output(
            snapshot, MapFormat("distance", raster.shape, raster.georeference, masked)
        ) as (
            sink,
            _,
        ):
            projection = fitting.calibrate(scan, self.settings)[0].scale.projection
            assert projection
            rounding = projection.rounding
            assert rounding
            _notice_collar(scan)
            write_map(scan, LevelMap(projection, masked), sink)
            low = rounding.lows[0]
            scale = {
                "mean": list(projection.weights[0]),
                "range": [low, low + rounding.span * bool(rounding.steps)],
            }
            sink.finish(Legend(None, {"GPUHIST_DISTANCE": json.dumps(scale)}))
        return {"method": "distance", "device": scan.device, **scale, "output": shown(self.target)}

    def _open(self) -> tuple[Source, Snapshot]:
        check_output(self.target, self.images, self.overwrite, self.resume)
        source = open_mosaic(list(self.images), self.settings)
        return source, Snapshot(self.images, source.raster)

    def _output(
        self, snapshot: Snapshot, map_format: MapFormat
    ) -> AbstractContextManager[tuple[Sink, Journal | None]]:
        fingerprint = snapshot.fingerprint(self.settings, self.model)
        return output(
            self.target,
            map_format,
            snapshot,
            fingerprint,
            overwrite=self.overwrite,
            resume=self.resume,
        )
