"""All that a task needs of a model: small, hashable, and the same on every device."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from gpuhist.backends import Backend, load
from gpuhist.core.blocks import Array, Block
from gpuhist.core.rules import Cuts, Lookup, Matrix, Nearest, Projection, Rule

# Labelling all 2**24 colours once costs what a table saves on about this many pixels.
_TABLE_FROM = 24_000_000
_table_lock = threading.Lock()


@dataclass(frozen=True)
class Labeller:
    """Project; then compare to `thresholds`, or find the nearest of `points`; then smooth."""

    projection: Projection | None
    thresholds: tuple[float, ...] = ()
    space: str | None = None
    points: Matrix = ()
    window: int = 1
    tabulated: bool = False

    @property
    def k(self) -> int:
        return len(self.points) or len(self.thresholds) + 1

    @property
    def majority(self) -> bool:
        """Colour classes have no order, so a median of them would mean nothing."""
        return self.space is not None

    def for_job(self, pixels: int) -> "Labeller":
        return replace(self, tabulated=True) if self.space and pixels >= _TABLE_FROM else self

    def rule(self, backend: Backend) -> Rule:
        if self.space is None:
            return Cuts(backend.upload(np.array([self.thresholds], np.float64)))
        if not self.tabulated:
            return Nearest(self.space, backend.upload(np.array(self.points, np.int32)))
        with _table_lock:
            device = str(backend.xp.empty(0).device)
            return Lookup(_color_table(backend.name, device, self.space, self.points))

    def labels(self, backend: Backend, load: Callable[[Projection | None], Block]) -> Array:
        """One cell's labels, not smoothed."""
        block = load(self.projection)
        labels = backend.xp.empty(block.pixels.shape[:2], np.uint8)
        backend.label(block, self.rule(backend), 1, False, 0, labels)
        return labels


@lru_cache(maxsize=2)
def _color_table(backend_name: str, device: str, space: str, points: Matrix) -> Array:
    backend = load(backend_name)
    xp, rule = backend.xp, Labeller(None, space=space, points=points).rule(backend)
    table, colors = xp.empty((256, 256, 256), np.uint8), xp.empty((16, 256, 256, 3), np.uint8)
    values = xp.arange(256, dtype=np.uint8)
    colors[..., 1], colors[..., 2] = values[:, None], values
    for red in range(0, 256, 16):
        colors[..., 0] = values[red : red + 16, None, None]
        out = table[red : red + 16].reshape(-1, 256)
        backend.label(Block(colors.reshape(-1, 256, 3)), rule, 1, False, 0, out)
    backend.download(table[0, 0])  # synchronises: other threads' streams will read the table
    return table.reshape(-1)
