"""Passes over a table of colours or levels, which stands in for the pixels that it counts."""

from dataclasses import replace

import numpy as np

from gpuhist import backends
from gpuhist.backends.tallies import Counts, Moments
from gpuhist.core.blocks import Block, HostArray
from gpuhist.core.colors import from_codes
from gpuhist.core.rules import Bins, Fences, Projection, has_levels
from gpuhist.engine.scans.arrays import ArrayScan
from gpuhist.engine.scans.base import no_valid_pixels
from gpuhist.errors import OptionError
from gpuhist.io.meaning.meaning import Meaning
from gpuhist.io.meaning.validity import inside

_RUN = 1 << 17


class TableScan(ArrayScan):
    """Ranges are those of the table's entries; moments and counts weigh each by its pixels."""

    def __init__(self, table: Counts, dtype: np.dtype, name: str) -> None:
        if table.codes is None:
            occupied = np.flatnonzero(table.counts)
            values = (occupied + np.iinfo(dtype).min).astype(dtype)[:, None]
            self._weights = table.counts[occupied]
        else:
            # add.at is many times slower on the copy of a dtype that a compiled loop returns.
            values, self._weights = from_codes(table.codes), table.counts.view(np.int64)
        if not len(values):
            raise no_valid_pixels(name)
        self._values = values
        plain = Meaning.plain(values.shape[1], sample=lambda: values)
        super().__init__([Block(values[None])], plain, name=name)

    def moments(self, origin: HostArray, products: bool, fences: Fences | None) -> Moments:
        exact = np.int64 if self.dtype.itemsize == 1 else object  # wider squares could overflow
        kept = inside(Block(self._values[None]), fences)
        counts = self._weights if kept is None else self._weights * kept[0]
        sums, crossed = np.zeros(self.bands, exact), np.zeros((self.bands, self.bands), exact)
        for start in range(0, len(self._values), _RUN):
            planes = self._values[start : start + _RUN].T.astype(exact, order="C")
            weights = counts[start : start + _RUN].astype(exact, copy=False)
            sums += planes @ weights
            if products:
                crossed += (planes * weights) @ planes.T
        return Moments.of(counts.sum(), sums, crossed)

    def count(
        self, projection: Projection | None, bins: Bins | None, fences: Fences | None = None
    ) -> Counts:
        if projection and projection.halo:
            raise OptionError(
                f"{self.name} does not tell which pixels are neighbours; "
                "count the image with `method='texture'`"
            )
        kept = inside(Block(self._values[None]), fences)
        weights = self._weights if kept is None else self._weights * kept[0]
        strays = int(self._weights.sum() - weights.sum())
        if bins is None:
            return replace(self._count_colors(projection, weights), strays=strays)
        counts = np.zeros(bins.size, np.int64)
        for start in range(0, len(weights), _RUN):
            values = self._projected(self._values[start : start + _RUN], projection).ravel()
            if has_levels(values.dtype):
                places = values.astype(np.intp) - int(bins.low)
            else:
                places = ((values - bins.low) / bins.width + 0.5).clip(0, bins.size - 1)
            np.add.at(counts, places.astype(np.intp), weights[start : start + _RUN])
        return Counts(counts, strays=strays)

    def _projected(self, values: HostArray, projection: Projection | None) -> HostArray:
        return np.asarray(backends.brought(Block(values[None]), self.backend, projection).pixels[0])

    def _count_colors(self, projection: Projection | None, weights: HostArray) -> Counts:
        colors = self._projected(self._values[weights > 0], projection).astype(np.uint32)
        codes, places = np.unique(
            colors @ np.array([1 << 16, 1 << 8, 1], np.uint32), return_inverse=True
        )
        counts = np.zeros(len(codes), np.int64)
        np.add.at(counts, places, weights[weights > 0])
        return Counts(counts, codes)
