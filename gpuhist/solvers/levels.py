"""One-dimensional k-means over rows of counts, by either solver."""

from typing import NamedTuple

import numpy as np

from gpuhist.backends import Backend
from gpuhist.core.blocks import Array, HostArray
from gpuhist.core.rules import Bins
from gpuhist.core.settings import Settings
from gpuhist.errors import InputError, OptionError
from gpuhist.solvers.exact import exact_centers


class Solution(NamedTuple):
    """A row for each image, in the backend's arrays. `iterations` is 0 where it has no answer."""

    centers: Array
    history: Array
    iterations: Array

    @property
    def thresholds(self) -> Array:
        return (self.centers[:, :-1] + self.centers[:, 1:]) / 2


def solve_levels(
    counts: Array, bins: Bins, k: int, settings: Settings, backend: Backend
) -> Solution:
    """Lloyd's loop runs where the counts are, and does not synchronise."""
    xp, images = backend.xp, len(counts)
    # Small integers are solved in their own units, which makes each centre correctly rounded.
    first = (
        int(bins.low) if bins.width == 1 and bins.low % 1 == 0 and abs(bins.low) <= 1 << 16 else 0
    )
    origin = bins.low - first
    if settings.iterates:
        centers = xp.zeros((images, k), np.float64)
        if settings.init is not None:
            centers[...] = backend.upload((_starts(settings.init) - origin) / bins.width)
        history = xp.zeros((images, settings.iteration_limit), np.float64)
        iterations = backend.lloyd(counts, first, centers, settings.init is not None, history)
    else:
        found, solved = exact_centers(backend.download(counts), first, k)
        centers, history = backend.upload(found), xp.empty((images, 0), np.float64)
        iterations = backend.upload(solved.astype(np.int32))
    if origin or bins.width != 1:
        return Solution(centers * bins.width + origin, history * bins.width, iterations)
    return Solution(centers, history, iterations)


def _starts(init: list[float]) -> HostArray:
    starts = np.array(init)
    if starts.ndim != 1:
        raise OptionError(
            "`init` takes one number for each centre; colours apply to the method color"
        )
    return np.sort(starts)


def too_few_values(name: str, distinct: int, k: int) -> InputError:
    values = "1 distinct value" if distinct == 1 else f"{distinct} distinct values"
    return InputError(f"{name} has {values}, too few for k={k}; choose a `k` of {distinct} or less")
