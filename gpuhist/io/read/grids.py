"""Putting images on one pixel grid, by nearest neighbour where they are not on it already."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from gpuhist.core.blocks import Block, HostArray, Window
from gpuhist.errors import GridError
from gpuhist.io.georeference import Georeference
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read.assembly import KEPT_BYTES, assembled, pasted
from gpuhist.io.read.nearest import Lattice, Points
from gpuhist.io.read.source import Raster, Reader, Source

_SLACK = 0.01  # of a pixel
_WARPED_SIDE = 512
_LARGEST_READ = 2048  # pixels a side of the source, for one warped tile
_OUTLINE_POINTS = 21


def _matrix(where: Georeference, name: str = "") -> HostArray:
    if not where.transform:
        raise GridError(
            f"{name} has no transform, so it has no place on a grid; "
            "for a map of each image, use batch"
        )
    return np.reshape([*where.transform, 0, 0, 1], (3, 3))


def shifted(grid: Georeference, window: Window) -> Georeference:
    """The same grid, with its origin at the window's corner."""
    (a, b, c), (d, e, f), _ = _matrix(grid).tolist()
    x, y = c + a * window.left + b * window.top, f + d * window.left + e * window.top
    return Georeference(grid.crs, (a, b, x, d, e, y))


def grid_of(raster: Raster) -> Georeference:
    _matrix(raster.georeference, raster.name)
    return Georeference(raster.georeference.crs, raster.georeference.transform)


def common_grid(rasters: Sequence[Raster]) -> Georeference:
    """The finest among those in the commonest CRS; of equally fine ones, the commonest."""
    grids = [grid_of(raster) for raster in rasters]
    kinds: list[Georeference] = []
    kind_of = {}
    for text, grid in {grid.crs: grid for grid in grids}.items():
        if not any(map(grid.same_crs, kinds)):
            kinds.append(grid)
        kind_of[text] = next(kind.crs for kind in kinds if grid.same_crs(kind))
    ((usual, _),) = Counter(kind_of[grid.crs] for grid in grids).most_common(1)
    in_crs = [grid for grid in grids if kind_of[grid.crs] == usual]
    areas = np.abs(np.linalg.det(np.array([_matrix(grid) for grid in in_crs])))
    finest = [in_crs[index] for index in np.flatnonzero(areas <= areas.min() * (1 + 1e-6))]
    origins = np.linalg.solve(_matrix(finest[0]), np.array([_matrix(g)[:, 2] for g in finest]).T)
    phases = [tuple(phase) for phase in (np.round(origins[:2].T * 20) % 20).tolist()]
    return finest[phases.index(Counter(phases).most_common(1)[0][0])]


def aligned_place(raster: Raster, grid: Georeference) -> Window | None:
    """Where an image lies on a grid, if its pixels are the grid's."""
    if not raster.georeference.same_crs(grid):
        return None
    own = _matrix(raster.georeference, raster.name)
    (a, b, left), (d, e, top), _ = np.linalg.solve(_matrix(grid), own).tolist()
    height, width = raster.shape
    drifts = abs(a - 1) * width, abs(d) * width, abs(e - 1) * height, abs(b) * height
    if max(*drifts, abs(top - round(top)), abs(left - round(left))) > _SLACK:
        return None
    return raster.window.moved(round(top), round(left))


def _between(start: Georeference, end: Georeference) -> Points:
    """From one grid to another. A point that has no place there becomes NaN."""
    ((a, b, c), (d, e, f), _), target = _matrix(start), _matrix(end)
    inverse, origin = np.linalg.inv(target[:2, :2]), target[:2, 2]
    reprojected = None if start.same_crs(end) else _transformer(start.crs, end.crs).transform

    def moved(columns: HostArray, rows: HostArray) -> HostArray:
        x, y = a * columns + b * rows, d * columns + e * rows
        if reprojected:
            x, y = (np.where(np.isfinite(v), v, np.nan) for v in reprojected(x + c, y + f))
        # Origins are large, so they cancel first.
        left, top = origin if reprojected else origin - (c, f)
        return np.array([across * (x - left) + down * (y - top) for across, down in inverse])

    return moved


@lru_cache(maxsize=64)
def _transformer(start: str, end: str) -> Any:
    import pyproj

    try:
        return pyproj.Transformer.from_crs(start, end, always_xy=True)
    except pyproj.exceptions.ProjError:
        first, second = (pyproj.CRS(crs).name for crs in (start, end))
        raise GridError(
            f"there is no way from the CRS {first} to {second}; give each file the right one"
        ) from None


def _outline(window: Window, moved: Points) -> HostArray:
    """Points of a window on one grid, as columns and rows of another."""
    columns, rows = np.meshgrid(
        np.linspace(window.left, window.right, _OUTLINE_POINTS),
        np.linspace(window.top, window.bottom, _OUTLINE_POINTS),
    )
    points = moved(columns, rows)
    return np.asarray(points[:, ~np.isnan(points[0])])


def on_grid(
    source: Source, grid: Georeference, within: Window | None = None
) -> tuple[Source, Window]:
    """The image with the grid's pixels, and its place there; resampled only `within` a window."""
    raster = source.raster
    if place := aligned_place(raster, grid):
        return source, place
    if not (raster.georeference.crs and grid.crs) and raster.georeference.crs != grid.crs:
        raise GridError(
            f"of {raster.name} and the grid that it must go on, only one has a CRS; "
            "give both one, or use batch"
        )
    place = within
    if place is None:
        outline = _outline(raster.window, _between(raster.georeference, grid))
        if not outline.size:
            raise GridError(f"{raster.name} lies outside the map's CRS; choose another with `grid`")
        (left, top), (right, bottom) = np.rint([outline.min(axis=1), outline.max(axis=1)]).tolist()
        place = Window(*map(int, (top, left, max(bottom, top + 1), max(right, left + 1))))
    return Warped(source, shifted(grid, place), place.shape), place


class Warped(Source):
    """It interpolates between exact points in each tile, so it always reads the same tiles."""

    def __init__(self, source: Source, grid: Georeference, shape: tuple[int, int]) -> None:
        self._source, in_source = source, _between(grid, source.raster.georeference)
        # The median of a few pixels, since one on a pole spans all longitudes.
        rows, columns = (size * np.array([1, 3, 5]) // 6 for size in shape)
        pixels = (Window(0, 0, 1, 1).moved(y, x) for y in rows for x in columns)
        outlines = (_outline(pixel, in_source) for pixel in pixels)
        coarser = np.median([np.ptp(one, axis=1).max() for one in outlines if one.size] or [1])
        side = max(1, min(_WARPED_SIDE, int(_LARGEST_READ / coarser)))
        self.raster = replace(
            source.raster,
            shape=shape,
            chunk=(side, side),
            masked=True,
            reader_bytes=source.raster.reader_bytes + KEPT_BYTES,
            georeference=grid,
        )

    @contextmanager
    def open(self, selection: Selection) -> Iterator[Reader]:
        stored = self._source.raster
        in_source = _between(self.raster.georeference, stored.georeference)
        with assembled([self._source], selection, self.raster.dtype) as assemble:

            def tiles(window: Window) -> Iterator[Block]:
                for tile in window.cells(*self.raster.chunk):
                    lattice = Lattice.of(tile & self.raster.window, in_source)
                    if (area := lattice.area(stored.window)).size:
                        yield lattice.picked(assemble(area, [(0, stored.window)]))

            yield lambda window: pasted(window, tiles(window), selection, self.raster.dtype)
