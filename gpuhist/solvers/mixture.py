"""`mixture`: Lloyd's loop with one covariance for all classes, and a term for each one's share.

The covariance lets a class stretch along the way that light and shade move a colour, and the
shares let a common surface stay whole. Each step gives rows of the rule `Scores`, with labels from
0, and classifies by them just as labelling will.
"""

import math
import random
from typing import NamedTuple

import numpy as np

from gpuhist.backends.cpu.jit import Lanes, kernel
from gpuhist.backends.cpu.scores import highest, highest_of
from gpuhist.core.blocks import HostArray
from gpuhist.core.colors import UNIT
from gpuhist.solvers import clouds
from gpuhist.solvers.choose_k import Partitions
from gpuhist.solvers.clouds import Cloud, add_to_classes
from gpuhist.solvers.portable import invert, log

SHARE_FLOOR = 0.05  # spread over all classes, and added to their shares
METRIC_STEPS = 1 << 18  # an inverse covariance's largest entry, once it is made whole
_RIDGE = 0.02  # of the cloud's variance, added to the classes' own along each axis
_STARTS = 20
_PLAIN_STEPS = 3  # more would lead most starts to the same few solutions
_COARSE_STEPS, _FINE_STEPS = 30, 10
_COARSE_GRAIN, _FINE_GRAIN = 1 / 4, 1 / 8  # sides of cells, in the cloud's standard deviations
_SETTLED = 1e-4  # of the weight changed class in a step
_WITHERED = 1 / 32  # of the weight that a class started with
_TRUSTS = (1.0, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 64, 0.0)  # factors of the shares' term
_PLAIN = -1.0  # in place of a trust: k-means


class Fit(NamedTuple):
    """`merit` rises with the likelihood, and `history` has the centres' movement in each step."""

    rows: HostArray
    centers: HostArray
    merit: float
    trust: float
    history: HostArray


def solve(cloud: Cloud, k: int) -> tuple[Fit, HostArray]:
    """The best of many starts, and each point's class. None is empty, given k distinct points."""
    fine, coarse = _coarser(cloud, k)
    best = _search(coarse, k, _TRUSTS[0])
    best = _improved(fine, clouds.moments(fine)[1], best.rows, best.trust, _FINE_STEPS)
    classes = classify(cloud, best.rows)
    # A class may hold the mean of a cell, and yet none of its points.
    if best.merit == -np.inf or not _all_occur(classes, cloud.weights, k):
        best = _search(cloud, k, _TRUSTS[0], starts=1)
        classes = classify(cloud, best.rows)
    return best, classes


def plain_centers(cloud: Cloud, k: int) -> HostArray:
    """The best of many k-means solutions on a coarse copy."""
    return _search(_coarser(cloud, k)[1], k, _PLAIN).centers


def k_means(cloud: Cloud, centers: HostArray, limit: int) -> tuple[HostArray, list[float]]:
    """Lloyd's loop, until no centre moves; an empty class keeps its centre. Returns the
    centres, and each step's movement."""
    centers = np.rint(centers)
    history: list[float] = []
    while len(history) < limit and (not history or history[-1]):
        sums = clouds.class_sums(cloud, classify(cloud, nearest_rows(centers)), len(centers))
        moved = np.where(sums[:, -1:] > 0, clouds.rounded_means(sums).T, centers)
        history.append(np.abs(moved - centers).sum())
        centers = np.ascontiguousarray(moved)
    return centers, history


def partitions(cloud: Cloud, largest: int, unit: float, plain: bool) -> Partitions:
    """Solutions for each k on a coarse copy, in which a step of the space is `unit` long."""
    coarse = _coarser(cloud, largest)[1]
    ks = range(1, min(largest, int(np.count_nonzero(coarse.weights))) + 1)
    trust = _PLAIN if plain else _TRUSTS[0]
    classes = [classify(coarse, _search(coarse, k, trust).rows) for k in ks]
    lost = (clouds.variance(cloud) - clouds.variance(coarse)) * cloud.weights.sum()
    step = unit / UNIT
    return Partitions(
        coarse.points.T * step, coarse.weights, coarse.grain * step, classes, max(0, lost) * step**2
    )


def classify(cloud: Cloud, rows: HostArray) -> HostArray:
    classes = np.empty(len(cloud.weights), np.uint8)
    highest(cloud.points, rows, classes)
    return classes


@kernel
def nearest_rows(centers: HostArray) -> HostArray:
    """Rows under which the nearest of these centres wins, once they are rounded."""
    rows = np.zeros((len(centers), 2 + centers.shape[1]))
    for i in range(len(centers)):
        rows[i, 0] = i
        for axis in range(centers.shape[1]):
            place = np.rint(centers[i, axis])
            rows[i, 1] -= place * place
            rows[i, 2 + axis] = 2 * place
    return rows


def _coarser(cloud: Cloud, k: int) -> tuple[Cloud, Cloud]:
    """A copy for refining the best start, and a coarser one for the starts."""
    deviation = math.sqrt(clouds.variance(cloud))
    fine = clouds.coarser(cloud, _FINE_GRAIN * deviation, least=2048 + 32 * k)
    return fine, clouds.coarser(fine, _COARSE_GRAIN * deviation, least=256 + 16 * k)


def _search(cloud: Cloud, k: int, trust: float, starts: int = _STARTS) -> Fit:
    generator = random.Random(0)  # its sequence, unlike NumPy's, is promised never to change
    covariance, found = clouds.moments(cloud)[1], []
    for _ in range(starts):
        draws = np.array([generator.random() for _ in range(k)])
        rows = nearest_rows(_seeds(cloud.points, cloud.weights, cloud.axes, draws))
        rows = _improved(cloud, covariance, rows, _PLAIN, _PLAIN_STEPS).rows
        found.append(_improved(cloud, covariance, rows, trust, _COARSE_STEPS))
    return max(found, key=lambda fit: fit.merit)


def _improved(
    cloud: Cloud, covariance: HostArray, start: HostArray, trust: float, limit: int
) -> Fit:
    """Large classes can swallow small ones. Where one does, start again with less trust in shares;
    with none left, stop short of that step."""
    problem = cloud.points, cloud.weights, cloud.axes, covariance
    centers, history = np.zeros((len(start), len(cloud.points))), np.empty(limit)
    for lower in [trust, *(lower for lower in _TRUSTS if lower < trust)]:
        rows = start.copy()
        steps, merit, withered = _iterate(*problem, lower, rows, centers, history)
        if not withered:
            break
    return Fit(rows, centers, merit, lower, history[:steps])


@kernel
def _all_occur(classes: HostArray, weights: HostArray, k: int) -> bool:
    seen = np.zeros(k, np.bool_)
    for i in range(weights.size):
        if weights[i] and not seen[classes[i]]:
            seen[classes[i]] = True
            k -= 1
            if not k:
                return True
    return False


@kernel
def _seeds(points: HostArray, weights: HostArray, axes: Lanes, draws: HostArray) -> HostArray:
    """k-means++: a point for each draw, the likelier the further it is from all so far."""
    centers = np.empty((draws.size, len(axes)))
    closest, odds = np.ones(weights.size), np.empty(weights.size)
    for seed in range(draws.size):
        total, pick = 0.0, 0
        for i in range(weights.size):
            total += weights[i] * closest[i]
            odds[i] = total
        while pick < weights.size - 1 and odds[pick] <= draws[seed] * total:
            pick += 1
        for axis in range(len(axes)):
            centers[seed, axis] = points[axis, pick]
        for i in range(weights.size):
            square = 0.0
            for axis in range(len(axes)):
                offset = points[axis, i] - centers[seed, axis]
                square += offset * offset
            closest[i] = square if seed == 0 else min(square, closest[i])
    return centers


@kernel
def _iterate(
    points: HostArray,
    weights: HostArray,
    axes: Lanes,
    covariance: HostArray,
    trust: float,
    rows: HostArray,
    centers: HostArray,
    history: HostArray,
) -> tuple[int, float, bool]:
    """Improve `rows` in place, and fill `centers` and `history`. Returns the steps taken, the
    merit, and whether it stopped because the next step would have withered a class."""
    k, weight = len(rows), len(axes)
    classes, chosen = np.empty(weights.size, np.uint8), np.empty(weights.size, np.uint8)
    sums, proposed = np.zeros((k, weight + 1), np.int64), np.empty(rows.shape)
    highest_of(points, rows, axes, classes)
    add_to_classes(points, weights, axes, classes, sums)
    first_sums, total = sums.copy(), 0
    for i in range(k):
        if not sums[i, weight]:  # rows from a coarser cloud
            return 0, -np.inf, False
        total += sums[i, weight]
    _move(sums, centers)
    merit = _describe(sums, centers, covariance, trust, proposed)
    for step in range(history.size):
        highest_of(points, proposed, axes, chosen)
        changed = _transfer(points, weights, axes, classes, chosen, sums)
        for i in range(k):
            if sums[i, weight] < _WITHERED * first_sums[i, weight]:
                return step, merit, True
        for i in range(rows.size):
            rows.flat[i] = proposed.flat[i]
        classes, chosen = chosen, classes
        history[step] = _move(sums, centers)
        merit = _describe(sums, centers, covariance, trust, proposed)
        if changed < _SETTLED * total:
            return step + 1, merit, False
    return history.size, merit, False


@kernel
def _transfer(
    points: HostArray,
    weights: HostArray,
    axes: Lanes,
    old: HostArray,
    new: HostArray,
    sums: HostArray,
) -> int:
    """Move the points that changed class between the classes' sums, and return their weight."""
    changed = 0
    for i in range(weights.size):
        if old[i] != new[i]:
            changed += weights[i]
            for axis in range(len(axes) + 1):
                amount = weights[i] * (points[axis, i] if axis < len(axes) else 1)
                sums[old[i], axis] -= amount
                sums[new[i], axis] += amount
    return changed


@kernel
def _move(sums: HostArray, centers: HostArray) -> float:
    """Move each centre to its class's mean. Returns how far they went."""
    moved = 0.0
    for i in range(len(centers)):
        for axis in range(centers.shape[1]):
            mean = sums[i, axis] / sums[i, -1]
            moved += abs(mean - centers[i, axis])
            centers[i, axis] = mean
    return moved


@kernel
def _describe(
    sums: HostArray, centers: HostArray, covariance: HostArray, trust: float, rows: HostArray
) -> float:
    """Fill `rows` with the scores that suit these classes. Returns their merit."""
    k, axes = centers.shape
    shares, within = _shares_and_covariance(sums, centers, covariance)
    metric, ridge = np.zeros((axes, axes)), 1 / 12
    for axis in range(axes):
        ridge += _RIDGE * covariance[axis, axis]
    for axis in range(axes):
        for other in range(axes):
            metric[axis, other] = within[axis, other] if trust != _PLAIN else 0.0
        metric[axis, axis] += ridge
    merit, largest = -log(invert(metric)) / 2, 0.0
    for axis in range(axes):
        largest = max(largest, metric[axis, axis])
        for other in range(axes):
            merit -= metric[axis, other] * within[axis, other] / 2

    # A score is twice the log likelihood, scaled, less the square term that all classes share.
    scale = METRIC_STEPS / largest
    for i in range(k):
        prior = log(shares[i] + SHARE_FLOOR / k) if trust != _PLAIN else 0.0
        merit += shares[i] * prior
        rows[i, 0], rows[i, 1] = i, np.rint(2 * scale * trust * prior)
        for axis in range(axes):
            slope = 0.0
            for other in range(axes):
                slope += np.rint(scale * metric[axis, other]) * np.rint(centers[i, other])
            rows[i, 1] -= slope * np.rint(centers[i, axis])
            rows[i, 2 + axis] = 2 * slope
    return merit


@kernel
def _shares_and_covariance(
    sums: HostArray, centers: HostArray, covariance: HostArray
) -> tuple[HostArray, HostArray]:
    """The covariance within classes is the cloud's, less that between their centres."""
    k, axes = centers.shape
    totals, shares, within = np.zeros(axes + 1), np.empty(k), covariance.copy()
    for i in range(k):
        for column in range(axes + 1):
            totals[column] += sums[i, column]
    for i in range(k):
        shares[i] = sums[i, axes] / totals[axes]
        for axis in range(axes):
            for other in range(axes):
                offset = centers[i, axis] - totals[axis] / totals[axes]
                other_offset = centers[i, other] - totals[other] / totals[axes]
                within[axis, other] -= shares[i] * (offset * other_offset)
    return shares, within
