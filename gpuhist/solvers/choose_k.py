"""The number of classes, by how well each partition describes the data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuhist.core.blocks import HostArray

LARGEST_K = 16
_LEAST_GAIN = 0.02  # nats a pixel, for each class: without it, flat data would split for ever


class Partitions(NamedTuple):
    """Weighted points `(n, dimensions)` on a grid of spacing `grain`, and for k = 1, 2, ... the
    class of each. `residual` is the squared error that lies within the points."""

    points: HostArray
    weights: HostArray
    grain: float
    classes: Sequence[HostArray]
    residual: float = 0.0

    def inertias(self) -> HostArray:
        errors = (np.trace(self._classes(c)[1].sum(axis=0)) for c in self.classes)
        return np.array([error + self.residual for error in errors])

    def best_k(self) -> int:
        """The k of 2 or more whose classes, each as one Gaussian, encode the pixels in the
        fewest bits. Splitting a single hump costs more than it saves; parting two saves."""
        total, dimensions = self.weights.sum(), self.points.shape[1]
        parameters = 1 + dimensions * (dimensions + 3) / 2
        each_class = _LEAST_GAIN + parameters * np.log(total) / (2 * total)
        costs: list[float] = []
        for classes in self.classes:
            sizes, scatters = self._classes(classes)
            spreads = scatters / sizes[:, None, None] + np.eye(dimensions) * self.grain**2 / 12
            shares = sizes / total
            code_length = shares @ (np.linalg.slogdet(spreads)[1] / 2 - np.log(shares))
            costs.append(code_length + each_class * (len(costs) + 1))
        return 1 if len(costs) == 1 else 2 + int(np.argmin(costs[1:]))

    def _classes(self, classes: HostArray) -> tuple[HostArray, HostArray]:
        sizes, scatters = [], []
        for label in np.unique(classes):
            points, weights = self.points[classes == label], self.weights[classes == label]
            offsets = points - weights @ points / weights.sum()
            sizes.append(weights.sum())
            scatters.append(offsets.T * weights @ offsets)
        return np.array(sizes, np.float64), np.array(scatters)
