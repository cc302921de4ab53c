"""Launchers for kmeans.cu."""

import cupy
import numpy as np

from gpuhist.backends.cuda.device import Kernel, blocks_for, download, upload
from gpuhist.core.blocks import Array, HostArray


def lloyd(counts: Array, first: int, centers: Array, seeded: bool, history: Array) -> Array:
    (images, size), k, limit = counts.shape, centers.shape[1], history.shape[1]
    scratch, iterations = cupy.empty((images, 3, size + 1), np.int64), cupy.zeros(images, np.int32)
    problem = counts, size, first, k, int(seeded), limit
    Kernel("kmeans", "lloyd")(images, *problem, scratch, centers, history, iterations)
    return iterations


def assign(points: Array, weights: Array, centers: HostArray) -> HostArray:
    size, sums = len(weights), cupy.zeros((len(centers), 4), np.int64)
    kernel = Kernel("kmeans", "assign")
    kernel(blocks_for(2 * size), points, weights, size, upload(centers), len(centers), sums)
    return download(sums)
