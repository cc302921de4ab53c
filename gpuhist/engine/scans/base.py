"""Passes over all the pixels of an image, wherever they are. Methods see nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial

import numpy as np

from gpuhist import backends
from gpuhist.backends.tallies import Buckets, Counts, Extent, Moments, Probe
from gpuhist.core.blocks import HostArray
from gpuhist.core.rules import Bins, Fences, Projection, has_levels
from gpuhist.engine import steps
from gpuhist.engine.labeller import Labeller
from gpuhist.engine.preview import Seen
from gpuhist.engine.steps import Step
from gpuhist.errors import InputError
from gpuhist.io.meaning.meaning import Meaning


class Scan(ABC):
    """`dtype` is as backends see it, and `seen` what passes gave beside their results."""

    streamed: bool  # whether each pass decodes or computes the pixels again
    backend = backends.load("cpu")  # for whatever is not a pass
    seen = Seen()

    def __init__(self, name: str, stored: np.dtype, meaning: Meaning) -> None:
        self.name, self.meaning = name, meaning
        self.dtype = meaning.selection.working_dtype(stored)
        self.bands = len(meaning.selection.bands)

    @abstractmethod
    def total[T](self, step: Step[T], title: str, halo: int = 0) -> T:
        """One pass: run `step` on each task's blocks, and add its results."""

    def session(self) -> AbstractContextManager[None]:
        return nullcontext()

    @property
    def is_rgb8(self) -> bool:
        return self.bands == 3 and self.dtype == np.uint8

    @property
    def has_table(self) -> bool:
        """Whether counts of its colours or levels hold all there is to know about its pixels."""
        return self.is_rgb8 or (self.bands == 1 and has_levels(self.dtype))

    def moments(self, origin: HostArray, products: bool, fences: Fences | None) -> Moments:
        step = partial(steps.moments, origin=origin, products=products, fences=fences)
        moments = self.total(step, "Averaging")
        self._require_pixels(moments.count)
        return moments

    def class_moments(self, labeller: Labeller, fences: Fences | None) -> Sequence[Moments]:
        step = partial(steps.class_moments, labeller=labeller, fences=fences)
        return self.total(step, "Averaging classes", labeller.halo)

    def square_range(self, center: Sequence[float], fences: Fences | None) -> Extent:
        return self.total(partial(steps.square_range, center=center, fences=fences), "Measuring")

    def value_ranges(self, projection: Projection, fences: Fences | None) -> Sequence[Extent]:
        """Of each output of a projection to floats."""
        step = partial(steps.value_ranges, projection=projection, fences=fences)
        extents = self.total(step, "Measuring")
        self._require_pixels(extents[0].low <= extents[0].high)
        return extents

    def count_buckets(
        self, projection: Projection | None, probes: Sequence[Probe]
    ) -> Sequence[Buckets]:
        buckets: Sequence[Buckets]
        if projection is None and has_levels(self.dtype):
            values, counts = Bins.of_levels(self.dtype).values, self._band_counts
            buckets = [Buckets.of_levels(values, counts[probe.band], probe) for probe in probes]
        else:
            step = partial(steps.count_buckets, projection=projection, probes=probes)
            buckets = self.total(step, "Measuring")
        self._require_pixels(len(buckets[0].counts))
        return buckets

    def count(
        self, projection: Projection | None, bins: Bins | None, fences: Fences | None = None
    ) -> Counts:
        """Count into `bins`; without any, count 8-bit colours. There may be no valid pixels."""
        step = partial(steps.count, bins=bins) if bins else steps.count_colors
        halo = projection.halo if projection else 0
        return self.total(partial(step, projection=projection, fences=fences), "Counting", halo)

    @cached_property
    def _band_counts(self) -> HostArray:
        step = partial(steps.count_bands, bands=self.bands, bins=Bins.of_levels(self.dtype))
        return self.total(step, "Measuring").counts

    def _require_pixels(self, count: int) -> None:
        if not count:
            raise no_valid_pixels(self.name)


def no_valid_pixels(name: str) -> InputError:
    return InputError(
        f"{name} has no valid pixels; check its mask, alpha and nodata value, "
        "or try `nodata='none'`"
    )
