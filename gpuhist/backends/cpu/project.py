"""Projections and moments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuhist.backends.cpu.jit import Lanes, flat, flat_block, inlined, kernel, lanes
from gpuhist.core.blocks import Array, Block, HostArray
from gpuhist.core.rules import Bounds, Projection, Rounding, has_levels

Scale = tuple[tuple[float, ...], float, float, float, float]
_RUN = 2048  # pixels whose scratch values stay in the first-level cache


def project(pixels: Array, projection: Projection, out: Array | None = None) -> Array:
    if out is None:
        out = np.empty((*pixels.shape[:2], projection.outputs), projection.dtype)
    if pixels.dtype == np.uint8 and _is_weighted_mean(projection):
        (weights,) = np.array(projection.weights, np.float32)
        _weighted_mean(flat(pixels), tuple(weights), weights.sum(), out.reshape(-1))
        return out
    scale = None
    if rounding := projection.rounding:
        lows = tuple(map(float, rounding.lows))
        scale = (lows, float(rounding.span), float(rounding.steps), *rounding.limits)
    shared = flat(pixels), lanes(pixels.shape[2]), np.array(projection.weights), scale
    if projection.kind == "affine":
        _affine(*shared, out.reshape(-1), lanes(projection.outputs), projection.offset)
    elif projection.kind == "norm":
        _norm(*shared, out.reshape(-1))
    else:
        _ratio(*shared, out.reshape(-1), np.array(projection.bounds or Bounds(), np.float64))
    return out


def _is_weighted_mean(projection: Projection) -> bool:
    """Such as luma: a few small whole weights, over their sum."""
    weights, *others = projection.weights
    if projection.kind != "affine" or others or projection.offset or not lanes(len(weights)):
        return False
    whole = all(weight >= 0 and weight % 1 == 0 for weight in weights) and sum(weights) <= 1024
    return whole and projection.rounding == Rounding((0.0,), sum(weights), 1.0)


@kernel
def _weighted_mean(pixels: Array, weights: tuple[Any, ...], total: Any, out: Array) -> None:
    """`_affine`'s levels, in float32: sums are exact, and a quarter keeps them clear of ties."""
    half, share = total / np.float32(2) + np.float32(0.25), np.float32(1) / total
    for i in range(out.size):
        value = half
        for band in range(len(weights)):
            value += weights[band] * np.float32(pixels[np.uintp(i * len(weights) + band)])
        out[i] = np.int32(value * share)


@inlined
def _rounded(value: float, scale: Scale | None, output: int) -> float:
    if scale is None:
        return value
    lows, span, steps, least, greatest = scale
    level = np.floor((value - lows[output]) / span * steps + 0.5)
    level = level if level > least else least  # NaN, in a nodata pixel, goes here too
    return float(level if level < greatest else greatest)


@inlined
def _weighted(pixels: Array, start: int, bands: int, weights: Array, row: int) -> float:
    total = 0.0
    for band in range(bands):
        total += weights[row, band] * np.float64(pixels[np.uintp(start + band)])
    return total


@inlined
def _square(pixels: Array, start: int, bands: int, center: Array) -> float:
    total = 0.0
    for band in range(bands):
        offset = np.float64(pixels[np.uintp(start + band)]) - center[0, band]
        total += offset * offset
    return total


@kernel
def _affine(
    pixels: Array,
    few: Lanes,
    weights: Array,
    scale: Scale | None,
    out: Array,
    outputs: Lanes,
    offset: float,
) -> None:
    bands = len(few) or weights.shape[1]
    for i in range(out.size // len(outputs)):
        for row in range(len(outputs)):
            value = _weighted(pixels, i * bands, bands, weights, row) + offset
            out[np.uintp(i * len(outputs) + row)] = _rounded(value, scale, row)


@kernel
def _norm(pixels: Array, few: Lanes, weights: Array, scale: Scale | None, out: Array) -> None:
    bands = len(few) or weights.shape[1]
    for i in range(out.size):
        out[i] = _rounded(np.sqrt(_square(pixels, i * bands, bands, weights)), scale, 0)


@kernel
def _ratio(
    pixels: Array, few: Lanes, weights: Array, scale: Scale | None, out: Array, bounds: Array
) -> None:
    floor, low, high = bounds[0], bounds[1], bounds[2]
    bands = len(few) or weights.shape[1]
    for i in range(out.size):
        above = _weighted(pixels, i * bands, bands, weights, 0)
        below = _weighted(pixels, i * bands, bands, weights, 1)
        below = floor if below < floor else below
        value = above / below if below != 0 else 0.0
        value = low if value < low else value
        out[i] = _rounded(high if value > high else value, scale, 0)


def square_range(block: Block, center: Sequence[float]) -> tuple[float, float]:
    ends = np.array([np.inf, 0.0])
    _square_range(*flat_block(block), lanes(len(center)), np.array([center]), ends.view(np.int64))
    return float(ends[0]), float(ends[1])


@kernel
def _square_range(
    pixels: Array, valid: Array | None, few: Lanes, center: Array, ends: Array
) -> None:
    # Squares sort as their bits do, and only a minimum of integers vectorises.
    bands = len(few) or center.shape[1]
    least, greatest = ends[0], ends[1]
    infinity = least
    for i in range(pixels.size // bands):
        bits = np.float64(_square(pixels, i * bands, bands, center)).view(np.int64)
        counted = True if valid is None else valid[i]
        least = min(least, bits if counted else infinity)
        greatest = max(greatest, bits if counted else 0)
    ends[0], ends[1] = least, greatest


def moments(block: Block, origin: HostArray, products: bool) -> tuple[int, HostArray, HostArray]:
    bands = len(origin)
    exact = has_levels(block.pixels.dtype)
    sums = np.zeros(bands, np.int64 if exact else np.float64)
    crossed = np.zeros((bands, bands), sums.dtype)
    planes = np.empty((bands, _RUN), np.int32 if exact else np.float64)
    start = origin.astype(planes.dtype)
    _moments(*flat_block(block), lanes(bands), start, planes, sums, crossed if products else None)
    count = block.pixels.size // bands if block.valid is None else np.count_nonzero(block.valid)
    return int(count), sums, crossed


@kernel
def _moments(
    pixels: Array,
    valid: Array | None,
    few: Lanes,
    origin: Array,
    planes: Array,
    sums: Array,
    products: Array | None,
) -> None:
    bands = len(few) or origin.size
    size = pixels.size // bands
    for start in range(0, size, _RUN):
        run = min(_RUN, size - start)
        for i in range(run):
            counted = True if valid is None else valid[np.uintp(start + i)]
            for band in range(bands):
                value = pixels[np.uintp((start + i) * bands + band)] - origin[band]
                planes[band, i] = value if counted else 0
        for band in range(bands):
            total = sums.dtype.type(0)
            for i in range(run):
                total += planes[band, i]
            sums[band] += total
            if products is not None:
                for other in range(band + 1):
                    total = sums.dtype.type(0)
                    for i in range(run):
                        total += planes[band, i] * planes[other, i]
                    products[band, other] += total
                    products[other, band] = products[band, other]
