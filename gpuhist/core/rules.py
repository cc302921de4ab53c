"""What methods ask of backends, as plain values: projections, bins and labelling rules."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from gpuhist.core.blocks import Array, Block, HostArray
from gpuhist.core.texture import HALO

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
    texture the three bytes of the pixel's key in core/texture.py, from 8-bit colours around it:
            the bands themselves, or if there are `weights`, what affine makes of them
    """

    kind: Literal["affine", "norm", "ratio", "texture"]
    weights: Matrix
    rounding: Rounding | None = None
    offset: float = 0.0
    bounds: Bounds | None = None

    @property
    def outputs(self) -> int:
        return {"affine": len(self.weights), "texture": 3}.get(self.kind, 1)

    @property
    def halo(self) -> int:
        """How far around a pixel its value depends on others."""
        return HALO if self.kind == "texture" else 0

    @property
    def keeps_bands(self) -> bool:
        """Whether each output comes of the band in its own place alone."""
        square = self.kind == "affine" and len(self.weights) == len(self.weights[0])
        return square and np.array_equal(self.weights, np.diag(np.diag(self.weights)))

    @property
    def of_one_pixel(self) -> "Projection | None":
        """The part that needs no other pixels."""
        if not self.halo:
            return self
        return replace(self, kind="affine") if self.weights else None

    @property
    def dtype(self) -> np.dtype:
        if self.kind == "texture":
            return np.dtype(np.uint8)
        return np.dtype(self.rounding.dtype if self.rounding else np.float64)


def texture_of(colors: Projection | None) -> Projection:
    """Keys of the 8-bit colours that a projection gives, or that the pixels are."""
    return replace(colors, kind="texture") if colors else Projection("texture", ())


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


class Scores(NamedTuple):
    """A colour or key gets the label of the row that scores highest, and the first in a tie.

    A row is a label, a constant, and a factor for each coordinate in `space`. It may go on with
    one for each product of two: xx, xy, xz, yy, yz, zz. No sum may reach 2**53.
    """

    space: str
    rows: Array  # int64 `(k, 2 + terms)`


class Lookup(NamedTuple):
    """A colour's class stands in a table, at the colour's code."""

    table: Array  # uint8 `(2**24,)`


Rule = Cuts | Nearest | Scores | Lookup


def has_levels(dtype: np.dtype) -> bool:
    """Whether a type has so few values that each gets its own bin."""
    return dtype.kind in "iu" and dtype.itemsize <= 2


def as_matrix(rows: object) -> Matrix:
    return tuple(map(tuple, np.atleast_2d(np.asarray(rows, dtype=np.float64)).tolist()))
