"""What a map holds, as a task needs it: small, hashable, and the same on every device."""

import threading
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from gpuhist.backends import Backend
from gpuhist.core.blocks import Array, Block, Window
from gpuhist.core.rules import Load, Lookup, Projection, Rule
from gpuhist.engine.classifiers import Classifier, ColorClassifier, Thresholds
from gpuhist.engine.runners.machine import cores
from gpuhist.engine.runners.threads import ThreadRunner

# Labelling all 2**24 colours once costs what a table saves on about this many pixels.
# `python -m benchmarks crossovers` times both sides.
_TABLE_FROM = 24_000_000
_table_lock = threading.Lock()


@dataclass(frozen=True)
class Labeller:
    """Project, classify, number the classes by `labels`, and smooth."""

    projection: Projection | None
    classifier: Classifier
    window: int = 1
    labels: tuple[int, ...] | None = None  # None for 1 to k
    tabulated: bool = False

    title, masked = "Labelling", False

    @property
    def halo(self) -> int:
        return self.projection.halo if self.projection else 0

    @property
    def radius(self) -> int:
        return self.window // 2

    @property
    def greatest(self) -> int:
        return max(self.labels) if self.labels else self.classifier.k

    @property
    def majority(self) -> bool:
        """A median means something only of classes in order."""
        rising = not self.labels or list(self.labels) == sorted(self.labels)
        return not (rising and isinstance(self.classifier, Thresholds))

    @property
    def rule_is_all(self) -> bool:
        """Whether its rule gives the map's own numbers."""
        return self.tabulated or not self.labels

    def for_job(self, pixels: int) -> "Labeller":
        tabulates = isinstance(self.classifier, ColorClassifier) and pixels >= _TABLE_FROM
        return replace(self, tabulated=True) if tabulates else self

    def rule(self, backend: Backend) -> Rule:
        if not self.tabulated:
            return self.classifier.rule(backend)
        with _table_lock:
            return Lookup(
                _color_table(backend, str(backend.xp.empty(0).device), self.classifier, self.labels)
            )

    def render(self, backend: Backend, load: Load) -> Block:
        """One block's labels, not smoothed."""
        block = load(self.projection)
        labels = backend.empty(block.window.shape, np.uint8)
        backend.label(block, self.rule(backend), window=1, majority=False, top=0, out=labels)
        if self.labels and not self.rule_is_all:
            labels = _renumbered(backend, labels, self.labels)
        return Block(labels[..., None]).at(block.window)

    def smooth(self, backend: Backend, labels: Block, own: Window) -> Block:
        """The part `own` of a block of labels, whose rest only votes."""
        rows = labels.window._replace(top=own.top, bottom=own.bottom)
        out, top = backend.empty(rows.shape, np.uint8), own.top - labels.top
        backend.smooth(
            labels.pixels[..., 0], self.window, self.majority, top, out, classes=self.greatest
        )
        return Block(out[..., None]).at(rows).within(own)


@dataclass(frozen=True)
class LevelMap:
    """A projection's levels in place of labels, with 0 for nodata; in a file, perhaps `masked`."""

    projection: Projection
    masked: bool = False

    title, halo, radius = "Writing", 0, 0

    def for_job(self, pixels: int) -> "LevelMap":
        return self

    def render(self, backend: Backend, load: Load) -> Block:
        block = load(self.projection)
        if block.valid is None:
            return block
        return Block(block.pixels * block.valid[..., None], block.valid).at(block.window)


Content = Labeller | LevelMap


@lru_cache(maxsize=2)
def _color_table(
    backend: Backend, device: str, classifier: Classifier, labels: tuple[int, ...] | None
) -> Array:
    xp, rule = backend.xp, classifier.rule(backend)
    table, values = xp.empty((256, 256, 256), np.uint8), xp.arange(256, dtype=np.uint8)
    threads = min(cores(), 16) if backend.name == "cpu" else 1  # a job's others wait for it

    def fill(first: int, channel: object) -> None:
        colors = xp.empty((16, 256, 256, 3), np.uint8)
        colors[..., 1], colors[..., 2] = values[:, None], values
        for red in range(16 * first, 256, 16 * threads):
            colors[..., 0] = values[red : red + 16, None, None]
            block, out = Block(colors.reshape(-1, 256, 3)), table[red : red + 16].reshape(-1, 256)
            backend.label(block, rule, window=1, majority=False, top=0, out=out)

    ThreadRunner(threads).stream(fill, range(threads))
    if labels:
        table = _renumbered(backend, table, labels)
    backend.download(table[0, 0])  # synchronises: other threads' streams will read the table
    return table.reshape(-1)


def _renumbered(backend: Backend, classes: Array, labels: tuple[int, ...]) -> Array:
    return backend.upload(np.array([0, *labels], np.uint8))[classes]
