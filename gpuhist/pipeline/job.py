"""One job: from the files of a mosaic to a map, or to a model."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from gpuhist.core.binning import Binning
from gpuhist.core.locations import PathLike, shown
from gpuhist.core.settings import Settings
from gpuhist.engine.journal import Journal
from gpuhist.engine.runners.base import Progress, client_for
from gpuhist.engine.scans.base import no_valid_pixels
from gpuhist.engine.scans.inputs import reading_like, stored_scan
from gpuhist.engine.scans.stored import StoredScan
from gpuhist.engine.writing import LevelMap, write_map
from gpuhist.errors import OptionError
from gpuhist.io import metadata
from gpuhist.io.read.opening import open_array, open_mosaic, open_to_count
from gpuhist.io.storage.listing import Inputs
from gpuhist.io.write.sink import Legend, MapFormat, Sink
from gpuhist.pipeline import fitting
from gpuhist.pipeline.identity import Snapshot
from gpuhist.pipeline.outputs import check_output, output
from gpuhist.results import palette
from gpuhist.results.model import Model
from gpuhist.results.result import Result

_FIT_OPTIONS = ("k", "method", "solver", "init", "max_iter", "bins", "space", "clip", "thresholds")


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
    return replace(model, colors=palette.mean_colors(model, scan.previews))


@dataclass(frozen=True)
class Job:
    """One output, from the files and folders of one mosaic, or from an array."""

    images: list[str] | Any
    target: str
    settings: Settings
    model: Model | None
    overwrite: bool
    resume: bool = False

    def fingerprint(self) -> str | None:
        source = open_mosaic(self.images, self._reading)
        return Snapshot(self.images, source.raster).fingerprint(self.settings, self.model)

    @property
    def _reading(self) -> Settings:
        return reading_like(self.settings, self.model.binning if self.model else None)

    def segment(
        self,
        client: Any,
        progress: Progress | None,
        threads: int | None = None,
        in_batch: bool = False,
    ) -> Result:
        model, settings = self.model, self.settings
        scan, snapshot = self._scan(client, progress, threads)
        if model:
            model.binning.check_input("model", scan.name, scan.bands, scan.dtype)
        raster, preview = scan.raster, scan.previews[0]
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
                model.note_misfit(scan, preview.used[preview.valid])
            fitting.tell(scan)
            if model.colors is None:
                model = replace(model, colors=palette.mean_colors(model, [preview]))
            tags = {metadata.MODEL: model.to_json(), metadata.COUNTS: json.dumps(counts.tolist())}
            if in_batch and (fingerprint := snapshot.fingerprint(settings, self.model)):
                tags[metadata.JOB] = fingerprint
            sink.finish(Legend(palette.own_colors(model).tolist(), tags))
        return Result(
            model=model,
            counts=counts,
            output=shown(self.target),
            device=scan.device,
            smooth=settings.smooth,
            source=raster,
            preview=preview,
            bands=scan.meaning.numbers,
            band_names=scan.meaning.names,
            notes=tuple(scan.meaning.notes),
        )

    def distance(self, client: Any, progress: Progress | None) -> dict[str, Any]:
        scan, snapshot = self._scan(client, progress)
        with snapshot.explaining():
            projection = fitting.calibrate(scan, self.settings)[0].scale.projection
        assert projection
        rounding, raster, selection = projection.rounding, scan.raster, scan.meaning.selection
        assert rounding
        fitting.tell(scan)
        declared = raster.masked or any(band.nodata for band in raster.bands)
        may_be_nan = raster.dtype.kind == "f"
        masked = bool(declared or may_be_nan or selection.findings or selection.alpha is not None)
        map_format = MapFormat("distance", raster.shape, raster.georeference, masked)
        with self._output(snapshot, map_format) as (sink, _):
            write_map(scan, LevelMap(projection, masked), sink)
            low = rounding.lows[0]
            scale = {
                "mean": list(projection.weights[0]),
                "range": [low, low + rounding.span * bool(rounding.steps)],
            }
            sink.finish(Legend(None, {"GPUHIST_DISTANCE": json.dumps(scale)}))
        return {"method": "distance", "device": scan.device, **scale, "output": shown(self.target)}

    def _scan(
        self, client: Any, progress: Progress | None, threads: int | None = None
    ) -> tuple[StoredScan, Snapshot]:
        settings, named = self._reading, self.images if isinstance(self.images, list) else []
        if named:
            source = open_mosaic(named, settings)
        else:  # it stays here, and only a Dask array's own chunks are computed on the cluster
            source, client = open_array(self.images, settings, client), None
        snapshot = Snapshot(named, source.raster)
        check_output(self.target, snapshot.files, self.overwrite, self.resume)
        like = self.model.binning if self.model else None
        return stored_scan([source], settings, like, client, progress, threads), snapshot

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
