"""Launchers for project.cu."""

import math
from collections.abc import Sequence

import cupy
import numpy as np

from gpuhist.backends.cuda.device import Kernel, blocks_for, c_type, download, upload
from gpuhist.blocks import Array, Block, HostArray
from gpuhist.rules import Bounds, Projection, Rounding, has_levels

_KINDS = {"affine": "affine", "norm": "norm_", "ratio": "ratio"}  # CUDA has a norm() of its own
# Bounds an estimate's error, as a share of the largest number in it: it makes about a dozen
# roundings of 2**-24 each.
_FLOAT32_ERROR = 2.0**-20


def _reach(center: Sequence[float]) -> float:
    """A bound on the distance from an 8-bit pixel to `center`, and on both their lengths."""
    return 256 * math.sqrt(len(center)) + math.hypot(*center)


def project(pixels: Array, projection: Projection, out: Array | None = None) -> Array:
    size, outputs = pixels.size // pixels.shape[2], projection.outputs
    if out is None:
        out = cupy.empty((*pixels.shape[:2], outputs), projection.dtype)
    rounding = projection.rounding or Rounding((0.0,) * outputs, 1.0, dtype="float64")
    first = projection.weights[0]
    largest = _reach(first) if projection.kind == "norm" else 256 * sum(map(abs, first))
    largest += abs(projection.offset) + abs(rounding.lows[0])
    margin = _FLOAT32_ERROR * (largest * abs(rounding.steps) / rounding.span + 1)
    kernel = Kernel(
        "project",
        "project",
        Block(pixels),
        KIND=_KINDS[projection.kind],
        OUT=c_type(out.dtype),
        OUTPUTS=outputs,
        ROUNDED=projection.rounding is not None,
    )
    bounds = projection.bounds or Bounds()
    numbers = upload(np.concatenate([rounding.lows, *projection.weights, bounds], dtype=np.float64))
    scalars = projection.offset, rounding.span, rounding.steps, *rounding.limits, margin
    kernel(blocks_for(size), pixels, size, numbers, *map(float, scalars), out)
    return out


def square_range(block: Block, center: Sequence[float]) -> tuple[float, float]:
    size = block.pixels.size // len(center)
    ends = upload(np.array([~np.float64(np.inf).view(np.uint64), 0], np.uint64))
    margin = 2 * _FLOAT32_ERROR * _reach(center) ** 2  # it compares two estimates
    kernel, point = Kernel("project", "square_range", block), upload(np.array(center, np.float64))
    kernel(blocks_for(size, least_runs=4), *block, size, point, margin, ends)
    inverted_least, greatest = download(ends)
    return float((~inverted_least).view(np.float64)), float(greatest.view(np.float64))


def moments(block: Block, origin: HostArray, products: bool) -> tuple[int, HostArray, HostArray]:
    dtype, bands = block.pixels.dtype, len(origin)
    total = np.int64 if has_levels(dtype) else np.float64
    partial = np.int32 if dtype.itemsize == 1 else total
    size, rows = block.pixels.size // bands, (-(-bands // 4)) ** (1 + products)
    blocks = blocks_for(size, rows, least_runs=4)
    partials = cupy.empty((blocks, 1 + bands + bands * bands * products), total)
    kernel = Kernel(
        "project", "moments", block, TOTAL=c_type(total), PARTIAL=c_type(partial), PRODUCTS=products
    )
    kernel((blocks, rows), *block, size, upload(origin.astype(np.float64)), partials)
    count, sums, crossed = np.split(download(partials.sum(axis=0)), [1, 1 + bands])
    return (
        int(count[0]),
        sums,
        crossed.reshape(bands, bands) if products else np.zeros((bands, bands), total),
    )
