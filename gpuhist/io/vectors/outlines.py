"""Polygons in pixel coordinates, and the pixels whose centres lie in them.

They are plain arrays, so they pickle compactly, and a worker needs only GDAL to fill them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from rasterio import Affine
from rasterio.features import MergeAlg, rasterize

from gpuhist.core.blocks import HostArray, Window
from gpuhist.io.datasets import gdal_settings

MOST_AT_ONCE = 30_000  # polygons in one layer: twice this fits 16 bits
_LONG_RING = 64  # points; a shorter one is not worth thinning


class Layer(NamedTuple):
    """Shapes that share no pixel. `places` holds each pixel's place in `owners`, in which -1
    stands for no shape."""

    window: Window
    places: HostArray
    owners: HostArray


@dataclass(frozen=True)
class Outlines:
    """Each polygon is a part of the shape whose number is its owner. Owners are in order."""

    points: HostArray  # (column, row) of all rings, end to end
    ring_starts: HostArray  # where each ring starts in `points`, and where the last ends
    rings: HostArray  # each polygon's first ring, and the one after its last
    boxes: HostArray  # each polygon's window of pixels, which is never empty
    owners: HostArray

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, chosen: Any) -> "Outlines":
        return replace(
            self, rings=self.rings[chosen], boxes=self.boxes[chosen], owners=self.owners[chosen]
        )

    @property
    def window(self) -> Window:
        return window_around(self.boxes)

    def near(self, window: Window) -> "Outlines":
        """Those whose boxes reach into the window."""
        top, left, bottom, right = self.boxes.T
        rows = (top < window.bottom) & (bottom > window.top)
        return self[rows & (left < window.right) & (right > window.left)]

    def touch(self, window: Window) -> bool:
        """Whether any pixel of the window may be inside. The window may be of any size."""
        near = self.near(window)
        for first, last in near.rings.tolist():
            ring_points = near.points[near.ring_starts[first] : near.ring_starts[last]]
            sides = _sides(ring_points, window)
            if not (sides[1:] & sides[:-1]).all():
                return True
        # No edge enters, so one pixel speaks for all.
        corner = Window(0, 0, 1, 1).moved(window.top, window.left)
        return bool(near.inside(corner).any())

    def inside(self, window: Window) -> HostArray:
        near = self.near(window)
        return near._filled(window, np.ones(len(near), int), np.uint8).view(bool)

    def layers(self, window: Window, most: int = MOST_AT_ONCE) -> Iterator[Layer]:
        """Each shape's pixels in the window, once. A layer holds at most `most` shapes."""
        near = self.near(window)
        _, starts = np.unique(near.owners, return_index=True)
        cuts = [*starts[:: min(most, MOST_AT_ONCE)].tolist(), len(near)]
        for start, stop in pairwise(cuts):
            yield from near[start:stop]._layers(window)

    def _layers(self, window: Window) -> Iterator[Layer]:
        # Most shapes overlap no other, and one fill serves them all. Their values are added, and
        # are so large that the sum of two is no shape's value.
        window &= self.window
        owners, places = np.unique(self.owners, return_inverse=True)
        count = len(owners)
        sums = self._filled(window, places + count, np.uint16, MergeAlg.add)
        nobody = np.full(count, -1)
        if sums.max() < 2 * count:
            yield Layer(window, sums, np.concatenate([nobody, owners]))
            return
        np.minimum(sums, 2 * count, out=sums)
        boxes = [(Window(*box) & window).within(window) for box in self.boxes.tolist()]
        contested = np.unique(self.owners[[sums[box].max() == 2 * count for box in boxes]])
        alone = np.where(np.isin(owners, contested), -1, owners)
        yield Layer(window, sums, np.concatenate([nobody, alone, [-1]]))

        waiting: dict[int, list[tuple[slice, slice]]] = {owner: [] for owner in contested.tolist()}
        for owner, box in zip(self.owners.tolist(), boxes, strict=True):
            waiting.get(owner, []).append(box)
        while waiting:
            chosen = _take_apart(waiting, window.shape)
            apart = self[np.isin(self.owners, chosen)]
            part, values = window & apart.window, np.searchsorted(chosen, apart.owners) + 1
            yield Layer(part, apart._filled(part, values, np.uint16), np.array([-1, *chosen]))

    def _filled(
        self, window: Window, values: HostArray, dtype: type, merge: Any = MergeAlg.replace
    ) -> HostArray:
        shapes = []
        for (first, last), value in zip(self.rings.tolist(), values.tolist(), strict=True):
            starts = self.ring_starts[first : last + 1].tolist()
            rings = (self.points[a:b] for a, b in pairwise(starts))
            thinned = (_thinned(ring, window) for ring in rings)
            if kept := [ring.tolist() for ring in thinned if len(ring) >= 4]:
                shapes.append(({"type": "Polygon", "coordinates": kept}, value))
        filled: HostArray = np.zeros(window.shape, dtype)
        if shapes:
            place = Affine.translation(window.left, window.top)
            with gdal_settings():
                rasterize(shapes, out=filled, transform=place, merge_alg=merge)
        return filled


def window_around(boxes: HostArray) -> Window:
    if not len(boxes):
        return Window(0, 0, 0, 0)
    return Window(*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist())


def _take_apart(waiting: dict[int, list[tuple[slice, slice]]], shape: tuple[int, int]) -> list[int]:
    """Take owners whose boxes do not meet out of `waiting`, in order."""
    taken, chosen = np.zeros(shape, bool), []
    for owner, boxes in list(waiting.items()):
        if not any(taken[box].any() for box in boxes):
            for box in waiting.pop(owner):
                taken[box] = True
            chosen.append(owner)
    return chosen


def _sides(points: HostArray, window: Window) -> HostArray:
    """For each point, a bit for each side of the window that it lies beyond."""
    columns, rows = points.T
    beyond = columns < window.left, columns > window.right, rows < window.top, rows > window.bottom
    return np.asarray(np.packbits(beyond, axis=0)[0])


def _thinned(ring: HostArray, window: Window) -> HostArray:
    """The same pixels from fewer points, since GDAL looks at every edge for every row.

    Of a run of points beyond the same sides of the window, only its ends matter.
    """
    if len(ring) <= _LONG_RING:
        return ring
    sides = _sides(ring, window)
    keep = np.ones(len(ring), bool)
    keep[1:-1] = (sides[1:-1] == 0) | (sides[1:-1] != sides[:-2]) | (sides[1:-1] != sides[2:])
    thinned: HostArray = ring[keep]
    return thinned
