"""The classes of a map in each zone."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuhist.core.blocks import HostArray
from gpuhist.errors import InputError, Notice
from gpuhist.io.area import pixel_area
from gpuhist.io.read.source import Raster
from gpuhist.io.vectors.features import Features, read_features
from gpuhist.maps.census import Census, Operand, open_operand
from gpuhist.maps.counts import Counts
from gpuhist.maps.tables import Table

if TYPE_CHECKING:
    from gpuhist.io.vectors.outlines import Outlines


class Zones(NamedTuple):
    features: Features
    outlines: "Outlines"


def read_zones(given: Any, raster: Raster) -> Zones:
    features = read_features(given, "zones")
    from gpuhist.io.vectors.placing import areas_on

    return Zones(features, areas_on(features, raster))


class ZoneStats:
    """The census that `stats` needs, and the table of its counts."""

    def __init__(self, classes: Any, zones: Any, within: Any) -> None:
        self._map = open_operand(classes, "the map", within)
        self.zones = None if zones is None else read_zones(zones, self._map.source.raster)
        self.census = Census(
            maps=(Operand(self._map.source, self._map.selection),),
            zones=self.zones.outlines if self.zones else None,
            everywhere=not self.zones,
        )

    def table(self, counts: Counts) -> Table:
        raster = self.census.raster
        if not raster.files:  # labels in memory have no other way to mark nodata
            counts = counts.where(counts.classes(0) != 0)
        if not len(counts.pixels):
            place = f" in {self.zones.features.name}" if self.zones else ""
            raise InputError(f"{raster.name} has no valid pixels{place}; check its nodata")
        has_areas = self.census.row_areas is not None
        if not has_areas and raster.files:
            warnings.warn(pixel_area(raster.georeference, raster.shape).note, Notice, stacklevel=3)
        classes = counts.classes(0)
        columns = {"class": classes, "name": names_of(classes, self._map.legend.names)}
        return table_of(counts, columns, self.zones, has_areas)


def names_of(classes: HostArray, names: Mapping[Any, str]) -> HostArray:
    distinct, places = np.unique(classes, return_inverse=True)
    return np.array([names.get(value) for value in distinct.tolist()], object)[places]


def table_of(
    counts: Counts, classes: Mapping[str, HostArray], zones: Zones | None, has_areas: bool
) -> Table:
    """A row's share is of its zone's valid pixels."""
    counted, places = np.unique(counts.zones, return_inverse=True)
    if zones and (lacking := len(zones.features.shapes) - len(counted)):
        warnings.warn(
            f"No rows for {lacking:,} of the {len(zones.features.shapes):,} zones in "
            f"{zones.features.name}: no valid pixel has its centre in them",
            Notice,
            stacklevel=4,
        )
    columns = {
        **classes,
        "pixels": counts.pixels,
        "share": counts.pixels / np.bincount(places, counts.pixels)[places],
        "area_m2": counts.areas if has_areas else np.full(len(places), None),
    }
    return Table(columns, zones.features if zones else None, counts.zones)
