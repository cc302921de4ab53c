"""Images that lie on top of one another: band files, and an image with its mask."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from gpuhist.core import buffers
from gpuhist.core.blocks import Block, HostArray, Window
from gpuhist.errors import GridError
from gpuhist.io.georeference import Georeference
from gpuhist.io.meaning.bands import Bands, role_of
from gpuhist.io.meaning.validity import Selection, all_of
from gpuhist.io.read import grids
from gpuhist.io.read.mosaic import Mosaic
from gpuhist.io.read.source import Raster, Reader, Source


class Stack(Source):
    """The parts' bands, in turn. A pixel is valid where it is in each part that is in use."""

    def __init__(self, parts: Sequence[Source], grid: Georeference | None = None) -> None:
        rasters = [part.raster for part in parts]
        self._parts = list(parts)
        if grid or not all(_same_pixels(raster, rasters[0]) for raster in rasters):
            grid = grid or grids.common_grid(rasters)
            extent = Window.around([grids.on_grid(part, grid)[1] for part in parts])
            self._parts = [Mosaic([part], grid, extent) for part in parts]
        # Each band's part, and its place there. A part's alpha masks it, and is no band.
        self._places = [
            (index, place)
            for index, raster in enumerate(rasters)
            for place in Selection.of_data(raster.roles).bands
        ]
        placed = [part.raster for part in self._parts]
        self.raster = replace(
            max(placed, key=lambda raster: raster.chunk[0] * raster.chunk[1]),
            name=f"the stack of {rasters[0].name} and {len(parts) - 1} more",
            dtype=np.result_type(*{raster.dtype for raster in rasters}),
            bands=_stacked_bands(rasters),
            masked=any(r.masked or "alpha" in r.roles for r in placed),
            sequential=any(raster.sequential for raster in placed),
            reader_bytes=sum(raster.reader_bytes for raster in placed),
            files=tuple(file for raster in rasters for file in raster.files),
            resampled=sum((raster.resampled for raster in placed), ()),
        )

    @contextmanager
    def open(self, selection: Selection) -> Iterator[Reader]:
        dtype, used = selection.working_dtype(self.raster.dtype), len(selection.bands)
        wanted = [self._places[band] for band in selection.bands + selection.shown]
        with ExitStack() as stack:
            readers = []
            for index in dict.fromkeys(index for index, _ in wanted):
                part = self._parts[index]
                outputs = [output for output, (own, _) in enumerate(wanted) if own == index]
                own = Selection.of_data(part.raster.roles)._replace(
                    bands=tuple(wanted[output][1] for output in outputs),
                    dtype=dtype,
                    shared=selection.shared,
                    findings=selection.findings if outputs[0] < used else None,
                )
                readers.append((stack.enter_context(part.open(own)), outputs))

            def read(window: Window) -> Block:
                pixels, tests = buffers.empty((*window.shape, len(wanted)), dtype), []
                for read_part, outputs in readers:
                    block = read_part(window)
                    for place, output in enumerate(outputs):
                        pixels[..., output] = block.pixels[..., place]
                    if block.valid is not None and outputs[0] < used:
                        tests.append(block.valid)
                return Block(pixels, all_of(tests))

            yield read


def on_pixels_of(image: Raster, source: Source, role: str) -> Source:
    """A raster on any grid, as one on the image's. `role` is what a message calls it."""
    if _same_pixels(source.raster, image):
        return source
    return resampled_onto(image, source, f"{role} {source.raster.name} lies outside {image.name}")


def resampled_onto(image: Raster, source: Source, if_apart: str) -> Source:
    """By nearest neighbour. `if_apart` is the error for two that share no ground."""
    grid = grids.grid_of(image)
    if not (grids.on_grid(source, grid)[1] & image.window).size:
        raise GridError(if_apart)
    return Mosaic([source], grid, image.window)


def _same_pixels(raster: Raster, other: Raster) -> bool:
    """Images without a transform are taken to match if they are of one size."""
    if raster.georeference.transform and other.georeference.transform:
        return grids.aligned_place(raster, other.georeference) == other.window
    if raster.shape != other.shape:
        raise GridError(
            f"{raster.name} is {raster.shape} and {other.name} is {other.shape}, and without a "
            "transform in each they cannot be matched; give them one size"
        )
    return True


def _stacked_bands(rasters: Sequence[Raster]) -> Bands:
    """A file of one band gives it the part of its name that the other files do not share."""
    stems = [re.findall(r"[^\W_]+|[\W_]+", PurePosixPath(r.name).stem) for r in rasters]
    if len(set(map(tuple, stems))) < len(stems):
        stems = [re.findall(r"[^\W_]+|[\W_]+", raster.name) for raster in rasters]
    start = _in_common(stems)
    end = _in_common([stem[start:][::-1] for stem in stems])
    bands = []
    for raster, stem in zip(rasters, stems, strict=True):
        own = [raster.bands[place] for place in Selection.of_data(raster.roles).bands]
        if len(own) == 1:
            name = "".join(stem[start : len(stem) - end] or stem)
            own = [own[0]._replace(name=name, role=role_of(name) or own[0].role)]
        bands += own
    return tuple(bands)


def _in_common(lists: Sequence[Sequence[str]]) -> int:
    """How many of their first items are the same in all."""
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))))


class Mask:
    """A raster on any grid, whose `values` mark nodata in an image, as far as it reaches."""

    def __init__(self, source: Source, values: Sequence[float], image: Raster) -> None:
        self._source, self._values = on_pixels_of(image, source, "the mask"), values
        self.raster = self._source.raster

    @contextmanager
    def open(
        self, shared: dict[Hashable, Any] | None = None
    ) -> Iterator[Callable[[Window], HostArray]]:
        """A reader of whether pixels are valid."""
        with self._source.open(Selection((0,), shared=shared)) as read:

            def valid(window: Window) -> HostArray:
                values, known = read(window)
                unmarked = np.all([values[..., 0] != value for value in self._values], axis=0)
                return np.asarray(unmarked if known is None else unmarked | ~known)

            yield valid

    def as_array(self, chunks: tuple[tuple[int, ...], ...] | None) -> Any:
        """The whole mask; with `chunks`, as a Dask array."""
        if chunks:
            import dask.array

            return dask.array.map_blocks(self._chunk, chunks=chunks, meta=np.empty((0, 0), bool))
        return self._read(self.raster.window)

    def _chunk(self, block_info: Any = None) -> HostArray:
        (top, bottom), (left, right) = block_info[None]["array-location"]
        return self._read(Window(top, left, bottom, right))

    def _read(self, window: Window) -> HostArray:
        valid = np.empty(window.shape, bool)
        with self.open() as read:
            for part in window.split(*self.raster.block_shape):
                valid[part.within(window)] = read(part)
        return valid


class Masked(Source):
    def __init__(self, source: Source, mask: Mask) -> None:
        self._source, self._mask = source, mask
        self.raster = replace(
            source.raster,
            masked=True,
            reader_bytes=source.raster.reader_bytes + mask.raster.reader_bytes,
            files=source.raster.files + mask.raster.files if source.raster.files else (),
        )

    def overlaps(self, window: Window) -> bool:
        return self._source.overlaps(window)

    def looks(self) -> Iterator[list[Window]]:
        return self._source.looks()

    @contextmanager
    def open(self, selection: Selection) -> Iterator[Reader]:
        with self._source.open(selection) as read, self._mask.open(selection.shared) as unmarked:

            def masked(window: Window) -> Block:
                pixels, valid = read(window)
                tests = [unmarked(window)] if valid is None else [unmarked(window), valid]
                return Block(pixels, all_of(tests))

            yield masked
