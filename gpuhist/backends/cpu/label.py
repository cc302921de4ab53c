"""Labelling."""

import numpy as np

from gpuhist.backends.cpu.colors import encode_colors
from gpuhist.backends.cpu.jit import flat, kernel, lanes
from gpuhist.backends.cpu.kmeans import embed, nearest
from gpuhist.backends.cpu.project import translate
from gpuhist.backends.cpu.scores import highest
from gpuhist.backends.cpu.smooth import smooth
from gpuhist.core.blocks import Array, Block
from gpuhist.core.rules import Cuts, Lookup, Nearest, Rule, Scores, has_levels

_RUN = 4096
_COLOR_RUN = 1 << 15
# `python -m benchmarks crossovers` times both sides.
_COMPARE_UP_TO = 24  # comparisons vectorise and a table does not, but their number grows with k


def label(block: Block, rule: Rule, window: int, majority: bool, top: int, out: Array) -> None:
    if window == 1:
        _classify(block, rule, out)
        return
    labels = np.empty(block.pixels.shape[:2], np.uint8)
    _classify(block, rule, labels)
    images = len(rule.thresholds) if isinstance(rule, Cuts) else 1
    stack = (array.reshape(images, -1, array.shape[1]) for array in (labels, out))
    for image, smoothed in zip(*stack, strict=True):
        smooth(image, window, majority, top, smoothed)


def _classify(block: Block, rule: Rule, out: Array) -> None:
    pixels, labels = flat(block.pixels), out.reshape(-1)
    match rule:
        case Cuts(thresholds):
            stack = (array.reshape(len(thresholds), -1) for array in (pixels, labels))
            for values, image, cuts in zip(*stack, thresholds, strict=True):
                _cut(values, cuts, image)
        case Lookup(table):
            _look_up(pixels, table, labels)
        case Nearest(space, centers):
            squares, classes = np.empty((2, _COLOR_RUN), np.int32)
            colors = pixels.reshape(-1, 3)
            for start in range(0, len(colors), _COLOR_RUN):
                points = embed(colors[start : start + _COLOR_RUN], space)
                found = classes[: points.shape[1]]
                nearest(points, 0, centers, squares, found)
                np.add(found, 1, out=labels[start : start + _COLOR_RUN], casting="unsafe")
        case Scores(space, rows):
            colors = pixels.reshape(-1, 3)
            for start in range(0, len(colors), _COLOR_RUN):
                run = slice(start, start + _COLOR_RUN)
                highest(embed(colors[run], space), rows, labels[run])
    if block.valid is not None:
        np.multiply(labels, flat(block.valid).view(np.uint8), out=labels)


def _cut(values: Array, thresholds: Array, labels: Array) -> None:
    if not has_levels(values.dtype):
        _compare(values, flat(thresholds), 1, labels)
        return
    limits = np.iinfo(values.dtype)
    if len(thresholds) > _COMPARE_UP_TO:
        unsigned = np.arange(1 << limits.bits, dtype=f"u{values.itemsize}")
        table = np.searchsorted(thresholds, unsigned.view(values.dtype)).astype(np.uint8) + 1
        translate(values.view(unsigned.dtype), lanes(1), table[None], labels)
        return
    inside = [min(int(cut // 1), limits.max) for cut in thresholds.tolist() if cut >= limits.min]
    lowest = 1 + len(thresholds) - len(inside)
    _compare(values, flat(np.array(inside, values.dtype)), lowest, labels)


@kernel
def _compare(values: Array, cuts: Array, lowest: int, labels: Array) -> None:
    for start in range(0, values.size, _RUN):
        run, out = values[start : start + _RUN], labels[start : start + _RUN]
        for i in range(run.size):
            out[i] = lowest
        for cut in cuts:
            for i in range(run.size):
                out[i] += run[i] > cut


@kernel
def _look_up(pixels: Array, table: Array, labels: Array) -> None:
    codes = np.empty(_RUN, np.uint32)
    for start in range(0, labels.size, _RUN):
        out = labels[start : start + _RUN]
        encode_colors(pixels[3 * start :], codes[: out.size])
        for i in range(out.size):
            out[i] = table[codes[i]]
