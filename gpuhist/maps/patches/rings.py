"""From all the chains of some patches to their polygons, in well-known binary (WKB)."""

from typing import NamedTuple

import numpy as np

from gpuhist.backends.cpu.jit import inlined, kernel
from gpuhist.core.blocks import HostArray
from gpuhist.io.georeference import Transform
from gpuhist.maps.patches.tracing import Chains

_LITTLE_ENDIAN, _POLYGON = 1, 3
_POLYGON_BYTES, _RING_BYTES, _POINT_BYTES = 9, 4, 16


class Ground(NamedTuple):
    """Where pixels lie, and what they cover."""

    transform: Transform
    above: HostArray  # the area of a column of pixels above each row's edge, in any unit
    unit: float  # in square metres; NaN where areas are not known


class Polygons(NamedTuple):
    classes: HostArray
    areas: HostArray
    offsets: HostArray  # of each in `wkb`, and then its end
    wkb: HostArray


def polygons_of(chains: Chains, classes: HostArray, ground: Ground) -> Polygons:
    """The patches that have chains, in the order of their numbers."""
    ends = np.cumsum(chains.lengths, dtype=np.int64)
    begins = ends - chains.lengths
    corners = _corners(chains.points[begins])
    # A patch's first corner is its upper left one, so its shell comes before its holes.
    order = np.lexsort((corners, chains.patches))
    patches, begins, ends = chains.patches[order], begins[order], ends[order]
    bounds = np.append(np.flatnonzero(np.diff(patches, prepend=-1)), len(patches))
    targets = _corners(chains.points[ends - 1])
    following, straight = _linked(chains.points, begins, ends, bounds, corners[order], targets)
    offsets, wkb = _encoded(
        chains.points, begins + straight, ends - 1, bounds, following, ground.transform
    )
    areas = _areas(chains.points, begins, ends, bounds, ground.above) * ground.unit
    return Polygons(classes[patches[bounds[:-1]]], areas, offsets, wkb)


def _corners(points: HostArray) -> HostArray:
    """A number for each point, which rises row by row."""
    x, y = points.T
    return np.asarray(y.astype(np.int64) << 32 | x)


@kernel
def _linked(
    points: HostArray,
    begins: HostArray,
    ends: HostArray,
    bounds: HostArray,
    corners: HostArray,
    targets: HostArray,
) -> tuple[HostArray, HostArray]:
    """The chain that follows each, and whether each goes straight on from the one before."""
    following, straight = np.empty(len(begins), np.int64), np.empty(len(begins), np.bool_)
    for patch in range(len(bounds) - 1):
        first, last = bounds[patch], bounds[patch + 1]
        for chain in range(first, last):
            after, beyond = first, last
            while after < beyond:  # Numba's searchsorted would import SciPy
                middle = (after + beyond) // 2
                after, beyond = (
                    (middle + 1, beyond) if corners[middle] < targets[chain] else (after, middle)
                )
            turn = _turn(points, ends[chain] - 2, begins[after])
            if turn < 0 and after + 1 < last and corners[after + 1] == targets[chain]:
                after += 1  # the patch touches itself here, so turn right
            following[chain], straight[after] = after, turn == 0
    return following, straight


@inlined
def _turn(points: HostArray, one: int, other: int) -> int:
    """From the line that begins at one point to that at the other: above 0 if to the right."""
    x, y = points[one + 1, 0] - points[one, 0], points[one + 1, 1] - points[one, 1]
    to_x, to_y = points[other + 1, 0] - points[other, 0], points[other + 1, 1] - points[other, 1]
    return int(x * to_y - y * to_x)


@kernel
def _areas(
    points: HostArray, begins: HostArray, ends: HostArray, bounds: HostArray, above: HostArray
) -> HostArray:
    """Each line up adds all that lies to its left, and each line down takes that away."""
    areas = np.empty(len(bounds) - 1)
    for patch in range(len(areas)):
        area, origin = 0.0, points[begins[bounds[patch]], 0]
        for chain in range(bounds[patch], bounds[patch + 1]):
            for point in range(begins[chain], ends[chain] - 1):
                column = above[points[point, 1]] - above[points[point + 1, 1]]
                area += (points[point, 0] - origin) * column
        areas[patch] = area
    return areas


@kernel
def _encoded(
    points: HostArray,
    begins: HostArray,
    ends: HostArray,
    bounds: HostArray,
    following: HostArray,
    transform: Transform,
) -> tuple[HostArray, HostArray]:
    """Offsets and bytes. Shells go anticlockwise on the ground, and holes clockwise."""
    count, chains = len(bounds) - 1, len(begins)
    room = count * _POLYGON_BYTES + chains * _RING_BYTES + len(points) * _POINT_BYTES
    wkb, offsets = np.empty(room, np.uint8), np.zeros(count + 1, np.int64)
    done, at = np.zeros(chains, np.bool_), 0
    a, b, c, d, e, f = transform
    for patch in range(count):
        header, rings = at, 0
        at += _POLYGON_BYTES
        for first in range(bounds[patch], bounds[patch + 1]):
            chain, size = first, 0
            while not done[chain]:
                done[chain], size = True, size + ends[chain] - begins[chain]
                chain = following[chain]
            if not size:
                continue
            _put(wkb, at, size + 1)
            at += _RING_BYTES
            ring = wkb[at : at + (size + 1) * _POINT_BYTES].view(np.float64)
            place, step = (0, 2) if a * e < b * d else (2 * size, -2)
            last = 2 * size - place
            while place != last:
                for point in range(begins[chain], ends[chain]):
                    x, y = points[point, 0], points[point, 1]
                    ring[place], ring[place + 1] = a * x + b * y + c, d * x + e * y + f
                    place += step
                chain = following[chain]
            ring[last], ring[last + 1] = ring[2 * size - last], ring[2 * size - last + 1]
            at, rings = at + (size + 1) * _POINT_BYTES, rings + 1
        wkb[header] = _LITTLE_ENDIAN
        _put(wkb, header + 1, _POLYGON)
        _put(wkb, header + 5, rings)
        offsets[patch + 1] = at
    return offsets, wkb[:at]


@inlined
def _put(wkb: HostArray, at: int, number: int) -> None:
    for byte in range(4):
        wkb[at + byte] = number >> 8 * byte & 255
