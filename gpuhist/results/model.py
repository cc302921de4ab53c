"""The model: fitted classes, which label any image of the same kind."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from gpuhist import methods
from gpuhist.backends import cpu
from gpuhist.core.binning import Binning, numbers, require
from gpuhist.core.blocks import HostArray
from gpuhist.core.locations import PathLike, absolute, shown, suffix
from gpuhist.core.rules import as_matrix
from gpuhist.core.settings import MAX_CLASSES, ReadOptions, Settings, check
from gpuhist.engine.labeller import Labeller
from gpuhist.engine.scans.base import Scan
from gpuhist.engine.scans.inputs import array_scan, hold, reading_like
from gpuhist.io import metadata
from gpuhist.io.read.arrays import is_lazy
from gpuhist.io.storage.staging import load_bytes, save_bytes
from gpuhist.results import documents
from gpuhist.results.histogram import Histogram
from gpuhist.solvers.choose_k import LARGEST_K

_LEAST_JUDGED, _JUDGED_PIXELS = 100, 2048


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Classes 1 to k, from `gpuhist.fit` or `Model.load`.

    centers     `(k,)` in the units of what was clustered; for `color`, `(k, bands)` means
    thresholds  the k - 1 midpoints, each in the lower class; None for `color`
    history     the centres' summed movement in each iteration; empty for the exact solver
    inertia     the squared error of the fit
    sizes       the pixels of each class in the fit
    strays      the pixels left out of the fit for lying too far from the rest
    colors      each class's colour in maps, if it was fitted on files
    extent      the least and greatest of what was clustered, as two rows
    histogram   what it was fitted to; not saved
    """

    binning: Binning
    solver: str
    centers: HostArray
    thresholds: HostArray | None
    history: HostArray
    inertia: float
    sizes: HostArray
    strays: int = 0
    space: str | None = None
    points: HostArray | None = None  # the centres in the integer coordinates of `space`
    colors: HostArray | None = None
    extent: HostArray | None = None
    histogram: Histogram | None = field(default=None)

    @property
    def method(self) -> str:
        return self.binning.method

    @property
    def k(self) -> int:
        return len(self.centers)

    @cached_property
    def curve(self) -> HostArray | None:
        """The squared error for k = 1, 2, ...; None for a model that was loaded."""
        if self.histogram is None:
            return None
        return self.histogram.curve(max(LARGEST_K, self.k), self.space)

    def labeller(self, smooth: int = 1) -> Labeller:
        projection = self.binning.scale.projection
        if self.thresholds is None:
            return Labeller(projection, (), self.space, as_matrix(self.points), smooth)
        return Labeller(projection, tuple(self.thresholds.tolist()), window=smooth)

    def predict(
        self,
        image: Any,
        smooth: int | None = None,
        **options: Unpack[ReadOptions],
    ) -> Any:
        """Label an array: uint8 `(y, x)` of the same kind, 1 to k, and 0 for nodata.

        Raises InputError if its bands or type differ from those that the model was fitted to.
        """
        return self.label(image, check(options, ReadOptions, smooth=smooth))

    def label(self, image: Any, settings: Settings) -> Any:
        settings = reading_like(settings, self.binning)
        held = hold(image, settings)
        scan = array_scan(held, settings, self.binning)
        self.binning.check_input("model", scan.name, scan.bands, scan.dtype)
        labels = scan.label(self.labeller(settings.smooth))
        if self.extent is not None and (scan.dtype.itemsize > 1 or not is_lazy(labels)):
            self.note_misfit(scan, scan.meaning.sample())
        scan.meaning.tell()
        return held.wrap(labels, 0)

    def note_misfit(self, scan: Scan, pixels: HostArray) -> None:
        """Say so if most of these pixels `(pixel, band)` lie beyond all that the fit saw."""
        pixels = np.ascontiguousarray(pixels[:: len(pixels) // _JUDGED_PIXELS + 1])
        if self.extent is None or len(pixels) < _LEAST_JUDGED:
            return
        values, projection = pixels, self.binning.scale.projection
        if projection:
            rounding = projection.rounding and projection.rounding._replace(dtype="float64")
            values = cpu.project(pixels[None], replace(projection, rounding=rounding))[0]
        slack = self.binning.scale.bins.width if self.binning.scale.bins else 0
        beyond = ((values < self.extent[0] - slack) | (values > self.extent[1] + slack)).any(axis=1)
        if beyond.mean() > 0.5 and self.solver != "fixed":
            scan.meaning.notes.append(
                f"About {beyond.mean():.0%} of {scan.name} lies outside the range of values that "
                "the model was fitted to; check its bands and units, or fit a new model"
            )

    def plot(self, ax: Any = None) -> Any:
        """Draw the histogram with its cuts, or the clusters of colours, on a Matplotlib axis."""
        from gpuhist.report.figures import draw_model

        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.gca()
        draw_model(ax, self, self.histogram)
        return ax

    def to_json(self, indent: int | None = None) -> str:
        names = ("centers", "thresholds", "history", "sizes", "points", "colors", "extent")
        arrays = {name: getattr(self, name) for name in names}
        lists = {name: None if array is None else array.tolist() for name, array in arrays.items()}
        scalars = {name: getattr(self, name) for name in ("solver", "space", "inertia", "strays")}
        return documents.dump(
            "model", {**lists, **scalars, "input": self.binning.to_dict()}, indent
        )

    @classmethod
    def from_json(cls, text: str | bytes, name: str = "the text") -> "Model":
        with documents.understanding("model", name):
            stored = documents.parse("model", text, name)
            binning = Binning.from_dict(stored["input"])
            require(binning.method in methods.METHODS, "method")
            thresholds = points = colors = space = None
            if binning.scale.bins:
                centers = numbers(stored["centers"], "centers", None)
                thresholds = numbers(stored["thresholds"], "thresholds", len(centers) - 1)
                require((np.diff(thresholds) >= 0).all(), "the order of thresholds")
            else:
                centers = numbers(stored["centers"], "centers", None, binning.band_count)
                points, space = (
                    numbers(stored["points"], "points", len(centers), 3),
                    stored["space"],
                )
                require(space in ("lab", "rgb") and np.abs(points).max() <= 1 << 14, "points")
                points = points.astype(np.int32)
            require(len(centers) <= MAX_CLASSES, "the number of centers")
            if stored["colors"] is not None:
                colors = numbers(stored["colors"], "colors", len(centers), 3)
                require(colors.min() >= 0 and colors.max() <= 255, "colors")
                colors = colors.astype(np.uint8)
            extent = None
            if stored["extent"] is not None:
                extent = numbers(stored["extent"], "extent", 2, 1 if space is None else 3)
            numbers(stored["sizes"], "sizes", len(centers))
            return cls(
                binning,
                str(stored["solver"]),
                centers,
                thresholds,
                numbers(stored["history"], "history", None),
                float(numbers(stored["inertia"], "inertia")),
                np.array(stored["sizes"], np.int64),
                int(stored["strays"]),
                space,
                points,
                colors,
                extent,
            )

    def save(self, path: PathLike) -> None:
        """Write JSON, replacing any file at `path`."""
        save_bytes(path, (self.to_json(indent=1) + "\n").encode())

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        """Read a saved model, or the one in the metadata of a map that gpuhist wrote."""
        location = absolute(path)
        if suffix(location) in metadata.MAP_SUFFIXES:
            return cls.from_json(metadata.read(location).get(metadata.MODEL, "0"), shown(location))
        return cls.from_json(load_bytes(location, documents.LARGEST), shown(location))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.to_json() == other.to_json()

    def __repr__(self) -> str:
        return f"<Model: {self.method}, k={self.k}, of {self.binning.input}>"

    def _repr_html_(self) -> str:
        from gpuhist.results.classes import as_html, class_rows

        return as_html(repr(self)[1:-1], class_rows(self, self.sizes))
