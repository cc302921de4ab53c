"""What `segment_file` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpuhist.core.blocks import HostArray
from gpuhist.core.locations import PathLike
from gpuhist.engine.preview import Preview
from gpuhist.io.area import PixelArea, pixel_area
from gpuhist.io.meaning.bands import numbered
from gpuhist.io.read.source import Raster
from gpuhist.io.storage.staging import save_bytes
from gpuhist.results import classes
from gpuhist.results.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A class map that was written. `counts` are the pixels of classes 1 to k in it.

    `bands` are those in use, from 1, and `notes` what was inferred about the input.
    """

    model: Model
    counts: HostArray
    output: str
    device: str  # "cpu", "cuda", or "cpu+cuda" on a mixed cluster
    smooth: int
    source: Raster
    preview: Preview
    bands: tuple[int, ...]
    band_names: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def nodata_pixels(self) -> int:
        return self.source.window.size - int(self.counts.sum())

    @property
    def bands_shown(self) -> str:
        """Such as "bands 4 (nir), 1 (red)"."""
        return f"band{'s' * (len(self.bands) > 1)} {numbered(self.bands, self.band_names)}"

    @cached_property
    def pixel_area(self) -> PixelArea:
        return pixel_area(self.source.georeference, self.source.shape)

    @property
    def classes(self) -> list[classes.ClassRow]:
        """Each class's label, color, center, upper threshold, pixels, share and area."""
        return classes.class_rows(self.model, self.counts, self.pixel_area.square_metres)

    def report(self, path: PathLike) -> None:
        """Write a self-contained HTML page, replacing any file at `path`. Reads no pixels."""
        from gpuhist.report.page import render

        save_bytes(path, render(self).encode("utf-8", "backslashreplace"))

    def save_stats(self, path: PathLike) -> None:
        """Write the table of classes as CSV, replacing any file at `path`."""
        save_bytes(path, classes.as_csv(self.classes))

    def to_dict(self) -> dict[str, Any]:
        place = {"output": self.output, "nodata_pixels": self.nodata_pixels}
        reading = {"bands": self.bands, "band_names": self.band_names, "notes": self.notes}
        listed = {key: list(items) for key, items in reading.items()}
        return {**summary(self.model, self.counts, self.device), **place, **listed}

    def __repr__(self) -> str:
        return f"<Result: {self.output}, {self.model.k} classes by {self.model.method}>"

    def _repr_html_(self) -> str:
        return classes.as_html(repr(self)[1:-1], self.classes)


def summary(model: Model, counts: HostArray, device: str) -> dict[str, Any]:
    return {
        "method": model.method,
        "k": model.k,
        "device": device,
        "centers": model.centers.tolist(),
        "thresholds": None if model.thresholds is None else model.thresholds.tolist(),
        "counts": counts.tolist(),
        "inertia": model.inertia,
        "strays": model.strays,
    }
