"""Weighted k-means of colours: many starts on a coarse table, refined on the full one.

Coordinates, centres and sums are all integers, so the result is the same on every device.
"""

import random

import numpy as np

from gpuhist.backends import Backend, load
from gpuhist.backends.cpu.jit import kernel
from gpuhist.backends.cpu.kmeans import nearest
from gpuhist.core.blocks import Array, HostArray, ceil_div
from gpuhist.core.colors import UNIT
from gpuhist.engine.runners.machine import cores
from gpuhist.engine.runners.threads import ThreadRunner
from gpuhist.solvers.choose_k import Partitions
from gpuhist.solvers.clouds import Cloud

_STARTS = 16
_FINALISTS = 3
_COARSE_POINTS = 4096
_GRID_SIDE = 80
_ITERATIONS = 300
# `python -m benchmarks crossovers` times both sides.
_POINTS_PER_THREAD = 1 << 17
_HOST = load("cpu")


def starting_centers(cloud: Cloud, k: int) -> HostArray:
    """The best of many k-means solutions, found on coarser copies of the cloud."""
    middle, coarse = _coarser(cloud, k)
    finalists = _local_optima(coarse, k, _STARTS)[:_FINALISTS]
    refined = [refine(middle, centers, _ITERATIONS)[0] for centers in finalists]
    return min(refined, key=lambda centers: squared_error(middle, centers))


def partitions(cloud: Cloud, largest: int, unit: float) -> Partitions:
    """Solutions for each k on a coarse copy, in which a step of the space is `unit` long."""
    coarse = _coarser(cloud, largest)[1]
    best = (
        _local_optima(coarse, k, _STARTS // 2)[0]
        for k in range(1, min(largest, len(coarse.weights)) + 1)
    )
    anywhere = np.zeros((1, 3), np.int32)
    mean = refine(coarse, anywhere, 1)[0]
    residual = max(0.0, squared_error(cloud, mean) - squared_error(coarse, mean))
    classes = [classify(coarse, centers)[0] for centers in best]
    step = unit / UNIT
    return Partitions(
        coarse.points.T * step, coarse.weights, coarse.grain * step, classes, residual * step**2
    )


def refine(
    cloud: Cloud, centers: HostArray, limit: int, backend: Backend = _HOST
) -> tuple[HostArray, list[float]]:
    """Lloyd's loop, until no centre moves. Also returns each iteration's movement."""
    size = len(cloud.weights)
    threads = min(cores(), size // _POINTS_PER_THREAD) if backend.name == "cpu" else 1
    shares = [(backend.upload(cloud.points), backend.upload(cloud.weights))]
    if threads > 1:
        pieces = (
            np.array_split(cloud.points, threads, axis=1),
            np.array_split(cloud.weights, threads),
        )
        shares = [(np.ascontiguousarray(p), w) for p, w in zip(*pieces, strict=True)]

    def sums_of(share: tuple[Array, Array], channel: object) -> HostArray:
        return backend.assign(*share, centers)

    history: list[float] = []
    centers = centers.copy()
    while len(history) < limit and (not history or history[-1]):
        sums = (
            ThreadRunner(len(shares)).total(sums_of, shares)
            if shares[1:]
            else sums_of(shares[0], None)
        )
        history.append(_move(sums, centers) / UNIT)
    return centers, history


def classify(cloud: Cloud, centers: HostArray) -> tuple[HostArray, HostArray]:
    """Each point's class, from 0, and its squared distance to that centre."""
    squares, classes = np.empty((2, len(cloud.weights)), np.int32)
    _classify(cloud.points, centers, squares, classes)
    return classes, squares


def squared_error(cloud: Cloud, centers: HostArray) -> float:
    return _weighted_sum(cloud.weights, classify(cloud, centers)[1])


@kernel
def extent(colors: HostArray) -> HostArray:
    """The least and the greatest of each band, as two rows."""
    ends, values = np.empty((2, 3), np.uint8), colors.reshape(-1)
    for band in range(3):
        low, high = np.uint8(255), np.uint8(0)
        for i in range(len(colors)):
            value = values[np.uintp(3 * i + band)]
            low, high = min(low, value), max(high, value)
        ends[0, band], ends[1, band] = low, high
    return ends


def _coarser(cloud: Cloud, k: int) -> tuple[Cloud, Cloud]:
    """A copy for refining the finalists, and a coarser one for the starts."""
    enough = max(_COARSE_POINTS, 128 * k)
    if len(cloud.weights) <= enough:
        return cloud, cloud
    grain = ceil_div(int(np.ptp(cloud.points, axis=1).max()), _GRID_SIDE)
    middle = coarse = _binned(cloud, max(grain, UNIT))
    if len(middle.weights) < 8 * k:  # a few far colours stretched the grid
        return cloud, cloud
    # Cells stay small beside the spread of the pixels, however far rare colours lie.
    mean = refine(middle, np.zeros((1, 3), np.int32), 1)[0]
    spread = (squared_error(middle, mean) / middle.weights.sum()) ** 0.5
    while len(coarse.weights) > enough and coarse.grain * 4 * k ** (1 / 3) < spread:
        coarse = _binned(middle, coarse.grain * 4 // 3)
    return middle, coarse


def _binned(cloud: Cloud, grain: int) -> Cloud:
    lows = cloud.points.min(axis=1).astype(np.int64)
    sides = (cloud.points.max(axis=1) - lows) // grain + 1
    sums = np.zeros((sides.prod(), 4), np.int64)
    _sum_cells(cloud.points, cloud.weights, lows, sides, grain, sums)
    sums = sums[np.flatnonzero(sums[:, 3] != 0)]
    centers = np.zeros((len(sums), 3), np.int32)
    _move(sums, centers)
    return Cloud(np.ascontiguousarray(centers.T, np.int16), sums[:, 3].copy(), grain)


def _local_optima(cloud: Cloud, k: int, starts: int) -> list[HostArray]:
    """Distinct solutions from greedy k-means++ starts, the best first."""
    generator = random.Random(0)  # its sequence, unlike NumPy's, is promised never to change
    trials = 2 + k.bit_length()
    found = {}
    for _ in range(starts):
        draws = np.array([generator.random() for _ in range(k * trials)]).reshape(k, trials)
        centers = np.empty((k, 3), np.int32)
        _seed(cloud.points, cloud.weights, draws, centers)
        centers = refine(cloud, centers, _ITERATIONS)[0]
        found[squared_error(cloud, centers)] = centers
    return [found[error] for error in sorted(found)]


@kernel
def _move(sums: HostArray, centers: HostArray) -> int:
    """Move each centre to its class's rounded mean; an empty class keeps its centre."""
    moved = 0
    for i in range(len(centers)):
        for axis in range(3 if sums[i, 3] else 0):
            mean = (2 * sums[i, axis] + sums[i, 3]) // (2 * sums[i, 3])
            moved += abs(mean - centers[i, axis])
            centers[i, axis] = mean
    return moved


@kernel
def _classify(
    points: HostArray, centers: HostArray, squares: HostArray, classes: HostArray
) -> None:
    for start in range(0, classes.size, 1024):
        nearest(points, start, centers, squares[start:], classes[start : start + 1024])


@kernel
def _weighted_sum(weights: HostArray, values: HostArray) -> float:
    """In order, so that it does not depend on the processor as a BLAS product does."""
    total = 0.0
    for i in range(weights.size):
        total += float(weights[i]) * values[i]
    return total


@kernel
def sum_classes(colors: HostArray, weights: HostArray, classes: HostArray, sums: HostArray) -> None:
    """Add each colour's red, green, blue and 1, times its weight, to its class's row."""
    for i in range(weights.size):
        for band in range(3):
            sums[np.uintp(classes[i]), band] += weights[i] * colors[i, band]
        sums[np.uintp(classes[i]), 3] += weights[i]


@kernel
def _sum_cells(
    points: HostArray,
    weights: HostArray,
    lows: HostArray,
    sides: HostArray,
    grain: int,
    sums: HostArray,
) -> None:
    for i in range(weights.size):
        cell = 0
        for axis in range(3):
            cell = cell * sides[axis] + np.uint32(points[axis, i] - lows[axis]) // np.uint32(grain)
        for axis in range(3):
            sums[cell, axis] += weights[i] * points[axis, i]
        sums[cell, 3] += weights[i]


@kernel
def _seed(points: HostArray, weights: HostArray, draws: HostArray, centers: HostArray) -> None:
    size = weights.size
    closest, squares, classes = (
        np.empty(size, np.int32),
        np.empty(size, np.int32),
        np.empty(size, np.int32),
    )
    odds = np.empty(size)
    for i in range(len(centers)):
        total = 0.0
        for j in range(size):
            total += float(weights[j]) * (closest[j] if i else 1)
            odds[j] = total
        least, best = np.inf, 0
        for draw in draws[i, : draws.shape[1] if i else 1]:
            pick = 0
            while pick < size - 1 and odds[pick] <= draw * total:
                pick += 1
            error = _error_with(
                points, weights, pick, centers[i : i + 1], closest, squares, classes, i
            )
            if error < least:
                least, best = error, pick
        _error_with(points, weights, best, centers[i : i + 1], closest, squares, classes, i)
        closest, squares = squares, closest


@kernel
def _error_with(
    points: HostArray,
    weights: HostArray,
    pick: int,
    center: HostArray,
    closest: HostArray,
    squares: HostArray,
    classes: HostArray,
    others: int,
) -> float:
    """Put `center` on a point, and find each point's squared distance to it or the `others`."""
    for axis in range(3):
        center[0, axis] = points[axis, pick]
    _classify(points, center, squares, classes)
    for j in range(squares.size if others else 0):
        squares[j] = min(squares[j], closest[j])
    return _weighted_sum(weights, squares)
