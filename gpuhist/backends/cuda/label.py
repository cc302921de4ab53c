"""Launchers for label.cu and smooth.cu."""

import math
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpuhist.backends.cuda.device import RUN, THREADS, Kernel, blocks_for
from gpuhist.core.blocks import Array, Block, ceil_div
from gpuhist.core.colors import lab_tables
from gpuhist.core.rules import Cuts, Lookup, Nearest, Rule, Scores
from gpuhist.core.texture import coordinate_table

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
    space: str = "rgb"
    terms: int = 0

    @property
    def macros(self) -> dict[str, Any]:
        return {"RULE": self.name, "SPACE": f"{self.space}_space", "TERMS": self.terms}


@cache
def _space_tables(device: int, space: str) -> tuple[Array | None, Array | None]:
    """The copies block, since all streams will read them."""
    if space == "rgb":
        return None, None
    if space == "lab":
        light, root = (cupy.asarray(table, blocking=True) for table in lab_tables())
        return light, root
    return None, cupy.asarray(coordinate_table(space), blocking=True)


def _classifier(rule: Rule) -> _Classifier:
    match rule:
        case Cuts(thresholds):
            return _Classifier(
                "cuts", (thresholds, None, None), thresholds.shape[1] + 1, len(thresholds)
            )
        case Nearest(space, points):
            tables = points, *_space_tables(points.device.id, space)
            return _Classifier("centers", tables, len(points), space=space)
        case Scores(space, rows):
            tables = rows, *_space_tables(rows.device.id, space)
            return _Classifier("scores", tables, len(rows), space=space, terms=rows.shape[1] - 2)
        case Lookup(table):
            return _Classifier("lookup", (table, None, None))


def label(block: Block, rule: Rule, window: int, majority: bool, top: int, out: Array) -> None:
    classifier = _classifier(rule)
    if window == 3:
        _label_3x3(block, classifier, majority, top, out)
        return
    labels = out if window == 1 else cupy.empty(block.pixels.shape[:2], np.uint8)
    tables, k, images = classifier.tables, classifier.k, classifier.images
    size = labels.size // images
    blocks = blocks_for(size, images)
    kernel = Kernel("label", "label", block, UNARY=False, **classifier.macros)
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
    name, tables, k, images, *_ = classifier
    height, rows, width = len(block.pixels) // images, len(out) // images, out.shape[1]
    kernel = Kernel(
        "label",
        "label_3x3",
        block,
        UNARY=name in ("cuts", "given") and k <= _UNARY_CLASSES and not majority,
        MAJORITY=majority,
        TILE_HEIGHT=_TILE_HEIGHT,
        TILE_WIDTH=_TILE_WIDTH,
        **classifier.macros,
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
