"""Compressed tiles of an image and of its overviews, made as its pixels arrive."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from gpuhist.core.blocks import HostArray, Window
from gpuhist.io.write.sink import MapFormat, Send, Write

TILE = 512
_AT_ONCE = 8  # tiles are cut out together, which stay in the cache until they are compressed


class Page(NamedTuple):
    level: int  # each halves the last
    is_mask: bool


class Piece(NamedTuple):
    page: Page
    window: Window
    pixels: HostArray


class Tiles(NamedTuple):
    """Neighbours in a row, from this column on."""

    page: Page
    row: int
    column: int
    encoded: list[bytes]


def level_windows(shape: tuple[int, int]) -> list[Window]:
    """The whole image at each level, down to one that fits a tile."""
    levels = [Window(0, 0, *shape)]
    while max(levels[-1].shape) > TILE:
        levels.append(levels[-1].thinned(2))
    return levels


def pixels_due(shape: tuple[int, int], windows: Sequence[Window]) -> list[HostArray]:
    """For each level, how many pixels each tile gets from windows that do not overlap."""
    due = [np.zeros(level.thinned(TILE).shape, np.int32) for level in level_windows(shape)]
    for level, counts in enumerate(due):
        for window in windows:
            top, left, bottom, right = window.thinned(1 << level)
            rows, columns = _lengths(top, bottom), _lengths(left, right)
            tiles = Window(0, 0, len(rows), len(columns)).moved(top // TILE, left // TILE)
            counts[tiles.slices] += np.outer(rows, columns)
    return due


def _lengths(start: int, stop: int) -> HostArray:
    """How much of a range lies in each tile that it touches."""
    return np.diff(np.arange(start // TILE * TILE, stop + TILE, TILE).clip(start, stop))


class Tiler:
    """Gathers pieces, and compresses each tile once it has all the pixels that are due.

    `due` has their number for each level and tile. By default, it is all that the tile covers.
    """

    def __init__(self, map_format: MapFormat, due: Sequence[HostArray] | None = None) -> None:
        self.levels, self._format, self._due = level_windows(map_format.shape), map_format, due
        self._waiting: dict[tuple[Page, Window], list[Piece]] = defaultdict(list)
        self._arrived = Counter[tuple[Page, Window]]()

    def add(self, piece: Piece) -> Iterator[Tiles]:
        page, window = piece.page, piece.window
        for part in window.split(TILE, _AT_ONCE * TILE):
            if not any(edge % TILE for edge in part):
                side_by_side = piece.pixels[part.within(window)].reshape(TILE, -1, TILE)
                yield self._compressed(page, part, side_by_side.swapaxes(0, 1))
                continue
            for tile in part.cells(TILE, TILE):
                own = Piece(page, tile & part, piece.pixels[(tile & part).within(window)])
                if (pixels := self._gathered(own, tile)) is not None:
                    yield self._compressed(page, tile, pixels[None])

    def _compressed(self, page: Page, window: Window, tiles: HostArray) -> Tiles:
        if page.is_mask:
            tiles = np.packbits(tiles, axis=2)
        tiles = np.ascontiguousarray(tiles, np.uint8 if page.is_mask else self._format.stored)
        # Deflate by ISA-L: twice as fast as libdeflate's level 1, for somewhat more bytes.
        encoded = [isal_zlib.compress(tile, 1) for tile in tiles]
        return Tiles(page, window.top // TILE, window.left // TILE, encoded)

    def _gathered(self, piece: Piece, tile: Window) -> HostArray | None:
        """The tile's pixels, if this was its last piece."""
        if piece.window == tile:
            return piece.pixels
        page, key = piece.page, (piece.page, tile)
        due = (tile & self.levels[page.level]).size
        if self._due:
            due = self._due[page.level][tile.top // TILE, tile.left // TILE]
        self._arrived[key] += piece.window.size
        if self._arrived[key] < due:
            self._waiting[key].append(piece._replace(pixels=piece.pixels.copy()))  # free the stripe
            return None
        del self._arrived[key]
        pixels = self._format.blank((TILE, TILE), page.is_mask)
        for held in (*self._waiting.pop(key, ()), piece):
            pixels[held.window.within(tile)] = held.pixels
        return pixels

    def unfinished(self) -> list[Piece]:
        return [piece for parts in self._waiting.values() for piece in parts]


@dataclass(frozen=True)
class PyramidEncoder:
    """Sends the tiles that a task can finish, then the pieces of those it shares with others."""

    map_format: MapFormat

    @contextmanager
    def open(self, send: Send) -> Iterator[Write]:
        pyramid = _Pyramid(Tiler(self.map_format))

        def write(stripe: Window, planes: Sequence[HostArray]) -> None:
            pieces = (Piece(Page(0, bool(n)), stripe, pixels) for n, pixels in enumerate(planes))
            send([tiles for piece in pieces for tiles in pyramid.add(piece)])

        yield write
        send(list(pyramid.finish()))
        send(pyramid.tiler.unfinished())


class _Pyramid:
    """Halves what it is given, and stacks each overview's rows until they fill a row of tiles."""

    def __init__(self, tiler: Tiler) -> None:
        self.tiler = tiler
        self._stacks: dict[Page, list[Piece]] = defaultdict(list)

    def add(self, piece: Piece) -> Iterator[Tiles]:
        yield from self.tiler.add(piece)
        page, window = Page(piece.page.level + 1, piece.page.is_mask), piece.window.thinned(2)
        if page.level == len(self.tiler.levels) or not window.size:
            return
        if self._stacks[page] and not _continues(self._stacks[page][-1].window, window):
            yield from self._unstacked(page)
        self._stacks[page].append(Piece(page, window, _halved(piece.pixels, piece.window)))
        if window.bottom % TILE == 0:
            yield from self._unstacked(page)

    def finish(self) -> Iterator[Tiles]:
        while self._stacks:
            yield from self._unstacked(min(self._stacks))

    def _unstacked(self, page: Page) -> Iterator[Tiles]:
        _, windows, rows = zip(*self._stacks.pop(page), strict=True)
        return self.add(Piece(page, Window.around(windows), np.concatenate(rows)))


def _continues(above: Window, below: Window) -> bool:
    return (above.bottom, above.left, above.right) == (below.top, below.left, below.right)


def _halved(pixels: HostArray, window: Window) -> HostArray:
    """Every other row and column. Picking, unlike blending, leaves only real classes."""
    rows, columns = window.every(2)
    if columns.start or pixels.shape[1] % 2 or pixels.strides[1] != 1 or pixels.dtype != np.uint8:
        return np.ascontiguousarray(pixels[rows, columns])
    return pixels[rows].view("<u2").astype(np.uint8)  # the same, but NumPy vectorises it
