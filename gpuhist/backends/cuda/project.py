"""Launchers for project.cu."""

import math
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from gpuhist.backends.cuda.device import THREADS, Kernel, blocks_for, c_type, download, upload
from gpuhist.core.blocks import Array, Block, HostArray
from gpuhist.core.rules import Bounds, Projection, Rounding, has_levels

_KINDS = {"affine": "affine", "norm": "norm_", "ratio": "ratio"}  # CUDA has a norm() of its own
_WHOLE_WEIGHTS = 1 << 14  # up to this in all, a weighted sum of 16-bit values fits in 32 bits
# `python -m benchmarks crossovers` times both sides.
_WIDE_FROM = 65  # bands; `moments` makes a pass over the pixels for each pair of groups of four


def _has_whole_weights(projection: Projection) -> bool:
    weights = np.abs(projection.weights)
    small = (weights.sum(axis=1) <= _WHOLE_WEIGHTS).all()
    return bool(projection.kind != "norm" and small and (weights % 1 == 0).all())


def _divisor(projection: Projection, dtype: np.dtype) -> int:
    """The sum of the weights, if the levels are a weighted mean such as luma; otherwise 0."""
    total = sum(projection.weights[0])
    is_mean = (
        projection.kind == "affine"
        and projection.offset == 0
        and projection.rounding == Rounding((0.0,), total, 1.0, dtype.name)
        and min(projection.weights[0]) >= 0
    )
    return int(total) if is_mean and _has_whole_weights(projection) else 0


def project(pixels: Array, projection: Projection, out: Array | None = None) -> Array:
    size, outputs = pixels.size // pixels.shape[2], projection.outputs
    if out is None:
        out = cupy.empty((*pixels.shape[:2], outputs), projection.dtype)
    rounding = projection.rounding or Rounding((0.0,) * outputs, 1.0, dtype="float64")
    kernel = Kernel(
        "project",
        "project",
        Block(pixels),
        KIND=_KINDS[projection.kind],
        OUT=c_type(out.dtype),
        OUTPUTS=outputs,
        ROUNDED=projection.rounding is not None,
        WHOLE=_has_whole_weights(projection),
        DIVISOR=_divisor(projection, pixels.dtype),
    )
    bounds = projection.bounds or Bounds()
    numbers = upload(np.concatenate([rounding.lows, *projection.weights, bounds], dtype=np.float64))
    gain = rounding.steps / rounding.span
    scalars = projection.offset, rounding.span, rounding.steps, gain, *rounding.limits
    kernel(blocks_for(size), pixels, size, numbers, *map(float, scalars), out)
    return out


def square_range(block: Block, center: Sequence[float]) -> tuple[float, float]:
    size = block.pixels.size // len(center)
    ends = upload(np.array([~np.float64(np.inf).view(np.uint64), 0], np.uint64))
    kernel, point = Kernel("project", "square_range", block), upload(np.array(center, np.float64))
    kernel(blocks_for(size, least_runs=4), *block, size, point, ends)
    inverted_least, greatest = download(ends)
    return float((~inverted_least).view(np.float64)), float(greatest.view(np.float64))


def moments(block: Block, origin: HostArray, products: bool) -> tuple[int, HostArray, HostArray]:
    dtype, bands = block.pixels.dtype, len(origin)
    total = np.int64 if has_levels(dtype) else np.float64
    size, entries = block.pixels.size // bands, 1 + bands + bands * bands * products
    macros: dict[str, Any] = {"TOTAL": c_type(total), "PRODUCTS": products}
    if bands >= _WIDE_FROM:
        across = math.ceil(entries / THREADS)
        shares = blocks_for(size * THREADS, across)  # each thread of a block reads the whole share
        kernel, grid = Kernel("project", "wide_moments", block, **macros), (across, shares)
    else:
        groups = math.ceil(bands / 4) ** (1 + products)
        shares = blocks_for(size, groups, least_runs=4)
        partial = c_type(np.int32 if dtype.itemsize == 1 else total)
        kernel = Kernel("project", "moments", block, PARTIAL=partial, **macros)
        grid = shares, groups
    partials = cupy.empty((shares, entries), total)
    kernel(grid, *block, size, upload(origin.astype(np.float64)), partials)
    count, sums, crossed = np.split(download(partials.sum(axis=0)), [1, 1 + bands])
    return (
        int(count[0]),
        sums,
        crossed.reshape(bands, bands) if products else np.zeros((bands, bands), total),
    )


def value_range(block: Block) -> tuple[HostArray, HostArray]:
    ends = []
    for absent, reduce in ((np.inf, cupy.min), (-np.inf, cupy.max)):
        values = block.pixels
        if block.valid is not None:
            values = cupy.where(block.valid[..., None], values, absent)
        # One band at a time, since reducing a long axis into a few values leaves the GPU idle.
        bands = [reduce(values[..., band]) for band in range(values.shape[2])]
        ends.append(np.array([download(end) for end in bands]))
    return ends[0], ends[1]


def class_sums(pixels: Array, labels: Array, classes: int) -> tuple[HostArray, HostArray]:
    origin = np.zeros(pixels.shape[2])
    found = [moments(Block(pixels, labels == n + 1), origin, False) for n in range(classes)]
    return np.array([own[0] for own in found]), np.array([own[1] for own in found])
