"""An image as far as it lies in some polygons. Chunks outside them are never decoded."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from gpuhist.core.blocks import Block, HostArray, Window
from gpuhist.io.meaning.sampling import lattices
from gpuhist.io.meaning.validity import Selection, all_of
from gpuhist.io.read import grids
from gpuhist.io.read.assembly import KEPT_BYTES, assembled, pasted
from gpuhist.io.read.source import Raster, Reader, Source
from gpuhist.io.vectors.features import read_features
from gpuhist.io.vectors.outlines import Outlines

_LOOKED_AT = 8  # polygons


class Area(Source):
    """On an image's grid: 1 at the pixels whose centres lie in the polygons, and otherwise 0."""

    def __init__(self, given: Any, image: Raster) -> None:
        features = read_features(given, "within")
        from gpuhist.io.vectors.placing import areas_on

        self.outlines: Outlines = areas_on(features, image)
        self.raster = replace(
            image, dtype=np.dtype(np.uint8), bands=image.bands[:1], files=features.files
        )

    @contextmanager
    def open(self, selection: Selection) -> Iterator[Reader]:
        yield lambda window: Block(self.outlines.inside(window)[..., None]).at(window)


class Inside(Source):
    """The image on its own grid, with nodata outside the area."""

    def __init__(self, source: Source, area: Area) -> None:
        self._source, self.outlines = source, area.outlines
        self.once_stored_as = source.once_stored_as
        files = source.raster.files + area.raster.files if source.raster.files else ()
        self.raster = replace(source.raster, masked=True, files=files)

    def overlaps(self, window: Window) -> bool:
        return self._source.overlaps(window) and self.outlines.touch(window)

    @contextmanager
    def open(self, selection: Selection) -> Iterator[Reader]:
        with self._source.open(selection) as read:

            def read_inside(window: Window) -> Block:
                inside = self.outlines.inside(window)
                wanted = _chunks_with(inside, window, self.raster.chunk)
                pieces = (read(part).at(part) for part in wanted)
                pixels, valid = pasted(window, pieces, selection, self.raster.dtype)
                return Block(pixels, all_of([inside] if valid is None else [inside, valid])).at(
                    window
                )

            yield read_inside


def _chunks_with(inside: HostArray, window: Window, chunk: tuple[int, int]) -> Iterator[Window]:
    """A few windows, from the top down, that cover just the chunks with a pixel inside."""
    if inside.all():
        yield window
        return
    tops = [part.top for part in window.split(chunk[0], window.right)] + [window.bottom]
    lefts = [part.left for part in window.split(window.bottom, chunk[1])] + [window.right]

    def runs(row: int) -> list[list[int]]:
        columns = inside[tops[row] - window.top : tops[row + 1] - window.top].any(axis=0)
        wanted = np.logical_or.reduceat(columns, np.subtract(lefts[:-1], window.left))
        ends = np.flatnonzero(np.diff(wanted, prepend=False, append=False))
        found: list[list[int]] = np.take(lefts, ends).reshape(-1, 2).tolist()
        return found

    for alike, group in groupby(range(len(tops) - 1), key=runs):
        rows = list(group)
        yield from (Window(tops[rows[0]], a, tops[rows[-1] + 1], b) for a, b in alike)


class Within(Source):
    """The image inside the area, cropped to it."""

    def __init__(self, source: Source, area: Area) -> None:
        self._inside, self._crop = Inside(source, area), area.outlines.window
        self.once_stored_as = source.once_stored_as
        raster = self._inside.raster
        where = raster.georeference
        self.raster = replace(
            raster,
            shape=self._crop.shape,
            reader_bytes=raster.reader_bytes + KEPT_BYTES,
            georeference=grids.shifted(where, self._crop) if where.transform else where,
        )

    def overlaps(self, window: Window) -> bool:
        return self._inside.overlaps(window.moved(self._crop.top, self._crop.left))

    def looks(self) -> Iterator[list[Window]]:
        """Where the lattices fall between small polygons, go on to some of those."""
        yield from super().looks()
        boxes = self._inside.outlines.boxes
        yield [
            window.moved(box.top - self._crop.top, box.left - self._crop.left) & self.raster.window
            for box in map(Window._make, boxes[:: len(boxes) // _LOOKED_AT + 1].tolist())
            for window in next(lattices(box.shape, len(self.raster.bands)))
        ]

    @contextmanager
    def open(self, selection: Selection) -> Iterator[Reader]:
        place = self._inside.raster.window.moved(-self._crop.top, -self._crop.left)
        with assembled([self._inside], selection, self.raster.dtype) as assemble:
            yield lambda window: assemble(window, [(0, place)])
