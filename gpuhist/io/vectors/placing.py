"""From shapes in any CRS to the pixel coordinates of a raster."""

import warnings
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyproj
import shapely
from shapely import GeometryType

from gpuhist.core.blocks import HostArray
from gpuhist.errors import GridError, InputError, Notice
from gpuhist.io.georeference import Georeference
from gpuhist.io.vectors.features import Features
from gpuhist.io.vectors.outlines import Outlines

# Of a pixel. A centre that lies on an edge goes to just one side of it, whatever the rounding.
_NUDGE = 2.0**-20, 2.0**-21
_LONGEST_EDGE = 1000  # metres; an edge bends in another CRS, and one this long by centimetres
_EARTH_RADIUS = 6.371e6


class Grid(Protocol):
    """What is needed of a raster."""

    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def georeference(self) -> Georeference: ...


class Parts(NamedTuple):
    """Single geometries, and the number of the shape that each is a part of, in order."""

    shapes: HostArray
    owners: HostArray

    def where(self, chosen: HostArray) -> "Parts":
        return Parts(self.shapes[chosen], self.owners[chosen])

    @property
    def points(self) -> "Parts":
        return self.where(shapely.get_type_id(self.shapes) == GeometryType.POINT)

    @property
    def polygons(self) -> "Parts":
        return self.where(shapely.get_type_id(self.shapes) == GeometryType.POLYGON)


def single_parts(shapes: HostArray) -> Parts:
    """Without missing and empty shapes."""
    owners = np.arange(len(shapes))
    while (shapely.get_type_id(shapes) >= GeometryType.MULTIPOINT).any():
        shapes, index = shapely.get_parts(shapes, return_index=True)
        owners = owners[index]
    return Parts(shapes, owners).where(shapely.get_num_coordinates(shapes) > 0)


def areas_on(features: Features, raster: Grid) -> Outlines:
    """The polygons of zones or of a boundary, of which some must lie on the raster."""
    parts = single_parts(features.shapes)
    polygons = parts.polygons
    if not len(polygons.shapes):
        found = "only points or lines; buffer them first" if len(parts.shapes) else "it is empty"
        raise InputError(f"{features.name} holds no polygons: {found}")
    if others := len(np.setdiff1d(parts.owners, polygons.owners)):
        message = f"{others:,} of the shapes in {features.name} are not polygons, and are left out"
        warnings.warn(message, Notice, stacklevel=2)
    outlines = Placement(features, raster).outlines(polygons)
    if not len(outlines):
        raise nothing_on(features, raster)
    return outlines


def nothing_on(features: Features, raster: Grid) -> GridError:
    return GridError(
        f"nothing in {features.name} lies on a pixel of {raster.name}; check that they are of "
        "one place, and that each has the right CRS"
    )


class Placement:
    """The way from a layer's coordinates to a raster's columns and rows."""

    def __init__(self, features: Features, raster: Grid) -> None:
        self._raster, where = raster, raster.georeference
        self._own, self._crs = _crs_of_both(features, raster)
        self._to_ground = np.reshape([*(where.transform or (1, 0, 0, 0, 1, 0)), 0, 0, 1], (3, 3))
        height, width = raster.shape
        corners = self._to_ground @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
        eastings, northings, _ = corners
        self._bounds = eastings.min(), northings.min(), eastings.max(), northings.max()
        self._transformer = None
        if self._own and not self._own.equals(self._crs, ignore_axis_order=True):
            try:
                self._transformer = pyproj.Transformer.from_crs(
                    self._own, self._crs, always_xy=True
                )
            except pyproj.exceptions.ProjError:
                raise GridError(
                    f"there is no way from the CRS of {features.name} ({self._own.name}) to that "
                    f"of {raster.name} ({self._crs.name}); give both the right one"
                ) from None

    def pixels(self, points: Parts) -> tuple[HostArray, HostArray]:
        """The (row, column) of those points that lie on the raster, and their owners."""
        ground = self._reprojected(shapely.get_coordinates(points.shapes))
        if self._crs and self._crs.is_geographic:
            west = self._bounds[0]
            with np.errstate(invalid="ignore"):
                ground[:, 0] -= np.floor((ground[:, 0] - west) / self._turn) * self._turn
        places = np.floor(self._in_pixels(ground)[:, ::-1])
        on = ((places >= 0) & (places < self._raster.shape)).all(axis=1)
        return places[on].astype(np.int64), points.owners[on]

    def outlines(self, polygons: Parts) -> Outlines:
        """Those whose boxes hold a pixel's centre. They need not be valid."""
        if self._transformer:
            polygons = self._nearby(polygons)
            polygons = Parts(shapely.transform(polygons.shapes, self._reprojected), polygons.owners)
        if self._crs and self._crs.is_geographic:
            polygons = self._around_the_globe(polygons)
        rings, ring_owners = shapely.get_rings(polygons.shapes, return_index=True)
        points = self._in_pixels(shapely.get_coordinates(rings))
        ring_starts = np.concatenate([[0], np.cumsum(shapely.get_num_coordinates(rings))])
        firsts = np.searchsorted(ring_owners, np.arange(len(polygons.shapes) + 1))
        starts = ring_starts[firsts[:-1]]
        least, most = (edge.reduceat(points, starts)[:, ::-1] for edge in (np.minimum, np.maximum))
        edges = np.hstack([least, most])
        finite = np.isfinite(edges).all(axis=1, keepdims=True)
        boxes = np.ceil(np.where(finite, edges, 0) - 0.5).clip(0, self._raster.shape * 2)
        outlines = Outlines(
            points=points,
            ring_starts=ring_starts,
            rings=np.column_stack([firsts[:-1], firsts[1:]]),
            boxes=boxes.astype(np.int64),
            owners=polygons.owners,
        )
        return outlines[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]

    @property
    def _turn(self) -> float:
        """360 degrees, in the raster's unit."""
        return float(2 * np.pi / self._crs.axis_info[0].unit_conversion_factor)

    def _reprojected(self, points: HostArray) -> HostArray:
        if self._transformer is None:
            return points
        return np.column_stack(self._transformer.transform(*points.T))

    def _in_pixels(self, ground: HostArray) -> HostArray:
        inverse = np.linalg.inv(self._to_ground[:2, :2])
        with np.errstate(invalid="ignore"):  # a point that the CRS cannot hold is infinite
            pixels: HostArray = (ground - self._to_ground[:2, 2]) @ inverse.T + _NUDGE
        return pixels

    def _nearby(self, polygons: Parts) -> Parts:
        """Cut to the raster's surroundings, since far places may have no place in its CRS, and
        with edges so short that they stay straight there."""
        assert self._transformer
        unit = self._own.axis_info[0].unit_conversion_factor
        longest = _LONGEST_EDGE / (unit * _EARTH_RADIUS if self._own.is_geographic else unit)
        west, south, east, north = self._transformer.transform_bounds(
            *self._bounds, direction="INVERSE"
        )
        shapes = polygons.shapes.copy()
        if np.isfinite([west, south, east, north]).all() and self._crs.is_projected:
            # Across the antimeridian, west is the greater.
            spans = [(west, east)] if west < east else [(west, 360), (-360, east)]
            margin = max(north - south, longest) / 4
            boxes = [
                shapely.box(left - margin, south - margin, right + margin, north + margin)
                for left, right in spans
            ]
            around = shapely.union_all(boxes)
            shapely.prepare(around)
            envelopes = shapely.envelope(shapes)
            shapes[~shapely.intersects(around, envelopes)] = None
            cut = ~shapely.covers(around, envelopes)
            shapes[cut] = shapely.intersection(shapely.make_valid(shapes[cut]), around)
        pieces = single_parts(shapes).polygons
        long = shapely.length(pieces.shapes) > longest
        # GEOS would mend an invalid polygon as it adds points, and drop half of a bow tie.
        pieces.shapes[long] = shapely.segmentize(shapely.make_valid(pieces.shapes[long]), longest)
        short = single_parts(pieces.shapes).polygons
        return Parts(short.shapes, polygons.owners[pieces.owners[short.owners]])

    def _around_the_globe(self, polygons: Parts) -> Parts:
        """With copies a turn away, for longitudes that run from 0 to 360 on one side alone."""
        west, _, east, _ = self._bounds
        left, _, right, _ = shapely.bounds(polygons.shapes).T
        copies = [polygons]
        for shift in (-self._turn, self._turn):
            shapes, owners = polygons.where((left + shift < east) & (right + shift > west))
            copies.append(Parts(shapely.transform(shapes, np.array([shift, 0]).__add__), owners))
        together = Parts(*map(np.concatenate, zip(*copies, strict=True)))
        return together.where(np.argsort(together.owners, kind="stable"))


def _crs_of_both(features: Features, raster: Grid) -> tuple[Any, Any]:
    """If neither has one, the shapes are taken to be in the raster's coordinates."""
    where = raster.georeference
    own = pyproj.CRS(features.crs) if features.crs else None
    if own and own.name.lower().startswith("undefined"):  # how a GeoPackage has none
        own = None
    if (own or where.gcps) and not (where.crs and where.transform):
        raise GridError(
            f"{raster.name} lacks a CRS or a transform, so {features.name} has no place on it; "
            "georeference it, or give shapes without a CRS, in its own coordinates"
        )
    crs = pyproj.CRS(where.crs) if where.crs else None
    if crs and not own and not crs.is_engineering:
        code = ":".join(crs.to_authority() or ()) or crs.name
        raise GridError(
            f"{features.name} has no CRS; give it one, with ogr2ogr -a_srs or set_crs: {code} if "
            f"its coordinates are those of {raster.name}, or EPSG:4326 for longitude and latitude"
        )
    return own, crs
