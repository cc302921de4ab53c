"""Classes from samples: a Gaussian for each, weighed by its share of the whole image."""

import math
from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from gpuhist.core.blocks import HostArray
from gpuhist.solvers import clouds
from gpuhist.solvers.clouds import Cloud
from gpuhist.solvers.mixture import METRIC_STEPS, SHARE_FLOOR
from gpuhist.solvers.portable import exp, invert, log

_RIDGE = 0.005  # of the image's variance: a few patches vary less than their class does
_GRAIN = 1 / 8  # of the cells on which shares are found, in the image's standard deviations
_SHARE_STEPS = 10


def train(cloud: Cloud, samples: Sequence[HostArray]) -> tuple[HostArray, HostArray]:
    """Rows of the rule `Scores`, with labels from 0, and the centres. `samples` holds each class's
    points `(axes, n)`, and `cloud` all the image's."""
    axes = len(cloud.points)
    found = [clouds.moments(Cloud(own, np.ones(own.shape[1], np.int64))) for own in samples]
    centers = np.rint([mean for mean, _ in found]).astype(np.int64)
    pooled = sum(covariance for _, covariance in found) / len(found)
    variance = clouds.variance(cloud)
    ridge = _RIDGE * variance + 1 / 12
    metrics = np.array([(own + pooled) / 2 + ridge * np.eye(axes) for _, own in found])
    heights = np.array([-log(invert(metric)) for metric in metrics])

    # A score is twice the log likelihood, scaled so that the metrics can be whole numbers.
    scale = METRIC_STEPS / metrics.max()
    metrics = np.rint(scale * metrics).astype(np.int64)
    rows = np.array([_polynomial(*gaussian) for gaussian in zip(centers, metrics, strict=True)])
    rows[:, 0] += np.rint(scale * heights).astype(np.int64)
    coarse = clouds.coarser(cloud, _GRAIN * math.sqrt(variance), least=2048)
    shares = _shares(rows @ _terms(coarse.points) / (2 * scale), coarse.weights)
    rows[:, 0] += [round(2 * scale * log(share)) for share in shares]
    return np.column_stack([np.arange(len(rows)), rows]), centers


def _pairs(axes: int) -> list[tuple[int, ...]]:
    return list(combinations_with_replacement(range(axes), 2))


def _terms(points: HostArray) -> HostArray:
    points = points.astype(np.int64)
    products = [points[i] * points[j] for i, j in _pairs(len(points))]
    return np.array([np.ones_like(points[0]), *points, *products])


def _polynomial(center: HostArray, metric: HostArray) -> list[int]:
    """Minus the squared distance to `center`, as a factor for each of `_terms`."""
    slopes = (metric + metric.T) @ center
    squares = [metric[i, j] + metric[j, i] * (i != j) for i, j in _pairs(len(center))]
    return [-center @ metric @ center, *slopes, *np.negative(squares)]


def _shares(log_likelihoods: HostArray, weights: HostArray) -> HostArray:
    """Expectation and maximisation of the shares alone. Sums are taken in order, or exactly."""
    k = len(log_likelihoods)
    likelihoods = exp(log_likelihoods - log_likelihoods.max(axis=0))
    shares = np.full(k, 1 / k)
    for _ in range(_SHARE_STEPS):
        claims = likelihoods * shares[:, None]
        held = claims * (weights / sum(claims))
        shares = held.cumsum(axis=1)[:, -1] / weights.sum() + SHARE_FLOOR / k
    return shares
