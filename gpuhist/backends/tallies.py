"""Partial results of a pass over pixels. Those of different blocks add with `+`."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gpuhist.backends.cpu.colors import merge_colors
from gpuhist.core.blocks import HostArray


class Several[T](tuple[T, ...]):
    """Tallies that add place by place."""

    def __add__(self, other: Any) -> "Several[T]":
        return Several(mine + theirs for mine, theirs in zip(self, other, strict=True))


@dataclass(frozen=True)
class Moments:
    """Sums of the bands and of their products, as Python numbers, which are exact for integers."""

    count: int
    sums: HostArray
    products: HostArray

    @classmethod
    def of(cls, count: int, sums: HostArray, products: HostArray) -> "Moments":
        return cls(int(count), sums.astype(object), products.astype(object))

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.count + other.count, self.sums + other.sums, self.products + other.products
        )

    def mean(self, origin: HostArray) -> HostArray:
        """The correctly rounded mean, given the point from which the pixels were measured."""
        pairs = zip(origin.tolist(), self.sums, strict=True)
        return np.array([float(Fraction(at) + Fraction(sum_) / self.count) for at, sum_ in pairs])

    def covariance(self) -> HostArray:
        scatter = self.products * self.count - np.outer(self.sums, self.sums)
        return np.array(scatter / self.count**2, dtype=np.float64)


@dataclass(frozen=True)
class Extent:
    """The least and the greatest of some values."""

    low: float = np.inf
    high: float = -np.inf

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(min(self.low, other.low), max(self.high, other.high))


class Probe(NamedTuple):
    """Asks for buckets of one band's values from `low` to `high`."""

    band: int
    low: float = -np.inf
    high: float = np.inf

    def keys(self) -> tuple[int, int, int]:
        """The first and last key, and the shift that takes a key's offset to its bucket."""
        first, last = to_keys(np.array([self.low, self.high])).tolist()
        return first, last, max(0, (last - first).bit_length() - BUCKET_BITS)


BUCKET_BITS = 19  # sign, exponent and 7 bits: each integer up to 255 has a bucket to itself
_SIGN = np.uint64(1 << 63)


def to_keys(values: HostArray) -> HostArray:
    """Unsigned integers that sort as the float64 values do."""
    bits = (values + 0.0).view(np.uint64)
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def from_keys(keys: HostArray) -> HostArray:
    return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)


@dataclass(frozen=True)
class Buckets:
    """Disjoint ranges of values in rising order, with the count, least and greatest of each."""

    numbers: HostArray
    counts: HostArray
    lows: HostArray
    highs: HostArray

    @classmethod
    def of_levels(cls, values: HostArray, counts: HostArray, probe: Probe) -> "Buckets":
        """What counting these pixels into buckets would give."""
        first, last, shift = map(np.uint64, probe.keys())
        values, counts = values[counts > 0].astype(np.float64), counts[counts > 0]
        keys = to_keys(values)
        each = cls((keys - first) >> shift, counts, values, values)
        return each.part((first <= keys) & (keys <= last)) + each.part(np.s_[:0])

    def part(self, index: HostArray | slice) -> "Buckets":
        return Buckets(*(column[index] for column in vars(self).values()))

    def __add__(self, other: "Buckets") -> "Buckets":
        numbers = np.concatenate([self.numbers, other.numbers])
        order = np.argsort(numbers, kind="stable")
        distinct, starts = np.unique(numbers[order], return_index=True)

        def merged(how: np.ufunc, mine: HostArray, theirs: HostArray) -> HostArray:
            return np.asarray(how.reduceat(np.concatenate([mine, theirs])[order], starts))

        return Buckets(
            distinct,
            merged(np.add, self.counts, other.counts),
            merged(np.minimum, self.lows, other.lows),
            merged(np.maximum, self.highs, other.highs),
        )


@dataclass(frozen=True)
class Counts:
    """Pixels in each bin; or, with the rising `codes` of the colours found, of each colour."""

    counts: HostArray
    codes: HostArray | None = None
    strays: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        strays = self.strays + other.strays
        if self.codes is None or other.codes is None:
            return Counts(self.counts + other.counts, None, strays)
        codes, counts = merge_colors(self.codes, self.counts, other.codes, other.counts)
        return Counts(counts, codes, strays)
