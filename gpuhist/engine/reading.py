"""The one way in which a task reads: a window, block by block, with any halo that it needs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import partial

from gpuhist import backends
from gpuhist.backends import Backend
from gpuhist.core import buffers
from gpuhist.core.blocks import Block, Window
from gpuhist.core.rules import Load, Projection
from gpuhist.engine.labeller import Content, Labeller


class Pixels(ABC):
    """One task's access to the part of an image within `bounds`, in a backend's memory."""

    backend: Backend
    bounds: Window

    @abstractmethod
    def loads(self, window: Window) -> Iterator[Load]:
        """The window's blocks, row by row. Each row is cut at the same columns."""

    def read(self, window: Window, halo: int = 0) -> Iterator[Load]:
        """Blocks that cover the window once. Their projections see `halo` pixels around them."""
        if not halo:
            return self.loads(window)
        around = window.grown(halo) & self.bounds
        blocks = with_halos((load(None) for load in self.loads(around)), around, window, halo)
        return (partial(_without_halo, self.backend, block, own) for block, own in blocks)

    def render(self, window: Window, content: Content) -> Iterator[Block]:
        """The window of a map, in blocks of one band."""
        around = window.grown(content.radius) & self.bounds
        blocks = (content.render(self.backend, load) for load in self.read(around, content.halo))
        if not (isinstance(content, Labeller) and content.radius):
            return blocks
        blocks_with_voters = with_halos(blocks, around, window, content.radius)
        return (content.smooth(self.backend, block, own) for block, own in blocks_with_voters)


def _without_halo(
    backend: Backend, block: Block, own: Window, projection: Projection | None
) -> Block:
    return backends.packed(backends.brought(block, backend, projection).within(own))


def with_halos(
    blocks: Iterable[Block], around: Window, window: Window, halo: int
) -> Iterator[tuple[Block, Window]]:
    """From blocks that cover `around`, blocks with a halo, and the part of `window` that each has.

    Each lags its input by the halo, so only margins are kept, and nothing is read twice.
    """
    above: dict[int, Block] = {}  # the last rows so far, by their first column
    beside: list[Block] = []  # the last columns of this row of blocks
    for block in blocks:
        top, left, bottom, right = block.window
        area = Window(top - 2 * halo, left - 2 * halo, bottom, right) & around
        margins = [above[left]] if top > around.top else []
        joined = backends.joined(area, [*margins, *beside, block])
        above[left] = joined.within(Window(bottom - 2 * halo, left, bottom, right) & area).copy()
        beside = [joined.within(area._replace(left=right - 2 * halo) & area).copy()]
        own = block.window.moved(-halo, -halo)
        if bottom == around.bottom:
            own = own._replace(bottom=bottom)
        if right == around.right:
            own, beside = own._replace(right=right), []
        if (own & window).size:
            yield joined, own & window


def gathered(begun: dict[Window, Block], whole: Window, block: Block) -> Block | None:
    """Copy a block's part of `whole` to the host. Blocks come row by row, and the last gives it."""
    part = block.within(whole & block.window)
    if whole not in begun:
        pixels = buffers.empty((*whole.shape, part.pixels.shape[2]), part.pixels.dtype)
        begun[whole] = Block(pixels).at(whole)
    out, place = begun[whole], part.window.within(whole)
    backends.store(part.pixels, out.pixels[place])
    if part.valid is not None:
        out.valid = out.validity()
        backends.store(part.valid, out.valid[place])
    return begun.pop(whole) if part.window[2:] == whole[2:] else None
