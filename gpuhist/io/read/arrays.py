"""Arrays as users hold them: NumPy, masked, CuPy, Dask and xarray."""

import operator
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from gpuhist.backends import holding, on_gpu
from gpuhist.core.blocks import Array, Block, Window
from gpuhist.core.settings import Settings
from gpuhist.errors import InputError, OptionError
from gpuhist.io.meaning import cf
from gpuhist.io.meaning.validity import Selection, to_block
from gpuhist.io.read import labelled
from gpuhist.io.read.axes import find_axes
from gpuhist.io.read.source import FileSource, Raster, Raw, RawReader, check_dtype, declare
from gpuhist.io.storage.listing import names_files


def is_lazy(array: object) -> bool:
    dask_array = sys.modules.get("dask.array")
    return dask_array is not None and isinstance(array, dask_array.Array)


def bare(image: Any) -> Any:
    """The NumPy, masked, CuPy or Dask array within."""
    if names_files(image):
        raise OptionError("this call takes an array; for files, use segment_file or distance_file")
    data = image.data if labelled.is_array(image) else image
    if on_gpu(data) or is_lazy(data) or isinstance(data, np.ma.MaskedArray):
        return data
    try:
        return np.asarray(data)
    except (TypeError, ValueError) as error:
        raise InputError(f"a {type(image).__name__} cannot be read as an image: {error}") from None


class Held(FileSource):
    """An array, a DataArray or a Dataset. Dask computes it on `client`, or as it is set to."""

    client: Any = None

    def __init__(self, image: Any, settings: Settings, name: str = "the image") -> None:
        bands = None
        if labelled.is_dataset(image):
            image, bands = labelled.as_bands(image, settings)
        self._labelled = image if labelled.is_array(image) else None
        # xarray may not have read its file yet, and then reads only what is indexed.
        self._data = data = bare(image) if self._labelled is None else image
        check_dtype(name, data.dtype)
        if data.size == 0:
            raise InputError(f"{name} has no pixels: its shape is {data.shape}")
        if np.isnan(data.size):
            raise InputError("the Dask array's shape is unknown; call compute_chunk_sizes() first")
        dimensions = getattr(self._labelled, "dims", None)
        self._axes = axes = find_axes(
            name, data.shape, dimensions, settings.channel_axis, settings.select, stored=False
        )
        count = 1 if axes.band is None else data.shape[axes.band]
        if self._labelled is not None:
            self.once_stored_as = labelled.stored_dtype(image)
            bands = bands or labelled.bands(image, axes, settings.literal)
        chunks = getattr(data, "chunks", None)
        self.raster = Raster(
            name=name,
            shape=(data.shape[axes.y], data.shape[axes.x]),
            dtype=data.dtype,
            bands=bands or cf.bands(count, data.dtype, {}, None, settings.literal),
            chunk=(max(chunks[axes.y]), max(chunks[axes.x])) if chunks else (1, data.shape[axes.x]),
        )
        masks_itself = isinstance(getattr(data, "_meta", data), np.ma.MaskedArray)
        if masks_itself or not isinstance(settings.mask, str | None):
            self.raster = replace(self.raster, masked=True)
        self._mask = settings.mask if not isinstance(settings.mask, str) else None
        self._mask_values = settings.mask_values
        self._seen: dict[tuple[Window, ...], list[Raw]] = {}
        declare([self], settings, placed=labelled.is_placed(self._labelled))

    def georeferenced(self) -> "Held":
        """With its place on the ground, which takes GDAL and which array work does not need."""
        if self._labelled is not None:
            place = labelled.georeference(self._labelled, self._axes)
            self.raster = replace(self.raster, georeference=place)
        return self

    @cached_property
    def pixels(self) -> Any:
        """`(y, x, band)`, in the kind of array that came in."""
        return self._axes.arranged(bare(self._data)[self._axes.key()])

    @cached_property
    def mask(self) -> Any:
        """True at valid pixels, and held where they are; or None."""
        if (mask := self._mask) is None:
            return None
        if labelled.is_array(mask) and self._labelled is not None:
            mask = labelled.in_order(mask, self._labelled, self._axes)
        mask = bare(mask)
        if mask.shape != self.raster.shape:
            raise InputError(f"`mask` has shape {mask.shape}, but the image is {self.raster.shape}")
        values = self._mask_values or (0,)
        mask = mask.filled(values[0]) if isinstance(mask, np.ma.MaskedArray) else mask
        if mask.dtype != bool or self._mask_values:
            with holding(mask).session(mask):
                mask = reduce(operator.and_, (mask != value for value in values))
        return self.beside(mask)

    def beside(self, mask: Any) -> Any:
        if is_lazy(self.pixels):
            return mask
        return beside(mask.compute() if is_lazy(mask) else mask, self.pixels)

    def wrap(self, result: Any, nodata: int | None) -> Any:
        """A `(y, x)` result as the kind of array that came in."""
        if self._labelled is None:
            return result
        return labelled.like(self._labelled, self._axes, result, nodata)

    def look(self, windows: Sequence[Window]) -> Iterator[Raw]:
        """Windows on the host. Dask computes them together, and once."""
        key = tuple(windows)
        if key not in self._seen:
            self._seen[key] = self._fetch(windows)
        return iter(self._seen[key])

    def blocks(
        self, windows: Sequence[Window], selection: Selection
    ) -> Generator[Block, None, None]:
        selection = self.completed(selection, self.look)
        return (to_block(*raw, selection) for raw in self.look(windows))

    @contextmanager
    def open_raw(self) -> Iterator[RawReader]:
        yield lambda window: self._fetch([window])[0]

    def _fetch(self, windows: Sequence[Window]) -> list[Raw]:
        pieces = [
            (
                self._axes.arranged(bare(self._data[self._axes.key(*window.slices)])),
                None if self.mask is None else self.mask[window.slices],
            )
            for window in windows
        ]
        if is_lazy(pieces[0][0]):
            import dask

            (pieces,) = dask.compute(pieces, scheduler=self.client)
        return [(_on_host(pixels), None if m is None else _on_host(m)) for pixels, m in pieces]


def _on_host(array: Array) -> Any:
    home = holding(array)
    with home.session(array):
        return home.download(array.copy() if on_gpu(array) else array)


def beside(array: Any, other: Any) -> Any:
    """An array on the device of another."""
    if not on_gpu(other):
        return _on_host(array)
    if on_gpu(array) and array.device.id != other.device.id:
        array = _on_host(array)
    with holding(other).session(other):
        return holding(other).upload(array)
