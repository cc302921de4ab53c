"""Moving points apart, for colours that can be told from one another.

Points are `(3, n)` whole numbers in float32, whose squared distances are exact on any machine.
"""

import numpy as np

from gpuhist.backends.cpu.jit import inlined, kernel
from gpuhist.core.blocks import HostArray

_PUSHES = 3
_TAKEN = np.float32(1 << 23)  # more than any distance


def spaced(points: HostArray, movable: HostArray, gap: int) -> HostArray:
    """For each of the first points, the number of the one that takes its place: its own, unless it
    is `movable` and within `gap` of another of the first."""
    count, crowded = len(movable), movable.copy()
    places, picks = points[:, :count].copy(), np.arange(count)
    for _ in range(_PUSHES):
        _push(places.copy(), points, crowded, np.float32(gap), places)
    _pick(places, points, crowded, np.float32(gap), np.zeros(points.shape[1], np.float32), picks)
    return picks


@inlined
def _squared(points: HostArray, i: int, others: HostArray, j: int) -> np.float32:
    x, y, z = points[0, i] - others[0, j], points[1, i] - others[1, j], points[2, i] - others[2, j]
    return np.float32(x * x + y * y + z * z)


@kernel
def _push(
    places: HostArray, points: HostArray, crowded: HostArray, gap: np.float32, moved: HostArray
) -> None:
    """Each of two points that are too close goes half of the way, so they keep their order.

    One that had room from the start is `crowded` no longer.
    """
    for i in range(len(crowded)):
        x = y = z = np.float32(0)
        near = near_at_first = 0
        for j in range(len(crowded)):
            near_at_first += 1 if _squared(points, i, points, j) < gap * gap else 0
            length = np.sqrt(_squared(places, i, places, j))
            if length < gap:
                near, share = near + 1, (gap - length) / (length + length + np.float32(1))
                x += np.rint((places[0, i] - places[0, j]) * share)
                y += np.rint((places[1, i] - places[1, j]) * share)
                z += np.rint((places[2, i] - places[2, j]) * share)
        crowded[i] &= near_at_first > 1
        if crowded[i]:
            # In a crowd, the pushes would add up to far more than is needed.
            damping = np.float32(near / 4 if near > 4 else 1)
            moved[0, i] += np.rint(x / damping)
            moved[1, i] += np.rint(y / damping)
            moved[2, i] += np.rint(z / damping)


@kernel
def _pick(
    places: HostArray,
    points: HostArray,
    crowded: HostArray,
    gap: np.float32,
    penalties: HostArray,
    picks: HostArray,
) -> None:
    for turn in range(2 * len(picks)):  # those that stay have the first claim
        moves, i = turn >= len(picks), turn % len(picks)
        if crowded[i] != moves:
            continue
        least = np.float32(np.inf)
        for j in range(len(penalties) if moves else 0):
            cost = _squared(places, i, points, j) + penalties[j]
            if cost < least:
                picks[i], least = j, cost
        pick = picks[i]
        for j in range(len(penalties)):
            penalties[j] = _TAKEN if _squared(points, pick, points, j) < gap * gap else penalties[j]
