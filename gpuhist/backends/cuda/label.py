"""Launchers for label.cu and smooth.cu."""

import math
from functools import cache
from typing import NamedTuple

import cupy
import numpy as np

from gpuhist.backends.cuda.device import RUN, THREADS, Kernel, blocks_for
from gpuhist.core.blocks import Array, Block, ceil_div
from gpuhist.core.colors import lab_tables
from gpuhist.core.rules import Cuts, Lookup, Nearest, Rule

_TILE_HEIGHT, _TILE_WIDTH = 32, 512
# `python -m benchmarks crossovers` times both sides.
_UNARY_CLASSES = 8
_CLASSES_A_WALK = 8  # their running counts take up to 64 of a thread's registers
_STRIP_DEPTH = 32


class _Classifier(NamedTuple):
    name: str
    tables: tuple[Array | None, Array | None, Array | None] = (None, None, None)
    k: int = 255
    images: int = 1


@cache
def _lab_tables(device: int) -> tuple[Array, Array]:
    light, root = (cupy.asarray(table, blocking=True) for table in lab_tables())  # for all streams
    return light, root


def _classifier(rule: Rule) -> _Classifier:
    match rule:
        case Cuts(thresholds):
            return _Classifier(
                "cuts", (thresholds, None, None), thresholds.shape[1] + 1, len(thresholds)
            )
        case Nearest(space, points):
            return _Classifier(
                f"nearest_{space}", (points, *_lab_tables(points.device.id)), len(points)
            )
        case Lookup(table):
            return _Classifier("lookup", (table, None, None))


def label(block: Block, rule: Rule, window: int, majority: bool, top: int, out: Array) -> None:
    classifier = _classifier(rule)
    if window == 3:
        _label_3x3(block, classifier, majority, top, out)
        return
    labels = out if window == 1 else cupy.empty(block.pixels.shape[:2], np.uint8)
    name, tables, k, images = classifier
    size = labels.size // images
    blocks = blocks_for(size, images)
    kernel = Kernel("label", "label", block, RULE=name, UNARY=False)
    kernel(images * blocks, *block, *tables, k, size, blocks, labels)
    if window > 1:
        _smooth_any(labels, window, majority, top, out, classes=k, images=images)


def smooth(
    labels: Array, window: int, majority: bool, top: int, out: Array, classes: int = 255
) -> None:
    """No label may exceed `classes`."""
    if window == 3:
        _label_3x3(Block(labels[..., None]), _Classifier("given", k=classes), majority, top, out)
    else:
        _smooth_any(labels, window, majority, top, out, classes=classes, images=1)


def _label_3x3(block: Block, classifier: _Classifier, majority: bool, top: int, out: Array) -> None:
    name, tables, k, images = classifier
    height, rows, width = len(block.pixels) // images, len(out) // images, out.shape[1]
    kernel = Kernel(
        "label",
        "label_3x3",
        block,
        RULE=name,
        UNARY=name in ("cuts", "given") and k <= _UNARY_CLASSES and not majority,
        MAJORITY=majority,
        TILE_HEIGHT=_TILE_HEIGHT,
        TILE_WIDTH=_TILE_WIDTH,
    )
    tiles = ceil_div(rows, _TILE_HEIGHT) * ceil_div(width, _TILE_WIDTH)
    kernel(images * tiles, *block, *tables, k, height, width, top, rows, out)


def _smooth_any(
    labels: Array, window: int, majority: bool, top: int, out: Array, *, classes: int, images: int
) -> None:
    height, rows, width = len(labels) // images, len(out) // images, out.shape[1]
    depth = max(_STRIP_DEPTH, window)  # a strip starts by counting a whole window of rows
    more_classes = classes > _CLASSES_A_WALK
    carried = cupy.empty(out.shape, np.uint16) if more_classes else None
    kernel = Kernel(
        "smooth",
        "smooth",
        WINDOW=window,
        MAJORITY=majority,
        CLASSES=min(classes, _CLASSES_A_WALK),
        MORE_CLASSES=more_classes,
    )
    strips = images * math.ceil(rows / depth) * math.ceil(width / RUN)
    shape = images, height, width, top, rows, depth
    kernel(math.ceil(strips / THREADS), labels, *shape, classes, carried, out)
