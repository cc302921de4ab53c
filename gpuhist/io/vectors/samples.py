"""Points and polygons of known class on a raster's grid: for training, and as the truth."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuhist.core.blocks import HostArray, Window
from gpuhist.core.settings import MAX_CLASSES
from gpuhist.errors import InputError, Notice, OptionError
from gpuhist.io.vectors.features import Features, read_features
from gpuhist.io.vectors.outlines import Outlines, window_around

if TYPE_CHECKING:
    from gpuhist.io.vectors.placing import Grid


@dataclass(frozen=True)
class Samples:
    """A sample's owner is its class's place in `numbers`."""

    name: str
    files: tuple[str, ...]
    numbers: tuple[int, ...]  # of the classes, ascending
    names: tuple[str, ...] | None  # if the field holds names
    totals: tuple[int, ...]  # each class's shapes
    off_image: tuple[int, ...]  # those of them that lie on no pixel
    polygons: Outlines
    points: HostArray  # rows of (row, column, owner)

    def near(self, window: Window) -> "Samples":
        places = self.points[:, :2]
        inside = ((places >= window[:2]) & (places < window[2:])).all(axis=1)
        return replace(self, polygons=self.polygons.near(window), points=self.points[inside])

    @property
    def boxes(self) -> HostArray:
        """Each sample's window, as a row."""
        places = self.points[:, :2]
        return np.vstack([self.polygons.boxes, np.hstack([places, places + 1])])

    @property
    def window(self) -> Window:
        return window_around(self.boxes)

    def windows(self, rows: int, columns: int) -> list[Window]:
        """For each cell of this shape that has samples, the least window around them in it."""
        found: dict[Window, Window] = {}
        for box in (Window(*edges) for edges in self.boxes.tolist()):
            for cell in box.cells(rows, columns):
                found[cell] = Window.around([box & cell, found.get(cell, box & cell)])
        return [found[cell] for cell in sorted(found)]

    def owners(self, window: Window, with_points: bool = True) -> HostArray:
        """Each pixel's owner. It is negative where there is no sample, or samples disagree."""
        none, several = -1, -2
        found = np.full(window.shape, none, np.int16)
        for layer in self.polygons.layers(window):
            held, new = found[layer.window.within(window)], layer.owners.astype(np.int16)
            new = new[layer.places]
            np.copyto(held, np.where(held == none, new, several), where=new != none)
        if with_points:
            rows, columns, owners = (self.near(window).points - (window.top, window.left, 0)).T
            before = found[rows, columns]
            found[rows, columns] = owners
            differ = (found[rows, columns] != owners) | ((before != none) & (before != owners))
            found[rows[differ], columns[differ]] = several
        return found

    def read(self, window: Window) -> HostArray:
        """Class numbers, with 0 for unknown."""
        numbers: HostArray = np.array([*self.numbers, 0, 0], np.uint8)[self.owners(window)]
        return numbers


def read_samples(
    given: Any, field: str | None, raster: "Grid", role: str, any_numbers: bool = False
) -> Samples:
    """Numbers in `field` are kept, and names are numbered in sorted order. A sample with no value
    is left out, and so is one of class 0 unless `any_numbers` may be classes."""
    features = read_features(given, role)
    from gpuhist.io.vectors import placing

    field = _chosen_field(features, field)
    values = _class_values(features.columns[field].to_pylist(), f"{field!r} of {features.name}")
    if not any_numbers:
        values = [value or None for value in values]
    classes = sorted({value for value in values if value is not None})
    named = any(isinstance(value, str) for value in classes)
    numbers = list(range(1, len(classes) + 1)) if named else classes
    if not classes or len(classes) > MAX_CLASSES:
        raise InputError(
            f"{field!r} of {features.name} has {len(classes):,} distinct values, and classes must "
            f"be 1 to {MAX_CLASSES}; choose the field that holds them: {_fields(features)}"
        )
    if not any_numbers and not 1 <= numbers[0] <= numbers[-1] <= MAX_CLASSES:
        raise InputError(
            f"{field!r} of {features.name} runs from {numbers[0]} to {numbers[-1]}; number the "
            f"classes from 1 to {MAX_CLASSES}, or name them"
        )
    place_of = {value: place for place, value in enumerate(classes)}
    owners = np.array([place_of.get(value, -1) for value in values], np.int64)

    parts = placing.single_parts(features.shapes)
    parts = parts.where(owners[parts.owners] >= 0)
    points, polygons = parts.points, parts.polygons
    usable = np.union1d(points.owners, polygons.owners)
    if not len(usable):
        raise InputError(f"{features.name} holds no points or polygons; buffer lines first")
    if unusable := len(owners) - len(usable):
        message = f"{unusable:,} of the samples in {features.name} have no class, or are neither"
        warnings.warn(f"{message} points nor polygons, and are left out", Notice, stacklevel=2)
    placement = placing.Placement(features, raster)
    outlines, (pixels, point_shapes) = placement.outlines(polygons), placement.pixels(points)
    on_image = np.union1d(outlines.owners, point_shapes)
    if not len(on_image):
        raise placing.nothing_on(features, raster)
    totals, found = (np.bincount(owners[s], minlength=len(classes)) for s in (usable, on_image))
    outlines = replace(outlines, owners=owners[outlines.owners])
    return Samples(
        name=features.name,
        files=features.files,
        numbers=tuple(numbers),
        names=tuple(classes) if named else None,
        totals=tuple(totals.tolist()),
        off_image=tuple((totals - found).tolist()),
        polygons=outlines[np.argsort(outlines.owners, kind="stable")],
        points=np.column_stack([pixels, owners[point_shapes]]),
    )


def _fields(features: Features) -> str:
    return ", ".join(features.columns.column_names)


def _chosen_field(features: Features, field: str | None) -> str:
    names: list[str] = features.columns.column_names
    if field in names:
        return str(field)
    alike = [name for name in names if field is None or name.lower() == str(field).lower()]
    if len(alike) == 1 and alike[0].lower() not in ("fid", "ogc_fid", "index"):
        return alike[0]
    cause = "needs `field`, to say where its classes are" if field is None else f"has no {field!r}"
    raise OptionError(f"{features.name} {cause}; its fields are {_fields(features)}")


def _class_values(values: list[Any], name: str) -> list[Any]:
    """All whole numbers or all names, with None for a gap. Text that is all digits is numbers."""
    values = [value.strip() or None if isinstance(value, str) else value for value in values]
    values = [None if value != value else value for value in values]  # NaN
    given = [value for value in values if value is not None]
    if all(isinstance(value, str) for value in given):
        if not all(re.fullmatch(r"-?\d+", value) for value in given):
            return values
    elif odd := [v for v in given if not (isinstance(v, int | float) and float(v).is_integer())]:
        raise InputError(f"{name} holds {odd[0]}; classes are whole numbers or names")
    return [None if value is None else int(value) for value in values]
