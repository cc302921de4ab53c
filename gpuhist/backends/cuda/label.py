"""Launchers for label.cu."""

from functools import cache
from typing import NamedTuple

import cupy
import numpy as np

from gpuhist.backends.cuda.device import Kernel, blocks_for
from gpuhist.blocks import Array, Block
from gpuhist.colors import lab_tables
from gpuhist.rules import Cuts, Lookup, Nearest, Rule

_TILE_HEIGHT, _TILE_WIDTH = 32, 512
_UNARY_CLASSES = 8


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
        _smooth_any(labels, images, window, majority, top, out)


def smooth(
    labels: Array, window: int, majority: bool, top: int, out: Array, classes: int = 255
) -> None:
    """No label may exceed `classes`."""
    if window == 3:
        _label_3x3(Block(labels[..., None]), _Classifier("given", k=classes), majority, top, out)
    else:
        _smooth_any(labels, 1, window, majority, top, out)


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
    tiles = -(-rows // _TILE_HEIGHT) * -(-width // _TILE_WIDTH)
    kernel(images * tiles, *block, *tables, k, height, width, top, rows, out)


def _smooth_any(
    labels: Array, images: int, window: int, majority: bool, top: int, out: Array
) -> None:
    height, rows, width = len(labels) // images, len(out) // images, out.shape[1]
    kernel = Kernel("label", "smooth", RULE="given", UNARY=False, MAJORITY=majority)
    kernel(blocks_for(16 * out.size), labels, images, height, width, top, rows, window // 2, out)
