"""An array in a Zarr store: bare, in an xarray or GeoZarr group, or the base of a pyramid."""

import base64
import struct
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import zarr

from gpuhist.blocks import HostArray, Window
from gpuhist.errors import InputError
from gpuhist.io import zarr_georeference
from gpuhist.io.axes import find_axes
from gpuhist.io.locations import filesystem, is_remote, shown
from gpuhist.io.source import FileSource, Raster, RawReader, reading
from gpuhist.io.validity import array_roles


def open_store(location: str, read_only: bool = True) -> Any:
    if not is_remote(location):
        return zarr.storage.LocalStore(location, read_only=read_only)
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

    files, path = filesystem(location)
    # The wrapper leaves the connections to fsspec's own loop, which closes them at exit.
    wrapped = AsyncFileSystemWrapper(files, asynchronous=True, skip_instance_cache=True)
    return zarr.storage.FsspecStore(wrapped, read_only=read_only, path=path)


def open_node(location: str) -> Any:
    return zarr.open(open_store(location), mode="r")


def _joined(location: str, path: str) -> str:
    base, mark, query = location.partition("?") if is_remote(location) else (location, "", "")
    return (base.rpartition("/")[0] if path == ".." else f"{base}/{path}") + mark + query


class ZarrSource(FileSource):
    def __init__(
        self, location: str, channel_axis: int | None, select: Mapping[str, int] | None
    ) -> None:
        with reading(shown(location)), warnings.catch_warnings():
            warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)  # about foreign files
            self._location, inherited, ome = _find_array(location)
            array, name = open_node(self._location), shown(self._location)
            group = None
            with suppress(OSError, ValueError):
                group = open_node(_joined(self._location, ".."))
            if group is not None:
                inherited = {**inherited, **group.attrs}
                ome = ome or _multiscales(group.attrs)

            dimensions = _dimensions(array) or _ome_axes(ome, array.ndim)
            axes = find_axes(name, array.shape, dimensions, channel_axis, select, stored=True)
            bands = 1 if axes.band is None else array.shape[axes.band]

            def sibling(key: str) -> Any:
                return None if group is None else group.get(key)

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
                georeference=zarr_georeference.read({**inherited, **array.attrs}, plane, sibling),
                files=(self._location,),
            )

    @contextmanager
    def open_raw(self) -> Iterator[RawReader]:
        with reading(self.raster.name):
            array = open_node(self._location)

        def read(window: Window) -> tuple[HostArray, None]:
            return self._axes.arranged(array[self._axes.key(*window.slices)]), None

        yield read


def _find_array(location: str) -> tuple[str, dict[str, Any], Mapping[str, Any]]:
    """The one array that is meant, its groups' attributes, and the pyramid that it is part of."""
    node = open_node(location)
    if isinstance(node, zarr.Array):
        return location, {}, {}
    pyramid = _multiscales(node.attrs)
    levels = pyramid.get("datasets") or pyramid.get("layout") or [{}]
    if base := levels[0].get("path") or levels[0].get("asset"):
        found, attributes, _ = _find_array(_joined(location, base))
        return found, {**node.attrs, **attributes}, pyramid

    members = node.members(max_depth=None)
    arrays = {path: item for path, item in members if isinstance(item, zarr.Array)}
    supporting = {
        word
        for array in arrays.values()
        for key in ("coordinates", "bounds", "ancillary_variables")
        for word in str(array.attrs.get(key, "")).split()
    }
    images = [p for p, a in arrays.items() if a.ndim > 1 and p.split("/")[-1] not in supporting]
    if len(images) == 1:
        return _joined(location, images[0]), dict(node.attrs), {}
    name = shown(location)
    if not images:
        raise InputError(f"{name} lists no array with rows and columns; give the path of one")
    listing = ", ".join(f"{path} {arrays[path].shape}" for path in sorted(images))
    raise InputError(
        f"{name} holds several arrays: {listing}. Choose one by path, as in {name}/{min(images)}"
    )


def _multiscales(attributes: Mapping[str, Any]) -> Mapping[str, Any]:
    found = attributes.get("ome", attributes).get("multiscales") or {}
    return dict(found[0] if isinstance(found, list) else found)


def _dimensions(array: Any) -> list[str] | None:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return list(names) if names and all(names) else None


def _ome_axes(pyramid: Mapping[str, Any], count: int) -> list[str] | None:
    axes = pyramid.get("axes", "tczyx" if pyramid else "")  # fixed before OME-Zarr 0.3
    names = [axis["name"] if isinstance(axis, dict) else axis for axis in axes]
    return names if len(names) == count else None


def _nodata(array: Any) -> float | None:
    for key in ("_FillValue", "nodata", "missing_value"):
        value = array.attrs.get(key)
        if isinstance(value, str) and len(value) == 12 and value.endswith("="):
            return float(struct.unpack("<d", base64.b64decode(value))[0])  # xarray, format 3
        if value is not None:
            return value if isinstance(value, int) else float(value)
    # Zarr fills with 0 by default, which declares nothing.
    return array.fill_value.item() if array.fill_value and array.dtype.kind in "iuf" else None
