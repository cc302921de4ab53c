"""What `segment_file` returns."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuhist.core.blocks import HostArray
from gpuhist.core.locations import PathLike
from gpuhist.engine.writing import Mapped
from gpuhist.io.area import PixelArea, pixel_area
from gpuhist.io.meaning.bands import numbered
from gpuhist.io.read.source import Raster
from gpuhist.io.storage.staging import save_bytes
from gpuhist.results import classes
from gpuhist.results.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A class map that was written.

    Attributes
    ----------
    model : Model
    counts : ndarray
        The pixels of each class in the map.
    areas : list of float or None
        Their ground areas in square metres, if the image's georeference tells them.
    output : str
    device : str
        "cpu", "cuda", or "cpu+cuda" where both ran.
    bands, band_names : tuple
        Those in use, counted from 1; "" where one has no name.
    notes : tuple of str
        What was inferred about the input.
    """

    model: Model
    counts: HostArray
    areas: list[float] | None
    output: str
    device: str
    bands: tuple[int, ...]
    band_names: tuple[str, ...]
    notes: tuple[str, ...]
    _smooth: int
    _source: Raster
    _mapped: Mapped

    @property
    def nodata_pixels(self) -> int:
        """The pixels of the map that have no class."""
        return self._source.window.size - int(self.counts.sum())

    @property
    def classes(self) -> list[classes.ClassRow]:
        """Each class's label, color, center, upper threshold, pixels, share and area."""
        return self.model._rows(self.counts, self.areas)

    def report(self, path: PathLike) -> None:
        """Write a self-contained HTML page about the map. Reads no pixels.

        Parameters
        ----------
        path : path or URL
            Any file there is replaced.

        Raises
        ------
        OutputError
            It cannot be written.
        MissingExtraError
            The `report` extra is not installed.

        Examples
        --------
        >>> import gpuhist
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result = gpuhist.segment_file(np.uint8([[10, 12, 90]]), f"{folder}/map.tif", k=2)
        ...     result.report(f"{folder}/report.html")
        """
        from gpuhist.results import reporting

        page = reporting.page(
            self.model,
            self.classes,
            self._mapped.preview,
            self._mapped.thinned,
            result=self,
            title=Path(self.output).name,
            source=self._source,
            bands=self._bands_shown,
            smooth=self._smooth,
            area=self._pixel_area,
        )
        save_bytes(path, page.encode("utf-8", "backslashreplace"))

    def save_stats(self, path: PathLike) -> None:
        """Write the table of classes as CSV.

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
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result = gpuhist.segment_file(np.uint8([[10, 12, 90]]), f"{folder}/map.tif", k=2)
        ...     result.save_stats(f"{folder}/classes.csv")
        """
        save_bytes(path, classes.as_csv(self.classes))

    def to_dict(self) -> dict[str, Any]:
        """Give the result as plain values.

        Returns
        -------
        dict
            What `gpuhist segment --json` prints.

        Examples
        --------
        >>> import gpuhist
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result = gpuhist.segment_file(np.uint8([[10, 12, 90]]), f"{folder}/map.tif", k=2)
        >>> result.to_dict()["counts"]
        [2, 1]
        """
        own = {name: getattr(self, name) for name in ("areas", "device", "output", "nodata_pixels")}
        listed = {name: list(getattr(self, name)) for name in ("bands", "band_names", "notes")}
        return {**self.model._summary(), "counts": self.counts.tolist(), **own, **listed}

    def __repr__(self) -> str:
        return f"<Result: {self.output}, {self.model.k} classes by {self.model.method}>"

    def _repr_html_(self) -> str:
        return classes.as_html(repr(self)[1:-1], self.classes)

    @property
    def _bands_shown(self) -> str:
        """Such as "bands 4 (nir), 1 (red)"."""
        return f"band{'s' * (len(self.bands) > 1)} {numbered(self.bands, self.band_names)}"

    @cached_property
    def _pixel_area(self) -> PixelArea:
        return pixel_area(self._source.georeference, self._source.shape)
