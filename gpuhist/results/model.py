"""The model: fitted classes, which label any image of the same kind."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from gpuhist.core.binning import Binning
from gpuhist.core.blocks import HostArray
from gpuhist.core.images import Image
from gpuhist.core.locations import PathLike, absolute, shown, suffix
from gpuhist.core.options import checked, documented
from gpuhist.core.settings import ReadOptions, Settings, check
from gpuhist.core.values import IMAGE
from gpuhist.engine.classifiers import Classifier, Thresholds
from gpuhist.engine.labeller import Labeller
from gpuhist.engine.preview import Preview
from gpuhist.engine.scans.base import Scan
from gpuhist.inputs.scans import array_scan, hold, reading_like
from gpuhist.io import metadata
from gpuhist.io.read.arrays import is_lazy
from gpuhist.io.storage.staging import load_bytes, save_bytes
from gpuhist.io.write.sink import Legend
from gpuhist.results import classes, documents, model_format, palette
from gpuhist.results.histogram import Histogram
from gpuhist.results.misfit import share_beyond
from gpuhist.solvers.choose_k import LARGEST_K


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Classes 1 to k, from `gpuhist.fit` or `Model.load`.

    Attributes
    ----------
    centers : ndarray
        `(k,)`, in the units of what was clustered; for colours, the means `(k, bands)`.
    solver : str
        What found the classes.
    history : ndarray
        The centres' summed movement in each iteration; empty for the exact solver.
    inertia : float
        The squared error of the fit.
    sizes : ndarray
        The pixels of each class in the fit.
    strays : int
        The outliers: pixels left out of the fit for lying too far from the rest.
    names : tuple of str or None
        Each class's, from samples or a legend.
    histogram : Histogram or None
        What it was fitted to. It is not saved.
    """

    _binning: Binning
    _classifier: Classifier
    _: KW_ONLY
    centers: HostArray
    solver: str
    history: HostArray
    inertia: float
    sizes: HostArray
    strays: int = 0
    names: tuple[str, ...] | None = None
    histogram: Histogram | None = None
    _numbering: tuple[int, ...] | None = None  # the label of each of the classifier's classes
    _extent: HostArray | None = None  # the least and greatest of what was clustered, as two rows
    _colors: HostArray | None = None  # known if it was fitted on files
    _given_colors: Mapping[int, Sequence[int]] = field(default_factory=dict)  # by a legend
    _palette: str | None = None

    @property
    def method(self) -> str:
        """What was clustered."""
        return self._binning.method

    @property
    def k(self) -> int:
        """The number of classes."""
        return len(self.centers)

    @property
    def labels(self) -> tuple[int, ...]:
        """Each class's number in maps: 1 to k, unless the samples had other numbers."""
        return tuple(sorted(set(self._numbering or range(1, self.k + 1))))

    @property
    def thresholds(self) -> HostArray | None:
        """The cuts, each in the lower class: k - 1, unless classes merged. None for colours."""
        cuts = self._classifier
        return np.array(cuts.values, np.float64) if isinstance(cuts, Thresholds) else None

    @property
    def colors(self) -> HostArray:
        """Each class's colour in maps, as uint8 `(k, 3)`."""
        if self._colors is not None:
            return self._colors
        return self._chosen_colors(self.centers if self._shows_colors else None)

    @cached_property
    def curve(self) -> HostArray | None:
        """The squared error for k = 1, 2, ...; None for a model that was loaded."""
        return self._curve(self.histogram, self.k) if self.histogram else None

    @documented(ReadOptions)
    def predict(
        self,
        image: "Image",
        smooth: int | None = None,
        **options: Unpack[ReadOptions],
    ) -> Any:
        """Label an array with these classes.

        Parameters
        ----------
        image : array
            `(y, x)` or `(y, x, band)`: NumPy, masked, CuPy, Dask or xarray.
        {options}

        Returns
        -------
        array
            uint8 `(y, x)`, of the image's kind: classes 1 to k, and 0 for nodata.

        Raises
        ------
        OptionError
            An argument is malformed, or an option does not apply.
        InputError
            The image's bands or type differ from those that the model was fitted to.

        Examples
        --------
        >>> import gpuhist
        >>> model = gpuhist.fit(np.uint8([[10, 12, 90]]), k=2)
        >>> model.predict(np.uint8([[0, 200]])).tolist()
        [[1, 2]]
        """
        return self._label(
            checked("image", image, IMAGE), check(options, ReadOptions, smooth=smooth)
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw the histogram with its cuts, or the clusters of colours. Needs the `report` extra.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; otherwise on the current axes.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.

        Examples
        --------
        >>> import gpuhist
        >>> model = gpuhist.fit(np.uint8([[10, 12, 90]]), k=2)
        >>> from matplotlib.figure import Figure
        >>> model.plot(Figure().add_subplot()).has_data()
        True
        """
        from gpuhist.report import figures

        ax = figures.current_axis() if ax is None else ax
        self._draw(ax, self.histogram)
        figures.draw_key(ax, self.labels, self.names, self.colors)
        return ax

    def to_json(self, indent: int | None = None) -> str:
        """The text that `save` writes."""
        return model_format.dump(vars(self), indent)

    @classmethod
    def from_json(cls, text: str | bytes, name: str = "the text") -> "Model":
        """Read what `to_json` gave. `name` is what an InputError calls it."""
        return cls(**model_format.parse(text, name))

    def save(self, path: PathLike) -> None:
        """Write the model as JSON.

        Parameters
        ----------
        path : path or URL
            Any file there is replaced.

        Raises
        ------
        OutputError
            It cannot be written.

        Examples
        --------
        >>> import gpuhist
        >>> model = gpuhist.fit(np.uint8([[10, 12, 90]]), k=2)
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/model.json")
        ...     gpuhist.Model.load(f"{folder}/model.json") == model
        True
        """
        save_bytes(path, (self.to_json(indent=1) + "\n").encode())

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        """Read a model.

        Parameters
        ----------
        path : path or URL
            A saved model, or a map that gpuhist wrote, whose metadata holds one.

        Returns
        -------
        Model

        Raises
        ------
        InputError
            The file is missing or damaged, or holds no model.

        Examples
        --------
        >>> import gpuhist
        >>> model = gpuhist.fit(np.uint8([[10, 12, 90]]), k=2)
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/model.json")
        ...     gpuhist.Model.load(f"{folder}/model.json") == model
        True
        """
        location = absolute(path)
        if suffix(location) in metadata.MAP_SUFFIXES:
            return cls.from_json(metadata.read(location).get(metadata.MODEL, "0"), shown(location))
        return cls.from_json(load_bytes(location, documents.LARGEST), shown(location))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.to_json() == other.to_json()

    def __repr__(self) -> str:
        return f"<Model: {self.method}, k={self.k}, of {self._binning.input}>"

    def _repr_html_(self) -> str:
        return classes.as_html(repr(self)[1:-1], self._rows(self.sizes))

    # What follows is for the rest of the package.

    @property
    def _shows_colors(self) -> bool:
        """Whether its centres are 8-bit colours."""
        bins, projection = self._binning.scale.bins, self._binning.scale.projection
        return not (bins or (projection and projection.of_one_pixel))

    def _chosen_colors(self, means: HostArray | None) -> HostArray:
        fixed = {self.labels.index(label): color for label, color in self._given_colors.items()}
        return palette.chosen(means, self.k, self._palette, fixed)

    def _labeller(self, smooth: int = 1) -> Labeller:
        return Labeller(self._binning.scale.projection, self._classifier, smooth, self._numbering)

    def _label(self, image: "Image", settings: Settings) -> Any:
        settings = reading_like(settings, self._binning)
        held = hold(image, settings)
        scan = array_scan(held, settings, self._binning)
        self._binning.check_input("model", scan.name, scan.bands, scan.dtype)
        labels = scan.render(self._labeller(settings.smooth))
        if self._extent is not None and (scan.dtype.itemsize > 1 or not is_lazy(labels)):
            self._note_misfit(scan, scan.meaning.sample())
        scan.meaning.tell()
        return held.wrap(labels, 0)

    def _note_misfit(self, scan: Scan, pixels: HostArray, valid: HostArray | None = None) -> None:
        """Say so if most of these pixels `(..., band)` lie beyond all that the fit saw."""
        if self._extent is None or self.solver == "fixed":
            return
        if (beyond := share_beyond(self._extent, self._binning.scale, pixels, valid)) > 0.5:
            scan.meaning.notes.append(
                f"About {beyond:.0%} of {scan.name} lies outside the range of values that "
                "the model was fitted to; check its bands and units, or fit a new model"
            )

    def _with_colors(self, previews: Sequence[Preview]) -> "Model":
        """With each class's mean colour, where the images have colour."""
        means = self.centers if self._shows_colors else None
        colored = [preview for preview in previews if preview.has_colors]
        if self._binning.is_texture:  # a preview's pixels are not neighbours, so it has no labels
            if means is None and colored:
                means = palette.displayed(self.centers, colored[0])
        elif colored and (means is None or not all(p.shows_only_rgb8 for p in previews)):
            means = palette.mean_colors(colored, self._labeller(), self.labels)
        return replace(self, _colors=self._chosen_colors(means))

    def _rows(self, counts: HostArray, areas: list[float] | None = None) -> list[classes.ClassRow]:
        return classes.class_rows(
            self.labels, self.names, self.colors, self.centers, self._uppers(), counts, areas
        )

    def _uppers(self) -> list[float | None]:
        """The greatest value in each class, where it has one."""
        cuts = [] if self.thresholds is None else [*self.thresholds.tolist(), None]
        last = dict(zip(self._numbering or self.labels, cuts, strict=False))
        return [last.get(label) for label in self.labels]

    def _legend(self, tags: Mapping[str, str]) -> Legend:
        colors = dict(zip(self.labels, self.colors.tolist(), strict=True))
        return Legend(colors, tags, dict(zip(self.labels, self.names or (), strict=False)))

    def _summary(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "k": self.k,
            "labels": list(self.labels),
            "names": self.names and list(self.names),
            "centers": self.centers.tolist(),
            "thresholds": None if self.thresholds is None else self.thresholds.tolist(),
            "inertia": self.inertia,
            "strays": self.strays,
        }

    def _curve(self, histogram: Histogram, largest_k: int) -> HostArray:
        return histogram.curve(max(LARGEST_K, largest_k), getattr(self._classifier, "space", None))

    def _draw(self, ax: Any, histogram: Histogram | None) -> None:
        from gpuhist.report import figures

        places = [self.labels.index(label) for label in self._numbering or self.labels]
        fills = self.colors[places]
        if isinstance(self._classifier, Thresholds):
            bars = (
                (histogram.values, histogram.counts)
                if histogram
                else (self.centers[places], self.sizes[places])
            )
            figures.draw_cuts(ax, self.method, np.array(self._classifier.values), fills, *bars)
            return
        colors = histogram._draws(figures.DOTS) if histogram else np.zeros((0, 3), np.uint8)
        is_rgb = self._binning.band_count == 3
        names, centers, dots = self._classifier.to_plot(colors, is_rgb)
        shades = histogram._colors_of(colors) if histogram and is_rgb else None
        figures.draw_clusters(ax, names, centers, fills, dots, shades, self._numbering)
