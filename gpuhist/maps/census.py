"""The pass behind `stats` and `evaluate`: a map's pixels by zone, class and true class."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuhist.core.blocks import Block, HostArray, Window
from gpuhist.engine import plan
from gpuhist.engine.runners import runner_for
from gpuhist.engine.runners.base import Channel, Client, Progress
from gpuhist.errors import InputError
from gpuhist.io.area import row_areas
from gpuhist.io.meaning.validity import Selection, all_of
from gpuhist.io.read.arrays import Held
from gpuhist.io.read.opening import CLASS_MAP, open_mosaic
from gpuhist.io.read.source import Raster, Reader, Source
from gpuhist.io.storage.listing import names_files
from gpuhist.io.write.sink import Legend
from gpuhist.maps.class_map import ClassMap, open_class_map
from gpuhist.maps.counts import Coded, Counts, check_few

if TYPE_CHECKING:
    from gpuhist.io.vectors.outlines import Outlines
    from gpuhist.io.vectors.samples import Samples

EVERYWHERE = -2  # the zone that is the whole map; -1 is outside all zones


def open_operand(given: Any, name: str, within: Any = None, may_be_rgb: bool = False) -> ClassMap:
    """A class map from files or an array."""
    source: Source
    if not names_files(given):
        source = Held(given, CLASS_MAP, name).georeferenced()
    elif may_be_rgb:
        source = open_mosaic(given, CLASS_MAP, as_colors=False)
    else:
        return _restricted(open_class_map(given), within)
    raster, selection = source.raster, Selection.of_data(source.raster.roles)
    if len(selection.bands) == 1 and raster.files:
        return _restricted(open_class_map(given), within)
    is_rgb = len(selection.bands) == 3 and raster.dtype.kind in "iu"
    if len(selection.bands) != 1 and not (is_rgb and may_be_rgb):
        otherwise = "or 8-bit RGB" if may_be_rgb else "not colours"
        raise InputError(f"{raster.name} must be one band of class numbers, {otherwise}")
    return _restricted(ClassMap(source, selection, Legend({}, {}), has_identities=False), within)


def _restricted(classes: ClassMap, within: Any) -> ClassMap:
    if within is None:
        return classes
    from gpuhist.io.read.within import Area, Inside

    return classes._replace(source=Inside(classes.source, Area(within, classes.source.raster)))


class Operand(NamedTuple):
    """A map as tasks need it."""

    source: Source
    selection: Selection


@dataclass(frozen=True)
class Census:
    """What to count. The maps share a grid, and `samples` take the place of a second one."""

    maps: tuple[Operand, ...]
    samples: "Samples | None" = None
    zones: "Outlines | None" = None
    everywhere: bool = True  # whether the whole map is counted, as well as any zones

    @property
    def raster(self) -> Raster:
        return self.maps[0].source.raster

    @property
    def row_areas(self) -> HostArray | None:
        """Points stand for no area."""
        if self.samples is not None and len(self.samples.points):
            return None
        return row_areas(self.raster.georeference, self.raster.shape)

    def take(self, client: Client | None, memory: int | str | None, progress: Progress) -> Counts:
        rasters = [own.source.raster for own in self.maps]
        if not all(raster.files for raster in rasters):  # arrays stay where they are
            client = None
        # The one that is least free in how it is read sets the windows.
        lead = max(rasters, key=lambda r: (bool(r.files), r.sequential, r.block_shape[1]))
        runner = runner_for(client, memory, sum(map(plan.task_bytes, rasters)))
        shape = lead.shape if lead.sequential else plan.task_shape(lead, runner.workers)
        windows = [window for window in lead.window.split(*shape) if self._wanted(window).size]

        areas = self.row_areas
        varies = areas is not None and bool(np.ptp(areas))
        work = _Task(self, lead.block_shape, lead.chunk, areas if varies else None)
        advance = progress("Counting", sum(window.size for window in windows))
        parts = runner.total(work, windows, advance) if windows else []
        counts = Counts.merged(parts, len(self._names))
        for which, name in enumerate(self._names):
            check_few(np.unique(counts.keys[:, 1 + which]), name)
        if areas is None or varies:
            return counts
        return counts._replace(areas=counts.pixels * areas[0])

    @property
    def _names(self) -> list[str]:
        names = [own.source.raster.name for own in self.maps]
        return names if self.samples is None else [*names, self.samples.name]

    def _near(self, window: Window) -> "Census":
        samples = None if self.samples is None else self.samples.near(window)
        zones = None if self.zones is None else self.zones.near(window)
        return replace(self, samples=samples, zones=zones)

    def _wanted(self, window: Window) -> Window:
        """The part of a window in which there may be something to count."""
        near = self._near(window)
        if near.samples is not None:
            window &= near.samples.window
        if near.zones is not None and not self.everywhere:
            window &= near.zones.window
        if window.size and all(own.source.overlaps(window) for own in self.maps):
            return window
        return Window(0, 0, 0, 0)


@dataclass(frozen=True)
class _Task:
    census: Census
    block_shape: tuple[int, int]
    chunk: tuple[int, int]
    row_areas: HostArray | None  # only if they differ

    def __call__(self, window: Window, channel: Channel) -> list[Counts]:
        census = self.census._near(window)
        parts: list[Counts] = []
        with ExitStack() as stack:
            readers = [stack.enter_context(own.source.open(own.selection)) for own in census.maps]
            for whole in window.split(*self.block_shape):
                channel.check()
                if (wanted := census._wanted(whole)).size:
                    part = wanted.snapped(*self.chunk) & whole
                    parts += self._count(census._near(part), readers, part)
                channel.advance(whole.size)
        return [Counts.merged(parts, len(census._names))]

    def _count(self, census: Census, readers: list[Reader], window: Window) -> Iterator[Counts]:
        blocks = [read(window) for read in readers]
        planes = list(map(_plane, blocks, census._names))
        tests = [block.valid for block in blocks if block.valid is not None]
        if (samples := census.samples) is None:
            yield from self._by_zone(census, window, planes, all_of(tests))
            return
        if len(samples.polygons):
            owners = samples.owners(window, with_points=False)
            yield from self._by_zone(
                census, window, [*planes, owners], all_of([*tests, owners >= 0])
            )
        if len(samples.points):
            yield from _at_points(census, window, planes[0], blocks[0].validity())

    def _by_zone(
        self, census: Census, window: Window, planes: list[HostArray], valid: HostArray | None
    ) -> Iterator[Counts]:
        def areas_of(part: Window) -> HostArray | None:
            return None if self.row_areas is None else self.row_areas[part.top : part.bottom]

        if valid is not None and not valid.any():
            return
        coded = Coded.of(planes, valid, census._names)
        if census.everywhere:
            yield coded.counted(np.array([EVERYWHERE]), None, areas_of(window))
        if census.zones is not None:
            for part, places, owners in census.zones.layers(window, coded.most_zones):
                counts = coded.crop(part.within(window)).counted(owners, places, areas_of(part))
                yield counts.where(counts.zones >= 0)


def _at_points(
    census: Census, window: Window, plane: HostArray, valid: HostArray
) -> Iterator[Counts]:
    """Each point counts, however many share a pixel."""
    assert census.samples
    points = census.samples.points
    rows, columns, owners = (points - (window.top, window.left, 0)).T
    zones = [np.full(len(points), EVERYWHERE)]
    for part, places, zone_at in census.zones.layers(window) if census.zones else ():
        everywhere = np.zeros(window.shape, places.dtype)  # the first place is no zone's
        everywhere[part.within(window)] = places
        zones.append(zone_at[everywhere[rows, columns]])
    for zone in zones:
        keys = np.column_stack([zone, plane[rows, columns], owners]).astype(np.float64)
        counts = Counts(keys, np.ones(len(keys), np.int64), np.zeros(len(keys)))
        yield counts.where(valid[rows, columns] & (zone != -1))


def _plane(block: Block, name: str) -> HostArray:
    """Class numbers, or the hex codes of colours."""
    pixels: HostArray = block.pixels
    if pixels.shape[-1] == 1:
        return pixels[..., 0]
    used = pixels if block.valid is None or pixels.dtype == np.uint8 else pixels[block.valid]
    if used.size and not 0 <= used.min() <= used.max() <= 255:
        raise InputError(f"{name} must be one band of class numbers, or 8-bit RGB")
    red, green, blue = (pixels[..., band].astype(np.uint32) for band in range(3))
    return red << 16 | green << 8 | blue
