"""Decoded blocks, kept between passes as far as the memory budget allows."""

import threading
from collections.abc import Hashable
from enum import Flag, auto
from typing import NamedTuple

from gpuhist.core.blocks import Block
from gpuhist.core.rules import Projection


class Keep(Flag):
    """What a pass leaves for later ones."""

    NOTHING = 0
    PIXELS = auto()
    LEVELS = auto()  # which a projection makes of the pixels, in their place
    BOTH = auto()  # the levels beside the pixels
    KEYS = auto()  # of texture, in place of the pixels. They serve only if all are kept.


class Kept(NamedTuple):
    """A block's pixels, the levels that `projection` made of them, or both."""

    pixels: Block | None
    levels: Block | None = None
    projection: Projection | None = None

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in (self.pixels, self.levels) if block)


class BlockCache:
    """First come, first kept: every pass reads every block, so evicting old ones gains nothing."""

    def __init__(self, budget: int) -> None:
        self.budget = self._full_budget = budget
        self._used = 0
        self._blocks: dict[Hashable, Kept] = {}
        self._lock = threading.Lock()

    @property
    def pixels(self) -> int:
        blocks = (kept.pixels or kept.levels for kept in self._blocks.values())
        return sum(block.window.size for block in blocks if block)

    def get(self, key: Hashable) -> Kept | None:
        return self._blocks.get(key)

    def offer(self, key: Hashable, kept: Kept) -> None:
        with self._lock:
            old = self._blocks.get(key)
            growth = kept.nbytes - (old.nbytes if old else 0)
            if self._used + growth <= self.budget:
                self._blocks[key] = kept
                self._used += growth

    def make_room(self, size: int) -> None:
        """Leave `size` bytes of the budget to something else from now on."""
        with self._lock:
            self.budget = min(self.budget, self._full_budget - size)
            while self._blocks and self._used > self.budget:
                self._used -= self._blocks.popitem()[1].nbytes
