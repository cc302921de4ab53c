"""What methods ask of backends, as plain values: projections, bins and labelling rules."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from gpuhist.core.blocks import Array, Block, HostArray

Matrix = tuple[tuple[float, ...], ...]


class Rounding(NamedTuple):
    """`floor((value - low) / span * steps + 0.5)`, clamped into `dtype`; a low for each output."""

    lows: tuple[float, ...]
    span: float
    steps: float = 255.0
    dtype: str = "uint8"

    @property
    def limits(self) -> tuple[float, float]:
        if self.dtype == "float64":
            return -np.inf, np.inf
        return float(np.iinfo(self.dtype).min), float(np.iinfo(self.dtype).max)


class Bounds(NamedTuple):
    """What steadies a ratio: the least denominator, and the least and greatest result."""

    floor: float = -np.inf
    low: float = -np.inf
    high: float = np.inf


@dataclass(frozen=True)
class Projection:
    """A pixel's bands, reduced to fewer values in float64 and perhaps rounded to levels.

    affine  an output for each row of `weights`: the row's weighted sum of the bands, plus `offset`
    norm    the Euclidean distance to the point in the only row
    ratio   the first row's weighted sum over the second's, or 0 where that is 0; with `bounds`,
            the second sum is raised to their floor, and the result is clamped
    """

    kind: Literal["affine", "norm", "ratio"]
    weights: Matrix
    rounding: Rounding | None = None
    offset: float = 0.0
    bounds: Bounds | None = None

    @property
    def outputs(self) -> int:
        return len(self.weights) if self.kind == "affine" else 1

    @property
    def halo(self) -> int:
        """How far around a pixel its value depends on others."""
        return 0

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.rounding.dtype if self.rounding else np.float64)


Load = Callable[[Projection | None], Block]  # one block's pixels, or their projection


class Bins(NamedTuple):
    """`size` bins, centred on `low`, `low + width`, ... The end bins are open-ended."""

    low: float
    width: float
    size: int

    @classmethod
    def of_levels(cls, dtype: np.dtype) -> "Bins":
        """A bin for each value of an 8- or 16-bit integer type."""
        return cls(int(np.iinfo(dtype).min), 1, 1 << 8 * dtype.itemsize)

    @classmethod
    def between(cls, low: float, high: float, size: int) -> "Bins":
        return cls(low, high / (size - 1) - low / (size - 1) or 1.0, size)

    @property
    def values(self) -> HostArray:
        return self.low + self.width * np.arange(self.size, dtype=np.float64)


class Fences(NamedTuple):
    """Each band's limits, or the `projected` value's. A pixel beyond one is an outlier."""

    lows: tuple[float, ...]
    highs: tuple[float, ...]
    projected: bool = False


class Cuts(NamedTuple):
    """A value's class is 1 plus the number of `thresholds` below it."""

    thresholds: Array  # float64 `(images, k - 1)`: each image of a stack has its own


class Nearest(NamedTuple):
    """A colour's class is that of the nearest of `points`, and the lowest in a tie."""

    space: str
    points: Array  # int32 `(k, 3)`


class Lookup(NamedTuple):
    """A colour's class stands in a table, at the colour's code."""

    table: Array  # uint8 `(2**24,)`


Rule = Cuts | Nearest | Lookup


def has_levels(dtype: np.dtype) -> bool:
    """Whether a type has so few values that each gets its own bin."""
    return dtype.kind in "iu" and dtype.itemsize <= 2


def as_matrix(rows: object) -> Matrix:
    return tuple(map(tuple, np.atleast_2d(np.asarray(rows, dtype=np.float64)).tolist()))
