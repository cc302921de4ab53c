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


class Page(NamedTuple):
    level: int  # each halves the last
    is_mask: bool


class Piece(NamedTuple):
    page: Page
    window: Window
    pixels: HostArray


class Tile(NamedTuple):
    page: Page
    row: int
    column: int
    encoded: bytes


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

    def add(self, piece: Piece) -> Iterator[Tile]:
        page = piece.page
        for tile in piece.window.cells(TILE, TILE):
            part = tile & piece.window
            own = piece.pixels[part.within(piece.window)]
            if part == tile:
                pixels = np.ascontiguousarray(own, self._format.blank((0,), page.is_mask).dtype)
            elif (gathered := self._gathered(Piece(page, part, own), tile)) is not None:
                pixels = gathered
            else:
                continue
            # Deflate by ISA-L: twice as fast as libdeflate's level 1, for somewhat more bytes.
            encoded = isal_zlib.compress(np.packbits(pixels) if page.is_mask else pixels, 1)
            yield Tile(page, tile.top // TILE, tile.left // TILE, encoded)

    def _gathered(self, piece: Piece, tile: Window) -> HostArray | None:
        """The tile's pixels, if this was its last piece."""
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
        tiler = Tiler(self.map_format)

        def write(stripe: Window, planes: Sequence[HostArray]) -> None:
            tiles: list[Tile] = []
            for is_mask, pixels in enumerate(planes):
                window = stripe
                for level in range(len(tiler.levels)):
                    if level:
                        pixels, window = _halved(pixels, window), window.thinned(2)
                    if window.size:
                        tiles += tiler.add(Piece(Page(level, bool(is_mask)), window, pixels))
            send(tiles)

        yield write
        send(tiler.unfinished())


def _halved(pixels: HostArray, window: Window) -> HostArray:
    """Every other row and column. Picking, unlike blending, leaves only real classes."""
    rows, columns = window.every(2)
    if columns.start or pixels.shape[1] % 2 or pixels.strides[1] != 1 or pixels.dtype != np.uint8:
        return np.ascontiguousarray(pixels[rows, columns])
    return pixels[rows].view("<u2").astype(np.uint8)  # the same, but NumPy vectorises it
