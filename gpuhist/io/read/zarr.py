"""An array in a Zarr store: bare, in an xarray or GeoZarr group, or the base of a pyramid."""

import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import zarr

from gpuhist.core.blocks import HostArray, Window
from gpuhist.core.locations import shown
from gpuhist.core.settings import MAX_BANDS, Settings
from gpuhist.io import zarr_georeference
from gpuhist.io.meaning import cf
from gpuhist.io.read.axes import find_axes
from gpuhist.io.read.source import FileSource, Raster, RawReader
from gpuhist.io.storage.access import reading
from gpuhist.io.zarr_store import find, open_node


class ZarrSource(FileSource):
    def __init__(self, location: str, settings: Settings) -> None:
        self._token = uuid.uuid4()
        with reading(shown(location)), warnings.catch_warnings():
            warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)  # about foreign files
            self._location, array, attributes, dimensions, sibling = find(location)
            name = shown(self._location)
            _opened(self._token).append(array)
            self._axes = axes = find_axes(
                name, array.shape, dimensions, settings.channel_axis, settings.select, stored=True
            )
            own = {"fill_value": _fill_value(array, settings.literal), **array.attrs}
            labels = (
                sibling(dimensions[axes.band]) if dimensions and axes.band is not None else None
            )
            count = 1 if axes.band is None else array.shape[axes.band]
            plane = (dimensions[axes.y], dimensions[axes.x]) if dimensions else ("y", "x")
            self.raster = Raster(
                name=name,
                shape=(array.shape[axes.y], array.shape[axes.x]),
                dtype=np.dtype(array.dtype).newbyteorder("="),
                bands=cf.bands(
                    min(count, MAX_BANDS + 1), array.dtype, own, labels, settings.literal
                ),
                chunk=(array.chunks[axes.y], array.chunks[axes.x]),
                georeference=zarr_georeference.read(attributes, plane, sibling),
                files=(self._location,),
                is_map="gpuhist_model" in own or "gpuhist_distance" in own,
            )

    @contextmanager
    def open_raw(self) -> Iterator[RawReader]:
        with reading(self.raster.name):
            if not (opened := _opened(self._token)):
                opened.append(open_node(self._location))
        array = opened[0]

        def read(window: Window) -> tuple[HostArray, None]:
            return self._axes.arranged(array[self._axes.key(*window.slices)]), None

        yield read


@lru_cache(maxsize=16)
def _opened(token: uuid.UUID) -> list[Any]:
    """A place for the array of one source, for all its readers in this process."""
    return []


def _fill_value(array: Any, literal: bool) -> float | None:
    """Zarr fills with 0 by default, which declares nothing. But in format 2, xarray and GDAL,
    who name the dimensions, write a fill value only for nodata."""
    if array.fill_value is None or array.dtype.kind not in "iuf":
        return None
    deliberate = array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs
    return array.fill_value.item() if array.fill_value or (deliberate and not literal) else None
