"""An array in a Zarr store: bare, in an xarray or GeoZarr group, or the base of a pyramid."""

import base64
import struct
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import zarr

from gpuhist.blocks import HostArray, Window
from gpuhist.io import zarr_georeference
from gpuhist.io.axes import find_axes
from gpuhist.io.locations import shown
from gpuhist.io.source import FileSource, Raster, RawReader, reading
from gpuhist.io.validity import array_roles
from gpuhist.io.zarr_store import find, open_node


class ZarrSource(FileSource):
    def __init__(
        self, location: str, channel_axis: int | None, select: Mapping[str, int] | None
    ) -> None:
        with reading(shown(location)), warnings.catch_warnings():
            warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)  # about foreign files
            self._location, array, attributes, dimensions, sibling = find(location)
            name = shown(self._location)
            axes = find_axes(name, array.shape, dimensions, channel_axis, select, stored=True)
            bands = 1 if axes.band is None else array.shape[axes.band]

            names: list[object] = []
            if dimensions and axes.band is not None:
                labels = sibling(dimensions[axes.band])
                if labels is not None and labels.dtype.kind in "UTO":
                    names = labels[:].tolist()
            plane = (dimensions[axes.y], dimensions[axes.x]) if dimensions else ("y", "x")
            nodata = _nodata(array)
            self._axes = axes
            self.raster = Raster(
                name=name,
                shape=(array.shape[axes.y], array.shape[axes.x]),
                dtype=np.dtype(array.dtype).newbyteorder("="),
                roles=array_roles(bands, array.dtype, names),
                chunk=(array.chunks[axes.y], array.chunks[axes.x]),
                nodata=() if nodata is None else (nodata,) * bands,
                georeference=zarr_georeference.read(attributes, plane, sibling),
                files=(self._location,),
            )

    @contextmanager
    def open_raw(self) -> Iterator[RawReader]:
        with reading(self.raster.name):
            array = open_node(self._location)

        def read(window: Window) -> tuple[HostArray, None]:
            return self._axes.arranged(array[self._axes.key(*window.slices)]), None

        yield read


def _nodata(array: Any) -> float | None:
    for key in ("_FillValue", "nodata", "missing_value"):
        value = array.attrs.get(key)
        if isinstance(value, str) and len(value) == 12 and value.endswith("="):
            return float(struct.unpack("<d", base64.b64decode(value))[0])  # xarray, format 3
        if value is not None:
            return value if isinstance(value, int) else float(value)
    # Zarr fills with 0 by default, which declares nothing.
    return array.fill_value.item() if array.fill_value and array.dtype.kind in "iuf" else None
