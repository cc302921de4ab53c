"""Putting images on one pixel grid, by nearest neighbour where they are not on it already."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from rasterio import Affine, warp

from gpuhist.core.blocks import Block, HostArray, Window
from gpuhist.errors import GridError
from gpuhist.io.georeference import Georeference
from gpuhist.io.meaning.validity import Selection
from gpuhist.io.read.assembly import KEPT_BYTES, assembled, pasted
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


def _outline(window: Window, start: Georeference, end: Georeference) -> HostArray:
    """Points of a window on one grid, as columns and rows of another."""
    columns, rows = np.meshgrid(
        np.linspace(window.left, window.right, _OUTLINE_POINTS),
        np.linspace(window.top, window.bottom, _OUTLINE_POINTS),
    )
    points = _matrix(start) @ [columns.ravel(), rows.ravel(), np.ones(rows.size)]
    if not start.same_crs(end):
        import pyproj

        points[:2] = pyproj.Transformer.from_crs(start.crs, end.crs, always_xy=True).transform(
            points[0], points[1]
        )
    return np.linalg.solve(_matrix(end), points[:, np.isfinite(points).all(axis=0)])[:2]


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
        outline = _outline(raster.window, raster.georeference, grid)
        if not outline.size:
            raise GridError(f"{raster.name} lies outside the map's CRS; choose another with `grid`")
        (left, top), (right, bottom) = np.rint([outline.min(axis=1), outline.max(axis=1)]).tolist()
        place = Window(*map(int, (top, left, max(bottom, top + 1), max(right, left + 1))))
    return Warped(source, shifted(grid, place), place.shape), place


class Warped(Source):
    """GDAL's warper interpolates between exact points, so it is always given the same tiles."""

    def __init__(self, source: Source, grid: Georeference, shape: tuple[int, int]) -> None:
        self._source = source
        middle = Window(0, 0, 1, 1).moved(shape[0] // 2, shape[1] // 2)
        outline = _outline(middle, grid, source.raster.georeference)
        coarser = float(np.ptp(outline, axis=1).max()) if outline.size else 1.0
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
        with assembled([self._source], selection, self.raster.dtype) as assemble:
            whole = [(0, self._source.raster.window)]

            def warped(tile: Window) -> Block:
                area, rows, columns = self._nearest(tile)
                block = assemble(area, whole)
                valid = (rows >= 0) & (columns >= 0)
                places = np.maximum(rows, 0) * area.shape[1] + np.maximum(columns, 0)
                if block.valid is not None:
                    valid &= block.valid.take(places)
                pixels = block.pixels.reshape(area.size, -1).take(places, axis=0)
                return Block(pixels, valid)

            def read(window: Window) -> Block:
                tiles = (tile & self.raster.window for tile in window.cells(*self.raster.chunk))
                blocks = (warped(tile).at(tile) for tile in tiles)
                return pasted(window, blocks, selection, self.raster.dtype)

            yield read

    def _nearest(self, tile: Window) -> tuple[Window, HostArray, HostArray]:
        """An area of the source, and the row and column in it of each pixel; -1 for none."""
        grid, stored = self.raster.georeference, self._source.raster
        area = Window(0, 0, 0, 0)
        if (outline := _outline(tile, grid, stored.georeference)).size:
            (left, top), (right, bottom) = outline.min(axis=1), outline.max(axis=1)
            area = Window(*map(math.floor, (top, left, bottom, right))).grown(2) & stored.window
        if not area.size:
            nowhere = np.full(tile.shape, -1)
            return Window(0, 0, 1, 1), nowhere, nowhere
        start, end = shifted(stored.georeference, area), shifted(grid, tile)
        (a, b, c), (d, e, f), _ = np.linalg.solve(_matrix(start), _matrix(end)).tolist()
        if start.same_crs(end):  # an affine map needs no warper, and is exact
            y, x = (centers + 0.5 for centers in np.ogrid[: tile.shape[0], : tile.shape[1]])
            rows = np.floor((e * y + f + 1e-9) + (d * x if d else 0)).astype(np.intp)
            columns = np.floor((a * x + c + 1e-9) + (b * y if b else 0)).astype(np.intp)
            rows[rows >= area.shape[0]] = columns[columns >= area.shape[1]] = -1
            return area, rows, columns
        places = np.full(tile.shape, -1, np.int32)
        warp.reproject(
            np.arange(area.size, dtype=np.int32).reshape(area.shape),
            places,
            src_transform=Affine(*_matrix(start).flat[:6]),
            src_crs=start.crs,
            dst_transform=Affine(*_matrix(end).flat[:6]),
            dst_crs=end.crs,
            dst_nodata=-1,
        )
        return area, *np.divmod(places, area.shape[1])
