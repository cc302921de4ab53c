"""Projections."""

from functools import lru_cache
from typing import Any

import numpy as np

from gpuhist.backends.cpu.jit import Lanes, flat, inlined, kernel, lanes
from gpuhist.core import buffers
from gpuhist.core.blocks import Array
from gpuhist.core.rules import Bounds, Projection, Rounding, has_levels

Scale = tuple[tuple[float, ...], float, float, float, float]


def project(pixels: Array, projection: Projection, out: Array | None = None) -> Array:
    if out is None:
        out = buffers.empty((*pixels.shape[:2], projection.outputs), projection.dtype)
    if pixels.dtype == np.uint8 and _is_weighted_mean(projection):
        (weights,) = np.array(projection.weights, np.float32)
        _weighted_mean(flat(pixels), tuple(weights), weights.sum(), out.reshape(-1))
    elif _has_table(pixels, projection):
        table, levels = _table(projection, pixels.dtype), pixels.view(f"u{pixels.itemsize}")
        translate(flat(levels), lanes(pixels.shape[2]), table, out.reshape(-1))
    else:
        _compute(pixels, projection, out)
    return out


def _compute(pixels: Array, projection: Projection, out: Array) -> None:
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


def _has_table(pixels: Array, projection: Projection) -> bool:
    """Such as for a stretch of 16-bit colours: more values than levels, each on its own."""
    many = has_levels(pixels.dtype) and pixels[..., 0].size > 2 << 8 * pixels.itemsize
    return many and bool(lanes(pixels.shape[2])) and projection.keeps_bands


@lru_cache(maxsize=4)
def _table(projection: Projection, dtype: np.dtype) -> Array:
    """What each band's levels become, in the order of their bits."""
    levels = np.arange(1 << 8 * dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    table = np.empty((len(levels), projection.outputs), projection.dtype)
    _compute(np.repeat(levels[None, :, None], projection.outputs, axis=2), projection, table)
    return table.T.copy()


@kernel
def translate(levels: Array, few: Lanes, table: Array, out: Array) -> None:
    for i in range(out.size // len(few)):
        for band in range(len(few)):
            at = np.uintp(i * len(few) + band)
            out[at] = table[band, levels[at]]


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
def squared_distance(pixels: Array, start: int, bands: int, center: Array) -> float:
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
        out[i] = _rounded(np.sqrt(squared_distance(pixels, i * bands, bands, weights)), scale, 0)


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
