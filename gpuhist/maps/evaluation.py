"""Comparing a class map with the truth, a block at a time."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from gpuhist.core.blocks import HostArray, Window
from gpuhist.engine import plan
from gpuhist.engine.runners import runner_for
from gpuhist.engine.runners.base import Channel, no_progress
from gpuhist.errors import InputError, OptionError
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read.arrays import Held
from gpuhist.io.read.opening import CLASS_MAP, open_mosaic
from gpuhist.io.read.source import Raster, Source
from gpuhist.io.storage.listing import names_files
from gpuhist.maps.metrics import Scores, scores
from gpuhist.methods.base import data_bands

MAX_CLASSES = 4096
Ignored = float | str | Iterable[Any] | None


@dataclass(frozen=True)
class _Map:
    raster: Raster
    open: Callable[[], Any]
    is_color: bool


def compare(labels: Any, truth: Any, ignore: Ignored) -> Scores:
    ours, theirs = _as_map(labels, "the labels"), _as_map(truth, "the truth")
    if ours.is_color:
        raise InputError(f"{ours.raster.name} must be one band of class numbers, not colours")
    _check_alignment(ours.raster, theirs.raster)
    ignored = _ignored(ignore, theirs.is_color)
    raster = max(
        ours.raster, theirs.raster, key=lambda r: (bool(r.files), r.sequential, r.block_shape[1])
    )
    work = partial(_count_pairs, ours, theirs, raster.block_shape)
    runner = runner_for(None, None, plan.task_bytes(raster))
    shape = raster.shape if raster.sequential else plan.task_shape(raster, runner.workers)
    pairs = runner.total(work, raster.window.split(*shape), no_progress("", 0))

    kept = {pair: n for pair, n in pairs.items() if pair[0] != 0 and pair[1] not in ignored}
    if not kept:
        raise InputError("there are no valid pixels to compare; check nodata and `ignore`")
    (numbers, rows), (truths, columns) = (
        np.unique(side, return_inverse=True) for side in zip(*kept, strict=True)
    )
    _check_few(numbers, ours.raster)
    _check_few(truths, theirs.raster)
    table = np.zeros((len(numbers), len(truths)), np.int64)
    table[rows, columns] = list(kept.values())
    return scores(table, numbers, np.arange(1, len(truths) + 1) if theirs.is_color else truths)


def _as_map(given: Any, name: str) -> _Map:
    source: Source
    if names_files(given):
        source = open_mosaic(given, CLASS_MAP, as_colors=False)
    else:
        source = Held(given, CLASS_MAP, name)
    raster = source.raster
    bands = data_bands(raster.roles)
    if len(bands) != 1 and (len(bands) != 3 or raster.dtype.kind not in "iu"):
        raise InputError(f"{raster.name} must be one band of class numbers, or 8-bit RGB")
    selection = Selection.of_data(raster.roles)._replace(bands=bands)
    return _Map(raster, partial(source.open, selection), len(bands) == 3)


def _check_alignment(ours: Raster, theirs: Raster) -> None:
    if ours.shape != theirs.shape:
        raise InputError(f"{ours.name} is {ours.shape}, but {theirs.name} is {theirs.shape}")
    first, second = ours.georeference.transform, theirs.georeference.transform
    if first and second:
        corners = np.array([[0, 0, 1], [ours.shape[1], 0, 1], [0, ours.shape[0], 1]]).T
        apart = np.abs(np.subtract(first, second).reshape(2, 3) @ corners).max()
        if apart > np.hypot(first[0], first[3]):
            raise InputError(f"{ours.name} and {theirs.name} lie in different places; align them")


def _ignored(ignore: Any, is_color: bool) -> set[float]:
    if ignore is None:
        return set()
    listed: list[Any] = [ignore] if isinstance(ignore, Real | str) else list(ignore)
    if is_color and len(listed) == 3 and all(isinstance(item, Real) for item in listed):
        listed = [listed]
    found: set[float] = set()
    for item in listed:
        if isinstance(item, str) and re.fullmatch("#[0-9a-fA-F]{6}", item) and is_color:
            found.add(int(item[1:], 16))
        elif np.asarray(item).shape == (3,) and is_color:
            found.add(int(np.dot(item, (1 << 16, 1 << 8, 1))))
        elif isinstance(item, Real) and (item == 0 or not is_color):
            found.add(float(item))
        else:
            kind = (
                'colours, such as "#9b9b9b"'
                if is_color
                else "class numbers (in a palette image, its indices)"
            )
            raise OptionError(f"`ignore` cannot hold {item!r}: the truth is {kind}")
    return found


def _count_pairs(
    ours: _Map,
    theirs: _Map,
    shape: tuple[int, int],
    window: Window,
    channel: Channel,
) -> Counter[tuple[float, float]]:
    pairs: Counter[tuple[float, float]] = Counter()
    with ExitStack() as stack:
        readers = [stack.enter_context(side.open()) for side in (ours, theirs)]
        for part in window.split(*shape):
            channel.check()
            blocks = [read(part) for read in readers]
            masks = [block.valid for block in blocks if block.valid is not None]
            valid = np.all(masks, axis=0) if masks else Ellipsis
            numbers, rows = _distinct(blocks[0].pixels[valid], ours.raster)
            truths, columns = _distinct(blocks[1].pixels[valid], theirs.raster)
            counts = np.bincount(rows.astype(np.intp) * len(truths) + columns)
            for place in np.flatnonzero(counts).tolist():
                pairs[numbers[place // len(truths)], truths[place % len(truths)]] += int(
                    counts[place]
                )
    return pairs


def _distinct(pixels: HostArray, raster: Raster) -> tuple[list[float], HostArray]:
    """Values or colour codes that may occur, and each pixel's place among them."""
    values = pixels[..., 0].ravel()
    if pixels.shape[-1] == 3:
        if pixels.size and not 0 <= pixels.min() <= pixels.max() <= 255:
            raise InputError(f"{raster.name} must be one band of class numbers, or 8-bit RGB")
        red, green, blue = (pixels[..., band].ravel().astype(np.uint32) for band in range(3))
        values = red << 16 | green << 8 | blue
    if values.dtype == np.uint8:
        return list(range(256)), values
    changes = np.flatnonzero(values[1:] != values[:-1])  # maps are mostly runs
    distinct = np.unique(np.concatenate([values[changes], values[-1:]]))
    _check_few(distinct, raster)
    return distinct.tolist(), np.searchsorted(distinct, values)


def _check_few(distinct: HostArray, raster: Raster) -> None:
    if len(distinct) > MAX_CLASSES:
        raise InputError(
            f"{raster.name} has more than {MAX_CLASSES:,} distinct values, so it is no class map; "
            "a mask must be stored without lossy compression"
        )
