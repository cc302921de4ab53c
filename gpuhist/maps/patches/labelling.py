"""The patches of one cell, found from its runs of equal pixels."""

from typing import NamedTuple

import numpy as np

from gpuhist.backends.cpu.jit import inlined, kernel
from gpuhist.core.blocks import Block, HostArray, ceil_div

NODATA = np.iinfo(np.int64).min  # the class of pixels that have none
# Each power of two gives this De Bruijn sequence other top bits, which so tell its exponent.
_SEQUENCE = np.uint64(0x03F79D71B4CB0A89)
_EXPONENTS = np.argsort(_SEQUENCE << np.arange(64, dtype=np.uint64) >> np.uint64(58))


class Sides(NamedTuple):
    """The patch at each pixel along the sides of a cell."""

    top: HostArray
    bottom: HostArray
    left: HostArray
    right: HostArray

    def renumbered(self, numbers: HostArray) -> "Sides":
        return Sides(*(numbers[side] for side in self))


class Labelled(NamedTuple):
    """A cell's patches, numbered from 0 as they first appear. Areas of nodata count as patches."""

    shape: tuple[int, int]
    starts: HostArray  # of each run in the flattened cell, and then its end; no run spans rows
    patches: HostArray  # of each run
    classes: HostArray  # of each patch
    contacts: HostArray  # upper run, lower run and length, wherever runs of two classes overlap
    sides: Sides

    def reaches_a_side(self) -> HostArray:
        reaches = np.zeros(len(self.classes), bool)
        reaches[np.concatenate(self.sides)] = True
        return reaches


def label(block: Block) -> Labelled:
    values, valid = block.pixels[..., 0], block.valid
    height, width = values.shape
    begins = np.ones(ceil_div(values.size + 1, 64) * 64, bool)
    begins[values.size + 1 :] = False
    inside = begins[: values.size].reshape(height, width)[:, 1:]
    np.not_equal(values[:, 1:], values[:, :-1], out=inside)
    if valid is not None and valid.all():
        valid = None
    if valid is not None:
        inside |= valid[:, 1:] != valid[:, :-1]
    starts = _places(
        np.packbits(begins, bitorder="little").view("<u8"), int(np.count_nonzero(begins))
    )
    classes = values.ravel().take(starts[:-1]).astype(np.int64)
    if valid is not None:
        classes[~valid.ravel().take(starts[:-1])] = NODATA

    alike, contacts = _overlaps(starts, classes, width)
    patches, firsts = join(len(classes), alike)
    sides = Sides(*(patches[runs] for runs in _runs_on_sides(starts, height, width)))
    return Labelled((height, width), starts, patches, classes[firsts], contacts, sides)


def _runs_on_sides(starts: HostArray, height: int, width: int) -> Sides:
    firsts = np.searchsorted(starts, np.arange(height + 1) * width)

    def along(row: int) -> HostArray:
        runs = np.arange(firsts[row], firsts[row + 1])
        return np.repeat(runs, starts[runs + 1] - starts[runs])

    return Sides(top=along(0), bottom=along(height - 1), left=firsts[:-1], right=firsts[1:] - 1)


@kernel
def _places(words: HostArray, count: int) -> HostArray:
    """Of the bits that are set. On maps, `flatnonzero` takes several times as long."""
    places, found = np.empty(count, np.int64), 0
    for index in range(len(words)):
        word = words[index]
        while word:
            rest = word & word - np.uint64(1)
            exponent = _EXPONENTS[(word ^ rest) * _SEQUENCE >> np.uint64(58)]
            places[np.uint64(found)], found, word = 64 * index + exponent, found + 1, rest
    return places


@kernel
def _overlaps(starts: HostArray, classes: HostArray, width: int) -> tuple[HostArray, HostArray]:
    """Runs that lie one above the other: the pairs of one class, and the other contacts."""
    runs = len(classes)
    most = min(2 * runs, starts[-1]) + 1
    alike, contacts = np.empty((most, 2), np.int32), np.empty((most, 3), np.int32)
    # Unsigned indices spare Numba's test for negative ones.
    upper, lower = np.uint32(0), np.uint32(0)
    while starts[lower] < width:
        lower = np.uint32(lower + 1)
    pairs, others, reached = np.uint32(0), np.uint32(0), width
    while lower < runs:  # without branches, which a map would make unforeseeable
        upper_end, lower_end = starts[upper + 1] + width, starts[lower + 1]
        end, same = min(upper_end, lower_end), classes[upper] == classes[lower]
        alike[pairs, 0], alike[pairs, 1] = upper, lower
        contacts[others, 0], contacts[others, 1], contacts[others, 2] = upper, lower, end - reached
        pairs, others = np.uint32(pairs + same), np.uint32(others + (not same))
        upper, lower = np.uint32(upper + (upper_end == end)), np.uint32(lower + (lower_end == end))
        reached = end
    return alike[:pairs], contacts[:others]


@inlined
def root(parents: HostArray, member: int) -> int:
    """The member that stands for this one's set."""
    at = parents[parents[np.uint32(member)]]  # seldom short of it, so the branch is foreseen
    while parents[at] != at:
        parents[at] = parents[parents[at]]
        at = parents[at]
    parents[np.uint32(member)] = at
    return at  # type: ignore[no-any-return]


@kernel
def join(count: int, pairs: HostArray) -> tuple[HostArray, HostArray]:
    """The set of each of `count` things once `pairs` are joined, and each set's first member."""
    parents = np.empty(count, np.uint32)
    for member in range(count):
        parents[member] = member
    for pair in range(len(pairs)):
        one, other = root(parents, pairs[pair, 0]), root(parents, pairs[pair, 1])
        parents[max(one, other)] = min(one, other)
    sets, firsts, found = np.empty(count, np.int32), np.empty(count + 1, np.int32), 0
    for member in range(count):
        sets[member], firsts[found] = found, member
        sets[member] = sets[parents[member]]  # a parent comes no later than its child
        found += int(parents[member] == member)
    return sets, firsts[:found]
