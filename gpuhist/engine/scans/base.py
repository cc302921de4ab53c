"""Passes over all the pixels of an image, wherever they are. Methods see nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial

import numpy as np

from gpuhist.backends.tallies import Buckets, Counts, Extent, Moments, Probe
from gpuhist.core.blocks import HostArray
from gpuhist.core.rules import Bins, Fences, Projection
from gpuhist.engine import steps
from gpuhist.engine.labeller import Labeller
from gpuhist.engine.steps import Step, T
from gpuhist.errors import InputError
from gpuhist.io.meaning.meaning import Meaning


class Scan(ABC):
    name: str
    dtype: np.dtype  # as backends see it
    bands: int
    streamed: bool  # whether each pass decodes or computes the pixels again
    meaning: Meaning  # of an input; a scan of something derived from one has none

    @abstractmethod
    def total(self, step: Step[T], title: str) -> T:
        """One pass: run `step` on shares of the pixels, and add its results."""

    @property
    def is_rgb8(self) -> bool:
        return self.bands == 3 and self.dtype == np.uint8

    def moments(self, origin: HostArray, products: bool, fences: Fences | None) -> Moments:
        step = partial(steps.moments, origin=origin, products=products, fences=fences)
        moments = self.total(step, "Averaging")
        self._require_pixels(moments.count)
        return moments

    def class_moments(self, labeller: Labeller, fences: Fences | None) -> Sequence[Moments]:
        step = partial(steps.class_moments, labeller=labeller, fences=fences)
        return self.total(step, "Averaging classes")

    def square_range(self, center: Sequence[float], fences: Fences | None) -> Extent:
        return self.total(partial(steps.square_range, center=center, fences=fences), "Measuring")

    def count_buckets(
        self, projection: Projection | None, probes: Sequence[Probe], fences: Fences | None
    ) -> Sequence[Buckets]:
        step = partial(steps.count_buckets, projection=projection, probes=probes, fences=fences)
        buckets = self.total(step, "Measuring")
        self._require_pixels(len(buckets[0].counts))
        return buckets

    def count(
        self, projection: Projection | None, bins: Bins | None, fences: Fences | None = None
    ) -> Counts:
        """Count into `bins`; without any, count 8-bit colours. There may be no valid pixels."""
        step = partial(steps.count, bins=bins) if bins else steps.count_colors
        return self.total(partial(step, projection=projection, fences=fences), "Counting")

    def _require_pixels(self, count: int) -> None:
        if not count:
            raise no_valid_pixels(self.name)


def no_valid_pixels(name: str) -> InputError:
    return InputError(
        f"{name} has no valid pixels; check its mask, alpha and nodata value, or try --nodata none"
    )
