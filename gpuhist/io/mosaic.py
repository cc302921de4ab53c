"""Files on one pixel grid, read as one image. Where valid pixels overlap, the later file wins."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
from rasterio import Affine

from gpuhist.blocks import Block, Window
from gpuhist.errors import GridError
from gpuhist.io.georeference import Georeference
from gpuhist.io.source import Raster, Reader, Source
from gpuhist.io.validity import Selection, working_dtype

_SLACK = 0.01  # of a pixel
_OPEN_FILES = 8
_KEPT_BYTES = 96 << 20


class Mosaic(Source):
    def __init__(self, parts: Sequence[Source]) -> None:
        self._parts = parts
        first = parts[0].raster
        places = np.array([_place(part.raster, first) for part in parts])
        top, left = places[:, :2].min(axis=0).tolist()
        self.places = places - (top, left, top, left)
        height, width = self.places[:, 2:].max(axis=0).tolist()

        # Take each origin from a file on that edge where possible, to add no rounding.
        assert first.georeference.transform
        a, b, c, d, e, f = (Affine(*first.georeference.transform) @ Affine.translation(left, top))[
            :6
        ]
        if not (b or d):
            c = _transform(parts[self.places[:, 1].argmin()].raster).c
            f = _transform(parts[self.places[:, 0].argmin()].raster).f
        self.raster = replace(
            first,
            name=f"{first.name} and {len(parts) - 1} more",
            shape=(height, width),
            chunk=(512, 512),
            nodata=(),
            masked=True,
            sequential=False,
            reader_bytes=_KEPT_BYTES,
            georeference=Georeference(first.georeference.crs, (a, b, c, d, e, f)),
            files=tuple(file for part in parts for file in part.raster.files),
        )

    def touching(self, window: Window) -> list[int]:
        top, left, bottom, right = self.places.T
        rows = (top < window.bottom) & (bottom > window.top)
        return np.flatnonzero(rows & (left < window.right) & (right > window.left)).tolist()

    def overlaps(self, window: Window) -> bool:
        return bool(self.touching(window))

    @contextmanager
    def open(self, selection: Selection) -> Iterator[Reader]:
        cells = _PartCells(self._parts, selection)
        bands, dtype = len(selection.bands + selection.shown), working_dtype(self.raster.dtype)

        def read(window: Window) -> Block:
            pixels, valid = np.zeros((*window.shape, bands), dtype), np.zeros(window.shape, bool)
            for index in self.touching(window):
                top, left = self.places[index, :2].tolist()
                wanted = window.moved(-top, -left)
                for cell, block in cells.covering(index, wanted):
                    common = cell & wanted
                    piece, target = block.crop(common.within(cell)), common.within(wanted)
                    if piece.valid is None or not valid[target].any():
                        pixels[target] = piece.pixels
                    else:
                        np.copyto(pixels[target], piece.pixels, where=piece.valid[..., None])
                    valid[target] = True if piece.valid is None else valid[target] | piece.valid
            return Block(pixels, None if valid.all() else valid)

        try:
            yield read
        finally:
            cells.close()


class _PartCells:
    """Reads files by their own cells, which the mosaic's windows cut across.

    The rest of a cell is kept for the next windows, and only a few files stay open.
    """

    def __init__(self, parts: Sequence[Source], selection: Selection) -> None:
        self._parts, self._selection = parts, selection
        self._readers: OrderedDict[int, tuple[Reader, ExitStack]] = OrderedDict()
        self._kept: OrderedDict[tuple[int, Window], Block] = OrderedDict()

    def covering(self, index: int, wanted: Window) -> Iterator[tuple[Window, Block]]:
        raster = self._parts[index].raster
        for whole in (wanted & raster.window).cells(*raster.cell):
            cell = whole & raster.window
            block = self._kept.pop((index, cell), None) or self._reader(index)(cell)
            if cell.bottom > wanted.bottom or cell.right > wanted.right:
                self._kept[index, cell] = block
                while sum(kept.nbytes for kept in self._kept.values()) > _KEPT_BYTES:
                    self._kept.popitem(last=False)
            yield cell, block

    def _reader(self, index: int) -> Reader:
        if index not in self._readers:
            if len(self._readers) == _OPEN_FILES:
                self._readers.popitem(last=False)[1][1].close()
            stack = ExitStack()
            reader = stack.enter_context(self._parts[index].open(self._selection))
            self._readers[index] = reader, stack
        self._readers.move_to_end(index)
        return self._readers[index][0]

    def close(self) -> None:
        for _, stack in self._readers.values():
            stack.close()


def _transform(raster: Raster) -> Affine:
    if not raster.georeference.transform:
        raise GridError(
            f"{raster.name} has no transform, so it has no place in a mosaic; "
            "for a map of each image, use batch"
        )
    return Affine(*raster.georeference.transform)


def _place(raster: Raster, first: Raster) -> Window:
    """Where an image lies on the first one's grid."""
    relative = ~_transform(first) @ _transform(raster)
    height, width = raster.shape
    drift = max(abs(relative.a - 1), abs(relative.d)) * width
    drift = max(drift, max(abs(relative.e - 1), abs(relative.b)) * height)
    top, left = round(relative.f), round(relative.c)

    def bands(of: Raster) -> str:
        return f"{len(of.roles)} of {of.dtype}: {' '.join(role or '-' for role in of.roles)}"

    if bands(raster) != bands(first):
        difference = f"bands ({bands(first)}, against {bands(raster)})"
    elif not raster.georeference.same_crs(first.georeference):
        difference = "CRS"
    elif drift > _SLACK:
        sizes = (f"{abs(t.a):g} x {abs(t.e):g}" for t in map(_transform, (first, raster)))
        difference = f"pixel size or rotation ({', against '.join(sizes)})"
    elif max(abs(relative.f - top), abs(relative.c - left)) > _SLACK:
        difference = "grid alignment, by part of a pixel"
    else:
        return raster.window.moved(top, left)
    raise GridError(
        f"{first.name} and {raster.name} differ in {difference}, so they are not one mosaic; "
        "convert them to one grid, or use batch"
    )
