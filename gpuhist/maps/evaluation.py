"""Comparing a class map with the truth: another raster, or points and polygons."""

import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from gpuhist.errors import InputError, Notice, OptionError
from gpuhist.io.read.source import Raster, Source
from gpuhist.io.vectors.features import is_vector
from gpuhist.maps.census import EVERYWHERE, Census, Operand, open_operand
from gpuhist.maps.counts import Counts
from gpuhist.maps.metrics import Scores, scores
from gpuhist.maps.zones import names_of, read_zones, table_of

Ignored = float | str | Iterable[Any] | None


class Comparison:
    """The census that `evaluate` needs, and the scores of its counts."""

    def __init__(
        self,
        labels: Any,
        truth: Any,
        *,
        field: str | None,
        ignore: Ignored,
        zones: Any,
        within: Any,
    ) -> None:
        self._map = open_operand(labels, "the labels", within)
        ours, raster = Operand(self._map.source, self._map.selection), self._map.source.raster
        self._is_color = False
        self._truth_names: Mapping[int, str]
        if field is not None or is_vector(truth):
            from gpuhist.io.vectors.samples import read_samples

            samples = read_samples(truth, field, raster, "truth", any_numbers=True)
            self._truth_names = dict(zip(samples.numbers, samples.names or (), strict=False))
            self.census = Census((ours,), samples)
        else:
            theirs = open_operand(truth, "the truth", may_be_rgb=True)
            self._truth_names, self._is_color = (
                theirs.legend.names,
                len(theirs.selection.bands) == 3,
            )
            self.census = Census((ours, Operand(_on_grid(theirs.source, raster), theirs.selection)))
        self._ignored = _ignored(ignore, self._is_color, self._truth_names)
        self.zones = None if zones is None else read_zones(zones, raster)
        if self.zones:
            self.census = replace(self.census, zones=self.zones.outlines)

    def scores(self, counts: Counts, match: str | None) -> Scores:
        counts = self._compared(counts)
        whole = counts.where(counts.zones == EVERYWHERE)
        labels, rows = np.unique(whole.classes(0), return_inverse=True)
        truths, columns = np.unique(whole.classes(1), return_inverse=True)
        table = np.zeros((len(labels), len(truths)), np.int64)
        table[rows, columns] = whole.pixels
        has_areas, areas = self.census.row_areas is not None, np.zeros(table.shape)
        areas[rows, columns] = whole.areas

        found = scores(
            table,
            labels,
            truths,
            match=match or ("none" if self._map.has_identities else "one"),
            label_names=self._map.legend.names,
            truth_names=self._truth_names,
            areas=areas if has_areas else None,
        )
        listed = counts.where(counts.zones >= 0) if self.zones else whole
        listed = listed.where(np.lexsort(listed.keys.T[[1, 2, 0]]))
        classes = {
            "truth": listed.classes(1),
            "truth_name": names_of(listed.classes(1), self._truth_names),
            "class": listed.classes(0),
            "name": names_of(listed.classes(0), self._map.legend.names),
        }
        return replace(found, pairs=table_of(listed, classes, self.zones, has_areas))

    def _compared(self, counts: Counts) -> Counts:
        """Without what is left out, and with the truth's own numbers."""
        counts = counts.where(counts.classes(0) != 0)
        truths = counts.keys[:, 2]
        if samples := self.census.samples:
            truths[:] = np.take(samples.numbers, counts.classes(1))
            missed, cause = sum(samples.off_image), "lie off the map"
            if not len(samples.polygons):
                missed += len(samples.points) - int(counts.pixels[counts.zones < 0].sum())
                cause += " or on nodata"
            if missed:
                message = f"{missed:,} of the samples in {samples.name} {cause}, and are left out"
                warnings.warn(message, Notice, stacklevel=4)
        counts = counts.where(~np.isin(truths, list(self._ignored)))
        if not len(counts.pixels):
            raise InputError("there are no valid pixels to compare; check nodata and `ignore`")
        if self._is_color:
            counts.keys[:, 2] = np.unique(counts.keys[:, 2], return_inverse=True)[1] + 1
        return counts


def _on_grid(truth: Source, ours: Raster) -> Source:
    """The truth with the map's pixels, by nearest neighbour."""
    theirs = truth.raster
    first, second = ours.georeference, theirs.georeference
    if not (first.transform and second.transform):
        if ours.shape != theirs.shape:
            raise InputError(
                f"{ours.name} is {ours.shape}, but {theirs.name} is {theirs.shape}, and without a "
                "transform in each they cannot be matched; give them one size"
            )
        return truth
    if ours.shape == theirs.shape and (not (first.crs and second.crs) or first.same_crs(second)):
        corners = np.array([[0, 0, 1], [ours.shape[1], 0, 1], [0, ours.shape[0], 1]]).T
        apart = np.abs(np.subtract(first.transform, second.transform).reshape(2, 3) @ corners).max()
        if apart <= np.hypot(first.transform[0], first.transform[3]) / 2:
            return truth
    from gpuhist.io.read.layers import resampled_onto

    elsewhere = f"{ours.name} and {theirs.name} lie in different places; check each CRS"
    return resampled_onto(ours, truth, elsewhere)


def _ignored(ignore: Any, is_color: bool, names: Mapping[int, str]) -> set[float]:
    if ignore is None:
        return set()
    listed: list[Any] = [ignore] if isinstance(ignore, Real | str) else list(ignore)
    if is_color and len(listed) == 3 and all(isinstance(item, Real) for item in listed):
        listed = [listed]
    found: set[float] = set()
    for item in listed:
        if isinstance(item, str) and item in names.values():
            found.update(number for number, name in names.items() if name == item)
        elif isinstance(item, str) and re.fullmatch("#[0-9a-fA-F]{6}", item) and is_color:
            found.add(int(item[1:], 16))
        elif np.asarray(item).shape == (3,) and is_color:
            found.add(int(np.dot(item, (1 << 16, 1 << 8, 1))))
        elif isinstance(item, Real) and (item == 0 or not is_color):
            found.add(float(item))
        else:
            kind = ", ".join(names.values()) or "class numbers (in a palette image, its indices)"
            if is_color:
                kind = 'colours, such as "#9b9b9b"'
            raise OptionError(f"`ignore` cannot hold {item!r}: the truth is {kind}")
    return found
