"""Weighted points of any number of axes: their moments, and coarser copies of them."""

from typing import NamedTuple

import numpy as np

from gpuhist.backends.cpu.jit import Lanes, kernel, lanes
from gpuhist.core.blocks import Array, HostArray
from gpuhist.core.colors import UNIT

_RUN = 1024
_MOST_CELLS = 1 << 15
_HASH = np.uint64(0x9E3779B97F4A7C15)


class Cloud(NamedTuple):
    """int16 points `(axes, n)` with weights, each standing for a cube of side `grain`."""

    points: Array
    weights: Array
    grain: int = UNIT

    @property
    def axes(self) -> Lanes:
        return lanes(len(self.points))


def moments(cloud: Cloud) -> tuple[HostArray, HostArray]:
    """The mean and the covariance."""
    return _moments(cloud.points, cloud.weights, cloud.axes)


def class_sums(cloud: Cloud, classes: HostArray, k: int) -> HostArray:
    """For each class from 0, the weighted sum of each coordinate, and then the weight."""
    sums = np.zeros((k, len(cloud.points) + 1), np.int64)
    add_to_classes(cloud.points, cloud.weights, cloud.axes, classes, sums)
    return sums


def squared_error(cloud: Cloud, classes: HostArray, centers: HostArray) -> float:
    return _squared_error(cloud.points, cloud.weights, cloud.axes, classes, centers)


def variance(cloud: Cloud) -> float:
    """The mean squared distance from the mean."""
    return _variance(cloud.points, cloud.weights, cloud.axes)


def coarser(cloud: Cloud, grain: float, least: int) -> Cloud:
    """The points merged into cubes of about this side, each at its mean. The cubes are made smaller
    if that leaves fewer than `least`, and larger if it leaves very many."""
    if len(cloud.weights) <= 2 * least:
        return cloud
    side = max(1, int(grain))
    while (merged := _merged(cloud, side)) is None:
        side += (side + 2) // 3
    while len(merged.weights) < least and side > 1:
        side = side * 3 // 4
        merged = _merged(cloud, side) or cloud
    return merged


def _merged(cloud: Cloud, side: int) -> Cloud | None:
    most = min(_MOST_CELLS, len(cloud.weights))
    sums = np.empty((most, len(cloud.points) + 1), np.int64)
    slots = np.zeros(2 << (most - 1).bit_length(), np.uint16)
    cells = _sum_cells(cloud.points, cloud.weights, cloud.axes, side, slots, sums)
    if not cells:
        return None
    return Cloud(rounded_means(sums[:cells]), sums[:cells, -1].copy(), max(side, cloud.grain))


@kernel
def rounded_means(sums: HostArray) -> HostArray:
    """The points `(axes, n)` at the means of rows such as `class_sums` gives."""
    points = np.empty((sums.shape[1] - 1, len(sums)), np.int16)
    for i in range(len(sums)):
        for axis in range(len(points)):
            points[axis, i] = np.rint(sums[i, axis] / max(sums[i, -1], 1))
    return points


@kernel
def _variance(points: HostArray, weights: HostArray, axes: Lanes) -> float:
    total, squares = 0, 0.0
    for i in range(weights.size):
        square = 0
        for axis in range(len(axes)):
            square += points[axis, i] * points[axis, i]
        total += weights[i]
        squares += float(weights[i]) * square
    for axis in range(len(axes)):
        moment = 0
        for i in range(weights.size):
            moment += weights[i] * points[axis, i]
        squares -= moment / total * moment
    return max(0.0, squares / total)


@kernel
def _moments(points: HostArray, weights: HostArray, axes: Lanes) -> tuple[HostArray, HostArray]:
    """In order, so that they do not depend on the processor as a BLAS product does."""
    mean, covariance = np.empty(len(axes)), np.zeros((len(axes), len(axes)))
    total = 0
    for i in range(weights.size):
        total += weights[i]
    for axis in range(len(axes)):
        moment = 0
        for i in range(weights.size):
            moment += weights[i] * points[axis, i]
        mean[axis] = moment / total
    for i in range(weights.size):
        for axis in range(len(axes)):
            weighted = weights[i] * (points[axis, i] - mean[axis])
            for other in range(axis + 1):
                covariance[axis, other] += weighted * (points[other, i] - mean[other])
    for axis in range(len(axes)):
        for other in range(axis + 1):
            covariance[axis, other] = covariance[other, axis] = covariance[axis, other] / total
    return mean, covariance


@kernel
def add_to_classes(
    points: HostArray, weights: HostArray, axes: Lanes, classes: HostArray, sums: HostArray
) -> None:
    for i in range(weights.size):
        own, weight = classes[i], weights[i]
        for axis in range(len(axes)):
            sums[own, axis] += weight * points[axis, i]
        sums[own, len(axes)] += weight


@kernel
def _squared_error(
    points: HostArray, weights: HostArray, axes: Lanes, classes: HostArray, centers: HostArray
) -> float:
    total = 0.0
    for i in range(weights.size):
        square = 0
        for axis in range(len(axes)):
            offset = points[axis, i] - centers[classes[i], axis]
            square += offset * offset
        total += float(weights[i]) * square
    return total


@kernel
def _sum_cells(
    points: HostArray, weights: HostArray, axes: Lanes, side: int, slots: HostArray, sums: HostArray
) -> int:
    """Sum the points by cell, through a hash table whose `slots` number the cells from 1.
    Returns the number of cells, or 0 if `sums` is too short for them."""
    keys, run = np.empty(len(sums) + 1, np.uint64), np.empty(_RUN, np.uint64)
    scale, last_slot, cells = np.int32((1 << 16) // side), np.uint64(slots.size - 1), 0
    for start in range(0, weights.size, _RUN):
        size = min(_RUN, weights.size - start)
        for i in range(size):
            key = np.uint64(0)
            for axis in range(len(axes)):
                place = np.int32(points[axis, np.uintp(start + i)] * scale) >> 16
                key = key << np.uint64(16) | np.uint16(place)
            run[i] = key * _HASH  # which is odd, so keys stay distinct
        for i in range(size):
            at, slot = np.uintp(start + i), run[i] >> np.uint64(48) & last_slot
            weight = weights[at]
            if not weight:
                continue
            while slots[slot] and keys[slots[slot]] != run[i]:
                slot = (slot + np.uint64(1)) & last_slot
            if not slots[slot]:
                if cells == len(sums):
                    return 0
                for column in range(len(axes) + 1):
                    sums[cells, column] = 0
                cells += 1
                slots[slot], keys[cells] = cells, run[i]
            cell = np.uintp(slots[slot] - 1)
            for axis in range(len(axes)):
                sums[cell, axis] += weight * points[axis, at]
            sums[cell, len(axes)] += weight
    return cells
