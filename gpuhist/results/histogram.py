"""The histogram: all that a fit needs to know about an image."""

import io
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuhist.backends import cpu
from gpuhist.backends.tallies import Counts
from gpuhist.core.binning import Binning, Scale, require
from gpuhist.core.blocks import HostArray
from gpuhist.core.colors import COLORS, SPACES, from_codes
from gpuhist.core.locations import PathLike, absolute, shown
from gpuhist.core.options import checked, documented
from gpuhist.core.rules import Bins
from gpuhist.core.settings import MAX_BINS, CountOptions, check
from gpuhist.core.texture import colors_of
from gpuhist.core.values import MAX_CLASSES, whole
from gpuhist.engine.scans.base import Scan
from gpuhist.errors import InputError, OptionError
from gpuhist.io.read.arrays import beside
from gpuhist.io.storage.staging import load_bytes, save_bytes
from gpuhist.results import documents
from gpuhist.results.archives import read_array
from gpuhist.solvers import color, mixture
from gpuhist.solvers.choose_k import LARGEST_K, Partitions
from gpuhist.solvers.clouds import Cloud
from gpuhist.solvers.exact import cuts_for_each_k


@dataclass(frozen=True, eq=False, repr=False)
class Histogram:
    """Exact 64-bit counts of an image's valid pixels. Histograms with the same bins add.

    >>> total = Histogram.from_counts([2, 0, 1]) + Histogram.from_counts([0, 5, 1])
    >>> total.counts[:3].tolist(), total.total
    ([2, 5, 2], 9)
    """

    _binning: Binning
    _table: Counts

    @classmethod
    def from_counts(cls, counts: ArrayLike) -> "Histogram":
        """Make a histogram of gray levels from their counts.

        Parameters
        ----------
        counts : array of int
            Of the levels 0, 1, 2, ...; padded to 256 or 65,536 if fewer.

        Returns
        -------
        Histogram

        Raises
        ------
        InputError
            The counts are not whole numbers, or are negative or too large.

        Examples
        --------
        >>> Histogram.from_counts([2, 0, 1]).total
        3
        """
        given = np.asarray(beside(counts, None))
        whole = given.dtype.kind in "iuf" and np.isfinite(given).all() and not (given % 1).any()
        if given.ndim != 1 or not 0 < len(given) <= MAX_BINS or not whole or given.min() < 0:
            raise InputError(f"counts must be 1 to {MAX_BINS:,} whole numbers, none negative")
        if given.sum(dtype=np.float64) * len(given) >= 2.0**63:
            raise InputError("the counts are too large: their sum times their number passes 2**63")
        size = next(size for size in (256, 1 << 16, len(given)) if size >= len(given))
        padded = np.pad(given.astype(np.int64), (0, size - len(given)))
        return cls(
            Binning("gray", None, 1, None, Scale(None, Bins(0, 1, size)), literal=True),
            Counts(padded),
        )

    @property
    def method(self) -> str:
        return self._binning.method

    @property
    def counts(self) -> HostArray:
        """The pixels at each of `values`."""
        return self._table.counts

    @property
    def values(self) -> HostArray:
        """Each bin's centre; for `color` and `texture`, the `(n, 3)` colours or keys that occur."""
        if self._table.codes is not None:
            return from_codes(self._table.codes)
        assert self._binning.scale.bins
        return self._binning.scale.bins.values

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    @property
    def strays(self) -> int:
        """The valid pixels that were left out for lying too far from the rest."""
        return self._table.strays

    @documented()
    def curve(self, largest_k: int = LARGEST_K, space: str | None = None) -> HostArray:
        """Find the least squared error for k = 1, 2, ..., which helps to choose k.

        Parameters
        ----------
        largest_k : int, default 16
            Where the curve ends.
        {options}

        Returns
        -------
        numpy.ndarray
            The errors; for `color`, estimated on a coarser table.

        Raises
        ------
        OptionError
            An argument is malformed.
        InputError
            The histogram is empty.

        Examples
        --------
        >>> Histogram.from_counts([1, 0, 1]).curve(2).tolist()
        [2.0, 0.0]
        """
        if not (isinstance(space, str) and space in SPACES):
            check({}, CountOptions, space=space)
        largest = checked("largest_k", largest_k, whole(1, MAX_CLASSES))
        return self._partitions(largest, space, plain=True).inertias()

    @classmethod
    def _of(cls, scan: Scan, binning: Binning) -> "Histogram":
        scale = binning.scale
        return cls(binning, scan.count(scale.projection, scale.bins, scale.fences))

    def _draws(self, count: int) -> HostArray:
        """Values drawn at random, each standing for equally many pixels."""
        ends = np.cumsum(self.counts)
        picks = np.searchsorted(ends, np.random.default_rng(0).random(count) * ends[-1])
        return np.asarray(self.values[picks])

    def _colors_of(self, values: HostArray) -> HostArray:
        return colors_of(values) if self._binning.is_texture else values

    def _color_space(self, space: str | None, plain: bool) -> str:
        """The space asked for; by default, the one that suits k-means if `plain`, or mixture."""
        if self._binning.is_texture:
            if space not in (None, "texture"):
                raise OptionError("`space` does not apply to texture; it applies to color")
            return "texture"
        if space == "texture":
            raise OptionError(f"the space texture does not apply to {self.method}")
        if self._binning.band_count == 3:
            return space or ("lab" if plain else "opponent")
        if space not in (None, "rgb"):
            raise OptionError(f"the space {space} applies to RGB, not to {self._binning.input}")
        return "rgb"

    def _partitions(self, largest_k: int, space: str | None, plain: bool) -> Partitions:
        """Colours are parted by k-means if `plain`, and else by the solver mixture."""
        if not self.counts.any():
            raise InputError("the histogram has no valid pixels")
        if (bins := self._binning.scale.bins) is None:
            space = self._color_space(space, plain)
            cloud, unit = Cloud(cpu.embed(self.values, space), self.counts), self._color_unit(space)
            if plain and space != "texture":
                return color.partitions(cloud, largest_k, unit)
            return mixture.partitions(cloud, largest_k, unit, plain)
        occupied = np.flatnonzero(self.counts)
        classes = [np.searchsorted(c, occupied) for c in cuts_for_each_k(self.counts, largest_k)]
        # A few values that recur are classes; otherwise, gaps between values are only rounding.
        are_classes = len(occupied) <= largest_k and self.counts[occupied].min() > 1
        grain = bins.width * (1 if are_classes else np.diff(occupied).min(initial=bins.size))
        return Partitions(
            occupied[:, None] * float(bins.width), self.counts[occupied], grain, classes
        )

    def _color_unit(self, space: str) -> float:
        """One step of the colour table in the units of errors, which for rgb are the input's."""
        projection = self._binning.scale.projection
        scaled = space == "rgb" and projection and projection.rounding
        return scaled.span / 255 if scaled else 1.0

    def __add__(self, other: "Histogram") -> "Histogram":
        if not isinstance(other, Histogram):
            return NotImplemented
        if not self._binning.adds_to(other._binning):
            raise InputError(
                f"these histograms have different bins: {self!r} and {other!r}. "
                "Count the second with histogram(image, like=first)"
            )
        binning = replace(self._binning, dtype=self._binning.dtype or other._binning.dtype)
        return Histogram(binning, self._table + other._table)

    def __radd__(self, other: int) -> "Histogram":
        return self if other == 0 else NotImplemented  # so that sum() works

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Histogram):
            return NotImplemented
        pairs = zip(vars(self._table).values(), vars(other._table).values(), strict=True)
        return self._binning.adds_to(other._binning) and all(np.array_equal(*p) for p in pairs)

    def __repr__(self) -> str:
        bins = self._binning.scale.bins
        extent = f"{len(self.counts):,} colours"
        if bins:
            extent = f"{bins.size:,} bins of {bins.width:g} from {bins.low:g}"
        return (
            f"<Histogram: {self.method} of {self._binning.input}, {self.total:,} pixels, {extent}>"
        )

    def save(self, path: PathLike) -> None:
        """Write the histogram as a NumPy archive.

        Parameters
        ----------
        path : path or URL
            No ending is added, and any file there is replaced.

        Raises
        ------
        OutputError
            It cannot be written.

        Examples
        --------
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Histogram.from_counts([2, 0, 1]).save(f"{folder}/counts.npz")
        ...     Histogram.load(f"{folder}/counts.npz").total
        3
        """
        header = documents.dump(
            "histogram", {"input": self._binning.to_dict(), "strays": self.strays}
        )
        arrays: dict[str, Any] = {"header": header, "counts": self.counts}
        if self._table.codes is not None:
            arrays["codes"] = self._table.codes
        archive = io.BytesIO()
        np.savez_compressed(archive, **arrays)
        save_bytes(path, archive.getvalue())

    @classmethod
    def load(cls, path: PathLike) -> "Histogram":
        """Read a histogram.

        Parameters
        ----------
        path : path or URL
            A file that `save` wrote.

        Returns
        -------
        Histogram

        Raises
        ------
        InputError
            The file is missing or damaged, or holds no histogram.

        Examples
        --------
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Histogram.from_counts([2, 0, 1]).save(f"{folder}/counts.npz")
        ...     Histogram.load(f"{folder}/counts.npz").total
        3
        """
        name, content = shown(absolute(path)), load_bytes(path, documents.LARGEST)
        with documents.understanding("histogram", name):
            if not content.startswith(b"PK"):
                raise ValueError("it is not a NumPy archive")
            text = read_array(content, "header", kinds="U", most_values=COLORS)
            header = documents.parse("histogram", str(text), name)
            binning = Binning.from_dict(header["input"])
            counts = read_array(content, "counts", kinds="iu", most_values=COLORS)
            counts, codes, bins = counts.astype(np.int64, copy=False), None, binning.scale.bins
            if bins is None:
                codes = read_array(content, "codes", kinds="iu", most_values=COLORS)
                codes = codes.astype(np.uint32, copy=False)
                require(codes.ndim == 1, "codes")
                require((codes[1:] > codes[:-1]).all() and (codes < COLORS).all(), "codes")
            shape = (bins.size,) if bins else np.shape(codes)  # type: ignore[arg-type]
            require(counts.shape == shape and (counts >= 0).all(), "counts")
            return cls(binning, Counts(counts, codes, int(header["strays"])))
