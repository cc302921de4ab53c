"""Counting pixels by zone and class, or by zone and pair of classes, in one block."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gpuhist.backends.cpu.jit import flat, kernel
from gpuhist.core.blocks import HostArray
from gpuhist.errors import InputError

MOST_CLASSES = 4096
_MOST_COUNTERS = 1 << 20


class Counts(NamedTuple):
    """A row of `keys` is a zone, and then a class of each map."""

    keys: HostArray
    pixels: HostArray
    areas: HostArray  # square metres

    @classmethod
    def merged(cls, parts: Iterable["Counts"], maps: int) -> "Counts":
        """With each key once, in order."""
        empty = cls(np.empty((0, 1 + maps)), np.empty(0, np.int64), np.empty(0))
        every = cls(*map(np.concatenate, zip(empty, *parts, strict=True)))
        keys, pixels, areas = every.where(np.lexsort(every.keys.T[::-1]))
        starts = np.flatnonzero(np.diff(keys, axis=0, prepend=np.nan).any(axis=1))
        return cls(keys[starts], np.add.reduceat(pixels, starts), np.add.reduceat(areas, starts))

    def where(self, chosen: HostArray) -> "Counts":
        return Counts(self.keys[chosen], self.pixels[chosen], self.areas[chosen])

    @property
    def zones(self) -> HostArray:
        return self.keys[:, 0].astype(np.int64)

    def classes(self, which: int) -> HostArray:
        """In one of the maps. They are integers unless some are fractions."""
        values = self.keys[:, 1 + which]
        is_whole = (values == np.rint(values)) & (np.abs(values) < 2**63)
        return values.astype(np.int64) if is_whole.all() else values


class Coded(NamedTuple):
    """For each pixel a small number, which is its row in `classes`: a class of each map."""

    codes: HostArray
    valid: HostArray | None
    classes: HostArray

    @classmethod
    def of(
        cls, planes: Sequence[HostArray], valid: HostArray | None, names: Sequence[str]
    ) -> "Coded":
        values, codes = zip(
            *(_distinct(plane, valid, name) for plane, name in zip(planes, names, strict=True)),
            strict=True,
        )
        sizes, joint = [len(own) for own in values], codes[0]
        if len(planes) == 2:
            joint = joint.astype(np.uint32) * np.uint32(sizes[1]) + codes[1]
        if math.prod(sizes) <= _MOST_COUNTERS:
            used = np.arange(math.prod(sizes))
        else:
            used = np.unique(joint)
            joint = np.searchsorted(used, joint).astype(np.uint32)
        places = np.unravel_index(used, sizes)
        classes = np.column_stack([own[at] for own, at in zip(values, places, strict=True)])
        return cls(joint, valid, classes.astype(np.float64))

    @property
    def most_zones(self) -> int:
        """That can be counted at once."""
        return max(1, _MOST_COUNTERS // len(self.classes))

    def crop(self, index: tuple[slice, slice]) -> "Coded":
        valid = None if self.valid is None else self.valid[index]
        return Coded(self.codes[index], valid, self.classes)

    def counted(
        self, zones: HostArray, places: HostArray | None, row_areas: HostArray | None
    ) -> Counts:
        """A pixel is in the zone at its place in `zones`; without places, in the first."""
        pixels = np.zeros((len(zones), len(self.classes)), np.int64)
        areas = np.zeros(pixels.shape)
        codes, valid, width = flat(self.codes), flat(self.valid), self.codes.shape[1]
        _add_pixels(codes, valid, flat(places), flat(row_areas), width, pixels, areas)
        at, code = np.nonzero(pixels)
        return Counts(
            np.column_stack([zones[at], self.classes[code]]), pixels[at, code], areas[at, code]
        )


@kernel
def _add_pixels(
    codes: HostArray,
    valid: HostArray | None,
    places: HostArray | None,
    row_areas: HostArray | None,
    width: int,
    pixels: HostArray,
    areas: HostArray,
) -> None:
    for row in range(len(codes) // width):
        for pixel in range(np.uint64(row * width), np.uint64((row + 1) * width)):
            if valid is None or valid[pixel]:
                place = np.uint16(0) if places is None else places[pixel]
                pixels[place, codes[pixel]] += 1
                if row_areas is not None:
                    areas[place, codes[pixel]] += row_areas[row]


def _distinct(plane: HostArray, valid: HostArray | None, name: str) -> tuple[HostArray, HostArray]:
    """Values that may occur, and each pixel's place among them."""
    if plane.dtype == np.uint8:
        return np.arange(int(plane.max()) + 1), plane
    if valid is not None:
        plane = np.where(valid, plane, plane.flat[valid.argmax()])
    if plane.dtype.kind in "iu" and int(plane.max()) - int(least := plane.min()) < 256:
        values, codes = _distinct((plane - least).astype(np.uint8), None, name)
        return values + float(least), codes
    values = plane.ravel()
    changes = np.flatnonzero(values[1:] != values[:-1])  # maps are mostly runs
    distinct = np.unique(np.concatenate([values[changes], values[-1:]]))
    check_few(distinct, name)
    return distinct, np.searchsorted(distinct, plane).astype(np.uint32)


def check_few(distinct: HostArray, name: str) -> None:
    if len(distinct) > MOST_CLASSES:
        raise InputError(
            f"{name} has more than {MOST_CLASSES:,} distinct values, so it is no class map; "
            "a mask must be stored without lossy compression"
        )
