"""Moving points apart, for colours that can be told from one another.

Points are `(3, n)` whole numbers in float32, whose squared distances are exact on any machine.
"""

import numpy as np

from gpuhist.backends.cpu.jit import inlined, kernel
from gpuhist.core.blocks import HostArray

_PUSHES = 3
_TAKEN = np.float32(1 << 23)  # more than any distance


@kernel
def spaced(points: HostArray, movable: HostArray, gap: int) -> HostArray:
    """For each of the first points, the number of the one that takes its place: its own, unless it
    is `movable` and within `gap` of another of the first."""
    count, least = len(movable), np.float32(gap * gap)
    picks, crowded = np.empty(count, np.int64), np.empty(count, np.bool_)
    for i in range(count):
        near = 0
        for j in range(count):
            near += int(_squared(points, i, points, j) < least)
        picks[i], crowded[i] = i, movable[i] and near > 1
    places = _pushed(points, crowded, gap)
    penalties = np.zeros(points.shape[1], np.float32)
    for moves in (False, True):  # those that stay have the first claim
        for i in range(count):
            if crowded[i] != moves:
                continue
            pick = _cheapest(places, i, points, penalties) if moves else i
            for j in range(len(penalties)):
                penalties[j] = _TAKEN if _squared(points, pick, points, j) < least else penalties[j]
            picks[i] = pick
    return picks


@inlined
def _squared(points: HostArray, i: int, others: HostArray, j: int) -> np.float32:
    x, y, z = points[0, i] - others[0, j], points[1, i] - others[1, j], points[2, i] - others[2, j]
    return np.float32(x * x + y * y + z * z)


@inlined
def _cheapest(places: HostArray, i: int, points: HostArray, penalties: HostArray) -> int:
    best, least = 0, np.float32(np.inf)
    for j in range(len(penalties)):
        cost = _squared(places, i, points, j) + penalties[j]
        if cost < least:
            best, least = j, cost
    return best


@inlined
def _pushed(points: HostArray, crowded: HostArray, gap: int) -> HostArray:
    """Each of two points that are too close goes half of the way, so they keep their order."""
    count, places = len(crowded), points
    for _ in range(_PUSHES):
        moved = np.zeros((3, count), np.float32)
        for i in range(count):
            near = 0
            for j in range(count):
                length = np.sqrt(_squared(places, i, places, j))
                if length < gap and crowded[i]:
                    near += 1
                    share = (np.float32(gap) - length) / (length + length + np.float32(1))
                    for axis in range(3):
                        moved[axis, i] += np.rint((places[axis, i] - places[axis, j]) * share)
            # In a crowd, the pushes would add up to far more than is needed.
            damping = np.float32(max(near / 4, 1))
            for axis in range(3):
                moved[axis, i] = places[axis, i] + np.rint(moved[axis, i] / damping)
        places = moved
    return places
