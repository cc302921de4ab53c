"""One job: from the files of a mosaic to a map, or to a model."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuhist.core.binning import Binning
from gpuhist.core.locations import shown, suffix
from gpuhist.core.settings import Settings
from gpuhist.engine.journal import Journal
from gpuhist.engine.labeller import LevelMap
from gpuhist.engine.runners import client_for
from gpuhist.engine.runners.base import Client, Progress
from gpuhist.engine.scans.base import no_valid_pixels
from gpuhist.engine.scans.stored import StoredScan
from gpuhist.engine.writing import write_map
from gpuhist.inputs.scans import reading_like, stored_scan
from gpuhist.io import metadata
from gpuhist.io.read.opening import open_array, open_mosaic, open_to_count
from gpuhist.io.read.source import Raster
from gpuhist.io.storage.listing import Inputs
from gpuhist.io.write.sink import Legend, MapFormat, Sink
from gpuhist.pipeline import finishing, fitting, modelling
from gpuhist.pipeline.identity import Snapshot
from gpuhist.pipeline.outputs import check_output, output
from gpuhist.results.model import Model
from gpuhist.results.result import Result


@contextmanager
def counting(
    inputs: Inputs, settings: Settings, like: Binning | None, progress: Progress | None
) -> Iterator[StoredScan]:
    """A scan of files that will be counted, and not labelled."""
    with client_for(settings.scheduler) as client:
        sources = open_to_count(inputs, settings)
        snapshot = Snapshot((), *(source.raster for source in sources))
        scan = stored_scan(sources, settings, like, client=client, progress=progress)
        with snapshot.unchanged():
            yield scan


def fit_stored(scan: StoredScan, settings: Settings) -> Model:
    model = modelling.fit(scan, list(zip(scan.sources, scan.selections, strict=True)), settings)
    return model._with_colors(scan.previews(scan.seen))


@dataclass(frozen=True)
class Job:
    """One output, from the files and folders of one mosaic, or from an array."""

    images: list[str] | Any
    target: str
    settings: Settings
    model: Model | None
    overwrite: bool
    resume: bool = False
    staged_in: Path | None = None  # a folder that a batch holds

    def raster(self) -> Raster:
        return open_mosaic(self.images, self._reading).raster

    def fingerprint(self, raster: Raster) -> str | None:
        return self._snapshot(raster).fingerprint(self.settings, self.model)

    def areas(
        self,
        raster: Raster,
        model: Model,
        counts: list[int],
        client: Client | None,
        progress: Progress | None,
    ) -> list[float] | None:
        """Of each class in the finished map."""
        pixels = dict(zip(model.labels, counts, strict=True))
        return finishing.class_areas(self.target, raster, pixels, self.settings, client, progress)

    def _snapshot(self, raster: Raster) -> Snapshot:
        named = self.images if isinstance(self.images, list) else []
        return Snapshot(named, raster, others=modelling.files_of(self.settings))

    @property
    def _reading(self) -> Settings:
        return reading_like(self.settings, self.model._binning if self.model else None)

    def segment(
        self,
        client: Client | None,
        progress: Progress | None,
        threads: int | None = None,
        in_batch: bool = False,
    ) -> Result:
        model, settings = self.model, self.settings
        scan, snapshot = self._scan(client, progress, threads)
        if model:
            model._binning.check_input("model", scan.name, scan.bands, scan.dtype)
        finishing.check_min_area(settings, scan.raster)
        map_format = MapFormat("labels", scan.raster.shape, scan.raster.georeference)
        with self._output(snapshot, map_format) as (sink, journal):
            if journal and journal.model:
                model = Model.from_json(journal.model)
            model = model or fit_stored(scan, settings)
            if journal:
                journal.keep_model(model.to_json())
            labeller = model._labeller(settings.smooth)
            if settings.min_area is None:
                mapped = write_map(scan, labeller, sink, journal)
            else:
                mapped = finishing.write_sieved_map(
                    scan, labeller, sink, self.target, settings, client
                )
            counts, preview = mapped.counts[list(model.labels)], mapped.preview
            if not counts.any():
                raise no_valid_pixels(scan.name)
            if self.model:
                model._note_misfit(scan, preview.used, preview.valid)
            scan.meaning.tell(mapped.seen.findings)
            if model._colors is None:
                model = model._with_colors([preview])
            tags = {metadata.MODEL: model.to_json(), metadata.COUNTS: json.dumps(counts.tolist())}
            if in_batch and (fingerprint := snapshot.fingerprint(settings, self.model)):
                tags[metadata.JOB] = fingerprint
            sink.finish(model._legend(tags))
        return Result(
            model=model,
            counts=counts,
            areas=self.areas(scan.raster, model, counts.tolist(), client, progress),
            output=shown(self.target),
            device=mapped.seen.device,
            bands=scan.meaning.numbers,
            band_names=scan.meaning.names,
            notes=tuple(scan.meaning.notes),
            _smooth=settings.smooth,
            _source=scan.raster,
            _mapped=mapped,
        )

    def distance(self, client: Client | None, progress: Progress | None) -> dict[str, Any]:
        scan, snapshot = self._scan(client, progress)
        with snapshot.explaining():
            projection = fitting.calibrate(scan, self.settings)[0].scale.projection
        assert projection
        rounding, raster, selection = projection.rounding, scan.raster, scan.meaning.selection
        assert rounding
        fitting.tell(scan)
        declared = raster.masked or any(band.nodata for band in raster.bands)
        may_be_nan = raster.dtype.kind == "f"
        masked = bool(declared or may_be_nan or scan.seen.findings or selection.alpha is not None)
        map_format = MapFormat("distance", raster.shape, raster.georeference, masked)
        with self._output(snapshot, map_format) as (sink, _):
            device = write_map(scan, LevelMap(projection, masked), sink).seen.device
            low = rounding.lows[0]
            scale = {
                "mean": list(projection.weights[0]),
                "range": [low, low + rounding.span * bool(rounding.steps)],
            }
            sink.finish(Legend({}, {"GPUHIST_DISTANCE": json.dumps(scale)}))
        return {"method": "distance", "device": device, **scale, "output": shown(self.target)}

    def _scan(
        self, client: Client | None, progress: Progress | None, threads: int | None = None
    ) -> tuple[StoredScan, Snapshot]:
        settings, named = self._reading, self.images if isinstance(self.images, list) else []
        # An earlier map in an input folder is no part of the input. A batch names no folders.
        protected = [] if not self.staged_in and metadata.is_map(self.target) else named
        check_output(self.target, protected, self.overwrite, self.resume)
        if named:
            source = open_mosaic(named, settings)
        else:  # it stays here, and only a Dask array's own chunks are computed on the cluster
            source, client = open_array(self.images, settings, client), None
        snapshot = self._snapshot(source.raster)
        like = self.model._binning if self.model else None
        return stored_scan(
            [source], settings, like, client=client, progress=progress, writes=True, threads=threads
        ), snapshot

    def _output(
        self, snapshot: Snapshot, map_format: MapFormat
    ) -> AbstractContextManager[tuple[Sink, Journal | None]]:
        resumable = suffix(self.target) == ".zarr"
        fingerprint = snapshot.fingerprint(self.settings, self.model) if resumable else None
        return output(
            self.target,
            map_format,
            snapshot,
            fingerprint,
            overwrite=self.overwrite,
            resume=self.resume,
            staged_in=self.staged_in,
        )
