"""Pixels in memory: a block of them, and where it lies in its image."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Array = Any  # a NumPy or a CuPy array, whichever the backend in use holds
type HostArray = NDArray[Any]


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


class Window(NamedTuple):
    """A rectangle of pixels. `bottom` and `right` lie just outside it."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def around(cls, windows: Sequence["Window"]) -> "Window":
        tops, lefts, bottoms, rights = zip(*windows, strict=True)
        return cls(min(tops), min(lefts), max(bottoms), max(rights))

    @property
    def shape(self) -> tuple[int, int]:
        return max(0, self.bottom - self.top), max(0, self.right - self.left)

    @property
    def size(self) -> int:
        rows, columns = self.shape
        return rows * columns

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def __and__(self, other: "Window") -> "Window":
        (top, left, bottom, right), (y0, x0, y1, x1) = self, other
        return Window(  # max and min take several times as long
            top if top > y0 else y0,
            left if left > x0 else x0,
            bottom if bottom < y1 else y1,
            right if right < x1 else x1,
        )

    def moved(self, down: int, across: int) -> "Window":
        return Window(self.top + down, self.left + across, self.bottom + down, self.right + across)

    def grown(self, halo: int) -> "Window":
        return Window(self.top - halo, self.left - halo, self.bottom + halo, self.right + halo)

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """This window's place in an array that holds `outer`."""
        (top, left, bottom, right), (y, x, _, _) = self, outer
        return slice(top - y, bottom - y), slice(left - x, right - x)

    def thinned(self, step: int) -> "Window":
        """This window in an image that keeps every `step`th row and column."""
        return Window(*(ceil_div(edge, step) for edge in self))

    def every(self, step: int) -> tuple[slice, slice]:
        """The pixels of an array holding this window that `thinned` keeps."""
        return slice(-self.top % step, None, step), slice(-self.left % step, None, step)

    def cells(self, rows: int, columns: int) -> Iterator["Window"]:
        """The whole cells that this window touches, on a grid that starts at the origin."""
        for top in range(self.top // rows * rows, self.bottom, rows):
            for left in range(self.left // columns * columns, self.right, columns):
                yield Window(top, left, top + rows, left + columns)

    def snapped(self, rows: int, columns: int) -> "Window":
        """Grown to whole cells of that grid."""
        top, left = self.top // rows * rows, self.left // columns * columns
        return Window(
            top, left, self.bottom + -self.bottom % rows, self.right + -self.right % columns
        )

    def split(self, rows: int, columns: int) -> list["Window"]:
        """This window, cut along the grid lines."""
        return [cell & self for cell in self.cells(rows, columns)]

    def divided(self, rows: int, columns: int) -> list["Window"]:
        """This window, cut at these distances from its own corner."""
        parts = Window(0, 0, *self.shape).split(rows, columns)
        return [part.moved(self.top, self.left) for part in parts]


@dataclass(slots=True)
class Block:
    """Pixels `(y, x, band)` at a place in their image; `valid` is None where all are.

    It unpacks as those two arrays. Backends need them contiguous and native-endian.
    """

    pixels: Array
    valid: Array | None = None
    top: int = 0
    left: int = 0

    def __iter__(self) -> Iterator[Array]:
        return iter((self.pixels, self.valid))

    @property
    def window(self) -> Window:
        rows, columns = self.pixels.shape[:2]
        return Window(self.top, self.left, self.top + rows, self.left + columns)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self if array is not None)

    def validity(self) -> HostArray:
        return np.ones(self.pixels.shape[:2], bool) if self.valid is None else self.valid

    def at(self, window: Window) -> "Block":
        return Block(self.pixels, self.valid, window.top, window.left)

    def map(self, change: Callable[[Array], Array]) -> "Block":
        valid = None if self.valid is None else change(self.valid)
        return Block(change(self.pixels), valid, self.top, self.left)

    def copy(self) -> "Block":
        return self.map(lambda array: array.copy())

    def crop(self, index: tuple[slice, slice]) -> "Block":
        return self.map(lambda array: array[index])

    def within(self, window: Window) -> "Block":
        """A view of the part of this block that is at `window` in the image."""
        top, left, bottom, right = window
        index = slice(top - self.top, bottom - self.top), slice(left - self.left, right - self.left)
        return Block(
            self.pixels[index], None if self.valid is None else self.valid[index], top, left
        )
